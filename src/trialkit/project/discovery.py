"""Finds a project's eval files."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from trialkit.config.eval_loaders import find_loader, is_alias, is_recognized, resolve_alias
from trialkit.config.settings import Settings
from trialkit.errors import SelectionError, UsageError
from trialkit.project.eval_detection import may_define_evals

_SKIPPED_FOLDERS = {"node_modules", "__pycache__", "site-packages"}
_VIRTUAL_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")

OnSkip = Callable[[Path, str], None]
"""Called with a file or folder that might hold evals but is not loaded, and the reason."""


def _ignore_skip(path: Path, reason: str) -> None:
    pass


def find_eval_files(
    root: Path, paths: list[str], settings: Settings, only_included: bool, on_skip: OnSkip = _ignore_skip
) -> dict[Path, set[str] | None]:
    """Return each file to load, with the names of the evals that `FILE::NAME` asked for, or None for all of them.

    In a folder, a file must have an eval loader, match `include` and not match `exclude`. A Python file must also use
    trialkit, and a YAML file must look like a config. A file that is named directly is always loaded, unless
    `only_included` is set, as it is when several projects share a repository.

    Two kinds of file are outside the user's source, so no `include` could list them, and any project may run them: one
    that a command generated, such as a saved benchmark, and one that ships with a loader and is named `PREFIX:NAME`.
    """
    found: dict[Path, set[str] | None] = {}
    for argument in paths or [str(root)]:
        location, _, eval_name = argument.partition("::")
        path = resolve_alias(location) if is_alias(location) else Path(location).resolve()
        if path.is_dir() and not eval_name:
            for file in _search_folder(path, root, settings, on_skip):
                found[file] = None
            continue

        if not path.is_file():
            raise SelectionError(f"{location} does not exist. Name an eval's file or folder, or pick evals with -k.")
        loader = find_loader(path.name)
        if loader is None:
            raise SelectionError(
                f"{location} is not a Python file or another kind of eval file. Name one, or a folder of them."
            )
        needs_include = only_included and not (loader.generated or is_alias(location))
        if needs_include and path not in _included_files(Path(location).parent.resolve(), root, settings):
            continue
        if not eval_name:
            found[path] = None
            continue
        names = found.setdefault(path, set())
        if names is not None:  # Otherwise the whole file is already selected.
            names.add(eval_name)
    return found


def files_not_included(root: Path, patterns: list[tuple[list[str], list[str]]]) -> Iterator[Path]:
    """Yield the `*_eval.py` files that use trialkit but match no pattern of any (`include`, `exclude`) pair."""
    matchers: list[Callable[[Path], bool]] = []
    for include, exclude in patterns:
        matchers.extend(_make_matcher(globs, []) for globs in (include, exclude) if globs)

    for path in _walk_loadable_files(root, _ignore_skip):
        if not path.name.endswith("_eval.py"):
            continue
        if any(matches(path.relative_to(root)) for matches in matchers):
            continue
        with suppress(OSError):
            if may_define_evals(path, root):
                yield path


def _search_folder(folder: Path, root: Path, settings: Settings, on_skip: OnSkip) -> Iterator[Path]:
    for path in _included_files(folder, root, settings, on_skip):
        try:
            has_evals = path.suffix != ".py" or may_define_evals(path, root)
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}") from None
        if has_evals:
            yield path
        else:
            on_skip(path, "it does not seem to use trialkit. If it has evals, add `import trialkit` to it")


def _included_files(folder: Path, root: Path, settings: Settings, on_skip: OnSkip = _ignore_skip) -> Iterator[Path]:
    is_included = _make_matcher(settings.include, settings.exclude)
    patterns_root = root if folder.is_relative_to(root) else folder
    for path in _walk_loadable_files(folder, on_skip):
        relative_path = path.relative_to(patterns_root)
        if not is_included(relative_path):
            continue
        if _is_named_in(settings.include, relative_path) or is_recognized(path):
            yield path.resolve()


def _is_named_in(include: list[str], relative_path: Path) -> bool:
    names = {pattern.removeprefix("/") for pattern in include}
    return relative_path.as_posix() in names or relative_path.name in names


def _walk_loadable_files(start: Path, on_skip: OnSkip) -> Iterator[Path]:
    """Yield, in order, the files that have an eval loader. A link to a folder is followed once, unless it loops."""

    def report_unreadable(error: OSError) -> None:
        on_skip(Path(error.filename), f"the folder cannot be read ({error.strerror})")

    followed = {start, *start.parents}
    for folder_name, subfolders, files in os.walk(start, onerror=report_unreadable, followlinks=True):
        folder = Path(folder_name)
        if folder != start and folder.is_symlink():
            target = folder.resolve()
            is_loop = folder.parent.resolve().is_relative_to(target)
            if is_loop or target in followed:
                subfolders.clear()
                continue
            followed.add(target)
        # `os.walk` enters only the folders that remain in this list.
        subfolders[:] = sorted(name for name in subfolders if not should_skip_folder(folder / name))
        for name in sorted(files):
            if find_loader(name) and not name.startswith("."):
                yield folder / name


def _make_matcher(include: list[str], exclude: list[str]) -> Callable[[Path], bool]:
    """Return a test of a relative path against patterns in the syntax of `.gitignore`."""
    # The default needs no pathspec, whose import would take a tenth of a short run.
    if include == ["*_eval.py"] and not exclude:
        return lambda path: path.name.endswith("_eval.py")
    from pathspec import GitIgnoreSpec

    included = GitIgnoreSpec.from_lines(include)
    excluded = GitIgnoreSpec.from_lines(exclude)
    return lambda path: included.match_file(path) and not excluded.match_file(path)


def should_skip_folder(folder: Path) -> bool:
    return folder.name in _SKIPPED_FOLDERS or folder.name.startswith(".") or is_virtual_environment(folder)


def is_virtual_environment(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in _VIRTUAL_ENVIRONMENT_MARKERS)

"""Finds a project's eval files."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.project.eval_detection import may_define_evals

_NEVER = {"node_modules", "__pycache__", "site-packages"}


OnSkip = Callable[[Path, str], None]
"""Is told of a file or folder that might hold evals and is not loaded, and why."""


def find_eval_files(
    root: Path, paths: list[str], settings: Settings, only_included: bool, on_skip: OnSkip = lambda path, why: None
) -> dict[Path, set[str] | None]:
    """Each file to load, with the names of the evals that `FILE::NAME` asked for, or None for all of them.

    In a folder, files must match `include`, not `exclude`, and use trialkit. A file that is named need not, unless
    `only_included` is set, as it is where several projects share a repository.
    """
    found: dict[Path, set[str] | None] = {}
    for given in paths or [str(root)]:
        place, _, name = given.partition("::")
        path = Path(place).resolve()
        if path.is_dir() and not name:
            found |= dict.fromkeys(_search(path, root, settings, on_skip))
        elif not path.is_file():
            raise UsageError(f"{place} does not exist. Name an eval's file or folder, or pick evals with -k.")
        elif path.suffix != ".py":
            raise UsageError(f"{place} is not a Python file. Name an eval's file, or a folder of them.")
        elif only_included and path not in _included_files(Path(place).parent.resolve(), root, settings):
            continue
        elif not name:
            found[path] = None
        elif (names := found.setdefault(path, set())) is not None:
            names.add(name)
    return found


def files_not_included(root: Path, patterns: list[tuple[list[str], list[str]]]) -> Iterator[Path]:
    """The `*_eval.py` files that use trialkit, and that none of these `include` and `exclude` pairs mentions."""
    mentioned = [_matcher(each, []) for pair in patterns for each in pair if each]
    for path in _python_files(root, lambda path, why: None):
        if path.name.endswith("_eval.py") and not any(matches(path.relative_to(root)) for matches in mentioned):
            with suppress(OSError):
                if may_define_evals(path, root):
                    yield path


def _search(start: Path, root: Path, settings: Settings, on_skip: OnSkip) -> Iterator[Path]:
    for path in _included_files(start, root, settings, on_skip):
        try:
            has_evals = may_define_evals(path, root)
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}") from None
        if has_evals:
            yield path
        else:
            on_skip(path, "it does not seem to use trialkit. If it has evals, add `import trialkit` to it")


def _included_files(
    start: Path, root: Path, settings: Settings, on_skip: OnSkip = lambda path, why: None
) -> Iterator[Path]:
    wanted = _matcher(settings.include, settings.exclude)
    for path in _python_files(start, on_skip):
        if wanted(path.relative_to(root if start.is_relative_to(root) else start)):
            yield path.resolve()


def _python_files(start: Path, on_skip: OnSkip) -> Iterator[Path]:
    """Links to folders are followed, each once, unless they lead back up."""

    def unreadable(error: OSError) -> None:
        on_skip(Path(error.filename), f"the folder cannot be read ({error.strerror})")

    followed = {start, *start.parents}
    for folder, folders, files in os.walk(start, onerror=unreadable, followlinks=True):
        here = Path(folder)
        if here != start and here.is_symlink():
            if (target := here.resolve()) in followed or here.parent.resolve().is_relative_to(target):
                folders.clear()
                continue
            followed.add(target)
        folders[:] = sorted(name for name in folders if not _is_foreign(here / name))
        yield from (here / name for name in sorted(files) if name.endswith(".py") and not name.startswith("."))


def _matcher(include: list[str], exclude: list[str]) -> Callable[[Path], bool]:
    if include == ["*_eval.py"] and not exclude:  # Loading pathspec takes a tenth of a short run.
        return lambda path: path.name.endswith("_eval.py")
    from pathspec import GitIgnoreSpec

    included, excluded = GitIgnoreSpec.from_lines(include), GitIgnoreSpec.from_lines(exclude)
    return lambda path: included.match_file(path) and not excluded.match_file(path)


def _is_foreign(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name in _NEVER or folder.name.startswith(".") or any((folder / mark).exists() for mark in marks)

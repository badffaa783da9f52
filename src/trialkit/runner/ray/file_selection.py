"""Decides which files are sent to the nodes."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePath

from trialkit.errors import UsageError, quote_names
from trialkit.evals.parameters import format_path
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.git import git
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.ray.local_code import absolute_path
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.sandbox.tree import MB, gitignore_matcher

MAX_MEGABYTES = 250
MAX_FILES = 100_000

RequiredPaths = Mapping[Path, tuple[str, ...]]
"""Files and folders that are sent even if git ignores them, each with the patterns to exclude from it."""


def find_required_paths(evals: Iterable[ResolvedEval]) -> RequiredPaths:
    """Return the paths that the evals copy into their sandboxes or declare that they need."""
    required: dict[Path, tuple[str, ...]] = {}
    for resolved in evals:
        for source in _sandbox_source_paths(resolved):
            required[absolute_path(resolved.eval.folder / source)] = PRIVATE_PATTERNS
        for path, exclude in resolved.eval.required_paths.items():
            required[absolute_path(path)] = exclude
    return required


def _sandbox_source_paths(resolved: ResolvedEval) -> list[PurePath]:
    if not resolved.sandbox or not resolved.sandbox.options:
        return []
    files = resolved.sandbox.options.files
    if isinstance(files, dict):
        # In a dict, a string is a file's content and not a path.
        return [source for source in files.values() if isinstance(source, PurePath)]
    if isinstance(files, str | PurePath):
        return [PurePath(files)]
    return []


def select_files(
    setup: WorkerSetup, root: Path, code_paths: Iterable[Path], required: RequiredPaths
) -> dict[Path, bool]:
    """Map every file, link and folder to send to whether it must stay a link if it is a link to a file.

    `code_paths` is the code that the evals can import. Like the project, it is sent without the files that git ignores.
    """
    settings = setup.settings
    store = Path(setup.store)
    include_patterns = [pattern for pattern in settings.ray_files if not pattern.startswith("!")]
    exclude_patterns = [pattern[1:] for pattern in settings.ray_files if pattern.startswith("!")]

    excluded = {store}
    for pattern in exclude_patterns:
        excluded.update(_expand_pattern(root, pattern))
    # The cache and the env files are sent only if `ray_files` names them.
    excluded_by_default = {absolute_path(root / path) for path in (settings.cache_dir, *settings.env_files) if path}

    selected: dict[Path, bool] = {}
    code_outside_project = {path for path in code_paths if not path.is_relative_to(root)}
    for top in {root, *code_outside_project}:
        for path in _walk(top, excluded | excluded_by_default, gitignore_matcher(PRIVATE_PATTERNS), use_gitignore=True):
            selected[path] = False

    for pattern in include_patterns:
        matches = _expand_pattern(root, pattern)
        if not matches:
            raise UsageError(f'ray_files has "{pattern}", which matches nothing in {root}')
        for top in matches:
            for path in _walk(top, excluded, gitignore_matcher(PRIVATE_PATTERNS)):
                selected[path] = False

    for top, exclude in required.items():
        for path in _walk(top, {store}, gitignore_matcher([*exclude, ".git"])):
            selected[path] = path != top  # Links inside a required folder stay links.

    for eval_file in setup.files.values():
        selected[Path(eval_file)] = False

    _check_size(selected, root)
    return selected


def suggest_including(path: str) -> str:
    """Return the advice that ends an error about a file that was not sent because git ignores it."""
    return f"Name it in the config, as in ray_files = [{json.dumps(path)}], or stop ignoring it."


def _expand_pattern(root: Path, pattern: str) -> list[Path]:
    try:
        return [absolute_path(path) for path in root.glob(pattern.rstrip("/"))]
    except (ValueError, NotImplementedError, IndexError):
        raise UsageError(
            f'ray_files has "{pattern}": write a pattern that is relative to the project, such as data/*.db'
        ) from None


def _walk(
    top: Path, excluded_paths: set[Path], is_excluded_name: Callable[[str], bool], use_gitignore: bool = False
) -> Iterator[Path]:
    """Yield `top` if it is a file, or else the files, links and readable folders under it."""

    def walk_folder(folder: Path, is_ignored: Callable[[Path], bool]) -> Iterator[Path]:
        # A nested repository has its own ignore rules.
        if use_gitignore and (folder == top or (folder / ".git").exists()):
            is_ignored = _load_ignore_rules(folder)
        for path in sorted(folder.iterdir()):
            if path in excluded_paths or is_excluded_name(_name_to_match(path, top)):
                continue
            if is_ignored(path) or _is_virtual_environment(path):
                continue
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                yield path
                yield from walk_folder(path, is_ignored)

    if top in excluded_paths or not top.exists():
        return
    if top.is_dir():
        yield from walk_folder(top, lambda path: False)
    else:
        yield top


def _name_to_match(path: Path, folder: Path) -> str:
    """Return a path as gitignore patterns expect it: relative to `folder`, with a trailing slash if it is a folder."""
    name = path.relative_to(folder).as_posix()
    return f"{name}/" if path.is_dir() else name


def _is_virtual_environment(path: Path) -> bool:
    return os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110  Path.exists raises for a folder that cannot be read.


def _load_ignore_rules(folder: Path) -> Callable[[Path], bool]:
    """Return a function that tells whether git ignores a path under `folder`."""
    output = git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if output is not None:
        names = output.split("\0")
        if "./" not in names:
            ignored_paths = {folder / name for name in names if name}
            return lambda path: path in ignored_paths

    # The folder is outside a repository, or is itself ignored, so its own .gitignore decides.
    gitignore = folder / ".gitignore"
    patterns = gitignore.read_text("utf-8-sig", "replace").splitlines() if gitignore.is_file() else []
    matches = gitignore_matcher(patterns)
    return lambda path: matches(_name_to_match(path, folder))


def _check_size(paths: Iterable[Path], root: Path) -> None:
    """If there is too much to send, raise `UsageError` and name the folders that hold the most."""
    sizes = {path: path.stat().st_size for path in paths if path.is_file()}
    total_bytes = sum(sizes.values())
    too_large = total_bytes > MAX_MEGABYTES * MB
    if not too_large and len(sizes) <= MAX_FILES:
        return

    # Folders are weighed by whichever limit was exceeded: bytes, or the number of files.
    weights: Counter[str] = Counter()
    for path, size in sizes.items():
        folder = root / path.relative_to(root).parts[0] if path.is_relative_to(root) else path.parent
        weights[format_path(folder)] += size if too_large else 1
    heaviest = [name for name, weight in weights.most_common(3) if weight > weights.total() / 10]
    raise UsageError(
        f"{total_bytes / MB:,.0f} MB in {len(sizes):,} files would go to each node, and the limit is "
        f"{MAX_MEGABYTES} MB in {MAX_FILES:,} files. Most of it is in {quote_names(heaviest or [str(root)])}. "
        f"Exclude what "
        'trials do not read, including case files, in .gitignore or with ray_files = ["!PATH"] in the config.'
    )

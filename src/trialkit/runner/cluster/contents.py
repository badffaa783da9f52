"""Which files travel to the nodes."""

import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePath

from trialkit.core.errors import UsageError, listing
from trialkit.evals.parameters import shown_path
from trialkit.evals.wiring import Wired
from trialkit.project.git import git, top_level
from trialkit.runner.executor import Setup
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.sandbox.tree import MB, gitignore_matcher

MOST_MB = 250
MOST_FILES = 100_000

Needs = Mapping[Path, tuple[str, ...]]
"""Files and folders that travel whatever git says, each with the patterns to leave out."""


def needs_of(evals: Iterable[Wired]) -> Needs:
    needs: dict[Path, tuple[str, ...]] = {}
    for wired in evals:
        if options := wired.sandbox and wired.sandbox.options:
            files = options.files
            named = [each for each in files.values() if isinstance(each, PurePath)] if isinstance(files, dict) else []
            named += [PurePath(files)] if isinstance(files, str | PurePath) else []
            needs |= {_absolute(wired.eval.folder / each): PRIVATE_PATTERNS for each in named}
        needs |= {_absolute(path): exclude for path, exclude in wired.eval.needs.items()}
    return needs


def own_modules() -> dict[Path, Path]:
    """The imported modules that are not installed: each one's file, and the file or folder of its top package."""
    found, is_installed = {}, cache(_is_installed)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith(("trialkit.", "__")) or name == "trialkit":
            continue
        path = _absolute(file)
        chain = [path, *path.parents][path.stem == "__init__" :]
        top = next(iter(chain[name.count(".") :]), None)
        if top and top.stem == name.partition(".")[0] and not is_installed(top.parent) and path.is_file():
            found[path] = top
    return found


def _is_installed(folder: Path) -> bool:
    pythons = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    in_packages = any(part.endswith("-packages") or part == "thirdparty_files" for part in folder.parts)
    return in_packages or any(map(folder.is_relative_to, pythons)) or any(folder.glob("*.dist-info"))


def own_path(path: Sequence[str], root: Path) -> list[Path]:
    """The folders of an import path that are in the project's repository."""
    top, folders = top_level(root) or root, map(_absolute, path)
    return [each for each in folders if each.is_relative_to(top) and each.is_dir() and not _is_installed(each)]


def travelling(setup: Setup, root: Path, code: Iterable[Path], needs: Needs) -> dict[Path, bool]:
    """Every file, link and folder that goes, and whether a link to a file must stay a link.

    `code` is what the evals can import, which travels as the project does: without what git ignores.
    """
    settings = setup.settings
    kept_back = {path for each in settings.ray_files if each.startswith("!") for path in _matches(root, each[1:])}
    kept_back.add(Path(setup.store))
    unless_named = {_absolute(root / each) for each in (settings.cache_dir, *settings.env_files) if each}
    found: dict[Path, bool] = {}
    for top in {root, *(each for each in code if not each.is_relative_to(root))}:
        found |= dict.fromkeys(
            _walk(top, kept_back | unless_named, gitignore_matcher(PRIVATE_PATTERNS), by_git=True), False
        )
    for pattern in (each for each in settings.ray_files if not each.startswith("!")):
        if not (named := _matches(root, pattern)):
            raise UsageError(f'ray_files has "{pattern}", which matches nothing in {root}')
        found |= {path: False for top in named for path in _walk(top, kept_back, gitignore_matcher(PRIVATE_PATTERNS))}
    for top, exclude in needs.items():
        found |= {path: path != top for path in _walk(top, {Path(setup.store)}, gitignore_matcher([*exclude, ".git"]))}
    found |= dict.fromkeys(map(Path, setup.files.values()), False)
    _refuse_too_much(found, root)
    return found


def _matches(root: Path, pattern: str) -> list[Path]:
    try:
        return [_absolute(path) for path in root.glob(pattern.rstrip("/"))]
    except (ValueError, NotImplementedError, IndexError):
        raise UsageError(
            f'ray_files has "{pattern}": write a pattern that starts at the project, as data/*.db'
        ) from None


def _walk(top: Path, kept_back: set[Path], excluded: Callable[[str], bool], by_git: bool = False) -> Iterator[Path]:
    def walk(folder: Path, relative: str, ignored: Callable[[Path], bool]) -> Iterator[Path]:
        if by_git and (not relative or (folder / ".git").exists()):
            ignored = _ignored_in(folder)
        for path in sorted(folder.iterdir()):
            name = relative + path.name + "/" * path.is_dir()
            if path in kept_back or excluded(name) or ignored(path) or os.path.exists(path / "pyvenv.cfg"):  # noqa: PTH110
                continue
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                yield path
                yield from walk(path, name, ignored)

    if top not in kept_back and top.exists():
        yield from walk(top, "", lambda _: False) if top.is_dir() else [top]


def _ignored_in(folder: Path) -> Callable[[Path], bool]:
    """Outside a repository, and in a folder that is itself ignored, the folder's own .gitignore decides."""
    listed = git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if listed is not None and "./" not in (names := listed.split("\0")):
        return {folder / name for name in names if name}.__contains__
    file = folder / ".gitignore"
    matches = gitignore_matcher(file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ())
    return lambda path: matches(path.relative_to(folder).as_posix() + "/" * path.is_dir())


def _refuse_too_much(paths: Iterable[Path], root: Path) -> None:
    sizes = {path: path.stat().st_size for path in paths if path.is_file()}
    if (size := sum(sizes.values())) <= MOST_MB * MB and len(sizes) <= MOST_FILES:
        return
    weights: Counter[str] = Counter()
    for path, each in sizes.items():
        part = root / path.relative_to(root).parts[0] if path.is_relative_to(root) else path.parent
        weights[shown_path(part)] += each if size > MOST_MB * MB else 1
    heaviest = [name for name, weight in weights.most_common(3) if weight * 10 > weights.total()]
    raise UsageError(
        f"{size / MB:,.0f} MB in {len(sizes):,} files would go to each node, and the limit is {MOST_MB} MB in "
        f"{MOST_FILES:,}. Most is in {listing(heaviest or [str(root)])}. Keep back what trials do not read, case "
        'files too, in .gitignore or with ray_files = ["!PATH"] in the config.'
    )


def _absolute(path: str | PurePath) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  Links stay as the user named them.

"""Collects the evals that a command names, by finding their files and loading them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trialkit.config.settings import Settings
from trialkit.errors import NothingToRun, UsageError, did_you_mean, quote_names
from trialkit.evals.definition import Eval
from trialkit.evals.loading import load_evals
from trialkit.evals.parameters import format_path
from trialkit.evals.python_files import check_module_name_clashes
from trialkit.project.config import file_settings
from trialkit.project.discovery import files_not_included, find_eval_files
from trialkit.project.folders import find_folders_with_other_configs
from trialkit.project.git import file_digest
from trialkit.runs.project import Project, add_plugin_projects


class Collection(NamedTuple):
    """The evals that were found, and what went wrong on the way."""

    evals: list[Eval]
    load_errors: dict[str, str]
    """The files that did not load and that `--skip-broken` skipped, each with its error."""
    warnings: Sequence[str] = ()

    def named(self, name: str) -> Eval:
        return find_eval_by_name(self.evals, name)


def find_eval_by_name(evals: Sequence[Eval], name: str) -> Eval:
    by_name = {eval.name: eval for eval in evals}
    if name not in by_name:
        raise UsageError(f'there is no eval "{name}"; there are {quote_names(by_name)}.{did_you_mean(name, by_name)}')
    return by_name[name]


def collect(project: Project, paths: list[str], given_evals: Sequence[Eval] = ()) -> Collection:
    """Return the evals in `paths` and the `given_evals`. With neither, return all of the project's."""
    if sys.flags.optimize:
        raise UsageError("Python's -O flag removes asserts, so failing evals would pass. Unset PYTHONOPTIMIZE.")

    files: dict[Path, set[str] | None] = {}
    skipped: dict[Path, str] = {}
    if paths or not given_evals:
        files, skipped = _find_files(project, paths)
    evals = list(given_evals)
    load_errors = {}
    empty_files = []
    for file, wanted_names in files.items():
        try:
            loaded = load_evals(file)
        except UsageError as error:
            if not project.settings.skip_broken:
                raise
            load_errors[format_path(file)] = str(error)
            continue
        if not loaded:
            empty_files.append(file)
        if wanted_names is None:
            evals += loaded
        else:
            evals += [find_eval_by_name(loaded, name) for name in sorted(wanted_names)]
    check_module_name_clashes(list(files))
    for eval in evals:
        load_errors.update(eval.load_errors)

    if not evals:
        if load_errors:
            raise UsageError("\n".join(load_errors.values()))
        message = _describe_empty_search(project, paths, list(files))
        raise NothingToRun("\n".join([message, *files_without_evals(skipped, [])]))
    not_loaded = {file: reason for file, reason in skipped.items() if file not in files}
    warnings = [*files_without_evals(not_loaded, empty_files), *_warn_of_unused_configs(project, list(files))]
    return Collection(evals, load_errors, warnings)


def _warn_of_unused_configs(project: Project, files: list[Path]) -> Iterator[str]:
    """A folder's own config applies only if the command names that folder, and not if it names one above it."""
    if project.name and project.folder is None:  # The config chose these files for one of its `[projects]`.
        return
    for folder in find_folders_with_other_configs(project.config, files):
        path = format_path(folder)
        yield f"{path} has its own config, which was not used. To use it, name the folder: trialkit run {path}"


def files_without_evals(skipped: Mapping[Path, str], empty: Sequence[Path]) -> Iterator[str]:
    """Yield warnings for the paths that were skipped, each with its reason, and for files that defined no eval."""
    problems = {path: f"was skipped: {reason}" for path, reason in skipped.items()}
    for path in empty:
        problems[path] = "defines no eval. Mark a function with @tk.eval, where importing the file runs it"
    for path, problem in problems.items():
        if path.is_dir():
            yield f"{format_path(path)} {problem}."
        elif path.name.endswith("_eval.py") or not _is_helper_module(path):
            yield f"{format_path(path)} {problem}; otherwise add it to `exclude` in the config."


def check_unique_names(evals: Sequence[Eval]) -> None:
    by_name: dict[str, Eval] = {}
    for eval in evals:
        first = by_name.setdefault(eval.name, eval)
        if first is eval:
            continue
        message = f"{eval.call} has the name of the eval at {first.call.where}. Give one of them name=."
        if first.file and eval.file and first.file.parent != eval.file.parent:
            message += " To compare folders as projects, name them with a glob, as in: trialkit run 'methods/*'"
        raise UsageError(message)


def project_relative_path(path: Path, root: Path) -> str:
    """Return a path as runs store it: relative to the project's root if it is inside, and otherwise absolute."""
    if path.is_relative_to(root):
        path = path.relative_to(root)
    return path.as_posix()


def digest_sources(root: Path, evals: Sequence[Eval]) -> dict[str, str]:
    """Return a digest of each eval's file, and of each of the project's own modules that has been imported."""
    # Libraries are left out, even from a virtual environment inside the project.
    library_folders = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    excluded = tuple(folder for folder in library_folders if not root.is_relative_to(folder))
    paths = {eval.file for eval in evals if eval.file}
    paths.update(file for eval in evals for file in eval.source_files)
    for file in _imported_files():
        if file.startswith(str(root)) and not file.startswith(excluded):
            paths.add(Path(file))
    return {project_relative_path(path, root): file_digest(path) for path in sorted(paths)}


def _find_files(project: Project, paths: list[str]) -> tuple[dict[Path, set[str] | None], dict[Path, str]]:
    """Return the files to load, as `find_eval_files` does, and the paths that were skipped, with the reasons."""
    skipped: dict[Path, str] = {}
    if project.folder and not paths:
        paths = [str(project.folder)]
    shares_root = bool(project.name) and project.folder is None
    files = find_eval_files(
        project.config.root, paths, project.settings, only_included=shares_root, on_skip=skipped.__setitem__
    )
    if not paths:
        for file in _find_files_outside_include(project):
            skipped[file] = "no `include` in the config matches it. Add it to one"
    return files, skipped


def _find_files_outside_include(project: Project) -> Iterator[Path]:
    """Yield the files that look like evals, but that a custom `include` leaves out of every project."""
    settings = project.settings
    default_include = Settings().include
    if settings.include == default_include:
        return
    patterns = [(settings.include, settings.exclude)]
    config = add_plugin_projects(project.config)
    for name in config.projects:
        table = file_settings(config, name, plugins=False)
        patterns.append((table.get("include", default_include), table.get("exclude", [])))
    yield from files_not_included(project.config.root, patterns)


def _describe_empty_search(project: Project, paths: list[str], files: list[Path]) -> str:
    if files:
        searched = quote_names(map(format_path, files))
        hint = "Mark a function with @tk.eval"
    else:
        searched = quote_names(paths) if paths else str(project.config.root)
        hint = f"Their files match {quote_names(project.settings.include)}"
    for config in sorted(project.config.root.glob("promptfooconfig.y*ml")):
        return f"no evals in {searched}. To run {config.name}, name it, or list it in `include` in trialkit.toml."
    return f"no evals in {searched}. {hint}; `trialkit init` writes a first one."


def _is_helper_module(file: Path) -> bool:
    """A wide `include`, such as a whole folder, also matches the modules that evals import."""
    return file.name in ("__init__.py", "conftest.py") or str(file) in _imported_files()


def _imported_files() -> Iterator[str]:
    for module in list(sys.modules.values()):
        # Reading `module.__file__` could make a lazy module load itself.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            yield file

"""Gathers a project's evals."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trialkit.config.settings import Settings
from trialkit.errors import NothingToRun, UsageError, did_you_mean, quote_names
from trialkit.evals.definition import Eval
from trialkit.evals.loading import check_module_name_clashes, load_evals
from trialkit.evals.parameters import shown_path
from trialkit.project.config import file_settings
from trialkit.project.discovery import files_not_included, find_eval_files
from trialkit.project.git import file_digest
from trialkit.runs.project import Project


class Collection(NamedTuple):
    evals: list[Eval]
    broken: dict[str, str]
    """Files that did not load and were passed over, with the reason."""
    warnings: Sequence[str] = ()

    def named(self, name: str) -> Eval:
        evals = {each.name: each for each in self.evals}
        if name not in evals:
            raise UsageError(f'there is no eval "{name}"; there are {quote_names(evals)}.{did_you_mean(name, evals)}')
        return evals[name]


def collect(project: Project, paths: list[str], given: Sequence[Eval] = ()) -> Collection:
    """The evals in `paths` and those that are `given` or, with neither, all of the project's."""
    if sys.flags.optimize:
        raise UsageError("Python's -O flag removes asserts, so failing evals would pass. Unset PYTHONOPTIMIZE.")
    root, settings = project.config.root, project.settings
    files: dict[Path, set[str] | None] = {}
    skipped: dict[Path, str] = {}
    if paths or not given:
        files = find_eval_files(root, paths, settings, only_included=bool(project.name), on_skip=skipped.__setitem__)
    if not (paths or given):
        skipped |= dict.fromkeys(_not_included(project), "no `include` in the config matches it. Add it to one")
    evals, broken = list(given), {}
    empty = []
    for file, names in files.items():
        try:
            loaded = Collection(load_evals(file), {})
        except UsageError as error:
            if not settings.skip_broken:
                raise
            broken[shown_path(file)] = str(error)
        else:
            evals += loaded.evals if names is None else map(loaded.named, sorted(names))
            if not loaded.evals:
                empty.append(file)
    check_module_name_clashes(list(files))
    warnings = list(files_without_evals({file: why for file, why in skipped.items() if file not in files}, empty))
    if not evals and broken:
        raise UsageError("\n".join(broken.values()))
    if not evals:
        searched = quote_names(map(shown_path, files)) if files else quote_names(paths) if paths else str(root)
        hint = "Mark a function with @tk.eval" if files else f"Their files match {quote_names(settings.include)}"
        message = f"no evals in {searched}. {hint}; `trialkit init` writes a first one."
        raise NothingToRun("\n".join([message, *files_without_evals(skipped, [])]))
    return Collection(evals, broken, warnings)


def _not_included(project: Project) -> Iterator[Path]:
    config, settings = project.config, project.settings
    default = Settings().include
    if settings.include == default:
        return
    patterns = [(settings.include, settings.exclude)]
    for name in config.projects:
        table = file_settings(config, name, plugins=False)
        patterns.append((table.get("include", default), table.get("exclude", [])))
    yield from files_not_included(config.root, patterns)


def files_without_evals(skipped: Mapping[Path, str], empty: Sequence[Path]) -> Iterator[str]:
    """Warnings for what was not loaded, each with the reason, and for files that loaded and defined no eval."""
    reasons = {path: f"was skipped: {why}" for path, why in skipped.items()}
    reasons |= dict.fromkeys(empty, "defines no eval. Mark a function with @tk.eval, where importing the file runs it")
    for path, reason in reasons.items():
        if path.is_dir():
            yield f"{shown_path(path)} {reason}."
        elif path.name.endswith("_eval.py") or not _is_helper(path):
            yield f"{shown_path(path)} {reason}; otherwise add it to `exclude` in the config."


def _is_helper(file: Path) -> bool:
    """A wide `include`, such as a whole folder, also matches the modules that evals import."""
    if file.name in ("__init__.py", "conftest.py"):
        return True
    return any(getattr(module, "__dict__", {}).get("__file__") == str(file) for module in list(sys.modules.values()))


def refuse_namesakes(evals: Sequence[Eval]) -> None:
    seen: dict[str, Eval] = {}
    for each in evals:
        if (other := seen.setdefault(each.name, each)) is not each:
            raise UsageError(f"{each.call} has the name of the eval at {other.call.where}. Give one of them name=.")


def project_relative_path(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def sources(root: Path, evals: Sequence[Eval]) -> dict[str, str]:
    """A digest of each eval's file, and of each module of the project's own that has been imported."""
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    foreign = tuple(prefix for prefix in installed if not root.is_relative_to(prefix))
    own = {Path(f) for f in files if isinstance(f, str) and f.startswith(str(root)) and not f.startswith(foreign)}
    return {
        project_relative_path(path, root): file_digest(path) for path in sorted(own | {e.file for e in evals if e.file})
    }

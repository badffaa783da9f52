"""Gathers a project's evals."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trialkit.core.errors import NothingToRun, UsageError, listing, suggestion
from trialkit.evals.definition import Eval
from trialkit.evals.loading import load_evals, refuse_shadowing
from trialkit.evals.parameters import shown_path
from trialkit.project.discovery import eval_files
from trialkit.project.git import file_digest
from trialkit.workflows.project import Project


class Collection(NamedTuple):
    evals: list[Eval]
    broken: dict[str, str]
    """Files that did not load and were passed over, with the reason."""

    def named(self, name: str) -> Eval:
        evals = {each.name: each for each in self.evals}
        if name not in evals:
            raise UsageError(f'there is no eval "{name}"; there are {listing(evals)}.{suggestion(name, evals)}')
        return evals[name]


def collect(project: Project, paths: list[str], given: Sequence[Eval] = ()) -> Collection:
    """The evals in `paths` and those that are `given` or, with neither, all of the project's."""
    if sys.flags.optimize:
        raise UsageError("Python's -O flag removes asserts, so failing evals would pass. Unset PYTHONOPTIMIZE.")
    root, settings = project.config.root, project.settings
    files = eval_files(root, paths, settings, only_included=bool(project.name)) if paths or not given else {}
    evals, broken = list(given), {}
    for file, names in files.items():
        try:
            loaded = Collection(load_evals(file), {})
        except UsageError as error:
            if not settings.skip_broken:
                raise
            broken[shown_path(file)] = str(error)
        else:
            evals += loaded.evals if names is None else map(loaded.named, sorted(names))
    refuse_shadowing(list(files))
    if not evals and broken:
        raise UsageError("\n".join(broken.values()))
    if not evals:
        searched = listing(map(shown_path, files)) if files else listing(paths) if paths else str(root)
        hint = "Mark a function with @tk.eval" if files else f"Their files match {listing(settings.include)}"
        raise NothingToRun(f"no evals in {searched}. {hint}; `trialkit init` writes a first one.")
    return Collection(evals, broken)


def refuse_namesakes(evals: Sequence[Eval]) -> None:
    seen: dict[str, Eval] = {}
    for each in evals:
        if (other := seen.setdefault(each.name, each)) is not each:
            raise UsageError(f"{each.call} has the name of the eval at {other.call.where}. Give one of them name=.")


def in_project(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def sources(root: Path, evals: Sequence[Eval]) -> dict[str, str]:
    """A digest of each eval's file, and of each module of the project's own that has been imported."""
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    foreign = tuple(prefix for prefix in installed if not root.is_relative_to(prefix))
    own = {Path(f) for f in files if isinstance(f, str) and f.startswith(str(root)) and not f.startswith(foreign)}
    return {in_project(path, root): file_digest(path) for path in sorted(own | {e.file for e in evals if e.file})}

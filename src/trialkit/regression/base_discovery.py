"""Finds out which evals base has.

That means importing base's modules, which have the same names as head's. So `discover_base_evals` runs this module as a
child process, writes a `DiscoveryRequest` to its stdin, and reads a `BaseEvals` from a file.
"""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.config.eval_loaders import is_alias
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.evals.loading import load_evals
from trialkit.evals.python_files import check_module_name_clashes
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.config import Config, find_config
from trialkit.project.discovery import find_eval_files
from trialkit.project.environment import project_environment
from trialkit.records.runs import EvalInfo
from trialkit.regression.rewritten_cases import CaseDigests, digest_cases
from trialkit.regression.worktree import BaselineUnavailable
from trialkit.runner.executor import WorkerSetup
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.collection import project_relative_path
from trialkit.runs.eval_info import describe_eval, describe_eval_file
from trialkit.runs.planning import is_eval_selected, read_eval_cases, select_cases
from trialkit.runs.project import Project, add_plugin_projects, open_project
from trialkit.system.environment import copy_environment
from trialkit.values.record import Record

STDERR_DESCRIPTOR = 2
"""Where child processes print, so that our own stdout holds only the results."""

_PER_SIDE_SETTINGS = ("models", "matrix", "matrices", "env", "env_files", "outputs", "include", "exclude")
"""Settings that each side takes from its own config, because changing them changes what is measured."""


class DiscoveryRequest(Record):
    """Tells the child process where to look for base's evals."""

    setup: WorkerSetup
    """Head's worker setup, with base's working directory and environment."""
    root: str
    """The project's root in the worktree."""
    config_file: str | None
    fallback_config: dict[str, Any]
    """The settings to use if base has no config file."""
    project: str
    flags: dict[str, Any]
    env_files: list[str]
    """Head's `.env` files that base lacks. They are not tracked, and they hold the API keys."""
    paths: list[str] | None
    """Where to look first. None means the whole project."""


class BaseEvals(Record):
    """What the child process found at base."""

    setup: WorkerSetup | None = None
    """The setup for workers that run base's functions. None if base lacks the project."""
    evals: dict[str, EvalInfo] = {}
    """The evals that head has too, by name."""
    isolated_evals: list[str] = []
    """The evals whose trials cannot share a process."""
    live_state_evals: list[str] = []
    """The evals whose scorers inspect what the function left behind, and so cannot grade a stored trial."""
    case_digests: dict[str, CaseDigests] = {}
    """Base's own cases for every selected eval, including the evals that head lacks."""
    eval_files: dict[str, str] = {}
    """The file of each of those evals, as in `EvalInfo.file`."""
    warnings: list[str] = []
    """Why some of base's evals or cases are unknown."""
    error: str = ""


def discover_base_evals(request: DiscoveryRequest, scratch: Path) -> BaseEvals:
    """Import base's evals in a child process. Raises BaselineUnavailable if they cannot be imported."""
    result_file = scratch / "base_evals.json"
    result_file.unlink(missing_ok=True)
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(result_file)],
        input=msgspec.json.encode(request),
        stdout=STDERR_DESCRIPTOR,
        cwd=request.setup.cwd,
        env=request.setup.env,
    )
    if not result_file.exists():
        raise BaselineUnavailable(
            f"base cannot start: importing its evals ended the process, with code {process.returncode}"
        )
    found = msgspec.json.decode(result_file.read_bytes(), type=BaseEvals)
    result_file.unlink()  # It holds the environment, and so the API keys.
    if found.error:
        raise BaselineUnavailable(
            f"base cannot start in its worktree: {found.error}\n"
            'If it needs files that git does not track, make them with base_setup = "COMMAND" in the config.'
        )
    return found


def _discover(request: DiscoveryRequest) -> BaseEvals:
    root = Path(request.root)
    config = Config(root, None, request.fallback_config)
    if request.config_file:
        config = find_config(request.config_file)
    with project_environment(root, request.env_files, {}):
        config = add_plugin_projects(config)
    project_name = request.project if config.projects else ""
    if project_name and project_name not in config.projects:
        return BaseEvals()

    with project_environment(root, request.env_files, {}), open_project(config, project_name, request.flags) as project:
        own_settings = {name: getattr(project.settings, name) for name in _PER_SIDE_SETTINGS}
        settings = replace(request.setup.settings, pdb=False, **own_settings)
        return _describe_evals(project._replace(settings=settings), request)


def _describe_evals(project: Project, request: DiscoveryRequest) -> BaseEvals:
    selection = request.setup.selection
    evals, warnings = _load_base_evals(project, request)
    shared_names = [name for name in request.setup.files if name in evals]

    infos = {}
    live_state_evals = []
    for name in shared_names:
        resolved = ResolvedEval(evals[name], project.settings, selection)
        infos[name] = describe_eval(project, resolved, CaseSpool([]), resolved.variants, "")
        if resolved.find_live_state_use():
            live_state_evals.append(name)
    case_digests = {name: _digest_own_cases(eval, request.setup, warnings) for name, eval in evals.items()}

    # Importing the evals may have changed the import path and the environment. Base's workers get them as they are now.
    setup = replace(
        request.setup,
        files={name: str(evals[name].file) for name in shared_names},
        settings=project.settings,
        path=[str(entry) for entry in sys.path],
        env=copy_environment(),
    )
    return BaseEvals(
        setup=setup,
        evals=infos,
        isolated_evals=[name for name in shared_names if evals[name].runs_alone],
        live_state_evals=live_state_evals,
        case_digests=case_digests,
        eval_files={name: describe_eval_file(eval, project.config.root) for name, eval in evals.items()},
        warnings=warnings,
    )


class _EvalSearch:
    """Searches a project for evals. Each file is imported once, and those that fail are noted."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.loaded: dict[Path, list[Eval]] = {}
        self.import_errors: dict[str, str] = {}

    def find(self, paths: list[str]) -> list[Eval]:
        """Return the evals under the paths, or in the whole project if there are no paths."""
        project = self._project
        files = find_eval_files(project.config.root, paths, project.settings, only_included=bool(project.name))
        found: list[Eval] = []
        for file, names in files.items():
            found.extend(eval for eval in self._load(file) if names is None or eval.name in names)
        return found

    def _load(self, file: Path) -> list[Eval]:
        if file not in self.loaded:
            try:
                self.loaded[file] = load_evals(file)
            except UsageError as error:
                self.loaded[file] = []
                self.import_errors[project_relative_path(file, self._project.config.root)] = str(error)
        return self.loaded[file]


def _load_base_evals(project: Project, request: DiscoveryRequest) -> tuple[dict[str, Eval], list[str]]:
    """Return the evals that the command line selects at base, by name, and warnings about files that fail to load."""
    head_names = request.setup.files.keys()
    selection = request.setup.selection
    search = _EvalSearch(project)
    if request.paths is None:
        found = search.find([])
    else:
        existing_paths = [path for path in request.paths if is_alias(path) or Path(path.partition("::")[0]).exists()]
        found = search.find(existing_paths) if existing_paths else []
    evals = {eval.name: eval for eval in found if eval.name in head_names or is_eval_selected(eval, selection)}

    # Head may have moved an eval to another file, so look everywhere for any that is missing.
    if head_names - evals.keys():
        moved = {eval.name: eval for eval in search.find([]) if eval.name in head_names}
        evals = moved | evals
    # An eval that is still missing may be in a file that failed to load, so it cannot be called new.
    if search.import_errors and head_names - evals.keys():
        raise UsageError("\n".join(search.import_errors.values()))

    check_module_name_clashes(list(search.loaded))
    warnings = [f"{file} does not import at base, so its evals are not known" for file in search.import_errors]
    return evals, warnings


def _digest_own_cases(eval: Eval, setup: WorkerSetup, warnings: list[str]) -> CaseDigests:
    unlimited = replace(setup.selection, limit=None, sample=None)
    try:
        cases = read_eval_cases(eval, lambda _warning: None)
        return digest_cases(select_cases(cases, eval, unlimited))
    except UsageError as error:
        cause = str(error).splitlines()[-1]
        warnings.append(f"{eval.name}: base's own cases cannot be read, so any that head lost are not known: {cause}")
        return CaseDigests()


def main() -> None:
    """The child process."""
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=DiscoveryRequest)
    result_file = Path(sys.argv[1])
    try:
        found = _discover(request)
    except UsageError as error:
        found = BaseEvals(error=str(error))
    result_file.write_bytes(msgspec.json.encode(found))
    sys.stdout.flush()
    os._exit(0)  # Do not wait for threads that the evals started.


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()

"""Learns what evals base has. That takes importing them, so it happens in a process of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.evals.loading import check_module_name_clashes, load_evals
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
from trialkit.runs.planning import describe_eval, matches_keyword, read_eval_cases, select_cases
from trialkit.runs.project import Project, open_project
from trialkit.values.record import Record

OF_THE_SYSTEM = ("models", "matrix", "matrices", "env", "env_files", "outputs", "include", "exclude")
"""Settings that each side takes from its own config, since a change to them is a change to what is measured."""


class Question(Record):
    setup: WorkerSetup
    """Head's, with its paths moved to base's tree."""
    root: str
    config: str | None
    table: dict[str, Any]
    """Stands in for the config where base has none."""
    project: str
    flags: dict[str, Any]
    env_files: list[str]
    """Head's that base lacks: they are not tracked, and hold the keys."""
    paths: list[str] | None
    """Where to look first. None is the whole project."""


class Survey(Record):
    setup: WorkerSetup | None = None
    """For the workers that will run base's functions."""
    evals: dict[str, EvalInfo] = {}
    """Those that head has too."""
    alone: list[str] = []
    """Of them, those whose trials cannot share a process."""
    cases: dict[str, list[str]] = {}
    """The ids in each eval's own case list."""
    warnings: list[str] = []
    error: str = ""
    case_digests: dict[str, CaseDigests] = {}
    live_scorers: list[str] = []
    """The evals whose scorers inspect what the function left behind, and so cannot grade a stored trial."""


def survey(question: Question, folder: Path) -> Survey:
    (answer := folder / "survey.json").unlink(missing_ok=True)
    command, setup = [sys.executable, "-P", "-m", __name__, str(answer)], question.setup
    done = subprocess.run(command, input=msgspec.json.encode(question), stdout=2, cwd=setup.cwd, env=setup.env)
    if not answer.exists():
        raise BaselineUnavailable(
            f"base cannot start: importing its evals ended the process, with code {done.returncode}"
        )
    found = msgspec.json.decode(answer.read_bytes(), type=Survey)
    answer.unlink()  # It holds the environment.
    if found.error:
        raise BaselineUnavailable(
            f"base cannot start in its worktree: {found.error}\n"
            'If it needs files that git does not track, make them with base_setup = "COMMAND" in the config.'
        )
    return found


def _look(question: Question) -> Survey:
    root, setup = Path(question.root), question.setup
    config = find_config(question.config) if question.config else Config(root, None, question.table)
    if question.project and config.projects and question.project not in config.projects:
        return Survey()
    name = question.project if config.projects else ""
    with project_environment(root, question.env_files, {}), open_project(config, name, question.flags) as project:
        own = {setting: getattr(project.settings, setting) for setting in OF_THE_SYSTEM}
        project = project._replace(settings=replace(setup.settings, pdb=False, **own))
        evals, warnings = _evals(project, question)
        resolved = {
            name: ResolvedEval(evals[name], project.settings, setup.selection) for name in setup.files if name in evals
        }
        infos = {
            name: describe_eval(project, each, CaseSpool([]), each.variants, "") for name, each in resolved.items()
        }
        digests = {name: _own_cases(each, setup, warnings) for name, each in evals.items()}
        files, path = {name: str(evals[name].file) for name in resolved}, [str(entry) for entry in sys.path]
        setup = replace(setup, files=files, settings=project.settings, path=path, env=dict(os.environ))
        return Survey(
            setup=setup,
            evals=infos,
            alone=[name for name in resolved if evals[name].runs_alone],
            cases={name: list(each.by_id) for name, each in digests.items()},
            warnings=warnings,
            case_digests=digests,
            live_scorers=[name for name, each in resolved.items() if each.find_live_state_use()],
        )


def _evals(project: Project, question: Question) -> tuple[dict[str, Eval], list[str]]:
    """Those that the command line would select at base, and those of head's that have moved to another file."""
    root, wanted, keyword = project.config.root, question.setup.files.keys(), question.setup.selection.keyword
    loaded: dict[Path, list[Eval]] = {}
    broken: dict[str, str] = {}

    def search(paths: list[str]) -> list[Eval]:
        files = find_eval_files(root, paths, project.settings, only_included=bool(project.name))
        for file in [file for file in files if file not in loaded]:
            try:
                loaded[file] = load_evals(file)
            except UsageError as error:
                loaded[file], broken[project_relative_path(file, root)] = [], str(error)
        return [each for file, names in files.items() for each in loaded[file] if names is None or each.name in names]

    present = [path for path in question.paths or () if Path(path.partition("::")[0]).exists()]
    found = search(present) if present or question.paths is None else []
    evals = {each.name: each for each in found if each.name in wanted or matches_keyword(each, keyword)}
    if wanted - evals.keys():
        evals = {each.name: each for each in search([]) if each.name in wanted} | evals
    if broken and wanted - evals.keys():
        raise UsageError("\n".join(broken.values()))
    check_module_name_clashes(list(loaded))
    return evals, [f"{file} does not import at base, so its evals are not known" for file in broken]


def _own_cases(eval: Eval, setup: WorkerSetup, warnings: list[str]) -> CaseDigests:
    unlimited = replace(setup.selection, limit=None, sample=None)
    try:
        return digest_cases(select_cases(read_eval_cases(eval, lambda _: None), eval, unlimited))
    except UsageError as error:
        cause = str(error).splitlines()[-1]
        warnings.append(f"{eval.name}: base's own cases cannot be read, so any that head lost are not known: {cause}")
        return CaseDigests()


def main() -> None:
    question, answer = msgspec.json.decode(sys.stdin.buffer.read(), type=Question), Path(sys.argv[1])
    try:
        found = _look(question)
    except UsageError as error:
        found = Survey(error=str(error))
    answer.write_bytes(msgspec.json.encode(found))
    sys.stdout.flush()
    os._exit(0)  # Threads that the evals started must not hold the run up.


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()

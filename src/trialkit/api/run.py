"""`trialkit run`, `trialkit rescore` and `tk.run`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.api.run_result import RunResult
from trialkit.api.stored import ensure_in_project_store, opened_run
from trialkit.api.stored_run import StoredRun
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import NothingToRun, UsageError, did_you_mean, quote_names
from trialkit.evals.definition import Eval
from trialkit.instrument.exit_guard import awaiting_verdict, record_exit_code
from trialkit.project.config import find_config
from trialkit.records.comparisons import GateOptions
from trialkit.records.runs import BaselineSpec, Run, Selection
from trialkit.runs.collection import collect
from trialkit.runs.events import Listener
from trialkit.runs.failed_cases import find_failed_cases
from trialkit.runs.planning import EvalPlan, plan_evals
from trialkit.runs.project import Project, open_project, secrets_of
from trialkit.runs.session import RunSession, all_jobs, new_run, open_store
from trialkit.runs.unmatched_names import unused_config_axes
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record

_ONCE = {"pdb", "temporary"}
"""Flags that a resume or a rescore does not take over from the run."""


class RunRequest(Record, kw_only=True):
    selection: Selection = Selection()
    flags: dict[str, Any] = {}
    """Settings that outrank all others."""
    config: str | None = None
    project: str = ""
    resume: str | None = None
    retry_errors: bool = False
    base: BaselineSpec | None = None
    id: str = ""
    """For the new run, where the caller must know it beforehand."""
    shares_budget_with: list[str] = []
    """The ids of the command's other runs, whose spending counts against this run's budget."""


def run(
    *evals: Eval | str | os.PathLike[str],
    config: str | os.PathLike[str] | None = None,
    project: str = "",
    resume: str | bool | None = None,
    retry_errors: bool = False,
    base: str | os.PathLike[str] | None = None,
    confirm: bool = True,
    until_decided: bool = False,
    **options: Any,
) -> RunResult:
    """Run evals, or the evals in files and folders, or with no arguments all of the project's.

    Options are the flags of `trialkit run`, as in `repeats=3, set={"model": ["a", "b"]}`. It raises UsageError where
    the command would exit with 2. A failed run raises nothing: see its `status`.
    """
    gate = {name: options.pop(name) for name in GateOptions.__struct_fields__ if name in options}
    gate = {name: [value] if isinstance(value, str) else value for name, value in gate.items() if value is not None}
    for name in options:
        if name not in (known := {*Selection.__struct_fields__, *Settings.__struct_fields__} - {"paths", "given"}):
            raise UsageError(f'tk.run has no option "{name}".{did_you_mean(name, known)}')
    for each in evals:
        if not isinstance(each, Eval | str | os.PathLike):
            raise UsageError(f"tk.run takes evals and paths, not {each!r:.80}. Is @tk.eval missing?")
    chosen = {name: to_jsonable(options.pop(name)) for name in Selection.__struct_fields__ if name in options}
    chosen |= {"case": [chosen["case"]]} if isinstance(chosen.get("case"), str) else {}
    chosen |= {"failed": "last" if chosen["failed"] else None} if isinstance(chosen.get("failed"), bool) else {}
    paths = [os.fspath(each) for each in evals if not isinstance(each, Eval)]
    request = RunRequest(
        selection=decode_options(chosen | {"paths": paths}, Selection),
        flags={name: to_jsonable(value) for name, value in options.items() if value is not None},
        config=os.fspath(config) if config else None,
        project=project,
        resume="last" if resume is True else resume or None,
        retry_errors=retry_errors,
        base=against(None if base is None else os.fspath(base), gate, confirm, until_decided),
    )
    with awaiting_verdict():
        result = start(request, [each for each in evals if isinstance(each, Eval)]).public()
        record_exit_code(result.exit_code)
    return result


def against(base: str | None, gate: dict[str, Any], confirm: bool, until_decided: bool) -> BaselineSpec | None:
    """What to compare a run with, from the options that say so."""
    options = decode_options(gate, GateOptions)
    if base is None:
        if used := [*gate, *["no_confirm"] * (not confirm), *["until_decided"] * until_decided]:
            raise UsageError(f"--{used[0].replace('_', '-')} is for a comparison. Add --base REF, as in --base main.")
        return None
    if not base.strip():
        raise UsageError("--base is empty. Give it a git ref, a run, a bundle or a folder of results.")
    if until_decided and options.rules - {"worse", "inconclusive", "lost"}:
        raise UsageError("--until-decided leaves cases unseen, so it cannot be used with --fail-on regression or drop")
    return BaselineSpec(base, msgspec.to_builtins(options), confirm, until_decided)


def start(request: RunRequest, evals: Sequence[Eval] = (), listeners: Sequence[Listener] = ()) -> StoredRun:
    if request.resume or request.retry_errors:
        return _resume(request, evals, listeners)
    if request.base:
        return _start_against(request, evals, listeners)
    with planned(request, evals) as (project, run, plans), open_store(project) as store:
        RunSession(project, store, run, plans).run_jobs(all_jobs(run.id, plans), listeners)
        return StoredRun.at(store.root, run.id)


def _start_against(request: RunRequest, evals: Sequence[Eval], listeners: Sequence[Listener]) -> StoredRun:
    from trialkit.api.regression import start_against
    from trialkit.regression.checkout import InitialProcessState

    outset = InitialProcessState.now()
    with planned(request, evals) as (project, run, plans):
        start_against(project, replace(run, base=request.base), plans, outset, evals, listeners)
        return StoredRun.at(project.config.store, run.id)


def dry_run(request: RunRequest) -> Run:
    """The run as it would start. Nothing is stored."""
    if request.resume:
        raise UsageError("--dry-run plans a new run, so it cannot be used with --resume")
    with planned(request) as (project, run, _):
        if run.broken:
            raise UsageError("\n".join(run.broken.values()))
        return secrets_of(project).masked(run)


@contextmanager
def planned(request: RunRequest, evals: Sequence[Eval] = ()) -> Iterator[tuple[Project, Run, list[EvalPlan]]]:
    """A request's run, not yet stored, with its project's environment in force."""
    config, selection, name, only = find_config(request.config), request.selection, request.project, None
    if selection.failed:
        with opened_run(selection.failed, request.config) as (store, failed):
            only = find_failed_cases(store, failed)
        name = name or failed.project
        generated = [file for info in failed.evals if (file := config.root / info.file).is_relative_to(config.store)]
        selection = replace(selection, paths=selection.paths or [str(file) for file in generated])
        selection = replace(
            selection, set=failed.selection.set | selection.set, matrix=selection.matrix or failed.selection.matrix
        )
    if not name and config.projects and not evals:
        raise UsageError(f"the config has the projects {quote_names(config.projects)}: name the one to run")
    with open_project(config, name, request.flags) as project:
        found = collect(project, selection.paths, evals)
        warnings = list(found.warnings)
        try:
            plans = plan_evals(project, found.evals, selection, warnings.append, only)
        except NothingToRun as error:
            if found.broken:  # What was asked for may be in one of these files.
                raise UsageError("\n".join([str(error), *found.broken.values()])) from None
            raise
        if not (evals or selection.paths) and len(plans) == len(found.evals):
            warnings += unused_config_axes(project.settings, [each.resolved for each in plans])
        run = new_run(project, plans, selection, request.id, broken=found.broken, warnings=warnings)
        if not evals:
            selected = {each.info.name for each in plans}
            run = replace(run, unselected=[each.name for each in found.evals if each.name not in selected])
        if request.base:
            from trialkit.regression.gate_names import refuse_unknown_gates

            refuse_unknown_gates(request.base.options.get("gate", []), plans, project.config.root)
        yield project, replace(run, shares_budget_with=request.shares_budget_with), plans


@contextmanager
def _as_it_was(request: RunRequest, reference: str) -> Iterator[tuple[Project, Run]]:
    """A stored run, and its project with the flags that it was started with, under today's."""
    with opened_run(ensure_in_project_store(reference, request.config), request.config) as (_, run):
        defaults = {name: getattr(Settings(), name) for name in run.settings.get("given", []) if name not in _ONCE}
        flags = {name: run.settings.get(name, default) for name, default in defaults.items()}
    with open_project(find_config(request.config), run.project, flags | request.flags) as project:
        yield project, run


def _resume(request: RunRequest, evals: Sequence[Eval], listeners: Sequence[Listener]) -> StoredRun:
    from trialkit.regression.checkout import InitialProcessState
    from trialkit.runs.resume import resume

    outset = InitialProcessState.now()
    with _as_it_was(request, request.resume or "last") as (project, run):
        for name in set(Selection.__struct_fields__) - {"paths"}:
            if getattr(request.selection, name) not in (getattr(Selection(), name), getattr(run.selection, name)):
                raise UsageError(f"a resumed run keeps its own cases and variants: leave out {name}, or start anew")
        if request.base and request.base != (run.base and replace(run.base, commit=None, run="", datasets={})):
            raise UsageError("a resumed run keeps its own base and gate: leave out --base, or start anew")
        if run.base:
            from trialkit.api.regression import resume_against

            resume_against(project, run, outset, evals, listeners, request.retry_errors)
        else:
            resume(project, run, evals, request.retry_errors, listeners)
        return StoredRun.at(project.config.store, run.id)


def rescore(reference: str, request: RunRequest, listeners: Sequence[Listener] = ()) -> StoredRun:
    from trialkit.runs import rescore as rescoring

    with _as_it_was(request, reference) as (project, source):
        run = rescoring.rescore(project, source, (), request.selection.set, listeners)
        return StoredRun.at(project.config.store, run.id)

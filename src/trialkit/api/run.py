"""`tk.run`, `trialkit run` and `trialkit rescore`: turn a request into a planned run, and then start or resume it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.api.load_failures import record_load_failure
from trialkit.api.run_result import RunResult
from trialkit.api.stored import ensure_in_project_store, open_run
from trialkit.api.stored_run import StoredRun
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import LoadError, NothingToRun, UsageError, did_you_mean, quote_names
from trialkit.evals.definition import Eval
from trialkit.instrument.exit_guard import awaiting_verdict, record_exit_code
from trialkit.project.config import Config, find_config
from trialkit.project.folders import group_paths_by_project
from trialkit.records.comparisons import GateOptions
from trialkit.records.runs import BaselineSpec, CommandPart, Run, Selection
from trialkit.runs.collection import collect
from trialkit.runs.events import Listener
from trialkit.runs.failed_cases import find_failed_cases, paths_for_rerun
from trialkit.runs.foreign_trials import GradingEval
from trialkit.runs.planning import EvalPlan, check_cell_count, plan_evals
from trialkit.runs.project import Project, add_plugin_projects, as_load_error, collect_secrets, open_project
from trialkit.runs.session import RunSession, all_jobs, new_run, open_store
from trialkit.runs.unmatched_names import unused_config_axes
from trialkit.store.database import Store
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record

_NOT_INHERITED = {"pdb", "temporary"}
"""Flags that a resume or a rescore does not inherit from the original run."""


class RunRequest(Record, kw_only=True):
    """What to run and how, whether it was asked for by the command, by `tk.run` or by the pytest plugin."""

    selection: Selection = Selection()
    flags: dict[str, Any] = {}
    """Settings that take precedence over the config file and the environment."""
    config: str | None = None
    project: str = ""
    resume: str | None = None
    retry_errors: bool = False
    base: BaselineSpec | None = None
    id: str = ""
    """The id to give the new run, if the caller must know it beforehand."""
    shares_budget_with: list[str] = []
    """The ids of the command's other runs, whose spending counts against this run's budget."""
    command: list[CommandPart] = []
    """All the runs of a command that runs several projects."""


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
    """Run the given evals, or the evals in the given files and folders. With no arguments, run all of the project's.

    Options are the flags of `trialkit run`, as in `repeats=3, set={"model": ["a", "b"]}`. Raises UsageError where the
    command would exit with 2. A failed run raises nothing: see its `status`.
    """
    gate, selection, settings = split_options(options)
    eval_objects = []
    paths = []
    for target in evals:
        if isinstance(target, Eval):
            eval_objects.append(target)
        elif isinstance(target, str | os.PathLike):
            paths.append(os.fspath(target))
        else:
            raise UsageError(f"tk.run takes evals and paths, not {target!r:.80}. Is @tk.eval missing?")
    if resume is True:
        resume = "last"
    base_ref = None if base is None else os.fspath(base)

    request = RunRequest(
        selection=decode_options(selection | {"paths": paths}, Selection),
        flags=settings,
        config=os.fspath(config) if config else None,
        project=project,
        resume=resume or None,
        retry_errors=retry_errors,
        base=make_baseline_spec(base_ref, gate, confirm, until_decided),
    )
    if paths and not (project or config or eval_objects):
        request = _in_folder_project(request)
    with awaiting_verdict():
        result = start(request, eval_objects).public()
        record_exit_code(result.exit_code)
    return result


def _in_folder_project(request: RunRequest) -> RunRequest:
    """If the request's paths are in a folder project, name that project."""
    paths_by_project = group_paths_by_project(find_config(), request.selection.paths)
    if len(paths_by_project) > 1:
        raise UsageError(
            f"these paths are in the projects {quote_names(name or '.' for name in paths_by_project)}, "
            "and each needs a process of its own. Run them with the command `trialkit run`."
        )
    [(name, paths)] = paths_by_project.items()
    return replace(request, project=name, selection=replace(request.selection, paths=paths))


def split_options(
    options: dict[str, Any], function: str = "tk.run"
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Sort the keyword arguments of `tk.run` into the fields of GateOptions, Selection and Settings."""
    known = {*Selection.__struct_fields__, *Settings.__struct_fields__} - {"paths", "texts", "given"}
    gate: dict[str, Any] = {}
    selection: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for name, value in options.items():
        if name in GateOptions.__struct_fields__:
            if value is not None:
                gate[name] = [value] if isinstance(value, str) else value
        elif name not in known:
            raise UsageError(f'{function} has no option "{name}".{did_you_mean(name, known)}')
        elif name in Selection.__struct_fields__:
            selection[name] = to_jsonable(value)
        elif value is not None:
            settings[name] = to_jsonable(value)

    # Expand the shorthands case="id", suite="name" and failed=True.
    for name in ("case", "suite"):
        if isinstance(selection.get(name), str):
            selection[name] = [selection[name]]
    if isinstance(selection.get("failed"), bool):
        selection["failed"] = "last" if selection["failed"] else None
    return gate, selection, settings


def make_baseline_spec(
    base: str | None, gate: dict[str, Any], confirm: bool, until_decided: bool
) -> BaselineSpec | None:
    """Validate `--base` together with the options that depend on it. Return None if there is no base."""
    options = decode_options(gate, GateOptions)
    if base is None:
        comparison_flags = [f"--{name.replace('_', '-')}" for name in gate]
        if not confirm:
            comparison_flags.append("--no-confirm")
        if until_decided:
            comparison_flags.append("--until-decided")
        if comparison_flags:
            raise UsageError(f"{comparison_flags[0]} is for a comparison. Add --base REF, as in --base main.")
        return None
    if not base.strip():
        raise UsageError("--base is empty. Give it a git ref, a run, a bundle or a folder of results.")
    rules_needing_every_case = options.rules - {"worse", "inconclusive", "lost"}
    if until_decided and rules_needing_every_case:
        raise UsageError("--until-decided leaves cases unseen, so it cannot be used with --fail-on regression or drop")
    return BaselineSpec(base, msgspec.to_builtins(options), confirm, until_decided)


def start(request: RunRequest, evals: Sequence[Eval] = (), listeners: Sequence[Listener] = ()) -> StoredRun:
    """Carry out a request, and return the run when it has ended. `evals` are objects that were passed to `tk.run`."""
    if request.resume or request.retry_errors:
        return _resume(request, evals, listeners)
    try:
        return _start_new(request, evals, listeners)
    except LoadError as error:
        if request.project:
            record_load_failure(find_config(request.config), request.project, str(error), request.flags)
        raise


def _start_new(request: RunRequest, evals: Sequence[Eval], listeners: Sequence[Listener]) -> StoredRun:
    if request.base:
        return _start_with_baseline(request, evals, listeners)
    with plan_run(request, evals) as (project, run, plans), open_store(project) as store:
        RunSession(project, store, run, plans).run_jobs(all_jobs(run.id, plans), listeners)
        return StoredRun.load(store.root, run.id)


def dry_run(request: RunRequest) -> Run:
    """Plan and validate a run, and return it as it would start. Nothing is stored."""
    if request.resume:
        raise UsageError("--dry-run plans a new run, so it cannot be used with --resume")
    with plan_run(request) as (project, run, _):
        if run.load_errors:
            raise UsageError("\n".join(run.load_errors.values()))
        return collect_secrets(project).masked(run)


def rescore(
    reference: str,
    request: RunRequest,
    listeners: Sequence[Listener] = (),
    evals: Sequence[Eval] = (),
    grading_eval: GradingEval | None = None,
    verify: bool = False,
) -> StoredRun:
    """Grade a run's stored outputs with the current scorers, and return the new run that holds the grades."""
    from trialkit.runs import rescore as rescoring

    with _open_original_project(request, reference) as (project, source):
        run = rescoring.rescore(project, source, evals, request.selection.set, listeners, grading_eval, verify)
        return StoredRun.load(project.config.store, run.id)


@contextmanager
def plan_run(request: RunRequest, evals: Sequence[Eval] = ()) -> Iterator[tuple[Project, Run, list[EvalPlan]]]:
    """Load and validate the requested evals, and yield the project, the unsaved run and each eval's plan.

    The project's environment variables and import path are in force until the block ends.
    """
    config = find_config(request.config)
    selection = request.selection
    project_name = request.project
    failed_cases = None
    if selection.failed:
        with open_run(_last_of_project(selection.failed, request), request.config) as (store, previous):
            failed_cases = find_failed_cases(store, previous)
        project_name = project_name or previous.project
    if not project_name and not evals:
        config = add_plugin_projects(config)
    if config.projects and not project_name and not evals:
        raise UsageError(f"the config has the projects {quote_names(config.projects)}: name the one to run")

    with open_project(config, project_name, request.flags) as project:
        if selection.failed:
            selection = _inherit_selection(selection, previous, project.config)
        with as_load_error(project):
            collected = collect(project, selection.paths, evals)
        warnings = list(collected.warnings)
        try:
            with as_load_error(project):
                plans = plan_evals(project, collected.evals, selection, warnings.append, failed_cases)
        except NothingToRun as error:
            if collected.load_errors:  # What was asked for may be in one of the files that failed to load.
                raise UsageError("\n".join([str(error), *collected.load_errors.values()])) from None
            raise
        check_cell_count([plan.info for plan in plans], project.settings.max_cells)
        runs_whole_project = not evals and not selection.paths and len(plans) == len(collected.evals)
        if runs_whole_project:
            warnings += unused_config_axes(project.settings, [eval_plan.resolved for eval_plan in plans])

        run = new_run(project, plans, selection, request.id, load_errors=collected.load_errors, warnings=warnings)
        if not evals:
            selected = {eval_plan.info.name for eval_plan in plans}
            run = replace(run, unselected=[eval.name for eval in collected.evals if eval.name not in selected])
        if request.base:
            from trialkit.regression.gate_names import refuse_unknown_gates

            refuse_unknown_gates(request.base.options.get("gate", []), plans, project.config.root)
        yield project, replace(run, shares_budget_with=request.shares_budget_with, command=request.command), plans


def _last_of_project(reference: str, request: RunRequest) -> str:
    """In a request that names a project, "last" means that project's last run."""
    if reference != "last" or not request.project:
        return reference
    with Store(find_config(request.config).store) as store:
        for run in store.runs.history():
            if run.project == request.project:
                return run.id
    raise NothingToRun(f'project "{request.project}" has no run yet')


def _inherit_selection(selection: Selection, previous: Run, config: Config) -> Selection:
    """For `--failed`: select the variants of the previous run, except where this request names its own."""
    return replace(
        selection,
        paths=selection.paths or paths_for_rerun(previous, config),
        set=previous.selection.set | selection.set,
        matrix=selection.matrix or previous.selection.matrix,
        texts=previous.selection.texts,
    )


def _start_with_baseline(request: RunRequest, evals: Sequence[Eval], listeners: Sequence[Listener]) -> StoredRun:
    from trialkit.api.regression import start_with_baseline
    from trialkit.regression.checkout import InitialProcessState

    initial_state = InitialProcessState.now()  # Before the project's code can change it.
    with plan_run(request, evals) as (project, run, plans):
        start_with_baseline(project, replace(run, base=request.base), plans, initial_state, evals, listeners)
        return StoredRun.load(project.config.store, run.id)


def _resume(request: RunRequest, evals: Sequence[Eval], listeners: Sequence[Listener]) -> StoredRun:
    from trialkit.regression.checkout import InitialProcessState
    from trialkit.runs.resume import resume

    initial_state = InitialProcessState.now()  # Before the project's code can change it.
    reference = _last_of_project(request.resume or "last", request)
    with _open_original_project(request, reference) as (project, run):
        _check_request_matches_run(request, run)
        if run.base:
            from trialkit.api.regression import resume_with_baseline

            resume_with_baseline(project, run, initial_state, evals, listeners, request.retry_errors)
        else:
            resume(project, run, evals, request.retry_errors, listeners)
        return StoredRun.load(project.config.store, run.id)


def _check_request_matches_run(request: RunRequest, run: Run) -> None:
    """A resume may repeat the run's selection and base, or leave them out, but it may not change them."""
    defaults = Selection()
    for name in Selection.__struct_fields__:
        requested = getattr(request.selection, name)
        is_unchanged = requested in (getattr(defaults, name), getattr(run.selection, name))
        if name != "paths" and not is_unchanged:
            raise UsageError(f"a resumed run keeps its own cases and variants: leave out {name}, or start a new run")
    if request.base:
        # These fields are filled in after a run has started, so a request never has them.
        original_base = replace(run.base, commit=None, run="", datasets={}) if run.base else None
        if request.base != original_base:
            raise UsageError("a resumed run keeps its own base and gate: leave out --base, or start a new run")


@contextmanager
def _open_original_project(request: RunRequest, reference: str) -> Iterator[tuple[Project, Run]]:
    """Load a run, and open its project with the flags that it started with. The request's flags take precedence."""
    reference = ensure_in_project_store(reference, request.config)
    with open_run(reference, request.config) as (_, run):
        if not run.evals:
            raise UsageError(f"run {run.id} has no trials, because its project did not load. Start a new run.")
    with open_project(find_config(request.config), run.project, flags_to_inherit(run) | request.flags) as project:
        yield project, run


def flags_to_inherit(run: Run) -> dict[str, Any]:
    """Return the flags that a run started with, and that still apply when it is continued."""
    defaults = Settings()
    flags = {}
    for name in run.settings.get("given", []):
        if name not in _NOT_INHERITED:
            flags[name] = run.settings.get(name, getattr(defaults, name))
    return flags

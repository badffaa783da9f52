"""`run --base`: work out what the base refers to, and hand the run to the regression package."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from trialkit.api.stored import open_run
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.project.git import repository_root, resolve_commit
from trialkit.records.runs import Run
from trialkit.regression.checkout import InitialProcessState
from trialkit.regression.run import BaselineSource, run_with_baseline
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project
from trialkit.runs.resume import ResumeOptions, reopen_run
from trialkit.runs.session import open_store
from trialkit.store.decoding import DamagedStore


def start_with_baseline(
    project: Project,
    run: Run,
    plans: Sequence[EvalPlan],
    initial_state: InitialProcessState,
    evals: Sequence[Eval],
    listeners: Sequence[Listener],
    resume: ResumeOptions | None = None,
) -> None:
    """Run the planned evals against `run.base`. `resume` is None for a new run."""
    # The base's code is loaded in another process, so evals that were passed as objects are named by path.
    paths = [*run.selection.paths, *(f"{eval.file}::{eval.name}" for eval in evals)]
    with _resolve_base(project, run, initial_state) as (run, source), open_store(project) as store:
        run_with_baseline(project, store, run, plans, source._replace(paths=paths or None), listeners, resume)


def resume_with_baseline(
    project: Project,
    run: Run,
    initial_state: InitialProcessState,
    evals: Sequence[Eval],
    listeners: Sequence[Listener],
    retry_errors: bool,
) -> None:
    """Resume both the head and the base, using the same base commit that the run started with."""
    assert run.base
    if run.stopped_early:
        raise UsageError(f"run {run.id} was decided early, and has nothing left to run. Start a new one.")
    # Go back to each eval's dataset as it was first planned, before --until-decided shuffled it.
    original_evals = [replace(info, dataset=run.base.datasets.get(info.name, info.dataset)) for info in run.evals]
    run, plans = reopen_run(project, replace(run, evals=original_evals), evals)
    start_with_baseline(project, run, plans, initial_state, evals, listeners, ResumeOptions(retry_errors))


@contextmanager
def _resolve_base(
    project: Project, run: Run, initial_state: InitialProcessState
) -> Iterator[tuple[Run, BaselineSource]]:
    """Open the base if it is a stored run or a file. A git ref takes precedence over those of the same name."""
    assert run.base
    ref = run.base.ref
    if run.base.commit or resolve_commit(repository_root(project.config.root.resolve()), ref):
        yield run, BaselineSource(initial_state, stored=None, paths=None)
        return

    path = initial_state.cwd / os.path.expanduser(ref)  # noqa: PTH111 (Path's raises for an unknown user)
    is_path = os.path.exists(path)  # noqa: PTH110 (Path's raises for a name that is too long)
    with ExitStack() as stack:
        try:
            store_config = project.config.parent or project.config
            store, base_run = stack.enter_context(open_run(str(path) if is_path else ref, store_config.file))
        except UsageError as error:
            if is_path or isinstance(error, DamagedStore):
                raise
            stored_base = None  # Treat it as a git ref after all, for the regression package to find or report.
        else:
            stored_base = (store, base_run)
            # A name such as `last`, or a relative path, could mean something else when the run is resumed.
            permanent_ref = str(path) if is_path else base_run.id
            run = replace(run, base=replace(run.base, ref=permanent_ref))
        yield run, BaselineSource(initial_state, stored_base, paths=None)

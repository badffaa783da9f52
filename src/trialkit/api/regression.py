"""`run --base`, from a request to the stored run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from trialkit.api.stored import opened_run
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.project.git import repository_root, resolve_commit
from trialkit.records.runs import Run
from trialkit.regression.checkout import InitialProcessState
from trialkit.regression.run import Origin, run_against
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project
from trialkit.runs.resume import reopen_run
from trialkit.runs.session import open_store
from trialkit.store.decoding import DamagedStore


def start_against(
    project: Project,
    run: Run,
    plans: Sequence[EvalPlan],
    outset: InitialProcessState,
    given: Sequence[Eval],
    listeners: Sequence[Listener],
    retry_errors: bool | None = None,
) -> None:
    paths = [*run.selection.paths, *(f"{each.file}::{each.name}" for each in given)]
    with _located(project, run, outset) as (run, origin), open_store(project) as store:
        run_against(project, store, run, plans, origin._replace(paths=paths or None), listeners, retry_errors)


def resume_against(
    project: Project,
    run: Run,
    outset: InitialProcessState,
    given: Sequence[Eval],
    listeners: Sequence[Listener],
    retry_errors: bool,
) -> None:
    """Carry on with both sides, against the very commit that the run began with."""
    assert run.base
    if run.stopped_early:
        raise UsageError(f"run {run.id} was decided early, and has nothing left to run. Start a new one.")
    planned = [replace(info, dataset=run.base.datasets.get(info.name, info.dataset)) for info in run.evals]
    start_against(
        project, *reopen_run(project, replace(run, evals=planned), given), outset, given, listeners, retry_errors
    )


@contextmanager
def _located(project: Project, run: Run, outset: InitialProcessState) -> Iterator[tuple[Run, Origin]]:
    """A ref that git knows comes before a file or a run of the same name. A stored base gets a name that lasts."""
    assert run.base
    ref, stored = run.base.ref, None
    with ExitStack() as stack:
        if not (run.base.commit or resolve_commit(repository_root(project.config.root.resolve()), ref)):
            path = outset.cwd / os.path.expanduser(ref)  # noqa: PTH111 (Path's raises for an unknown user)
            try:
                stored = stack.enter_context(opened_run(str(path) if _exists(path) else ref, project.config.file))
            except UsageError as error:
                if _exists(path) or isinstance(error, DamagedStore):
                    raise
            else:
                run = replace(run, base=replace(run.base, ref=str(path) if _exists(path) else stored[1].id))
        yield run, Origin(outset, stored, None)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path's raises for a name that is too long)

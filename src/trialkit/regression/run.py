"""The entry point of `run --base`: prepares the baseline, and runs head against it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.comparison import RunInStore
from trialkit.config.eval_loaders import find_alias
from trialkit.disk.scratch import scratch_folder
from trialkit.errors import UsageError
from trialkit.project.git import git, repository_root
from trialkit.records.runs import Run
from trialkit.regression.baselines import Baseline, baseline_from_commit, baseline_from_run
from trialkit.regression.checkout import BaseCheckout, InitialProcessState
from trialkit.regression.early_stopping import shuffle_plan
from trialkit.regression.paired_run import PairedRun
from trialkit.regression.worktree import BaselineUnavailable, merge_base
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project
from trialkit.runs.session import RunSession, is_importable, new_id
from trialkit.store.database import Store
from trialkit.values.jsonable import to_jsonable


class BaselineSource(NamedTuple):
    """Where the base comes from."""

    initial_process: InitialProcessState
    stored: RunInStore | None
    """The run to compare with, from a store, a bundle or a folder. None if the base is a git ref."""
    paths: list[str] | None
    """Where head's evals were looked for. None means the whole project."""


def run_against(
    project: Project,
    store: Store,
    run: Run,
    plans: Sequence[EvalPlan],
    origin: BaselineSource,
    listeners: Sequence[Listener],
    retry_errors: bool | None = None,
) -> None:
    """Run head and the base that `run.base` names, and save their comparison.

    `retry_errors` is None unless the run is resumed.
    """
    assert run.base
    spec = replace(run.base, run=run.base.run or new_id())
    if spec.until_decided:
        spec = replace(spec, datasets={plan.info.name: plan.info.dataset for plan in plans})
        plans = [shuffle_plan(plan, run.selection.seed) for plan in plans]
    run = replace(run, evals=[plan.info for plan in plans], base=spec)
    head = RunSession(project, store, run, plans)

    with ExitStack() as stack:
        try:
            if origin.stored:
                baseline = _load_stored_baseline(head, origin.stored, origin.paths)
            else:
                baseline = stack.enter_context(_check_out_baseline(head, origin))
        except BaselineUnavailable as error:
            is_resumed = retry_errors is not None
            if is_resumed and spec.commit:  # Going on without base would lose what it has already run.
                raise UsageError(str(error)) from None
            # Head still runs, and the comparison has no verdict.
            baseline = Baseline(problems=[str(error)])
        PairedRun(head, baseline, retry_errors).run(listeners)


def _load_stored_baseline(head: RunSession, stored: RunInStore, paths: list[str] | None) -> Baseline:
    base_store, base_run = stored
    selection = head.run.selection
    is_filtered = selection.keyword or selection.tag or selection.case
    return baseline_from_run(
        base_store,
        base_run,
        head.store,
        head.run,
        head.plans,
        head_ran_all_evals=paths is None and not is_filtered,
        root=head.project.config.root,
    )


@contextmanager
def _check_out_baseline(head: RunSession, origin: BaselineSource) -> Iterator[Baseline]:
    """Check out base's commit for the length of the block, and record that commit in head's run."""
    run = head.run
    spec = run.base
    assert spec
    repository = repository_root(head.project.config.root.resolve())
    commit = spec.commit or merge_base(repository, spec.ref)
    assert repository
    for plan in head.plans:
        _require_trackable(plan, repository)

    with scratch_folder() as scratch:
        checkout = BaseCheckout(head.project, repository, commit, scratch)
        base_evals = checkout.prepare(head.setup(), origin.initial_process, origin.paths)
        leak = checkout.describe_leak()
        if leak:
            raise BaselineUnavailable(leak)

        baseline = baseline_from_commit(head.project, head.store, run, head.plans, commit, base_evals)
        baseline.describe_leak = checkout.describe_leak
        baseline.changed_files = to_jsonable(checkout.changed_files)
        baseline.notes.insert(0, f"Base is {commit[:10]}, the merge base of {spec.ref} and HEAD.")
        baseline.warnings = [*checkout.warnings(), *baseline.warnings]
        if run.git and run.git.commit == commit and not (run.git.dirty or run.git.ignored_files):
            baseline.warnings.append(f"head is the base itself: it has no change that {spec.ref} lacks")
        head.run = replace(run, base=replace(spec, commit=commit))
        yield baseline


def _require_trackable(plan: EvalPlan, repository: Path) -> None:
    """An eval that no commit can have, such as one in a notebook, would always pass as new."""
    eval = plan.resolved.eval
    file = Path(eval.file or "").resolve()
    if find_alias(file):  # It comes with its loader, so both sides run the same file.
        return
    is_in_repository = is_importable(plan) and file.is_relative_to(repository)
    if not is_in_repository or git(repository, "check-ignore", "--", str(file)):
        raise UsageError(
            f"{eval.call} is not in a file that git can track, so no commit has it. "
            "Move it to one, or give --base a run or a bundle."
        )

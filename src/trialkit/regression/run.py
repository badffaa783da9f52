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
from trialkit.runs.resume import ResumeOptions
from trialkit.runs.session import RunSession, is_importable, new_id
from trialkit.store.database import Store
from trialkit.values.jsonable import to_jsonable


class BaselineSource(NamedTuple):
    """Where the base comes from."""

    initial_process: InitialProcessState
    """The environment and working directory for base's processes, untouched by head's config and imports."""
    stored: RunInStore | None
    """The run to compare with, from a store, a bundle or a folder. None if the base is a git ref."""
    paths: list[str] | None
    """Where head's evals were looked for. None means the whole project."""


def run_with_baseline(
    project: Project,
    store: Store,
    run: Run,
    plans: Sequence[EvalPlan],
    source: BaselineSource,
    listeners: Sequence[Listener],
    resume: ResumeOptions | None = None,
) -> None:
    """Run head and the base that `run.base` names, and save their comparison. `resume` is None for a new run."""
    assert run.base
    base_run_id = run.base.run or new_id()  # A resumed run already has one.
    baseline_spec = replace(run.base, run=base_run_id)
    if baseline_spec.until_decided:
        # Shuffling gives each dataset a new key. Resuming needs the original keys, to repeat the same shuffle.
        baseline_spec = replace(baseline_spec, datasets={plan.info.name: plan.info.dataset for plan in plans})
        plans = [shuffle_plan(plan, run.selection.seed) for plan in plans]
    run = replace(run, evals=[plan.info for plan in plans], base=baseline_spec)
    head = RunSession(project, store, run, plans)

    with ExitStack() as stack:
        try:
            if source.stored:
                baseline = _load_stored_baseline(head, source.stored, source.paths)
            else:
                baseline = stack.enter_context(_check_out_baseline(head, source))
        except BaselineUnavailable as error:
            if resume is not None and baseline_spec.commit:  # Continuing would lose base's finished trials.
                raise UsageError(str(error)) from None
            # Head still runs, and the comparison has no verdict.
            baseline = Baseline(problems=[str(error)])
        PairedRun(head, baseline, resume).run(listeners)


def _load_stored_baseline(head: RunSession, stored: RunInStore, paths: list[str] | None) -> Baseline:
    base_store, base_run = stored
    selection = head.run.selection
    is_filtered = selection.keyword or selection.suite or selection.tag or selection.case or selection.part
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
def _check_out_baseline(head: RunSession, source: BaselineSource) -> Iterator[Baseline]:
    """Check out base's commit for the length of the block, and record that commit in head's run."""
    run = head.run
    baseline_spec = run.base
    assert baseline_spec
    repository = repository_root(head.project.config.root.resolve())
    commit = baseline_spec.commit or merge_base(repository, baseline_spec.ref)
    assert repository  # Outside a repository, `merge_base` raises an error.
    for plan in head.plans:
        _require_trackable(plan, repository)

    with scratch_folder() as scratch:
        checkout = BaseCheckout(head.project, repository, commit, scratch)
        base_evals = checkout.prepare(head.setup(), source.initial_process, source.paths)
        problem = checkout.describe_head_files_loaded()
        if problem:
            raise BaselineUnavailable(problem)

        baseline = baseline_from_commit(head.project, head.store, run, head.plans, commit, base_evals)
        baseline.describe_head_files_loaded = checkout.describe_head_files_loaded
        baseline.changed_files = to_jsonable(checkout.changed_files)
        baseline.notes.insert(0, f"Base is {commit[:10]}, the merge base of {baseline_spec.ref} and HEAD.")
        baseline.warnings = [*checkout.warnings(), *baseline.warnings]
        if run.git and run.git.commit == commit and not (run.git.dirty or run.git.ignored_files):
            baseline.warnings.append(f"head is the base itself: it has no change that {baseline_spec.ref} lacks")
        head.run = replace(run, base=replace(baseline_spec, commit=commit))
        yield baseline


def _require_trackable(plan: EvalPlan, repository: Path) -> None:
    """An eval that no commit can have, such as one in a notebook, would always pass as new."""
    eval = plan.resolved.eval
    file = Path(eval.file or "").resolve()
    if find_alias(file):  # An eval such as `builtin:NAME` is installed with trialkit, so both sides have it.
        return
    is_in_repository = is_importable(plan) and file.is_relative_to(repository)
    if not is_in_repository or git(repository, "check-ignore", "--", str(file)):
        raise UsageError(
            f"{eval.call} is not in a file that git can track, so no commit has it. "
            "Move it to one, or give --base a run or a bundle."
        )

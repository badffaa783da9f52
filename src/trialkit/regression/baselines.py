"""Plans the baseline of a comparison, from a commit or from a stored run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.baseline_gaps import baseline_gaps
from trialkit.config.eval_loaders import EVAL_LOADERS, is_alias
from trialkit.errors import quote_names
from trialkit.project.git import git, repository_root, resolve_commit
from trialkit.records.cases import Case, Variant
from trialkit.records.comparisons import UnpairedVariant
from trialkit.records.runs import EvalInfo, GitState, Run, Selection
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.regression.base_discovery import BaseEvals
from trialkit.regression.rewritten_cases import rewritten_cases
from trialkit.regression.stored_baselines import ReusableTrials
from trialkit.regression.worktree import BaselineUnavailable
from trialkit.runner.executor import WorkerSetup
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.planning import EvalPlan, read_eval_cases, select_cases
from trialkit.runs.project import Project
from trialkit.runs.session import recorded_settings
from trialkit.store.database import Store
from trialkit.values.jsonable import canonical_json


@dataclass
class Baseline:
    """The baseline of a comparison: what to run, where its trials come from, and what to report."""

    plans: list[EvalPlan] = field(default_factory=list)
    """One for each eval that both sides have. Each holds head's `resolved` eval, whose scorers grade both sides."""
    git: GitState | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    find_stored_trial: Callable[[Job], GradedTrial | None] = lambda _: None
    worker_setup: WorkerSetup | None = None
    """The setup for workers that run base's functions. None if base has no code to run."""
    describe_head_files_loaded: Callable[[], str] = lambda: ""
    """Returns a message if base has loaded any of head's files."""

    isolated_evals: list[str] = field(default_factory=list)
    """The evals whose trials cannot share a process."""
    self_graded_evals: set[str] = field(default_factory=set)
    """The evals whose trials at base keep the grades of base's own scorers."""
    evals_with_changed_scorers: set[str] = field(default_factory=set)
    """The evals in which head's scorers grade base's trials, and are known to differ from base's own."""
    live_state_evals: list[str] = field(default_factory=list)
    """The evals whose scorers at base cannot grade a stored trial."""
    rewritten_cases: dict[str, set[str]] = field(default_factory=dict)
    """For each eval in which head rewrote at least half the cases, the ids of those cases."""

    lost_cases: dict[str, list[str]] = field(default_factory=dict)
    """The ids of the cases that only base has, by eval."""
    eval_files: dict[str, str] = field(default_factory=dict)
    """The file of each of base's evals, including the evals that head lacks."""
    lost_variants: list[UnpairedVariant] = field(default_factory=list)
    lost_scorers: dict[str, list[str]] = field(default_factory=dict)
    unknown_coverage: list[str] = field(default_factory=list)
    """Why some of base's evals or cases are not known, so that `lost_cases` may lack them."""

    changed_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the comparison can neither pass nor fail."""
    gaps: dict[str, str] = field(default_factory=dict)
    """Why an eval, by name, cannot be compared in full. The comparison can still fail, but it cannot pass."""

    def add_eval(self, head: EvalPlan, info: EvalInfo, cases: CaseSpool, regrade: bool = True) -> None:
        """Plan base's trials of the eval that `info` describes. With `regrade`, head's scorers grade if they can."""
        if regrade:
            info = self._use_head_scorers(head, info)
        else:
            self.self_graded_evals.add(info.name)

        variants = _variants_to_run(info, head.info)
        variant_keys = {canonical_json(variant) for variant in variants}
        for variant in info.variants:
            if canonical_json(variant) not in variant_keys:
                self.lost_variants.append(UnpairedVariant("base", info.name, variant))

        info = replace(
            info,
            dataset=cases.key,
            cases=len(cases),
            variants=variants,
            cluster=head.info.cluster,
            holdout=head.info.holdout,
            aggregates=head.info.aggregates,
            fail_under={},
        )
        self.plans.append(EvalPlan(head.resolved, info, cases))

    def _use_head_scorers(self, head: EvalPlan, info: EvalInfo) -> EvalInfo:
        """Return base's `info` with head's scorers, or unchanged if they cannot grade base's trials."""
        name = info.name
        changed = _changed_scorers(info, head.info)

        # A scorer that inspects live state, such as a sandbox, can grade only what ran in its own process.
        live_state_use = head.resolved.find_live_state_use()
        if live_state_use:
            self.self_graded_evals.add(name)
            if changed:
                scorer, parameter = live_state_use
                self.problems.append(
                    f"{name}: head changed the scorer {quote_names(changed)}, and cannot grade base's trials, since "
                    f'{scorer.name} inspects "{parameter}" as the function left it. '
                    "Each side was graded by its own. Merge the change to the scorer by itself."
                )
            return info

        if changed:
            self.notes.append(
                f"{name}: head changed the scorer {quote_names(changed)}. Head's scorers graded both sides."
            )
        if changed or info.grading != head.info.grading:
            self.evals_with_changed_scorers.add(name)
        head_scorer_names = {scorer.name for scorer in head.info.scorers}
        removed = [scorer.name for scorer in info.scorers if scorer.name not in head_scorer_names]
        if removed:
            self.lost_scorers[name] = removed
        return replace(info, scorers=head.info.scorers, grading=head.info.grading)


def baseline_from_commit(
    project: Project, store: Store, head: Run, head_plans: Sequence[EvalPlan], commit: str, base_evals: BaseEvals
) -> Baseline:
    """Plan to run base's functions on head's cases."""
    baseline = Baseline(
        git=GitState(commit),
        worker_setup=base_evals.setup,
        isolated_evals=base_evals.isolated_evals,
        live_state_evals=base_evals.live_state_evals,
        eval_files=base_evals.eval_files,
        warnings=base_evals.warnings,
        unknown_coverage=base_evals.warnings,
    )
    if base_evals.setup:
        baseline.settings = recorded_settings(project._replace(settings=base_evals.setup.settings))
        _mask_api_keys(base_evals.setup, store)

    base_case_ids = {name: list(digests.by_id) for name, digests in base_evals.case_digests.items()}
    baseline.lost_cases = _find_lost_cases(base_case_ids, head_plans, head.selection)
    for plan in head_plans:
        name = plan.info.name
        if name not in base_evals.evals:
            continue
        baseline.add_eval(plan, replace(base_evals.evals[name], repeats=plan.info.repeats), plan.cases)
        has_lost_cases = name in baseline.lost_cases
        rewritten = rewritten_cases(base_evals.case_digests[name], plan.cases, has_lost_cases)
        if rewritten:
            baseline.rewritten_cases[name] = rewritten

    infos = [plan.info for plan in baseline.plans]
    reusable = ReusableTrials(project, store, commit, baseline.settings, infos, baseline.self_graded_evals)
    baseline.find_stored_trial = reusable.find
    return baseline


def _mask_api_keys(setup: WorkerSetup, store: Store) -> None:
    """Base's config may name key variables that head's does not."""
    for alias in setup.settings.models.values():
        if alias.key_env and alias.key_env in setup.env:
            store.secrets.add(setup.env[alias.key_env])


def baseline_from_run(
    base_store: Store,
    base: Run,
    head_store: Store,
    head: Run,
    head_plans: Sequence[EvalPlan],
    *,
    head_ran_all_evals: bool,
    root: Path,
) -> Baseline:
    """Plan to use the trials of a stored run. An eval that head lacks counts as lost only if `head_ran_all_evals`."""
    if base.stopped_early:
        raise BaselineUnavailable(
            f"run {base.id} stopped early, on cases that overstate a difference, so it cannot be a baseline"
        )
    find_stored_trial = partial(_fetch_trial, base_store, base.id, head_store)
    baseline = Baseline(git=base.git, settings=base.settings, find_stored_trial=find_stored_trial)
    baseline.eval_files = {info.name: info.file for info in base.evals}

    plans_by_name = {plan.info.name: plan for plan in head_plans}
    base_case_ids = {}
    head_only_case_counts = {}
    for info in base.evals:
        plan = plans_by_name.get(info.name)
        if plan is None:
            if head_ran_all_evals:
                base_case_ids[info.name] = [case.id for case in base_store.cases.iter_cases(info.dataset)]
            continue
        cases = {case.id: case for case in base_store.cases.iter_cases(info.dataset)}
        selected = select_cases(cases.values(), plan.resolved.eval, _without_limits(head.selection))
        base_case_ids[info.name] = [case.id for case in selected]
        common_cases = CaseSpool(cases[case.id] for case in plan.cases if case.id in cases)
        baseline.add_eval(plan, info, common_cases, regrade=_needs_regrading(info, plan.info))
        head_only_case_counts[info.name] = plan.info.cases - len(common_cases)

    baseline.gaps = baseline_gaps(base, head, head_only_case_counts, _find_new_evals(base, head, root))
    baseline.lost_cases = _find_lost_cases(base_case_ids, head_plans, head.selection)
    if head.selection.set or head.selection.matrix:  # A flag chose head's variants, so the others are not lost.
        baseline.lost_variants = []
    baseline.notes.append(
        f"Base is the stored run {base.id}. It has no code to run, so no case was run again to confirm it."
    )
    if base.git and base.git.ignored_files:
        baseline.notes.append(
            f"Base may have read files that git ignores and its commit lacks: {quote_names(base.git.ignored_files, 5)}."
        )
    return baseline


def _fetch_trial(source: Store, run_id: str, destination: Store, job: Job) -> GradedTrial | None:
    """Return a run's trial for the job, and copy its attachments to the store in which scorers will look for them."""
    result = source.trials.get(trial_id(run_id, job.eval, job.case.id, job.variant, job.repeat))
    if result is None:
        return None
    for attachment in result.trial.attachments.values():
        content = source.blobs.get(attachment.blob)
        if content:
            destination.blobs.put(content)
    return result


def _needs_regrading(base: EvalInfo, head: EvalInfo) -> bool:
    if not base.digest:  # An imported table of results has no function, and no outputs to grade.
        return False
    return bool(_changed_scorers(base, head)) or base.grading != head.grading


def _find_new_evals(base: Run, head: Run, root: Path) -> list[str]:
    """The names of head's evals that git shows to be new: base's commit has neither their file nor their name."""
    if base.git is None or base.git.dirty or not base.git.commit:
        return []
    commit = resolve_commit(repository_root(root.resolve()), base.git.commit)
    if commit is None:
        return []
    ran = {info.name for info in base.evals}
    eval_file_patterns = [f"*{pattern}" for loader in EVAL_LOADERS for pattern in loader.patterns]
    added = []
    for info in head.evals:
        if info.name in ran or not info.file or is_alias(info.file):
            continue
        had_file = git(root, "cat-file", "-e", f"{commit}:./{info.file}") is not None
        had_name = git(root, "grep", "-qwF", "-e", info.name, commit, "--", *eval_file_patterns) is not None
        if not had_file and not had_name:
            added.append(info.name)
    return added


def _changed_scorers(base: EvalInfo, head: EvalInfo) -> list[str]:
    """Return the names of the scorers that were added, removed or edited."""
    at_base = {(scorer.name, scorer.digest) for scorer in base.scorers}
    at_head = {(scorer.name, scorer.digest) for scorer in head.scorers}
    return sorted({name for name, _ in at_base ^ at_head})


def _variants_to_run(base: EvalInfo, head: EvalInfo) -> list[Variant]:
    """Return base's variants that head has too.

    If there are none, all are kept. Keeping just one would pair it with a sole variant of head's, whatever its label.
    """
    head_keys = {canonical_json(variant) for variant in head.variants}
    shared = [variant for variant in base.variants if canonical_json(variant) in head_keys]
    return shared or base.variants


def _without_limits(selection: Selection) -> Selection:
    return replace(selection, limit=None, sample=None)


def _find_lost_cases(
    base_case_ids: dict[str, list[str]], head_plans: Sequence[EvalPlan], selection: Selection
) -> dict[str, list[str]]:
    """Return the ids of base's cases that head lacks. A case that `--limit` or `--sample` left out is not lost."""
    if selection.failed:
        return {}
    unlimited = _without_limits(selection)
    head_case_ids = {}
    for plan in head_plans:
        cases: Iterable[Case] = plan.cases
        if unlimited != selection:
            eval = plan.resolved.eval
            cases = select_cases(read_eval_cases(eval, lambda _warning: None), eval, unlimited)
        head_case_ids[plan.info.name] = {case.id for case in cases}

    lost = {}
    for name, case_ids in base_case_ids.items():
        missing = [case_id for case_id in case_ids if case_id not in head_case_ids.get(name, ())]
        if missing:
            lost[name] = missing
    return lost

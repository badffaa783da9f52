"""Runs head and its baseline together, confirms the regressions, and saves the comparison."""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence, ResultKey
from trialkit.analysis.comparison import apply_evidence, compare_runs, find_suspected_regressions
from trialkit.analysis.summary import COMPARISON
from trialkit.errors import UsageError
from trialkit.records.comparisons import Comparison, ComparisonVerdict, Confirmation, GateOptions, ScorerChange
from trialkit.regression.base_executor import BaseExecutor
from trialkit.regression.base_scorers import BaseScorers
from trialkit.regression.baselines import Baseline
from trialkit.regression.early_stopping import EarlyStopper, with_cases
from trialkit.regression.interleaving import EvalPair, Interleaver, Side, early_verdicts
from trialkit.regression.rewritten_cases import rewritten_cases_gap
from trialkit.regression.running_apps import explain_running_apps
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.resume import ResumeOptions, trials_left
from trialkit.runs.session import RunSession
from trialkit.tracing.clock import now
from trialkit.values.text import pluralize


class PairedRun:
    """The two runs of one `run --base`. Base's trials go into a run of their own, whose `base_of` is head's id."""

    def __init__(self, head: RunSession, baseline: Baseline, resume: ResumeOptions | None) -> None:
        assert head.run.base
        self._baseline_spec = head.run.base
        self._options = msgspec.convert(self._baseline_spec.options, GateOptions)
        self._baseline = baseline
        self._resume = resume
        self._store = head.store
        self._head = head
        self._base = self._make_base_session()
        self._pairs = [self._make_pair(index, plan) for index, plan in enumerate(head.plans)]

        self._early_verdicts: dict[ResultKey, ComparisonVerdict] = {}
        self._cases_to_confirm: list[ResultKey] = []
        self._confirmations: dict[ResultKey, Confirmation] = {}
        self._scorer_changes: list[ScorerChange] = []
        self._gate_error: UsageError | None = None
        """Set if the gate turns out to be invalid. It is raised once both runs are saved."""

        head.warnings = list(dict.fromkeys([*head.warnings, *baseline.warnings]))
        head.before_summary = self._save_comparison

    def _make_base_session(self) -> RunSession:
        head = self._head
        run = replace(
            head.run,
            id=self._baseline_spec.run,
            started=now(),
            resumed=None,
            seconds_before_resume=0.0,
            evals=[plan.info for plan in self._baseline.plans],
            git=self._baseline.git,
            settings=self._baseline.settings,
            sources={},
            load_errors={},
            warnings=[],
            base=None,
            base_of=head.run.id,
        )
        return RunSession(head.project, head.store, run, self._baseline.plans, head.control)

    def _make_pair(self, index: int, plan: EvalPlan) -> EvalPair:
        baseline = self._baseline
        pair = EvalPair(index, plan, baseline.plans)
        if self._baseline_spec.until_decided and pair.paired_variants:
            # If head changed the scorers or the cases, base may look far worse than it is.
            is_unfair = pair.name in baseline.evals_with_changed_scorers or pair.name in baseline.rewritten_cases
            # A threshold applies to all the cases, so they must all run.
            may_pass_early = not is_unfair and not plan.info.fail_under
            pair.stopper = EarlyStopper(pair.paired_variants, self._options.gate, may_pass_early)
        return pair

    def run(self, listeners: Sequence[Listener]) -> None:
        head = self._head
        remaining_trials = None
        if self._resume is not None:
            remaining_trials = trials_left(self._store, head.run, self._resume.retry_errors)
        # Base's run closes first, so it is complete when head's closes and `_save_comparison` is called.
        with head.recording(listeners, remaining_trials), self._base.recording(()):
            head.control.run(self._run_both_sides)
            problem = self._baseline.describe_head_files_loaded()
            if problem:
                head.control.halt(problem)  # This also keeps base's trials from being reused.
                self._baseline.problems.append(problem)
        if self._gate_error:
            raise self._gate_error

    async def _run_both_sides(self) -> None:
        head = self._head
        async with head.open_executor() as (host, head_executor):
            base_executor = BaseExecutor(self._baseline, head, host, head_executor)
            async with head.closing(base_executor):
                base_side = Side(self._base, self._base.coordinator(host, base_executor), self._resume)
                head_side = Side(head, head.coordinator(host, head_executor), self._resume)
                interleaver = Interleaver(base_side, head_side, self._pairs)
                await interleaver.run_trials()
                if base_executor.reused_trials and self._baseline.worker_setup:
                    reused = pluralize(base_executor.reused_trials, "stored trial")
                    self._baseline.notes.append(f"Base reused {reused} of that commit.")

                if not head.control.stopping():
                    self._drop_unstarted_cases()
                    self._cases_to_confirm = self._choose_cases_to_confirm()
                if self._cases_to_confirm:
                    head.events.emit("confirming", cases=len(self._cases_to_confirm))
                    await interleaver.confirm(self._cases_to_confirm, self._confirmations)

                base_scorers = BaseScorers(self._baseline, self._base, head, base_executor)
                self._scorer_changes = await base_scorers.compare(self._pairs, interleaver, self._can_confirm())
                self._check_rewritten_cases()
                self._check_running_apps()

    def _check_rewritten_cases(self) -> None:
        for name, cases in self._baseline.rewritten_cases.items():
            gap = rewritten_cases_gap(self._store, self._base.run, self._head.run, name, cases)
            if gap:
                self._baseline.gaps[name] = gap

    def _check_running_apps(self) -> None:
        for pair in self._pairs:
            if not pair.base:
                continue
            gap = explain_running_apps(self._head, pair.head_index, self._baseline.changed_files)
            if gap:
                self._baseline.gaps[pair.name] = gap

    def _drop_unstarted_cases(self) -> None:
        """After an early stop, remove the cases that were not needed, so that they do not count as missing."""
        self._early_verdicts = early_verdicts(self._pairs)
        if not self._early_verdicts:
            return
        head_plans = list(self._head.plans)
        base_plans = list(self._base.plans)
        for pair in self._pairs:
            if pair.base is None or not pair.has_unstarted_cases:
                continue
            head_plans[pair.head_index] = with_cases(pair.head, islice(pair.head.cases, pair.head_cases_started))
            base_plans[pair.base_index] = with_cases(pair.base, islice(pair.base.cases, pair.base_cases_started))
            self._baseline.notes.append(
                f"{pair.name} was decided after {pair.head_cases_started:,} of {pair.head.info.cases:,} cases."
            )
        for session, plans in ((self._head, head_plans), (self._base, base_plans)):
            for plan in plans:
                self._store.cases.save(plan.info.dataset, plan.cases)
            session.plans = plans
            session.run = replace(session.run, evals=[plan.info for plan in plans], stopped_early=True)

    def _can_confirm(self) -> bool:
        if self._baseline.worker_setup is None or self._baseline.problems:
            return False
        # A replay from the cache would only repeat the first result.
        return self._baseline_spec.confirm and self._head.project.settings.cache != "only"

    def _choose_cases_to_confirm(self) -> list[ResultKey]:
        """Return the cases that could change the verdict if they ran again."""
        if not self._can_confirm():
            return []
        base = (self._store, replace(self._base.run, state="finished"))
        head = (self._store, replace(self._head.run, state="finished"))
        regressed, hidden_by_errors = find_suspected_regressions(base, head)
        if not regressed and not hidden_by_errors:
            return []
        try:
            so_far = compare_runs(base, head, self._options, evidence=self._collect_evidence())
        except UsageError:  # The gate may name an aggregate, which is computed later.
            return regressed
        if so_far.verdict == "worse" and so_far.status == "failed":
            return []
        if so_far.status == "passed":  # Cases hidden by errors matter only if the run would otherwise pass.
            return regressed + hidden_by_errors
        return regressed

    def _collect_evidence(self) -> BaselineEvidence:
        baseline = self._baseline
        control = self._head.control
        doubts = []
        if "lost" in self._options.rules:
            doubts = [f"--fail-on lost cannot be checked: {reason}" for reason in baseline.unknown_coverage]
        why_unconfirmed = "interrupted" if control.interrupts else "they met errors"
        return BaselineEvidence(
            confirmations=list(self._confirmations.items()),
            unconfirmed_cases=[key for key in self._cases_to_confirm if key not in self._confirmations],
            why_unconfirmed=control.halt_reason or why_unconfirmed,
            early_verdicts=list(self._early_verdicts.items()),
            lost_cases=baseline.lost_cases,
            base_eval_files=baseline.eval_files,
            # `--failed` runs only the variants that had a failure, so the others are not lost.
            lost_variants=[] if self._head.run.selection.failed else baseline.lost_variants,
            lost_scorers=baseline.lost_scorers,
            changed_files=baseline.changed_files,
            problems=baseline.problems,
            notes=baseline.notes,
            gaps=baseline.gaps,
            doubts=doubts,
            scorer_changes=self._scorer_changes,
        )

    def _save_comparison(self) -> None:
        evidence = self._collect_evidence()
        if self._baseline.plans or self._baseline.lost_cases:
            comparison = self._compare(evidence)
        else:
            comparison = self._report_nothing_compared(evidence)

        warnings = self._head.warnings
        if self._baseline_spec.commit:
            warnings.extend(_warn_of_suspect_gains(comparison))
        warnings.extend(warning for warning in comparison.warnings if warning not in warnings)
        self._store.runs.save_derived(self._head.run.id, COMPARISON, comparison)

    def _compare(self, evidence: BaselineEvidence) -> Comparison:
        store = self._store
        base = self._base.run
        head = self._head.run
        store.runs.save_derived(head.id, BASELINE_EVIDENCE, evidence)
        try:
            return compare_runs((store, base), (store, head), self._options, evidence=evidence)
        except UsageError as error:
            self._gate_error = UsageError(f"{error} The trials are kept: trialkit compare {base.id} {head.id}")
            evidence = replace(evidence, problems=[*evidence.problems, str(error)])
            return apply_evidence(self._empty_comparison(), evidence)

    def _report_nothing_compared(self, evidence: BaselineEvidence) -> Comparison:
        """Base is unavailable, or has none of head's evals. This passes only for a project's first evals."""
        head = self._head.run
        comparison = self._empty_comparison()
        if evidence.problems:
            return apply_evidence(comparison, evidence)
        if not self._baseline_spec.commit:
            problems = ["no case in common: the base has none of head's evals", *evidence.gaps.values()]
            return apply_evidence(comparison, replace(evidence, problems=problems))

        self._head.warnings.append("base has none of these evals, so nothing was compared")
        statuses = (summary.status for _, summary in self._store.trials.iter_summaries(head.id))
        if not any(status in ("passed", "unscored") for status in statuses):
            evidence = replace(evidence, problems=["no case passes at head, and base has none of its evals"])
        return apply_evidence(replace(comparison, new_evals=[info.name for info in head.evals]), evidence)

    def _empty_comparison(self) -> Comparison:
        return Comparison(verdict="inconclusive", status="passed", comparisons=[], runs=[self._head.run.id])


def _warn_of_suspect_gains(comparison: Comparison) -> Iterator[str]:
    """An app that hides its own errors fails every case in a worktree that lacks its files. That looks like a fix."""
    evals_with_changed_scorers = {change.eval for change in comparison.scorer_changes}
    for difference in comparison.comparisons:
        if difference.measure != "pass_rate" or difference.eval in evals_with_changed_scorers:
            continue
        if difference.base == 0 and difference.head:
            yield (
                f"{difference.title}: base passes no case, so no regression could be seen. "
                "If it needs files that git does not track, make them with base_setup in the config."
            )

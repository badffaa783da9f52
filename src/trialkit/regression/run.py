"""`run --base`: runs head beside its base, and makes their comparison the gate."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence, ResultKey
from trialkit.analysis.comparison import RunInStore, apply_evidence, compare_runs, find_suspected_regressions
from trialkit.analysis.summary import COMPARISON
from trialkit.disk.scratch import scratch_folder
from trialkit.errors import UsageError
from trialkit.project.git import git, repository_root
from trialkit.records.comparisons import Comparison, ComparisonVerdict, Confirmation, GateOptions, ScorerChange
from trialkit.records.runs import Run
from trialkit.regression.base_scorers import BaseScorers
from trialkit.regression.baselines import Baseline, from_commit, from_run
from trialkit.regression.checkout import Checkout, InitialProcessState
from trialkit.regression.early_stopping import Watch, shuffled, with_cases
from trialkit.regression.interleaving import Both, Side, Sides, stops_of
from trialkit.regression.regrading import Regrading
from trialkit.regression.rewritten_cases import rewritten_cases_gap
from trialkit.regression.worktree import BaselineUnavailable, merge_base
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project
from trialkit.runs.resume import trials_left
from trialkit.runs.session import RunSession, is_importable, new_id
from trialkit.store.database import Store
from trialkit.tracing.clock import now
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import pluralize


class Origin(NamedTuple):
    """Where the base comes from."""

    outset: InitialProcessState
    stored: RunInStore | None
    """A bundle's run, or another. Without one, the base is a git ref."""
    paths: list[str] | None
    """Where head's evals were looked for. None is the whole project."""


def run_against(
    project: Project,
    store: Store,
    run: Run,
    plans: Sequence[EvalPlan],
    origin: Origin,
    listeners: Sequence[Listener],
    retry_errors: bool | None = None,
) -> None:
    """`run.base` says what to compare with. `retry_errors` is None unless the run is resumed."""
    assert run.base
    against = replace(run.base, run=run.base.run or new_id())
    if against.until_decided:
        against = replace(against, datasets={each.info.name: each.info.dataset for each in plans})
        plans = [shuffled(each, run.selection.seed) for each in plans]
    head = RunSession(project, store, replace(run, evals=[each.info for each in plans], base=against), plans)
    with ExitStack() as stack:
        try:
            baseline = stack.enter_context(_baseline(head, origin))
        except BaselineUnavailable as error:
            if retry_errors is not None and against.commit:  # What base has already run must not be lost.
                raise UsageError(str(error)) from None
            baseline = Baseline(problems=[str(error)])
        _Comparing(head, baseline, retry_errors).run_jobs(listeners)


@contextmanager
def _baseline(head: RunSession, origin: Origin) -> Iterator[Baseline]:
    project, run, against = head.project, head.run, head.run.base
    assert against
    if origin.stored:
        selection = run.selection
        whole = origin.paths is None and not (selection.keyword or selection.tag or selection.case)
        yield from_run(*origin.stored, head.store, run, head.plans, whole, project.config.root)
        return
    top = repository_root(project.config.root.resolve())
    commit = against.commit or merge_base(top, against.ref)
    assert top
    for plan in head.plans:
        file = Path(plan.resolved.eval.file or "").resolve()
        if not (is_importable(plan) and file.is_relative_to(top)) or git(top, "check-ignore", "--", str(file)):
            raise UsageError(
                f"{plan.resolved.eval.call} is not in a file that git can track, so no commit has it. "
                "Move it to one, or give --base a run or a bundle."
            )
    with scratch_folder() as scratch:
        checkout = Checkout(project, top, commit, scratch)
        found = checkout.prepare(head.setup(), origin.outset, origin.paths)
        if leak := checkout.leak():
            raise BaselineUnavailable(leak)
        baseline = from_commit(project, head.store, run, head.plans, commit, found)
        baseline.leak, baseline.warnings = checkout.leak, [*checkout.warnings(), *baseline.warnings]
        baseline.files = to_jsonable(checkout.changed)
        baseline.notes.insert(0, f"Base is {commit[:10]}, the merge base of {against.ref} and HEAD.")
        if run.git and run.git.commit == commit and not run.git.dirty:
            baseline.warnings.append(f"head is the base itself: it has no change that {against.ref} lacks")
        head.run = replace(run, base=replace(against, commit=commit))
        yield baseline


class _Comparing:
    def __init__(self, head: RunSession, baseline: Baseline, retry_errors: bool | None) -> None:
        assert head.run.base
        self._against = head.run.base
        self._options = msgspec.convert(self._against.options, GateOptions)
        self._baseline, self._retry_errors, self._store = baseline, retry_errors, head.store
        self._head, self._base = head, self._base_session(head)
        self._evals = [Both(index, plan, baseline.plans) for index, plan in enumerate(head.plans)]
        for each in self._evals:
            if self._against.until_decided and each.pairs:
                # Where head changed the scorers or the cases, base may look far worse than it is.
                name = each.head.info.name
                base_is_fair = name not in baseline.changed_scorers and name not in baseline.rewritten
                may_pass_early = base_is_fair and not each.head.info.fail_under
                each.watch = Watch(each.pairs, self._options.gate, may_pass_early)
        self._stops: dict[ResultKey, ComparisonVerdict] = {}
        self._regressed: list[ResultKey] = []
        self._confirmations: dict[ResultKey, Confirmation] = {}
        self._scorer_changes: list[ScorerChange] = []
        self._refusal: UsageError | None = None
        head.warnings = list(dict.fromkeys([*head.warnings, *baseline.warnings]))
        head.before_summary = self._conclude

    def _base_session(self, head: RunSession) -> RunSession:
        baseline = self._baseline
        run = replace(
            head.run,
            id=self._against.run,
            started=now(),
            evals=[each.info for each in baseline.plans],
            git=baseline.git,
            settings=baseline.settings,
            sources={},
            broken={},
            warnings=[],
            base=None,
            base_of=head.run.id,
        )
        return RunSession(head.project, head.store, run, baseline.plans, head.control)

    def run_jobs(self, listeners: Sequence[Listener]) -> None:
        head, retry_errors = self._head, self._retry_errors
        left = None if retry_errors is None else trials_left(self._store, head.run, retry_errors)
        with head.recording(listeners, left), self._base.recording(()):
            head.control.run(self._work)
            if leak := self._baseline.leak():
                head.control.halt(leak)  # Which also keeps base's trials from being reused.
                self._baseline.problems.append(leak)
        if self._refusal:
            raise self._refusal

    async def _work(self) -> None:
        head, base = self._head, self._base
        async with head.open_executor() as (host, executor):
            regrading = Regrading(self._baseline, head, host, executor)
            async with head.closing(regrading):
                sides = Sides(
                    Side(base, base.coordinator(host, regrading), self._retry_errors),
                    Side(head, head.coordinator(host, executor), self._retry_errors),
                    self._evals,
                )
                await sides.run()
                if regrading.reused and self._baseline.setup:
                    self._baseline.notes.append(
                        f"Base reused {pluralize(regrading.reused, 'stored trial')} of that commit."
                    )
                if not head.control.stopping():
                    self._drop_unneeded()
                    self._regressed = self._to_confirm()
                if self._regressed:
                    head.events.emit("confirming", cases=len(self._regressed))
                    await sides.confirm(self._regressed, self._confirmations)
                base_scorers = BaseScorers(self._baseline, base, head, regrading)
                self._scorer_changes = await base_scorers.compare(self._evals, sides, self._can_confirm())
                self._check_rewritten_cases()

    def _check_rewritten_cases(self) -> None:
        for name, cases in self._baseline.rewritten.items():
            if gap := rewritten_cases_gap(self._store, self._base.run, self._head.run, name, cases):
                self._baseline.gaps[name] = gap

    def _drop_unneeded(self) -> None:
        """Cut both runs to the cases that were begun, so that the others are neither missing nor cancelled."""
        self._stops = stops_of(self._evals)
        heads, bases = list(self._head.plans), list(self._base.plans)
        for each in self._evals:
            if each.base and each.begun < each.head.info.cases:
                heads[each.index] = with_cases(each.head, islice(each.head.cases, each.begun))
                bases[each.base_index] = with_cases(each.base, islice(each.base.cases, each.base_begun))
                self._baseline.notes.append(
                    f"{each.head.info.name} was decided after {each.begun:,} of {each.head.info.cases:,} cases."
                )
        for session, plans in ((self._head, heads), (self._base, bases)) if self._stops else ():
            for plan in plans:
                self._store.cases.save(plan.info.dataset, plan.cases)
            session.plans = plans
            session.run = replace(session.run, evals=[each.info for each in plans], stopped_early=True)

    def _can_confirm(self) -> bool:
        if self._baseline.setup is None or self._baseline.problems:
            return False
        return self._against.confirm and self._head.project.settings.cache != "only"

    def _to_confirm(self) -> list[ResultKey]:
        if not self._can_confirm():
            return []
        base, head = ((self._store, replace(each.run, state="finished")) for each in (self._base, self._head))
        fell, hidden = find_suspected_regressions(base, head)
        if not (fell or hidden):
            return []
        try:
            made = compare_runs(base, head, self._options, evidence=self._grounds())
        except UsageError:  # The gate may name an aggregate, which is worked out later.
            return fell
        if made.verdict == "worse" and made.status == "failed":
            return []
        return fell + hidden * (made.status == "passed")  # At best, the hidden ones take a pass away.

    def _grounds(self) -> BaselineEvidence:
        baseline, control = self._baseline, self._head.control
        doubts = []
        if "lost" in self._options.rules:
            doubts = [f"--fail-on lost cannot be checked: {why}" for why in baseline.unknown_coverage]
        return BaselineEvidence(
            confirmations=list(self._confirmations.items()),
            unsettled=[key for key in self._regressed if key not in self._confirmations],
            why_unsettled=control.halted or ("interrupted" if control.interrupts else "they met errors"),
            stops=list(self._stops.items()),
            lost=baseline.lost,
            # `--failed` runs only the variants that had a failure.
            unrun=[] if self._head.run.selection.failed else baseline.unrun,
            unscored=baseline.unscored,
            files=baseline.files,
            problems=baseline.problems,
            notes=baseline.notes,
            gaps=baseline.gaps,
            doubts=doubts,
            scorer_changes=self._scorer_changes,
        )

    def _conclude(self) -> None:
        store, base, head, grounds = self._store, self._base.run, self._head.run, self._grounds()
        made = Comparison(verdict="inconclusive", status="passed", comparisons=[], runs=[head.id])
        if self._baseline.plans or grounds.lost:
            store.runs.save_derived(head.id, BASELINE_EVIDENCE, grounds)
            try:
                made = compare_runs((store, base), (store, head), self._options, evidence=grounds)
            except UsageError as error:
                self._refusal = UsageError(f"{error} The trials are kept: trialkit compare {base.id} {head.id}")
                made = apply_evidence(made, replace(grounds, problems=[*grounds.problems, str(error)]))
        elif grounds.problems:
            made = apply_evidence(made, grounds)
        elif self._against.commit:
            made = apply_evidence(replace(made, new_evals=[info.name for info in head.evals]), grounds)
            self._head.warnings.append("base has none of these evals, so nothing was compared")
            if not any(brief.status in ("passed", "unscored") for _, brief in store.trials.iter_summaries(head.id)):
                made = apply_evidence(
                    made, BaselineEvidence(problems=["no case passes at head, and base has none of its evals"])
                )
        else:
            problems = ["no case in common: the base has none of head's evals", *grounds.gaps.values()]
            made = apply_evidence(made, replace(grounds, problems=problems))
        if self._against.commit:
            self._head.warnings.extend(_suspect_gains(made))
        self._head.warnings.extend(warning for warning in made.warnings if warning not in self._head.warnings)
        store.runs.save_derived(head.id, COMPARISON, made)


def _suspect_gains(comparison: Comparison) -> Iterator[str]:
    """An app that hides its own errors fails every case in a worktree that lacks its files. That looks like a fix."""
    rescored = {change.eval for change in comparison.scorer_changes}
    for each in comparison.comparisons:
        if each.measure == "pass_rate" and each.base == 0 and each.head and each.eval not in rescored:
            yield (
                f"{each.title}: base passes no case, so no regression could be seen. "
                "If it needs files that git does not track, make them with base_setup in the config."
            )

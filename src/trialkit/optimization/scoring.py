"""Scores a text on development cases, by running the eval on them as a temporary run."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec.structs import replace

from trialkit.evals.resolved import ResolvedEval
from trialkit.optimization.journal import BatchEnded, BatchStarted, CaseResult, Journal
from trialkit.optimization.stopping import SearchStopped, charge_budget, raise_if_stopped
from trialkit.optimization.target import Target
from trialkit.records.cases import Case
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial
from trialkit.records.usage import Spend
from trialkit.runs.budget import spending_so_far
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.eval_info import describe_eval
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project
from trialkit.runs.session import RunSession, all_jobs, new_run
from trialkit.store.database import Store
from trialkit.values.jsonable import digest, to_text
from trialkit.values.text import truncate, truncate_middle

MAX_SHOWN_CHARACTERS = 4000
"""The most that the model is shown of a case, an output or its feedback. A mark says how much is left out."""

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, and how many of how many trials are finished."""


def follow_run(progress: Progress, stage: str) -> Listener:
    """Return a listener that reports a run's trials as the progress of one stage."""
    finished = total = 0

    def listen(event: dict[str, object]) -> None:
        nonlocal finished, total
        if event["type"] == "run_started" and isinstance(event["left"], int):
            total = event["left"]
        elif event["type"] == "trial_finished":
            finished += 1
        else:
            return
        progress(stage, finished, total)

    return listen


class TextScorer:
    """Runs each text at most once on each case, and keeps the results in the journal."""

    def __init__(self, project: Project, store: Store, target: Target, journal: Journal, progress: Progress) -> None:
        self._project = project._replace(settings=replace(project.settings, temporary=True, reporters=[]))
        self._store = store
        self._target = target
        self._journal = journal
        self._progress = progress
        for run_id in list(journal.unended_runs):
            self._close_batch(run_id)

    def score(self, text: str, cases: Sequence[Case]) -> list[CaseResult]:
        """Return a text's result on each case. Raises SearchStopped or KeyboardInterrupt."""
        text_digest = digest(text)
        results = self._journal.results
        unscored = {case.id: case for case in cases if (text_digest, case.id) not in results}
        if unscored:
            self._run_batch(text, list(unscored.values()))
        return [results[text_digest, case.id] for case in cases]

    def _run_batch(self, text: str, cases: list[Case]) -> None:
        session = self._plan_batch(text, cases)
        run_id = session.run.id
        is_original = text == self._target.original
        stage = "Scoring the original" if is_original else f"Scoring proposal {len(self._journal.proposals)}"
        self._journal.append(BatchStarted(run_id))
        try:
            session.run_jobs(all_jobs(run_id, session.plans), [follow_run(self._progress, stage)])
            trials_by_case = self._read_finished_cases(session.run, cases)
        finally:
            self._close_batch(run_id)

        trials = [trial for repeats in trials_by_case.values() for trial in repeats]
        problem = _explain_unusable_trials(trials, is_first_batch=not self._journal.results)
        if not problem:
            results = [_summarise_case(text, case_id, repeats) for case_id, repeats in trials_by_case.items()]
            self._journal.append(*results)
        raise_if_stopped(session.run, self._project.settings.budget, self._journal.spent_usd)
        if problem or len(trials_by_case) < len(cases):
            raise SearchStopped(problem or "some development trials were cancelled")

    def _plan_batch(self, text: str, cases: list[Case]) -> RunSession:
        target = self._target
        project = charge_budget(self._project, self._journal.spent_usd)
        selection = replace(target.selection, part="development", texts={target.axis: {"candidate": text}})
        resolved = ResolvedEval(target.eval, project.settings, selection)
        spool = CaseSpool(cases)
        info = describe_eval(project, resolved, spool, resolved.variants, cases_digest="")
        plans = [EvalPlan(resolved, replace(info, aggregates=[], holdout=None), spool)]
        return RunSession(project, self._store, new_run(project, plans, selection), plans)

    def _read_finished_cases(self, run: Run, cases: list[Case]) -> dict[str, list[GradedTrial]]:
        """Return the trials of each case whose repeats all finished, by the case's id."""
        trials_by_case = defaultdict(list)
        for key, summary in self._store.trials.iter_summaries(run.id):
            trial = self._store.trials.get(summary.id)
            if trial is not None and summary.status != "cancelled":
                trials_by_case[cases[key.position].id].append(trial)
        repeats = run.evals[0].repeats
        return {case_id: trials for case_id, trials in trials_by_case.items() if len(trials) == repeats}

    def _close_batch(self, run_id: str) -> None:
        """Log what a temporary run has spent, and delete the run."""
        spend = Spend()
        for _, summary in self._store.trials.iter_summaries(run_id):
            spend = sum(summary.spend.values(), spend)
        usd = 0.0
        run = self._store.runs.find(run_id)
        if run is not None:  # Otherwise the run was never stored, or has been deleted.
            usd = spending_so_far(self._store, run).usd
        self._journal.append(BatchEnded(run_id, usd, spend))
        self._store.runs.delete(run_id)


def _explain_unusable_trials(trials: list[GradedTrial], is_first_batch: bool) -> str:
    """Return why these trials say nothing about their text, or "" if they do.

    An error counts as a failure, since a text can cause one, and the model can learn from its message. An outage is
    not the text's fault. And if the first batch, which is the original's, has no score, the eval needs fixing.
    """
    errors = [trial.error for trial in trials if trial.error]
    outages = [error for error in errors if error.source in ("provider", "sandbox")]
    if len(outages) > len(trials) / 2:
        return f"{len(outages):,} of {len(trials):,} trials met an outside error: {truncate(outages[0].message, 300)}"
    if not is_first_batch or not trials or any(trial.status in ("passed", "failed") for trial in trials):
        return ""
    if errors:
        return (
            f"no trial of the original text passed or failed: {truncate(str(errors[0]), 300)}. "
            "If that error means a wrong answer, list its type in the eval's failures=."
        )
    return "no trial of the original text was scored. The eval needs a required scorer that is not manual."


def _summarise_case(text: str, case_id: str, repeats: list[GradedTrial]) -> CaseResult:
    worst = min(repeats, key=_score_trial)
    return CaseResult(
        text=digest(text),
        case=case_id,
        score=fmean(map(_score_trial, repeats)),
        pass_rate=fmean(trial.status == "passed" for trial in repeats),
        output=truncate_middle(to_text(worst.trial.output), MAX_SHOWN_CHARACTERS),
        feedback=truncate_middle(_write_feedback(worst), MAX_SHOWN_CHARACTERS),
    )


def _score_trial(trial: GradedTrial) -> float:
    """Half of the score is for passing. The other half is the mean of the required scores, to reward partial gains."""
    if trial.status not in ("passed", "failed"):
        return 0.0
    passed = float(trial.status == "passed")
    values = [grade.value for grade in trial.effective_grades.values() if grade.required and grade.value is not None]
    return (passed + fmean(values or [passed])) / 2


def _write_feedback(trial: GradedTrial) -> str:
    """Return the trial's status, why it did not pass, and the reasons for its other scores."""
    lines = [f"Result: {trial.status}"]
    for cause, detail in trial.iter_failure_causes():
        lines.append(f"{cause}: {detail}" if detail else cause)
    for measure, grade in trial.effective_grades.items():
        is_listed = grade.required and grade.passed is False
        if grade.value is not None and not is_listed:
            lines.append(f"score {measure} = {grade.value_text}. {grade.reason}".rstrip())
    return "\n".join(lines)

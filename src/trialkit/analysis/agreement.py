"""Measures how well a judge, or any other scorer, agrees with manual grades."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from trialkit.analysis.manual_grades import get_computed_grades, get_manual_grades
from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.sampling import iter_variant_review_order, was_skipped
from trialkit.records.cases import Variant
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.stats.judges import estimate_corrected_rate, measure_agreement
from trialkit.store.database import Store
from trialkit.store.grade_queries import count_computed_verdicts, find_manual_grades
from trialkit.values.record import Record

_MIN_RANDOM_SAMPLE = 10
"""If the random sample is smaller than this, all the manual grades are used, though they may be biased."""

_VERDICT_LABELS = {True: "pass", False: "fail", None: "none"}


class Disagreement(Record, omit_defaults=False):
    """A trial on which the verdicts differ, with the grader's `note` and the judge's `reason`."""

    trial: str
    case: str
    manual: str
    judge: str
    note: str
    reason: str


class Corrected(Record, omit_defaults=False):
    """The pass rate that manual grades would give all the trials, with its 95% interval, from `n` of them."""

    mean: float
    low: float
    high: float
    stderr: float
    n: int
    random: bool
    """False where the graded trials were not a random sample, and the figures may be biased."""
    next: str | None
    """The first trial of the random order that has no manual grade."""


class Agreement(Record, omit_defaults=False):
    """How one score of one variant compares with the manual grades of `n` of its trials."""

    eval: str
    variant: Variant
    measure: str
    trials: int
    judge_rate: float
    """The share of all `trials` that the judge passed."""
    n: int
    agreed: int
    agreement: float
    kappa: float | None
    confusion: dict[str, dict[str, int]]
    """By the manual verdict and then the judge's, which is "none" where it gave no verdict."""
    corrected: Corrected | None
    disagreements: list[Disagreement]


class _GradePair(NamedTuple):
    """The two grades of one trial."""

    case: str
    manual: Grade
    judge: Grade


_PairsByTrial = dict[str, _GradePair]


def compute_agreements(store: Store, run: Run, scores: list[str], against: str | None) -> Iterator[Agreement]:
    """Yield the agreement of each eval, variant and computed score that has manual grades.

    A score is compared with its own overrides or, if `against` names another score, with that one's manual grades.
    """
    graded = ((place, trial_id) for place, trial_id, _ in find_manual_grades(store.db, run.id))
    for (eval, variant), group in groupby(graded, key=lambda entry: (entry[0].eval, entry[0].variant)):
        info = run.evals[eval]
        trial_ids = dict.fromkeys(trial_id for place, trial_id in group if place.position < info.cases)
        pairs_by_measure = _pair_grades(store, trial_ids, scores, against)
        if not pairs_by_measure:
            continue
        for measure, (trials, passes) in count_computed_verdicts(store.db, run, eval, variant).items():
            pairs = pairs_by_measure.get(measure)
            if not pairs:
                continue
            verdicts = [(pair.manual.passed, pair.judge.passed) for pair in pairs.values()]
            n, agreed, kappa, counts = measure_agreement(verdicts)
            confusion = {}
            for manual in (True, False):
                row = counts.get(manual, {})
                confusion[_VERDICT_LABELS[manual]] = {
                    label: row.get(judge, 0) for judge, label in _VERDICT_LABELS.items()
                }
            review_order = iter_variant_review_order(store, run, eval, variant)
            yield Agreement(
                eval=info.name,
                variant=info.variants[variant],
                measure=measure,
                trials=trials,
                judge_rate=passes / trials,
                n=n,
                agreed=agreed,
                agreement=agreed / n,
                kappa=kappa,
                confusion=confusion,
                corrected=_correct_pass_rate(review_order, measure, pairs, passes, trials),
                disagreements=_list_disagreements(pairs),
            )


def _pair_grades(
    store: Store, trial_ids: Iterable[str], scores: list[str], against: str | None
) -> dict[str, _PairsByTrial]:
    """Return, by measure, the trials that have both a computed and a manual grade."""
    pairs_by_measure: dict[str, _PairsByTrial] = {}
    for trial_id in trial_ids:
        result = store.trials.get(trial_id)
        if result is None:
            continue
        manual_grades = get_manual_grades(result)
        for measure, grade in _get_judge_grades(result).items():
            manual = manual_grades.get(against or measure)
            is_wanted = not scores or measure in scores or grade.name in scores
            if manual and is_wanted:
                pairs_by_measure.setdefault(measure, {})[trial_id] = _GradePair(result.trial.case, manual, grade)
    return pairs_by_measure


def _get_judge_grades(result: GradedTrial) -> dict[str, Grade]:
    """Return the scorers' own grades, without those that they skipped."""
    return {measure: grade for measure, grade in get_computed_grades(result).items() if not was_skipped(grade)}


def _list_disagreements(pairs: _PairsByTrial) -> list[Disagreement]:
    return [
        Disagreement(
            trial=trial_id,
            case=pair.case,
            manual=_VERDICT_LABELS[pair.manual.passed],
            judge=_VERDICT_LABELS[pair.judge.passed],
            note=pair.manual.reason,
            reason=str(pair.judge.error or pair.judge.reason),
        )
        for trial_id, pair in pairs.items()
        if pair.manual.passed != pair.judge.passed
    ]


def _correct_pass_rate(
    review_order: Iterable[FoundTrial], measure: str, pairs: _PairsByTrial, passes: int, trials: int
) -> Corrected | None:
    """Correct the judge's pass rate by its errors on the manually graded trials."""
    # The graded trials are a random sample only up to the first trial in the review order that nobody graded.
    random_sample = []
    next_trial_id = None
    for found in review_order:
        if found.summary.id in pairs:
            random_sample.append(pairs[found.summary.id])
        elif measure in _get_judge_grades(found.result()):
            next_trial_id = found.summary.id
            break

    is_random = len(random_sample) >= min(_MIN_RANDOM_SAMPLE, len(pairs))
    sample = random_sample if is_random else pairs.values()
    verdicts = [(bool(pair.manual.passed), bool(pair.judge.passed)) for pair in sample]
    estimate = estimate_corrected_rate(verdicts, passes, trials)
    if estimate is None:
        return None
    return Corrected(**estimate._asdict(), random=is_random, next=next_trial_id)

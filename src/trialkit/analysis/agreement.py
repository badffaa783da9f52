"""A judge, or any scorer, measured against manual grades."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from trialkit.analysis.manual_grades import get_computed_grades, get_manual_grades
from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.sampling import get_gradable_scores, variant_in_turn
from trialkit.records.cases import Variant
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.stats.judges import estimate_corrected_rate, measure_agreement
from trialkit.store.database import Store
from trialkit.store.grade_queries import count_computed_verdicts, find_manual_grades
from trialkit.values.record import Record

FEWEST_RANDOM = 10
"""A shorter start of the random order is not worth setting the other grades aside for."""

_LABELS = {True: "pass", False: "fail", None: "none"}


class Disagreement(Record, omit_defaults=False):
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


class _Pair(NamedTuple):
    case: str
    manual: Grade
    judge: Grade


def compute_agreements(store: Store, run: Run, scores: list[str], against: str | None) -> Iterator[Agreement]:
    """For each eval, variant and computed score with manual grades: its overrides, or those of the score `against`."""
    for (eval, variant), group in groupby(find_manual_grades(store.db, run.id), lambda each: each[0][:2]):
        info, by_measure = run.evals[eval], dict[str, dict[str, _Pair]]()
        graded = dict.fromkeys(id for place, id, _ in group if place.position < info.cases)
        for result in filter(None, map(store.trials.get, graded)):
            for measure, grade in _judged(result).items():
                manual = get_manual_grades(result).get(against or measure)
                if manual and (not scores or measure in scores or grade.name in scores):
                    by_measure.setdefault(measure, {})[result.trial.id] = _Pair(result.trial.case, manual, grade)
        for measure, (trials, passes) in (
            count_computed_verdicts(store.db, run, eval, variant).items() if by_measure else ()
        ):
            if pairs := by_measure.get(measure):
                corrected = _corrected(variant_in_turn(store, run, eval, variant), measure, pairs, passes, trials)
                yield Agreement(
                    info.name,
                    info.variants[variant],
                    measure,
                    trials,
                    passes / trials,
                    corrected=corrected,
                    **_of(pairs),
                )


def _judged(result: GradedTrial) -> dict[str, Grade]:
    """The scorers' own grades, less those that they skipped."""
    scored = get_gradable_scores(result)
    return {measure: grade for measure, grade in get_computed_grades(result).items() if measure in scored}


def _of(pairs: dict[str, _Pair]) -> dict[str, Any]:
    """The fields of an Agreement that the graded trials alone decide."""
    n, agreed, kappa, counts = measure_agreement((manual.passed, judge.passed) for _, manual, judge in pairs.values())
    confusion = {
        _LABELS[manual]: {label: counts.get(manual, {}).get(judge, 0) for judge, label in _LABELS.items()}
        for manual in (True, False)
    }
    disagreements = [
        Disagreement(
            id, case, _LABELS[manual.passed], _LABELS[judge.passed], manual.reason, str(judge.error or judge.reason)
        )
        for id, (case, manual, judge) in pairs.items()
        if manual.passed != judge.passed
    ]
    figures = {"n": n, "agreed": agreed, "agreement": agreed / n, "kappa": kappa}
    return figures | {"confusion": confusion, "disagreements": disagreements}


def _corrected(
    order: Iterable[FoundTrial], measure: str, pairs: dict[str, _Pair], passes: int, trials: int
) -> Corrected | None:
    drawn, upcoming = [], None
    for each in order:
        if each.summary.id in pairs:
            drawn.append(pairs[each.summary.id])
        elif measure in _judged(each.result()):
            upcoming = each.summary.id
            break
    random = len(drawn) >= min(FEWEST_RANDOM, len(pairs))
    used = drawn if random else pairs.values()
    found = estimate_corrected_rate(
        ((bool(manual.passed), bool(judge.passed)) for _, manual, judge in used), passes, trials
    )
    return found and Corrected(**found._asdict(), random=random, next=upcoming)

"""A judge, or any scorer, measured against manual grades."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from trialkit.analysis.manual import computed, given
from trialkit.analysis.queries import Found
from trialkit.analysis.sampling import gradable, turn
from trialkit.core.cases import Variant
from trialkit.core.record import Record
from trialkit.core.scores import Grade
from trialkit.stats.judges import agreement, corrected_rate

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


class _Judged(NamedTuple):
    turn: str
    trial: str
    case: str
    passed: bool | None
    pair: tuple[Grade, Grade] | None
    """The manual grade and the judge's, where there is a manual one."""


def agreements(trials: Iterable[Found], scores: list[str], against: str | None) -> Iterator[Agreement]:
    """For each eval, variant and computed score with manual grades: its overrides, or those of the score `against`."""
    for _, group in groupby(trials, lambda found: found.place[:2]):
        by_measure: defaultdict[str, list[_Judged]] = defaultdict(list)
        for found in group:
            result = found.result()
            manual, scored = given(result), gradable(result)
            for measure, grade in computed(result).items():
                if measure in scored and (not scores or measure in scores or grade.name in scores):
                    other = manual.get(against or measure)
                    pair = (other, grade) if other else None
                    by_measure[measure].append(_Judged(turn(found), found.brief.id, found.case_id, grade.passed, pair))
        for measure, judged in by_measure.items():
            if any(each.pair for each in judged):
                yield _agreement(found, measure, judged)


def _agreement(found: Found, measure: str, judged: list[_Judged]) -> Agreement:
    graded = [(each, *each.pair) for each in judged if each.pair]
    n, agreed, kappa, counts = agreement((manual.passed, judge.passed) for _, manual, judge in graded)
    passes = sum(each.passed is True for each in judged)
    return Agreement(
        found.eval,
        found.variant,
        measure,
        trials=len(judged),
        judge_rate=passes / len(judged),
        n=n,
        agreed=agreed,
        agreement=agreed / n,
        kappa=kappa,
        confusion={
            _LABELS[manual]: {label: counts.get(manual, {}).get(judge, 0) for judge, label in _LABELS.items()}
            for manual in (True, False)
        },
        corrected=_corrected(judged, passes),
        disagreements=[
            Disagreement(
                each.trial,
                each.case,
                _LABELS[manual.passed],
                _LABELS[judge.passed],
                manual.reason,
                str(judge.error or judge.reason),
            )
            for each, manual, judge in graded
            if manual.passed != judge.passed
        ],
    )


def _corrected(judged: list[_Judged], passes: int) -> Corrected | None:
    order = sorted(judged, key=lambda each: each.turn)
    drawn, graded = list(takewhile(lambda each: each.pair, order)), [each for each in order if each.pair]
    random = len(drawn) >= min(FEWEST_RANDOM, len(graded))
    used = [each.pair for each in (drawn if random else graded) if each.pair]
    found = corrected_rate(((bool(manual.passed), bool(judge.passed)) for manual, judge in used), passes, len(order))
    upcoming = order[len(drawn)].trial if len(drawn) < len(order) else None
    return found and Corrected(**found._asdict(), random=random, next=upcoming)

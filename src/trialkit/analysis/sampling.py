"""The random order in which trials are offered for manual grading, and what the grader is shown.

Each variant's trials are shuffled with a seed that comes from the names of the eval and the variant, so no draw has to
be recorded. The graded trials before the first ungraded one are a random sample, even in a rescore or a
bundle. Stored grades rely on the order, so it must never change.
"""

import heapq
from collections.abc import Iterable, Iterator
from math import log1p
from random import Random
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.manual_grades import (
    describe_accepted_grades,
    find_scorer,
    get_reviews,
    get_score_targets,
)
from trialkit.analysis.queries import FoundTrial, TrialFilter, matches
from trialkit.records.reviews import has_graded
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.store.database import Store
from trialkit.store.trial_queries import get_case_id, get_summary_at
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import digest, to_text
from trialkit.values.text import truncate_middle

TRIAL_PREFIX = "t-"
"""Goes before a trial's id in a sheet. A spreadsheet would read a bare id such as 0123e45 as a number."""

_MAX_CELL_CHARACTERS = 30_000  # Excel holds 32,767 characters in a cell, and spills the rest into new rows.


class _Draw(NamedTuple):
    """A planned trial in a shuffle. Draws sort by `time`."""

    time: float
    place: TrialKey
    repeat: int


def iter_review_order(store: Store, run: Run, wanted: TrialFilter) -> Iterator[FoundTrial]:
    """Yield the trials that have an output, in the random order. Only those that are taken are read."""
    shuffles = []
    for eval_index, info in enumerate(run.evals):
        for variant_index, variant in enumerate(info.variants):
            if wanted.matches_eval_and_variant(info.name, variant):
                shuffles.append(_shuffled(info, eval_index, variant_index))
    for found in _load_trials_with_output(store, run, heapq.merge(*shuffles)):
        if matches(found, wanted):
            yield found


def iter_variant_review_order(store: Store, run: Run, eval: int, variant: int) -> Iterator[FoundTrial]:
    """Yield one variant's part of `iter_review_order`."""
    return _load_trials_with_output(store, run, _shuffled(run.evals[eval], eval, variant))


def _shuffled(info: EvalInfo, eval: int, variant: int) -> Iterator[_Draw]:
    """Shuffle every planned case and repeat, one step at a time, with the Fisher-Yates algorithm.

    The draws get the sorted times of that many independent exponential variables. Merging several variants' shuffles by
    time therefore gives a fair shuffle of all their trials, and a trial's turn does not reveal its variant.
    """
    # Of `Random`'s methods, only `random` gives the same numbers in every version of Python.
    random = Random(digest(["review", info.name, info.variants[variant]])).random
    time = 0.0
    # The list of trials is never built. Slot n holds trial n, unless this says otherwise.
    swapped: dict[int, int] = {}
    for remaining in range(info.cases * info.repeats, 0, -1):
        slot = int(random() * remaining)
        time -= log1p(-random()) / remaining
        position, repeat = divmod(swapped.get(slot, slot), info.repeats)
        last_slot = remaining - 1
        swapped[slot] = swapped.pop(last_slot, last_slot)
        yield _Draw(time, TrialKey(eval, variant, position), repeat)


def _load_trials_with_output(store: Store, run: Run, draws: Iterable[_Draw]) -> Iterator[FoundTrial]:
    for _, place, repeat in draws:
        summary = get_summary_at(store.db, run.id, place, repeat)
        if summary and summary.output:
            case_id = get_case_id(store.db, run.evals[place.eval].dataset, place.position)
            yield FoundTrial(store, run, place, case_id, summary)


def hide_verdicts(trial: Trial, info: EvalInfo) -> Trial:
    """Remove what would bias a grader: what scorers recorded, and what a benchmark's verifier found."""
    app_outputs = {name: output for name, output in trial.outputs.items() if not output.derived}
    output = trial.output
    if info.sandbox and isinstance(output, dict) and "verifier" in output:
        output = {"summary": output.get("summary")}
    return replace(trial, outputs=app_outputs, output=output)


def get_gradable_scores(info: EvalInfo, result: GradedTrial) -> dict[str, Grade]:
    """Return a trial's grades by measure, without those that their scorers skipped."""
    grades = get_score_targets(info, result)
    return {measure: grade for measure, grade in grades.items() if not was_skipped(grade)}


def was_skipped(grade: Grade) -> bool:
    return grade.value is None and not grade.error and grade.source != "manual"


def sheet_rows(found: FoundTrial, scores: list[str], reviewer: str) -> Iterator[dict[str, Any]]:
    """Yield a row for each of these scores that the reviewer has not graded. A row shows no verdict and no variant."""
    result = found.result()
    info = found.run.evals[found.key.eval]
    trial = hide_verdicts(result.trial, info)
    gradable = get_gradable_scores(info, result).values()
    ungraded = [grade for grade in gradable if not has_graded(reviewer, get_reviews(result, grade.measure))]
    for score in scores:
        grades = [grade for grade in ungraded if score in (grade.measure, grade.name)]
        if not grades:
            continue
        scorer = find_scorer(info, grades[0])
        scale = describe_accepted_grades(scorer, grades[0])
        yield {
            "trial": TRIAL_PREFIX + found.summary.id,
            "score": score,
            "grade": "",
            "note": "",
            "asks": f"{scorer.doc} ({scale})" if scorer.doc else scale,
            "fields": {name: _format_cell(value) for name, value in found.case().fields.items()},
            "output": _format_cell(trial.output),
            "outputs": {
                name: _format_cell(output.value) for name, output in trial.outputs.items() if not output.hidden
            },
        }


def _format_cell(value: Any) -> str:
    return "" if value is None else truncate_middle(to_text(value), _MAX_CELL_CHARACTERS)

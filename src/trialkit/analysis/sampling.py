"""The random order in which trials are offered for manual grading.

It comes from a hash of each trial's eval, case, variant and repeat. So nothing need record a draw: manual grades are a
random sample as far as they cover the start of that order, in a rescore or a bundle too.
"""

from collections.abc import Iterator
from typing import Any

from trialkit.analysis.manual import SCALES, computed, given, scorer_of
from trialkit.analysis.queries import Found
from trialkit.core.scores import Grade
from trialkit.core.text import clip_middle
from trialkit.core.trials import Result
from trialkit.core.values import digest, text_of

TRIAL_PREFIX = "t-"
"""A spreadsheet would read a bare id such as 0123e45 as a number."""

_MOST_IN_CELL = 30_000  # Excel holds 32,767 characters in a cell, and spills the rest into new rows.


def turn(found: Found) -> str:
    return digest(["review", found.eval, found.case_id, found.variant, found.brief.repeat])


def gradable(result: Result) -> dict[str, Grade]:
    """A trial's scores, by measure, less those that their scorers skipped."""
    grades = result.standing | computed(result)
    return {m: g for m, g in grades.items() if g.value is not None or g.error or g.source == "manual"}


def sheet_rows(found: Found, scores: list[str]) -> Iterator[dict[str, Any]]:
    """A row for each of these scores that the trial has no manual grade for. It shows no verdict and no variant."""
    result, info = found.result(), found.run.evals[found.place.eval]
    done = given(result)
    open_ = {m: grade for m, grade in gradable(result).items() if m not in done}
    for score in scores:
        if grade := next((g for measure, g in open_.items() if score in (measure, g.name)), None):
            scorer = scorer_of(info, grade)
            yield {
                "trial": TRIAL_PREFIX + found.brief.id,
                "score": score,
                "grade": "",
                "note": "",
                "asks": f"{scorer.doc} ({SCALES[scorer.manual]})" if scorer.doc else SCALES[scorer.manual],
                "fields": {name: _cell(value) for name, value in found.case().fields.items()},
                "output": _cell(result.trial.output),
                "outputs": {n: _cell(o.value) for n, o in result.trial.outputs.items() if not (o.hidden or o.derived)},
            }


def _cell(value: Any) -> str:
    return "" if value is None else clip_middle(text_of(value), _MOST_IN_CELL)

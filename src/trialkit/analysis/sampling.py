"""The random order in which trials are offered for manual grading.

Each variant's trials are shuffled with a seed that comes from the names of the eval and the variant. So nothing need
record a draw: manual grades are a random sample as far as they cover the start of that order, in a rescore or a bundle
too. Stored grades rely on the order, so it must never change.
"""

from collections.abc import Iterable, Iterator
from heapq import merge
from math import log1p
from random import Random
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.manual_grades import SCALES, get_computed_grades, get_manual_grades, scorer_of
from trialkit.analysis.queries import FoundTrial, TrialFilter, matches
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.store.database import Store
from trialkit.store.trial_queries import get_summary_at
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import digest, to_text
from trialkit.values.text import truncate_middle

TRIAL_PREFIX = "t-"
"""A spreadsheet would read a bare id such as 0123e45 as a number."""

_MOST_IN_CELL = 30_000  # Excel holds 32,767 characters in a cell, and spills the rest into new rows.


def iter_review_order(store: Store, run: Run, wanted: TrialFilter) -> Iterator[FoundTrial]:
    """The trials that have an output, in the random order. It reads only as many as are taken."""
    shuffles = (
        _shuffled(info, index, at)
        for index, info in enumerate(run.evals)
        for at, variant in enumerate(info.variants)
        if wanted.covers(info.name, variant)
    )
    return (found for found in _stored(store, run, merge(*shuffles)) if matches(found, wanted))


def variant_in_turn(store: Store, run: Run, eval: int, variant: int) -> Iterator[FoundTrial]:
    """One variant's part of `iter_review_order`."""
    return _stored(store, run, _shuffled(run.evals[eval], eval, variant))


def _shuffled(info: EvalInfo, eval: int, variant: int) -> Iterator[tuple[float, TrialKey, int]]:
    """Fisher and Yates's shuffle, a step at a time, of every planned case and repeat.

    Each comes with the next of that many sorted exponential times, so shuffles merged by time are one shuffle of all,
    and a trial's turn tells nothing of its variant. Of `Random`'s methods, only `random` is the same in every Python.
    """
    random = Random(digest(["review", info.name, info.variants[variant]])).random
    time, moved = 0.0, dict[int, int]()
    for left in range(info.cases * info.repeats, 0, -1):
        drawn, time = int(random() * left), time - log1p(-random()) / left
        position, repeat = divmod(moved.get(drawn, drawn), info.repeats)
        moved[drawn] = moved.pop(left - 1, left - 1)
        yield time, TrialKey(eval, variant, position), repeat


def _stored(store: Store, run: Run, turns: Iterable[tuple[float, TrialKey, int]]) -> Iterator[FoundTrial]:
    for _, place, repeat in turns:
        if (brief := get_summary_at(store.db, run.id, place, repeat)) and brief.output:
            yield FoundTrial(
                store, run, place, store.cases.get_at(run.evals[place.eval].dataset, place.position).id, brief
            )


def hide_verdicts(trial: Trial, info: EvalInfo) -> Trial:
    """Less what scorers recorded, and what a benchmark's verifier found."""
    own = {name: output for name, output in trial.outputs.items() if not output.derived}
    verified = info.sandbox and isinstance(trial.output, dict) and "verifier" in trial.output
    return replace(trial, outputs=own, output={"summary": trial.output.get("summary")} if verified else trial.output)


def get_gradable_scores(result: GradedTrial) -> dict[str, Grade]:
    """A trial's scores, by measure, less those that their scorers skipped."""
    grades = result.effective_grades | get_computed_grades(result)
    return {m: g for m, g in grades.items() if g.value is not None or g.error or g.source == "manual"}


def sheet_rows(found: FoundTrial, scores: list[str]) -> Iterator[dict[str, Any]]:
    """A row for each of these scores that the trial has no manual grade for. It shows no verdict and no variant."""
    result, info = found.result(), found.run.evals[found.place.eval]
    done, trial = get_manual_grades(result), hide_verdicts(result.trial, info)
    open_ = {m: grade for m, grade in get_gradable_scores(result).items() if m not in done}
    for score in scores:
        if grade := next((g for measure, g in open_.items() if score in (measure, g.name)), None):
            scorer = scorer_of(info, grade)
            yield {
                "trial": TRIAL_PREFIX + found.summary.id,
                "score": score,
                "grade": "",
                "note": "",
                "asks": f"{scorer.doc} ({SCALES[scorer.manual]})" if scorer.doc else SCALES[scorer.manual],
                "fields": {name: _cell(value) for name, value in found.case().fields.items()},
                "output": _cell(trial.output),
                "outputs": {n: _cell(o.value) for n, o in trial.outputs.items() if not o.hidden},
            }


def _cell(value: Any) -> str:
    return "" if value is None else truncate_middle(to_text(value), _MOST_IN_CELL)

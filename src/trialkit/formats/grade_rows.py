"""A trial's grades as one row of a table, with people's and scorers' grades in separate columns."""

from trialkit.formats.rows import Row
from trialkit.records.cases import Case
from trialkit.records.reviews import is_disputed, latest_by_reviewer
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.views.reviews import format_review_time

_TRIAL_PREFIX = "t-"  # A spreadsheet would read a bare id such as 0123e45 as a number.


def build_grade_row(case: Case, result: GradedTrial) -> Row:
    """Return a row for `write_csv`. Every grade is a number from 0 to 1."""
    trial = result.trial
    computed: Row = {}
    human: Row = {}
    for grade in result.grades:
        if grade.source == "manual":
            human |= _build_human_cells(grade)
        elif not grade.partial:
            computed[f"judge.{grade.measure}"] = grade.value
            computed[f"judge_reason.{grade.measure}"] = str(grade.error or grade.reason)
    return {
        "trial": _TRIAL_PREFIX + trial.id,
        "eval": trial.eval,
        "case": case.id,
        "variant": trial.variant,
        "repeat": trial.repeat,
        "status": result.status,
        "fields": case.fields,
        "output": trial.output,
        **computed,
        **human,
    }


def _build_human_cells(grade: Grade) -> Row:
    measure = grade.measure
    cells: Row = {f"human.{measure}": grade.value}
    if grade.value is not None:
        cells[f"disputed.{measure}"] = is_disputed(grade.all_reviews)
    for review in latest_by_reviewer(grade.all_reviews).values():
        suffix = f"{measure}.{review.reviewer_label}"
        cells[f"human.{suffix}"] = review.value
        cells[f"note.{suffix}"] = review.note
        cells[f"time.{suffix}"] = format_review_time(review)
    return cells

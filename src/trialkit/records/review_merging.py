"""Combining the manual grades of one trial.

A trial has one manual `Grade` for each measure. That grade holds everybody's reviews, and has the value of the one that
counts. Statistics therefore need to know nothing about reviewers.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from trialkit.records.reviews import Review, choose_counting_review, sort_reviews
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial


def with_reviews(grade: Grade, reviews: Iterable[Review]) -> Grade:
    """Return a manual grade that has exactly these reviews."""
    reviews = sort_reviews(reviews)
    counting = choose_counting_review(reviews) or Review()
    updated = replace(
        grade, value=counting.value, passed=counting.passed, reason=counting.note, scale=counting.scale, reviews=()
    )
    if updated.all_reviews == reviews:
        return updated  # A lone grade from before reviewers were recorded stays as it was stored.
    return replace(updated, reviews=reviews)


def add_manual_grades(result: GradedTrial, manual_grades: Iterable[Grade]) -> GradedTrial:
    """Return the trial with the reviews of these grades added to its own."""
    grades = list(result.grades)
    for added in manual_grades:
        for index, own in enumerate(grades):
            if own.source == "manual" and own.measure == added.measure:
                grades[index] = with_reviews(own, own.all_reviews + added.all_reviews)
                break
        else:
            grades.append(with_reviews(added, added.all_reviews))
    return replace(result, grades=tuple(grades))


def mark_outdated(manual_grades: Iterable[Grade]) -> tuple[Grade, ...]:
    """Return the grades for a trial whose output has changed: their reviews are kept, and no longer count."""
    outdated = []
    for grade in manual_grades:
        reviews = [replace(review, outdated=True) for review in grade.all_reviews]
        outdated.append(with_reviews(grade, reviews))
    return tuple(outdated)


def merge_copies(winner: GradedTrial, other: GradedTrial) -> GradedTrial:
    """Return `winner` with the reviews from another copy of the same trial."""
    same_output = winner.trial.started == other.trial.started and winner.trial.output == other.trial.output
    if same_output:
        return add_manual_grades(winner, other.manual_grades)
    return add_manual_grades(winner, mark_outdated(other.manual_grades))

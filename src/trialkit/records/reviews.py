"""Reviews: what each person said about one score of one trial, and which of them counts.

A review is never changed or deleted. A correction is a later review by the same person. Two copies of a trial are
therefore merged by taking the union of their reviews, which gives the same result in any order.
"""

from collections.abc import Iterable

from trialkit.records.stars import format_grade_value
from trialkit.values.record import Record

UNKNOWN_REVIEWER = ""
"""The reviewer of a grade that was stored before reviewers were recorded."""


class Review(Record):
    """One person's grade and note, at one time."""

    reviewer: str = UNKNOWN_REVIEWER
    time: float = 0.0
    """Seconds since the epoch, or 0 if it is not known."""
    value: float | None = None
    """None if the reviewer has only written a note, or has cleared their grade."""
    passed: bool | None = None
    note: str = ""
    scale: int | None = None
    """If the grade was given in stars, the highest number that could be given."""
    outdated: bool = False
    """Whether it is about an output that a rerun has since replaced. Such a review is kept, and never counts."""

    @property
    def value_text(self) -> str:
        return format_grade_value(self.value, self.scale, self.passed)

    @property
    def reviewer_label(self) -> str:
        return self.reviewer or "unknown reviewer"


def sort_reviews(reviews: Iterable[Review]) -> tuple[Review, ...]:
    """Return the distinct reviews, oldest first. Of two with the same time, a fail comes last, so that it counts."""

    def order(review: Review) -> tuple[object, ...]:
        # The text of the whole review makes the order total, so that it never depends on the order of the input.
        return review.time, review.value is not None, not review.passed, repr(review)

    return tuple(sorted(set(reviews), key=order))


def latest_by_reviewer(reviews: Iterable[Review]) -> dict[str, Review]:
    """Return what each person says now."""
    return {review.reviewer: review for review in sort_reviews(reviews) if not review.outdated}


def list_votes(reviews: Iterable[Review]) -> list[Review]:
    """Return each person's current grade.

    An unknown reviewer's grade is a vote only while no named reviewer has one, since they may be the same person.
    """
    grades = [review for review in latest_by_reviewer(reviews).values() if review.value is not None]
    named = [review for review in grades if review.reviewer != UNKNOWN_REVIEWER]
    return named or grades


def has_graded(reviewer: str, reviews: Iterable[Review]) -> bool:
    """Return whether a reviewer has a grade among the reviews. An unknown reviewer's grade is taken to be theirs."""
    return any(vote.reviewer in (reviewer, UNKNOWN_REVIEWER) for vote in list_votes(reviews))


def is_disputed(reviews: Iterable[Review]) -> bool:
    """Return whether one reviewer passes what another fails."""
    return len({vote.passed for vote in list_votes(reviews)}) > 1


def choose_counting_review(reviews: Iterable[Review]) -> Review | None:
    """Return the review whose grade counts, or None if nobody has given a grade.

    The majority decides between pass and fail, and a tie fails. Of the majority's values, the lower median counts.
    """
    votes = list_votes(reviews)
    if not votes:
        return None
    passes = [vote for vote in votes if vote.passed]
    fails = [vote for vote in votes if not vote.passed]
    majority = passes if len(passes) > len(fails) else fails
    majority.sort(key=lambda vote: (vote.value, vote.reviewer))
    return majority[(len(majority) - 1) // 2]

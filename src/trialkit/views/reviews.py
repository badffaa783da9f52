"""The wording of reviews, which the terminal, the pages and exports share."""

from collections.abc import Sequence
from datetime import UTC, datetime

from trialkit.records.reviews import Review, latest_by_reviewer
from trialkit.values.text import pluralize


def describe_disputes(count: int) -> str:
    return (
        f"reviewers disagree on {pluralize(count, 'score')}. Every grade is kept: the majority counts, "
        "and a tie fails. The run's Judges tab lists them."
    )


def format_review_grade(review: Review) -> str:
    """Return "pass", "fail", stars or a number, or "" if the review has no grade."""
    if review.value is not None and review.scale is None and review.value == review.passed:
        return "pass" if review.passed else "fail"
    return review.value_text


def format_review_time(review: Review) -> str:
    """Return the time in ISO 8601, or "" if it is not known."""
    if not review.time:
        return ""
    return datetime.fromtimestamp(review.time, UTC).isoformat(timespec="seconds")


def describe_review(review: Review) -> str:
    description = f"{review.reviewer_label}: {format_review_grade(review) or 'no grade'}"
    if review.note:
        description += f", {review.note}"
    return description


def list_review_history(reviews: Sequence[Review]) -> list[tuple[Review, str]]:
    """Return the reviews to show, newest first, each with the reason why it no longer applies, or else "".

    A review is left out if a later one by the same person says all that it does, as when a grade follows its note.
    """
    latest = latest_by_reviewer(reviews)
    history: list[tuple[Review, str]] = []
    for review in reversed(reviews):
        if any(_includes(later, review) for later, _ in history):
            continue
        if review.outdated:
            history.append((review, "of an earlier output"))
        elif latest[review.reviewer] == review:
            history.append((review, ""))
        else:
            history.append((review, "replaced"))
    return history


def _includes(later: Review, earlier: Review) -> bool:
    if later.reviewer != earlier.reviewer:
        return False
    return earlier.value in (None, later.value) and earlier.note in later.note

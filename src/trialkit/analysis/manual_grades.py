"""Manual grades: parses what a person typed, and keeps it beside the grades that a trial's scorers computed."""

import re

from msgspec.structs import replace

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.review_merging import add_manual_grades
from trialkit.records.reviews import UNKNOWN_REVIEWER, Review, latest_by_reviewer
from trialkit.records.runs import EvalInfo, ScorerInfo
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate

CLEAR = "clear"
"""What a person types to remove a manual grade."""

_PASS_WORDS = ("pass", "passed", "yes", "y", "true")
_FAIL_WORDS = ("fail", "failed", "no", "n", "false")
_TOLERANCE = 1e-12
_CLOCK_STEP_SECONDS = 0.001

_DRAWN_STARS = re.compile("(?P<filled>★+)☆*")
_COUNTED_STARS = re.compile(r"(?P<count>[1-9][0-9]{0,2})(?:[.,]00?)?\s*(?P<unit>stars?|\*|★)?")
# `rubric(..., scale=5)` starts its reason with "4 of 5: ", and a panel quotes the reasons of its judges.
_JUDGE_RATING = re.compile(r"(?:^|\njudge 1 gave [\d.]+: )\d{1,3} of (?P<scale>[2-9]|[1-9]\d|100): ")
# No grade is above 1, so a comma can only be a decimal comma. But "1,000" is more likely a mistake than a pass.
_FRACTION = re.compile(r"(?!1,000$)(?P<number>\d{0,3}[.,]\d{1,20}|\d{1,3})\s*(?P<percent>%?)")


def find_scale(scorer: ScorerInfo, grade: Grade) -> int | None:
    """Return the highest rating, if the score is a manual one in stars, or if its judge rated from 1 upward."""
    if scorer.manual:
        return scorer.scale if scorer.manual == "stars" else None
    rating = _JUDGE_RATING.search(grade.reason) if grade.source == "judge" else None
    return int(rating["scale"]) if rating else None


def describe_accepted_grades(scorer: ScorerInfo, grade: Grade) -> str:
    """Say what a person may type in place of this grade."""
    scale = find_scale(scorer, grade)
    if scorer.manual == "stars":
        return f"1 to {scale} stars"
    if scorer.manual == "pass":
        return "pass or fail"
    if scale:
        return f'pass, fail, or "1 star" to "{scale} stars"'
    return "pass, fail or a number from 0 to 1"


def get_computed_grades(result: GradedTrial) -> dict[str, Grade]:
    """Return the scorers' own grades by measure, whether or not they were overridden."""
    return {grade.measure: grade for grade in result.grades if grade.source != "manual"}


def get_manual_grades(result: GradedTrial) -> dict[str, Grade]:
    """Return the manual grades by measure, without those that nobody has given yet."""
    return {grade.measure: grade for grade in result.grades if grade.source == "manual" and grade.value is not None}


def without_overrides(result: GradedTrial) -> GradedTrial:
    """Drop the manual grades that override computed ones. Scores that only a person gives are kept."""
    computed = get_computed_grades(result)
    kept = [grade for grade in result.grades if grade.source != "manual" or grade.measure not in computed]
    return GradedTrial(result.trial, tuple(kept))


def get_reviews(result: GradedTrial, measure: str) -> tuple[Review, ...]:
    """Return all the reviews of one measure, oldest first."""
    for grade in result.manual_grades:
        if grade.measure == measure:
            return grade.all_reviews
    return ()


def get_own_review(result: GradedTrial, measure: str, reviewer: str) -> Review:
    """Return what a reviewer now says about a measure. If they have said nothing, the review is empty."""
    return latest_by_reviewer(get_reviews(result, measure)).get(reviewer, Review(reviewer))


def with_review(result: GradedTrial, target: Grade, review: Review) -> GradedTrial:
    """Add a review of `target`. It is dated after the reviewer's last, even if that came from a clock that is ahead."""
    previous = get_own_review(result, target.measure, review.reviewer)
    review = replace(review, time=max(review.time, previous.time + _CLOCK_STEP_SECONDS))
    manual = Grade(target.name, required=target.required, grading=target.grading, source="manual", reviews=(review,))
    return add_manual_grades(result, [manual])


def clear_unknown_reviewers_grade(result: GradedTrial, target: Grade, time: float) -> GradedTrial:
    """Withdraw a grade from before reviewers were recorded. It has no owner, so anybody may."""
    review = get_own_review(result, target.measure, UNKNOWN_REVIEWER)
    if review.value is None:
        return result
    return with_review(result, target, Review(UNKNOWN_REVIEWER, time, note=review.note))


def get_score_targets(info: EvalInfo, result: GradedTrial) -> dict[str, Grade]:
    """Return what a person can grade, by measure: the scorers' own grades, and the manual scores."""
    grades = result.effective_grades | get_computed_grades(result)
    for scorer in info.scorers:
        if scorer.manual:  # A score that was added after the run is not in its trials until it is given.
            grades.setdefault(scorer.name, Grade(scorer.name, required=scorer.required, source="manual"))
    return grades


def find_scorer(info: EvalInfo, grade: Grade) -> ScorerInfo:
    """Find a grade's scorer. A score from a scorer's dict has its own name, so the digest is tried first."""
    same_digest = [scorer for scorer in info.scorers if grade.scorer and scorer.digest == grade.scorer]
    for scorer in same_digest or info.scorers:
        if scorer.name == grade.name:
            return scorer
    return same_digest[0] if same_digest else ScorerInfo(grade.name)


def find_target_grades(info: EvalInfo, result: GradedTrial, score: str) -> list[Grade]:
    """Return the grades that a score's name refers to: one, or each of its cells in a grading matrix.

    An empty name refers to the trial's only score.
    """
    if result.trial.ended != "returned":
        raise UsageError(f"trial {result.trial.id} {result.status} before it gave an output, so it cannot be graded")
    grades = get_score_targets(info, result)
    names = list(dict.fromkeys(grade.name for grade in grades.values()))
    if not names:
        raise UsageError(f'eval "{info.name}" has no scores. Add one in the Review tab of `trialkit view`.')
    if not score and len(names) > 1:
        raise UsageError(f'eval "{info.name}" has the scores {quote_names(names)}: name the one that this grade is for')

    # An exact match is preferred, but a spreadsheet may have capitalised the name.
    for normalize in (str, str.casefold):
        wanted = normalize(score or names[0])
        targets = [grade for grade in grades.values() if wanted in (normalize(grade.measure), normalize(grade.name))]
        if targets:
            return targets
    raise UsageError(
        f'trial {result.trial.id} has no score "{truncate(score, 80)}"; '
        f"it has {quote_names(grades)}.{did_you_mean(score, names)}"
    )


def parse_review(info: EvalInfo, target: Grade, typed: str) -> Review:
    """Return a review of `target` that has only the grade that was typed. Typing `clear` gives one with no value."""
    text = typed.strip().casefold().removesuffix(".")
    if text == CLEAR:
        return Review()

    scorer = find_scorer(info, target)
    own_scale = find_scale(scorer, target)
    if own_scale and not scorer.manual and re.fullmatch("1([.,]0+)?", text):
        raise UsageError(
            f'"1" could be the lowest or the highest grade for "{target.name}", whose judge rates from 1 to '
            f'{own_scale}: give "1 star" or "pass"'
        )
    scale = own_scale or scorer.scale
    stars = None if scorer.manual == "pass" else _parse_stars(text, scale, needs_unit=own_scale is None)
    if stars is not None:
        value: bool | float | None = (stars - 1) / (scale - 1)  # One star is 0, as on a judge's scale.
    else:
        value = _parse_value(text, scorer.manual)
    if value is None:
        expected = describe_accepted_grades(scorer, target)
        if not scorer.manual and not own_scale:
            expected += ', or stars as in "4 stars"'
        raise UsageError(f'"{truncate(typed, 40)}" is not a grade for "{target.name}": give {expected}')

    is_pass_or_fail = isinstance(value, bool) or scorer.manual == "pass"
    passed = bool(value) if is_pass_or_fail else value >= scorer.pass_at - _TOLERANCE
    return Review(value=float(value), passed=passed, scale=None if stars is None else scale)


def parse_note(typed: str) -> str:
    note: str = to_jsonable(typed.replace("\r\n", "\n").strip())
    return note


def _parse_value(text: str, kind: str | None) -> bool | float | None:
    """Return a verdict or a number from 0 to 1, or None if the text is neither, or this kind of score takes neither."""
    if kind == "stars":
        return None
    if text in _PASS_WORDS:
        return True
    if text in _FAIL_WORDS:
        return False
    fraction = _parse_fraction(text)
    if kind == "pass":
        return fraction if fraction in (0, 1) else None
    return fraction


def _parse_stars(text: str, scale: int, needs_unit: bool) -> int | None:
    """Return the number of stars, or None if the text is not a rating on the scale."""
    drawn = _DRAWN_STARS.fullmatch(text)
    counted = _COUNTED_STARS.fullmatch(text)
    if drawn:
        stars = len(drawn["filled"])
    elif counted and (counted["unit"] or not needs_unit):
        stars = int(counted["count"])
    else:
        return None
    return stars if stars <= scale else None


def _parse_fraction(text: str) -> float | None:
    """Parse a number from 0 to 1, such as `0.8`, `0,8` or `80%`."""
    match = _FRACTION.fullmatch(text)
    if not match:
        return None
    value = float(match["number"].replace(",", "."))
    if match["percent"]:
        value /= 100
    return value if value <= 1 else None

"""Manual grades: parses what a person typed, and keeps it beside the grades that a trial's scorers computed."""

import re

from msgspec.structs import replace

from trialkit.errors import UsageError, did_you_mean, quote_names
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

_DRAWN_STARS = re.compile("(?P<filled>★+)☆*")
_COUNTED_STARS = re.compile(r"(?P<count>[1-9][0-9]?)(?:[.,]00?)?\s*(?P<unit>stars?|\*|★)?")
# No grade is above 1, so a comma can only be a decimal comma. But "1,000" is more likely a mistake than a pass.
_FRACTION = re.compile(r"(?!1,000$)(?P<number>\d{0,3}[.,]\d{1,20}|\d{1,3})\s*(?P<percent>%?)")


def describe_accepted_grades(scorer: ScorerInfo) -> str:
    """Say what a person may type as a grade for this scorer."""
    if scorer.manual == "stars":
        return f"1 to {scorer.scale} stars"
    if scorer.manual == "pass":
        return "pass or fail"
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


def with_grade(result: GradedTrial, grade: Grade) -> GradedTrial:
    """Add a manual grade in place of any earlier one. Clearing an override leaves just the computed grade."""
    grades = [other for other in result.grades if other.source != "manual" or other.measure != grade.measure]
    clears_override = grade.value is None and grade.measure in get_computed_grades(result)
    if not clears_override:
        grades.append(grade)
    return GradedTrial(result.trial, tuple(grades))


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
    grades = result.effective_grades | get_computed_grades(result)
    names = list(dict.fromkeys(grade.name for grade in grades.values()))
    if not names:
        raise UsageError(
            f'eval "{info.name}" has no scores. Declare one with .manual("NAME"), and then run `trialkit rescore`.'
        )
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


def parse_manual_grade(info: EvalInfo, target: Grade, typed: str, note: str) -> Grade:
    """Return the manual grade that takes the place of `target`. Typing `clear` gives one with no value."""
    empty_grade = Grade(target.name, required=target.required, grading=target.grading, source="manual")
    text = typed.strip().casefold().removesuffix(".")
    if text == CLEAR:
        return empty_grade

    scorer = find_scorer(info, target)
    stars = _parse_stars(text, scorer)
    if stars is not None:
        value: bool | float | None = (stars - 1) / (scorer.scale - 1)  # One star is 0, as on a judge's scale.
    else:
        value = _parse_value(text, scorer.manual)
    if value is None:
        expected = describe_accepted_grades(scorer)
        if not scorer.manual:
            expected += ', or stars as in "4 stars"'
        raise UsageError(f'"{truncate(typed, 40)}" is not a grade for "{target.name}": give {expected}')

    is_pass_or_fail = isinstance(value, bool) or scorer.manual == "pass"
    passed = bool(value) if is_pass_or_fail else value >= scorer.pass_at - _TOLERANCE
    reason = to_jsonable(note.replace("\r\n", "\n").strip())
    scale = None if stars is None else scorer.scale
    return replace(empty_grade, value=float(value), passed=passed, reason=reason, scale=scale)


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


def _parse_stars(text: str, scorer: ScorerInfo) -> int | None:
    """Return the number of stars, or None if the text is not a rating on the scorer's scale."""
    if scorer.manual == "pass":
        return None
    drawn = _DRAWN_STARS.fullmatch(text)
    counted = _COUNTED_STARS.fullmatch(text)
    if drawn:
        stars = len(drawn["filled"])
    elif counted and (counted["unit"] or scorer.manual == "stars"):
        stars = int(counted["count"])
    else:
        return None
    return stars if stars <= scorer.scale else None


def _parse_fraction(text: str) -> float | None:
    """Parse a number from 0 to 1, such as `0.8`, `0,8` or `80%`."""
    match = _FRACTION.fullmatch(text)
    if not match:
        return None
    value = float(match["number"].replace(",", "."))
    if match["percent"]:
        value /= 100
    return value if value <= 1 else None

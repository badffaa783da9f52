"""Manual grades: what a person typed, as grades beside a trial's computed ones."""

import re

from msgspec.structs import replace

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.runs import EvalInfo, ScorerInfo
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate

CLEAR = "clear"
SCALES = {"pass": "pass or fail", "stars": "1 to 5 stars", None: "pass, fail or a number from 0 to 1"}

_VERDICTS = dict.fromkeys(("pass", "passed", "yes", "y", "true"), True)
_VERDICTS |= dict.fromkeys(("fail", "failed", "no", "n", "false"), False)


def get_computed_grades(result: GradedTrial) -> dict[str, Grade]:
    """The scorers' own grades by measure, overridden or not."""
    return {grade.measure: grade for grade in result.grades if grade.source != "manual"}


def get_manual_grades(result: GradedTrial) -> dict[str, Grade]:
    """The manual grades by measure, less those that are still due."""
    return {grade.measure: grade for grade in result.grades if grade.source == "manual" and grade.value is not None}


def without_overrides(result: GradedTrial) -> GradedTrial:
    """As its scorers graded it, with the scores that only a person gives."""
    scored = get_computed_grades(result)
    return GradedTrial(result.trial, tuple(g for g in result.grades if g.source != "manual" or g.measure not in scored))


def scorer_of(info: EvalInfo, grade: Grade) -> ScorerInfo:
    """A score from a scorer's dict has a name of its own, and is known by its scorer's digest."""
    by_digest = [scorer for scorer in info.scorers if grade.scorer and scorer.digest == grade.scorer]
    by_name = [scorer for scorer in by_digest or info.scorers if scorer.name == grade.name]
    return next(iter(by_name or by_digest), ScorerInfo(grade.name))


def find_target_grades(info: EvalInfo, result: GradedTrial, score: str) -> list[Grade]:
    """The grades that a name means: one, or each of its cells in a grading matrix. No name means the only score."""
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
    for spelling in (str, str.casefold):  # A spreadsheet may give a name a capital.
        meant = spelling(score or names[0])
        if found := [grade for measure, grade in grades.items() if meant in map(spelling, (measure, grade.name))]:
            return found
    raise UsageError(
        f'trial {result.trial.id} has no score "{truncate(score, 80)}"; '
        f"it has {quote_names(grades)}.{did_you_mean(score, names)}"
    )


def parse_manual_grade(info: EvalInfo, target: Grade, typed: str, note: str) -> Grade:
    """The grade that stands in for `target`. `clear` gives one with no value."""
    blank = Grade(target.name, required=target.required, grading=target.grading, source="manual")
    scorer, word = scorer_of(info, target), typed.strip().casefold().removesuffix(".")
    if word == CLEAR:
        return blank
    value = _stars(word, bare=scorer.manual == "stars")
    if value is None and scorer.manual != "stars":
        value = _VERDICTS.get(word, _share(word))
    if value is None or (scorer.manual == "pass" and _VERDICTS.get(word, _share(word)) not in (0, 1)):
        stars = "" if scorer.manual else ', or stars as in "4 stars"'
        raise UsageError(
            f'"{truncate(typed, 40)}" is not a grade for "{target.name}": give {SCALES[scorer.manual]}{stars}'
        )
    verdict = isinstance(value, bool) or scorer.manual == "pass"
    passed = bool(value) if verdict else value >= scorer.pass_at - 1e-12
    return replace(blank, value=float(value), passed=passed, reason=to_jsonable(note.replace("\r\n", "\n").strip()))


def _stars(word: str, bare: bool) -> float | None:
    """One star is 0 and five are 1, as on a judge's scale."""
    if drawn := re.fullmatch("(★{1,5})☆{0,4}", word):
        return (len(drawn[1]) - 1) / 4
    count = re.fullmatch(r"([1-5])(?:[.,]00?)?\s*(stars?|\*|★)?", word)
    return (int(count[1]) - 1) / 4 if count and (bare or count[2]) else None


def _share(word: str) -> float | None:
    # With 1 as the most, a comma can only be a decimal one, but "1,000" is more likely a slip than a pass.
    number = re.fullmatch(r"(?!1,000$)(\d{0,3}[.,]\d{1,20}|\d{1,3})\s*(%?)", word)
    value = number and float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    return value if value is not None and value <= 1 else None


def with_grade(result: GradedTrial, grade: Grade) -> GradedTrial:
    """In place of an earlier manual grade. Clearing an override leaves the computed grade, and nothing due."""
    others = [each for each in result.grades if each.source != "manual" or each.measure != grade.measure]
    withdrawn = grade.value is None and grade.measure in get_computed_grades(result)
    return GradedTrial(result.trial, tuple(others) if withdrawn else (*others, grade))

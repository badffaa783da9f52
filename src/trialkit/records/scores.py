"""`Score`, which a scorer returns, and `Grade`, which is how a score is stored."""

from typing import Literal

from trialkit.records.cases import Variant, format_variant
from trialkit.records.failures import Failure
from trialkit.records.reviews import Review
from trialkit.records.stars import format_grade_value
from trialkit.values.record import Record

PASS_AT = 0.5
"""The default for the lowest value that counts as a pass."""


class Score(Record):
    """A grade with its reason. `value` is a bool, or a number from 0 to 1. It is true from 0.5 up."""

    value: bool | float
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.value >= PASS_AT)

    def __float__(self) -> float:
        return float(self.value)


class Grade(Record):
    """One stored score of one trial."""

    name: str
    value: float | None = None
    """None if the scorer failed (see `error`), if it skipped the trial, or if a manual grade is still due."""
    passed: bool | None = None
    reason: str = ""
    required: bool = True
    """Whether the trial needs this score in order to pass."""
    scorer: str = ""
    """The digest of the scorer's code and options."""
    grading: Variant = {}
    """The variant of the grading matrix that gave this grade, such as {"judge": "a"}."""
    source: Literal["code", "judge", "manual"] = "code"
    """What gave the grade: plain code, a model acting as a judge, or a person."""
    error: Failure | None = None
    partial: bool = False
    """It grades the transcript of a trial that crashed or timed out. It is shown, and no statistic counts it."""
    scale: int | None = None
    """If a person gave the grade in stars, the highest number that they could give. One star is the value 0."""
    reviews: tuple[Review, ...] = ()
    """For a manual grade, what each reviewer has said, oldest first. The fields above are from the one that counts."""

    @property
    def all_reviews(self) -> tuple[Review, ...]:
        """The reviews. A manual grade from before reviewers were recorded reads as an unknown reviewer's review."""
        if self.reviews or self.source != "manual" or self.value is None:
            return self.reviews
        return (Review(value=self.value, passed=self.passed, note=self.reason, scale=self.scale),)

    @property
    def value_text(self) -> str:
        """The value for a person to read: in stars if it was given in stars, and empty if there is none."""
        return format_grade_value(self.value, self.scale, self.passed)

    @property
    def measure(self) -> str:
        """The name used in summaries and gates: `faithful`, or `faithful[judge=a]` in a grading matrix."""
        if self.grading:
            return f"{self.name}[{format_variant(self.grading)}]"
        return self.name

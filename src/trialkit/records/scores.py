"""`Score`, which a scorer returns, and `Grade`, which is how a score is stored."""

from typing import Literal

from trialkit.records.cases import Variant, format_variant
from trialkit.records.failures import Failure
from trialkit.records.stars import draw_stars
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

    @property
    def value_text(self) -> str:
        """The value for a person to read: in stars if it was given in stars, and empty if there is none."""
        if self.value is None:
            return ""
        if self.scale:
            return draw_stars(round(1 + self.value * (self.scale - 1)), self.scale)
        return f"{self.value:.3g}"

    @property
    def measure(self) -> str:
        """The name used in summaries and gates: `faithful`, or `faithful[judge=a]` in a grading matrix."""
        if self.grading:
            return f"{self.name}[{format_variant(self.grading)}]"
        return self.name

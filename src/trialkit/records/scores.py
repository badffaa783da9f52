"""What scorers return, and what is kept of it."""

from typing import Literal

from trialkit.records.cases import Variant, format_variant
from trialkit.records.failures import Failure
from trialkit.values.record import Record

PASS_AT = 0.5


class Score(Record):
    """A grade with its reason. `value` is a bool, or a number from 0 to 1. It is true from 0.5 up."""

    value: bool | float
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.value >= PASS_AT)

    def __float__(self) -> float:
        return float(self.value)


class Grade(Record):
    """One stored score of one trial. With no value, it was skipped or, if it has an error, its scorer failed."""

    name: str
    value: float | None = None
    passed: bool | None = None
    reason: str = ""
    required: bool = True
    scorer: str = ""
    """The digest of the scorer's code and options."""
    grading: Variant = {}
    source: Literal["code", "judge", "manual"] = "code"
    error: Failure | None = None

    @property
    def measure(self) -> str:
        """The name in summaries and gates: `faithful`, or `faithful[judge=a]` in a grading matrix."""
        return f"{self.name}[{format_variant(self.grading)}]" if self.grading else self.name

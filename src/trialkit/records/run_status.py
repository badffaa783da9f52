"""The statuses that a run or a comparison can end with, and their exit codes."""

from typing import Literal

RunStatus = Literal["passed", "failed", "incomplete", "interrupted"]
"""A run is "incomplete" when there is too little evidence for either a pass or a fail."""

STATUSES_BY_SEVERITY: tuple[RunStatus, ...] = ("interrupted", "failed", "incomplete", "passed")
"""The most severe comes first."""

EXIT_CODES: dict[RunStatus, int] = {"passed": 0, "failed": 1, "incomplete": 3, "interrupted": 130}

"""What `run --base` learnt beyond the two runs' trials. It is stored, so that they can be compared again."""

from trialkit.records.comparisons import ComparisonVerdict, Confirmation, ScorerChange, UnpairedVariant
from trialkit.values.record import Record

BASELINE_EVIDENCE = "grounds"
"""The name of the finding that holds them, in head's run."""

ResultKey = tuple[str, str, str]
"""An eval's name, head's variant as `canonical` text, and a case's id or a measure."""


class BaselineEvidence(Record, kw_only=True):
    confirmations: list[tuple[ResultKey, Confirmation]] = []
    unsettled: list[ResultKey] = []
    """The cases that were due to be confirmed, and came to no verdict."""
    why_unsettled: str = ""
    stops: list[tuple[ResultKey, ComparisonVerdict]] = []
    """The verdicts that ended the run early."""
    lost: dict[str, list[str]] = {}
    """Each eval's cases that base had, and that are in neither run."""
    unrun: list[UnpairedVariant] = []
    """Base's variants that head lacks."""
    unscored: dict[str, list[str]] = {}
    """Each eval's scorers that base had, and that graded neither side."""
    files: list[str] = []
    """Those in which the two trees differ."""
    problems: list[str] = []
    """Why there can be no verdict."""
    notes: list[str] = []
    gaps: dict[str, str] = {}
    """Why an eval, by name, was not compared in full. The gate may still fail, and cannot pass."""
    doubts: list[str] = []
    """Other reasons why the gate cannot pass."""
    scorer_changes: list[ScorerChange] = []

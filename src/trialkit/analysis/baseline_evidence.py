"""What `run --base` learned beyond the two runs' trials. It is stored, so that the runs can be compared again."""

from msgspec import field

from trialkit.records.comparisons import ComparisonVerdict, Confirmation, ScorerChange, UnpairedVariant
from trialkit.values.record import Record

BASELINE_EVIDENCE = "grounds"
"""The name under which the evidence is stored with head's run. Existing stores use it, so it cannot change."""

ResultKey = tuple[str, str, str]
"""An eval's name, head's variant as canonical JSON, and either a case's id or a measure's name."""


class BaselineEvidence(Record, kw_only=True):
    """Facts that a comparison needs and cannot work out from the trials. `name=` gives a field's stored name."""

    confirmations: list[tuple[ResultKey, Confirmation]] = []
    """What happened when each regressed case was run again."""
    unconfirmed_cases: list[ResultKey] = field(default_factory=list, name="unsettled")
    """The cases that had to be run again to confirm a regression, and got no verdict."""
    why_unconfirmed: str = field(default="", name="why_unsettled")
    early_verdicts: list[tuple[ResultKey, ComparisonVerdict]] = field(default_factory=list, name="stops")
    """The verdicts, by measure, that stopped the run early."""
    lost_cases: dict[str, list[str]] = field(default_factory=dict, name="lost")
    """By eval, the ids of the cases that base's commit has and that are in neither run."""
    base_eval_files: dict[str, str] = {}
    """The file of each of base's evals, by name, including the evals that head lacks."""
    lost_variants: list[UnpairedVariant] = field(default_factory=list, name="unrun")
    """The variants that base has and head lacks, which were therefore not run."""
    lost_scorers: dict[str, list[str]] = field(default_factory=dict, name="unscored")
    """By eval, the scorers that base's commit has and that graded neither side."""
    changed_files: list[str] = field(default_factory=list, name="files")
    """The files that differ between base and head."""
    problems: list[str] = []
    """Why there can be no verdict at all: neither a pass nor a failure."""
    notes: list[str] = []
    gaps: dict[str, str] = {}
    """By eval, why it was not compared in full. The gate can still fail, but cannot pass."""
    doubts: list[str] = []
    """Other reasons why the gate cannot pass."""
    scorer_changes: list[ScorerChange] = []

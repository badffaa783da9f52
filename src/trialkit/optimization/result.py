"""The outcome of a search. Encoded as JSON, an `OptimizationResult` is what `optimize --json` prints."""

from difflib import unified_diff

from trialkit.records.comparisons import Comparison
from trialkit.records.run_status import RunStatus
from trialkit.records.usage import Spend
from trialkit.values.record import Record


class DevelopmentFigures(Record, omit_defaults=False):
    """The pass rates of both texts on the cases that the search tuned for. They prove nothing."""

    cases: int
    original: float
    candidate: float


class OptimizationResult(Record, omit_defaults=False, kw_only=True):
    """What a search found, and whether the held-out cases confirm it."""

    id: str
    """The search's id, for `--resume`."""
    status: RunStatus = "incomplete"
    """It is "passed" only if the gain on the held-out cases is significant."""
    reasons: list[str] = []
    warnings: list[str] = []
    eval: str
    axis: str
    original: str
    text: str | None = None
    """The best candidate. It is None if the search is unfinished, or if no text beat the original."""
    diff: str | None = None
    text_file: str | None = None
    diff_file: str | None = None
    rounds: int = 0
    """The number of texts that the model proposed."""
    development: DevelopmentFigures | None = None
    run: str | None = None
    """The id of the run on the held-out cases."""
    comparison: Comparison | None = None
    """That run's comparison, in which the original is base and the candidate is head."""
    spend: Spend = Spend()
    """All of the search's model calls: the proposals, and those of the app and its judges."""


def format_diff(axis: str, original: str, candidate: str) -> str:
    """Return the change as a unified diff."""
    before = original.removesuffix("\n").split("\n")
    after = candidate.removesuffix("\n").split("\n")
    lines = unified_diff(before, after, f"{axis} (original)", f"{axis} (candidate)", lineterm="")
    return "".join(f"{line}\n" for line in lines)

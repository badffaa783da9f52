"""The wording and figures of a run's summary. The terminal, Markdown and the pages only lay these out."""

from collections.abc import Mapping
from typing import NamedTuple

from trialkit.records.cases import format_variant
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_status import RunStatus
from trialkit.records.run_summaries import ScoreEstimate, ThresholdCheck, VariantSummary
from trialkit.records.trials import TRIAL_STATUSES, TrialStatus
from trialkit.records.usage import Spend
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS
from trialkit.values.text import pluralize
from trialkit.views.measures import Measure, list_measures
from trialkit.views.numbers import format_interval, format_measure_name, format_number, format_threshold
from trialkit.views.status import is_requirement


class GateLabel(NamedTuple):
    """How a measure stands against its `fail_under` threshold."""

    text: str
    """Such as `meets 80%`."""
    status: RunStatus
    threshold: float


class MeasureRow(NamedTuple):
    """One row of a variant's results, as text."""

    measure: Measure
    label: str
    mean: str
    interval: str
    """The 95% confidence interval, or why there is none."""
    coverage: str
    """How many trials have no value, and notes on the scorer."""
    gate: GateLabel | None


class UsageRow(NamedTuple):
    """What some model calls used, as text."""

    calls: str
    tokens_in: str
    tokens_out: str
    tokens_note: str
    """Says so if the token sums leave out some calls. Show it wherever the sums are shown."""
    cost: str


def build_measure_rows(result: VariantSummary) -> list[MeasureRow]:
    """Return a row for each of a variant's measures, starting with the pass rate."""
    gates = {gate.measure: gate for gate in result.gates if is_requirement(gate)}
    rows = []
    for measure in list_measures(result):
        gate = gates.get(measure.name)
        row = MeasureRow(
            measure=measure,
            label=format_measure_name(measure.name, measure.unit),
            mean=format_number(measure.estimate.mean, measure.kind),
            interval=_describe_interval(measure),
            coverage=_describe_coverage(measure),
            gate=_label_gate(gate, measure.kind) if gate else None,
        )
        rows.append(row)
    return rows


def _describe_interval(measure: Measure) -> str:
    estimate = measure.estimate
    if estimate.low is not None or estimate.mean is None:
        return format_interval(estimate.low, estimate.high, measure.kind)
    return "too few" if estimate.n < MIN_BOOTSTRAP_UNITS else "no spread"


def _describe_coverage(measure: Measure) -> str:
    estimate = measure.estimate
    notes = [f"{estimate.missing:,} missing"]
    if isinstance(estimate, ScoreEstimate):
        if estimate.errors:
            notes.append(pluralize(estimate.errors, "scorer error"))
        if not estimate.required:
            notes.append("optional")
    return ", ".join(notes)


def _label_gate(gate: ThresholdCheck, kind: MeasureKind) -> GateLabel:
    threshold = format_threshold(gate.least, kind)
    if gate.holds is None:
        return GateLabel(f"needs {threshold}", "incomplete", gate.least)
    if gate.holds:
        return GateLabel(f"meets {threshold}", "passed", gate.least)
    return GateLabel(f"under {threshold}", "failed", gate.least)


def get_app_spend(result: VariantSummary) -> Spend:
    """Return what the app's own model calls used, apart from those of judges and simulated users."""
    return Spend(result.usage, result.cost, uncounted_calls=result.uncounted_calls)


def build_usage_row(spend: Spend) -> UsageRow:
    usage = spend.usage
    calls = f"{usage.calls:,}{_replayed_note(spend)}"
    if _are_tokens_unknown(spend):
        return UsageRow(calls, "unknown", "unknown", "", str(spend.cost))
    note = ""
    if spend.uncounted_calls:
        note = f"not counting {pluralize(spend.uncounted_calls, 'call')} with no token counts"
    return UsageRow(calls, f"{usage.input_tokens:,}", f"{usage.output_tokens:,}", note, str(spend.cost))


def describe_spend(spend: Spend) -> str:
    """Return a phrase such as `3 calls, 120 tokens in, 40 out, cost $0.0012`."""
    calls = pluralize(spend.usage.calls, "call") + _replayed_note(spend)
    return f"{calls}, {describe_tokens(spend)}, cost {spend.cost}"


def describe_tokens(spend: Spend) -> str:
    if _are_tokens_unknown(spend):
        return "tokens unknown"
    row = build_usage_row(spend)
    tokens = f"{row.tokens_in} tokens in, {row.tokens_out} out"
    if row.tokens_note:
        tokens += f" ({row.tokens_note})"
    return tokens


def _are_tokens_unknown(spend: Spend) -> bool:
    """Return whether there were calls, and none of them reported its tokens."""
    return spend.usage.calls > 0 and spend.uncounted_calls == spend.usage.calls


def _replayed_note(spend: Spend) -> str:
    if spend.usage.cached_calls:
        return f" ({spend.usage.cached_calls:,} replayed)"
    return ""


def format_status_counts(counts: Mapping[TrialStatus, int]) -> str:
    """Return a phrase such as `8 passed, 2 failed`."""
    return ", ".join(f"{counts[status]:,} {status}" for status in TRIAL_STATUSES if counts.get(status))


def format_result_title(result: VariantSummary) -> str:
    """Return the eval's name, followed by the variant if it has one."""
    if result.variant:
        return f"{result.eval} ({format_variant(result.variant)})"
    return result.eval

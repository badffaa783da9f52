"""How a measure's name, value, change and confidence interval are written."""

from trialkit.records.comparisons import MeasureKind

NO_VALUE = "–"

_ROUNDING_ERROR = 1e-12


def format_percent(share: float) -> str:
    """Format a rate. One with any failure never reads as 100%, and one with any pass never reads as 0%."""
    text = f"{share:.1%}"
    if text == "100.0%" and share < 1:
        return ">99.9%"
    if text == "0.0%" and share > 0:
        return "<0.1%"
    return text


def format_number(value: float | None, kind: MeasureKind) -> str:
    if value is None:
        return NO_VALUE
    if kind == "rate":
        return format_percent(value)
    if kind != "metric" and 0.9995 <= value < 1 - _ROUNDING_ERROR:
        return ">0.999"  # A score that is not perfect never reads as 1.000.
    return format(value, _format_spec(value, kind))


def format_threshold(threshold: float, kind: MeasureKind) -> str:
    """A threshold is written as it was set, and is not rounded like a result."""
    if kind == "rate":
        return f"{threshold * 100:.10g}%"
    return f"{threshold:.10g}"


def format_change(change: float | None, kind: MeasureKind) -> str:
    """Format a difference with its sign. A rate's is in percentage points."""
    if change is None:
        return NO_VALUE
    if change == 0:
        return "0"
    if kind == "rate":
        decimals = 1 if abs(change) >= 0.0005 else 3  # A tiny change must not read as +0.0.
        return f"{change * 100:+.{decimals}f}"
    return format(change, "+" + _format_spec(change, kind))


def format_interval(low: float | None, high: float | None, kind: MeasureKind) -> str:
    if low is None:
        return ""
    return f"{format_number(low, kind)} to {format_number(high, kind)}"


def format_measure_name(measure: str, unit: str = "") -> str:
    if measure == "pass_rate":
        return "pass rate"
    if unit:
        return f"{measure} ({unit})"
    return measure


def describe_measure(measure: str) -> str:
    """Return a measure's name as it is written inside a sentence."""
    return "the pass rate" if measure == "pass_rate" else measure


def _format_spec(value: float, kind: MeasureKind) -> str:
    if kind != "metric":
        return ".3f"
    if abs(value) >= 1000:
        return ",.0f"
    return ".4g"

"""The column charts of the tokens, time and cost of each model call in one trial."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from trialkit.records.spans import ModelCallInfo

_MAX_COLUMNS = 50

_MEASURES: dict[str, Callable[[ModelCallInfo], float | None]] = {
    "Tokens in": lambda call: call.usage.input_tokens,
    "Tokens out": lambda call: call.usage.output_tokens,
    "Seconds": lambda call: call.seconds,
    "Dollars": lambda call: call.cost.usd,
}


class CallChart(NamedTuple):
    """One measure of a trial's calls. With many calls, a column is the largest value of several."""

    title: str
    columns: dict[str, float]
    """By a label such as `step 3` or `steps 9 to 16`."""


def build_call_charts(calls: Sequence[ModelCallInfo]) -> list[CallChart]:
    """Chart each measure that is known for every call and is not always 0. A single call gets no charts."""
    if len(calls) < 2:
        return []
    calls_per_column = ceil(len(calls) / _MAX_COLUMNS)
    charts = []
    for title, read_value in _MEASURES.items():
        values = [value for value in map(read_value, calls) if value is not None]
        if len(values) < len(calls) or max(values) <= 0:
            continue
        columns = {}
        for start in range(0, len(values), calls_per_column):
            group = values[start : start + calls_per_column]
            label = f"step {start + 1}" if len(group) == 1 else f"steps {start + 1} to {start + len(group)}"
            columns[label] = max(group)
        charts.append(CallChart(title, columns))
    return charts

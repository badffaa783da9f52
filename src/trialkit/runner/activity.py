"""Says what a running step is doing, for the live view."""

from trialkit.records.spans import Span
from trialkit.tracing.state import Step
from trialkit.values.text import truncate

_MAX_SPANS_SEARCHED = 500
_MAX_CHARACTERS = 80


def describe_activity(step: Step) -> str:
    """Name the checkpoint or the tool that a step is running. If there is none, name the step."""
    if step.checkpoint:
        return truncate(f"checkpoint {step.checkpoint}", _MAX_CHARACTERS)
    if step.name != "function":
        return step.name
    state = step.trial_state
    spans = list(state.spans.values())[-_MAX_SPANS_SEARCHED:]  # Other threads may be adding spans.
    tool = _find_running_tool([span for span in spans if span.attempt == state.attempt])
    if tool:
        return truncate(f"tool {tool}", _MAX_CHARACTERS)
    return step.name


def _find_running_tool(spans: list[Span]) -> str:
    for span in reversed(spans):
        if span.kind == "tool" and span.duration is None:
            return span.name

    # An agent that does not trace its tools is taken to be running those that its model has just asked for.
    for span in reversed(spans):
        if span.kind in ("tool", "message"):
            break
        if span.call:
            return ", ".join(dict.fromkeys(call.name for call in span.call.tool_calls))
        if span.kind == "model":  # The call has not been answered yet.
            break
    return ""

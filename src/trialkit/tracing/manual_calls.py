"""Count the model calls that the app reports itself, with `tk.span(kind="model", ...)`: the "manual" calls."""

from typing import Any

from msgspec.structs import replace

from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.usage import Usage
from trialkit.tracing.conventions import MAX_TOKEN_COUNT, TOKENS
from trialkit.tracing.state import TrialState, unpriced_calls

_OPENAI_TOKEN_NAMES = {"input_tokens": ("prompt_tokens",), "output_tokens": ("completion_tokens",)}


def count_manual_calls(state: TrialState, ended_only: bool = False) -> None:
    """Give each of the app's own model spans a `ModelCallInfo`, so that its usage and cost are counted.

    No call may be counted twice. So a span gets none if it wraps a call that is already counted, or repeats one that
    trialkit captured. It is safe to call this again.
    """
    spans = state.spans.copy()
    manual = [span for span in spans.values() if span.kind == "model" and span.call is None]
    if not manual:
        return
    captured = [span for span in spans.values() if span.call and "url" in span.attributes]
    inner_ids = _model_spans_inside(spans)

    for span in sorted(manual, key=lambda span: span.id, reverse=True):  # Inner spans come first.
        if ended_only and span.duration is None:
            continue
        call = _reported_call(span, cached=_was_paid_earlier(state, span, spans))
        inner_spans = [state.spans[span_id] for span_id in inner_ids.get(span.id, ())]
        inner_calls = [inner for inner in inner_spans if inner.call]
        answered = [inner for inner in inner_calls if inner.call and inner.call.usage.calls]
        if answered:
            if len(answered) == 1:
                _add_missing_details(state, answered[0], call)
            continue
        if inner_calls and not call.has_token_counts:
            continue  # It only wraps calls that failed.

        duplicate = _find_duplicate(span, call, captured)
        if duplicate:
            captured.remove(duplicate)  # Each captured call accounts for only one report.
        else:
            _record_unpriced_call(state, span, call)


def _record_unpriced_call(state: TrialState, span: Span, call: ModelCallInfo) -> None:
    state.spans[span.id] = replace(span, call=call)
    unpriced_calls.setdefault(state, []).append(span.id)


def _model_spans_inside(spans: dict[int, Span]) -> dict[int, list[int]]:
    """For each span, the ids of the model spans at any depth inside it."""
    inside: dict[int, list[int]] = {}
    for span in spans.values():
        if span.kind == "model":
            for outer in _ancestors(span, spans):
                inside.setdefault(outer.id, []).append(span.id)
    return inside


def _ancestors(span: Span, spans: dict[int, Span]) -> list[Span]:
    found = []
    while span.parent is not None and span.parent < span.id and span.parent in spans:
        span = spans[span.parent]
        found.append(span)
    return found


def _was_paid_earlier(state: TrialState, span: Span, spans: dict[int, Span]) -> bool:
    """Whether the span comes from a stored trial, or from a replay of `tk.cached`."""
    previous = state.job.previous
    if previous and any(each.id == span.id for each in previous.spans):
        return True
    return any(outer.kind == "cached" and outer.attributes.get("cached") for outer in _ancestors(span, spans))


def _add_missing_details(state: TrialState, inner: Span, reported: ModelCallInfo) -> None:
    """Add what the app reports to a captured call that lacks it."""
    call = inner.call
    assert call
    if reported.tool_calls_known and not call.tool_calls_known:
        call = replace(call, tool_calls_known=True, tool_calls=reported.tool_calls)
        state.spans[inner.id] = replace(inner, call=call)
    if reported.has_token_counts and not call.has_token_counts:
        _record_unpriced_call(state, inner, replace(call, model=call.model or reported.model, usage=reported.usage))


def _find_duplicate(span: Span, call: ModelCallInfo, captured: list[Span]) -> Span | None:
    """Find the captured call that a span reports after the fact, by its model and token counts."""
    if not call.has_token_counts:
        return None
    for other in captured:
        assert other.call
        usage = other.call.usage
        same_input = call.usage.input_tokens in (0, usage.input_tokens)
        same_counts = same_input and call.usage.output_tokens == usage.output_tokens
        same_model = "model" not in span.attributes or call.model in other.call.model
        if same_counts and same_model and other.attempt == span.attempt and other.purpose == span.purpose:
            return other
    return None


def _reported_call(span: Span, cached: bool) -> ModelCallInfo:
    attributes = span.attributes
    if isinstance(attributes.get("usage"), dict):
        attributes = attributes["usage"] | attributes
    counts = {field: _token_count(attributes, field) for field in TOKENS}
    failed = span.error is not None and not any(counts.values())

    provider, separator, model = str(attributes.get("model") or span.name).partition("/")
    if not separator:
        provider, model = "", provider
    tool_calls = _tool_calls(attributes.get("tool_calls"))
    return ModelCallInfo(
        model,
        str(attributes.get("provider") or provider),
        Usage() if failed else Usage(calls=1, **counts),
        cached=cached and not failed,
        tool_calls=tool_calls or (),
        tool_calls_known=tool_calls is not None,
    )


def _token_count(attributes: dict[str, Any], field: str) -> int:
    for name in (field, *_OPENAI_TOKEN_NAMES.get(field, ()), *TOKENS[field]):
        value = attributes.get(name)
        if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
            return int(min(value, MAX_TOKEN_COUNT))
    return 0


def _tool_calls(listed: Any) -> tuple[ToolCall, ...] | None:
    """None unless this is a list of objects that each have a `name`."""
    if not isinstance(listed, list):
        return None
    if not all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in listed):
        return None
    return tuple(ToolCall(each["name"], each.get("arguments"), str(each.get("id") or "")) for each in listed)

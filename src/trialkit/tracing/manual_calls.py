"""Count the model calls that the app reports itself, with `tk.span(kind="model", ...)`."""

from typing import Any

from msgspec.structs import replace

from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.usage import Usage
from trialkit.tracing.conventions import TOKENS
from trialkit.tracing.state import TrialState, unsettled

_OTHER_NAMES = {"input_tokens": ("prompt_tokens",), "output_tokens": ("completion_tokens",)}
_MAX_TOKENS = 10**12


def count_manual_calls(running: TrialState, ended_only: bool = False) -> None:
    """Give each hand-made model span a `ModelCallInfo`, unless another span has that call. It is safe to call again."""
    spans = running.spans.copy()
    manual = [span for span in spans.values() if span.kind == "model" and span.call is None]
    if not manual:
        return
    traced = [span for span in spans.values() if span.call and "url" in span.attributes]
    inside = _calls_inside(spans)

    for span in sorted(manual, key=lambda span: span.id, reverse=True):  # Inner spans come first.
        if ended_only and span.duration is None:
            continue
        call = _reported_call(span, _was_paid_earlier(running, span, spans))
        inner = [running.spans[id] for id in inside.get(span.id, ()) if running.spans[id].call]
        answered = [each for each in inner if each.call and each.call.usage.calls]
        if answered:
            if len(answered) == 1:
                _complete(running, answered[0], call)
        elif inner and not call.has_token_counts:
            continue  # It only wraps calls that failed.
        elif twin := _find_twin(span, call, traced):
            traced.remove(twin)
        else:
            _record(running, span, call)


def _record(running: TrialState, span: Span, call: ModelCallInfo) -> None:
    running.spans[span.id] = replace(span, call=call)
    unsettled.setdefault(running, []).append(span.id)


def _calls_inside(spans: dict[int, Span]) -> dict[int, list[int]]:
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


def _was_paid_earlier(running: TrialState, span: Span, spans: dict[int, Span]) -> bool:
    """Whether the span comes from a stored trial, or from a replay of `tk.cached`."""
    earlier = running.job.previous
    if earlier and any(each.id == span.id for each in earlier.spans):
        return True
    return any(outer.kind == "cached" and outer.attributes.get("cached") for outer in _ancestors(span, spans))


def _complete(running: TrialState, inner: Span, reported: ModelCallInfo) -> None:
    """Add what the app reports to a traced call that lacks it."""
    call = inner.call
    assert call
    if reported.tool_calls_known and not call.tool_calls_known:
        call = replace(call, tool_calls_known=True, tool_calls=reported.tool_calls)
        running.spans[inner.id] = replace(inner, call=call)
    if reported.has_token_counts and not call.has_token_counts:
        _record(running, inner, replace(call, model=call.model or reported.model, usage=reported.usage))


def _find_twin(span: Span, call: ModelCallInfo, traced: list[Span]) -> Span | None:
    """Find the captured call that a span reports after the fact, by its model and token counts."""
    if not call.has_token_counts:
        return None
    for other in traced:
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
    for name in (field, *_OTHER_NAMES.get(field, ()), *TOKENS[field]):
        value = attributes.get(name)
        if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
            return int(min(value, _MAX_TOKENS))
    return 0


def _tool_calls(listed: Any) -> tuple[ToolCall, ...] | None:
    """None unless this is a list of objects that each have a `name`."""
    if not isinstance(listed, list):
        return None
    if not all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in listed):
        return None
    return tuple(ToolCall(each["name"], each.get("arguments"), str(each.get("id") or "")) for each in listed)

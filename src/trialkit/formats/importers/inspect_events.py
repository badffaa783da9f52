"""Converting the model and tool events of an Inspect sample into spans."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from trialkit.formats.importers.conversions import make_cost, parse_timestamp
from trialkit.formats.importers.run_builder import Json
from trialkit.records.chat_messages import SpanMessage, span_message
from trialkit.records.spans import ModelCallInfo, Purpose, Span, ToolCall
from trialkit.records.usage import Usage
from trialkit.values.json_data import read_count

_FINISH_REASONS = {"max_tokens": "length", "model_length": "length"}
_ATTACHMENT_PREFIX = "attachment://"


def build_spans(sample: Json) -> Iterator[Span]:
    """Yield a span for each model call and tool call. Those after the start of scoring belong to the judge."""
    attachments = sample.get("attachments") or {}

    # A log may store each message once, in a pool that model events refer to by ranges of indexes.
    events_data = sample.get("events_data") or {}
    pooled_messages = _resolve_attachments(events_data.get("messages") or [], attachments)
    message_pool = [_convert_message(message) for message in pooled_messages]

    purpose: Purpose = "system"
    for span_id, event in enumerate(sample.get("events") or (), 1):
        kind = event["event"]
        if kind in ("span_begin", "step") and event.get("type") in ("scorer", "scorers"):
            purpose = "judge"
        if kind not in ("model", "tool"):
            continue

        # "call" holds the raw request and response. It is large and not imported, so it is not worth resolving.
        event = _resolve_attachments(event | {"call": None}, attachments)
        span = Span(
            id=span_id,
            name="",
            kind=kind,
            purpose=purpose,
            start=parse_timestamp(event["timestamp"]),
            duration=event.get("working_time") or 0.0,
        )
        if kind == "model":
            yield _fill_model_span(span, event, message_pool)
        else:
            yield _fill_tool_span(span, event)


def extract_reply_text(output: Json) -> str:
    """Return the text of the first choice in a model's output."""
    return _extract_text(_get_reply(output))


def _fill_model_span(span: Span, event: Json, message_pool: list[SpanMessage]) -> Span:
    messages = []
    for start, end in event.get("input_refs") or ():
        messages.extend(message_pool[start:end])
    if not messages:
        messages = [_convert_message(message) for message in event["input"]]
    call = _build_call(event)
    output = extract_reply_text(event["output"])
    return replace(span, name=call.model, input=messages, output=output, call=call, error=event.get("error"))


def _fill_tool_span(span: Span, event: Json) -> Span:
    error = event.get("error") or {}
    return replace(
        span,
        name=event["function"],
        input=event["arguments"],
        output=event.get("result"),
        attributes={"tool_call_id": event["id"]},
        error=error.get("message"),
    )


def _resolve_attachments(data: Any, attachments: Json) -> Any:
    """Replace each attachment link with its text. Inspect stores long texts once, apart from the events."""
    if isinstance(data, dict):
        return {key: _resolve_attachments(value, attachments) for key, value in data.items()}
    if isinstance(data, list):
        return [_resolve_attachments(item, attachments) for item in data]
    if isinstance(data, str) and data.startswith(_ATTACHMENT_PREFIX):
        return attachments.get(data.removeprefix(_ATTACHMENT_PREFIX), data)
    return data


def _build_call(event: Json) -> ModelCallInfo:
    output = event["output"]
    tokens = output.get("usage") or {}
    cache_read_tokens = read_count(tokens, "input_tokens_cache_read")
    cache_write_tokens = read_count(tokens, "input_tokens_cache_write")
    usage = Usage(
        calls=0 if event.get("error") else 1,
        # Inspect's input tokens exclude cache reads and writes, and trialkit's include them.
        input_tokens=read_count(tokens, "input_tokens") + cache_read_tokens + cache_write_tokens,
        output_tokens=read_count(tokens, "output_tokens"),
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
        reasoning_tokens=read_count(tokens, "reasoning_tokens"),
    )
    choices = output.get("choices")
    stop_reason = choices[0].get("stop_reason", "") if choices else ""
    provider, _, model = event["model"].partition("/")
    return ModelCallInfo(
        model=model or provider,
        provider=provider,
        usage=usage,
        cost=make_cost(tokens.get("total_cost")),
        cached=event.get("cache") == "read",
        tool_calls=_extract_tool_calls(_get_reply(output)),
        finish_reason=_FINISH_REASONS.get(stop_reason, stop_reason),
    )


def _get_reply(output: Json) -> Json:
    """Return the message of the first choice, or an empty dict if there is none."""
    choices = output.get("choices")
    if not choices:
        return {}
    message: Json = choices[0]["message"]
    return message


def _extract_text(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def _extract_tool_calls(message: Json) -> tuple[ToolCall, ...]:
    calls = message.get("tool_calls") or ()
    return tuple(ToolCall(name=call["function"], arguments=call["arguments"], id=call["id"]) for call in calls)


def _convert_message(message: Json) -> SpanMessage:
    """Return an Inspect message in the form that spans store."""
    tool_call_id = message.get("tool_call_id") if message["role"] == "tool" else None
    return span_message(message["role"], _extract_text(message), _extract_tool_calls(message), tool_call_id)

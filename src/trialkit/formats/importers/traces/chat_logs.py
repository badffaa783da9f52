"""Importing chat JSONL. Each record is a conversation: `{"messages": [...]}`, or a request and its response."""

from collections.abc import Iterator

from trialkit.formats.importers.protocol import report_malformed_data
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.traces.json_stream import find_key_paths, read_records
from trialkit.formats.importers.traces.messages import find_messages
from trialkit.formats.importers.traces.token_usage import read_usage
from trialkit.formats.importers.traces.trace import Feedback, Trace, TraceSpan
from trialkit.formats.importers.traces.trials import add_traces
from trialkit.records.chat_messages import SpanMessage, span_message
from trialkit.records.spans import ModelCallInfo
from trialkit.values.json_data import Json
from trialkit.values.jsonable import digest, to_text

_MESSAGE_PATHS = {"messages.item.role", "request.messages.item.role", "conversations.item.from"}
_FEEDBACK_KEYS = ("feedback", "user_feedback", "thumbs", "thumbs_up", "rating", "score")
_FEEDBACK_VALUE_KEYS = ("score", "value", "thumbs", "thumbs_up", "rating")
_ID_KEYS = ("trace_id", "id", "request_id", "conversation_id")


class ChatLogImporter:
    """Reads one conversation at a time."""

    name = "chat"
    description = "chat JSONL"
    extensions: tuple[str, ...] = (".jsonl", ".json")

    def matches(self, source: ImportSource) -> bool:
        paths = find_key_paths(source)
        is_table_of_results = "score" in paths and bool(paths & {"case", "id"})
        return bool(paths & _MESSAGE_PATHS) and not is_table_of_results

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        add_traces(self._read_traces(source), builder)

    def _read_traces(self, source: ImportSource) -> Iterator[Trace]:
        for location, record in read_records(source):
            with report_malformed_data(location, self.description):
                yield _read_conversation(record)


def _read_conversation(record: Json) -> Trace:
    request = record.get("request") or record
    messages = _read_messages(request.get("conversations") or request["messages"])
    response = record.get("response") or record.get("completion") or {"choices": record.get("choices")}
    if isinstance(response, str):
        messages.append(span_message("assistant", response))
        response = {}
    messages += find_messages(response)[:1]

    spans = list(_build_turns(messages))
    counts = record.get("usage") or response.get("usage")
    if counts:
        model = response.get("model") or request.get("model") or ""
        call = ModelCallInfo(model, usage=read_usage(counts))
        spans.append(TraceSpan("call", spans[-1].id, model or "model", kind="model", end=0.0, call=call))

    # A user may have the last word, such as "Thanks". The exchange to grade ends with the last reply.
    reply_indexes = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    exchange = messages[: reply_indexes[-1] + 1] if reply_indexes else messages
    trace_id = next((record[key] for key in _ID_KEYS if record.get(key) is not None), None)
    metadata = record.get("metadata") or {}
    return Trace(
        id=digest(messages) if trace_id is None else to_text(trace_id),
        spans=spans,
        input=exchange,
        output=exchange,
        error=to_text(record["error"]) if record.get("error") else None,
        feedback=list(_read_feedback(metadata | record)),
        metadata={name: record.get(name) or metadata.get(name) for name in ("user_id", "session_id", "tags")},
    )


def _read_messages(items: list[Json]) -> list[SpanMessage]:
    """Raise ValueError if any item is unreadable. Without it, another message could pass for the final answer."""
    if not items or not isinstance(items, list):
        raise ValueError('its "messages" is not a list of messages')
    messages = []
    for number, item in enumerate(items, start=1):
        found = find_messages(item)
        if not found and item.get("type") != "reasoning":
            raise ValueError(
                f'message {number} needs a "content", and a "role" of system, user, assistant or tool: {to_text(item)}'
            )
        messages += found
    return messages


def _build_turns(messages: list[SpanMessage]) -> Iterator[TraceSpan]:
    """Yield a span for each message. A tool's result is kept with the call that it answers."""
    results = {message.get("tool_call_id"): message["content"] for message in messages if message["role"] == "tool"}
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            continue
        span = TraceSpan(str(index), None, message["role"], kind="message", end=0.0, output=message["content"])
        if message["role"] == "assistant":
            calls = message.get("tool_calls", [])
            span.attributes["tool_calls"] = [{**call, "result": results.get(call["id"])} for call in calls]
        yield span


def _read_feedback(record: Json) -> Iterator[Feedback]:
    for name in _FEEDBACK_KEYS:
        value = record.get(name)
        if isinstance(value, dict):
            verdict = next((value[key] for key in _FEEDBACK_VALUE_KEYS if key in value), None)
            yield Feedback(name, verdict, to_text(value.get("comment") or ""))
        elif value is not None:
            yield Feedback(name, value)

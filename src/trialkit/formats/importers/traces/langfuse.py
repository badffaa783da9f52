"""Importing Langfuse's exports: one downloaded trace, a batch export, or the replies of its API.

A record is a trace, an observation (Langfuse's word for a span) or a score. A trace may contain the other two.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from trialkit.formats.importers.conversions import make_cost, parse_timestamp
from trialkit.formats.importers.protocol import report_malformed_data
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.traces.json_stream import find_key_paths, read_records
from trialkit.formats.importers.traces.langchain_tools import unwrap_tool_span
from trialkit.formats.importers.traces.messages import decode_json_text
from trialkit.formats.importers.traces.spool import group_by_trace
from trialkit.formats.importers.traces.trace import Feedback, Trace, TraceSpan
from trialkit.formats.importers.traces.trials import add_traces
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Cost, Usage
from trialkit.values.json_data import Json, read_count

_LIST_KEYS = ("data", "traces")
"""The keys under which a page of results has its records."""
_TRACE_KEYS = {"observations", "projectId", "sessionId", "userId", "htmlPath", "bookmarked"}
_SPAN_KINDS = {"GENERATION": "model", "EMBEDDING": "model", "TOOL": "tool", "RETRIEVER": "retriever"}


class LangfuseImporter:
    """Reads any mixture of traces, observations and scores, in any order."""

    name = "langfuse"
    description = "a Langfuse export"
    extensions: tuple[str, ...] = (".json", ".jsonl")

    def matches(self, source: ImportSource) -> bool:
        paths = find_key_paths(source)
        for prefix in ("", "trace.", "data.item.", "traces.item.", "data.item.trace.", "traces.item.trace."):
            keys = {_to_camel_case(path.removeprefix(prefix)) for path in paths if path.startswith(prefix)}
            is_observation = {"id", "traceId", "startTime", "type"} <= keys
            is_trace = {"id", "timestamp"} <= keys and bool(keys & _TRACE_KEYS) and not keys & {"messages", "score"}
            if is_observation or (is_trace and bool(keys & {"input", "observations", "projectId"})):
                return True
        return {"trace.id", "observations"} <= paths

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        groups = group_by_trace(self._read_records(source))
        add_traces((self._read_trace(source, trace_id, records) for trace_id, records in groups), builder)

    def _read_records(self, source: ImportSource) -> Iterator[tuple[str, Json]]:
        for location, record in read_records(source, _LIST_KEYS):
            with report_malformed_data(location, self.description):
                yield from _split_record(record)

    def _read_trace(self, source: ImportSource, trace_id: str, records: list[Json]) -> Trace:
        trace = Trace(trace_id, spans=[])
        observations: dict[str, Json] = {}
        scores: dict[str | int, Feedback] = {}
        with report_malformed_data(f"{source.path}, trace {trace_id}", self.description):
            for record in records:
                if "startTime" in record:
                    # A download has each observation twice, and only one copy has its input and output.
                    observation = observations.setdefault(record["id"], {})
                    observation.update({key: value for key, value in record.items() if value is not None})
                elif _is_score(record):
                    scores[record.get("id") or len(scores)] = _read_score(record)
                else:
                    _read_trace_record(record, trace)
            trace.spans = [_read_observation(observation) for observation in observations.values()]
        trace.feedback = list(scores.values())
        return trace


def _split_record(record: Json, trace_id: str = "") -> Iterator[tuple[str, Json]]:
    """Yield each trace, observation and score in a record, with the id of its trace."""
    for key in _LIST_KEYS:
        if isinstance(record.get(key), list):
            for item in record[key]:
                yield from _split_record(item)
            return

    # Exports to blob storage spell their keys in snake case.
    record = {_to_camel_case(key): value for key, value in record.items()}
    children = [*(record.pop("observations", None) or ()), *(record.pop("scores", None) or ())]
    if "trace" in record:
        trace_id = record["trace"]["id"]
        children.append(record["trace"])
    else:
        trace_id = record.get("traceId") or trace_id or record["id"]
        yield str(trace_id), record
    for child in children:
        if isinstance(child, dict):  # A list of traces has only the ids of their observations and scores.
            yield from _split_record(child, trace_id)


@lru_cache(maxsize=1024)
def _to_camel_case(key: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), key)


def _is_score(record: Json) -> bool:
    return "value" in record or "stringValue" in record


def _read_trace_record(record: Json, trace: Trace) -> None:
    trace.input = decode_json_text(record.get("input"))
    trace.output = decode_json_text(record.get("output"))
    trace.start = parse_timestamp(record.get("timestamp"))
    trace.metadata = {
        "user_id": record.get("userId"),
        "session_id": record.get("sessionId"),
        "tags": record.get("tags"),
    }


def _read_score(record: Json) -> Feedback:
    value = record.get("value")
    if value is None or record.get("dataType") == "CATEGORICAL":  # A category's number is only its position.
        value = record.get("stringValue") or value
    if not record.get("name"):
        raise ValueError("one of its scores has no name")
    return Feedback(record["name"], value, record.get("comment") or "", is_automatic=record.get("source") == "EVAL")


def _read_observation(record: Json) -> TraceSpan:
    observation_type = str(record.get("type") or "SPAN").strip().upper()
    span = TraceSpan(
        id=record["id"],
        parent_id=record.get("parentObservationId"),
        name=record.get("name") or observation_type.lower(),
        kind=_SPAN_KINDS.get(observation_type, "step"),
        start=parse_timestamp(record["startTime"]),
        end=parse_timestamp(record.get("endTime")) or None,
        input=decode_json_text(record.get("input")),
        output=decode_json_text(record.get("output")),
    )
    if record.get("level") == "ERROR":
        span.error = record.get("statusMessage") or "the observation has the level ERROR"
    if observation_type == "EMBEDDING":
        span.attributes["gen_ai.operation.name"] = "embeddings"
    if span.kind == "model":
        model = record.get("model") or record.get("providedModelName") or ""
        span.call = ModelCallInfo(model, usage=_read_usage(record), cost=_read_cost(record), tool_calls_known=False)
    else:
        unwrap_tool_span(span)
    return span


def _read_usage(record: Json) -> Usage:
    counts = decode_json_text(record.get("usageDetails")) or record.get("usage") or {}

    def add_up(*words: str) -> int:
        names = [name for name in counts if any(word in name for word in words) and "Cost" not in name]
        return sum(read_count(counts, name) for name in names)

    input_tokens = read_count(counts, "input")
    output_tokens = read_count(counts, "output")
    # Langfuse usually counts cached and reasoning tokens apart from "input" and "output". The total shows if it did.
    if input_tokens + output_tokens != read_count(counts, "total") or not input_tokens:
        input_tokens = add_up("input", "prompt_tokens", "promptTokens") or read_count(record, "promptTokens")
        output_tokens = add_up("output", "completion_tokens", "completionTokens") or read_count(
            record, "completionTokens"
        )
    return Usage(
        calls=1,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=add_up("cache_read", "cached"),
        cache_write_tokens=add_up("cache_creation", "cache_write"),
        reasoning_tokens=add_up("reasoning"),
    )


def _read_cost(record: Json) -> Cost:
    details = decode_json_text(record.get("costDetails")) or {}
    usd = details.get("total") or record.get("totalCost") or record.get("calculatedTotalCost")
    # Langfuse gives 0 for a model whose price it does not know.
    return make_cost(float(usd) if usd else None)

"""Importing OpenTelemetry traces in OTLP, as JSON or as protobuf."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from itertools import product
from typing import Any

from trialkit.formats.importers.protocol import report_malformed_data
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.traces.json_stream import find_key_paths, read_records
from trialkit.formats.importers.traces.otlp_conventions import read_trace
from trialkit.formats.importers.traces.otlp_protobuf import is_protobuf, read_protobuf_spans
from trialkit.formats.importers.traces.own_export import add_exported_trial, is_exported_trial
from trialkit.formats.importers.traces.spool import group_by_trace
from trialkit.formats.importers.traces.trace import Trace
from trialkit.formats.importers.traces.trials import add_traces
from trialkit.values.json_data import Json

# The second name in each of these is from older versions of OTLP, which Grafana Tempo still writes.
_RESOURCE_KEYS = ("resourceSpans", "batches", "trace.resourceSpans")
_SCOPE_KEYS = ("scopeSpans", "instrumentationLibrarySpans")
_SPAN_LIST_PATHS = [f"{resource}.item.{scope}.item.spans" for resource, scope in product(_RESOURCE_KEYS, _SCOPE_KEYS)]
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_HEX_ID = re.compile(r"[0-9a-fA-F]*")


class OtlpImporter:
    """Reads export requests, whose spans may be in any order."""

    name = "otlp"
    description = "OpenTelemetry traces in OTLP"
    extensions: tuple[str, ...] = (".json", ".jsonl", ".pb")

    def matches(self, source: ImportSource) -> bool:
        paths = find_key_paths(source)
        return "resourceSpans" in paths or not paths.isdisjoint(_SPAN_LIST_PATHS) or is_protobuf(source)

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        add_traces(self._read_traces(source, builder), builder)

    def _read_traces(self, source: ImportSource, builder: RunBuilder) -> Iterator[Trace]:
        """Yield the traces of other programs. One that trialkit exported is already a trial, and is added as such."""
        for trace_id, spans in group_by_trace(self._read_spans(source)):
            with report_malformed_data(f"{source.path}, trace {trace_id}", self.description):
                if is_exported_trial(spans):
                    add_exported_trial(trace_id, spans, builder)
                else:
                    yield read_trace(trace_id, spans)

    def _read_spans(self, source: ImportSource) -> Iterator[tuple[str, Json]]:
        records = read_protobuf_spans(source) if is_protobuf(source) else read_records(source, _SPAN_LIST_PATHS)
        for location, record in records:
            with report_malformed_data(location, self.description):
                for span in _list_spans(record):
                    yield _decode_id(span["traceId"]), _decode_span(span)


def _list_spans(record: Json) -> Iterator[Json]:
    """Yield the spans of a record, which is either an export request or a single span."""
    if "spanId" in record:
        yield record
        return
    # A collector's file may also hold the other signals.
    if not record or "resourceMetrics" in record or "resourceLogs" in record:
        return
    request = record.get("trace", record)
    for resource in request["batches"] if "batches" in request else request["resourceSpans"]:
        for scope_key in _SCOPE_KEYS:
            for scope in resource.get(scope_key) or ():
                yield from scope.get("spans") or ()


def _decode_span(span: Json) -> Json:
    """Return a span as plain data, with its ids in hexadecimal, its times in seconds and its attributes as dicts."""
    events = [
        {"name": event.get("name"), "attributes": _decode_attributes(event.get("attributes"))}
        for event in span.get("events") or ()
    ]
    status = span.get("status") or {}
    error = None
    if status.get("code") in _ERROR_CODES:
        exception_messages = (event["attributes"].get("exception.message") for event in events)
        error = status.get("message") or next(filter(None, exception_messages), "the span's status is an error")
    return {
        "id": _decode_id(span["spanId"]),
        "parent_id": _decode_id(span.get("parentSpanId") or "") or None,
        "name": span.get("name") or "span",
        "start": int(span.get("startTimeUnixNano") or 0) / 1e9,
        "end": int(span.get("endTimeUnixNano") or 0) / 1e9 or None,
        "attributes": _decode_attributes(span.get("attributes")),
        "events": events,
        "error": error,
    }


def _decode_id(text: str) -> str:
    """OTLP's JSON has ids in hexadecimal, but protobuf's own JSON has base64, which for an id ends in "="."""
    if text.endswith("="):
        # Both alphabets are allowed, and the decoder takes only one.
        return urlsafe_b64decode(text.replace("+", "-").replace("/", "_")).hex()
    return text.lower() if _HEX_ID.fullmatch(text) else text


def _decode_attributes(attributes: list[Json] | None) -> Json:
    return {attribute["key"]: _decode_value(attribute.get("value")) for attribute in attributes or ()}


def _decode_value(value: Json | None) -> Any:
    """Decode an `AnyValue`: an object whose one key names the type."""
    if not value:
        return None
    if "intValue" in value:
        return int(value["intValue"])
    if "arrayValue" in value:
        return [_decode_value(item) for item in value["arrayValue"].get("values") or ()]
    if "kvlistValue" in value:
        return _decode_attributes(value["kvlistValue"].get("values"))
    return next(iter(value.values()))

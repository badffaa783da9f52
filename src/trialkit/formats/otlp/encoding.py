"""Encoding trials as OTLP JSON. Each trial is one trace, whose root span stands for the trial itself."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any

import msgspec

from trialkit.records.cases import Case
from trialkit.records.scores import Grade
from trialkit.records.spans import ModelCallInfo, Span
from trialkit.records.trials import GradedTrial
from trialkit.tracing.conventions import TOKENS
from trialkit.values.jsonable import to_text

Json = dict[str, Any]

BATCH_BYTES = 1_000_000
"""A request is closed once its spans reach this size."""

# These numbers are fixed by the OTLP specification.
_SPAN_KIND_INTERNAL = 1
_SPAN_KIND_CLIENT = 3
_STATUS_OK = 1
_STATUS_ERROR = 2
_TRACE_ID_BYTES = 16
_SPAN_ID_BYTES = 8

_TOKEN_ATTRIBUTE_PREFIXES = ("gen_ai.usage.", "llm.token_")
_JSON_TYPE = "application/json"
_SCORE_LABELS = {True: "pass", False: "fail", None: None}


def encode_requests(run_id: str, spans: Iterable[Json]) -> Iterator[bytes]:
    """Group encoded spans into the bodies of export requests. There is always at least one request."""
    batch: list[msgspec.Raw] = []
    batch_bytes = 0
    for span in spans:
        if batch_bytes >= BATCH_BYTES:
            yield _encode_request(run_id, batch)
            batch = []
            batch_bytes = 0
        encoded = msgspec.json.encode(span)
        batch.append(msgspec.Raw(encoded))
        batch_bytes += len(encoded)
    yield _encode_request(run_id, batch)


def _encode_request(run_id: str, spans: list[msgspec.Raw]) -> bytes:
    resource = {"attributes": _encode_attributes({"service.name": "trialkit", "trialkit.run": run_id})}
    scope_spans = [{"scope": {"name": "trialkit"}, "spans": spans}]
    return msgspec.json.encode({"resourceSpans": [{"resource": resource, "scopeSpans": scope_spans}]})


def encode_trace(run_id: str, case: Case, result: GradedTrial) -> Iterator[Json]:
    """Yield the spans of one trial. Their ids are derived from the trial's, so a second export gives the same ids."""
    trial = result.trial
    trace_id = _derive_id(_TRACE_ID_BYTES, run_id, trial.id)

    # The root span must enclose all the others.
    start = trial.started
    end = trial.started + trial.duration
    for span in trial.spans:
        start = min(start, span.start)
        end = max(end, span.start + (span.duration or 0))

    yield {
        "traceId": trace_id,
        # A top-level span has None as its parent, so deriving the root's id from None makes it their parent.
        "spanId": _derive_id(_SPAN_ID_BYTES, trace_id, None),
        "name": trial.eval,
        "kind": _SPAN_KIND_INTERNAL,
        "startTimeUnixNano": _encode_time(start),
        "endTimeUnixNano": _encode_time(end),
        "attributes": _encode_attributes(_describe_trial(case, result)),
        "events": list(_encode_events(result, end)),
        "status": _encode_trial_status(result),
    }
    for span in trial.spans:
        yield _encode_span(span, trace_id, end)


def _encode_trial_status(result: GradedTrial) -> Json:
    error = str(result.error or "")
    if error:
        return {"code": _STATUS_ERROR, "message": error}
    if result.status == "passed":
        return {"code": _STATUS_OK}
    return {}


def _encode_span(span: Span, trace_id: str, trial_end: float) -> Json:
    # A span with no duration was still open when its trial ended.
    end = trial_end if span.duration is None else span.start + span.duration
    status: Json = {}
    if span.error is not None:
        status = {"code": _STATUS_ERROR, "message": span.error}
    return {
        "traceId": trace_id,
        "spanId": _derive_id(_SPAN_ID_BYTES, trace_id, span.id),
        "parentSpanId": _derive_id(_SPAN_ID_BYTES, trace_id, span.parent),
        "name": span.name,
        "kind": _SPAN_KIND_CLIENT if span.kind in ("model", "http") else _SPAN_KIND_INTERNAL,
        "startTimeUnixNano": _encode_time(span.start),
        "endTimeUnixNano": _encode_time(end),
        "attributes": _encode_attributes(_describe_span(span)),
        "status": status,
    }


def _encode_events(result: GradedTrial, trial_end: float) -> Iterator[Json]:
    """Yield an event for each log message and each grade of a trial."""
    for log in result.trial.logs:
        yield _encode_event(log.kind, log.time, log.data | {"message": log.text})
    for measure, grade in result.effective_grades.items():
        yield _encode_event("gen_ai.evaluation.result", trial_end, _describe_grade(measure, grade))


def _encode_event(name: str, time: float, attributes: Json) -> Json:
    return {"name": name, "timeUnixNano": _encode_time(time), "attributes": _encode_attributes(attributes)}


def _describe_trial(case: Case, result: GradedTrial) -> Json:
    """Return the attributes of a trial's root span."""
    trial = result.trial
    attributes: Json = {
        "trialkit.trial": trial.id,
        "trialkit.eval": trial.eval,
        "trialkit.case": trial.case,
        "trialkit.repeat": trial.repeat,
        "trialkit.purpose": trial.purpose,
        "output.value": _to_optional_text(trial.output),
    }
    if not isinstance(trial.output, str | None):
        attributes["output.mime_type"] = _JSON_TYPE
    if case.fields:
        attributes["input.value"] = to_text(case.fields)
        attributes["input.mime_type"] = _JSON_TYPE
    for axis, label in trial.variant.items():
        attributes[f"trialkit.variant.{axis}"] = label
    for name, metric in trial.metrics.items():
        attributes[f"trialkit.metric.{name}"] = metric.value
    for name, output in trial.outputs.items():
        attributes[f"trialkit.output.{name}"] = output.value
    attributes["trialkit.status"] = result.status
    return attributes


def _describe_grade(measure: str, grade: Grade) -> Json:
    """Return the attributes of a grade's event."""
    return {
        "gen_ai.evaluation.name": measure,
        "gen_ai.evaluation.score.value": grade.value,
        "gen_ai.evaluation.score.label": _SCORE_LABELS[grade.passed],
        "gen_ai.evaluation.explanation": grade.reason or None,
        "error.type": grade.error.type if grade.error else None,
    }


def _describe_span(span: Span) -> Json:
    """Return a span's attributes: those that the app recorded, overridden by trialkit's."""
    metadata = {"trialkit.kind": span.kind, "trialkit.purpose": span.purpose, "trialkit.attempt": span.attempt}
    content = {"input.value": _to_optional_text(span.input), "output.value": _to_optional_text(span.output)}
    if span.call:
        return {"gen_ai.operation.name": "chat"} | span.attributes | metadata | content | _describe_call(span.call)

    if span.kind == "tool":
        metadata["gen_ai.operation.name"] = "execute_tool"
        metadata["gen_ai.tool.name"] = span.name
    # The app's own span around a captured call repeats the call's tokens, which a backend would then count twice.
    recorded = {key: value for key, value in span.attributes.items() if not key.startswith(_TOKEN_ATTRIBUTE_PREFIXES)}
    return recorded | metadata | content


def _describe_call(call: ModelCallInfo) -> Json:
    """Return the attributes that only a model call has."""
    attributes: Json = {
        "gen_ai.request.model": call.model,
        "gen_ai.provider.name": call.provider or None,
        "gen_ai.response.finish_reasons": [call.finish_reason] if call.finish_reason else None,
        "trialkit.cached": call.cached,
        "trialkit.cost.usd": call.spend.cost.usd,
    }
    for usage_field, attribute_names in TOKENS.items():
        attributes[attribute_names[0]] = getattr(call.usage, usage_field)
    return attributes


def _encode_attributes(attributes: Json) -> list[Json]:
    """Encode attributes as OTLP's list of keys and values. Those that are None are left out."""
    return [{"key": key, "value": _encode_value(value)} for key, value in attributes.items() if value is not None]


def _encode_value(value: Any) -> Json:
    """Encode one value. Many backends accept only scalars and lists of one type, so anything else becomes JSON text."""
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        item_types = {type(item) for item in value}
        if item_types in ({str}, {int}, {float}, {bool}):
            return {"arrayValue": {"values": [_encode_value(item) for item in value]}}
    return {"stringValue": to_text(value)}


def _encode_time(seconds: float) -> str:
    """Return nanoseconds since the epoch. They are rounded to microseconds, which is about all that a float holds."""
    microseconds = max(0, round(seconds * 1e6))
    return str(microseconds * 1000)


def _to_optional_text(value: Any) -> str | None:
    return None if value is None else to_text(value)


def _derive_id(size: int, *parts: object) -> str:
    return blake2b(msgspec.json.encode(parts), digest_size=size).hexdigest()

"""Trials as OpenTelemetry traces, in OTLP's JSON encoding."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from trialkit.core.errors import UsageError
from trialkit.core.spans import Call, Span
from trialkit.core.text import clip, counted, inert
from trialkit.core.trials import Result, Trial
from trialkit.core.values import text_of
from trialkit.tracing.conventions import TOKENS

if TYPE_CHECKING:
    from aiohttp import ClientSession

BATCH_BYTES = 1_000_000
TRIES = 4
_TIMEOUT = 30
_LONGEST_WAIT = 30
_RETRIED = (429, 502, 503, 504)
_INTERNAL, _CLIENT = 1, 3
_OK, _ERROR = 1, 2

Json = dict[str, Any]


def export_otlp(run: str, results: Iterable[Result], to: str | Path, headers: Mapping[str, str] | None = None) -> int:
    """Write a trace for each trial that began, and return how many. `to` is a file or an OTLP/HTTP endpoint's URL.

    A file has one request on each line, as the OpenTelemetry file exporter writes them. Raises UsageError.
    """
    count = 0

    def spans() -> Iterator[Json]:
        nonlocal count
        for result in results:
            if result.trial.started or result.trial.ended != "cancelled":
                count += 1
                yield from _trace(run, result)

    if isinstance(to, str) and to.lower().startswith(("http://", "https://")):
        asyncio.run(_post_all(to, _requests(run, spans()), headers or {}))
    else:
        try:
            with Path(to).open("wb") as file:
                file.writelines(body + b"\n" for body in _requests(run, spans()))
        except OSError as error:
            raise UsageError(f"cannot write {to}: {error.strerror}") from None
    return count


def _requests(run: str, spans: Iterable[Json]) -> Iterator[bytes]:
    def request() -> bytes:
        resource = {"attributes": _attributes({"service.name": "trialkit", "trialkit.run": run})}
        scopes = [{"scope": {"name": "trialkit"}, "spans": batch}]
        return msgspec.json.encode({"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]})

    batch: list[msgspec.Raw] = []
    size = 0
    for span in spans:
        if size >= BATCH_BYTES:
            yield request()
            batch, size = [], 0
        batch.append(msgspec.Raw(msgspec.json.encode(span)))
        size += len(batch[-1])
    yield request()


def _trace(run: str, result: Result) -> Iterator[Json]:
    """Ids follow from the trial's, so that exporting twice gives the same traces."""
    trial = result.trial
    ends = [span.start + (span.duration or 0) for span in trial.spans]
    end = max([trial.started + trial.duration, *ends])
    trace = _id(16, run, trial.id)
    error = str(result.error or "")
    yield {
        "traceId": trace,
        "spanId": _id(8, trace, None),
        "name": trial.eval,
        "kind": _INTERNAL,
        "startTimeUnixNano": _nanoseconds(min([trial.started, *(span.start for span in trial.spans)])),
        "endTimeUnixNano": _nanoseconds(end),
        "attributes": _attributes(_trial_attributes(trial) | {"trialkit.status": result.status}),
        "events": list(_events(result, end)),
        "status": {"code": _ERROR, "message": error} if error else {"code": _OK} if result.status == "passed" else {},
    }
    for span in trial.spans:
        yield {
            "traceId": trace,
            "spanId": _id(8, trace, span.id),
            "parentSpanId": _id(8, trace, span.parent),
            "name": span.name,
            "kind": _CLIENT if span.kind in ("model", "http") else _INTERNAL,
            "startTimeUnixNano": _nanoseconds(span.start),
            "endTimeUnixNano": _nanoseconds(end if span.duration is None else span.start + span.duration),
            "attributes": _attributes(_span_attributes(span)),
            "status": {} if span.error is None else {"code": _ERROR, "message": span.error},
        }


def _trial_attributes(trial: Trial) -> Json:
    return {
        "trialkit.trial": trial.id,
        "trialkit.eval": trial.eval,
        "trialkit.case": trial.case,
        "trialkit.repeat": trial.repeat,
        "trialkit.purpose": trial.purpose,
        "output.value": _text(trial.output),
        **{f"trialkit.variant.{axis}": label for axis, label in trial.variant.items()},
        **{f"trialkit.metric.{name}": metric.value for name, metric in trial.metrics.items()},
        **{f"trialkit.output.{name}": output.value for name, output in trial.outputs.items()},
    }


def _events(result: Result, end: float) -> Iterator[Json]:
    for log in result.trial.logs:
        attributes = _attributes(log.data | {"message": log.text})
        yield {"name": log.kind, "timeUnixNano": _nanoseconds(log.time), "attributes": attributes}
    for measure, grade in result.standing.items():
        attributes = _attributes(
            {
                "gen_ai.evaluation.name": measure,
                "gen_ai.evaluation.score.value": grade.value,
                "gen_ai.evaluation.score.label": {True: "pass", False: "fail", None: None}[grade.passed],
                "gen_ai.evaluation.explanation": grade.reason or None,
                "error.type": grade.error and grade.error.type,
            }
        )
        yield {"name": "gen_ai.evaluation.result", "timeUnixNano": _nanoseconds(end), "attributes": attributes}


def _span_attributes(span: Span) -> Json:
    ours = {"trialkit.kind": span.kind, "trialkit.purpose": span.purpose, "trialkit.attempt": span.attempt}
    content = {"input.value": _text(span.input), "output.value": _text(span.output)}
    if span.call:
        return {"gen_ai.operation.name": "chat"} | span.attributes | ours | content | _call_attributes(span.call)
    if span.kind == "tool":
        ours |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": span.name}
    # The app's own span around a captured call repeats its tokens, which a backend would then count twice.
    once = {key: value for key, value in span.attributes.items() if not key.startswith(("gen_ai.usage.", "llm.token_"))}
    return once | ours | content


def _call_attributes(call: Call) -> Json:
    return {
        "gen_ai.request.model": call.model,
        "gen_ai.provider.name": call.provider or None,
        "gen_ai.response.finish_reasons": [call.finish_reason] if call.finish_reason else None,
        "trialkit.cached": call.cached,
        "trialkit.cost.usd": call.spend.cost.usd,
        **{names[0]: getattr(call.usage, field) for field, names in TOKENS.items()},
    }


def _attributes(values: Json) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in values.items() if value is not None]


def _value(value: Any) -> Json:
    """Many backends take only scalars and lists of one type, so the rest is JSON text."""
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list) and {type(item) for item in value} in ({str}, {int}, {float}, {bool}):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {"stringValue": text_of(value)}


def _text(value: Any) -> str | None:
    return None if value is None else text_of(value)


def _id(size: int, *parts: object) -> str:
    return blake2b(msgspec.json.encode(parts), digest_size=size).hexdigest()


def _nanoseconds(seconds: float) -> str:
    return str(max(0, round(seconds * 1e6)) * 1000)


async def _post_all(url: str, bodies: Iterable[bytes], headers: Mapping[str, str]) -> None:
    import aiohttp

    host = "the endpoint"  # The URL itself may hold a key, so no message repeats it.
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        target = parts._replace(path=parts.path if parts.path.strip("/") else "/v1/traces").geturl()
        sent = {"Content-Type": "application/json", **headers}
        async with aiohttp.ClientSession(headers=sent, timeout=aiohttp.ClientTimeout(_TIMEOUT)) as session:
            for body in bodies:
                if problem := await _post(session, target, body):
                    raise UsageError(f"{host} did not take the traces: {clip(inert(problem), 300)}")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise UsageError(f"cannot send traces to {host}: {cause}") from None


async def _post(session: "ClientSession", url: str, body: bytes) -> str:
    """What went wrong, if anything. A reply of 200 can still refuse some spans."""
    for tried in range(1, TRIES + 1):
        async with session.post(url, data=body, allow_redirects=False) as reply:
            text, wait = await reply.text(errors="replace"), reply.headers.get("Retry-After", "")
        if reply.status not in _RETRIED or tried == TRIES:
            break
        await asyncio.sleep(min(int(wait), _LONGEST_WAIT) if wait.isdecimal() else 2**tried / 4)
    if not 200 <= reply.status < 300:
        return f"status {reply.status}. {text}"
    with suppress(ValueError, LookupError, TypeError):
        partial = msgspec.json.decode(text)["partialSuccess"]
        if refused := int(partial["rejectedSpans"]):
            return f"it refused {counted(refused, 'span')}. {partial.get('errorMessage', '')}"
    return ""

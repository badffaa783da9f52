"""An Inspect AI log, as `.eval` (a ZIP archive with a member for each sample) or `.json`."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

from msgspec.structs import replace

from trialkit.core.scores import Grade
from trialkit.core.spans import Call, Purpose, Span, ToolCall
from trialkit.core.text import clip
from trialkit.core.trials import Result, Trial
from trialkit.core.usage import Cost, Usage
from trialkit.core.values import text_of
from trialkit.formats.bundles import MAX_ITEM
from trialkit.formats.importing.gathering import MAX_REPEATS, Gathering, Json, failure, seconds
from trialkit.models.wires.shapes import count, loads, shown

HEADERS = ("header.json", "_journal/start.json")
"""A log whose process was killed has only the second."""

_ZSTANDARD = 93
_VALUES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_STOPS = {"max_tokens": "length", "model_length": "length"}


def is_inspect(document: Json) -> bool:
    return isinstance(document.get("eval"), dict) and "task" in document["eval"]


def read_archive(archive: zipfile.ZipFile, into: Gathering) -> None:
    """One sample is in memory at a time. A sample that was tried again is there twice, and the last one counts."""
    names = dict.fromkeys(archive.namelist())
    header = _member(archive, next(name for name in HEADERS if name in names))
    order = {f"samples/{id}": at for at, id in enumerate(_planned(header))}
    members = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    members.sort(key=lambda name: (order.get(name.rpartition("_epoch_")[0], len(order)), name))
    _read(header, (_member(archive, name) for name in members), into)


def read_document(log: Json, into: Gathering) -> None:
    order = {id: at for at, id in enumerate(_planned(log))}
    _read(log, sorted(log.get("samples") or (), key=lambda sample: order.get(str(sample["id"]), len(order))), into)


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    import zstandard

    member = archive.getinfo(name)
    if member.file_size > MAX_ITEM:
        raise ValueError(f"{name} is over {MAX_ITEM:,} bytes")
    try:
        if member.compress_type != _ZSTANDARD:
            content = archive.read(member)
        else:  # zipfile knows this method only from Python 3.14, so it is asked for the packed bytes.
            packed: Any = copy(member)
            packed.compress_type, packed.file_size, packed.CRC = zipfile.ZIP_STORED, member.compress_size, None
            with zstandard.ZstdDecompressor().stream_reader(archive.open(packed), read_across_frames=True) as stream:
                content = stream.read(member.file_size)
    except (zstandard.ZstdError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
        content = b""
    if zlib.crc32(content) != member.CRC or (document := loads(content)) is None:
        raise ValueError(f"{name} is damaged")
    return document


def _planned(header: Json) -> list[str]:
    return [str(id) for id in header["eval"]["dataset"].get("sample_ids") or ()]


def _read(header: Json, samples: Iterable[Json], into: Gathering) -> None:
    spec, done = header["eval"], set()
    blank = Trial("", spec["task"], "", {"model": spec["model"]})
    for sample in samples:
        trial = _trial(replace(blank, case=str(sample["id"]), repeat=sample["epoch"] - 1), sample)
        known = {name: sample[name] for name in ("input", "target", "choices") if sample.get(name)}
        into.add(Result(trial, tuple(_grades(sample, into))), (sample.get("metadata") or {}) | known)
        done.add((trial.case, trial.repeat))
    if header.get("status") != "success":
        into.warn(f'the log\'s status is "{header.get("status", "started")}": samples that it lacks count as cancelled')
        for case in _planned(header):
            for repeat in range(min(spec["config"].get("epochs") or 1, MAX_REPEATS + 1)):
                if (case, repeat) not in done:
                    into.add(Result(replace(blank, case=case, repeat=repeat)), {})
    if (reducers := spec["config"].get("epochs_reducer") or ["mean"]) != ["mean"]:
        into.warn(f"Inspect reduced the epochs by {', '.join(reducers)}. Here they are repeats, and are averaged.")


def _trial(trial: Trial, sample: Json) -> Trial:
    error, output = sample.get("error"), sample.get("output") or {}
    if error and error["message"].startswith("CancelledError"):
        return trial
    return replace(
        trial,
        ended="errored" if error else "returned",
        output=None if error else output.get("completion") or _text(_reply(output)),
        error=failure(error["message"], error.get("traceback", "")) if error else None,
        started=seconds(sample.get("started_at")),
        duration=sample.get("working_time") or sample.get("total_time") or 0.0,
        spans=tuple(_spans(sample)),
    )


def _grades(sample: Json, into: Gathering) -> Iterator[Grade]:
    scores = sample.get("scores") or {}
    taken = set(scores)
    for scorer, score in scores.items():
        value = score["value"]
        parts = dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else None
        for key, part in (parts or {None: value}).items():
            name = scorer if key is None else f"{scorer}.{key}" if key in taken or isinstance(key, int) else key
            taken.add(name)
            if (number := _number(part)) is None and part not in (None, "NaN"):
                into.warn(f'"{name}" has values that are not grades. They count as missing, where Inspect counts 0.')
            said = f"it was {clip(text_of(part), 80)}" if number is None else score.get("explanation") or ""
            grade = into.grade(name, number, said)
            yield replace(grade, passed=False) if part == "P" else grade


def _number(value: Any) -> float | None:
    if isinstance(value, str) and (known := _VALUES.get(value, _WORDS.get(value.lower()))) is not None:
        return known
    with suppress(ValueError, TypeError):
        return float(value) if math.isfinite(float(value)) else None
    return None


def _spans(sample: Json) -> Iterator[Span]:
    attachments = sample.get("attachments") or {}
    purpose: Purpose = "system"
    pool = [_shown(each) for each in _resolved((sample.get("events_data") or {}).get("messages") or [], attachments)]
    for id, event in enumerate(sample.get("events") or (), 1):
        if event["event"] in ("span_begin", "step") and event.get("type") in ("scorer", "scorers"):
            purpose = "judge"
        if event["event"] not in ("model", "tool"):
            continue
        event, start = _resolved(event | {"call": None}, attachments), seconds(event["timestamp"])
        span = Span(id, "", event["event"], None, purpose, start=start, duration=event.get("working_time") or 0.0)
        if event["event"] == "model":
            pooled = [message for first, last in event.get("input_refs") or () for message in pool[first:last]]
            sent, call = pooled or [_shown(message) for message in event["input"]], _call(event)
            text = _text(_reply(event["output"]))
            yield replace(span, name=call.model, input=sent, output=text, call=call, error=event.get("error"))
        else:
            span = replace(span, name=event["function"], input=event["arguments"], output=event.get("result"))
            error = (event.get("error") or {}).get("message")
            yield replace(span, attributes={"tool_call_id": event["id"]}, error=error)


def _resolved(data: Any, attachments: Json) -> Any:
    """Long texts in events are kept once, apart."""
    if isinstance(data, dict):
        return {key: _resolved(value, attachments) for key, value in data.items()}
    if isinstance(data, list):
        return [_resolved(item, attachments) for item in data]
    is_link = isinstance(data, str) and data.startswith("attachment://")
    return attachments.get(data.removeprefix("attachment://"), data) if is_link else data


def _call(event: Json) -> Call:
    output = event["output"]
    used = output.get("usage") or {}
    read, written = count(used, "input_tokens_cache_read"), count(used, "input_tokens_cache_write")
    tokens = count(used, "input_tokens") + read + written, count(used, "output_tokens")
    stop = next((choice.get("stop_reason", "") for choice in output.get("choices") or ()), "")
    provider, _, model = event["model"].partition("/")
    return Call(
        model or provider,
        provider,
        Usage(int(not event.get("error")), 0, *tokens, read, written, count(used, "reasoning_tokens")),
        Cost() if used.get("total_cost") is None else Cost(used["total_cost"], "estimated"),
        cached=event.get("cache") == "read",
        tool_calls=_tool_calls(_reply(output)),
        finish_reason=_STOPS.get(stop, stop),
    )


def _reply(output: Json) -> Json:
    return next((choice["message"] for choice in output.get("choices") or ()), {})


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _tool_calls(message: Json) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(call["function"], call["arguments"], call["id"]) for call in message.get("tool_calls") or ())


def _shown(message: Json) -> Json:
    answers = message.get("tool_call_id") if message["role"] == "tool" else None
    return shown(message["role"], _text(message), _tool_calls(message), answers)

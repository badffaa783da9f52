"""Importing LangSmith's runs. A run is LangSmith's word for a span.

A run is either one record, or a `post` record with its inputs and a `patch` record with its outputs.
"""

from collections.abc import Iterator
from typing import Any

from trialkit.formats.importers.conversions import make_cost, parse_timestamp
from trialkit.formats.importers.protocol import report_malformed_data
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.traces.json_stream import find_key_paths, read_records
from trialkit.formats.importers.traces.langchain_tools import unwrap_tool_span
from trialkit.formats.importers.traces.messages import decode_json_text
from trialkit.formats.importers.traces.spool import group_by_trace
from trialkit.formats.importers.traces.token_usage import read_usage
from trialkit.formats.importers.traces.trace import Feedback, Trace, TraceSpan
from trialkit.formats.importers.traces.trials import add_traces
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json

_SPAN_KINDS = {"llm": "model", "embedding": "model", "tool": "tool", "retriever": "retriever"}
_USAGE_PATHS = (
    ("outputs", "usage_metadata"),
    ("outputs", "generations", 0, 0, "message", "kwargs", "usage_metadata"),
    ("extra", "metadata", "usage_metadata"),
    ("outputs", "llm_output", "token_usage"),
    ("outputs", "usage"),
    (),
)
"""Where a run may have its token counts. Last comes the run itself, to which LangSmith's server adds them."""


class LangSmithImporter:
    """Reads runs in any order, and feedback records among them."""

    name = "langsmith"
    description = "a LangSmith export"
    extensions: tuple[str, ...] = (".json", ".jsonl")

    def matches(self, source: ImportSource) -> bool:
        paths = find_key_paths(source)
        return "runs.item.run_type" in paths or ("id" in paths and bool(paths & {"run_type", "dotted_order"}))

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        groups = group_by_trace(self._read_records(source))
        add_traces((self._read_trace(source, trace_id, records) for trace_id, records in groups), builder)

    def _read_records(self, source: ImportSource) -> Iterator[tuple[str, Json]]:
        for location, record in read_records(source, ["runs"]):
            with report_malformed_data(location, self.description):
                for run in record.get("runs", [record]):
                    yield from _flatten_run(run, _find_trace_id(run))

    def _read_trace(self, source: ImportSource, trace_id: str, records: list[Json]) -> Trace:
        with report_malformed_data(f"{source.path}, trace {trace_id}", self.description):
            return _read_trace(trace_id, records)


def _find_trace_id(run: Json) -> str:
    if run.get("trace_id"):
        return str(run["trace_id"])
    if run.get("dotted_order"):  # Each segment is a time, the letter Z and a run's id. The first is the root's.
        return str(run["dotted_order"]).partition(".")[0].partition("Z")[2]
    if run.get("parent_run_id"):
        raise KeyError("trace_id")
    return str(run.get("run_id") or run["id"])


def _flatten_run(run: Json, trace_id: str) -> Iterator[tuple[str, Json]]:
    children = run.pop("child_runs", None) or ()
    yield trace_id, run
    for child in children:
        yield from _flatten_run(child | {"parent_run_id": run["id"]}, trace_id)


def _read_trace(trace_id: str, records: list[Json]) -> Trace:
    runs: dict[str, Json] = {}
    feedback = []
    for record in records:
        if "key" in record:
            feedback.append(_read_feedback(record))
        else:
            run = runs.setdefault(record.get("id") or record["run_id"], {})
            run.update({key: value for key, value in record.items() if value not in (None, {})})

    trace = Trace(trace_id, [_read_run(run_id, run) for run_id, run in runs.items()], feedback=feedback)
    root = next((run for run in runs.values() if not run.get("parent_run_id")), None)
    if root is None:
        return trace
    if not root.get("end_time") and not root.get("outputs"):
        trace.error = root.get("error") or "the trace had not ended when it was exported"
    # The statistics summarise the same feedback as any records do.
    trace.feedback = feedback or list(_read_feedback_statistics(root))
    metadata = _get_path(root, ("extra", "metadata")) or {}
    trace.metadata = {
        "user_id": metadata.get("user_id"),
        "session_id": metadata.get("session_id") or metadata.get("thread_id"),
        "tags": root.get("tags"),
    }
    return trace


def _read_run(run_id: str, run: Json) -> TraceSpan:
    for key in ("inputs", "outputs", "extra", "feedback_stats"):  # A bulk export has these as JSON text.
        run[key] = decode_json_text(run.get(key))
    span = TraceSpan(
        id=run_id,
        parent_id=run.get("parent_run_id"),
        name=run.get("name") or "run",
        kind=_SPAN_KINDS.get(run.get("run_type", ""), "step"),
        start=parse_timestamp(run.get("start_time")),
        end=parse_timestamp(run.get("end_time")) or None,
        input=run["inputs"],
        output=run["outputs"],
        error=run.get("error") or None,
    )
    if run.get("run_type") == "embedding":
        span.attributes["gen_ai.operation.name"] = "embeddings"
    if span.kind == "model":
        span.call = _read_call(run)
    else:
        unwrap_tool_span(span)
    return span


def _read_call(run: Json) -> ModelCallInfo:
    metadata = _get_path(run, ("extra", "metadata")) or {}
    model = (
        metadata.get("ls_model_name")
        or _get_path(run, ("extra", "invocation_params", "model"))
        or _get_path(run, ("inputs", "model"))
    )
    usages = (read_usage(_get_path(run, path)) for path in _USAGE_PATHS)
    usd = run.get("total_cost")
    return ModelCallInfo(
        model or "",
        provider=metadata.get("ls_provider") or "",
        usage=next((usage for usage in usages if usage.input_tokens or usage.output_tokens), Usage(calls=1)),
        cost=make_cost(float(usd) if usd else None),
        tool_calls_known=False,
    )


def _read_feedback(record: Json) -> Feedback:
    value = record.get("value") if record.get("score") is None else record["score"]
    is_automatic = _get_path(record, ("feedback_source", "type")) in ("model", "auto_eval")
    return Feedback(record["key"], value, record.get("comment") or "", is_automatic)


def _read_feedback_statistics(root: Json) -> Iterator[Feedback]:
    for name, statistics in (root["feedback_stats"] or {}).items():
        if statistics.get("avg") is not None:
            yield Feedback(name, statistics["avg"])
        else:
            yield from (Feedback(name, label) for label in statistics.get("values") or ())


def _get_path(value: Any, path: tuple[str | int, ...]) -> Any:
    """Follow keys and indexes into nested JSON. Return None if any step is missing."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value

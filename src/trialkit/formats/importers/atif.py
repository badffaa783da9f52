"""Importing agent trajectories in ATIF, Harbor's format. Each trajectory becomes one trial.

The format has no grades, so only trajectories that trialkit exported come with any.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.formats.importers.conversions import make_cost, parse_timestamp
from trialkit.formats.importers.protocol import report_malformed_data
from trialkit.formats.importers.run_builder import Json, RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.records.chat_messages import content_text
from trialkit.records.scores import Grade
from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Usage
from trialkit.values.json_data import read_count
from trialkit.values.jsonable import digest

_ROLES = {"agent": "assistant", "user": "user", "system": "system"}
_ROOT_SPAN_ID = 1

# The fields of a trial that are restored from "extra" in a trajectory that trialkit exported.
_RESTORED_FIELDS = ("eval", "case", "variant", "ended", "reason", "output", "error", "checks", "metrics")


class AtifImporter:
    """Reads one trajectory, or every trajectory under a folder."""

    name = "atif"
    description = "an ATIF trajectory"
    extensions: tuple[str, ...] = (".json",)

    def matches(self, source: ImportSource) -> bool:
        # Any folder matches, because `read` picks out the trajectories in it.
        return source.path.is_dir() or _is_trajectory(source)

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        if not source.path.is_dir():
            _add_trajectory(source.json_object, builder)
            return
        for path in sorted(source.path.rglob("*.json")):
            file = ImportSource(path)
            if _is_trajectory(file):
                with report_malformed_data(path, self.description):
                    _add_trajectory(file.json_object, builder)


def _is_trajectory(file: ImportSource) -> bool:
    """Return whether a file is a trajectory. A damaged one raises UsageError, so that it is never silently skipped."""
    if not file.has_json_extension:
        return False
    if file.json_document is None and b'"ATIF-' in file.head[:200]:
        raise UsageError(f"{file.path} is truncated or damaged: it is not valid JSON")
    return str(file.json_object.get("schema_version", "")).startswith("ATIF-")


def _add_trajectory(trajectory: Json, builder: RunBuilder) -> None:
    """Add one trial. Trajectories that start with the same user message are repeats of one case."""
    if not trajectory["schema_version"].startswith("ATIF-v1."):
        raise ValueError(f"it is {trajectory['schema_version']}, and trialkit reads ATIF-v1")
    if trajectory.get("subagent_trajectories") or trajectory.get("continued_trajectory_ref"):
        builder.warn("subagents' and continued trajectories are not followed, so their steps are left out")

    agent = trajectory["agent"]
    spans = list(_build_spans(trajectory))
    user_messages = _find_messages(spans, "user")
    assistant_messages = _find_messages(spans, "assistant")
    case_fields = {"instruction": user_messages[0] if user_messages else ""}
    variant = {"agent": agent["name"]}
    if agent.get("model_name"):
        variant["model"] = agent["model_name"]
    trial = Trial(
        id="",  # The builder assigns it.
        eval="trajectories",
        case=digest(case_fields),
        variant=variant,
        ended="returned",
        output=assistant_messages[-1] if assistant_messages else "",
    )

    extra = trajectory.get("extra") or {}
    exported = extra.get("trialkit") or {}
    restored = {name: exported[name] for name in _RESTORED_FIELDS if name in exported}
    trial = msgspec.convert(msgspec.to_builtins(trial) | restored, Trial)
    grades = msgspec.convert(exported.get("grades", ()), tuple[Grade, ...])
    case_fields = exported.get("fields", case_fields)  # Our own exports hold the original case.

    builder.add(GradedTrial(_attach_spans(trial, spans), grades), case_fields, auto_repeat=True)


def _find_messages(spans: list[Span], role: str) -> list[Any]:
    return [span.output for span in spans if span.kind == "message" and span.name == role]


def _attach_spans(trial: Trial, spans: list[Span]) -> Trial:
    """Give a trial its spans and the time that they cover. A span with no timestamp starts with the trial."""
    timestamps = [span.start for span in spans if span.start]  # A missing timestamp is 0.
    first = min(timestamps, default=0.0)
    last = max(timestamps, default=0.0)
    timed_spans = tuple(replace(span, start=span.start or first) for span in spans)
    return replace(trial, spans=timed_spans, started=first, duration=last - first)


def _build_spans(trajectory: Json) -> Iterator[Span]:
    """Yield a conversation span, and inside it the spans of each step."""
    agent = trajectory["agent"]
    default_model = agent.get("model_name") or "model"
    span_ids = count(_ROOT_SPAN_ID + 1)

    attributes = {"agent": agent["name"], "version": agent["version"]}
    yield Span(id=_ROOT_SPAN_ID, name=agent["name"], kind="conversation", duration=0.0, attributes=attributes)
    for step in trajectory["steps"]:
        yield from _build_step_spans(step, default_model, span_ids)

    remainder = _find_unattributed_metrics(trajectory)
    if remainder.get("prompt_tokens") or remainder.get("completion_tokens"):
        yield Span(
            id=next(span_ids),
            name="calls outside the steps",
            kind="model",
            parent=_ROOT_SPAN_ID,
            duration=0.0,
            call=_build_call(default_model, remainder, call_count=1),
        )


def _build_step_spans(step: Json, default_model: str, span_ids: Iterator[int]) -> Iterator[Span]:
    """Yield a step's message span, and inside it the spans of its model call and its tool calls."""
    role = _ROLES[step["source"]]
    text = content_text(step["message"])
    observation = step.get("observation") or {}
    results = observation.get("results") or []

    # Results that answer no tool call are kept with the message.
    unlinked_results = []
    for result in results:
        if result.get("content") and not result.get("source_call_id"):
            unlinked_results.append(content_text(result["content"]))
    attributes = {"observation": "\n".join(unlinked_results)} if unlinked_results else {}

    message = Span(
        id=next(span_ids),
        name=role,
        kind="message",
        parent=_ROOT_SPAN_ID,
        start=parse_timestamp(step.get("timestamp")),
        duration=0.0,
        output=text,
        attributes=attributes,
    )
    yield message

    tool_calls = tuple(
        ToolCall(name=call["function_name"], arguments=call["arguments"], id=call["tool_call_id"])
        for call in step.get("tool_calls") or ()
    )
    if _made_model_call(step):
        model = step.get("model_name") or default_model
        call = _build_call(model, step["metrics"], call_count=step.get("llm_call_count") or 1)
        reasoning = step.get("reasoning_content")
        yield Span(
            id=next(span_ids),
            name=model,
            kind="model",
            parent=message.id,
            start=message.start,
            duration=0.0,
            output=text,
            attributes={"reasoning": reasoning} if reasoning else {},
            call=replace(call, tool_calls=tool_calls),
        )
    for tool_call in tool_calls:
        yield _build_tool_span(next(span_ids), message, tool_call, results)


def _build_tool_span(span_id: int, message: Span, tool_call: ToolCall, results: list[Json]) -> Span:
    result: Json = next((each for each in results if each.get("source_call_id") == tool_call.id), {})
    content = result.get("content")
    extra = result.get("extra") or {}
    return Span(
        id=span_id,
        name=tool_call.name,
        kind="tool",
        parent=message.id,
        start=message.start,
        duration=0.0,
        input=tool_call.arguments,
        output=None if content is None else content_text(content),
        attributes={"tool_call_id": tool_call.id},
        error=extra.get("error"),
    )


def _made_model_call(step: Json) -> bool:
    # A step that was copied from an earlier context has metrics too, but its call was not made again.
    return bool(step.get("metrics")) and not step.get("is_copied_context")


def _find_unattributed_metrics(trajectory: Json) -> Json:
    """Return the part of the trajectory's totals that no step accounts for, such as the tokens of subagents."""
    final_metrics = trajectory.get("final_metrics") or {}
    totals = {name.removeprefix("total_"): value for name, value in final_metrics.items()}
    step_metrics = [step["metrics"] for step in trajectory["steps"] if _made_model_call(step)]
    remainder = {}
    for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd"):
        if totals.get(name) is not None:
            attributed = sum(metrics.get(name) or 0 for metrics in step_metrics)
            remainder[name] = max(0, totals[name] - attributed)
    return remainder


def _build_call(model: str, metrics: Json, call_count: int) -> ModelCallInfo:
    usage = Usage(
        calls=call_count,
        input_tokens=read_count(metrics, "prompt_tokens"),
        output_tokens=read_count(metrics, "completion_tokens"),
        cache_read_tokens=read_count(metrics, "cached_tokens"),
        cache_write_tokens=read_count(metrics.get("extra"), "cache_write_tokens"),
        reasoning_tokens=read_count(metrics.get("extra"), "reasoning_tokens"),
    )
    return ModelCallInfo(model, usage=usage, cost=make_cost(metrics.get("cost_usd")))

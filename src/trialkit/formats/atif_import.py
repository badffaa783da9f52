"""ATIF trajectories as trials. The format holds no grades, so only those that trialkit wrote come with any."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.core.scores import Grade
from trialkit.core.spans import Call, Span, ToolCall
from trialkit.core.trials import Result, Trial
from trialkit.core.usage import Cost, Usage
from trialkit.core.values import digest
from trialkit.formats.importing.gathering import Gathering, Json, seconds
from trialkit.models.wires.shapes import count as tokens
from trialkit.models.wires.shapes import text_in

_OURS = ("eval", "case", "variant", "ended", "reason", "output", "error", "checks", "metrics")


def is_atif(document: Json) -> bool:
    return str(document.get("schema_version", "")).startswith("ATIF-")


def read_atif(trajectory: Json, into: Gathering) -> None:
    """Trajectories that begin with the same words of the user are repeats of one case."""
    if not trajectory["schema_version"].startswith("ATIF-v1."):
        raise ValueError(f"it is {trajectory['schema_version']}, and trialkit reads ATIF-v1")
    if trajectory.get("subagent_trajectories") or trajectory.get("continued_trajectory_ref"):
        into.warn("subagents' and continued trajectories are not followed, so their steps are left out")
    agent, spans = trajectory["agent"], tuple(_spans(trajectory))
    said = {name: [s.output for s in spans if (s.kind, s.name) == ("message", name)] for name in ("user", "assistant")}
    fields = {"instruction": next(iter(said["user"]), "")}
    variant = {"agent": agent["name"]} | ({"model": agent["model_name"]} if agent.get("model_name") else {})
    times = [span.start for span in spans if span.start] or [0.0]
    trial = Trial("", "trajectories", digest(fields), variant, ended="returned", output=(said["assistant"] or [""])[-1])
    ours = (trajectory.get("extra") or {}).get("trialkit") or {}
    trial = msgspec.convert(msgspec.to_builtins(trial) | {name: ours[name] for name in _OURS if name in ours}, Trial)
    spans = tuple(replace(span, start=span.start or min(times)) for span in spans)
    trial = replace(trial, spans=spans, started=min(times), duration=max(times) - min(times))
    into.add(
        Result(trial, msgspec.convert(ours.get("grades", ()), tuple[Grade, ...])),
        ours.get("fields", fields),
        numbered=False,
    )


def _spans(trajectory: Json) -> Iterator[Span]:
    agent, ids = trajectory["agent"], count(2)
    # Steps that were copied from an earlier context were not made again.
    measured = [step for step in trajectory["steps"] if step.get("metrics") and not step.get("is_copied_context")]
    counted = {id(step) for step in measured}
    yield Span(
        1, agent["name"], "conversation", duration=0.0, attributes={"agent": agent["name"], "version": agent["version"]}
    )
    for step in trajectory["steps"]:
        role, text = (
            {"agent": "assistant", "user": "user", "system": "system"}[step["source"]],
            text_in(step["message"]),
        )
        results = (step.get("observation") or {}).get("results") or ()
        loose = [
            text_in(result["content"])
            for result in results
            if result.get("content") and not result.get("source_call_id")
        ]
        turn = Span(next(ids), role, "message", 1, start=seconds(step.get("timestamp")), duration=0.0, output=text)
        yield replace(turn, attributes={"observation": "\n".join(loose)} if loose else {})
        inside = replace(turn, parent=turn.id)
        calls = tuple(
            ToolCall(c["function_name"], c["arguments"], c["tool_call_id"]) for c in step.get("tool_calls") or ()
        )
        if id(step) in counted:
            model = step.get("model_name") or agent.get("model_name") or "model"
            call = replace(_call(model, step["metrics"], step.get("llm_call_count") or 1), tool_calls=calls)
            thought = {"reasoning": step["reasoning_content"]} if step.get("reasoning_content") else {}
            yield replace(inside, id=next(ids), name=model, kind="model", call=call, attributes=thought)
        for asked in calls:
            answer: Json = next((result for result in results if result.get("source_call_id") == asked.id), {})
            output = text_in(answer["content"]) if answer.get("content") is not None else None
            tool = replace(inside, id=next(ids), name=asked.name, kind="tool", input=asked.arguments, output=output)
            yield replace(tool, attributes={"tool_call_id": asked.id}, error=(answer.get("extra") or {}).get("error"))
    totals = {name.removeprefix("total_"): value for name, value in (trajectory.get("final_metrics") or {}).items()}
    if rest := _unlisted(totals, [step["metrics"] for step in measured]):
        call = _call(agent.get("model_name") or "model", rest, 1)
        yield Span(next(ids), "calls outside the steps", "model", 1, duration=0.0, call=call)


def _unlisted(totals: Json, listed: list[Json]) -> Json:
    """What the totals hold beyond the steps' own figures, such as the tokens of subagents."""
    rest: dict[str, Any] = {}
    for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd"):
        if totals.get(name) is not None:
            rest[name] = max(0, totals[name] - sum(metrics.get(name) or 0 for metrics in listed))
    return rest if rest.get("prompt_tokens") or rest.get("completion_tokens") else {}


def _call(model: str, metrics: Json, calls: int) -> Call:
    counts = [tokens(metrics, name) for name in ("prompt_tokens", "completion_tokens", "cached_tokens")]
    counts += [tokens(metrics.get("extra"), name) for name in ("cache_write_tokens", "reasoning_tokens")]
    cost = Cost() if metrics.get("cost_usd") is None else Cost(metrics["cost_usd"], "estimated")
    return Call(model, usage=Usage(calls, 0, *counts), cost=cost)

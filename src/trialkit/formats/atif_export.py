"""A trial as an ATIF trajectory, the format in which Harbor keeps what an agent did."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from trialkit.core.cases import Case
from trialkit.core.span_transcripts import transcript_of
from trialkit.core.spans import Span
from trialkit.core.transcripts import Message, ToolUse
from trialkit.core.trials import Result
from trialkit.core.usage import Spend
from trialkit.core.values import text_of

Json = dict[str, Any]

SCHEMA = "ATIF-v1.8"


def trajectory(run: str, case: Case, result: Result) -> Json:
    """The system's own steps, in its last try. ATIF refuses keys that it does not know, so ours are under `extra`."""
    trial = result.trial
    spans = [span for span in trial.spans if span.purpose == "system" and span.attempt == trial.attempt]
    unnamed = Span(0, text_of(trial.variant.get("agent", trial.eval)))
    agent = next((span for span in spans if span.kind in ("agent", "conversation")), unnamed)
    messages = list(transcript_of(_with_commands(spans)).messages)
    if not any(message.role == "user" for message in messages):
        messages.insert(0, Message("user", text_of(agent.input or case.get("instruction") or case.fields)))
    # A benchmark's output is its verifier's, and not something that the agent said.
    answered = trial.output is not None and agent.kind != "agent" and "agent" not in trial.variant
    if answered and not any(message.role == "assistant" for message in messages):
        messages.append(Message("assistant", text_of(trial.output)))
    steps, calls = list(_steps(messages, spans)), [span for span in spans if span.call]
    identity = {
        "name": text_of(agent.attributes.get("agent") or agent.name),
        "version": text_of(agent.attributes.get("version") or "unknown"),
        "model_name": next((span.call.model for span in calls if span.call), None),
        "tool_definitions": _tool_definitions(calls),
    }
    totals = {f"total_{name}": value for name, value in _metrics(calls).items() if name != "extra"}
    ours = {name: getattr(trial, name) for name in ("eval", "case", "variant", "repeat", "ended", "reason", "output")}
    ours |= {"run": run, "status": result.status, "fields": case.fields, "metrics": trial.metrics}
    return {
        "schema_version": SCHEMA,
        "session_id": trial.id,
        "agent": _filled(identity),
        "steps": steps,
        "final_metrics": totals | {"total_steps": len(steps)},
        "extra": {"trialkit": ours | {"error": trial.error, "checks": trial.checks, "grades": result.grades}},
    }


def _with_commands(spans: list[Span]) -> list[Span]:
    """Where no model and no tool is at work, as with a reference solution, the commands are the agent's tool calls."""
    if any(span.kind in ("model", "tool") for span in spans):
        return spans
    return [
        replace(s, kind="tool", name="bash", input={"command": s.input}) if s.kind == "command" else s for s in spans
    ]


def _steps(messages: list[Message], spans: list[Span]) -> Iterator[Json]:
    speakers, ids = _speakers(spans), set[str]()
    printed = {text_of(span.input): span.output for span in spans if span.kind == "command"}
    for number, message in enumerate(messages, 1):
        step: Json = {"step_id": number, "source": message.role, "message": message.content}
        if message.role == "assistant":
            step["source"] = "agent"
            if speakers and _spoke(speakers[0][0], message):
                step |= _provenance(*speakers.popleft())
            step |= _actions(message.tool_calls, ids, printed)
        yield _filled(step)


def _speakers(spans: list[Span]) -> deque[tuple[Span, list[Span]]]:
    """The spans that may be the agent's messages, each with the model calls that it took."""
    turns = any(span.kind == "message" and span.name == "assistant" for span in spans)
    within: dict[int | None, tuple[int, list[Span] | None]] = {}
    found = []
    for span in sorted(spans, key=lambda span: span.id):
        talk, calls = within.get(span.parent, (0, None))
        talk = talk or span.id * (span.kind == "conversation")
        if calls is None and span.kind in ("message", "tool", "model"):
            calls = []
            answered = span.kind == "model" and (span.output or (span.call and span.call.tool_calls))
            if (span.kind, span.name) == ("message", "assistant") if turns else answered:
                found.append((talk or span.id, span, calls))
        if calls is not None and span.call:
            calls.append(span)
        within[span.id] = talk, calls
    return deque((span, calls) for _, span, calls in sorted(found, key=lambda each: each[0]))


def _spoke(span: Span, message: Message) -> bool:
    asked = [call.name for call in span.call.tool_calls] if span.call else []
    said = message.content == span.output if isinstance(span.output, str) else bool(message.content or not span.output)
    return said and asked == [call.name for call in message.tool_calls[: len(asked)]]


def _provenance(speaker: Span, calls: list[Span]) -> Json:
    reasoning = [text_of(span.attributes["reasoning"]) for span in calls if span.attributes.get("reasoning")]
    return {
        "timestamp": datetime.fromtimestamp(speaker.start, UTC).isoformat() if speaker.start else None,
        "model_name": next((span.call.model for span in calls if span.call), None),
        "reasoning_content": "\n\n".join(reasoning) or None,
        "metrics": _metrics(calls) or None,
        "llm_call_count": sum(span.call.usage.calls for span in calls if span.call) or None,
    }


def _metrics(calls: list[Span]) -> Json:
    """A replayed call counts as it was first made."""
    spend = sum((span.call.spend for span in calls if span.call), Spend())
    usage = spend.usage
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    counts |= {"cached_tokens": usage.cache_read_tokens}
    more = {name: count for name in ("cache_write_tokens", "reasoning_tokens") if (count := getattr(usage, name))}
    return _filled(counts | {"cost_usd": spend.first_cost.usd, "extra": more or None}) if usage.calls else {}


def _actions(uses: Sequence[ToolUse], ids: set[str], printed: Json) -> Json:
    calls, results = [], []
    for use in uses:
        id = use.id if use.id and use.id not in ids else f"{use.id or 'call'}_{len(ids) + 1}"
        ids.add(id)
        given = use.arguments if isinstance(use.arguments, dict) else _filled({"input": use.arguments})
        calls.append({"tool_call_id": id, "function_name": use.name, "arguments": given})
        # An agent that is stopped at a limit never sends its last command's output to the model.
        outcome = printed.get(text_of(given.get("command"))) if use.result is None else use.result
        if use.error is not None:
            results.append(
                {"source_call_id": id, "content": text_of(outcome or use.error), "extra": {"error": use.error}}
            )
        elif outcome is not None:
            results.append({"source_call_id": id, "content": text_of(outcome)})
    return {"tool_calls": calls or None, "observation": {"results": results} if results else None}


def _tool_definitions(calls: list[Span]) -> list[Json] | None:
    tools = next((span.attributes["tools"] for span in calls if "tools" in span.attributes), None)
    return tools if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools) else None


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}

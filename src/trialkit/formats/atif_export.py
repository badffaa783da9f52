"""Exporting a trial as a trajectory in ATIF, the format in which Harbor records what an agent did."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.records.cases import Case
from trialkit.records.span_transcripts import build_transcript
from trialkit.records.spans import Span
from trialkit.records.transcripts import Message, ToolUse
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Spend
from trialkit.values.jsonable import to_text

Json = dict[str, Any]

SCHEMA_VERSION = "ATIF-v1.8"


class _Turn(NamedTuple):
    """A span that may be one of the agent's messages, with the model calls that were made to produce it."""

    span: Span
    model_spans: list[Span]
    conversation_id: int | None
    """The id of the outermost conversation span that contains it, if there is one."""


def build_trajectory(run_id: str, case: Case, result: GradedTrial) -> Json:
    """Return the steps that the system under test took in the trial's last attempt. Judges' steps are left out."""
    trial = result.trial
    spans = [span for span in trial.spans if span.purpose == "system" and span.attempt == trial.attempt]
    model_spans = [span for span in spans if span.call]
    agent_span = _find_agent_span(trial, spans)
    messages = _collect_messages(case, trial, agent_span, spans)
    steps = list(_build_steps(messages, spans))

    agent = {
        "name": to_text(agent_span.attributes.get("agent") or agent_span.name),
        "version": to_text(agent_span.attributes.get("version") or "unknown"),
        "model_name": _find_model_name(model_spans),
        "tool_definitions": _find_tool_definitions(model_spans),
    }
    totals = {f"total_{name}": value for name, value in _sum_metrics(model_spans).items() if name != "extra"}
    totals["total_steps"] = len(steps)
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": trial.id,
        "agent": _drop_none(agent),
        "steps": steps,
        "final_metrics": totals,
        # ATIF rejects keys that it does not know, except under "extra".
        "extra": {"trialkit": _describe_trial(run_id, case, result)},
    }


def _describe_trial(run_id: str, case: Case, result: GradedTrial) -> Json:
    """Return what ATIF has no field for. The ATIF importer restores the trial from it."""
    trial = result.trial
    return {
        "eval": trial.eval,
        "case": trial.case,
        "variant": trial.variant,
        "repeat": trial.repeat,
        "ended": trial.ended,
        "reason": trial.reason,
        "output": trial.output,
        "run": run_id,
        "status": result.status,
        "fields": case.fields,
        "metrics": trial.metrics,
        "error": trial.error,
        "checks": trial.checks,
        "grades": result.grades,
    }


def _find_agent_span(trial: Trial, spans: list[Span]) -> Span:
    """Return the span that describes the agent. If there is none, return a placeholder that only has a name."""
    for span in spans:
        if span.kind in ("agent", "conversation"):
            return span
    return Span(id=0, name=to_text(trial.variant.get("agent", trial.eval)))


def _collect_messages(case: Case, trial: Trial, agent_span: Span, spans: list[Span]) -> list[Message]:
    """Return the trial's transcript. The case and the output stand in for a missing request or answer."""
    messages = list(build_transcript(_treat_commands_as_tools(spans)).messages)
    roles = {message.role for message in messages}
    if "user" not in roles:
        request = agent_span.input or case.get("instruction") or case.fields
        messages.insert(0, Message("user", to_text(request)))

    # A benchmark's output comes from its verifier, so it is not something that the agent said.
    is_benchmark = agent_span.kind == "agent" or "agent" in trial.variant
    if "assistant" not in roles and trial.output is not None and not is_benchmark:
        messages.append(Message("assistant", to_text(trial.output)))
    return messages


def _treat_commands_as_tools(spans: list[Span]) -> list[Span]:
    """If no model or tool was called, as with a reference solution, turn the shell commands into tool calls."""
    if any(span.kind in ("model", "tool") for span in spans):
        return spans
    converted = []
    for span in spans:
        if span.kind == "command":
            converted.append(replace(span, kind="tool", name="bash", input={"command": span.input}))
        else:
            converted.append(span)
    return converted


def _build_steps(messages: list[Message], spans: list[Span]) -> Iterator[Json]:
    """Yield a step for each message. The agent's messages are matched, in order, to the spans that produced them."""
    turns = deque(_find_turns(spans))
    used_call_ids: set[str] = set()
    command_outputs = {to_text(span.input): span.output for span in spans if span.kind == "command"}
    for step_id, message in enumerate(messages, 1):
        step: Json = {"step_id": step_id, "source": message.role, "message": message.content}
        if message.role == "assistant":
            step["source"] = "agent"
            if turns and _produced_message(turns[0].span, message):
                step |= _describe_turn(turns.popleft())
            step |= _describe_tool_uses(message.tool_calls, used_call_ids, command_outputs)
        yield _drop_none(step)


def _find_turns(spans: list[Span]) -> list[_Turn]:
    """Return the spans that may be the agent's messages, in the order of the transcript.

    If the app recorded its assistant messages as spans, those are the turns. Otherwise, every model call that returned
    something is one. A span inside a message, a tool call or a model call is never a turn of its own.
    """
    has_message_spans = any(_is_assistant_message(span) for span in spans)
    is_turn = _is_assistant_message if has_message_spans else _is_model_reply

    # A span inherits both of these from its parent, which has a lower id and is therefore visited first.
    conversation_ids: dict[int | None, int | None] = {}
    enclosing_model_spans: dict[int | None, list[Span] | None] = {}
    turns = []
    for span in sorted(spans, key=lambda span: span.id):
        conversation_id = conversation_ids.get(span.parent)
        if not conversation_id and span.kind == "conversation":
            conversation_id = span.id

        model_spans = enclosing_model_spans.get(span.parent)
        if model_spans is None and span.kind in ("message", "tool", "model"):
            # This span's descendants share the list, and add their calls to it.
            model_spans = []
            if is_turn(span):
                turns.append(_Turn(span, model_spans, conversation_id))
        if model_spans is not None and span.call:
            model_spans.append(span)

        conversation_ids[span.id] = conversation_id
        enclosing_model_spans[span.id] = model_spans

    # Conversations that ran at the same time appear one after another in the transcript.
    return sorted(turns, key=lambda turn: turn.conversation_id or turn.span.id)


def _is_assistant_message(span: Span) -> bool:
    return span.kind == "message" and span.name == "assistant"


def _is_model_reply(span: Span) -> bool:
    if span.kind != "model":
        return False
    requested_tools = span.call is not None and bool(span.call.tool_calls)
    return bool(span.output) or requested_tools


def _produced_message(span: Span, message: Message) -> bool:
    """Return whether a span's text and tool calls agree with a message."""
    if isinstance(span.output, str):
        if message.content != span.output:
            return False
    elif span.output and not message.content:
        return False
    if span.call is None:
        return True
    requested = [call.name for call in span.call.tool_calls]
    used = [use.name for use in message.tool_calls]
    return used[: len(requested)] == requested


def _describe_turn(turn: _Turn) -> Json:
    """Return the fields of a step that say when and how the agent's message was produced."""
    timestamp = None
    if turn.span.start:
        timestamp = datetime.fromtimestamp(turn.span.start, UTC).isoformat()

    reasoning = []
    call_count = 0
    for span in turn.model_spans:
        if span.attributes.get("reasoning"):
            reasoning.append(to_text(span.attributes["reasoning"]))
        if span.call:
            call_count += span.call.usage.calls

    return {
        "timestamp": timestamp,
        "model_name": _find_model_name(turn.model_spans),
        "reasoning_content": "\n\n".join(reasoning) or None,
        "metrics": _sum_metrics(turn.model_spans) or None,
        "llm_call_count": call_count or None,
    }


def _sum_metrics(model_spans: list[Span]) -> Json:
    """Return the calls' tokens and cost under ATIF's names. A cached call counts at the cost of the original call."""
    spend = sum((span.call.spend for span in model_spans if span.call), Spend())
    usage = spend.usage
    if not usage.calls:
        return {}

    extra = {}
    if usage.cache_write_tokens:
        extra["cache_write_tokens"] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        extra["reasoning_tokens"] = usage.reasoning_tokens
    metrics = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "cost_usd": spend.first_cost.usd,
        "extra": extra or None,
    }
    return _drop_none(metrics)


def _describe_tool_uses(uses: Sequence[ToolUse], used_call_ids: set[str], command_outputs: Json) -> Json:
    """Return the `tool_calls` and `observation` fields of a step. The calls' ids are added to `used_call_ids`."""
    calls = []
    results = []
    for use in uses:
        call_id = use.id
        if not call_id or call_id in used_call_ids:
            call_id = f"{use.id or 'call'}_{len(used_call_ids) + 1}"
        used_call_ids.add(call_id)

        arguments = use.arguments
        if not isinstance(arguments, dict):
            arguments = _drop_none({"input": arguments})
        calls.append({"tool_call_id": call_id, "function_name": use.name, "arguments": arguments})

        output = use.result
        if output is None:
            # An agent that is stopped at a limit never sends its last command's output to the model.
            output = command_outputs.get(to_text(arguments.get("command")))
        if use.error is not None:
            content = to_text(output or use.error)
            results.append({"source_call_id": call_id, "content": content, "extra": {"error": use.error}})
        elif output is not None:
            results.append({"source_call_id": call_id, "content": to_text(output)})

    observation = {"results": results} if results else None
    return {"tool_calls": calls or None, "observation": observation}


def _find_model_name(model_spans: list[Span]) -> str | None:
    """Return the model of the first call."""
    for span in model_spans:
        if span.call:
            return span.call.model
    return None


def _find_tool_definitions(model_spans: list[Span]) -> list[Json] | None:
    """Return the tools of the first call that recorded any, provided that they are a list of objects."""
    tools = next((span.attributes["tools"] for span in model_spans if "tools" in span.attributes), None)
    if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools):
        return tools
    return None


def _drop_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}

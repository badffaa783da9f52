"""Show a trial's trace in the terminal: a tree of spans, with each model call's messages, tokens and cost."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text
from rich.tree import Tree

from trialkit.cli.terminal import text
from trialkit.config.output_options import format_duration
from trialkit.records.spans import ModelCallInfo, Span
from trialkit.records.usage import Usage
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize, truncate, truncate_middle

_MAX_SPANS = 1000
_MAX_TEXT_LENGTH = 2000
_MAX_DATA_LENGTH = 300
"""For values other than text, which are shown as JSON."""


def trace_view(spans: Sequence[Span], attempt: int) -> Tree | None:
    """Return the tree, or None if there are no spans. Spans from before the trial's final `attempt` are marked."""
    if not spans:
        return None
    root = Tree(text("Trace", "bold"), guide_style="dim")
    nodes: dict[int | None, Tree] = {}
    previous_messages: list[Any] = []
    for span in spans[:_MAX_SPANS]:
        lines = [_heading(span, attempt)]
        if _is_chat(span):
            lines.extend(_message_lines(span.input, previous_messages))
            previous_messages = span.input
        elif span.input not in (None, {}):
            lines.append(_labelled("in", span.input))
        lines.extend(_result_lines(span))
        parent = nodes.get(span.parent, root)
        nodes[span.id] = parent.add(Text("\n  ").join(lines))
    hidden = len(spans) - _MAX_SPANS
    if hidden > 0:
        root.add(text(f"and {pluralize(hidden, 'more span')}, which --json includes", "dim"))
    return root


def tokens_text(usage: Usage) -> str:
    """Return text such as "120 tokens in (100 cache read), 30 out (10 reasoning)"."""
    cache = _breakdown({"cache read": usage.cache_read_tokens, "cache write": usage.cache_write_tokens})
    reasoning = _breakdown({"reasoning": usage.reasoning_tokens})
    return f"{pluralize(usage.input_tokens, 'token')} in{cache}, {usage.output_tokens:,} out{reasoning}"


def _breakdown(counts: dict[str, int]) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.items() if count]
    return f" ({', '.join(parts)})" if parts else ""


def _heading(span: Span, attempt: int) -> Text:
    facts: list[str] = [span.kind]
    facts.append("unfinished" if span.duration is None else format_duration(span.duration))
    if span.attempt < attempt:
        facts.append("an earlier try")
    if span.call and span.call.usage.calls:
        facts.extend(_call_facts(span.call))
    style = "cyan" if span.kind in ("model", "tool") else ""
    details = ", ".join(fact for fact in facts if fact)
    return Text.assemble(text(truncate(span.name, 120), style), text(f"  {details}", "dim"))


def _call_facts(call: ModelCallInfo) -> Iterator[str]:
    if call.cached:
        yield "replayed" if call.seconds is None else f"replayed (it took {format_duration(call.seconds)})"
    yield tokens_text(call.usage)
    yield f"cost {call.cost}"
    if call.first_token is not None:
        yield f"first token in {format_duration(call.first_token)}"
    if call.tokens_per_second:
        yield f"{call.tokens_per_second:,.0f} tokens/s"
    if call.retries:
        yield f"tried {call.retries + 1} times"
    if call.finish_reason not in ("", "stop"):
        yield f"ended by {call.finish_reason}"


def _is_chat(span: Span) -> bool:
    """Whether the span is a model call whose input is a list of chat messages."""
    if span.kind != "model" or not isinstance(span.input, list) or not span.input:
        return False
    return all(isinstance(message, dict) and "role" in message for message in span.input)


def _message_lines(messages: list[Any], previous: list[Any]) -> Iterator[Text]:
    """An agent sends its whole conversation with every call, so what the previous call sent is not shown again."""
    extends_previous = len(messages) > len(previous) and messages[: len(previous)] == previous
    if previous and extends_previous:
        yield text(f"[the {pluralize(len(previous), 'message')} above]", "dim")
        messages = messages[len(previous) :]
    for message in messages:
        yield _labelled(str(message["role"]), _message_text(message))


def _message_text(message: dict[str, Any]) -> str:
    """Return a message's content and tool calls as text. It may be in any provider's format."""
    content = message.get("content") or message.get("parts") or []
    parts = list(content) if isinstance(content, list) else [content]
    tool_calls = message.get("tool_calls")
    if isinstance(tool_calls, list):
        parts += tool_calls
    return "\n".join(_part_text(part) for part in parts)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return to_text(part)
    if part.get("type") == "text":
        return to_text(part.get("text", part.get("content")))
    if "image" in str(part.get("type")):
        return "[image]"
    # OpenAI nests a tool call's name and arguments under "function".
    tool_call = part["function"] if isinstance(part.get("function"), dict) else part
    if "name" in tool_call and "arguments" in tool_call:
        return f"{tool_call['name']}({to_text(tool_call['arguments'])})"
    return truncate(to_text(part), _MAX_DATA_LENGTH)


def _result_lines(span: Span) -> Iterator[Text]:
    """Yield what follows a span's input: its reasoning, output, tool calls, warnings, attributes and error."""
    attributes = dict(span.attributes)
    call = span.call
    if call:
        reasoning = attributes.pop("reasoning", None)
        if reasoning:
            yield _labelled("reasoning", reasoning)
    only_called_tools = call and call.tool_calls and span.output == ""
    if span.output is not None and not only_called_tools:
        yield _labelled("out", span.output)
    if call:
        for tool_call in call.tool_calls:
            yield _labelled("calls", f"{tool_call.name}({to_text(tool_call.arguments)})")
        for warning in call.warnings:
            yield text(warning, "yellow")
    if attributes:
        pairs = " ".join(f"{key}={to_text(value)}" for key, value in attributes.items())
        yield text(truncate(pairs, _MAX_DATA_LENGTH), "dim")
    if span.error:
        yield text(truncate_middle(span.error, _MAX_TEXT_LENGTH), "red")


def _labelled(label: str, value: Any) -> Text:
    if isinstance(value, str):
        body = truncate_middle(value, _MAX_TEXT_LENGTH)
    else:
        body = truncate(to_text(value), _MAX_DATA_LENGTH)
    return Text.assemble(text(f"{label}: ", "dim"), text(body.replace("\n", "\n    ")))

"""A trial's spans as a tree."""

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

_MOST_SPANS = 1000
_MOST_TEXT = 2000
_MOST_DATA = 300


def trace_view(spans: Sequence[Span], attempt: int) -> Tree | None:
    root = Tree(text("Trace", "bold"), guide_style="dim")
    nodes: dict[int | None, Tree] = {}
    sent: list[Any] = []
    for span in spans[:_MOST_SPANS]:
        lines = [_heading(span, attempt), *_messages(span, sent), *_details(span)]
        nodes[span.id] = nodes.get(span.parent, root).add(Text("\n  ").join(lines))
        sent = span.input if _is_chat(span) else sent
    if len(spans) > _MOST_SPANS:
        root.add(text(f"and {pluralize(len(spans) - _MOST_SPANS, 'more span')}, which --json has", "dim"))
    return root if spans else None


def tokens_text(usage: Usage) -> str:
    def with_parts(total: str, parts: dict[str, int]) -> str:
        inside = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count)
        return f"{total} ({inside})" if inside else total

    cache = {"cache read": usage.cache_read_tokens, "cache write": usage.cache_write_tokens}
    given = with_parts(f"{pluralize(usage.input_tokens, 'token')} in", cache)
    return f"{given}, {with_parts(f'{usage.output_tokens:,} out', {'reasoning': usage.reasoning_tokens})}"


def _heading(span: Span, attempt: int) -> Text:
    facts = [
        span.kind,
        "unfinished" if span.duration is None else format_duration(span.duration),
        "an earlier try" if span.attempt < attempt else "",
        *(_call_facts(span.call) if span.call and span.call.usage.calls else []),
    ]
    name = text(truncate(span.name, 120), "cyan" if span.kind in ("model", "tool") else "")
    return Text.assemble(name, text(f"  {', '.join(filter(None, facts))}", "dim"))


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
    messages = span.input if span.kind == "model" and isinstance(span.input, list) else []
    return bool(messages) and all(isinstance(message, dict) and "role" in message for message in messages)


def _messages(span: Span, sent: list[Any]) -> Iterator[Text]:
    """An agent sends its whole conversation each time, so what the last call sent is not repeated."""
    if not _is_chat(span):
        return
    repeated = len(sent) if len(sent) < len(span.input) and span.input[: len(sent)] == sent else 0
    if repeated:
        yield text(f"[the {pluralize(repeated, 'message')} above]", "dim")
    for message in span.input[repeated:]:
        yield _line(str(message["role"]), _said(message))


def _said(message: dict[str, Any]) -> str:
    content = message.get("content") or message.get("parts") or []
    calls = message.get("tool_calls")
    parts = [*(content if isinstance(content, list) else [content]), *(calls if isinstance(calls, list) else [])]
    return "\n".join(map(_part, parts))


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return to_text(part)
    if part.get("type") == "text":
        return to_text(part.get("text", part.get("content")))
    if "image" in str(part.get("type")):
        return "[image]"
    called = part["function"] if isinstance(part.get("function"), dict) else part
    if "name" in called and "arguments" in called:
        return f"{called['name']}({to_text(called['arguments'])})"
    return truncate(to_text(part), _MOST_DATA)


def _details(span: Span) -> Iterator[Text]:
    attributes, call = dict(span.attributes), span.call
    if span.input not in (None, {}) and not _is_chat(span):
        yield _line("in", span.input)
    if call and (reasoning := attributes.pop("reasoning", None)):
        yield _line("reasoning", reasoning)
    if span.output is not None and not (call and call.tool_calls and span.output == ""):
        yield _line("out", span.output)
    if call:
        yield from (_line("calls", f"{tool.name}({to_text(tool.arguments)})") for tool in call.tool_calls)
        yield from (text(warning, "yellow") for warning in call.warnings)
    if attributes:
        yield text(
            truncate(" ".join(f"{key}={to_text(value)}" for key, value in attributes.items()), _MOST_DATA), "dim"
        )
    if span.error:
        yield text(truncate_middle(span.error, _MOST_TEXT), "red")


def _line(label: str, value: Any) -> Text:
    body = truncate_middle(value, _MOST_TEXT) if isinstance(value, str) else truncate(to_text(value), _MOST_DATA)
    return Text.assemble(text(f"{label}: ", "dim"), text(body.replace("\n", "\n    ")))

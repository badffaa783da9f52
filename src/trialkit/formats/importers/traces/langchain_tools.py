"""Reading a tool call as LangChain reports it to a tracer, which Langfuse and LangSmith both store unchanged."""

import ast
from contextlib import suppress
from typing import Any

from trialkit.formats.importers.traces.trace import TraceSpan
from trialkit.values.jsonable import to_jsonable, to_text

_MAX_LITERAL_LENGTH = 100_000


def unwrap_tool_span(span: TraceSpan) -> None:
    """If a span is a tool's, replace its input and output with the tool's own arguments and result."""
    output = _unwrap(span.output, "output")
    is_tool_message = isinstance(output, dict) and output.get("type") == "tool" and "tool_call_id" in output
    if is_tool_message and span.name == output.get("name"):
        span.kind = "tool"
    if span.kind != "tool":
        return

    span.input = _parse_arguments(span.input)
    span.output = output
    if is_tool_message:
        span.output = output.get("content")
        span.attributes["tool_call_id"] = output["tool_call_id"]
        if output.get("status") == "error":
            span.error = span.error or to_text(span.output)


def _unwrap(value: Any, key: str) -> Any:
    if isinstance(value, dict) and value.keys() == {key}:
        return value[key]
    return value


def _parse_arguments(value: Any) -> Any:
    """LangChain records the arguments as the `repr` of a dict. Any other value is returned as it is."""
    text = _unwrap(value, "input")
    if isinstance(text, str) and text.startswith("{") and len(text) <= _MAX_LITERAL_LENGTH:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return to_jsonable(ast.literal_eval(text))
    return value

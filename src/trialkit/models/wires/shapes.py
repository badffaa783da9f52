"""What the wire formats have in common. Messages are in the shape of OpenAI's Chat Completions."""

from typing import Any, Protocol

import msgspec

from trialkit.records.spans import ToolCall
from trialkit.records.usage import Usage
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.record import Record

Json = dict[str, Any]


class Prompt(Record):
    messages: list[Json]
    tools: list[Json] = []
    """Each has `name`, `description` and `parameters`, or else is a provider's own tool."""
    schema: Json | None = None
    strict: bool = False
    """The schema is within what OpenAI's strict mode takes."""
    effort: str | None = None
    max_tokens: int | None = None


class Answer(Record):
    model: str = ""
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = ""
    """Empty if the reply has not come to its end."""
    usage: Usage | None = None
    reported_usd: float | None = None
    cache_write_1h: int = 0
    searches: int = 0
    service_tier: str = ""
    speed: str = ""
    native: Any = None
    """What the provider needs back, unchanged, on the next turn: signed reasoning, for one."""
    error: Any = None
    other_tool_calls: tuple[ToolCall, ...] = ()
    """Calls of the provider's built-in tools, and tool calls in choices after the first."""


class Wire(Protocol):
    PATH: str
    FIELDS: tuple[str, ...]
    """The request's fields that `messages` shows."""

    def messages(self, body: Json) -> list[Json]:
        """A request's conversation, for its span."""

    def read(self, body: Json) -> Answer: ...

    def fold(self, events: list[Json]) -> Json:
        """The body that a stream amounts to."""

    def has_token(self, event: Json) -> bool: ...

    def is_last(self, event: Json) -> bool: ...


class ChatWire(Wire, Protocol):
    def build(self, prompt: Prompt) -> Json: ...


def loads(data: bytes | str) -> Any:
    """Parsed JSON, or None."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        import json

        try:  # msgspec refuses half an emoji, which a reply that is cut off can end in.
            return to_jsonable(json.loads(data))
        except (ValueError, RecursionError):
            return None


def tool_call(name: str, arguments: Any, id: str | None) -> ToolCall:
    """Arguments that are not JSON stay text."""
    if isinstance(arguments, str):
        parsed = loads(arguments) if arguments.strip() else {}
        arguments = arguments if parsed is None else parsed
    return ToolCall(name, arguments, id or "")


def calls_in(message: Json) -> tuple[ToolCall, ...]:
    calls = list(message.get("tool_calls") or ())
    if message.get("function_call"):  # The form that the older `functions` parameter gets.
        calls.append(message["function_call"])
    each = ((call, call.get("function") or call.get("custom") or call) for call in calls)
    return tuple(tool_call(f["name"], f.get("arguments", f.get("input", {})), call.get("id")) for call, f in each)


def spoken(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_text(call.arguments)}}


def text_in(content: Any) -> str:
    """A message's text. Other parts, such as images, are only named."""
    if not isinstance(content, list):
        return "" if content is None else to_text(content)
    return "\n".join(p if isinstance(p, str) else p.get("text", f"[{p.get('type')}]") for p in content)


def shown(role: str, content: Any, calls: tuple[ToolCall, ...] = (), answers: str | None = None) -> Json:
    """A message as spans hold it, whatever its wire format."""
    message: Json = {"role": role, "content": text_in(content)}
    if calls:
        message["tool_calls"] = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls]
    if answers:
        message["tool_call_id"] = answers
    return message


def count(counts: Json | None, name: str) -> int:
    return int((counts or {}).get(name) or 0)


def openai_usage(usage: Json | None, input: str, output: str) -> Usage | None:
    if not usage or usage.get(input) is None:
        return None
    read, written = count(usage, input), count(usage, output)
    details, reasoning = usage.get(f"{input}_details"), count(usage.get(f"{output}_details"), "reasoning_tokens")
    # Gemini and xAI bill reasoning that they count in the total alone.
    if (unlisted := count(usage, "total_tokens") - read - written) > 0 and output in usage:
        written, reasoning = written + unlisted, reasoning or unlisted
    cached = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    return Usage(1, 0, read, written, cached, count(details, "cache_write_tokens"), reasoning)


def reported_cost(usage: Json | None) -> float | None:
    """OpenRouter's. With a key of the user's own, `cost` is only its fee."""
    if not usage or not isinstance(cost := usage.get("cost"), int | float):
        return None
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    return float(cost + (upstream or 0))

"""OpenAI Chat Completions, which most other providers speak too."""

from trialkit.models.wires.shapes import (
    Answer,
    Json,
    Prompt,
    calls_in,
    openai_usage,
    reported_cost,
    shown,
    spoken,
    text_in,
)

PATH = "/chat/completions"
FIELDS: tuple[str, ...] = ("messages",)
_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


def build(prompt: Prompt) -> Json:
    body: Json = {"messages": [_message(message) for message in prompt.messages]}
    if prompt.tools:
        body["tools"] = [tool if "type" in tool else {"type": "function", "function": tool} for tool in prompt.tools]
    if prompt.schema:
        form = {"name": "reply", "schema": prompt.schema, "strict": prompt.strict}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    if prompt.effort:
        body["reasoning_effort"] = prompt.effort
    if prompt.max_tokens is not None:
        body["max_tokens"] = prompt.max_tokens
    return body


def _message(message: Json) -> Json:
    sent = {name: value for name, value in message.items() if name not in ("native", "tool_calls")}
    if calls := calls_in(message):
        sent["tool_calls"] = list(map(spoken, calls))
    return sent | dict(message.get("native", {}).get(PATH, {}))


def messages(body: Json) -> list[Json]:
    return [shown(m["role"], m.get("content"), calls_in(m), m.get("tool_call_id")) for m in body["messages"]]


def read(body: Json) -> Answer:
    choice = (body.get("choices") or [{}])[0]
    message, usage = choice.get("message") or {}, body.get("usage")
    content, calls = message.get("content"), calls_in(message)
    if isinstance(content, list):  # Mistral's reasoning models
        content = [part for part in content if part.get("type") == "text"]
    finish = choice.get("finish_reason", None) or ("stop" if message and "unfinished" not in body else "")
    native = {name: message[name] for name in ("reasoning_details", "reasoning_content") if message.get(name)}
    if any("extra_content" in call for call in message.get("tool_calls") or ()):  # Gemini's signed thoughts
        native["tool_calls"] = message["tool_calls"]
    return Answer(
        body.get("model") or "",
        text_in(content) or message.get("refusal") or "",
        message.get("reasoning") or message.get("reasoning_content") or "",
        calls,
        "content_filter" if message.get("refusal") else "tool_calls" if calls and finish == "stop" else finish,
        openai_usage(usage, "prompt_tokens", "completion_tokens"),
        reported_cost(usage),
        service_tier=body.get("service_tier") or "",
        native=native,
        error=body.get("error")
        or choice.get("error")
        or ("the reply ended in an error" if finish == "error" else None),
    )


def fold(events: list[Json]) -> Json:
    body: Json = {"unfinished": True}
    parts: dict[int, list[Json]] = {0: []}
    for event in events:
        body.update((name, event[name]) for name in ("model", "usage", "error", "service_tier") if event.get(name))
        for part in event.get("choices") or ():
            parts.setdefault(part.get("index") or 0, []).append(part)
    choices = [_fold_choice(parts[index]) for index in sorted(parts)]
    # The first choice speaks for the reply, which is whole only if every choice is.
    for choice in choices[1:]:
        if choice.get("error"):
            choices[0].setdefault("error", choice["error"])
        if choice.get("finish_reason") in (None, "error"):
            choices[0].pop("finish_reason", None)
    return body | {"choices": choices}


def _fold_choice(parts: list[Json]) -> Json:
    choice: Json = {}
    texts: dict[str, list[str]] = {name: [] for name in _TEXTS}
    calls: dict[object, Json] = {}
    for part in parts:
        choice.update((name, part[name]) for name in ("finish_reason", "error") if part.get(name))
        delta = part.get("delta") or {}
        for name in _TEXTS:
            if delta.get(name):
                texts[name].append(text_in(delta[name]))
        for piece in delta.get("tool_calls") or ():
            _grow(calls, piece)
        if delta.get("function_call"):
            _grow(calls, {"index": "function_call", "function": delta["function_call"]})
    message = {name: "".join(pieces) for name, pieces in texts.items()} | {"tool_calls": list(calls.values())}
    return choice | {"message": message}


def _grow(calls: dict[object, Json], piece: Json) -> None:
    """Gemini sends whole calls, with no index."""
    call = calls.setdefault(piece.get("index", len(calls)), {"function": {"name": "", "arguments": ""}})
    call.update((name, piece[name]) for name in ("id", "type", "extra_content") if piece.get(name))
    function = piece.get("function") or {}
    call["function"]["name"] = function.get("name") or call["function"]["name"]
    call["function"]["arguments"] += function.get("arguments") or ""


def has_token(event: Json) -> bool:
    deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
    return any(delta.get(name) for delta in deltas for name in (*_TEXTS, "tool_calls"))


def is_last(event: Json) -> bool:
    return bool(event.get("error"))

"""A scripted provider on loopback. It speaks the three wire formats, streamed and not, and embeds text.

    provider.script("Paris", Say(tools=[("search", {"q": "x"})]), Fail(429), Raw(b"..."))  # the next replies, in order
    provider.answer = lambda seen: seen.text.upper()  # all the rest; the default is "ok"
    provider.requests  # what it has been sent

The `provider` fixture points OPENAI_BASE_URL and the like at it, for this process and those that it starts.
"""

import asyncio
import inspect
import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field

import pytest
from aiohttp import web


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def text(self):
        """That of the last message."""
        last = self.body.get("messages") or self.body.get("input")
        last = last[-1] if isinstance(last, list) else last
        content = last if isinstance(last, str) else last.get("content") or last.get("output") or ""
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@dataclass
class Say:
    text: str = ""
    tools: list = field(default_factory=list)
    """Pairs of a name and its arguments."""
    input: int = 10
    """With the cached tokens."""
    output: int = 5
    cached: int = 0
    cut_off: bool = False
    delay: float = 0.0
    headers: dict = field(default_factory=dict)
    hold: threading.Event | None = None
    """A stream stops after its first word until this is set."""


@dataclass
class Raw:
    content: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    stream: bool = False
    drop: bool = False
    """Break the connection after the content."""


def Fail(status, message="it failed", code=None, retry_after=0):
    """By default it may be retried at once, which keeps tests quick."""
    error = {"type": "error", "error": {"message": message, "type": code or "error", "code": code}}
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Raw(json.dumps(error).encode(), status, headers)


class Provider:
    def __init__(self):
        self.requests = []
        self.answer = lambda seen: "ok"
        self.flying = self.most_flying = 0
        self._script = deque()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.env = {f"{name}_BASE_URL": f"{self.url}/v1" for name in ("OPENAI", "OPENROUTER", "GEMINI", "OLLAMA")}
        self.env |= {"ANTHROPIC_BASE_URL": self.url, "OPENAI_API_KEY": "test", "ANTHROPIC_API_KEY": "test"}

    def script(self, *replies):
        self._script.extend(replies)

    async def _start(self):
        app = web.Application(client_max_size=10**8)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def stop(self):
        if self._runner.sites:
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.path_qs, headers, json.loads(await request.read() or b"{}"), time.monotonic())
        self.requests.append(seen)
        self.flying += 1
        self.most_flying = max(self.most_flying, self.flying)
        try:
            reply = self._script.popleft() if self._script else self.answer(seen)
            reply = await reply if inspect.isawaitable(reply) else reply
            if isinstance(reply, Raw):
                return await _raw(request, reply)
            return await _say(request, seen, reply if isinstance(reply, Say) else Say(reply), len(self.requests))
        finally:
            self.flying -= 1


async def _raw(request, raw):
    headers = {"content-type": "text/event-stream" if raw.stream else "application/json"} | raw.headers
    response = web.StreamResponse(status=raw.status, headers=headers)
    await response.prepare(request)
    await response.write(raw.content)
    if raw.drop:
        await asyncio.sleep(0.05)
        request.transport.close()
    return response


async def _say(request, seen, say, number):
    await asyncio.sleep(say.delay)
    calls = [(f"call_{number}_{index}", name, arguments) for index, (name, arguments) in enumerate(say.tools)]
    form = {"completions": _chat, "responses": _responses, "messages": _anthropic, "embeddings": _embeddings}
    body, events = form.get(request.path.rpartition("/")[2], lambda *_: ({}, []))(seen.body, say, calls)
    if not seen.body.get("stream"):
        return web.json_response(body, headers=say.headers)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"} | say.headers)
    await response.prepare(request)
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        data = event if event == "[DONE]" else json.dumps(event)
        await response.write(f"{name}data: {data}\n\n".encode())
        while say.hold and f'"{_words(say.text)[0]}"' in data and not say.hold.is_set():
            await asyncio.sleep(0.005)
    return response


def _words(text):
    return [word if index == 0 else f" {word}" for index, word in enumerate(text.split(" "))] if text else []


def _chat(asked, say, calls):
    tools = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (id, name, arguments) in enumerate(calls)
    ]
    finish = "length" if say.cut_off else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": say.input, "completion_tokens": say.output, "total_tokens": say.input + say.output}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
    head = {"id": "chatcmpl-1", "created": 1, "model": asked.get("model", ""), "object": "chat.completion"}
    message = {"role": "assistant", "content": say.text or None} | ({"tool_calls": tools} if tools else {})
    deltas = [{"role": "assistant"}, *({"content": w} for w in _words(say.text)), *({"tool_calls": [t]} for t in tools)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    chunks = [{"choices": [choice]} for choice in [*choices, {"index": 0, "delta": {}, "finish_reason": finish}]]
    if (asked.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    body = head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    return body, [*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]"]


def _responses(asked, say, calls):
    content = [{"type": "output_text", "text": say.text, "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    output = [message] * bool(say.text) + [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in calls
    ]
    usage = {"input_tokens": say.input, "output_tokens": say.output, "total_tokens": say.input + say.output}
    usage |= {"input_tokens_details": {"cached_tokens": say.cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": asked["model"]}
    body = head | {"status": "incomplete" if say.cut_off else "completed", "output": output, "usage": usage}
    body["incomplete_details"] = {"reason": "max_output_tokens"} if say.cut_off else None
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    return body, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": word} | place for word in _words(say.text)),
        {"type": f"response.{body['status']}", "response": body},
    ]


def _anthropic(asked, say, calls):
    blocks = [{"type": "text", "text": say.text}] * bool(say.text)
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    stop = {"stop_reason": "max_tokens" if say.cut_off else "tool_use" if calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": say.input - say.cached, "cache_read_input_tokens": say.cached, "output_tokens": say.output}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": asked["model"]}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in _words(say.text)]
        else:
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": say.output}},
        {"type": "message_stop"},
    ]
    return head | stop | {"content": blocks, "usage": usage}, events


def _embeddings(asked, say, calls):
    """A text's vector counts its letters."""
    texts = [asked["input"]] if isinstance(asked["input"], str) else asked["input"]
    vectors = [[float(text.lower().count(letter)) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = {"prompt_tokens": say.input, "total_tokens": say.input}
    return {"object": "list", "model": asked["model"], "data": data, "usage": usage}, []


@pytest.fixture
def provider(monkeypatch, no_real_providers):
    made = Provider()
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    yield made
    made.stop()

"""`tk.model`."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any, cast, overload

import msgspec
from msgspec.structs import replace

from trialkit.errors import Halted, OutsideError, UsageError, WrongAnswer
from trialkit.models.exchange import Request, Response, Send
from trialkit.models.pipeline.call_spans import record_unsent
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.models.project_context import aliases
from trialkit.models.prompts import Image, conversation
from trialkit.models.provider_errors import ContextWindowError, RequestError, may_reject_schema
from trialkit.models.providers import Endpoint, endpoint
from trialkit.models.schemas import Shape, tool_of
from trialkit.models.wires import anthropic, chat, embeddings
from trialkit.models.wires.shapes import ChatWire, Json, Prompt, Wire, loads, spoken
from trialkit.records.spans import ModelCallInfo, ToolCall
from trialkit.records.usage import Cost, Usage
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.tracing.state import CURRENT_STEP
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record
from trialkit.values.text import truncate
from trialkit.values.thinking import split_reply

MAX_EMBEDDED = 256
"""Texts in one request."""

_TRANSPORT = "trialkit.models.transport"


class Reply(Record):
    """A model's answer. Put it in the next call's messages to carry the conversation on."""

    text: str
    """The answer, without any `<think>` block."""
    call: ModelCallInfo
    """The figures of the call, as its span has them."""
    message: Json
    parsed: Any = None
    """With `schema=`, the text as that type. None if the model called a tool instead."""
    reasoning: str = ""

    @property
    def tool_calls(self) -> list[ToolCall]:
        return list(self.call.tool_calls)

    @property
    def usage(self) -> Usage:
        return self.call.usage

    @property
    def cost(self) -> Cost:
        return self.call.cost

    @property
    def finish_reason(self) -> str:
        return self.call.finish_reason


class _SchemaRejected(Exception):
    """The provider refused a request whose schema was optional."""


class Model:
    def __init__(self, name: str, options: Json) -> None:
        self.name = name
        self._options = options

    def __repr__(self) -> str:
        return f"model({self.name!r})"

    @must_be_awaited
    async def chat(
        self,
        messages: Any,
        *,
        system: str | None = None,
        images: Image | Iterable[Image] = (),
        tools: Iterable[Any] | None = None,
        schema: Any = None,
        **options: Any,
    ) -> Reply:
        """Send text, or a list of messages and earlier replies.

        `tools` are functions or dicts, and `schema` is a type or a JSON Schema. `max_tokens` and `reasoning_effort` are
        put in each provider's words, and other options are sent as they are. A reply that breaks the schema fails the
        trial. A request that the provider finds wrong raises RequestError, or its subclass ContextWindowError.
        """
        shape = None if schema is None else Shape(schema)
        reply = await self._reply(conversation(messages, system, images), tools or (), shape, options)
        if shape is None or reply.tool_calls:
            return reply
        return replace(reply, parsed=_parsed(shape, reply))

    async def _reply(
        self,
        messages: list[Json],
        tools: Iterable[Any],
        shape: Shape | None,
        options: Json,
        schema_optional: bool = False,
    ) -> Reply:
        place = self._endpoint()
        wire, options = place.provider.wire, self._all(place, options)
        prompt = Prompt(
            messages,
            [tool_of(tool) for tool in tools],
            shape.sent if shape else None,
            bool(shape and shape.strict),
            options.pop("reasoning_effort", None),
            options.pop("max_tokens", None),
        )
        passage, _ = await _call(place, wire, _merged(_built(place, wire, prompt), options), schema_optional)
        answer = passage.answer
        # The message keeps its <think> block, so that the model gets back exactly what it wrote.
        message: Json = {"role": "assistant", "content": answer.text}
        if answer.tool_calls:
            message["tool_calls"] = list(map(spoken, answer.tool_calls))
        if answer.native:
            message["native"] = {wire.PATH: answer.native}
        text, thinking = split_reply(answer.text)
        reasoning = "\n\n".join(part for part in (answer.reasoning, thinking) if part)
        return Reply(text, passage.call, message, reasoning=reasoning)

    @overload
    async def embed(self, texts: str, **options: Any) -> list[float]: ...
    @overload
    async def embed(self, texts: Sequence[str], **options: Any) -> list[list[float]]: ...
    @must_be_awaited
    async def embed(self, texts: str | Sequence[str], **options: Any) -> list[float] | list[list[float]]:
        """A vector for a text, or one for each of a list."""
        place = self._endpoint()
        if place.provider.wire is anthropic:
            raise UsageError(f'"{self.name}" cannot embed text, since Anthropic has no such API: use another provider')
        each, vectors = to_jsonable([texts] if isinstance(texts, str) else list(texts)), []
        for start in range(0, len(each), MAX_EMBEDDED):
            batch = each[start : start + MAX_EMBEDDED]
            _, response = await _call(place, embeddings, {"input": batch} | self._all(place, options))
            assert isinstance(response.body, bytes)
            items = sorted(loads(response.body)["data"], key=lambda item: item.get("index", 0))
            if len(items) != len(batch):
                raise OutsideError("provider", f"{self.name} gave {len(items)} embeddings for {len(batch)} texts")
            vectors += [item["embedding"] for item in items]
        return vectors[0] if isinstance(texts, str) else vectors

    def _endpoint(self) -> Endpoint:
        try:
            return endpoint(self.name, aliases())
        except UsageError as error:
            record_unsent(to_jsonable(self.name), to_jsonable(str(error)))
            raise

    def _all(self, place: Endpoint, options: Json) -> Json:
        """None takes an option away."""
        given = (place.alias.options if place.alias else {}) | self._options | options
        return {name: to_jsonable(value) for name, value in given.items() if value is not None}


def model(name: "str | Model", **options: Any) -> Model:
    """A model, by `provider/model` or by an alias from the config. `options` go with each of its requests."""
    if isinstance(name, Model):
        return Model(name.name, name._options | options)
    if not isinstance(name, str):
        raise UsageError(f'a model is named by text, such as "openai/gpt-5-mini", not by {name!r}')
    return Model(name.strip(), options)


async def chat_under_schema(model: Model, prompt: str, system: str, schema: Json) -> Reply | None:
    """Ask for a reply that fits `schema`, and leave the reading of it to the caller.

    Returns None if the provider rejects the schema.
    """
    try:
        return await model._reply(conversation(prompt, system, ()), (), Shape(schema), {}, schema_optional=True)
    except _SchemaRejected:
        return None


def _built(place: Endpoint, wire: ChatWire, prompt: Prompt) -> Json:
    body = wire.build(prompt)
    if place.provider.name == "openai" and place.hosted and "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")  # Other servers know only the older name.
    return body


def with_alias_options(place: Endpoint, wire: Wire, body: Json) -> Json:
    """Another program's request, with the alias's options over its own, apart from whether it streams."""
    if not (place.alias and place.alias.options) or wire is embeddings:
        return body
    options = dict(place.alias.options)
    effort, most = options.pop("reasoning_effort", None), options.pop("max_tokens", None)
    worded = _built(place, cast(ChatWire, wire), Prompt([], [], None, False, effort, most))
    kept = (*wire.FIELDS, "stream", *(["max_tokens"] if most is None else []))
    return _merged(body, {name: value for name, value in _merged(worded, options).items() if name not in kept})


def _merged(body: Json, options: Json) -> Json:
    """An option such as `reasoning={"summary": "auto"}` adds to what is already under its name."""
    both = [name for name in options if isinstance(options[name], dict) and isinstance(body.get(name), dict)]
    return body | options | {name: body[name] | options[name] for name in both}


def _parsed(shape: Shape, reply: Reply) -> Any:
    if reply.finish_reason in ("length", "content_filter"):
        problem = reply.call.warnings[0]
    else:
        try:
            return shape.parse(reply.text)
        except ValueError as error:
            problem = truncate(str(error), 400)
    raise WrongAnswer(f"the reply broke its schema: {problem}. It was: {truncate(reply.text, 200)}")


async def _call(place: Endpoint, wire: Wire, body: Json, schema_optional: bool = False) -> tuple[ModelCall, Response]:
    body = {"model": place.model} | body
    if wire is chat and body.get("stream"):
        body.setdefault("stream_options", {"include_usage": True})
    request = Request(wire, place.url_of(wire.PATH), place.headers(), msgspec.json.encode(body), body)
    passage = ModelCall(request, alias=place.alias, provider=place.provider.name, schema_optional=schema_optional)
    response = await passage.through(sender(place, request), live=False)
    if not (refusal := passage.refusal):
        return passage, response
    if schema_optional and may_reject_schema(refusal):
        raise _SchemaRejected(refusal.message)
    if refusal.kind in ("wrong", "too long"):
        raise (ContextWindowError if refusal.kind == "too long" else RequestError)(refusal.message, refusal.status)
    raise Halted(refusal.message) if refusal.kind == "fatal" else OutsideError("provider", refusal.message)


def sender(place: Endpoint, request: Request) -> Send:
    async def send(content: bytes) -> Response:
        if (place.hosted or (place.alias and place.alias.key_env)) and not request.secrets:
            raise Halted(f"{place.model} needs a key: set {place.key_envs[0]}, in the environment or in .env")
        response: Response = await _transport().post(request.url, request.headers, content)
        return response

    return send


def _transport() -> Any:
    """aiohttp is slow to import, and a replay never needs it."""
    if hasattr(module := sys.modules.get(_TRANSPORT), "post"):
        return module
    step = CURRENT_STEP.get()
    with step.paused() if step else nullcontext():
        return import_module(_TRANSPORT)

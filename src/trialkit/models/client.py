"""`tk.model`: a small client that calls any provider's models through trialkit's pipeline."""

from collections.abc import Iterable, Sequence
from typing import Any, overload

import msgspec
from msgspec.structs import replace

from trialkit.errors import Halted, OutsideError, UsageError, WrongAnswer
from trialkit.models.exchange import Request, Response
from trialkit.models.pipeline.call_spans import record_unsent
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.models.project_context import aliases
from trialkit.models.prompts import Image, build_messages
from trialkit.models.provider_errors import ContextWindowError, ProviderError, RequestError, may_reject_schema
from trialkit.models.providers import Endpoint, resolve_endpoint
from trialkit.models.schemas import ReplySchema, tool_definition
from trialkit.models.sending import make_sender
from trialkit.models.wires.azure_urls import is_azure_url
from trialkit.models.wires.logprobs import TokenLogprob
from trialkit.models.wires.openai_chat import OPENAI, OpenAIChat
from trialkit.models.wires.openai_models import is_reasoning_model, needs_responses_api
from trialkit.models.wires.openai_responses import OpenAIResponses
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Prompt, WireFormat
from trialkit.records.chat_messages import ChatMessage, to_chat_tool_call
from trialkit.records.spans import ModelCallInfo, ToolCall
from trialkit.records.usage import Cost, Usage
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record
from trialkit.values.text import truncate
from trialkit.values.thinking import split_reply


class Reply(Record):
    """A model's answer. Add it to the next call's messages to continue the conversation."""

    text: str
    """The answer, without any `<think>` block."""
    call: ModelCallInfo
    """The call's tokens, cost and timing, as recorded in its span."""
    message: ChatMessage
    """The answer as a message for the next call."""
    parsed: Any = None
    """With `schema=`, the text parsed as that type. None if the model called a tool instead."""
    reasoning: str = ""
    logprobs: list[TokenLogprob] | None = None
    """With `logprobs=True`, each token's `token`, `logprob` and `top_logprobs`. None if the provider gave none."""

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
    """A model's name with default options. The name is resolved at each call, so it can be created at import time."""

    def __init__(self, name: str, options: Json) -> None:
        # The names of this class, its module and these attributes are part of `tk.cached` fingerprints.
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

        `tools` are functions or dicts, and `schema` is a type or a JSON Schema. `max_tokens`, `reasoning_effort` and
        `prompt_caching` are translated for each provider, and other options are sent as they are. A reply that does not
        match the schema fails the trial. A request that the provider rejects raises RequestError or its subclass
        ContextWindowError.
        """
        reply_schema = None if schema is None else ReplySchema(schema)
        conversation = build_messages(messages, system, images)
        reply = await self._chat(conversation, tools=tools or (), schema=reply_schema, options=options)
        if reply_schema is None or reply.tool_calls:
            return reply
        return replace(reply, parsed=_parse_reply(reply, reply_schema))

    async def _chat(
        self,
        messages: list[ChatMessage],
        *,
        tools: Iterable[Any],
        schema: ReplySchema | None,
        options: Json,
        schema_optional: bool = False,
    ) -> Reply:
        endpoint = self._resolve_endpoint()
        prompt = Prompt(messages, tools=[tool_definition(tool) for tool in tools])
        if schema is not None:
            prompt = replace(prompt, schema=schema.for_request, strict=schema.strict)
        options = self._combine_options(endpoint, options)
        wire = _choose_format(endpoint, prompt, options)
        body = _build_body(endpoint, wire, prompt, options)
        model_call, _ = await _call_model(endpoint, wire, body, schema_optional=schema_optional)
        return _build_reply(model_call.reply, model_call.info, wire)

    @overload
    async def embed(self, texts: str, **options: Any) -> list[float]: ...
    @overload
    async def embed(self, texts: Sequence[str], **options: Any) -> list[list[float]]: ...
    @must_be_awaited
    async def embed(self, texts: str | Sequence[str], **options: Any) -> list[float] | list[list[float]]:
        """Return the embedding of a text, or a list of embeddings for a list of texts."""
        endpoint = self._resolve_endpoint()
        wire = endpoint.wire.embedding_format
        if wire is None:
            provider = endpoint.provider.name.capitalize()
            raise UsageError(f'"{self.name}" cannot embed text, since {provider} has no such API: use another provider')

        inputs = to_jsonable([texts] if isinstance(texts, str) else list(texts))
        options = self._combine_options(endpoint, options)
        vectors = []
        batch_size = endpoint.provider.max_embedding_batch
        for start in range(0, len(inputs), batch_size):
            batch = inputs[start : start + batch_size]
            _, response = await _call_model(endpoint, wire, wire.build_request(batch) | options)
            assert isinstance(response.body, bytes)
            received = wire.read_vectors(try_parse_json(response.body))
            if len(received) != len(batch):
                raise OutsideError("provider", f"{self.name} gave {len(received)} embeddings for {len(batch)} texts")
            vectors.extend(received)
        return vectors[0] if isinstance(texts, str) else vectors

    def _resolve_endpoint(self) -> Endpoint:
        try:
            return resolve_endpoint(self.name, aliases())
        except UsageError as error:
            # The app may catch the error, and the trial must still show that a call failed.
            record_unsent(to_jsonable(self.name), to_jsonable(str(error)))
            raise

    def _combine_options(self, endpoint: Endpoint, call_options: Json) -> Json:
        """The call's options override the model's, which override the alias's. A value of None removes an option."""
        alias_options = endpoint.alias.options if endpoint.alias else {}
        options = alias_options | self._options | call_options
        return {name: to_jsonable(value) for name, value in options.items() if value is not None}


def model(name: "str | Model", **options: Any) -> Model:
    """Return a model, named as `provider/model` or by an alias from the config. `options` go with each request."""
    if isinstance(name, Model):
        return Model(name.name, name._options | options)
    if not isinstance(name, str):
        raise UsageError(f'a model\'s name must be a string, such as "openai/gpt-5-mini", not {name!r}')
    return Model(name.strip(), options)


async def chat_under_schema(model: Model, prompt: str, system: str, schema: Json) -> Reply | None:
    """Ask for a reply that matches `schema`, without parsing it. Returns None if the provider rejects the schema."""
    messages = build_messages(prompt, system)
    try:
        return await model._chat(messages, tools=(), schema=ReplySchema(schema), options={}, schema_optional=True)
    except _SchemaRejected:
        return None


def with_alias_options(endpoint: Endpoint, wire: WireFormat, body: Json) -> Json:
    """Apply an alias's options to another program's request. Its prompt, and whether it streams, do not change."""
    options = endpoint.alias.options if endpoint.alias else {}
    if not options or not isinstance(wire, ChatFormat):
        return body
    # Building a request with no messages translates the options into this wire format.
    overrides = _build_body(endpoint, wire, Prompt(messages=[]), options)
    for name in (*wire.prompt_fields, "stream"):
        overrides.pop(name, None)
    if options.get("max_tokens") is None:
        overrides.pop("max_tokens", None)  # Only the wire format's default, which must not replace the program's.
    return _merge_options(body, overrides)


def _choose_format(endpoint: Endpoint, prompt: Prompt, options: Json) -> ChatFormat:
    """Return the endpoint's own wire format, unless the model takes this prompt only through the Responses API."""
    if endpoint.provider.name not in ("openai", "azure"):
        return endpoint.wire
    if needs_responses_api(endpoint.model, bool(prompt.tools), options.get("reasoning_effort")):
        return OpenAIResponses()
    return endpoint.wire


def _build_body(endpoint: Endpoint, wire: ChatFormat, prompt: Prompt, options: Json) -> Json:
    """Build a request's body. The wire format translates the options that it knows, and adds the rest as they are."""
    options = dict(options)
    reasoning_effort = options.pop("reasoning_effort", None)
    max_tokens = options.pop("max_tokens", None)
    prompt = replace(prompt, reasoning_effort=reasoning_effort, max_tokens=max_tokens, model=endpoint.model)
    prompt = replace(prompt, caching=bool(options.pop("prompt_caching", False)))
    body = wire.build_request(prompt)
    for usual_name, hosted_name in _find_renamed_fields(endpoint, wire).items():
        if usual_name in body:
            body[hosted_name] = body.pop(usual_name)
    return _merge_options(body, wire.translate_options(options))


def _find_renamed_fields(endpoint: Endpoint, wire: ChatFormat) -> dict[str, str]:
    if endpoint.hosted:
        return endpoint.provider.renamed_fields
    # An openai/ alias may point at Azure.
    if isinstance(wire, OpenAIChat) and is_azure_url(endpoint.url) and is_reasoning_model(endpoint.model):
        return OPENAI.renamed_fields
    return {}


def _merge_options(body: Json, options: Json) -> Json:
    """Add options to a body. An object, such as `reasoning={"summary": "auto"}`, extends the body's own."""
    merged = dict(body)
    for name, value in options.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = body[name] | value
        else:
            merged[name] = value
    return merged


def _build_request(endpoint: Endpoint, wire: WireFormat, body: Json) -> Request:
    path, body = wire.address_request(endpoint.model, body)
    if "stream_options" not in body:
        body = wire.with_usage_requested(body) or body
    return Request(wire, endpoint.url_of(path), endpoint.headers(), msgspec.json.encode(body), body)


async def _call_model(
    endpoint: Endpoint, wire: WireFormat, body: Json, *, schema_optional: bool = False
) -> tuple[ModelCall, Response]:
    """Send a request through the pipeline. Raises if the call fails."""
    request = _build_request(endpoint, wire, body)
    model_call = ModelCall(
        request, alias=endpoint.alias, provider=endpoint.provider.name, schema_optional=schema_optional
    )
    response = await model_call.run(make_sender(endpoint, request), live=False)
    error = model_call.failure
    if error is None:
        return model_call, response
    if schema_optional and may_reject_schema(error):
        raise _SchemaRejected(error.message)
    raise to_exception(error)


def to_exception(error: ProviderError) -> BaseException:
    """Return what to raise for a call that failed."""
    if error.kind == "too long":
        return ContextWindowError(error.message, error.status)
    if error.kind == "invalid request":
        return RequestError(error.message, error.status)
    if error.kind == "fatal":
        return Halted(error.message)
    return OutsideError("provider", error.message)


def _build_reply(parsed: ParsedReply, call: ModelCallInfo, wire: WireFormat) -> Reply:
    # The message keeps its <think> block, so that the model gets back exactly what it wrote.
    message: ChatMessage = {"role": "assistant", "content": parsed.text}
    if parsed.tool_calls:
        message["tool_calls"] = [to_chat_tool_call(tool_call) for tool_call in parsed.tool_calls]
    if parsed.native:
        message["native"] = {wire.path: parsed.native}

    text, thinking = split_reply(parsed.text)
    reasoning = "\n\n".join(part for part in (parsed.reasoning, thinking) if part)
    return Reply(text=text, call=call, message=message, reasoning=reasoning, logprobs=parsed.logprobs)


def _parse_reply(reply: Reply, schema: ReplySchema) -> Any:
    """Return the reply's text as the schema's type. Raises WrongAnswer, which fails the trial, if it does not match."""
    if reply.finish_reason in ("length", "content_filter"):
        problem = reply.call.warnings[0]
    else:
        try:
            return schema.parse(reply.text)
        except ValueError as error:
            problem = truncate(str(error), 400)
    raise WrongAnswer(f"the reply broke its schema: {problem}. It was: {truncate(reply.text, 200)}")

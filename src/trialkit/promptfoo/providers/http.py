"""The `http` provider, which sends each prompt to an app.

The request is captured like any that an eval's code makes. So it has a span and, if it is a call to a model's API, it
goes through the pipeline. Only a provider's own host is cached: any other may be the app that is being tested.
"""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from trialkit.errors import OutsideError
from trialkit.masking.secrets import secrets_in_request
from trialkit.models.exchange import Unreachable, split_secrets
from trialkit.models.sending import import_transport
from trialkit.promptfoo.documents.files import load_references
from trialkit.promptfoo.js_values import is_truthy, parse_json, stringify
from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.provider_protocol import ProviderCall, ProviderResponse
from trialkit.promptfoo.providers.definition import ProviderDefinition
from trialkit.promptfoo.providers.http_requests import AUTH_TYPES, HttpRequest, build_request
from trialkit.promptfoo.providers.scripts import ProviderFailed, describe_call, read_result
from trialkit.promptfoo.providers.timing import Stopwatch
from trialkit.promptfoo.secrets import mask_in_this_run
from trialkit.promptfoo.templates.rendering import check_strings
from trialkit.promptfoo.transforms import Transform, TransformKind, load_transform
from trialkit.values.json_data import Json
from trialkit.values.retrying import Attempt, calculate_backoff, retry
from trialkit.values.text import truncate

_TEMPLATE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["url", "method", "request"], (str,)),
    **dict.fromkeys(["headers", "queryParams", "auth"], (dict,)),
    "body": (str, dict, list),
}
_OPTIONS = {
    *_TEMPLATE_TYPES,
    *("transformRequest", "transformResponse", "responseParser", "validateStatus", "maxRetries", "useHttps"),
    *("tools", "tool_choice", "stateful", "sessionSource"),
}
_DEFAULT_RETRIES = 4
_TEMPORARY_STATUSES = (429, 502, 503, 504)


class _Reply(NamedTuple):
    """An app's response."""

    status: int
    reason: str
    headers: dict[str, str]
    text: str
    latency_ms: int


class HttpProvider:
    """An app at a URL."""

    def __init__(self, definition: ProviderDefinition) -> None:
        definition.check_options(_OPTIONS)
        self._context = definition.context
        config = ConfigDict(definition.config.position, definition.config)
        for key in ("body", "request"):
            config[key] = load_references(config.get(key), config.position_of(key), self._context)
        self._context.problems.drop_wrong_types(config, _TEMPLATE_TYPES | {"maxRetries": (int,)})

        self.id = definition.id
        self.label = definition.label
        self.config: Json = config
        self._url: str = config.get("url") or definition.path
        self._check_request(config, definition)
        self._transform_request = self._load_transform(config, "transformRequest", "request")
        response_key = "transformResponse" if config.get("transformResponse") else "responseParser"
        self._transform_response = self._load_transform(config, response_key, "response")
        self._validate_status = self._load_transform(config, "validateStatus", "status")

    async def call(self, call: ProviderCall) -> ProviderResponse:
        variables = call.vars | {"prompt": call.prompt}
        for name in ("tools", "tool_choice"):
            if value := call.config.get(name, self.config.get(name)):
                variables[name] = value if isinstance(value, str) else stringify(value)
        prompt = call.prompt
        if self._transform_request:
            prompt = await self._transform_request.apply(prompt, variables, describe_call(call))
        request = build_request(self._url, self.config, variables, prompt, self._context.env)
        await mask_in_this_run(secrets_in_request(request.url, request.headers))

        reply = await retry(partial(self._attempt, request), self.config.get("maxRetries", _DEFAULT_RETRIES) + 1)
        await self._check_status(request, reply)
        return read_result(await self._read_reply(reply), self.label or self.id, reply.latency_ms)

    async def _attempt(self, request: HttpRequest, number: int) -> Attempt[_Reply]:
        transport = import_transport()
        content = None if request.body is None else request.body.encode(errors="backslashreplace")
        stopwatch = Stopwatch()
        try:
            response = await transport.request_app(request.method, request.url, request.headers, content)
        except Unreachable as error:
            raise OutsideError("provider", f"{split_secrets(request.url)[0]} cannot be reached: {error}") from None
        headers = {name.lower(): value for name, value in response.headers.items()}
        text = await response.text(errors="replace")
        reply = _Reply(response.status, response.reason or "", headers, text, stopwatch.read_milliseconds())
        if reply.status in _TEMPORARY_STATUSES:
            return Attempt(reply, calculate_backoff(number))
        return Attempt(reply)

    async def _check_status(self, request: HttpRequest, reply: _Reply) -> None:
        message = f"{split_secrets(request.url)[0]} answered {reply.status} {reply.reason}: {truncate(reply.text, 300)}"
        if self._validate_status:
            if not is_truthy(await self._validate_status.apply(reply.status)):
                raise ProviderFailed(message)
        elif reply.status >= 300:  # The app has not answered the prompt, and its error page could pass `not-contains`.
            raise ProviderFailed(f"{message.rstrip('.')}. To grade such a response, accept it with validateStatus")

    async def _read_reply(self, reply: _Reply) -> Json:
        """Return the response in promptfoo's form."""
        data: Any = None
        with suppress(ValueError):
            data = parse_json(reply.text)
        http = {"status": reply.status, "statusText": reply.reason, "headers": reply.headers}
        result = {"metadata": {"http": http}}
        if isinstance(data, dict) and "tokenUsage" in data:
            result["tokenUsage"] = data["tokenUsage"]
        if self._transform_response is None:
            return result | {"output": data if is_truthy(data) else reply.text}

        context = {"response": http | {"data": reply.text, "latencyMs": reply.latency_ms}}
        output = await self._transform_response.apply(data, reply.text, context)
        if output is None:
            position = self._transform_response.position
            raise ProviderFailed(f"{position}: the transform found nothing in {truncate(reply.text, 300)}")
        if isinstance(output, dict) and ("output" in output or "error" in output):
            return result | output
        return result | {"output": output}

    def _load_transform(self, config: ConfigDict, key: str, kind: TransformKind) -> Transform | None:
        return load_transform(config.get(key), config.position_of(key), self._context, kind)

    def _check_request(self, config: ConfigDict, definition: ProviderDefinition) -> None:
        problems = self._context.problems
        for key in _TEMPLATE_TYPES:
            check_strings(config.get(key), config.position_of(key), problems)
        if "auth" in config and config["auth"].get("type") not in AUTH_TYPES:
            problems.unsupported(config.position_of("auth"), f'"auth" of the type "{config["auth"].get("type")}"')
        if "request" in config or "multipart" in config:
            return
        if self._url in ("http", "https"):
            problems.add(definition.position, 'an http provider needs a "url" in its config')
        if "body" not in config and config.get("method") != "GET":
            problems.add(definition.position, 'an http provider needs a "body", or "method: GET"')
        if "body" in config and "method" not in config:
            problems.warn(
                config.position_of("body"), 'the body is not sent, since the method is GET. Add "method: POST"'
            )

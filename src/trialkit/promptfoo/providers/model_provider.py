"""What the providers of models share: their address and key, and the call through trialkit's pipeline."""

from typing import Any, ClassVar, NamedTuple

from trialkit.config.model_aliases import ModelAlias, Prices
from trialkit.errors import OutsideError
from trialkit.models.client import to_exception
from trialkit.models.exchange import Request, Send
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.models.providers import Endpoint
from trialkit.models.sending import make_sender
from trialkit.models.wires.openai_chat import OpenAIChat
from trialkit.models.wires.wire_format import Provider as HostedService
from trialkit.models.wires.wire_format import WireFormat
from trialkit.promptfoo.js_values import parse_json, stringify, to_number, to_string
from trialkit.promptfoo.provider_protocol import ProviderCall, ProviderResponse
from trialkit.promptfoo.providers.definition import ProviderDefinition, load_option_files
from trialkit.promptfoo.templates.rendering import find_unset_variables, render_strings
from trialkit.records.spans import ModelCallInfo
from trialkit.values.json_data import WRONG_SHAPE_ERRORS, Json, try_parse_json
from trialkit.values.text import truncate

CONNECTION_OPTIONS = {
    *("apiKey", "apiKeyEnvar", "apiKeyRequired", "useDefaultApiKey", "apiBaseUrl", "apiHost", "organization"),
    *("headers", "maxRetries", "cost", "inputCost", "outputCost", "basePath"),
}
_OPTION_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["apiBaseUrl", "apiHost", "apiKeyEnvar"], (str,)),
    **dict.fromkeys(["headers", "passthrough", "extra_body", "generationConfig", "thinking"], (dict,)),
    **dict.fromkeys(["maxRetries", "cost", "inputCost", "outputCost"], (int, float)),
}


class Service(NamedTuple):
    """A company's API, or a kind of server, with the environment variables that promptfoo reads for it."""

    name: str
    """Its name in spans and in the price list."""
    base_url: str
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...] = ()
    """One whose name ends in _HOST holds only a host."""
    host_path: str = "/v1"
    """What follows a bare host in the base URL."""


class ModelProvider:
    """One model behind one API. A subclass builds the request's body, and finds the output in the reply."""

    wire: ClassVar[WireFormat]
    own_options: ClassVar[set[str]] = set()
    null_fields: ClassVar[Json] = {}
    """Fields that are sent as null if they have no value. All others are then left out."""

    def __init__(self, definition: ProviderDefinition, service: Service, model: str) -> None:
        self.options = self.list_options()
        definition.check_options(self.options)
        config = load_option_files(definition.config, definition.context)
        definition.context.problems.drop_wrong_types(config, _OPTION_TYPES)

        self.id = definition.id
        self.label = definition.label
        self.config: Json = config
        self.model = model
        self.service = service
        self.definition = definition
        self.base_url = self._find_base_url().rstrip("/")
        if not self.base_url.startswith(("http://", "https://")) or "{{" in self.base_url:
            message = f'{self.id} needs the URL of its API, and has "{self.base_url}". Set apiBaseUrl or apiHost'
            definition.context.problems.add(definition.position, message)
        self._key_variables = (config["apiKeyEnvar"],) if config.get("apiKeyEnvar") else service.key_variables
        self.api_key = self._find_api_key()
        definition.context.secrets.add(self.api_key)
        self._alias = self._make_alias()
        if "temperature" in config and not self.takes_temperature():
            message = f"{model} does not take this temperature, so it is not sent, here or by promptfoo"
            definition.context.problems.warn(config.position_of("temperature"), message)

    def list_options(self) -> set[str]:
        return CONNECTION_OPTIONS | self.own_options

    def takes_temperature(self) -> bool:
        return True

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        """Return the request. Fields whose value is None are left out."""
        raise OutsideError("provider", f"{self.id} makes embeddings, and cannot answer a prompt")

    def read_output(self, reply: Json, config: Json) -> Any:
        """Return the answer as promptfoo gives it to assertions, or None if the reply has none."""

    def is_refusal(self, reply: Json) -> bool:
        """Return whether the API marks a reply, which has an output, as a refusal."""
        return False

    def build_url(self) -> str:
        return self.base_url + self.wire.path

    def build_headers(self, config: Json) -> dict[str, str]:
        """Return the headers that the API requires, with names in lower case."""
        return self.wire.request_headers(self.api_key)

    async def call(self, call: ProviderCall) -> ProviderResponse:
        config = self.config | call.config
        reply, model_call = await self.post(self.build_body(call, config), config)
        try:
            output = self.read_output(reply, config)
        except WRONG_SHAPE_ERRORS:
            output = None
        if output is None:
            raise OutsideError("provider", f"{self.id} gave no output: {truncate(stringify(reply), 300)}")

        info = model_call.info
        log_probs = model_call.reply.logprobs
        return ProviderResponse(
            output,
            latency_ms=(info.seconds or 0) * 1000,
            cost=info.cost.usd,
            token_usage=_count_tokens(info),
            cached=info.cached,
            finish_reason=info.finish_reason,
            is_refusal=self.is_refusal(reply),
            log_probs=[token.logprob for token in log_probs] if log_probs else None,
        )

    async def post(self, body: Json, config: Json) -> tuple[Json, ModelCall]:
        """Send a request through the pipeline, and return the reply. Raises if the call fails."""
        headers = {"content-type": "application/json"} | self.build_headers(config)
        headers |= {name.lower(): to_string(value) for name, value in (config.get("headers") or {}).items()}
        content = stringify(self.null_fields | without_none(body)).encode(errors="backslashreplace")
        request = Request(self.wire, self.build_url(), headers, content, try_parse_json(content))

        model_call = ModelCall(request, alias=self._alias, provider=self.service.name)
        response = await model_call.run(self.make_sender(request), live=False)
        if model_call.failure:
            raise to_exception(model_call.failure)
        assert isinstance(response.body, bytes)
        reply = try_parse_json(response.body)
        if not isinstance(reply, dict):
            raise OutsideError("provider", f"{self.id} streamed its reply. Remove `stream` from its passthrough")
        return reply, model_call

    def make_sender(self, request: Request) -> Send:
        """The service's own address needs a key. The key is missed only when a call is sent, so a replay needs none."""
        needs_key = self.config.get("apiKeyRequired", self.base_url.startswith("https://"))
        hosted = HostedService(
            self.service.name, self.service.base_url, key_envs=self._key_variables, needs_key=bool(needs_key)
        )
        return make_sender(Endpoint(hosted, OpenAIChat(), self.model, self.base_url, alias=None), request)

    def render_option(self, name: str, call: ProviderCall, config: Json) -> Any:
        return render_strings(config.get(name), call.vars, self.definition.context.env)

    def choose_number(self, config: Json, name: str, variable: str, default: float | None = None) -> Any:
        """Return an option's value, or else an environment variable's, or else promptfoo's default."""
        if config.get(name) is not None:
            return config[name]
        if text := self.definition.read_env(variable):
            return to_number(text)
        return None if config.get("omitDefaults") else default

    def _find_base_url(self) -> str:
        service = self.service
        if self.config.get("apiHost"):
            return _host_to_url(self.config["apiHost"], service)
        if self.config.get("apiBaseUrl"):
            return str(self.config["apiBaseUrl"])
        for variable in service.url_variables:
            if value := self.definition.read_env(variable):
                return _host_to_url(value, service) if variable.endswith("_HOST") else value
        return service.base_url

    def _find_api_key(self) -> str:
        written = to_string(self.config.get("apiKey") or "")
        if written and not find_unset_variables(written, self.definition.context.env):
            return written
        if self.config.get("useDefaultApiKey") is False and not self.config.get("apiKeyEnvar"):
            return ""
        return self.definition.read_env(*self._key_variables)

    def _make_alias(self) -> ModelAlias | None:
        """Return the provider's own prices and retries. Without any, a `[models]` table in trialkit.toml may apply."""
        input_cost = self.config.get("inputCost", self.config.get("cost"))
        output_cost = self.config.get("outputCost", self.config.get("cost"))
        prices = None
        if input_cost is not None and output_cost is not None:
            prices = Prices(input=input_cost * 1e6, output=output_cost * 1e6)
        elif input_cost is not None or output_cost is not None:
            self.definition.context.problems.add(self.definition.position, "give both inputCost and outputCost")
        if prices is None and "maxRetries" not in self.config:
            return None
        return ModelAlias(prices=prices, retries=self.config.get("maxRetries"))


def pick(config: Json, *names: str) -> Json:
    """Return those of the named options that are set."""
    return {name: config[name] for name in names if config.get(name) is not None}


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def parse_structured_output(output: Any, response_format: Any) -> Any:
    """An answer that was asked to match a JSON Schema is given to assertions as data, if it is JSON."""
    if isinstance(output, str) and isinstance(response_format, dict) and response_format.get("type") == "json_schema":
        try:
            return parse_json(output)
        except ValueError:
            pass
    return output


def add_thinking(output: Any, thinking: Any, config: Json) -> Any:
    if thinking and isinstance(output, str) and config.get("showThinking", True):
        return f"Thinking: {thinking}\n\n{output}"
    return output


def _host_to_url(host: str, service: Service) -> str:
    if "://" not in host:
        host = f"https://{host}"
    return host.rstrip("/") + service.host_path


def _count_tokens(info: ModelCallInfo) -> Json:
    prompt = info.usage.input_tokens
    completion = info.usage.output_tokens
    return {"prompt": prompt, "completion": completion, "total": prompt + completion}

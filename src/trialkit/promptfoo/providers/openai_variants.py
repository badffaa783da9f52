"""Services that use OpenAI's APIs with options, defaults or addresses of their own."""

import re
from typing import Any

from trialkit.models.exchange import Request, Send
from trialkit.models.providers import Endpoint
from trialkit.models.sending import make_sender
from trialkit.models.wires.openai_chat import AZURE, OpenAIChat
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.providers.chat_prompts import parse_messages
from trialkit.promptfoo.providers.definition import ProviderDefinition
from trialkit.promptfoo.providers.model_provider import CONNECTION_OPTIONS, ModelProvider, Service, pick
from trialkit.promptfoo.providers.openai import ChatProvider, CompletionProvider, EmbeddingsProvider
from trialkit.promptfoo.providers.openai_responses import ResponsesProvider
from trialkit.values.json_data import Json

_GROQ_OPTIONS = ("reasoning_format", "include_reasoning", "compound_custom", "search_settings")
_OPENROUTER_OPTIONS = ("transforms", "models", "route", "provider")
_MISTRAL_OPTIONS = (
    *("temperature", "top_p", "max_tokens", "frequency_penalty", "presence_penalty", "stop", "n", "safe_prompt"),
    *("random_seed", "prompt_mode", "reasoning_effort", "prompt_cache_key", "prediction", "metadata", "guardrails"),
    *("tool_choice", "parallel_tool_calls", "response_format"),
)
_PROCESSED_OPTIONS = {"tools", "functions", "response_format", "passthrough", "showThinking", "omitDefaults"}
"""Options that are templates, or that are not fields of the request."""
_AZURE_API_VERSION = "2024-12-01-preview"
_AZURE_REASONING_MODEL = re.compile(r"(^|-)(o[134]|gpt-[5-9])|deepseek[-_]r1|reasoning|thinking", re.IGNORECASE)


class GroqProvider(ChatProvider):
    """Groq's reasoning models take a temperature, and name their limit of tokens as OpenAI's do."""

    own_options = {*ChatProvider.own_options, *_GROQ_OPTIONS}

    def choose_generation_options(self, model: str, call: ProviderCall, config: Json) -> Json:
        options = super().choose_generation_options(model, call, config) | pick(config, *_GROQ_OPTIONS)
        if "gpt-oss" in model or "qwen" in model:
            options["max_tokens"] = None
            options["max_completion_tokens"] = config.get("max_completion_tokens", config.get("max_tokens"))
            options["reasoning_effort"] = self.render_option("reasoning_effort", call, config)
        return options


class OpenRouterProvider(ChatProvider):
    """OpenRouter adds options for choosing among its providers."""

    own_options = {*ChatProvider.own_options, *_OPENROUTER_OPTIONS}

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        # A test's `provider` option is its judge, so these come only from the provider's own config.
        return pick(self.config, *_OPENROUTER_OPTIONS) | super().build_body(call, config)

    def read_message(self, message: Json) -> Any:
        return message.get("function_call") or message.get("tool_calls") or message.get("content") or ""


class DeepSeekProvider(ChatProvider):
    """DeepSeek has no default limit of tokens, since its models' reasoning counts towards one."""

    def choose_generation_options(self, model: str, call: ProviderCall, config: Json) -> Json:
        return super().choose_generation_options(model, call, config) | {
            "max_tokens": self.choose_number(config, "max_tokens", "OPENAI_MAX_TOKENS"),
            "reasoning_effort": self.render_option("reasoning_effort", call, config),
        }


class LiteLLMProvider(ChatProvider):
    """A LiteLLM proxy has its own defaults, so promptfoo's are not sent."""

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        return super().build_body(call, {"omitDefaults": True} | config)


class OpenOptionsProvider(ChatProvider):
    """Together AI and Cerebras are sent every option in the provider's config, whether trialkit knows it or not."""

    def __init__(self, definition: ProviderDefinition, service: Service, model: str) -> None:
        self._extra_options = definition.config.keys() - CONNECTION_OPTIONS - _PROCESSED_OPTIONS
        super().__init__(definition, service, model)

    def list_options(self) -> set[str]:
        return super().list_options() | self._extra_options

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        passthrough = pick(self.config, *sorted(self._extra_options)) | (config.get("passthrough") or {})
        return super().build_body(call, config | {"passthrough": passthrough})


class CerebrasProvider(OpenOptionsProvider):
    """Cerebras refuses a request that has both limits of tokens."""

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        body = super().build_body(call, config)
        if body.get("max_completion_tokens"):
            body["max_tokens"] = None
        return body


class MistralProvider(ChatProvider):
    """Mistral has its own options, and no default temperature."""

    own_options = {*_MISTRAL_OPTIONS, "tools"}
    null_fields = {"random_seed": None}

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        body = {"model": self.model, "messages": parse_messages(call.prompt), "top_p": 1, "max_tokens": 1024}
        return body | pick(config, *_MISTRAL_OPTIONS) | {"tools": self.render_option("tools", call, config) or None}

    def read_output(self, reply: Json, config: Json) -> Any:
        message = reply["choices"][0]["message"]
        if isinstance(message.get("content"), list):
            texts = [part["text"] for part in message["content"] if part["type"] == "text"]
            message = message | {"content": "".join(texts) or message["content"]}
        return self.read_message(message)


class _AzureDeployment(ModelProvider):
    """Azure has the deployment's name in the URL, and signs in with Microsoft Entra ID if there is no key."""

    def build_url(self) -> str:
        version = self.config.get("apiVersion", _AZURE_API_VERSION)
        if version == "v1":
            return f"{self.base_url}/openai/v1{self.wire.path}"
        return f"{self.base_url}/openai/deployments/{self.model}{self.wire.path}?api-version={version}"

    def build_headers(self, config: Json) -> dict[str, str]:
        return {"api-key": self.api_key} if self.api_key else {}

    def make_sender(self, request: Request) -> Send:
        if self.api_key or not self.base_url.startswith("https://"):
            return super().make_sender(request)
        return make_sender(Endpoint(AZURE, OpenAIChat(), self.model, self.base_url, alias=None), request)


class AzureChatProvider(_AzureDeployment, ChatProvider):
    """Chat Completions on Azure, where promptfoo sends every sampling option."""

    own_options = {
        *ChatProvider.own_options,
        *("apiVersion", "modelName", "isReasoningModel", "o1", "systemPrompt", "data_sources", "deployment_id"),
    }

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        body = super().build_body(call, config) | pick(config, "data_sources", "deployment_id")
        if config.get("systemPrompt"):
            messages = body["messages"]
            roles = [message["role"] for message in messages]
            index = roles.index("system") if "system" in roles else 0
            replaced_count = int("system" in roles)
            messages[index : index + replaced_count] = [{"role": "system", "content": config["systemPrompt"]}]
        return body

    def choose_generation_options(self, model: str, call: ProviderCall, config: Json) -> Json:
        defaults = {"temperature": 0, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "max_tokens": 1024}
        options = {}
        for name, default in defaults.items():
            options[name] = self.choose_number(config, name, f"OPENAI_{name.upper()}", default)

        is_declared = config.get("isReasoningModel") or config.get("o1")
        if is_declared or _AZURE_REASONING_MODEL.search(config.get("modelName", model)):
            limit = self.choose_number(config, "max_completion_tokens", "OPENAI_MAX_COMPLETION_TOKENS")
            default_effort = None if config.get("omitDefaults") else "medium"
            options["max_completion_tokens"] = limit or options["max_tokens"]
            options["reasoning_effort"] = self.render_option("reasoning_effort", call, config) or default_effort
            options |= {"max_tokens": None, "temperature": None}
        return options

    def read_message(self, message: Json) -> Any:
        if message.get("content") is not None:
            return message["content"]
        return message.get("tool_calls") or message.get("function_call")


class AzureCompletionProvider(_AzureDeployment, CompletionProvider):
    """Completions on Azure."""

    own_options = {*CompletionProvider.own_options, "apiVersion"}


class AzureEmbeddingsProvider(_AzureDeployment, EmbeddingsProvider):
    """Embeddings on Azure."""

    own_options = {"apiVersion", "dimensions"}

    async def post(self, body: Json, config: Json) -> Any:
        return await super().post(body | pick(config, "dimensions"), config)


class AzureResponsesProvider(_AzureDeployment, ResponsesProvider):
    """The Responses API on Azure, which has no deployment in its URL."""

    own_options = {*ResponsesProvider.own_options, "apiVersion"}

    def build_url(self) -> str:
        return f"{self.base_url}/openai/v1/responses?api-version={self.config.get('apiVersion', 'preview')}"

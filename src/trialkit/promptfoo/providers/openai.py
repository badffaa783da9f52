"""OpenAI's Chat Completions, Completions and Embeddings APIs, which many other services offer too."""

import re
from typing import Any

from trialkit.models.wires.openai_chat import OpenAIChat
from trialkit.models.wires.openai_completions import OpenAICompletions
from trialkit.models.wires.openai_embeddings import OpenAIEmbeddings
from trialkit.promptfoo.js_values import parse_json
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.providers.anthropic import rejects_sampling_options
from trialkit.promptfoo.providers.chat_prompts import parse_messages
from trialkit.promptfoo.providers.model_provider import ModelProvider, add_thinking, parse_structured_output, pick
from trialkit.values.json_data import Json

SAMPLING_OPTIONS = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
ACCOUNT_OPTIONS = (
    *("user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)

_REASONING_MODEL = re.compile(r"(^|/)(ft:)?(o[134]|gpt-[5-9])")
_GPT_6 = re.compile(r"(^|[/:.-])gpt-6([.-]|$)")
_SENT_AS_WRITTEN = ("seed", "stop", "function_call", "tool_choice", "tool_resources", *ACCOUNT_OPTIONS)


def is_reasoning_model(model: str) -> bool:
    return _REASONING_MODEL.search(model) is not None


def is_gpt_6(model: str) -> bool:
    return _GPT_6.search(model) is not None


class OpenAIProvider(ModelProvider):
    """A model behind any of OpenAI's APIs."""

    def build_url(self) -> str:
        base, separator, query = self.base_url.partition("?")
        return base.rstrip("/") + self.wire.path + separator + query

    def build_headers(self, config: Json) -> dict[str, str]:
        headers = super().build_headers(config)
        if organization := config.get("organization") or self.definition.read_env("OPENAI_ORGANIZATION"):
            headers["openai-organization"] = str(organization)
        return headers

    def takes_temperature(self) -> bool:
        if is_gpt_6(self.model) and self.config.get("reasoning_effort") == "none":
            return True
        return not is_reasoning_model(self.model) and not rejects_sampling_options(self.model)


class ChatProvider(OpenAIProvider):
    """`POST /chat/completions`."""

    wire = OpenAIChat()
    own_options = {
        *SAMPLING_OPTIONS,
        *_SENT_AS_WRITTEN,
        *("max_tokens", "max_completion_tokens", "reasoning_effort", "reasoning", "verbosity", "showThinking"),
        *("tools", "functions", "response_format", "passthrough", "omitDefaults", "model"),
    }

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        passthrough = config.get("passthrough") or {}
        model = passthrough.get("model", self.model)
        body = {"model": self.model, "messages": parse_messages(call.prompt), **pick(config, *_SENT_AS_WRITTEN)}
        for name in ("tools", "functions", "response_format"):
            body[name] = self.render_option(name, call, config) or None
        body |= self.choose_generation_options(model, call, config)
        body |= passthrough
        if rejects_sampling_options(model):
            body |= dict.fromkeys(["temperature", "top_p", "top_k"])
        if is_reasoning_model(model):
            body.pop("max_tokens", None)
        return body

    def choose_generation_options(self, model: str, call: ProviderCall, config: Json) -> Json:
        """Return the options that depend on the kind of model, with promptfoo's defaults."""
        effort = self.render_option("reasoning_effort", call, config) or None
        options = {name: self.choose_number(config, name, f"OPENAI_{name.upper()}") for name in SAMPLING_OPTIONS}
        temperature = self.choose_number(config, "temperature", "OPENAI_TEMPERATURE", 0)
        if not is_reasoning_model(model):
            options["temperature"] = temperature
            options["max_tokens"] = self.choose_number(config, "max_tokens", "OPENAI_MAX_TOKENS", 1024)
            if "gpt-oss" in model:
                options["reasoning_effort"] = effort
            return options

        limit = self.choose_number(config, "max_completion_tokens", "OPENAI_MAX_COMPLETION_TOKENS")
        options |= {"temperature": None, "reasoning_effort": effort, "max_completion_tokens": limit}
        if "gpt-" in model:
            options["verbosity"] = config.get("verbosity")
        else:
            options["reasoning"] = self.render_option("reasoning", call, config)
        if is_gpt_6(model):
            options["max_completion_tokens"] = limit or config.get("max_tokens")
            options |= {"temperature": temperature} if effort == "none" else {"top_p": None}
        return options

    def is_refusal(self, reply: Json) -> bool:
        choice = reply["choices"][0]
        return bool(choice["message"].get("refusal")) or choice.get("finish_reason") == "content_filter"

    def read_output(self, reply: Json, config: Json) -> Any:
        message = reply["choices"][0]["message"]
        if self.is_refusal(reply):
            return message.get("refusal") or message.get("content") or "Content filtered by provider"
        output = parse_structured_output(self.read_message(message), config.get("response_format"))
        output = add_thinking(output, message.get("reasoning"), config)
        return add_thinking(output, message.get("reasoning_content"), config)

    def read_message(self, message: Json) -> Any:
        """Return the text, or the tool calls, or the whole message if it has both."""
        calls = message.get("function_call") or message.get("tool_calls")
        if not calls:
            return message.get("content")
        return message if message.get("content") else calls


class CompletionProvider(OpenAIProvider):
    """`POST /completions`."""

    wire = OpenAICompletions()
    own_options = {*SAMPLING_OPTIONS, "max_tokens", "best_of", "seed", "stop", "passthrough", "model"}

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        body = {"model": self.model, "prompt": call.prompt, **pick(self.config, "seed")}
        defaults = dict.fromkeys(SAMPLING_OPTIONS, 0) | {"top_p": 1, "max_tokens": 1024, "best_of": 1}
        for name, default in defaults.items():
            body[name] = self.choose_number(self.config, name, f"OPENAI_{name.upper()}", default)
        body["stop"] = self.config.get("stop") or ["<|im_end|>", "<|endoftext|>"]
        if stop := self.definition.read_env("OPENAI_STOP"):
            body["stop"] = parse_json(stop)
        return body | (config.get("passthrough") or {})

    def read_output(self, reply: Json, config: Json) -> Any:
        return reply["choices"][0]["text"]


class EmbeddingsProvider(OpenAIProvider):
    """`POST /embeddings`."""

    wire = OpenAIEmbeddings()
    own_options = {"passthrough", "model"}

    async def embed(self, text: str) -> list[float]:
        body = {"input": text, "model": self.model} | self.config.get("passthrough", {})
        reply, _ = await self.post(body, self.config)
        return OpenAIEmbeddings().read_vectors(reply)[0]

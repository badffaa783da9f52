"""Chooses the kind of provider that a path such as "openai:chat:gpt-5-mini" names."""

import re
from typing import NamedTuple

from trialkit.promptfoo.provider_protocol import Provider
from trialkit.promptfoo.providers import google, ollama, openai, openai_variants
from trialkit.promptfoo.providers.anthropic import AnthropicProvider
from trialkit.promptfoo.providers.commands import CommandProvider
from trialkit.promptfoo.providers.definition import ProviderDefinition
from trialkit.promptfoo.providers.http import HttpProvider
from trialkit.promptfoo.providers.model_provider import ModelProvider, Service
from trialkit.promptfoo.providers.openai_responses import ResponsesProvider
from trialkit.promptfoo.providers.scripts import EchoProvider, load_script_provider
from trialkit.promptfoo.scripts.loading import is_script_reference


class _Family(NamedTuple):
    """The providers whose paths start with one prefix."""

    service: Service
    apis: dict[str, type[ModelProvider]]
    """The class for `PREFIX:API:MODEL`, by API. The one under "" is for `PREFIX:MODEL`."""


_AZURE_URL_VARIABLES = (
    *("AZURE_API_BASE_URL", "AZURE_OPENAI_API_BASE_URL", "AZURE_OPENAI_BASE_URL"),
    *("AZURE_API_HOST", "AZURE_OPENAI_API_HOST"),
)
_FAMILIES = {
    "openai": _Family(
        Service(
            "openai",
            "https://api.openai.com/v1",
            ("OPENAI_API_KEY",),
            ("OPENAI_API_HOST", "OPENAI_API_BASE_URL", "OPENAI_BASE_URL"),
        ),
        {
            "": openai.ChatProvider,
            "chat": openai.ChatProvider,
            "responses": ResponsesProvider,
            "completion": openai.CompletionProvider,
            "embedding": openai.EmbeddingsProvider,
        },
    ),
    "anthropic": _Family(
        Service("anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), ("ANTHROPIC_BASE_URL",), ""),
        {"": AnthropicProvider, "messages": AnthropicProvider},
    ),
    "google": _Family(
        Service(
            "gemini",
            "https://generativelanguage.googleapis.com",
            ("GOOGLE_API_KEY", "GEMINI_API_KEY", "PALM_API_KEY"),
            ("GOOGLE_API_HOST", "PALM_API_HOST", "GOOGLE_API_BASE_URL"),
            "",
        ),
        {"": google.GeminiProvider, "embedding": google.GeminiEmbeddingsProvider},
    ),
    "azure": _Family(
        Service("azure", "", ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"), _AZURE_URL_VARIABLES, ""),
        {
            "chat": openai_variants.AzureChatProvider,
            "responses": openai_variants.AzureResponsesProvider,
            "completion": openai_variants.AzureCompletionProvider,
            "embedding": openai_variants.AzureEmbeddingsProvider,
        },
    ),
    "ollama": _Family(
        Service("ollama", "http://localhost:11434", ("OLLAMA_API_KEY",), ("OLLAMA_BASE_URL",), ""),
        {
            "": ollama.OllamaCompletionProvider,
            "completion": ollama.OllamaCompletionProvider,
            "chat": ollama.OllamaChatProvider,
            "embedding": ollama.OllamaEmbeddingsProvider,
        },
    ),
    "groq": _Family(
        Service("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
        {"": openai_variants.GroqProvider, "responses": ResponsesProvider},
    ),
    "mistral": _Family(
        Service(
            "mistral", "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), ("MISTRAL_API_HOST", "MISTRAL_API_BASE_URL")
        ),
        {
            "": openai_variants.MistralProvider,
            "chat": openai_variants.MistralProvider,
            "embedding": openai.EmbeddingsProvider,
        },
    ),
    "openrouter": _Family(
        Service("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
        {"": openai_variants.OpenRouterProvider},
    ),
    "deepseek": _Family(
        Service("deepseek", "https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",)),
        {"": openai_variants.DeepSeekProvider},
    ),
    "cerebras": _Family(
        Service("cerebras", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",)),
        {"": openai_variants.CerebrasProvider},
    ),
    "togetherai": _Family(
        Service("together", "https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
        {
            "": openai_variants.OpenOptionsProvider,
            "chat": openai_variants.OpenOptionsProvider,
            "embedding": openai.EmbeddingsProvider,
        },
    ),
    "litellm": _Family(
        Service("litellm", "http://localhost:4000", ("LITELLM_API_KEY",), ("LITELLM_API_BASE",)),
        {
            "": openai_variants.LiteLLMProvider,
            "chat": openai_variants.LiteLLMProvider,
            "embedding": openai.EmbeddingsProvider,
        },
    ),
}
_FAMILIES["azureopenai"] = _FAMILIES["azure"]

_DEFAULT_MODELS = {
    "openai:chat": "gpt-6-sol",
    "openai:responses": "gpt-6-sol",
    "openai:embedding": "text-embedding-3-large",
    "mistral:embedding": "mistral-embed",
}
_OTHER_APIS = re.compile(
    r"openai:(assistant|agents|codex|realtime|live|image|video|moderation|transcription|tts|speech|decisions|chatkit)\b"
    r"|openai:(dall-e|sora|whisper|gpt-image|gpt-realtime|gpt-live|omni-moderation)"
    r"|(togetherai|litellm):completion:"
    r"|anthropic:(?!messages:|claude-)|anthropic:claude-(agent-sdk|code)"
    r"|google:(?!gemini|gemma|embeddings?:)|google:.*-(image|tts)"
)
"""Paths that would pass for a model's name, and that promptfoo sends to an API which trialkit lacks."""
_OPENAI_API_BY_MODEL = {
    "responses": re.compile(r"gpt-(5\.[6-9]|[6-9]\b)|o[13]-pro|gpt-5[\d.]*-(pro|codex)|codex-mini|.*deep-research"),
    "completion": re.compile(r"gpt-3\.5-turbo-instruct|davinci-002|babbage-002"),
    "embedding": re.compile(r"text-embedding-"),
}


def create_provider(definition: ProviderDefinition) -> Provider | None:
    """Return the provider, or None after noting a problem."""
    path = definition.path
    prefix, _, rest = path.partition(":")
    if path == "echo":
        return EchoProvider(definition)
    if prefix in ("http", "https"):
        return HttpProvider(definition)
    if prefix == "exec":
        return CommandProvider(definition)
    if is_script_reference(path) and prefix not in ("golang", "ruby", "package"):
        return load_script_provider(definition)

    if prefix in _FAMILIES and not _OTHER_APIS.match(path):
        family = _FAMILIES[prefix]
        api, model = _split_api_and_model(prefix, rest)
        model = model or definition.config.get("model") or _DEFAULT_MODELS.get(f"{prefix}:{api}", "")
        if api in family.apis and model:
            return family.apis[api](definition, family.service, str(model))

    advice = ""
    if prefix not in _FAMILIES:
        advice = f"The providers are {', '.join(_FAMILIES)}, http, exec, echo, and Python and JavaScript files"
    definition.context.problems.unsupported(definition.position, f'the provider "{path}"', advice)
    return None


def _split_api_and_model(prefix: str, rest: str) -> tuple[str, str]:
    """A model's name may have colons of its own, as in "ollama:llama3:8b"."""
    api, _, model = rest.partition(":")
    if api == "embeddings":
        api = "embedding"
    if api in _FAMILIES[prefix].apis:
        return api, model
    if prefix == "openai":
        for api, pattern in _OPENAI_API_BY_MODEL.items():
            if pattern.match(rest):
                return api, rest
    return "", rest

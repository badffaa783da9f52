"""From a model's name to the place that serves it."""

import os
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from trialkit.config.model_aliases import ModelAlias
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.models.wires import anthropic, chat, responses
from trialkit.models.wires.shapes import ChatWire
from trialkit.values.record import Record


class Provider(Record):
    name: str
    wire: ChatWire
    url: str
    url_envs: tuple[str, ...]
    key_envs: tuple[str, ...]


_OPENAI = ("https://api.openai.com/v1", ("OPENAI_BASE_URL",), ("OPENAI_API_KEY",))
_GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
PROVIDERS = {
    "openai": Provider("openai", chat, *_OPENAI),
    "openai-responses": Provider("openai", responses, *_OPENAI),
    "anthropic": Provider(
        "anthropic", anthropic, "https://api.anthropic.com/v1", ("ANTHROPIC_BASE_URL",), ("ANTHROPIC_API_KEY",)
    ),
    "openrouter": Provider(
        "openrouter", chat, "https://openrouter.ai/api/v1", ("OPENROUTER_BASE_URL",), ("OPENROUTER_API_KEY",)
    ),
    "gemini": Provider("gemini", chat, _GEMINI, ("GEMINI_BASE_URL",), ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "ollama": Provider(
        "ollama", chat, "http://localhost:11434/v1", ("OLLAMA_BASE_URL", "OLLAMA_HOST"), ("OLLAMA_API_KEY",)
    ),
}


class Endpoint(Record):
    provider: Provider
    model: str
    url: str
    alias: ModelAlias | None

    @property
    def hosted(self) -> bool:
        """The provider's own service, which no call gets into without a key."""
        return self.url == self.provider.url and self.provider.name != "ollama"

    @property
    def key_envs(self) -> tuple[str, ...]:
        """A provider's own key goes to an alias's other URL only if `key_env` asks for that."""
        if self.alias and self.alias.key_env:
            return (self.alias.key_env,)
        usual = self.hosted or not (self.alias and self.alias.base_url) or self.url == _usual_url(self.provider)
        return self.provider.key_envs if usual else ()

    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        key = _first(self.key_envs)
        if self.provider.wire is anthropic:
            headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
            key = _first(("ANTHROPIC_AUTH_TOKEN",)) if self.key_envs == self.provider.key_envs else ""
        if key:
            headers["authorization"] = f"Bearer {key}"
        return headers | {name.lower(): value for name, value in self.alias.headers.items()} if self.alias else headers

    def url_of(self, path: str) -> str:
        root, mark, query = self.url.partition("?")
        return root + path + mark + query


def endpoint(name: str, aliases: Mapping[str, ModelAlias]) -> Endpoint:
    """Raises UsageError for a name that is neither an alias nor `provider/model`."""
    alias = aliases.get(name)
    prefix, _, model = ((alias and alias.model) or name).partition("/")
    if not model or prefix not in PROVIDERS:
        where = f'[models.{name}] has the model "{alias.model or name}"' if alias else f'there is no model "{name}"'
        raise UsageError(
            f'{where}: a name is PROVIDER/MODEL, such as "openai/gpt-5-mini", or an alias in the config. The providers'
            f" are {quote_names(PROVIDERS)}."
            f"{did_you_mean(name, aliases) * (not alias) or did_you_mean(prefix, PROVIDERS)}"
        )
    provider = PROVIDERS[prefix]
    url = _api_root(provider.name, alias.base_url) if alias and alias.base_url else _usual_url(provider)
    return Endpoint(provider, model, url, alias)


def _usual_url(provider: Provider) -> str:
    return _api_root(provider.name, _first(provider.url_envs) or provider.url)


def _first(variables: tuple[str, ...]) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")


@lru_cache(64)
def _api_root(provider: str, given: str) -> str:
    """Anthropic's and Ollama's variables leave `/v1` out, and Ollama's may be a bare host."""
    url = given.strip()
    try:
        if provider == "ollama" and "://" not in url:
            url = f"http://{url}" if urlsplit(f"//{url}").port else f"http://{url.rstrip('/')}:11434"
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f'the base URL for {provider} is "{given}": give one such as "http://localhost:8080/v1"')
    path = parts.path.rstrip("/")
    if provider in ("anthropic", "ollama") and not path.endswith("/v1"):
        path += "/v1"
    return parts._replace(path=path).geturl()


def alias_for(model: str, url: str, aliases: Mapping[str, ModelAlias]) -> ModelAlias | None:
    """The alias whose prices and limits hold for a call that does not name one."""
    same = [alias for name, alias in aliases.items() if (alias.model or name).partition("/")[2] == model]
    here = (alias for alias in same if alias.base_url and _host(alias.base_url) == _host(url))
    return next(here, None) or next((alias for alias in same if not alias.base_url), None)


@lru_cache(256)
def _host(url: str) -> str:
    return urlsplit(url if "//" in url else f"//{url}").netloc.rpartition("@")[2].replace("localhost", "127.0.0.1")


def provider_at(url: str) -> str:
    """A provider's name where the URL is a known one's, or else the host."""
    host = _host(url)
    return next((provider.name for provider in PROVIDERS.values() if _host(provider.url) == host), host)


def gate_of(url: str, model: str) -> str:
    return f"{_host(url)} {model}"

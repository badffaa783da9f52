"""Resolve a model's name, such as "openai/gpt-5-mini" or an alias, to a URL, a wire format and credentials."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit

from msgspec.structs import replace

from trialkit.config.model_aliases import ModelAlias
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.models.wires.registry import WIRE_FORMATS
from trialkit.models.wires.wire_format import ChatFormat, Provider, WireFormat
from trialkit.values.record import Record


class Endpoint(Record):
    """Where and how the requests for one model are sent."""

    provider: Provider
    wire: ChatFormat
    model: str
    """The provider's own name for the model, without a prefix."""
    url: str
    """The base URL, to which a wire format's path is added."""
    alias: ModelAlias | None

    @property
    def hosted(self) -> bool:
        """Whether this is the provider's own cloud service, which always needs credentials."""
        if self.provider.cloud is not None:  # Its URL differs from one account to the next.
            return True
        return self.provider.needs_key and self.url == self.provider.base_url

    @property
    def key_envs(self) -> tuple[str, ...]:
        """The environment variables that may supply the API key."""
        alias = self.alias
        if alias and alias.key_env:
            return (alias.key_env,)
        # The provider's key must not leak to another server that an alias points at.
        if alias and alias.base_url and not self.hosted and self.url != _default_base_url(self.provider):
            return ()
        return self.provider.key_envs

    def headers(self) -> dict[str, str]:
        """Return the headers of a request, including its credentials."""
        key_envs = self.key_envs
        headers = {"content-type": "application/json"}
        api_key = _first_set_variable(key_envs)
        if api_key and self.provider.key_header:
            headers[self.provider.key_header] = api_key
        else:
            headers |= self.wire.request_headers(api_key)

        # The provider's bearer token goes only where its API key may go.
        token = _first_set_variable(self.provider.bearer_token_envs)
        if token and key_envs == self.provider.key_envs:
            headers["authorization"] = f"Bearer {token}"
        if self.alias:
            headers |= {name.lower(): value for name, value in self.alias.headers.items()}
        return headers

    def url_of(self, path: str) -> str:
        """Return the full URL of an API path. The base URL's query, such as Azure's `api-version`, stays at the end."""
        base, _, query = self.url.partition("?")
        url = self.wire.adapt_base_url(base) + path
        if not query:
            return url
        separator = "&" if "?" in path else "?"
        return url + separator + query

    def for_format(self, wire: WireFormat) -> "Endpoint":
        """Return the endpoint for requests in another format, which may have its own base URL and headers."""
        for chat_format in WIRE_FORMATS:
            if not isinstance(chat_format, ChatFormat):
                continue
            is_served = self.provider.name in (chat_format.default_provider, *chat_format.providers)
            if is_served and type(wire) in (type(chat_format), type(chat_format.embedding_format)):
                return replace(self, wire=chat_format)
        return self


def resolve_endpoint(name: str, aliases: Mapping[str, ModelAlias]) -> Endpoint:
    """Return the endpoint of a model. Raises UsageError if the name is neither an alias nor `provider/model`."""
    alias = aliases.get(name)
    prefix, _, model = _full_model_name(name, alias).partition("/")
    wire = _find_format(prefix, model)
    if wire is None or not model:
        raise UsageError(_describe_unknown_model(name, prefix, aliases))

    provider = wire.providers[prefix]
    alias_url = alias.base_url if alias else None
    url = _normalize_base_url(provider, alias_url) if alias_url else _default_base_url(provider)
    return Endpoint(provider=provider, wire=wire, model=model, url=url, alias=alias)


def all_providers() -> list[Provider]:
    """Return the providers of every wire format. One that has several formats is listed once for each."""
    return [wire.providers[prefix] for prefix, wire in _formats_by_prefix().items()]


def find_alias(model: str, url: str, aliases: Mapping[str, ModelAlias]) -> ModelAlias | None:
    """Return the alias whose prices and limits apply to an app's own call.

    An alias for this model on this host is preferred to one that has no base URL.
    """
    fallback = None
    for name, alias in aliases.items():
        _, _, alias_model = _full_model_name(name, alias).partition("/")
        if alias_model != model:
            continue
        if alias.base_url and _host(alias.base_url) == _host(url):
            return alias
        if not alias.base_url and fallback is None:
            fallback = alias
    return fallback


def provider_name_at(url: str) -> str:
    """Return the name of the provider that a URL belongs to, or the URL's host if it is not a known provider's."""
    provider = _find_provider_at(url)
    if provider is None:
        return _host(url)
    return provider.name


def is_provider_url(url: str) -> bool:
    """Return whether a URL is on a known provider's own host, so that it cannot be the user's app."""
    return _find_provider_at(url) is not None


def rate_limit_key(url: str, model: str) -> str:
    """Return the key of the calls that share a rate limit: those to one model on one host."""
    return f"{_host(url)} {model}"


def _find_provider_at(url: str) -> Provider | None:
    host = _host(url)
    for provider in all_providers():
        if _host(provider.base_url) == host or re.fullmatch(provider.hosts, host):
            return provider
    return None


def _find_format(prefix: str, model: str) -> ChatFormat | None:
    for wire in WIRE_FORMATS:
        if isinstance(wire, ChatFormat) and prefix in wire.providers and wire.serves(model):
            return wire
    return None


def _formats_by_prefix() -> dict[str, ChatFormat]:
    formats = {}
    for wire in WIRE_FORMATS:
        if isinstance(wire, ChatFormat):
            for prefix in wire.providers:
                formats[prefix] = wire
    return formats


def _full_model_name(name: str, alias: ModelAlias | None) -> str:
    """Return `provider/model`. An alias that has no `model` is itself named in that way."""
    if alias and alias.model:
        return alias.model
    return name


def _describe_unknown_model(name: str, prefix: str, aliases: Mapping[str, ModelAlias]) -> str:
    prefixes = _formats_by_prefix()
    if name in aliases:
        problem = f'[models.{name}] has the model "{_full_model_name(name, aliases[name])}"'
        suggestion = did_you_mean(prefix, prefixes)
    else:
        problem = f'there is no model "{name}"'
        suggestion = did_you_mean(name, aliases) or did_you_mean(prefix, prefixes)
    return (
        f'{problem}: a name is PROVIDER/MODEL, such as "openai/gpt-5-mini", or an alias in the config. '
        f"The providers are {quote_names(prefixes)}.{suggestion}"
    )


def _default_base_url(provider: Provider) -> str:
    """Return the base URL for models whose alias gives none."""
    url = _first_set_variable(provider.base_url_envs) or provider.base_url
    if not url and provider.cloud is not None:
        url = provider.cloud.default_base_url()
    return _normalize_base_url(provider, url)


def _first_set_variable(names: tuple[str, ...]) -> str:
    """Return the value of the first of these environment variables that is not blank, or else ""."""
    for name in names:
        value = os.environ.get(name, "").strip()
        if value:
            return value
    return ""


def _normalize_base_url(provider: Provider, url: str) -> str:
    """Complete a base URL as the user gave it. Raises UsageError if it is not valid."""
    parts = _parse_base_url(url.strip(), provider.default_port)
    if parts is None:
        raise UsageError(f'the base URL for {provider.name} is "{url}": give one such as "http://localhost:8080/v1"')
    path = parts.path.rstrip("/")
    if not path.endswith(provider.version_path):
        path += provider.version_path
    if provider.cloud is not None:
        path = provider.cloud.complete_path(path)
    return parts._replace(path=path).geturl()


@lru_cache(64)
def _parse_base_url(url: str, default_port: int | None) -> SplitResult | None:
    """Return the parts of an HTTP URL, or None if it is not one. With `default_port`, a bare host is accepted."""
    try:
        if default_port and "://" not in url:
            url = f"http://{url}"
            if not urlsplit(url).port:
                url = f"{url.rstrip('/')}:{default_port}"
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:  # Reading the port raises this if it is not a number.
        pass
    return None


@lru_cache(256)
def _host(url: str) -> str:
    """Return the host and port of a URL or a bare host, with one spelling for this machine."""
    if "//" not in url:
        url = f"//{url}"
    host = urlsplit(url).netloc.rpartition("@")[2]
    return host.replace("localhost", "127.0.0.1")

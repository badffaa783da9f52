"""Tells whether a call went to a model that the user runs, to which no list price applies.

A server on a private address may also be a proxy, such as LiteLLM's. It must be one if the model is only sold as a
service, and the list price then holds.
"""

import re
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from trialkit.tracing.host import PriceQuery

_HOSTING_PROVIDERS = ("azure", "bedrock", "openrouter", "vertex")
_HOSTED_ONLY_MODELS = re.compile(
    r"([\w-]+[./])*"  # A proxy may put the provider's name first.
    r"(gpt-(?!oss|j|neo|2)|chatgpt|o\d\b|codex|text-embedding-(3|ada|\d{3})|claude|gemini|grok-(?!1)|nova-|voyage-)",
    re.IGNORECASE,
)
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".svc")


def is_self_hosted(query: PriceQuery) -> bool:
    """Return whether the model runs on this machine or on a private network."""
    if query.provider in _HOSTING_PROVIDERS or _HOSTED_ONLY_MODELS.match(query.model):
        return False
    return _is_private_url(query.url)


@lru_cache(256)
def _is_private_url(url: str) -> bool:
    host = urlsplit(url).hostname
    if not host:
        return False
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_SUFFIXES)

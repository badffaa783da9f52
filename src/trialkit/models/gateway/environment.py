"""The environment variables that point another process's model clients at a gateway."""

import os

from trialkit.models.project_context import aliases
from trialkit.models.providers import all_providers


def build_client_variables(port: int, token: str) -> dict[str, str]:
    """Return the base URLs and keys that the openai and anthropic SDKs, and most other clients, read."""
    url = f"http://127.0.0.1:{port}"
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_API_KEY": token,
        "ANTHROPIC_API_KEY": token,
    }


def build_inherited_overrides(token: str) -> dict[str, str]:
    """Return overrides for a child outside a sandbox, which inherits this process's environment.

    It must not get a real API key, with which it could bypass the gateway, nor send its calls to a proxy.
    """
    overrides = {name: token for name in sorted(_list_key_variables()) if name in os.environ}

    has_proxy = any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ)
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if has_proxy and no_proxy != "*":
        no_proxy = f"{no_proxy},127.0.0.1" if no_proxy else "127.0.0.1"
        overrides["no_proxy"] = no_proxy
        overrides["NO_PROXY"] = no_proxy
    return overrides


def _list_key_variables() -> set[str]:
    names = {"ANTHROPIC_AUTH_TOKEN"}
    for provider in all_providers():
        names.update(provider.key_envs)
    for alias in aliases().values():
        if alias.key_env:
            names.add(alias.key_env)
    return names

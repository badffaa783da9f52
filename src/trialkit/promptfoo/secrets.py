"""Finds the keys that are written in a config, so that they are masked like those in the environment."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from trialkit.masking.secrets import secrets_in_request, secrets_in_variable
from trialkit.models.caller import Caller
from trialkit.tracing.host import Host

# A test's variable named "key" or "token" is more often a question's data than a secret.
_SECRET_VARIABLE = re.compile(r"api_?key|(api|auth|access|bearer)_?token|client_?secret", re.IGNORECASE)
_RAW_HEADER = re.compile(r"^([\w-]+):(.*)$", re.MULTILINE)

_sent_to_host: WeakKeyDictionary[Host, set[str]] = WeakKeyDictionary()


def find_secrets(value: Any, name: str = "") -> Iterator[str]:
    """Yield what looks like a secret in a provider's options, or in `env`. `name` is the key that `value` is under."""
    if isinstance(value, list):
        for item in value:
            yield from find_secrets(item, name)
    elif isinstance(value, dict):
        if name in ("headers", "queryParams", "auth"):
            fields = {key: item for key, item in value.items() if isinstance(item, str) and key != "keyName"}
            yield from secrets_in_request("", fields)
        for key, item in value.items():
            yield from find_secrets(item, "key" if (name, key) == ("auth", "value") else key)
    elif isinstance(value, str):
        yield from secrets_in_variable(name, value)
        if name == "request":
            yield from secrets_in_request("", dict(_RAW_HEADER.findall(value)))
        elif "://" in value:
            yield from secrets_in_request(value, {})


def find_secret_variables(variables: dict[str, Any]) -> list[str]:
    return [value for name, value in variables.items() if isinstance(value, str) and _SECRET_VARIABLE.search(name)]


async def mask_in_this_run(secrets: Iterable[str]) -> None:
    """Have the running trial's store mask secrets that were not known when the run began."""
    caller = Caller()
    if caller.trial_state is None:
        return
    host = caller.trial_state.host
    sent = _sent_to_host.setdefault(host, set())
    if new_secrets := set(secrets) - sent:
        await caller.wait(host.add_secrets(list(new_secrets)))
        sent.update(new_secrets)

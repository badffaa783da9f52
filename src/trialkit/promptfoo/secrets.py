"""Finds the keys that are written in a config, so that they are masked like those in the environment."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from trialkit.masking.secrets import secrets_in_request, secrets_in_variable
from trialkit.models.caller import Caller
from trialkit.tracing.host import Host

# A test's variable named "key" or "token" is more often a question's data than a secret.
_SECRET_VARIABLE = re.compile(r"api_?key|(api|auth|access|bearer)_?token|client_?secret|secret_?key", re.I)
_CREDENTIAL_FIELD = re.compile(r"authorization|cookie|api[-_]?key|(token|password|secret)$", re.IGNORECASE)
_FIELD_IN_TEXT = re.compile(r"""(?<![\w-])([\w-]+)(?:"\s*:\s*"|=)([^"&\s]+)""")
"""A field of a body that is written as JSON text, or as a form or a query."""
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
        if name in ("body", "request"):
            for field, text in _FIELD_IN_TEXT.findall(value):
                yield from secrets_in_variable(field, text)
        if name == "request":
            yield from secrets_in_request("", dict(_RAW_HEADER.findall(value)))
        elif "://" in value:
            yield from secrets_in_request(value, {})


def find_secret_variables(value: Any, name: str = "") -> Iterator[str]:
    """Yield the keys in a test's data, such as its variables. Only a name such as "api_key" marks one."""
    if isinstance(value, list):
        for item in value:
            yield from find_secret_variables(item, name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from find_secret_variables(item, key)
    elif isinstance(value, str) and _SECRET_VARIABLE.search(name):
        yield value


def list_credential_variables(options: Any, name: str = "") -> Iterator[str]:
    """Yield the variables that a provider sends as credentials, as with `Authorization: Bearer {{token}}`."""
    if isinstance(options, dict):
        for key, item in options.items():
            yield from list_credential_variables(item, "token" if (name, key) == ("auth", "value") else key)
    elif isinstance(options, str) and name == "request":
        yield from list_credential_variables(dict(_RAW_HEADER.findall(options)))
    elif isinstance(options, str) and _CREDENTIAL_FIELD.search(name):
        yield from re.findall(r"\{\{\s*(\w+)", options)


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

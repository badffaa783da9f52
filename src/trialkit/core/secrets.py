"""Keeps keys out of everything that is stored or shown."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar
from urllib.parse import quote

import msgspec

T = TypeVar("T")

MASK = "[masked]"

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$", re.IGNORECASE)
_PROVIDER_KEY = rb"sk-(?<![A-Za-z0-9_-]sk-)(?=[A-Za-z_-]*\d)[A-Za-z0-9_-]{24,}"


def _could_be_secret(value: str) -> bool:
    """Placeholders such as "ollama" and "not-needed" are ordinary words, which outputs must be able to hold."""
    if len(value) < 8 or re.fullmatch(r"[\d.eE+-]+", value) or value.startswith(("/", "~")):
        return False
    return len(value) >= 20 or value.startswith("sk-") or any(char.isdigit() for char in value)


class Secrets:
    """The values of an environment's secret variables, and of any others in `names`."""

    def __init__(self, environ: Mapping[str, str], names: Iterable[str] = ()) -> None:
        named = set(names)
        self._forms: list[bytes] = []
        for name, value in environ.items():
            if name in named or _SECRET_NAME.search(name):
                self.add(value)
        self._provider_key = re.compile(_PROVIDER_KEY)

    def add(self, value: str) -> None:
        """Mask this value too, as it is, in a URL and in JSON."""
        value = value.strip()
        if value.isprintable() and _could_be_secret(value):
            forms = {value.encode(), quote(value, safe="").encode(), msgspec.json.encode(value)[1:-1]}
            self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask text or encoded JSON, which stays valid."""
        for form in self._forms:
            data = data.replace(form, MASK.encode())
        return self._provider_key.sub(MASK.encode(), data) if b"sk-" in data else data

    def mask(self, text: str) -> str:
        return self.mask_bytes(text.encode("utf-8", "backslashreplace")).decode()

    def masked(self, record: T) -> T:
        """A record with its secrets masked: the same one, if it holds none."""
        encoded = msgspec.json.encode(record)
        clean = self.mask_bytes(encoded)
        return record if clean == encoded else msgspec.json.decode(clean, type=type(record))

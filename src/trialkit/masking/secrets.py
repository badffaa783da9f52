"""Keeps keys out of everything that is stored or shown."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar
from urllib.parse import parse_qsl, quote, unquote

import msgspec

T = TypeVar("T")

MASK = "[masked]"

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_?\d+)?$"
    r"|(API_?KEY|SECRET_KEY|(API|AUTH|ACCESS)_TOKEN|PASSWORD)S?(_(?!.*(FILE|PATH|DIR|UR[LI]|NAME|ID|ENV|HEADER)$).*)?$",
    re.IGNORECASE,
)
_SECRET_PARAMETER = re.compile(r"key|token|secret|password|credential|sig|auth|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
# Not the end of a word such as "task-", though it may follow an escape that ends in a letter or a digit.
_PROVIDER_KEY = (
    rb"sk-(?:(?<![A-Za-z0-9_-]sk-)|(?<=\\[nrtbf]sk-)|(?<=%[0-9A-F]{2}sk-)|(?<=\\u[0-9a-f]{4}sk-))"
    rb"(?=[A-Za-z_-]*\d)[A-Za-z0-9_-]{24,}"
)
_NESTING = 3
_CUT = "…".encode()
_LEAST_START = 12


def _could_be_secret(value: str) -> bool:
    """Placeholders such as "ollama" and "not-needed" are ordinary words, which outputs must be able to hold."""
    is_path = value.startswith(("/", "~")) and not re.fullmatch(r"(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/]{40,}=*", value)
    if len(value) < 8 or re.fullmatch(r"[\d.eE+-]+", value) or is_path:
        return False
    return len(value) >= 20 or value.startswith("sk-") or any(char.isdigit() for char in value)


def _spellings(value: str) -> set[str]:
    """As it is, in a URL, in base64, and quoted by JSON or by `repr`, one inside another."""
    found = {value, quote(value), quote(value, safe="")}
    for _ in range(_NESTING):
        found |= {json.dumps(each, ensure_ascii=ascii)[1:-1] for each in found for ascii in (False, True)}
        found |= {repr(each + quoted)[1 : -1 - len(quoted)] for each in found for quoted in ("", '"')}
    for shift in range(3):  # Bytes are stored as base64, where a secret has three forms, by where it starts.
        data = bytes(shift) + value.encode()
        found.add(b64encode(data).decode()[(0, 2, 3)[shift] : len(data) * 4 // 3])
    return found


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def secrets_in_variable(name: str, value: str, is_key: bool = False) -> list[str]:
    """The parts of an environment variable to mask. `is_key` says that it holds a key, whatever its name."""
    whole = [value] if is_key or is_secret_name(name) else []
    return whole + _passwords_in(value)


def _passwords_in(url: str) -> list[str]:
    found = _URL_PASSWORD.search(url)
    return [found[1], unquote(found[1])] if found else []


class Secrets:
    """The values of an environment's secret variables, of any others in `names`, and the passwords in its URLs."""

    def __init__(self, environ: Mapping[str, str], names: Iterable[str] = ()) -> None:
        named = set(names)
        self._forms: list[bytes] = []
        for name, value in environ.items():
            for secret in secrets_in_variable(name, value, name in named):
                self.add(secret)
        self._provider_key = re.compile(_PROVIDER_KEY)

    @property
    def spellings(self) -> list[bytes]:
        """Every form in which a known secret is masked."""
        return self._forms

    def add(self, value: str) -> None:
        """Mask this value too. Of several lines, as a private key has, each long one is masked."""
        lines = [line.strip() for line in value.strip().splitlines()]
        for line in lines:
            if line.isprintable() and _could_be_secret(line) and (len(lines) == 1 or len(line) >= 40):
                self._forms = sorted({*self._forms, *map(str.encode, _spellings(line))}, key=len, reverse=True)

    def add_request(self, url: str, headers: Mapping[str, str]) -> None:
        """Mask the credentials in a URL and in headers."""
        for password in _passwords_in(url):
            self.add(password)
        for name, value in (*parse_qsl(url.partition("?")[2]), *headers.items()):
            if _SECRET_PARAMETER.search(name):
                self.add(value.strip().rpartition(" ")[2])

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask text or encoded JSON, which stays valid."""
        return self.replace_secrets(data, lambda _: MASK.encode())

    def found_in(self, data: bytes) -> set[bytes]:
        """The secrets in text or encoded JSON, as they are spelled there."""
        found = set()

        def note(secret: bytes) -> bytes:
            found.add(secret)
            return MASK.encode()

        self.replace_secrets(data, note)
        return found

    def replace_secrets(self, data: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        for form in self._forms:
            if form in data:
                data = data.replace(form, replacement(form))
        if self._forms and _CUT in data:
            *clipped, rest = data.split(_CUT)
            data = _CUT.join([*(self._without_start(part, replacement) for part in clipped), rest])
        if b"sk-" in data:
            data = self._provider_key.sub(lambda match: replacement(match[0]), data)
        return data

    def _without_start(self, clipped: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        """A reason that was clipped may end in most of a secret."""
        for form in self._forms:
            at = clipped.find(form[:_LEAST_START], max(0, len(clipped) - len(form)))
            if at >= 0 and form.startswith(clipped[at:]):
                return clipped[:at] + replacement(clipped[at:])
        return clipped

    def mask(self, text: str) -> str:
        return self.mask_bytes(text.encode("utf-8", "backslashreplace")).decode()

    def masked(self, record: T) -> T:
        """A record with its secrets masked: the same one, if it holds none."""
        encoded = msgspec.json.encode(record)
        clean = self.mask_bytes(encoded)
        return record if clean == encoded else msgspec.json.decode(clean, type=type(record))

    def each_masked(self, records: list[T]) -> list[T]:
        """Few hold a secret, so one look at them all comes first."""
        encoded = msgspec.json.encode(records)
        return records if self.mask_bytes(encoded) == encoded else list(map(self.masked, records))

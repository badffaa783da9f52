"""Recognises secrets, such as API keys, and replaces them with `[masked]` in text and records."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar
from urllib.parse import parse_qsl, quote, unquote

import msgspec

T = TypeVar("T")

MASK = "[masked]"

# Names such as OPENAI_API_KEY, TOKEN_2 and API_KEY_STAGING, but not API_KEY_FILE.
_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_?\d+)?$"
    r"|(API_?KEY|SECRET_KEY|(API|AUTH|ACCESS)_TOKEN|PASSWORD)S?(_(?!.*(FILE|PATH|DIR|UR[LI]|NAME|ID|ENV|HEADER)$).*)?$",
    re.IGNORECASE,
)
_SECRET_PARAMETER = re.compile(r"key|token|secret|password|credential|sig|auth|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
# A key that starts with "sk-" is masked even if no variable holds it. The "sk-" must not be the end of a word such as
# "task-", but it may follow an escape such as `\n`, `%20` or `\u0020`. The rest must contain a digit.
_PROVIDER_KEY = (
    rb"sk-(?:(?<![A-Za-z0-9_-]sk-)|(?<=\\[nrtbf]sk-)|(?<=%[0-9A-F]{2}sk-)|(?<=\\u[0-9a-f]{4}sk-))"
    rb"(?=[A-Za-z_-]*\d)[A-Za-z0-9_-]{24,}"
)
_MAX_QUOTING_DEPTH = 3
_ELLIPSIS = "…".encode()
_MIN_TRUNCATED_LENGTH = 12
"""The shortest start of a secret that is masked at the end of a truncated text."""


def _could_be_secret(value: str) -> bool:
    """Rule out numbers, paths and dummy keys such as "ollama" or "not-needed", which outputs must be able to hold."""
    is_number = re.fullmatch(r"[\d.eE+-]+", value)
    if len(value) < 8 or is_number or _is_path(value):
        return False
    return len(value) >= 20 or value.startswith("sk-") or any(char.isdigit() for char in value)


def _is_path(value: str) -> bool:
    if not value.startswith(("/", "~")):
        return False
    # A key in base64 may start with a slash too.
    is_base64 = re.fullmatch(r"(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/]{40,}=*", value)
    return not is_base64


def _spellings_of(secret: str) -> set[str]:
    """Return every way that the secret may be written: as it is, in a URL, in nested quoting, and in base64."""
    spellings = {secret, quote(secret), quote(secret, safe="")}
    for _ in range(_MAX_QUOTING_DEPTH):
        for text in list(spellings):
            spellings.update(_escape_as_json(text))
        for text in list(spellings):
            spellings.update(_escape_as_repr(text))
    spellings.update(_encode_as_base64(secret))
    return spellings


def _escape_as_json(text: str) -> list[str]:
    return [json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (False, True)]


def _escape_as_repr(text: str) -> list[str]:
    alone = repr(text)[1:-1]
    # `repr` escapes single quotes only if the surrounding string also has a double quote.
    beside_double_quote = repr(text + '"')[1:-2]
    return [alone, beside_double_quote]


def _encode_as_base64(secret: str) -> list[str]:
    """Base64 encodes bytes in groups of three, so a secret has three forms, depending on its offset in a group."""
    forms = []
    # The characters at either end also depend on the neighbouring bytes, so they are left out.
    for offset, first_character in ((0, 0), (1, 2), (2, 3)):
        data = bytes(offset) + secret.encode()
        end = len(data) * 4 // 3
        forms.append(b64encode(data).decode()[first_character:end])
    return forms


def is_secret_name(name: str) -> bool:
    """Whether an environment variable's name suggests that it holds a secret."""
    return _SECRET_NAME.search(name) is not None


def secrets_in_variable(name: str, value: str, is_key: bool = False) -> list[str]:
    """Return the parts of an environment variable to mask. `is_key` says that it holds a key, whatever its name."""
    passwords = _passwords_in_url(value)
    if is_key or is_secret_name(name):
        return [value, *passwords]
    return passwords


def secrets_in_request(url: str, headers: Mapping[str, str]) -> list[str]:
    """Return the credentials in an HTTP request's URL and headers."""
    secrets = _passwords_in_url(url)
    query = parse_qsl(url.partition("?")[2])
    for name, value in (*query, *headers.items()):
        if _SECRET_PARAMETER.search(name):
            secrets.append(value.strip().rpartition(" ")[2])  # "Bearer KEY" becomes "KEY".
    return secrets


def _passwords_in_url(url: str) -> list[str]:
    """Return the password of `scheme://user:password@host`, both as written and decoded."""
    match = _URL_PASSWORD.search(url)
    if match is None:
        return []
    return [match[1], unquote(match[1])]


class Secrets:
    """A set of secrets to mask.

    It starts with the environment's secret variables, the variables in `names`, and the passwords in any URLs.
    """

    def __init__(self, environ: Mapping[str, str], names: Iterable[str] = ()) -> None:
        key_names = set(names)
        self._spellings: list[bytes] = []
        for name, value in environ.items():
            for secret in secrets_in_variable(name, value, is_key=name in key_names):
                self.add(secret)
        self._provider_key = re.compile(_PROVIDER_KEY)

    @property
    def spellings(self) -> list[bytes]:
        """Every form in which a known secret is masked."""
        return self._spellings

    def add(self, value: str) -> None:
        """Mask this value too. If it has several lines, as a private key does, each long line is masked."""
        lines = [line.strip() for line in value.strip().splitlines()]
        if len(lines) > 1:
            lines = [line for line in lines if len(line) >= 40]
        for line in lines:
            if not line.isprintable() or not _could_be_secret(line):
                continue
            new_spellings = {spelling.encode() for spelling in _spellings_of(line)}
            # The longest go first, so that a secret which contains another is masked whole.
            self._spellings = sorted(new_spellings.union(self._spellings), key=len, reverse=True)

    def add_request(self, url: str, headers: Mapping[str, str]) -> None:
        """Mask the credentials in an HTTP request's URL and headers too."""
        for secret in secrets_in_request(url, headers):
            self.add(secret)

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask text or encoded JSON, which stays valid."""
        return self.replace_secrets(data, lambda _: MASK.encode())

    def found_in(self, data: bytes) -> set[bytes]:
        """Return the secrets in text or encoded JSON, as they are spelled there."""
        found = set()

        def collect(secret: bytes) -> bytes:
            found.add(secret)
            return MASK.encode()

        self.replace_secrets(data, collect)
        return found

    def replace_secrets(self, data: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        """Replace each secret in the data with what `replacement` returns for it."""
        for spelling in self._spellings:
            if spelling in data:
                data = data.replace(spelling, replacement(spelling))
        if self._spellings and _ELLIPSIS in data:
            *truncated_parts, last_part = data.split(_ELLIPSIS)
            masked_parts = [self._replace_truncated_secret(part, replacement) for part in truncated_parts]
            data = _ELLIPSIS.join([*masked_parts, last_part])
        if b"sk-" in data:
            data = self._provider_key.sub(lambda match: replacement(match[0]), data)
        return data

    def _replace_truncated_secret(self, text: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        """Text that was cut short may end with most of a secret."""
        for spelling in self._spellings:
            earliest_start = max(0, len(text) - len(spelling))
            start = text.find(spelling[:_MIN_TRUNCATED_LENGTH], earliest_start)
            if start >= 0 and spelling.startswith(text[start:]):
                return text[:start] + replacement(text[start:])
        return text

    def mask(self, text: str) -> str:
        return self.mask_bytes(text.encode("utf-8", "backslashreplace")).decode()

    def masked(self, record: T) -> T:
        """Return a copy of the record with its secrets masked, or the record itself if it has none."""
        encoded = msgspec.json.encode(record)
        masked = self.mask_bytes(encoded)
        if masked == encoded:
            return record
        return msgspec.json.decode(masked, type=type(record))

    def mask_records(self, records: list[T]) -> list[T]:
        """Mask each record. Secrets are rare, so the whole list is checked at once first."""
        encoded = msgspec.json.encode(records)
        if self.mask_bytes(encoded) == encoded:
            return records
        return [self.masked(record) for record in records]

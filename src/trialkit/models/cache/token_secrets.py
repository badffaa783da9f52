"""Finds a secret that is spelled out by the tokens of a reply's `logprobs`, as text or as lists of bytes.

Such a secret cannot be masked and restored faithfully, so the reply is not recorded.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from trialkit.masking.secrets import Secrets
from trialkit.models.cache.stream_masking import DATA_PREFIX, list_positions

_LOGPROBS_MARKER = "logprob"
"""Every wire format that has tokens has this in the name of a field."""

_Path = tuple[str, ...]


def tokens_spell_secret(encoded: bytes, secrets: Secrets) -> bool:
    """Return whether the tokens in a cache entry's JSON spell a secret when they are joined."""
    if _LOGPROBS_MARKER.encode() not in encoded:
        return False
    texts: dict[_Path, bytearray] = defaultdict(bytearray)
    for path, token in _iter_tokens(json.loads(encoded), ()):
        texts[path] += token
    return any(secrets.found_in(bytes(text)) for text in texts.values())


def _iter_tokens(data: Any, path: _Path) -> Iterator[tuple[_Path, bytes]]:
    """Yield each token in `data`. The tokens that continue one text have the same path."""
    if isinstance(data, str):
        if path[-1:] in (("token",), ("tokens",)):
            yield path, data.encode(errors="replace")
        elif _LOGPROBS_MARKER in data:
            yield from _iter_tokens(_parse_text(data), path)
    elif isinstance(data, list):
        if path[-1:] == ("bytes",) and all(isinstance(item, int) and 0 <= item < 256 for item in data):
            yield path, bytes(data)
            return
        if path[-1:] == ("lines",) and all(isinstance(item, str) for item in data):
            # A reply that is not strict JSON, as with a logprob of -Infinity, is recorded as lines of text.
            yield from _iter_tokens(_parse_text("\n".join(data)), path)
        for item in data:
            yield from _iter_tokens(item, path)
    elif isinstance(data, dict):
        path = (*path, *list_positions(data))
        for name, value in data.items():
            yield from _iter_tokens(value, (*path, name))


def _parse_text(text: str) -> Any:
    """Return the JSON in a reply's text or in a line of a stream, or None if there is none."""
    try:
        return json.loads(text.removeprefix(DATA_PREFIX))
    except ValueError:
        return None

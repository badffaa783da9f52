"""Finds the secrets in a recorded stream that no one event holds whole, as when a model spells a key token by token."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from trialkit.masking.reversible import Masker
from trialkit.values.json_data import try_parse_json

DATA_PREFIX = "data:"
_POSITION_FIELDS = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex")
"""The fields by which an event says which choice, block or tool call it continues."""


class _Chunk(NamedTuple):
    """One piece of a streamed text: `holder[name]`, in the event on line number `line`."""

    line: int
    holder: dict[str, Any]
    name: str


def mark_split_secrets(lines: list[str], masker: Masker, request: bytes) -> list[str]:
    """Return the stream's lines, with a placeholder for each piece of a secret.

    Each piece stays in its own event, since an app that filters chunk by chunk must get the same chunks on replay.
    """
    events = {}
    for number, line in enumerate(lines):
        if line.startswith(DATA_PREFIX):
            events[number] = try_parse_json(line.removeprefix(DATA_PREFIX).encode())

    texts: dict[tuple[str, ...], list[_Chunk]] = defaultdict(list)
    for number, event in events.items():
        for path, holder, name in _iter_strings(event, ()):
            texts[path].append(_Chunk(number, holder, name))

    changed: set[int] = set()
    for chunks in texts.values():
        changed.update(_mark_text(chunks, masker, request))

    marked = list(lines)
    for number in changed:
        ending = "\r" if lines[number].endswith("\r") else ""
        marked[number] = f"{DATA_PREFIX} {msgspec.json.encode(events[number]).decode()}{ending}"
    return marked


def _iter_strings(data: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], dict[str, Any], str]]:
    """Yield each text field of an event, as its path, the object that holds it and its name.

    The fields of different events that continue one text have the same path.
    """
    if isinstance(data, list):
        for item in data:
            yield from _iter_strings(item, path)
    elif isinstance(data, dict):
        path = (*path, *list_positions(data))
        for name, value in data.items():
            if isinstance(value, str):
                yield (*path, name), data, name
            else:
                yield from _iter_strings(value, (*path, name))


def list_positions(fields: dict[str, Any]) -> list[str]:
    """Return what says which choice, block or tool call a part of an event continues, such as `index=1`."""
    return [f"{name}={fields[name]}" for name in _POSITION_FIELDS if fields.get(name)]


def _mark_text(chunks: list[_Chunk], masker: Masker, request: bytes) -> Iterator[int]:
    """Replace the secrets in one streamed text, in place. Yields the number of each line that changed."""
    pieces = [chunk.holder[chunk.name] for chunk in chunks]
    text = "".join(pieces)
    secrets = sorted(masker.secrets.found_in(text.encode()), key=len, reverse=True)
    if not secrets:
        return
    any_secret = "|".join(re.escape(secret.decode()) for secret in secrets)  # The longest is tried first.
    matches = list(re.finditer(any_secret, text))

    end = 0
    for chunk, piece in zip(chunks, pieces, strict=True):
        # This chunk is text[begin:end].
        begin = end
        end = begin + len(piece)
        for match in reversed(matches):  # From the end, so that a replacement moves nothing that is still to come.
            # The part of the secret that is in this chunk is text[first:last].
            first = max(begin, match.start())
            last = min(end, match.end())
            if first >= last:
                continue
            # The placeholder says which bytes of the secret it stands for.
            start = len(_as_recorded(text[match.start() : first]))
            stop = len(_as_recorded(text[match.start() : last]))
            placeholder = masker.placeholder(_as_recorded(match[0]), request, start, stop).decode()
            so_far = chunk.holder[chunk.name]
            chunk.holder[chunk.name] = so_far[: first - begin] + placeholder + so_far[last - begin :]
            yield chunk.line


def _as_recorded(text: str) -> bytes:
    """Text is escaped twice in a recording: in the event's JSON, which is itself a JSON string."""
    in_event = msgspec.json.encode(text)[1:-1].decode()
    return msgspec.json.encode(in_event)[1:-1]

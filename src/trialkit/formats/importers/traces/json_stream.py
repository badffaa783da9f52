"""Reading the records of a JSON or JSON Lines file, with only one record in memory at a time."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import ijson

from trialkit.errors import UsageError
from trialkit.formats.importers.source import ImportSource
from trialkit.values.json_data import Json, try_parse_json

_MAX_EVENTS_TO_RECOGNISE = 50_000
_MAX_FIRST_LINE_BYTES = 4 * 1024**2
"""A longer first line may be a whole export with no line breaks, so it is read as a stream."""

# An escaped backslash, an escaped surrogate pair, or half of a pair.
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)", re.IGNORECASE)
_LONGEST_ESCAPE = 12


class _SurrogateReplacer:
    """Reads JSON, replacing half of a surrogate pair, which a text has if it was cut inside an emoji.

    ijson would refuse the whole file for it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        chunk = bytearray(self._file.read(size))
        # Read on until the chunk cannot end inside an escape.
        while b"\\" in chunk[-_LONGEST_ESCAPE:] and (more := self._file.read(_LONGEST_ESCAPE)):
            chunk += more
        return _ESCAPE.sub(lambda match: rb"\ufffd" if match["half"] else match[0], bytes(chunk))


@lru_cache(maxsize=1)
def find_key_paths(source: ImportSource) -> frozenset[str]:
    """Return the paths of the keys in the file's first record, such as "messages" and "messages.item.role".

    The first record is the first item of a top-level array, or else the first object. Other files have no paths.
    """
    if not source.head.lstrip().startswith((b"{", b"[")):
        return frozenset()
    record_path = "item" if _is_array(source) else ""
    paths = set()
    # If the file is damaged, the keys before the damage still show its format, and reading it reports the damage.
    with _open_json(source) as file, suppress(ijson.JSONError, UnicodeError):
        for path, event, value in islice(
            ijson.parse(_SurrogateReplacer(file), multiple_values=True), _MAX_EVENTS_TO_RECOGNISE
        ):
            if event == "map_key":
                paths.add(f"{path}.{value}".removeprefix(record_path).removeprefix("."))
            elif event == "end_map" and path == record_path:
                break
    return frozenset(paths)


def read_records(source: ImportSource, list_paths: Sequence[str] = ()) -> Iterator[tuple[str, Json]]:
    """Yield each record with its location. A record is a line, an item of a top-level array, or a top-level object.

    If the file is a document with a list at one of `list_paths`, that list's items are the records instead.
    """
    records: Iterator[tuple[str, Any]]
    if _is_json_lines(source):
        records = ((f"{source.path}:{number}", value) for number, value in source.read_json_lines())
    else:
        records = _stream_document(source, list_paths)
    for location, value in records:
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise UsageError(f"{location}: this is not a JSON object. Remove it, or export the file again.")
            yield location, record


def _stream_document(source: ImportSource, list_paths: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if _is_array(source):
        prefix = "item"
    else:
        prefix = next((f"{path}.item" for path in list_paths if path in find_key_paths(source)), "")

    count = 0
    with _open_json(source) as file:
        try:
            for value in ijson.items(_SurrogateReplacer(file), prefix, multiple_values=True, use_float=True):
                count += 1
                yield f"{source.path}, record {count}", value
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(
                f"{source.path} is truncated or damaged at record {count + 1}: it is not valid JSON in UTF-8 "
                f"({cause}). Export it again."
            ) from None


def _is_array(source: ImportSource) -> bool:
    return source.head.lstrip().startswith(b"[")


def _is_json_lines(source: ImportSource) -> bool:
    with _open_json(source) as file:
        first_line = file.read(_MAX_FIRST_LINE_BYTES).lstrip().partition(b"\n")[0]
    return try_parse_json(first_line) is not None


@contextmanager
def _open_json(source: ImportSource) -> Iterator[IO[bytes]]:
    """Open the file just after its byte order mark, if it has one."""
    with source.open() as file:
        has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    with source.open() as file:
        if has_mark:
            file.read(len(codecs.BOM_UTF8))
        yield file

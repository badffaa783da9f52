"""Reading JSON and JSON Lines files."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trialkit.datasets.documents import find_key_path
from trialkit.datasets.files import open_text
from trialkit.datasets.hints import UTF16_CALL
from trialkit.datasets.source import CaseSource, LocatedRows
from trialkit.errors import UsageError

# Whatever can come between two keys or values in valid JSON.
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_BYTE_ORDER_MARK = "\ufeff"


class JsonMember(NamedTuple):
    """An item of a JSON array or an entry of a JSON object, with the offsets of its value in the text."""

    key: str | None
    """None for an item of an array."""
    value: Any
    start: int
    end: int


def read_jsonl(path: Path, source: CaseSource) -> LocatedRows:
    with open_text(path, source) as file:
        yield from _parse_lines(file, source.name)


def read_json(path: Path, source: CaseSource) -> LocatedRows:
    """Yield each item of the document's list of records, located at the line where it starts."""
    with open_text(path, source) as file:
        text = file.read()
    if not text.strip():
        return
    name = source.name
    if is_json_lines(text):
        yield from _parse_lines(text.split("\n"), name)
        return

    line_number = 1
    previous_start = 0
    for member in scan_members(text, find_list_offset(text, source)):
        line_number += text.count("\n", previous_start, member.start)
        previous_start = member.start
        yield f"{name}:{line_number}", member.value


def is_json_lines(text: str) -> bool:
    """Return whether a `.json` file is really JSON Lines, which is how Hugging Face and Spark write them."""
    first_line, _, rest = text.strip().partition("\n")
    if not rest.lstrip().startswith("{"):
        return False
    try:
        return isinstance(json.loads(first_line), dict)
    except (ValueError, RecursionError):
        return False


def _parse_lines(lines: Iterable[str], name: str) -> LocatedRows:
    decoder = msgspec.json.Decoder()
    for line_number, line in enumerate(lines, 1):
        try:
            row = decoder.decode(line)
        except (ValueError, RecursionError):
            # Files that were joined with `cat` keep their byte order marks.
            line = line.lstrip(_BYTE_ORDER_MARK).rstrip()
            if not line:
                continue
            # Python writes NaN and lone surrogates, which only its own, slower parser reads.
            row = parse_json(line, name, line_number, default_hint="JSON Lines has one whole record on each line.")
        yield f"{name}:{line_number}", row


def parse_json(text: str, name: str, first_line: int = 1, default_hint: str = "") -> Any:
    """Parse text that starts at `first_line` of a file, or raise a UsageError that gives the line and column.

    The message ends with `default_hint` if no likelier cause is found.
    """
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line_number = first_line + error.lineno - 1
        problem = error.msg.removesuffix(" at")
        message = f"{name}:{line_number}: not valid JSON: {problem} at column {error.colno}."
        hint = _suggest_fix(text, error.pos) or default_hint
        if hint:
            message += f" {hint}"
        raise UsageError(message) from None
    except RecursionError:
        raise UsageError(f"{name}:{first_line}: the JSON is nested too deeply") from None
    except ValueError:
        raise UsageError(f"{name}:{first_line}: a number has too many digits. Put it in quotes.") from None


def _suggest_fix(text: str, offset: int) -> str | None:
    """Return advice if the syntax error at `offset` is a common mistake."""
    at_error = text[offset : offset + 3]
    if "\0" in text[:4]:
        return f"If the file is UTF-16, say so: {UTF16_CALL}."
    if at_error.startswith(("#", "//", "/*", "```")):
        return "JSON has no comments or Markdown fences: remove this one."
    if at_error.startswith(("]", "}")) and text[:offset].rstrip().endswith(","):
        return "Remove the comma before the closing bracket."
    # These are curly quotes, and Python's single quotes, True, False and None.
    if at_error.startswith(("“", "'", "Tru", "Fal", "Non")):
        return 'JSON has "straight double quotes", true, false and null.'
    if text in ("[", "{"):
        return "If the file is one JSON document, name it .json."
    return None


def find_list_offset(text: str, source: CaseSource) -> int:
    """Validate a document, and return the offset of the `[` that opens its list of records."""
    keys = find_key_path(parse_json(text, source.name), source)
    offset = _skip_separators(text, 0)
    for key in keys:
        # If an object repeats a key, the last one counts, as it does for the parser.
        offsets_by_key = {member.key: member.start for member in scan_members(text, offset)}
        offset = offsets_by_key[key]
    return offset


def scan_members(text: str, bracket_offset: int) -> Iterator[JsonMember]:
    """Yield the members of the array or object that opens at `bracket_offset`. The text must be valid JSON."""
    decoder = json.JSONDecoder()
    is_object = text[bracket_offset] == "{"
    start = _skip_separators(text, bracket_offset + 1)
    while text[start] not in "]}":
        key = None
        if is_object:
            key, key_end = decoder.raw_decode(text, start)
            start = _skip_separators(text, key_end)
        value, end = decoder.raw_decode(text, start)
        yield JsonMember(key, value, start, end)
        start = _skip_separators(text, end)


def _skip_separators(text: str, offset: int) -> int:
    match = _SEPARATORS.match(text, offset)
    return match.end() if match else offset

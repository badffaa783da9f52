"""JSON Lines and JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from trialkit.core.errors import UsageError
from trialkit.datasets.documents import keys_to_list
from trialkit.datasets.files import open_text
from trialkit.datasets.source import CaseSource, Rows

_GAP = re.compile(r"[ \t\r\n,:]*")


def read_jsonl(path: Path, source: CaseSource) -> Rows:
    with open_text(path, source) as text:
        yield from _lines(text, source.name)


def _lines(lines: Iterable[str], name: str) -> Rows:
    decode = msgspec.json.Decoder().decode
    for number, line in enumerate(lines, 1):
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            # Files joined with `cat` keep their byte order marks.
            line = line.lstrip("\ufeff").rstrip()
            if not line:
                continue
            # Python writes NaN and lone surrogates, which only its own parser reads.
            record = parse_json(line, name, number, " JSON Lines has one whole record on each line.")
        yield f"{name}:{number}", record


def parse_json(text: str, name: str, first_line: int = 1, advice: str = "") -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where, problem = f"{name}:{first_line + error.lineno - 1}", error.msg.removesuffix(" at")
        advice = _likely_cause(text, error.pos) or advice
        raise UsageError(f"{where}: not valid JSON: {problem} at column {error.colno}.{advice}") from None
    except RecursionError:
        raise UsageError(f"{name}:{first_line}: the JSON is nested too deeply") from None
    except ValueError:
        raise UsageError(f"{name}:{first_line}: a number has too many digits. Put it in quotes.") from None


def _likely_cause(text: str, offset: int) -> str:
    here = text[offset : offset + 3]
    if "\0" in text[:4]:
        return ' If the file is UTF-16, say so: tk.cases(..., encoding="utf-16-le").'
    if here.startswith(("#", "//", "/*", "```")):
        return " JSON has no comments or Markdown fences: remove this one."
    if here.startswith(("]", "}")) and text[:offset].rstrip().endswith(","):
        return " Remove the comma before the closing bracket."
    if here.startswith(("'", "“", "Tru", "Fal", "Non")):
        return ' JSON has "straight double quotes", true, false and null.'
    return " If the file is one JSON document, name it .json." if text in ("[", "{") else ""


def read_json(path: Path, source: CaseSource) -> Rows:
    with open_text(path, source) as file:
        text = file.read()
    if not text.strip():
        return
    if holds_lines(text):
        yield from _lines(text.split("\n"), source.name)
        return
    name, line, counted = source.name, 1, 0
    for _, record, start, _ in members(text, list_start(text, source)):
        line, counted = line + text.count("\n", counted, start), start
        yield f"{name}:{line}", record


def holds_lines(text: str) -> bool:
    """Whether a .json file is really JSON Lines, as Hugging Face and Spark write them."""
    first, _, rest = text.strip().partition("\n")
    try:
        return rest.lstrip().startswith("{") and isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False


def list_start(text: str, source: CaseSource) -> int:
    """The offset of the `[` that opens the list of records."""
    start = _after_gap(text, 0)
    for key in keys_to_list(parse_json(text, source.name), source):
        start = {name: offset for name, _, offset, _ in members(text, start)}[key]
    return start


def members(text: str, opening: int) -> Iterator[tuple[str | None, Any, int, int]]:
    """The key, value, start and end of each member of the valid list or object that opens at this offset."""
    scan, key = json.JSONDecoder().raw_decode, None
    start = _after_gap(text, opening + 1)
    while text[start] not in "]}":
        if text[opening] == "{":
            key, end = scan(text, start)
            start = _after_gap(text, end)
        value, end = scan(text, start)
        yield key, value, start, end
        start = _after_gap(text, end)


def _after_gap(text: str, offset: int) -> int:
    gap = _GAP.match(text, offset)
    return gap.end() if gap else offset

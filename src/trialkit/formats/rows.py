"""Writing rows of results as JSON, JSON Lines or CSV."""

import csv
import re
from collections.abc import Iterable
from tempfile import TemporaryFile
from typing import Any, TextIO

import msgspec

from trialkit.values.jsonable import to_text
from trialkit.values.text import escape_control_codes

Row = dict[str, Any]

# In CSV, a dict under one of these keys gets a column for each of its own keys.
_NESTED_KEYS = (
    "stars",
    "variant",
    "scores",
    "reasons",
    "fields",
    "outputs",
    "metrics",
    "usage",
    "cost",
    "counts",
    "labels",
    "git",
)
# JSON allows these characters unescaped, but they control a terminal, end a line or reverse the direction of text.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def json_text(data: Any, indent: int = 0) -> str:
    """Return JSON that is safe to print in a terminal. With no indent, every line reader sees it as one line."""
    text = msgspec.json.format(msgspec.json.encode(data), indent=indent).decode()
    return _UNSAFE_IN_JSON.sub(_escape_character, text)


def write_json_in_parts(file: TextIO, data: Any, levels: int, margin: str = "") -> None:
    """Write what `json_text(data, indent=2)` returns, but encode the items of the outer `levels` one at a time."""
    if levels == 0 or not data or not isinstance(data, dict | list | tuple):
        file.write(json_text(data, indent=2).replace("\n", "\n" + margin))
        return

    if isinstance(data, dict):
        opening, closing = "{", "}"
        items = [(f"{json_text(key)}: ", value) for key, value in data.items()]
    else:
        opening, closing = "[", "]"
        items = [("", value) for value in data]
    inner_margin = margin + "  "
    for index, (label, value) in enumerate(items):
        file.write(f"{',' if index else opening}\n{inner_margin}{label}")
        write_json_in_parts(file, value, levels - 1, inner_margin)
    file.write(f"\n{margin}{closing}")


def _escape_character(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def write_jsonl(file: TextIO, rows: Iterable[Row]) -> None:
    for row in rows:
        file.write(json_text(row) + "\n")


def write_json(file: TextIO, rows: Iterable[Row]) -> None:
    """Write a JSON array with one row on each line, without holding the rows in memory."""
    is_empty = True
    for row in rows:
        separator = "[\n" if is_empty else ",\n"
        file.write(separator + json_text(row))
        is_empty = False
    file.write("[]\n" if is_empty else "\n]\n")


def write_csv(file: TextIO, rows: Iterable[Row]) -> None:
    """Write CSV with a header. A nested dict gets a column for each key, such as `scores.correct`."""
    # A column is sorted by the position of the top-level key that it came from, so related columns stay together.
    column_order: dict[str, int] = {}

    # The header needs the keys of every row, so the rows wait in a temporary file until all have been seen.
    with TemporaryFile() as pending:
        for row in rows:
            flat_row = {}
            for position, (key, value) in enumerate(row.items()):
                for column, cell in _flatten(key, value).items():
                    flat_row[column] = cell
                    column_order.setdefault(column, position)
            pending.write(msgspec.json.encode(flat_row) + b"\n")

        columns = sorted(column_order, key=lambda column: column_order[column])
        writer = csv.writer(file, lineterminator="\n")
        if columns:
            writer.writerow([_format_cell(column) for column in columns])
        pending.seek(0)
        for line in pending:
            flat_row = msgspec.json.decode(line)
            writer.writerow([_format_cell(flat_row.get(column)) for column in columns])


def _flatten(key: str, value: Any) -> Row:
    """Return the CSV cells for one entry of a row, by column name."""
    if key in _NESTED_KEYS and isinstance(value, dict):
        return {f"{key}.{inner_key}": inner_value for inner_key, inner_value in value.items()}
    return {key: value}


def _format_cell(value: Any) -> str:
    """Return a cell's text. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None:
        return ""
    text = escape_control_codes(to_text(value))
    looks_like_formula = isinstance(value, str) and text.lstrip().startswith(_FORMULA_PREFIXES)
    if looks_like_formula and not _PLAIN_NUMBER.fullmatch(text):
        return f"'{text}"
    return text

"""Rows as JSON, JSON Lines or CSV."""

import csv
import re
from collections.abc import Iterable
from tempfile import TemporaryFile
from typing import Any, TextIO

import msgspec

from trialkit.core.text import inert
from trialkit.core.values import text_of

Row = dict[str, Any]

_SPREAD = ("variant", "scores", "reasons", "fields", "outputs", "metrics", "usage", "cost", "counts", "labels", "git")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def json_text(data: Any, indent: int = 0) -> str:
    """JSON that is one line to every reader of lines, and inert in a terminal."""
    text = msgspec.json.format(msgspec.json.encode(data), indent=indent).decode()
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def write_jsonl(file: TextIO, rows: Iterable[Row]) -> None:
    file.writelines(json_text(row) + "\n" for row in rows)


def write_json(file: TextIO, rows: Iterable[Row]) -> None:
    before = "["
    for row in rows:
        file.write(f"{before}\n{json_text(row)}")
        before = ","
    file.write("[]\n" if before == "[" else "\n]\n")


def write_csv(file: TextIO, rows: Iterable[Row]) -> None:
    """Tables within a row get a column for each key, as `scores.correct`."""
    columns: dict[str, int] = {}
    with TemporaryFile() as held:  # The header needs every row's keys.
        for row in rows:
            flat = _flat(row, columns)
            held.write(msgspec.json.encode(flat) + b"\n")
        held.seek(0)
        writer = csv.writer(file, lineterminator="\n")
        names = sorted(columns, key=columns.__getitem__)
        writer.writerows([map(_cell, names)] if names else [])
        writer.writerows([_cell(row.get(name)) for name in names] for row in map(msgspec.json.decode, held))


def _flat(row: Row, columns: dict[str, int]) -> Row:
    flat = {}
    for order, (key, value) in enumerate(row.items()):
        spread = key in _SPREAD and isinstance(value, dict)
        for name, each in {f"{key}.{k}": v for k, v in value.items()}.items() if spread else [(key, value)]:
            flat[name] = each
            columns.setdefault(name, order)
    return flat


def _cell(value: Any) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = "" if value is None else inert(text_of(value))
    formula = isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula and not re.fullmatch(r"[+-]?\d+(\.\d+)?", text) else text

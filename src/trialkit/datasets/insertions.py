"""A dataset's text with one more record in it, in the file's own style. Every other character stays as it is."""

import csv
import io
import json
import re
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import Any

from trialkit.core.cases import parameter_name
from trialkit.core.errors import UsageError, listing, suggestion
from trialkit.core.values import text_of
from trialkit.datasets.delimited import dialect_of, split_lines
from trialkit.datasets.json_files import holds_lines, list_start, members
from trialkit.datasets.source import CaseSource
from trialkit.datasets.tables import SAMPLE_ROWS, header_index, header_names, width

Fields = dict[str, Any]


def into_jsonl(text: str, record: Fields) -> str:
    return _ended(text) + json.dumps(record, ensure_ascii=False) + _newline(text)


def into_json(text: str, record: Fields, source: CaseSource) -> str:
    newline = _newline(text)
    if not text.strip():
        return (json.dumps(_nested(record, source), ensure_ascii=False, indent=2) + "\n").replace("\n", newline)
    if holds_lines(text):
        return into_jsonl(text, record)
    opening = list_start(text, source)
    spans = [(start, end) for _, _, start, end in members(text, opening)]
    if not spans:
        return text[: opening + 1] + json.dumps(record, ensure_ascii=False) + text[opening + 1 :]
    start, end = spans[-1]
    margin = text[text.rfind("\n", 0, start) + 1 : start]
    if margin.strip():
        return f"{text[:end]}, {json.dumps(record, ensure_ascii=False)}{text[end:]}"
    inner = re.search(r"\n([ \t]*)", text[start:end])
    written = json.dumps(record, ensure_ascii=False, indent=inner[1].removeprefix(margin) if inner else None)
    return text[:end] + f",\n{written}".replace("\n", newline + margin) + text[end:]


def into_yaml(text: str, record: Fields, source: CaseSource) -> str:
    from trialkit.datasets.yaml_files import list_in, parse_yaml

    documents, newline = parse_yaml(text, source.name), _newline(text)
    if not documents:
        return _ended(text) + _yaml(_nested(record, source)).replace("\n", newline)
    if len(documents) > 1 and isinstance(documents[-1][1], dict) and source.key is None:
        return _ended(text) + f"---\n{_yaml(record)}".replace("\n", newline)
    node, records = list_in(*documents[-1], source)
    if node.flow_style:
        at = node.end_mark.index - 1
        comma = ", " if records and not text[:at].rstrip().endswith(",") else ""
        return text[:at] + comma + json.dumps(record, ensure_ascii=False) + text[at:]
    dash = re.compile(r"^( *)-(?=\s)", re.MULTILINE).search(text, node.start_mark.index - node.start_mark.column)
    item = indent(_yaml([record]), dash[1] if dash else "").replace("\n", newline)
    at = node.end_mark.index
    if at == len(text):
        return _ended(text) + item
    # The list ends where the next key starts, and the comments just above that key belong to it.
    lines = text[: at - node.end_mark.column].splitlines(keepends=True)
    while lines[-1].startswith("#") or not lines[-1].strip():
        lines.pop()
    before = "".join(lines)
    return before + item + text[len(before) :]


def _yaml(data: Any) -> str:
    from ruamel.yaml import YAML

    yaml, stream = YAML(pure=True), io.StringIO()
    yaml.width = 1 << 30
    yaml.dump(data, stream)
    return stream.getvalue()


def into_table(text: str, record: Fields, path: Path, source: CaseSource) -> tuple[str, Fields]:
    """Also gives the record as the table holds it: every column, as text."""
    dialect = dialect_of(io.StringIO(text, newline=""), path, source)
    lines = split_lines(io.StringIO(text, newline=""), dialect, source.name)
    sample = [cells for _, cells in islice(lines, SAMPLE_ROWS + 1)]
    rows, padded = [], 0
    if source.columns is not None:
        names = list(source.columns)
    elif any(map(width, sample)):
        header = sample[header_index(sample)]
        names, padded = header_names(header, source.name), len(header)
    else:
        names = list(record)
        rows.append(names)
    row = dict.fromkeys(filter(None, names), "")
    for name, value in record.items():
        row[_column(name, list(row), source)] = "" if value is None else text_of(value)
    rows.append([row.get(name, "") for name in names] + [""] * (padded - len(names)))
    options = dialect.options() | ({} if dialect.quoted else {"quotechar": None})
    return _ended(text) + "".join(_table_line(cells, options, source.name) + _newline(text) for cells in rows), row


def _table_line(cells: list[str], options: Fields, name: str) -> str:
    if options["skipinitialspace"] and any(cell.startswith(" ") for cell in cells):
        options = options | {"quoting": csv.QUOTE_ALL}
    stream = io.StringIO()
    try:
        # The writer quotes only the line breaks that are in its own terminator.
        csv.writer(stream, lineterminator="\r\n", **options).writerow(cells)
    except csv.Error:
        raise UsageError(f"{name}: its cells are not quoted, so none can hold a tab or a line break") from None
    return stream.getvalue().removesuffix("\r\n")


def _column(name: str, columns: list[str], source: CaseSource) -> str:
    matches = [name] if name in columns else [column for column in columns if parameter_name(column) == name]
    if len(matches) != 1:
        known = [source.rename.get(column, column) for column in columns]
        raise UsageError(
            f'{source.name}: has no column "{name}", only {listing(known)}.{suggestion(name, known)} '
            "Add the column to the file, or leave the field out."
        )
    return matches[0]


def _nested(record: Fields, source: CaseSource) -> Any:
    document: Any = [record]
    for key in reversed(source.key.split(".") if source.key else []):
        document = {key: document}
    return document


def _newline(text: str) -> str:
    found = re.search(r"\r\n|\n|\r", text)
    return found[0] if found else "\n"


def _ended(text: str) -> str:
    return text if not text or text.endswith(("\n", "\r")) else text + _newline(text)

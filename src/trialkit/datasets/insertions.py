"""Inserting records into the text of a dataset, in the file's own style. The existing text is left unchanged."""

import csv
import io
import json
import re
import textwrap
from itertools import islice
from pathlib import Path
from typing import Any

from trialkit.datasets.csv_files import Dialect, detect_dialect, split_lines
from trialkit.datasets.headers import SAMPLE_ROWS, find_header_index, measure_width, parse_header
from trialkit.datasets.json_files import find_list_offset, is_json_lines, scan_members
from trialkit.datasets.source import CaseSource
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.cases import parameter_name
from trialkit.values.jsonable import to_text

Fields = dict[str, Any]

_YAML_ITEM_DASH = re.compile(r"^(?P<indentation> *)-(?=\s)", re.MULTILINE)
_UNLIMITED_LINE_WIDTH = 2**30


def insert_into_jsonl(text: str, records: list[Fields]) -> str:
    return _append_lines(text, "".join(_dump_json(record) + "\n" for record in records))


def insert_into_json(text: str, records: list[Fields], source: CaseSource) -> str:
    """Add records at the end of the document's list, laid out like the last record there."""
    newline = _detect_newline(text)
    if not text.strip():
        document = _dump_json(_build_document(records, source), indent=2) + "\n"
        return document.replace("\n", newline)
    if is_json_lines(text):
        return insert_into_jsonl(text, records)

    bracket_offset = find_list_offset(text, source)
    last = None
    for member in scan_members(text, bracket_offset):
        last = member
    if last is None:
        return _insert_at(text, bracket_offset + 1, _dump_on_one_line(records))

    line_start = text.rfind("\n", 0, last.start) + 1
    margin = text[line_start : last.start]
    shares_its_line = bool(margin.strip())
    if shares_its_line:
        return _insert_at(text, last.end, ", " + _dump_on_one_line(records))

    # If the last record spans several lines, its second line shows how far the file indents.
    second_line = re.search(r"\n(?P<indentation>[ \t]*)", text[last.start : last.end])
    indent = second_line["indentation"].removeprefix(margin) if second_line else None
    addition = "".join(",\n" + _dump_json(record, indent) for record in records)
    return _insert_at(text, last.end, addition.replace("\n", newline + margin))


def insert_into_yaml(text: str, records: list[Fields], source: CaseSource) -> str:
    """Add records at the end of the last document's list, or as new documents if each document is one record."""
    from trialkit.datasets.yaml_files import find_record_list, parse_yaml

    documents = parse_yaml(text, source.name)
    if not documents:
        return _append_lines(text, _dump_yaml(_build_document(records, source)))
    if len(documents) > 1 and isinstance(documents[-1].data, dict) and source.key is None:
        return _append_lines(text, "".join("---\n" + _dump_yaml(record) for record in records))

    existing = find_record_list(documents[-1], source)
    if not existing.node.flow_style:
        return _insert_into_block_list(text, records, existing.node)

    # The list is written in brackets, where JSON is valid YAML.
    closing_bracket = existing.node.end_mark.index - 1
    addition = _dump_on_one_line(records)
    has_trailing_comma = text[:closing_bracket].rstrip().endswith(",")
    if existing.data and not has_trailing_comma:
        addition = ", " + addition
    return _insert_at(text, closing_bracket, addition)


def _insert_into_block_list(text: str, records: list[Fields], list_node: Any) -> str:
    """Add items to a YAML list whose items start with dashes."""
    first_line_start = list_node.start_mark.index - list_node.start_mark.column
    first_dash = _YAML_ITEM_DASH.search(text, first_line_start)
    indentation = first_dash["indentation"] if first_dash else ""
    items = textwrap.indent(_dump_yaml(records), indentation)
    if list_node.end_mark.index == len(text):
        return _append_lines(text, items)

    # The list ends where the next key starts. The comments just above that key belong to it, so they stay there.
    next_key_line_start = list_node.end_mark.index - list_node.end_mark.column
    lines = text[:next_key_line_start].splitlines(keepends=True)
    while lines[-1].startswith("#") or not lines[-1].strip():
        lines.pop()
    offset = sum(len(line) for line in lines)
    return _insert_at(text, offset, items.replace("\n", _detect_newline(text)))


def insert_into_csv(text: str, records: list[Fields], path: Path, source: CaseSource) -> tuple[str, list[Fields]]:
    """Return the new text, and the records as they will be read back: with every column, and with text for values."""
    dialect = detect_dialect(io.StringIO(text, newline=""), path, source)
    lines = split_lines(io.StringIO(text, newline=""), dialect, source.name)
    sample = [line.cells for line in islice(lines, SAMPLE_ROWS + 1)]

    new_rows = []
    if source.columns is not None:
        columns = list(source.columns)
    elif any(measure_width(cells) > 0 for cells in sample):
        header = sample[find_header_index(sample)]
        columns = parse_header(header, source.name)
        # If the header ends with blank cells, so does the new row.
        columns += [""] * (len(header) - len(columns))
    else:
        # The file is empty, so it needs a header too.
        columns = list(dict.fromkeys(name for record in records for name in record))
        new_rows.append(columns)

    stored_records = []
    for record in records:
        stored_record = {column: "" for column in columns if column}
        for name, value in record.items():
            column = _find_column(name, list(stored_record), source)
            stored_record[column] = "" if value is None else to_text(value)
        stored_records.append(stored_record)
        new_rows.append([stored_record.get(column, "") for column in columns])

    # Line breaks inside a cell are data, so only the line endings follow the file's style.
    newline = _detect_newline(text)
    addition = "".join(_format_csv_row(cells, dialect, source.name) + newline for cells in new_rows)
    return _end_last_line(text) + addition, stored_records


def _format_csv_row(cells: list[str], dialect: Dialect, name: str) -> str:
    """Return one row, without a line ending."""
    options = dialect.to_csv_options()
    if not dialect.uses_quotes:
        options["quotechar"] = None
    if dialect.space_after_delimiter and any(cell.startswith(" ") for cell in cells):
        # Without quotes, the reader would take the cell's leading space for part of the delimiter.
        options["quoting"] = csv.QUOTE_ALL

    stream = io.StringIO()
    try:
        # The writer quotes only the line breaks that are in its own terminator, so the terminator has both kinds.
        csv.writer(stream, lineterminator="\r\n", **options).writerow(cells)
    except csv.Error:
        raise UsageError(f"{name}: its cells are not quoted, so none can hold a tab or a line break") from None
    return stream.getvalue().removesuffix("\r\n")


def _find_column(name: str, columns: list[str], source: CaseSource) -> str:
    """Return the column for a field, which may be given under its parameter name: `best_answer` for "Best Answer"."""
    if name in columns:
        return name
    matches = [column for column in columns if parameter_name(column) == name]
    if len(matches) == 1:
        return matches[0]
    known = [source.rename.get(column, column) for column in columns]
    raise UsageError(
        f'{source.name}: has no column "{name}", only {quote_names(known)}.{did_you_mean(name, known)} '
        "Add the column to the file, or leave the field out."
    )


def _build_document(records: list[Fields], source: CaseSource) -> Any:
    """Return the content of a new file: a list of the records, nested under `source.key` if there is one."""
    document: Any = records
    if source.key:
        for key in reversed(source.key.split(".")):
            document = {key: document}
    return document


def _dump_json(data: Any, indent: int | str | None = None) -> str:
    return json.dumps(data, ensure_ascii=False, indent=indent)


def _dump_on_one_line(records: list[Fields]) -> str:
    return ", ".join(_dump_json(record) for record in records)


def _dump_yaml(data: Any) -> str:
    from ruamel.yaml import YAML

    yaml = YAML(pure=True)
    yaml.width = _UNLIMITED_LINE_WIDTH
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()


def _insert_at(text: str, offset: int, addition: str) -> str:
    return text[:offset] + addition + text[offset:]


def _append_lines(text: str, lines: str) -> str:
    """Add lines at the end of the text, converting their line endings to those that the text uses."""
    return _end_last_line(text) + lines.replace("\n", _detect_newline(text))


def _end_last_line(text: str) -> str:
    if not text or text.endswith(("\n", "\r")):
        return text
    return text + _detect_newline(text)


def _detect_newline(text: str) -> str:
    match = re.search(r"\r\n|\n|\r", text)
    return match[0] if match else "\n"

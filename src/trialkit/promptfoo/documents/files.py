"""Finds and reads the files that a config refers to. A function that notes a problem returns None, or an empty list."""

import csv
import glob
import io
import os
import re
from pathlib import Path
from typing import Any

from trialkit.evals.parameters import format_path
from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.sizes import check_nesting
from trialkit.promptfoo.documents.yaml_text import parse_document
from trialkit.promptfoo.js_values import parse_json
from trialkit.promptfoo.positions import ConfigDict, ConfigList, Position, list_items, map_strings, place_at
from trialkit.promptfoo.scripts.loading import is_script_reference
from trialkit.promptfoo.templates.rendering import render_env

FILE_PREFIX = "file://"
DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def is_file_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE_PREFIX)


def is_glob(pattern: str) -> bool:
    return glob.escape(pattern) != pattern or _ALTERNATIVES.search(pattern) is not None


def match_files(reference: str, folder: Path) -> list[Path]:
    """Return the file that a path names, or those that a glob matches, in order. `file://` is optional."""
    pattern = reference.removeprefix(FILE_PREFIX)
    names = [pattern]
    if is_glob(pattern) and not os.path.isfile(folder / pattern):  # noqa: PTH113 (Path's raises for a long name)
        names = []
        for alternative in _expand_alternatives(pattern):
            names += glob.glob(alternative, root_dir=folder, recursive=True)  # noqa: PTH207 (it may be absolute)
    paths = {Path(os.path.normpath(folder / name)) for name in names}
    return sorted(filter(os.path.isfile, paths))


def find_files(reference: str, position: Position, context: LoadContext, folder: Path | None = None) -> list[Path]:
    """Like `match_files`, where finding nothing is a problem. Paths start from the config's folder by default."""
    files = match_files(render_env(reference, context.env), folder or context.folder)
    if not files:
        context.problems.add(position, f'no file matches "{reference}"')
    return files


def relative_name(file: Path, folder: Path) -> str:
    """Return a file's path from the config's folder, which is the same in every checkout."""
    if file.anchor != folder.anchor:
        return file.as_posix()
    return Path(os.path.relpath(file, folder)).as_posix()


def normalize_reference(text: str, folder: Path) -> str:
    """Turn "file://./a/../b.txt" into "file://b.txt". Other text is returned as it is."""
    if not is_file_reference(text):
        return text
    return FILE_PREFIX + relative_name(folder / text.removeprefix(FILE_PREFIX), folder)


def read_text(file: Path, position: Position, context: LoadContext) -> str | None:
    """Return a file's text, with its line endings as they are."""
    context.files.add(file)
    try:
        return decode_text(file.read_bytes())
    except OSError as error:
        context.problems.add(position, f"{format_path(file)} cannot be read: {error.strerror}")
    except UnicodeError:
        context.problems.add(position, f"{format_path(file)} is not UTF-8 text. Save it as UTF-8")
    return None


def decode_text(content: bytes) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16")
    return content.decode("utf-8-sig")


def read_document(file: Path, position: Position, context: LoadContext) -> Any:
    """Return the data in a YAML or JSON file."""
    text = read_text(file, position, context)
    if text is None:
        return None
    try:
        return parse_document(text, file).data
    except DocumentError as error:
        context.problems.add(error.position, str(error))
        return None


def read_json_lines(file: Path, position: Position, context: LoadContext) -> ConfigList:
    rows = ConfigList(Position(file, 1))
    text = read_text(file, position, context) or ""
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        row_position = Position(file, number)
        try:
            row = parse_json(line)
            check_nesting(row, row_position)
            rows.add(place_at(row, row_position), row_position)
        except DocumentError as error:
            context.problems.add(row_position, str(error))
        except ValueError as error:
            context.problems.add(row_position, f"this line is not valid JSON: {getattr(error, 'msg', error)}")
    return rows


def read_csv(file: Path, position: Position, context: LoadContext) -> list[ConfigDict]:
    """Return each row as a mapping from the header's names to text."""
    text = read_text(file, position, context) or ""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = context.env.get("PROMPTFOO_CSV_DELIMITER") or _find_delimiter(text)
    header: list[str] = []
    rows = []
    row_position = Position(file, 1)
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter[0], strict=True)
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                pass  # Spreadsheets save empty rows, and each would be a test that checks nothing.
            elif not header:
                header = [name.strip() for name in cells]
                _check_header(header, row_position, context)
            elif header.count("") > 1 and any(cell for name, cell in zip(header, cells, strict=False) if not name):
                message = "this row has a value in a column with no name. The header must be the first row"
                context.problems.add(row_position, message)
            elif len(cells) == len(header):
                rows.append(ConfigDict(row_position, dict(zip(header, cells, strict=True))))
            else:
                message = f"this row has {len(cells)} cells, and the header has {len(header)}"
                context.problems.add(row_position, message)
            row_position = Position(file, reader.line_num + 1)
    except csv.Error as error:
        context.problems.add(row_position, f"this row is not valid CSV: {error}. Check its quotes")
    return rows


def load_reference(reference: str, position: Position, context: LoadContext) -> Any:
    """Return what `file://PATH` stands for: data, or text. For a glob, return one list of all that the files hold."""
    files = find_files(reference, position, context)
    if not files:
        return None
    if len(files) == 1 and not is_glob(reference):
        return _read_by_suffix(files[0], position, context)
    contents = ConfigList(position)
    for file in files:
        for item, item_position in list_items(_read_by_suffix(file, position, context), position):
            contents.add(item, item_position)
    return contents


def load_references(value: Any, position: Position, context: LoadContext) -> Any:
    """Return some data with the content of each `file://` in it. A reference to a script is left as it is."""

    def load(text: str, text_position: Position) -> Any:
        if not is_file_reference(text) or is_script_reference(text):
            return text
        return load_reference(text, text_position, context)

    return map_strings(value, load, position)


def _read_by_suffix(file: Path, position: Position, context: LoadContext) -> Any:
    if file.suffix in DOCUMENT_SUFFIXES:
        return read_document(file, position, context)
    if file.suffix != ".csv":
        return read_text(file, position, context)
    rows = read_csv(file, position, context)
    if rows and len(rows[0]) == 1:
        return place_at([next(iter(row.values())) for row in rows], Position(file, 1))
    return place_at(rows, Position(file, 1))


def _check_header(header: list[str], position: Position, context: LoadContext) -> None:
    for name in header:
        if name and header.count(name) > 1:
            context.problems.add(position, f'two columns are named "{name}", so the first would be lost')


def _find_delimiter(text: str) -> str:
    """A spreadsheet may save semicolons or tabs. One of those before a special column's name leaves no doubt."""
    match = re.match(r'[^,\n]*?([;\t])"?__[a-z]', text)
    return match[1] if match else ","


def _expand_alternatives(pattern: str) -> list[str]:
    """Turn "*.{a,b}" into "*.a" and "*.b"."""
    match = _ALTERNATIVES.search(pattern)
    if match is None:
        return [pattern]
    endings = _expand_alternatives(pattern[match.end() :])
    return [pattern[: match.start()] + choice + ending for choice in match[1].split(",") for ending in endings]

"""A dataset's records, and the cases that they make."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialkit.core.cases import Case
from trialkit.core.errors import UsageError, listing, suggestion
from trialkit.core.ledger import Ledger
from trialkit.core.text import clip, counted
from trialkit.core.values import NotPlain, digest, is_flat, plain, text_of
from trialkit.datasets.files import format_of, readable
from trialkit.datasets.source import CaseSource, Rows, Warn

_APPLIES_TO = {
    "key": {"json", "yaml", "python"},
    "sheet": {"xlsx"},
    "columns": {"csv", "tsv", "xlsx", "jsonl", "json", "yaml", "python"},
}


def read_cases(source: CaseSource, folder: Path, warn: Warn) -> Iterator[Case]:
    """The cases in the dataset's order. `folder` is that of the eval's file. A fault raises when it is reached."""
    places, copies, repeated, first_copy = Ledger(), Ledger(), 0, ""
    unseen = {*source.meta, *source.rename}
    for place, record in read_records(source, folder, warn):
        case, derived = make_case(record, place, source)
        if unseen:
            unseen.difference_update(record, case.fields)
        id = case.id
        while not places.add(case.id, place):
            if not derived:
                raise UsageError(
                    f'{place}: the id "{clip(id, 80)}" is also that of {places.get(id)}. '
                    "Give each case its own id, or name another field with tk.cases(..., id=)."
                )
            repeated += case.id == id
            first_copy = first_copy or f"{place} is identical to {places.get(id)}"
            case = Case(f"{id}-{copies.count(id) + 1}", case.digest, case.fields)
        yield case
    if repeated:
        count = counted(repeated, "repeated row")
        warn(f"{first_copy}. The dataset has {count}; each counts as a case, with a suffix on its id.")
    for name in sorted(unseen):
        option = "rename" if name in source.rename else "meta"
        warn(f'{source.name}: {option}= names "{name}", which no case has.{suggestion(name, case.fields)}')


def read_records(source: CaseSource, folder: Path, warn: Warn | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record with its place, as plain data under the dataset's own names. Raises if there is none."""
    place = None
    for place, row in read_rows(source, folder, warn or (lambda message: None)):
        yield place, record_of(row, place, source)
    if place is None:
        raise UsageError(f"{source.name}: the dataset has no rows, so there are no cases. Add at least one.")


def record_of(row: Any, place: str, source: CaseSource) -> dict[str, Any]:
    if type(row) is dict and is_flat(row):
        return row.copy()
    try:
        record = plain(row._asdict() if isinstance(row, tuple) and hasattr(row, "_asdict") else row, strict=True)
    except NotPlain as error:
        raise UsageError(f"{place}: {error}. A case holds plain data: build other objects in a fixture.") from None
    if isinstance(record, dict):
        return record
    if source.columns is None:
        raise UsageError(
            f'{place}: a record has fields, such as {{"question": ...}}, but this is {clip(text_of(record), 40)}. '
            "To name bare values, or the items of lists, use tk.cases(..., columns=[...])."
        )
    values = record if isinstance(record, list) else [record]
    if len(values) != len(source.columns):
        raise UsageError(f"{place}: has {counted(len(values), 'value')}, but columns= names {len(source.columns)}")
    return dict(zip(source.columns, values, strict=True))


def make_case(record: dict[str, Any], place: str, source: CaseSource) -> tuple[Case, bool]:
    """The case, and whether its id had to be derived from its content."""
    rename = source.rename
    fields = _renamed(record, place, rename) if rename else record
    if source.id is None:
        id_field = "id" if "id" in fields else "ID" if "ID" in fields else "Id"
    else:
        id_field = source.id if source.id in fields else rename.get(source.id, source.id)
    content = fields
    if id_field in fields or source.meta:
        content = fields.copy()
        content.pop(id_field, None)
        for name in source.meta:
            content.pop(name if name in fields else rename.get(name, name), None)
    hashed, given = digest(content), _id_text(fields.get(id_field), place)
    if not given and source.id is not None:
        problem = "is empty" if id_field in fields else f"is not among {listing(fields)}"
        hint = "" if id_field in fields else suggestion(id_field, fields)
        raise UsageError(f'{place}: the field that id= names, "{source.id}", {problem}.{hint}')
    return Case(given or hashed, hashed, fields), not given


def _renamed(record: dict[str, Any], place: str, rename: dict[str, str]) -> dict[str, Any]:
    fields = {rename.get(name, name): value for name, value in record.items()}
    if len(fields) < len(record):
        clashing = [name for name in record if [rename.get(n, n) for n in record].count(rename.get(name, name)) > 1]
        raise UsageError(f"{place}: after rename=, {listing(clashing)} would share a name. Rename them apart.")
    return fields


def _id_text(value: Any, place: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, list | dict):
        raise UsageError(f"{place}: an id is text or a number, not {clip(text_of(value), 40)}")
    # A data frame turns a column of integers into floats as soon as one is missing.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else text_of(value)


def read_rows(source: CaseSource, folder: Path, warn: Warn) -> Rows:
    """What the format's reader finds, which may be nothing. Each reader is imported only when it is needed."""
    path = source.path(folder)
    kind = "python" if path is None else _kind_of(path, source.name)
    for option, kinds in _APPLIES_TO.items():
        if getattr(source, option) is not None and kind not in kinds:
            raise UsageError(f"{source.name}: {option}= does not apply to this kind of dataset ({kind}). Remove it.")
    if path is None:
        from trialkit.datasets.objects import read_objects

        return read_objects(source)
    if kind in ("jsonl", "json"):
        from trialkit.datasets.json_files import read_json, read_jsonl

        return read_json(path, source) if kind == "json" else read_jsonl(path, source)
    if kind in ("csv", "tsv"):
        from trialkit.datasets.delimited import read_delimited

        return read_delimited(path, source, warn)
    if kind == "yaml":
        from trialkit.datasets.yaml_files import read_yaml

        return read_yaml(path, source)
    if kind == "xlsx":
        from trialkit.datasets.workbooks import read_workbook

        return read_workbook(path, source, warn)
    if kind == "parquet":
        from trialkit.datasets.parquet import read_parquet

        return read_parquet(path, source)
    from trialkit.datasets.folders import read_folder

    return read_folder(path, source)


def _kind_of(path: Path, name: str) -> str:
    with readable(name):
        if path.is_dir():
            return "folder"
        if path.exists():
            return format_of(path, name)
        beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    raise UsageError(
        f"{name}: no such file or folder. A path is relative to the eval's file, so this one is {path}."
        + suggestion(path.name, beside)
    )

"""Adding a case to a dataset's file, without harm to what is there."""

import codecs
import gzip
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trialkit.core.cases import Case
from trialkit.core.errors import UsageError, listing
from trialkit.datasets import insertions
from trialkit.datasets.files import codec_of, format_of, gzipped, open_bytes
from trialkit.datasets.read import make_case, read_rows, record_of
from trialkit.datasets.source import CaseSource

_MARKS = {
    "utf-8-sig": {codecs.BOM_UTF8: "utf-8", b"": "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"},
}


def append_case(source: CaseSource, folder: Path, fields: dict[str, Any]) -> Case:
    """Add a case, given under the names that the eval sees, and return it as a run will read it.

    The file is replaced in one step, and only after its new content has been read back as the old cases and this one.
    """
    path = source.path(folder)
    if path is None:
        raise UsageError("This eval has no file of cases. Add the case in its code, or give cases= a file's path.")
    if path.is_dir():
        raise UsageError(f"{source.name}: is a folder. Add a case by saving a file in it.")
    if format_of(path, source.name) in ("xlsx", "parquet"):
        raise UsageError(
            f"{source.name}: cases can be added to JSON Lines, JSON, CSV, TSV and YAML. "
            "Add this one with the program that wrote the file."
        )
    record = _under_own_names(record_of(fields, "the new case", source), source)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.resolve().parent):
            return _append(path, source, folder, record)
    except OSError as error:
        raise UsageError(f"{source.name}: cannot be written: {error.strerror or error}") from None


def _under_own_names(fields: dict[str, Any], source: CaseSource) -> dict[str, Any]:
    if all(value in ("", None) for value in fields.values()):
        raise UsageError("The new case is empty. Give it at least one field with a value.")
    original = {new: old for old, new in source.rename.items()}
    record = {original.get(name, name): value for name, value in fields.items()}
    if len(record) < len(fields):
        raise UsageError(f"The new case has a field under both its name and its rename=: {listing(fields)}")
    return record


def _append(path: Path, source: CaseSource, folder: Path, record: dict[str, Any]) -> Case:
    old, content = [], b""
    if path.exists():
        if not os.access(path, os.W_OK):
            raise UsageError(f"{source.name}: is read-only")
        old = _records(source, folder)
        with open_bytes(path) as file:
            content = file.read()
    content, record = _with_record(content, record, path, source)
    case, derived = make_case(record, f"{source.name}: the new case", source)
    for place, existing in old:
        other, other_derived = make_case(existing, place, source)
        if other.id == case.id and not derived:
            raise UsageError(f'{place}: already has the id "{case.id}". Give the new case another.')
        # Cases that have nothing but their ids differ by those alone.
        if other.digest == case.digest and (derived or other_derived or len(record) > 1):
            raise UsageError(f"{place}: already holds an identical case")
    _replace(path, content, source, [*(existing for _, existing in old), record])
    return case


def _records(source: CaseSource, folder: Path) -> list[tuple[str, dict[str, Any]]]:
    return [(place, record_of(row, place, source)) for place, row in read_rows(source, folder, lambda message: None)]


def _with_record(content: bytes, record: dict[str, Any], path: Path, source: CaseSource) -> tuple[bytes, Any]:
    codec = codec_of(source)
    marks = _MARKS.get(codec, {})
    mark, codec = next(((mark, name) for mark, name in marks.items() if content.startswith(mark)), (b"", codec))
    text, kind = content[len(mark) :].decode(codec), format_of(path, source.name)
    if kind == "jsonl":
        text = insertions.into_jsonl(text, record)
    elif kind == "json":
        text = insertions.into_json(text, record, source)
    elif kind == "yaml":
        text = insertions.into_yaml(text, record, source)
    else:
        text, record = insertions.into_table(text, record, path, source)
    try:
        return mark + text.encode(codec), record
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise UsageError(f"{source.name}: {codec} cannot hold {character!r}. Save the file as UTF-8.") from None


def _replace(path: Path, content: bytes, source: CaseSource, expected: list[dict[str, Any]]) -> None:
    target = path.resolve()
    draft = target.with_name(f".{os.getpid()}.{path.name}")
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(gzip.compress(content, mtime=0) if gzipped(path) else content)
            file.flush()
            os.fsync(file.fileno())
        try:
            found = [record for _, record in _records(replace(source, origin=draft), draft.parent)]
        except UsageError:
            found = []
        if found != expected:
            raise UsageError(
                f"{source.name}: with this case added, the file would not read back as it should, "
                "so it is unchanged. Add the case in an editor."
            )
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two additions at once take turns. The lock is on the folder, because the file is replaced."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

"""Adding cases to a dataset's file, without any risk to the cases that are already there."""

import codecs
import gzip
import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.datasets.dispatch import read_rows
from trialkit.datasets.files import BINARY_FORMATS, is_gzipped, open_bytes, require_format, resolve_codec
from trialkit.datasets.insertions import Fields, insert_into_csv, insert_into_json, insert_into_jsonl, insert_into_yaml
from trialkit.datasets.read import ParsedCase, parse_case
from trialkit.datasets.records import ignore_warning, make_record
from trialkit.datasets.source import CaseSource
from trialkit.disk.files import atomic_replacement
from trialkit.errors import UsageError, quote_names
from trialkit.records.cases import Case

_LOCK_TIMEOUT_SECONDS = 300


class _ExistingRecord(NamedTuple):
    """A record that is already in the file."""

    location: str
    fields: Fields


def append_case(source: CaseSource, folder: Path, fields: Fields) -> Case:
    """Add one case. See `append_cases`."""
    return append_cases(source, folder, [fields])[0]


def append_cases(source: CaseSource, folder: Path, new_fields: list[Fields]) -> list[Case]:
    """Add cases, whose fields have the names that the eval uses, and return them as a run will read them.

    The file is replaced atomically, and only after its new content has been read back as the old cases plus these.
    """
    path = source.path(folder)
    if path is None:
        raise UsageError("This eval has no file of cases. Add the case in its code, or give cases= a file's path.")
    if path.is_dir():
        raise UsageError(f"{source.name}: is a folder. Add a case by saving a file in it.")
    if require_format(path, source.name) in BINARY_FORMATS:
        raise UsageError(
            f"{source.name}: cases can be added to JSON Lines, JSON, CSV, TSV and YAML. "
            "Add this one with the program that wrote the file."
        )

    records = []
    for fields in new_fields:
        record = make_record(fields, "the new case", source)
        if all(value in ("", None) for value in record.values()):
            raise UsageError("The new case is empty. Give it at least one field with a value.")
        records.append(_undo_renames(record, source))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _lock_dataset(path.resolve()):
            return _append_records(path, source, folder, records)
    except OSError as error:
        raise UsageError(f"{source.name}: cannot be written: {error.strerror or error}") from None


def _undo_renames(fields: Fields, source: CaseSource) -> Fields:
    """Return the fields under the names that the dataset's file uses."""
    original_names = {new: original for original, new in source.rename.items()}
    record = {original_names.get(name, name): value for name, value in fields.items()}
    if len(record) < len(fields):
        raise UsageError(f"The new case has a field under both its name and its rename=: {quote_names(fields)}")
    return record


def _append_records(path: Path, source: CaseSource, folder: Path, records: list[Fields]) -> list[Case]:
    existing_records = []
    content = b""
    if path.exists():
        if not os.access(path, os.W_OK):
            raise UsageError(f"{source.name}: is read-only")
        existing_records = _read_existing_records(source, folder)
        with open_bytes(path) as file:
            content = file.read()

    new_content, stored_records = _insert_records(content, records, path, source)
    known_cases = _KnownCases()
    for existing in existing_records:
        known_cases.add(parse_case(existing.fields, existing.location, source), existing.location)
    new_cases = []
    for number, record in enumerate(stored_records, start=1):
        new = parse_case(record, f"{source.name}: the new case", source)
        known_cases.check_not_duplicate(new)
        known_cases.add(new, f"new case {number}")
        new_cases.append(new.case)

    expected_records = [existing.fields for existing in existing_records] + stored_records
    _replace_if_verified(path, new_content, source, expected_records)
    return new_cases


def read_existing_cases(source: CaseSource, folder: Path) -> list[ParsedCase]:
    """Return the cases in a dataset's file, which may be empty or may not exist yet."""
    path = source.path(folder)
    if path is None or not path.exists():
        return []
    return [parse_case(fields, location, source) for location, fields in _read_existing_records(source, folder)]


def _read_existing_records(source: CaseSource, folder: Path) -> list[_ExistingRecord]:
    """Return the file's records. Unlike `read_records`, this accepts a file that has none."""
    rows = read_rows(source, folder, ignore_warning)
    return [_ExistingRecord(location, make_record(row, location, source)) for location, row in rows]


class _KnownCases:
    """The locations of a dataset's cases, by their ids and by their content."""

    def __init__(self) -> None:
        self._locations_by_id: dict[str, str] = {}
        self._first_by_digest: dict[str, tuple[ParsedCase, str]] = {}

    def add(self, parsed: ParsedCase, location: str) -> None:
        self._locations_by_id.setdefault(parsed.case.id, location)
        self._first_by_digest.setdefault(parsed.case.digest, (parsed, location))

    def check_not_duplicate(self, new: ParsedCase) -> None:
        if new.case.id in self._locations_by_id and not new.id_is_derived:
            location = self._locations_by_id[new.case.id]
            raise UsageError(f'{location}: already has the id "{new.case.id}". Give the new case another.')
        if new.case.digest not in self._first_by_digest:
            return

        # Digests leave out the id, so cases that have nothing but an id all share one digest. They still differ.
        existing, location = self._first_by_digest[new.case.digest]
        both_have_ids = not new.id_is_derived and not existing.id_is_derived
        differs_by_id_alone = both_have_ids and len(new.case.fields) == 1
        if not differs_by_id_alone:
            raise UsageError(f"{location}: already holds an identical case")


def _insert_records(
    content: bytes, records: list[Fields], path: Path, source: CaseSource
) -> tuple[bytes, list[Fields]]:
    """Return the file's new content, in its present encoding, and the records as they will be read back."""
    byte_order_mark, codec = _detect_byte_order_mark(content, resolve_codec(source))
    text = content.removeprefix(byte_order_mark).decode(codec)

    file_format = require_format(path, source.name)
    if file_format == "jsonl":
        text = insert_into_jsonl(text, records)
    elif file_format == "json":
        text = insert_into_json(text, records, source)
    elif file_format == "yaml":
        text = insert_into_yaml(text, records, source)
    else:
        text, records = insert_into_csv(text, records, path, source)

    try:
        return byte_order_mark + text.encode(codec), records
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise UsageError(f"{source.name}: {codec} cannot hold {character!r}. Save the file as UTF-8.") from None


def _detect_byte_order_mark(content: bytes, codec: str) -> tuple[bytes, str]:
    """Return the file's byte order mark, if it has one, and a codec for the rest that will not add another."""
    if codec == "utf-8-sig":
        if content.startswith(codecs.BOM_UTF8):
            return codecs.BOM_UTF8, "utf-8"
        return b"", "utf-8"
    if codec == "utf-16":
        if content.startswith(codecs.BOM_UTF16_LE):
            return codecs.BOM_UTF16_LE, "utf-16-le"
        if content.startswith(codecs.BOM_UTF16_BE):
            return codecs.BOM_UTF16_BE, "utf-16-be"
    return b"", codec


def _replace_if_verified(path: Path, content: bytes, source: CaseSource, expected_records: list[Fields]) -> None:
    """Write a draft beside the file, and move it into place only if it reads back as the expected records."""
    target = path.resolve()
    # The draft keeps the file's extension, because that selects the reader.
    draft_name = f".{os.getpid()}.{path.name}"
    if is_gzipped(path):
        content = gzip.compress(content, mtime=0)
    with atomic_replacement(target, draft_name=draft_name) as draft:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not _reads_back_as(draft, source, expected_records):
            raise UsageError(
                f"{source.name}: with this case added, the file would not read back as it should, "
                "so it is unchanged. Add the case in an editor."
            )


def _reads_back_as(draft: Path, source: CaseSource, expected_records: list[Fields]) -> bool:
    try:
        records = _read_existing_records(replace(source, origin=draft), draft.parent)
    except UsageError:
        return False
    return [record.fields for record in records] == expected_records


def _lock_dataset(path: Path) -> AbstractContextManager[object]:
    """Make concurrent additions take turns. The dataset's own file cannot hold the lock, because it is replaced."""
    from filelock import SoftFileLock

    # This kind of lock removes its file, so nothing is left in the user's folder. If its holder dies, it is taken over.
    return SoftFileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS, poll_interval=0.01)

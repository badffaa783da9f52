"""Reading a dataset's cases, and giving each one its id and digest.

Runs are compared by these ids and digests, so the way in which they are computed must never change.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.datasets.records import read_records
from trialkit.datasets.source import CaseSource, PreparedCases, WarningCallback
from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.cases import Case
from trialkit.values.jsonable import digest, to_text
from trialkit.values.text import pluralize, truncate

_DEFAULT_ID_FIELDS = ("id", "ID", "Id")


class ParsedCase(NamedTuple):
    """A case, and where its id came from."""

    case: Case
    id_is_derived: bool
    """True if the record has no id, so that its digest serves as one."""


def read_cases(source: CaseSource, folder: Path, warn: WarningCallback) -> Iterator[Case]:
    """Yield the cases in the dataset's order. `folder` is the folder of the eval's file.

    An invalid row raises UsageError when it is reached, so some cases may already have been yielded.
    """
    if isinstance(source.origin, PreparedCases):
        for warning in source.origin.warnings:
            warn(warning)
        yield from source.origin.cases
        return

    locations_by_id = DiskBackedDict()
    suffix_counter = DiskBackedDict()
    duplicate_count = 0
    first_duplicate = ""
    unmatched_names = {*source.meta, *source.rename}

    for location, record in read_records(source, folder, warn):
        case, id_is_derived = parse_case(record, location, source)
        if unmatched_names:
            unmatched_names.difference_update(record, case.fields)

        if not locations_by_id.add(case.id, location):
            earlier_location = locations_by_id.get(case.id)
            if not id_is_derived:
                raise UsageError(
                    f'{location}: the id "{truncate(case.id, 80)}" is also that of {earlier_location}. '
                    "Give each case its own id, or name another field with tk.cases(..., id=)."
                )
            if duplicate_count == 0:
                first_duplicate = f"{location} is identical to {earlier_location}"
            duplicate_count += 1
            case = _add_id_suffix(case, location, locations_by_id, suffix_counter)
        yield case

    if duplicate_count:
        duplicates = pluralize(duplicate_count, "repeated row")
        warn(f"{first_duplicate}. The dataset has {duplicates}; each counts as a case, with a suffix on its id.")
    for name in sorted(unmatched_names):
        option = "rename" if name in source.rename else "meta"
        # `case` is the last case. There is one, because an empty dataset raises an error.
        warn(f'{source.name}: {option}= names "{name}", which no case has.{did_you_mean(name, case.fields)}')


def _add_id_suffix(case: Case, location: str, locations_by_id: DiskBackedDict, suffix_counter: DiskBackedDict) -> Case:
    """Return a duplicate case under the first free id of ID-2, ID-3 and so on, and record that id as taken."""
    while True:
        new_id = f"{case.id}-{suffix_counter.increment(case.id) + 1}"
        if locations_by_id.add(new_id, location):
            return Case(id=new_id, digest=case.digest, fields=case.fields)


def parse_case(record: dict[str, Any], location: str, source: CaseSource) -> ParsedCase:
    """Rename a record's fields, and work out its id and digest. Raises UsageError."""
    fields = _rename_fields(record, location, source.rename)
    id_field = _choose_id_field(fields, source)
    content_digest = _digest_content(fields, id_field, source)

    explicit_id = _format_id(fields.get(id_field), location)
    if explicit_id:
        return ParsedCase(Case(explicit_id, content_digest, fields), id_is_derived=False)
    if source.id is None:
        return ParsedCase(Case(content_digest, content_digest, fields), id_is_derived=True)

    subject = f'{location}: the field that id= names, "{source.id}",'
    if id_field in fields:
        raise UsageError(f"{subject} is empty.")
    raise UsageError(f"{subject} is not among {quote_names(fields)}.{did_you_mean(id_field, fields)}")


def _rename_fields(record: dict[str, Any], location: str, rename: dict[str, str]) -> dict[str, Any]:
    if not rename:
        return record
    fields = {rename.get(name, name): value for name, value in record.items()}
    if len(fields) < len(record):
        uses = Counter(rename.get(name, name) for name in record)
        clashing = [name for name in record if uses[rename.get(name, name)] > 1]
        raise UsageError(
            f"{location}: after rename=, {quote_names(clashing)} would share a name. Give them different names."
        )
    return fields


def _choose_id_field(fields: dict[str, Any], source: CaseSource) -> str:
    """Return the name of the field that holds the id. The case may not have that field."""
    if source.id is not None:
        return _resolve_field_name(source.id, fields, source)
    for name in _DEFAULT_ID_FIELDS:
        if name in fields:
            return name
    return _DEFAULT_ID_FIELDS[0]


def _resolve_field_name(name: str, fields: dict[str, Any], source: CaseSource) -> str:
    """Return a field's name after renaming. The `id` and `meta` options accept either its old name or its new one."""
    if name in fields:
        return name
    return source.rename.get(name, name)


def _digest_content(fields: dict[str, Any], id_field: str, source: CaseSource) -> str:
    """Return the digest of a case's fields, leaving out its id and its metadata."""
    if id_field not in fields and not source.meta:
        return digest(fields)
    content = fields.copy()
    content.pop(id_field, None)
    for name in source.meta:
        content.pop(_resolve_field_name(name, fields, source), None)
    return digest(content)


def _format_id(value: Any, location: str) -> str:
    """Return the value of an id field as text, which is empty if there is no id."""
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, list | dict):
        raise UsageError(f"{location}: an id is text or a number, not {truncate(to_text(value), 40)}")
    if isinstance(value, float) and value.is_integer():
        # A data frame turns a column of integers into floats as soon as one value is missing.
        return str(int(value))
    return to_text(value)

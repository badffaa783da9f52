"""Tells what kind of results a file holds, and reads them."""

import codecs
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISFIFO
from typing import Annotated, Any

from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.core.scores import PASS_AT
from trialkit.core.settings import flag
from trialkit.datasets.files import FORMATS, gzipped, open_bytes, readable
from trialkit.formats import atif_import
from trialkit.formats.bundles import MANIFEST, MAX_ITEM, read_bundle
from trialkit.formats.importing import inspect_logs, promptfoo
from trialkit.formats.importing.gathering import Gathering, expecting
from trialkit.formats.importing.tables import Columns, read_table
from trialkit.formats.store_transfer import Parcel
from trialkit.models.wires.shapes import loads


class Naming(Record, kw_only=True):
    """What another tool's results become here."""

    name: Annotated[str | None, flag("How", "The eval's name, by which runs pair in a comparison.")] = None
    pass_at: Annotated[float, flag("How", "Where a score passes.", ge=0, le=1)] = PASS_AT
    labels: Annotated[dict[str, str], flag("How", "K=V, kept with the run. Repeatable.", "--label")] = {}


@contextmanager
def read_results(path: Path, columns: Columns, naming: Naming) -> Iterator[Parcel]:
    """A bundle, a table, an Inspect log, promptfoo's output, or ATIF trajectories in a file or a folder."""
    with readable(str(path)):
        if S_ISFIFO(path.stat().st_mode):
            raise UsageError(f"{path} is a pipe, and results are read more than once. Save them to a file first.")
    into = Gathering(naming.name, naming.pass_at)
    if (path.with_suffix("") if gzipped(path) else path).suffix.lower() in FORMATS and path.is_file():
        format = _read_json(path, into) if columns == Columns() else None
        if format is None:
            read_table(path, columns, into)
        yield into.parcel(path, format or "table", naming.labels)
    elif columns != Columns():
        raise UsageError(f"{path}: columns can be named only for a table: {', '.join(FORMATS)}")
    elif path.is_dir():
        for file in sorted(path.rglob("*.json")):
            if atif_import.is_atif(document := _document(file)):
                with expecting(file, "an ATIF trajectory"):
                    atif_import.read_atif(document, into)
        yield into.parcel(path, "atif", naming.labels)
    elif _read_inspect_archive(path, into):
        yield into.parcel(path, "inspect", naming.labels)
    elif naming != Naming():
        raise UsageError(f"{path}: a bundle is imported as it is, so leave out --name, --pass-at and --label")
    else:
        with read_bundle(path) as parcel:
            yield parcel


def _read_inspect_archive(path: Path, into: Gathering) -> bool:
    """False for what may be a bundle, whole or not."""
    with readable(str(path)), path.open("rb") as file:
        if file.read(2) not in (b"PK", b"P", b""):
            raise UsageError(
                f"{path} is not a bundle, an Inspect log (.eval, .json), promptfoo's output (.json), "
                f"an ATIF trajectory (.json) or a table ({', '.join(FORMATS)})"
            )
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return False
        if MANIFEST in (names := archive.namelist()) or not any(name in names for name in inspect_logs.HEADERS):
            return False
        with expecting(path, "an Inspect log"):
            inspect_logs.read_archive(archive, into)
    return True


def _read_json(path: Path, into: Gathering) -> str | None:
    """The format that it was read as, or None for what may be a table."""
    if ".json" not in [suffix.lower() for suffix in path.suffixes[-2:]]:
        return None
    if not (document := _document(path)):
        return None
    readers: list[tuple[str, str, Any, Any]] = [
        ("inspect", "an Inspect log", inspect_logs.is_inspect, inspect_logs.read_document),
        ("promptfoo", "promptfoo's output", promptfoo.is_promptfoo, promptfoo.read_promptfoo),
        ("atif", "an ATIF trajectory", atif_import.is_atif, atif_import.read_atif),
    ]
    for format, what, fits, read in readers:
        if fits(document):
            with expecting(path, what):
                read(document, into)
            return format
    return None


def _document(path: Path) -> dict[str, Any]:
    """Empty for a file that is no JSON object."""
    with readable(str(path)), open_bytes(path) as file:
        content = file.read(MAX_ITEM + 1)
    if len(content) > MAX_ITEM:
        raise UsageError(f"{path} is over {MAX_ITEM:,} bytes, the most for a JSON document. Use .eval or .jsonl.")
    document = loads(content.removeprefix(codecs.BOM_UTF8))
    if document is None and b'"ATIF-' in content[:200]:
        raise UsageError(f"{path} is cut short or damaged: it is not valid JSON")
    return document if isinstance(document, dict) else {}

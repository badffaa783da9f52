"""Reading a bundle. Bundles come from other machines, so nothing in one is trusted until it has been checked."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

import msgspec

from trialkit.errors import UsageError
from trialkit.formats.bundles.layout import (
    ALLOWED_PATHS,
    BASE_FOLDER,
    FORMAT_VERSION,
    MANIFEST_FILE,
    MAX_BUNDLE_BYTES,
    MAX_ITEM_BYTES,
    MAX_MESSAGE_USES,
    TRIALS_FILE,
    Manifest,
    ManifestVersion,
    TrialLine,
)
from trialkit.formats.bundles.sanitizing import sanitize_run
from trialkit.formats.bundles.validation import validate_run
from trialkit.formats.portable_run import PortableRun
from trialkit.records.cases import Case
from trialkit.records.packed_spans import MissingMessage
from trialkit.records.trials import GradedTrial, unpack_trial
from trialkit.store.trials import TrialKey
from trialkit.values.text import truncate

T = TypeVar("T")


@contextmanager
def read_bundle(path: Path, max_bytes: int = MAX_BUNDLE_BYTES) -> Iterator[PortableRun]:
    """Open a bundle and yield its run. The whole bundle is validated first, and any problem raises UsageError."""
    with _report_invalid_bundle(path):
        archive = zipfile.ZipFile(path)
    with archive:
        with _report_invalid_bundle(path):
            _check_archive(archive, max_bytes)
            portable = _load_run(archive, "")
            if BASE_FOLDER + MANIFEST_FILE in archive.namelist():
                portable = _attach_base(portable, _load_run(archive, BASE_FOLDER))
        yield portable


@contextmanager
def _report_invalid_bundle(path: Path) -> Iterator[None]:
    """Turn the errors of reading and validating a bundle into a UsageError that names the file."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError) as error:
        cause = truncate(str(error), 100)
        raise UsageError(f"{path} is truncated or damaged ({cause}). Export or copy it again.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not a valid bundle: {truncate(str(error), 300)}") from None


def _check_archive(archive: zipfile.ZipFile, max_bytes: int) -> None:
    """Check the archive's size, compression, format version and file names. Raises ValueError."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if size > max_bytes:
        raise ValueError(f"it unpacks to {size:,} bytes, and the limit is {max_bytes:,}")
    if MANIFEST_FILE not in archive.namelist():
        raise ValueError(
            f"it has no {MANIFEST_FILE}. If it is an archive that holds a bundle or a store, unpack it first."
        )
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f'"{member.filename}" is compressed by a method other than deflate')

    # The version is checked before the file names, because a newer format may have files that this one lacks.
    version = msgspec.json.decode(_read_member(archive, MANIFEST_FILE), type=ManifestVersion).version
    if version > FORMAT_VERSION:
        raise ValueError(f"it has format {version}, which a newer trialkit wrote. Upgrade trialkit to open it.")
    for member in members:
        if not ALLOWED_PATHS.fullmatch(member.filename):
            raise ValueError(f'it contains the unexpected path "{member.filename}"')


def _load_run(archive: zipfile.ZipFile, folder: str) -> PortableRun:
    """Validate and return the run in one folder of the archive."""
    manifest = msgspec.json.decode(_read_member(archive, folder + MANIFEST_FILE), type=Manifest)
    reader = _FolderReader(archive, folder)
    portable = PortableRun(
        run=manifest.run,
        read_cases=reader.read_cases,
        read_results=reader.read_results,
        findings=manifest.findings,
        read_blob=reader.read_blob,
    )
    validate_run(portable, manifest)
    return portable._replace(run=sanitize_run(manifest.run))


def _attach_base(head: PortableRun, base: PortableRun) -> PortableRun:
    expected_id = head.run.base.run if head.run.base else None
    if base.run.id == head.run.id or base.run.id != expected_id:
        raise ValueError(f"the run in {BASE_FOLDER} is not the base of the bundle's run")
    return head._replace(base=base)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    if size > MAX_ITEM_BYTES:
        raise ValueError(f"{name} is over {MAX_ITEM_BYTES:,} bytes")
    with archive.open(name) as member:
        # Without a count, zipfile decompresses all the data before it applies the declared size.
        return member.read(size + 1)


class _FolderReader:
    """Reads the cases, trials and attachments of one run in a bundle.

    Members are read by name and never extracted, so an archive cannot choose a path to be written to.
    """

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        self._archive = archive
        self._folder = folder
        self._member_names = set(archive.namelist())

    def read_cases(self, eval_index: int) -> Iterator[Case]:
        return self._read_records(f"cases/{eval_index}.jsonl", Case)

    def read_results(self) -> Iterator[tuple[TrialKey, GradedTrial]]:
        for line_number, line in enumerate(self._read_records(TRIALS_FILE, TrialLine), 1):
            packed = line.trial.packed_spans
            if packed and packed.message_uses > MAX_MESSAGE_USES:
                raise ValueError(f"the calls in {TRIALS_FILE}:{line_number} have over {MAX_MESSAGE_USES:,} messages")
            try:
                trial = unpack_trial(line.trial)
            except MissingMessage as error:
                raise ValueError(f"{TRIALS_FILE}:{line_number} is damaged: {error}") from None
            yield TrialKey(*line.place), GradedTrial(trial, line.grades)

    def read_blob(self, key: str) -> bytes | None:
        name = f"{self._folder}blobs/{key}"
        if name not in self._member_names:
            return None
        return _read_member(self._archive, name)

    def _read_records(self, name: str, record_type: type[T]) -> Iterator[T]:
        decoder = msgspec.json.Decoder(record_type)
        with BufferedReader(self._archive.open(self._folder + name)) as member:  # type: ignore[type-var]
            line_number = 0
            while line := member.readline(MAX_ITEM_BYTES + 1):
                line_number += 1
                if len(line) > MAX_ITEM_BYTES:
                    raise ValueError(f"{name}:{line_number} is over {MAX_ITEM_BYTES:,} bytes")
                try:
                    record = decoder.decode(line)
                except ValueError as error:
                    raise ValueError(f"{name}:{line_number} is damaged: {error}") from None
                yield record

"""A run as one file: a ZIP archive of JSON and blobs. docs/exchange.md describes the format."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

import msgspec
from msgspec.structs import replace

from trialkit.core.cases import Case
from trialkit.core.errors import UsageError
from trialkit.core.ledger import Ledger
from trialkit.core.outputs import blob_key
from trialkit.core.record import Record
from trialkit.core.runs import Run
from trialkit.core.scores import Grade
from trialkit.core.secrets import Secrets
from trialkit.core.settings import Settings
from trialkit.core.text import clip
from trialkit.core.trials import Result, Trial
from trialkit.formats.store_transfer import Parcel
from trialkit.store.trials import Place

T = TypeVar("T")

VERSION = 1
MANIFEST = "trialkit.json"
MAX_BYTES = 32 * 1024**3
"""Of all members together, unpacked."""
MAX_ITEM = 1024**3
"""Of what is held in memory at once: a line, a blob or the manifest."""
MAX_TRIALS = 50_000_000
_BASE = "base/"
_MEMBER = re.compile(r"(base/)?(trialkit\.json|trials\.jsonl|cases/(\d+\.jsonl)?|blobs/([0-9a-f]{64})?)|base/")
# A rescore or a resume takes a run's flags over. Those of a stranger's run must not name code, or lift the sandbox.
_HARMLESS_FLAGS = ("repeats", "timeout", "retries", "fail_under", "max_errors", "labels", "repeat_view")


class _Version(Record):
    version: int


class _Manifest(Record, omit_defaults=False):
    version: int
    run: Run
    trials: int
    findings: dict[str, Any]
    missing_blobs: list[str] = []
    """Attachments that the store had already lost."""


class _Line(Record):
    place: tuple[int, int, int]
    trial: Trial
    grades: tuple[Grade, ...] = ()


def write_bundle(parcel: Parcel, file: IO[bytes], secrets: Secrets) -> list[str]:
    """Returns the keys of the blobs that could not be read. The same run always gives the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        lost = _write(parcel.base, archive, _BASE, secrets) if parcel.base else []
        return lost + _write(parcel, archive, "", secrets)


def _write(parcel: Parcel, archive: zipfile.ZipFile, folder: str, secrets: Secrets) -> list[str]:
    blobs: set[str] = set()

    def lines() -> Iterator[_Line]:
        for place, result in parcel.results():
            blobs.update(attachment.blob for attachment in result.trial.attachments.values())
            yield _Line(place, result.trial, result.grades)

    def add(name: str, chunks: Iterable[bytes]) -> int:
        member, count = zipfile.ZipInfo(folder + name), 0
        member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
        with archive.open(member, "w", force_zip64=True) as opened:
            for chunk in chunks:
                opened.write(chunk)
                count += 1
        return count

    def encoded(records: Iterable[Record]) -> Iterator[bytes]:
        return (secrets.mask_bytes(msgspec.json.encode(record)) + b"\n" for record in records)

    for index in range(len(parcel.run.evals)):
        add(f"cases/{index}.jsonl", encoded(parcel.cases(index)))
    trials, missing = add("trials.jsonl", encoded(lines())), []
    for key in sorted(blobs):
        if (content := parcel.blob(key)) is None:
            missing.append(key)
        else:
            add(f"blobs/{key}", [content])
    add(MANIFEST, encoded([_Manifest(VERSION, parcel.run, trials, dict(parcel.findings), missing)]))
    return missing


@contextmanager
def read_bundle(path: Path, most_bytes: int = MAX_BYTES) -> Iterator[Parcel]:
    """The bundle's run, once all of it has been read through and found sound. Otherwise UsageError."""
    with _refusing(path):
        archive = zipfile.ZipFile(path)
    with archive:
        with _refusing(path):
            _check_members(archive, most_bytes)
            parcel = _Part(archive, "").checked()
            if _BASE + MANIFEST in archive.namelist():
                parcel = parcel._replace(base=(base := _Part(archive, _BASE).checked()))
                if base.run.id == parcel.run.id or base.run.id != (parcel.run.base and parcel.run.base.run):
                    raise ValueError(f"the run in {_BASE} is not the base of its run")
        yield parcel


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError) as error:
        raise UsageError(
            f"{path} is cut short or damaged ({clip(str(error), 100)}). Export or copy it again."
        ) from None
    except ValueError as error:
        raise UsageError(f"{path} is refused as a bundle: {clip(str(error), 300)}") from None


def _check_members(archive: zipfile.ZipFile, most_bytes: int) -> None:
    members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > most_bytes:
        raise ValueError(f"it unpacks to {size:,} bytes, and the limit is {most_bytes:,}")
    if MANIFEST not in archive.namelist():
        raise ValueError(f"it has no {MANIFEST}. If it is an archive that holds a bundle or a store, unpack it first.")
    if odd := next((m for m in members if m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)), None):
        raise ValueError(f'"{odd.filename}" is packed by a method other than deflate')
    if (version := msgspec.json.decode(_whole(archive, MANIFEST), type=_Version).version) > VERSION:
        raise ValueError(f"it has format {version}, which a newer trialkit wrote. Upgrade trialkit to open it.")
    if stray := next((member for member in members if not _MEMBER.fullmatch(member.filename)), None):
        raise ValueError(f'the path "{stray.filename}" has no place in one')


def _whole(archive: zipfile.ZipFile, name: str) -> bytes:
    if (size := archive.getinfo(name).file_size) > MAX_ITEM:
        raise ValueError(f"{name} is over {MAX_ITEM:,} bytes")
    with archive.open(name) as member:
        return member.read(size + 1)  # With no count, zipfile inflates all that there is before it heeds the size.


class _Part:
    """One run of a bundle. Members are read by name, and none is ever written to a path of its own choosing."""

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        self._archive = archive
        self._folder = folder
        self._names = set(archive.namelist())
        self.manifest = msgspec.json.decode(_whole(archive, folder + MANIFEST), type=_Manifest)
        self.run = self.manifest.run

    def cases(self, eval: int) -> Iterator[Case]:
        return self._lines(f"cases/{eval}.jsonl", Case)

    def results(self) -> Iterator[tuple[Place, Result]]:
        return ((Place(*line.place), Result(line.trial, line.grades)) for line in self._lines("trials.jsonl", _Line))

    def blob(self, key: str) -> bytes | None:
        name = f"{self._folder}blobs/{key}"
        return _whole(self._archive, name) if name in self._names else None

    def checked(self) -> Parcel:
        run = self.run
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", run.id, re.ASCII):
            raise ValueError(f'"{run.id}" cannot be the id of a run')
        if not 0 <= run.started < 1e11 or run.state == "running":
            raise ValueError("its run has no sensible start or end")
        if run.trials > MAX_TRIALS or not all(0 < info.repeats <= 1_000_000 for info in run.evals):
            raise ValueError(f"its run plans over {MAX_TRIALS:,} trials, or no sensible number of repeats")
        if len({info.name for info in run.evals if info.variants}) < len(run.evals):
            raise ValueError("an eval of its run has no variants, or another's name")
        msgspec.convert({"max_errors": run.settings.get("max_errors", "2%")}, Settings)
        for key in self._check_trials(self._positions()).difference(self.manifest.missing_blobs):
            if (content := self.blob(key)) is None or blob_key(content) != key:
                raise ValueError(f"the attachment {key} is missing or altered")
        return Parcel(_tamed(run), self.cases, self.results, self.manifest.findings, self.blob)

    def _positions(self) -> Ledger:
        """Of the cases, by their evals' indexes and their ids."""
        positions = Ledger()
        for index, info in enumerate(self.run.evals):
            count = 0
            for count, case in enumerate(self.cases(index), 1):
                if not positions.add(f"{index} {case.id}", count - 1):
                    raise ValueError(f'"{info.name}" has the case "{clip(case.id, 40)}" twice')
            if count != info.cases:
                raise ValueError(f'"{info.name}" should have {info.cases:,} cases, and has {count:,}')
        return positions

    def _check_trials(self, positions: Ledger) -> set[str]:
        """Returns the blobs that they use."""
        blobs, seen, number, evals = set[str](), Ledger(), 0, self.run.evals
        for number, (place, result) in enumerate(self.results(), 1):
            trial, info = result.trial, evals[place.eval] if 0 <= place.eval < len(evals) else None
            if not (
                info
                and 0 <= place.variant < len(info.variants)
                and positions.get(f"{place.eval} {trial.case}") == place.position
                and 0 <= trial.repeat < (info.repeats if trial.purpose == "system" else 2**31)
                and re.fullmatch("[0-9a-f]{16}", trial.id)
                and all(grade.value is None or 0 <= grade.value <= 1 for grade in result.grades)
            ):
                raise ValueError(f"trials.jsonl:{number} does not fit its run")
            if not (seen.add(trial.id) and seen.add(str((*place, trial.repeat, trial.purpose)))):
                raise ValueError(f"trials.jsonl:{number} repeats an earlier trial")
            blobs.update(attachment.blob for attachment in trial.attachments.values())
        if number != self.manifest.trials:
            raise ValueError(f"it should have {self.manifest.trials:,} trials, and has {number:,}")
        return blobs

    def _lines(self, name: str, kind: type[T]) -> Iterator[T]:
        decode = msgspec.json.Decoder(kind).decode
        with BufferedReader(self._archive.open(self._folder + name)) as member:  # type: ignore[type-var]
            for number, line in enumerate(iter(partial(member.readline, MAX_ITEM + 1), b""), 1):
                if len(line) > MAX_ITEM:
                    raise ValueError(f"{name}:{number} is over {MAX_ITEM:,} bytes")
                try:
                    yield decode(line)
                except ValueError as error:
                    raise ValueError(f"{name}:{number} is damaged: {error}") from None


def _tamed(run: Run) -> Run:
    """Without what would lead a rescore or a resume to files outside the project, or to a stranger's flags."""

    def inside(file: str) -> bool:
        return not PurePosixPath(file).is_absolute() and ".." not in PurePosixPath(file).parts

    def within(digests: dict[str, str]) -> dict[str, str]:
        return {file: digest for file, digest in digests.items() if inside(file)}

    given = run.settings.get("given")
    flags = {"given": [name for name in given if name in _HARMLESS_FLAGS] if isinstance(given, list) else []}
    return replace(
        run,
        temporary=False,
        settings=run.settings | flags if "given" in run.settings else run.settings,
        evals=[replace(e, file=e.file if inside(e.file) else "", case_files=within(e.case_files)) for e in run.evals],
        sources=within(run.sources),
    )

"""`trialkit export` and `trialkit import`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from trialkit.analysis.summary import summarise
from trialkit.api.stored import PathLike, StoredRun, opened_run, store_folder, store_in
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.formats.bundles import read_bundle, write_bundle
from trialkit.formats.parcels import Parcel, packed, unpack
from trialkit.store.database import Store

_scratch: dict[object, tuple[TemporaryDirectory[str], str]] = {}
"""The stores that files were opened into. They last as long as the process, since a StoredRun reads on demand."""


class Imported(NamedTuple):
    run: StoredRun
    changed: bool
    """False if the store already had all of it."""


def import_run(path: Path, config: PathLike | None = None) -> Imported:
    """Add a bundle, or the last run of a folder of results, to the project's store."""
    with _read(path) as parcel:
        return keep(parcel, store_folder(config))


def keep(parcel: Parcel, folder: Path) -> Imported:
    """Add a run to the store in `folder`. Its figures are worked out from its trials, never taken on trust."""
    with Store(folder, create=True) as store:
        changed = unpack(parcel, store)
        run = store.runs.get(parcel.run.id)
        if store.runs.summary(run.id) is None:
            store.runs.save(run, summarise(store, run))
    return Imported(StoredRun.at(folder, run.id), changed)


def opened_apart(path: Path) -> tuple[Path, str]:
    """A store that holds a file's run and nothing else, and the run's id."""
    state = path.stat()
    if (key := (path.resolve(), state.st_size, state.st_mtime_ns)) not in _scratch:
        with _read(path) as parcel:
            folder = TemporaryDirectory(prefix="trialkit-")
            _scratch[key] = folder, keep(parcel, Path(folder.name)).run.id
    return Path(_scratch[key][0].name), _scratch[key][1]


@contextmanager
def _read(path: Path) -> Iterator[Parcel]:
    if path.is_dir():
        with Store(store_in(path)) as store:
            yield packed(store, store.runs.get("last"))
    else:
        with read_bundle(path) as parcel:
            yield parcel


def save_bundle(store: Store, run: Run, path: Path) -> list[str]:
    """Write a run as a bundle, and return the keys of the blobs that the store has lost."""
    with _replacing(path) as file:
        return write_bundle(packed(store, run), file, store.secrets)


def export_run(reference: str, to: str, config: PathLike | None = None) -> str:
    with opened_run(reference, config) as (store, run):
        save_bundle(store, run, Path(to))
        return run.id


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all, and a failure leaves the one that was there. A pipe is written as it is."""
    stream = path.exists() and not path.is_file()
    target = path if stream else path.resolve()
    partial = path if stream else target.with_name(f".{os.urandom(4).hex()}.part")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        if not stream:
            partial.replace(target)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        if not stream and partial.exists():
            partial.unlink()

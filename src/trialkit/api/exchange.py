"""`trialkit export` and `trialkit import`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Literal, NamedTuple
from urllib.parse import unquote

import msgspec

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.summary import COMPARISON, aggregates_key, summarise
from trialkit.api.stored import PathLike, StoredRun, load_trial, opened_run, store_folder, store_in
from trialkit.disk.files import DiskFull, is_disk_full
from trialkit.errors import UsageError
from trialkit.formats.bundles.writer import write_bundle
from trialkit.formats.importers.loading import open_results
from trialkit.formats.importers.options import ImportOptions, TableOptions
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.store_transfer import merge_into_store, read_from_store
from trialkit.records.cases import Case
from trialkit.records.comparisons import Comparison
from trialkit.records.flags import flag
from trialkit.records.run_summaries import AggregateResults
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial
from trialkit.store.database import Store
from trialkit.values.record import Record

_scratch: dict[object, tuple[TemporaryDirectory[str], str]] = {}
"""The stores that files were opened into. They last as long as the process, since a StoredRun reads on demand."""


class Imported(NamedTuple):
    run: StoredRun
    changed: bool
    """False if the store already had all of it."""


class ExportOptions(Record, kw_only=True):
    to: str
    format: Annotated[Literal["bundle", "otlp", "atif"], flag("Output", "What to write.")] = "bundle"
    trial: Annotated[str | None, flag("What", "For atif and otlp: only this trial, or this case's trials.")] = None
    headers: Annotated[dict[str, str], flag("Output", "K=V, sent to an OTLP endpoint. Repeatable.", "--header")] = {}


class Exported(NamedTuple):
    run: str
    trials: int
    lost: Sequence[str] = ()
    """The blobs of attachments that the store no longer has."""


def import_run(
    path: Path, config: PathLike | None = None, columns: TableOptions | None = None, naming: ImportOptions | None = None
) -> Imported:
    """Add a file's results, or the last run of a folder of results, to the project's store."""
    with _read(path, columns or TableOptions(), naming or ImportOptions()) as portable:
        return keep(portable, store_folder(config))


def keep(portable: PortableRun, folder: Path, overrule: bool = False) -> Imported:
    """Add a run to the store in `folder`. Its summary is worked out again from its trials."""
    _check_findings(portable)
    with Store(folder, create=True) as store:
        changed = merge_into_store(portable, store, overrule)
        run = store.runs.get(portable.run.id)
        if regraded := changed and run.base:
            from trialkit.analysis.comparison import compare_again

            compare_again(store, run)
        if regraded or store.runs.summary(run.id) is None:
            store.runs.save(run, summarise(store, run))
    return Imported(StoredRun.at(folder, run.id), changed)


def _check_findings(portable: PortableRun) -> None:
    """One that could not be read would keep every later listing of the store from working."""
    kinds: dict[str, type] = {COMPARISON: Comparison, BASELINE_EVIDENCE: BaselineEvidence}
    for index, info in enumerate(portable.run.evals):
        kinds |= {aggregates_key(index, at): AggregateResults for at in range(len(info.variants))}
    for name in kinds.keys() & portable.findings.keys():
        try:
            msgspec.convert(portable.findings[name], kinds[name])
        except msgspec.ValidationError as error:
            raise UsageError(f'run {portable.run.id} is refused: its finding "{name}" is damaged: {error}') from None
    if portable.base:
        _check_findings(portable.base)


def opened_apart(path: Path) -> tuple[Path, str]:
    """A store that holds a file's run and nothing else, and the run's id."""
    state = path.stat()
    if (key := (path.resolve(), state.st_size, state.st_mtime_ns)) not in _scratch:
        with _read(path, TableOptions(), ImportOptions()) as portable:
            folder = TemporaryDirectory(prefix="trialkit-")
            _scratch[key] = folder, keep(portable, Path(folder.name)).run.id
    return Path(_scratch[key][0].name), _scratch[key][1]


@contextmanager
def _read(path: Path, columns: TableOptions, naming: ImportOptions) -> Iterator[PortableRun]:
    if (folder := store_in(path)) is None:
        with open_results(path, columns, naming) as portable:
            yield portable
    elif (columns, naming) != (TableOptions(), ImportOptions()):
        raise UsageError(f"{path}: a stored run is imported as it is, so it takes no flags")
    else:
        with Store(folder) as store:
            yield read_from_store(store, store.runs.get("last"))


def save_bundle(store: Store, run: Run, path: Path) -> list[str]:
    """Write a run as a bundle, and return the keys of the blobs that the store has lost."""
    with replacing(path) as file:
        return write_bundle(read_from_store(store, run), file, store.secrets)


def export_run(reference: str, export: ExportOptions, config: PathLike | None = None) -> Exported:
    to, sends = export.to, export.to.lower().startswith(("http://", "https://"))
    if export.format != "otlp" and (sends or export.headers):
        raise UsageError("only traces go to an endpoint: add --format otlp, or name a file")
    with opened_run(reference, config) as (store, run):
        if export.format == "bundle":
            if export.trial:
                raise UsageError("a bundle holds a whole run: leave out --trial, or add --format atif or otlp")
            if run.state == "running":
                raise UsageError(f"run {run.id} is still going: export it once it has ended, or stop it")
            return Exported(run.id, run.trials, save_bundle(store, run, Path(to)))
        if export.trial:
            trials = ((each.case, each.result) for each in load_trial(export.trial, reference, config))
        else:
            trials = ((found.case(), found.result()) for found in find_trials(store, run, TrialFilter()))
        if export.format == "atif":
            return Exported(run.id, _save_trajectories(run.id, trials, Path(to)))
        from trialkit.formats.otlp.export import export_otlp

        headers = _otlp_headers() | export.headers if sends else {}
        if not sends:
            with suppress(OSError):  # Writing the file reports it.
                Path(to).parent.mkdir(parents=True, exist_ok=True)
        return Exported(run.id, export_otlp(run.id, (result for _, result in trials), to, headers))


def _otlp_headers() -> dict[str, str]:
    """From OpenTelemetry's usual variables, which keep a key off the command line."""
    listed = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "")
    pairs = (pair.partition("=") for pair in listed.split(","))
    return {unquote(name).strip(): unquote(value).strip() for name, equals, value in pairs if equals}


def _save_trajectories(run: str, trials: Iterable[tuple[Case, GradedTrial]], path: Path) -> int:
    """Into one .json file, or a file for each trial in a folder."""
    from trialkit.formats.atif_export import build_trajectory

    ran = ((case, result) for case, result in trials if result.trial.spans or result.trial.ended != "cancelled")
    single, count = path.suffix.lower() == ".json" and not path.is_dir(), 0
    chosen = list(islice(ran, 2)) if single else ran
    if isinstance(chosen, list) and len(chosen) > 1:
        raise UsageError(f"{path} can hold one trajectory: pick a trial with --trial ID, or name a folder")
    for case, result in chosen:
        with replacing(path if single else path / f"{result.trial.id}.json") as file:
            file.write(msgspec.json.format(msgspec.json.encode(build_trajectory(run, case, result))) + b"\n")
        count += 1
    if not count:
        raise UsageError(f"no such trial of run {run} began, so there is no trajectory to write")
    return count


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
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
        raise (
            DiskFull(path) if is_disk_full(error) else UsageError(f"{path} cannot be written: {error.strerror}")
        ) from None
    finally:
        if not stream and partial.exists():
            partial.unlink()

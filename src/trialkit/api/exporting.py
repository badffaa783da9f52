"""`trialkit export`: write a run as a bundle, a CSV of grades, OpenTelemetry (OTLP) traces or as ATIF trajectories."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.api.stored import load_trial, open_run
from trialkit.api.stored_run import PathLike
from trialkit.disk.files import DiskFull, atomic_replacement, is_disk_full
from trialkit.errors import UsageError
from trialkit.formats.bundles.writer import write_bundle
from trialkit.formats.grade_rows import build_grade_row
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.rows import Row, write_csv
from trialkit.formats.store_transfer import read_from_store
from trialkit.project.config import find_config
from trialkit.project.repository import identify_repository
from trialkit.records.cases import Case
from trialkit.records.flags import flag
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial
from trialkit.store.database import Store
from trialkit.values.record import Record

_OTHER_SPREADSHEET_SUFFIXES = (".tsv", ".xls", ".xlsx", ".ods")


class ExportOptions(Record, kw_only=True):
    """The flags of `trialkit export`."""

    to: str
    format: Annotated[
        Literal["bundle", "otlp", "atif", "csv"] | None,
        flag("Output", "The format to write. [default: csv for a .csv file, or bundle]"),
    ] = None
    trial: Annotated[str | None, flag("What", "Except for a bundle: only this trial, or this case's trials.")] = None
    headers: Annotated[
        dict[str, str], flag("Output", "An HTTP header for the OTLP endpoint, as K=V. Repeatable.", "--header")
    ] = {}


class ExportResult(NamedTuple):
    """The id of the exported run, and the number of trials that were written."""

    run: str
    trials: int
    lost: Sequence[str] = ()
    """The blob keys of attachments that are missing from the store."""


def export_run(reference: str, options: ExportOptions, config: PathLike | None = None) -> ExportResult:
    options = replace(options, format=options.format or _choose_format(options.to))
    if options.format != "otlp" and (_is_url(options.to) or options.headers):
        raise UsageError("only traces can be sent to an endpoint: add --format otlp, or name a file")
    with open_run(reference, config) as (store, run):
        if options.format == "bundle":
            return _export_bundle(store, run, options, config)
        if options.trial:
            trials = ((trial.case, trial.result) for trial in load_trial(options.trial, reference, config))
        else:
            trials = ((trial.case(), trial.result()) for trial in find_trials(store, run, TrialFilter()))
        if options.format == "csv":
            count = _export_grades(trials, Path(options.to))
        elif options.format == "atif":
            count = _export_trajectories(run.id, trials, Path(options.to))
        else:
            count = _export_traces(run.id, trials, options)
        return ExportResult(run.id, count)


def read_for_export(store: Store, run: Run, config: PathLike | None) -> PortableRun:
    """Return a run that is leaving the store. Unless it came from elsewhere, it is marked with this repository."""
    portable = read_from_store(store, run)
    repository = run.repository or identify_repository(find_config(config).root.resolve())
    return portable._replace(run=replace(portable.run, repository=repository))


def _choose_format(destination: str) -> Literal["bundle", "csv"]:
    path = Path(destination)
    suffix = path.suffix.lower()
    if suffix in _OTHER_SPREADSHEET_SUFFIXES:
        raise UsageError(f"grades are exported as CSV, which spreadsheets open: give -o {path.with_suffix('.csv')}")
    return "csv" if suffix == ".csv" else "bundle"


def _export_grades(trials: Iterable[tuple[Case, GradedTrial]], path: Path) -> int:
    """Write a row for each trial, and return their number."""
    count = 0

    def build_rows() -> Iterator[Row]:
        nonlocal count
        for case, result in trials:
            count += 1
            yield build_grade_row(case, result)

    with open_output_file(path) as file:
        # Without a byte order mark, Excel reads UTF-8 as a local code page.
        text_file = TextIOWrapper(file, encoding="utf-8-sig", newline="")
        write_csv(text_file, build_rows())
        text_file.detach()
    return count


def _is_url(destination: str) -> bool:
    return destination.lower().startswith(("http://", "https://"))


def _export_bundle(store: Store, run: Run, options: ExportOptions, config: PathLike | None) -> ExportResult:
    if options.trial:
        raise UsageError("a bundle holds a whole run: leave out --trial, or add --format atif or otlp")
    if run.state == "running":
        raise UsageError(f"run {run.id} is still running: export it once it has ended, or stop it")
    with open_output_file(Path(options.to)) as file:
        lost = write_bundle(read_for_export(store, run, config), file, store.secrets)
    return ExportResult(run.id, run.trials, lost)


def _export_traces(run_id: str, trials: Iterable[tuple[Case, GradedTrial]], options: ExportOptions) -> int:
    """Send the trials to an OTLP endpoint, or write them to a file. Return their number."""
    from trialkit.formats.otlp.export import export_otlp

    headers = {}
    if _is_url(options.to):
        headers = _otlp_headers_from_environment() | options.headers
        if _otlp_protocol_from_environment() == "http/json":
            headers = {"content-type": "application/json"} | headers
    else:
        with suppress(OSError):  # If this fails, so does writing the file, with a better message.
            Path(options.to).parent.mkdir(parents=True, exist_ok=True)
    return export_otlp(run_id, trials, options.to, headers)


def _otlp_protocol_from_environment() -> str:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    return protocol.strip().lower()


def _otlp_headers_from_environment() -> dict[str, str]:
    """Read OpenTelemetry's standard variables, which keep an API key off the command line."""
    pairs = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "")
    headers = {}
    for pair in pairs.split(","):
        name, equals, value = pair.partition("=")
        if equals:
            headers[unquote(name).strip()] = unquote(value).strip()
    return headers


def _export_trajectories(run_id: str, trials: Iterable[tuple[Case, GradedTrial]], path: Path) -> int:
    """Write one trial to a .json file, or each trial to its own file in a folder. Return their number."""
    from trialkit.formats.atif_export import build_trajectory

    started: Iterable[tuple[Case, GradedTrial]] = (
        (case, result) for case, result in trials if result.trial.spans or result.trial.ended != "cancelled"
    )
    is_single_file = path.suffix.lower() == ".json" and not path.is_dir()
    if is_single_file:
        started = list(islice(started, 2))
        if len(started) > 1:
            raise UsageError(f"{path} can hold one trajectory: pick a trial with --trial ID, or name a folder")

    count = 0
    for case, result in started:
        destination = path if is_single_file else path / f"{result.trial.id}.json"
        with open_output_file(destination) as file:
            encoded = msgspec.json.encode(build_trajectory(run_id, case, result))
            file.write(msgspec.json.format(encoded) + b"\n")
        count += 1
    if count == 0:
        raise UsageError(f"no selected trial of run {run_id} had started, so there is no trajectory to write")
    return count


@contextmanager
def open_output_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that appears complete or not at all. A pipe or a device is written to directly."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            # The temporary file's default name includes the file's own, and so could exceed the limit on its length.
            draft_name = f".{os.urandom(4).hex()}.part"
            with atomic_replacement(path.resolve(), draft_name=draft_name) as draft, draft.open("wb") as file:
                yield file
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull(path) from None
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None

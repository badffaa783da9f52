"""Exporting a run's trials to an OTLP file or endpoint."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.formats.otlp.encoding import Json, encode_requests, encode_trace
from trialkit.formats.otlp.sending import send_requests
from trialkit.records.cases import Case
from trialkit.records.trials import GradedTrial


def export_otlp(
    run_id: str,
    trials: Iterable[tuple[Case, GradedTrial]],
    destination: str | Path,
    headers: Mapping[str, str] | None = None,
) -> int:
    """Export a trace for each trial that started, and return the number of traces. Raises UsageError.

    `destination` is a file, or the URL of an OTLP/HTTP endpoint. A file gets one request on each line, which is the
    format of OpenTelemetry's file exporter.
    """
    trace_count = 0

    def encode_spans() -> Iterator[Json]:
        nonlocal trace_count
        for case, result in trials:
            never_started = result.trial.ended == "cancelled" and not result.trial.started
            if not never_started:
                trace_count += 1
                yield from encode_trace(run_id, case, result)

    bodies = encode_requests(run_id, encode_spans())
    if isinstance(destination, str) and destination.lower().startswith(("http://", "https://")):
        asyncio.run(send_requests(destination, bodies, headers or {}))
    else:
        _write_requests(destination, bodies)
    return trace_count


def _write_requests(path: str | Path, bodies: Iterable[bytes]) -> None:
    try:
        with Path(path).open("wb") as file:
            for body in bodies:
                file.write(body + b"\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None

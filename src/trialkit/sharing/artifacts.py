"""Prepares the files that are uploaded when a run is shared."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.summary import load_summary
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.rows import json_text, write_csv
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey

_WORKSPACE_ATTACHMENT = re.compile(r"workspace(/|\.diff|-left-out)")


def strip_workspaces(run_data: PortableRun) -> PortableRun:
    """Return the run, and its base run, without the workspace files and diffs that sandboxes attached to trials."""

    def stripped_results() -> Iterator[tuple[TrialKey, GradedTrial]]:
        for place, result in run_data.read_results():
            attachments = {
                name: attachment
                for name, attachment in result.trial.attachments.items()
                if not _WORKSPACE_ATTACHMENT.match(name)
            }
            trial = replace(result.trial, attachments=attachments)
            yield place, replace(result, trial=trial)

    base = strip_workspaces(run_data.base) if run_data.base else None
    return run_data._replace(read_results=stripped_results, base=base)


def write_tables(store: Store, run: Run, folder: Path) -> None:
    """Write the run's `summary.json` and `trials.csv` into `folder`."""
    summary_json = json_text(load_summary(store, run), 2)
    (folder / "summary.json").write_text(summary_json + "\n", encoding="utf-8")

    rows = (trial.row() for trial in find_trials(store, run, TrialFilter()))
    with (folder / "trials.csv").open("w", encoding="utf-8", newline="") as csv_file:
        write_csv(csv_file, rows)


def write_tarball(folder: Path, file: IO[bytes]) -> None:
    """Write `folder` to `file` as a gzipped tar archive that does not name the user who owns the files."""

    def remove_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=6) as tarball:
        tarball.add(folder, folder.name, filter=remove_owner)

"""What is sent of a run."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.summary import summary_of
from trialkit.core.runs import Run
from trialkit.core.trials import Result
from trialkit.formats.rows import json_text, write_csv
from trialkit.formats.store_transfer import Parcel
from trialkit.store.database import Store
from trialkit.store.trials import Place

_OF_A_WORKSPACE = re.compile(r"workspace(/|\.diff|-left-out)")


def without_workspaces(parcel: Parcel) -> Parcel:
    """Less the files and the diffs that sandboxes attached."""

    def results() -> Iterator[tuple[Place, Result]]:
        for place, result in parcel.results():
            kept = {name: each for name, each in result.trial.attachments.items() if not _OF_A_WORKSPACE.match(name)}
            yield place, replace(result, trial=replace(result.trial, attachments=kept))

    return parcel._replace(results=results, base=parcel.base and without_workspaces(parcel.base))


def write_tables(store: Store, run: Run, folder: Path) -> None:
    """summary.json and trials.csv."""
    (folder / "summary.json").write_text(json_text(summary_of(store, run), 2) + "\n", encoding="utf-8")
    with (folder / "trials.csv").open("w", encoding="utf-8", newline="") as csv:
        write_csv(csv, (found.row() for found in find_trials(store, run, TrialFilter())))


def write_tarball(folder: Path, file: IO[bytes]) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=6) as tarball:
        tarball.add(folder, folder.name, filter=anonymous)

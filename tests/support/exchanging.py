"""Imports in this process, for tests of the formats."""

from pathlib import Path

import pytest

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.api.importing import import_run
from trialkit.formats.importers.options import ImportOptions, TableOptions

SAMPLES = Path(__file__).parents[1] / "formats" / "samples"


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a file, or text under a name, into a store of the test's own."""
    monkeypatch.setenv("TRIALKIT_STORE", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)

    def bring(path, text=None, naming=None, **columns):
        if text is not None:
            Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
        return import_run(Path(path), None, TableOptions(**columns), ImportOptions(**naming or {})).run

    return bring


def results_of(run):
    with run.open_store() as store:
        return [found.result() for found in find_trials(store, run.record, TrialFilter())]

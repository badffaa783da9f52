"""What whole runs cost in memory, on their way out, in, and into a comparison."""

import os
from pathlib import Path

import pytest
from support.large import peak, store_run

import trialkit as tk
from trialkit.api.exporting import ExportOptions, export_run
from trialkit.api.importing import import_run
from trialkit.api.report_files import save_junit
from trialkit.api.stored import load_stored_run
from trialkit.disk import backed_dict as ledger
from trialkit.formats.otlp import encoding
from trialkit.store.database import Store

SMALL, LARGE = 500, 1500


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("sizes")
    with Store(made, create=True) as store:
        for cases in (SMALL, LARGE):
            store_run(store, f"base{cases}", cases)
            store_run(store, f"head{cases}", cases)
    return made


@pytest.fixture
def bytes_a_case(folder, monkeypatch):
    monkeypatch.setenv("TRIALKIT_STORE", str(folder))
    monkeypatch.setattr(ledger, "_IN_MEMORY", 10)
    monkeypatch.setattr(encoding, "BATCH_BYTES", 10_000)

    def growth(work):
        work(SMALL)  # Imports are not its cost.
        return (peak(lambda: work(LARGE)) - peak(lambda: work(SMALL))) / (LARGE - SMALL)

    return growth


@pytest.mark.parametrize("format", ["bundle", "otlp"])
@pytest.mark.slow
def test_export_streams(bytes_a_case, tmp_path, format):
    assert bytes_a_case(lambda n: export_run(f"head{n}", ExportOptions(to=str(tmp_path / "out"), format=format))) < 40


@pytest.mark.slow
def test_junit_streams(bytes_a_case):
    assert bytes_a_case(lambda n: save_junit(Path(os.devnull), [load_stored_run(f"head{n}")])) < 40


@pytest.mark.slow
def test_import_of_a_bundle_streams(bytes_a_case, tmp_path_factory, tmp_path, monkeypatch):
    for n in (SMALL, LARGE):
        export_run(f"head{n}", ExportOptions(to=str(tmp_path / f"{n}.zip")))

    def into_a_new_store(n):
        monkeypatch.setenv("TRIALKIT_STORE", str(tmp_path_factory.mktemp("store")))
        import_run(tmp_path / f"{n}.zip")

    assert bytes_a_case(into_a_new_store) < 100


@pytest.mark.slow
def test_a_comparison_is_compact(bytes_a_case):
    assert bytes_a_case(lambda n: tk.compare(f"base{n}", f"head{n}")) < 400

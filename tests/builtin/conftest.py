import pytest


@pytest.fixture
def data(shared, monkeypatch):
    """The public data, which the benchmarks then read in place of a download."""
    monkeypatch.setenv("TRIALKIT_DATA_DIR", str(shared / "data"))
    return shared / "data"

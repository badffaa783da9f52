import pytest
from support.ledger import FEW, calm_run
from support.project import Project


@pytest.fixture(scope="session")
def calm_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("calm"))


@pytest.fixture(scope="session")
def calm(calm_project, tmp_path_factory):
    """What an undisturbed run of the ledger leaves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRIALKIT_STORE", raising=False)
        return calm_run(calm_project, tmp_path_factory.mktemp("board"), FEW)

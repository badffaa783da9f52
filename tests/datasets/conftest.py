import pytest
from support.datasets import Datasets


@pytest.fixture
def data(tmp_path):
    return Datasets(tmp_path)

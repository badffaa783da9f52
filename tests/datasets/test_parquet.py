import sys

import pandas as pd

from trialkit.system.installation import install_command


def test_rows_without_the_row_numbers_of_pandas(data):
    pd.DataFrame({"q": ["a", "b", "c"], "n": [[1], [], None]}, index=[5, 2, 9]).to_parquet(data.folder / "c.parquet")
    assert data.fields("c.parquet") == [{"q": "a", "n": [1]}, {"q": "b", "n": []}, {"q": "c", "n": None}]


def test_a_damaged_file_and_a_missing_extra(data, monkeypatch):
    assert "cannot be read as Parquet" in data.error("c.parquet", "version https://git-lfs")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert install_command("parquet") in data.error("c.parquet")

"""What summarising costs."""

import subprocess
import sys

import pytest
from support.large import peak, store_run

from trialkit.analysis.summary import summarise
from trialkit.store.database import Store


@pytest.mark.slow
def test_memory_does_not_follow_the_trials(tmp_path):
    with Store(tmp_path, create=True) as store:
        small, large = store_run(store, "small", 1000), store_run(store, "large", 5000)
        summarise(store, small)
        assert peak(lambda: summarise(store, large)) - peak(lambda: summarise(store, small)) < 4000 * 4


def test_passes_and_fails_need_neither_numpy_nor_scipy_even_when_cut_short(tmp_path):
    with Store(tmp_path, create=True) as store:
        store_run(store, "cut", 30)
        store.db.execute("DELETE FROM trials WHERE position % 3 = 0")
    code = f"""if True:
        import pathlib, sys
        from trialkit.analysis.summary import Store, summarise
        store = Store(pathlib.Path({str(tmp_path)!r}))
        print(summarise(store, store.runs.get("cut")).count("cancelled"), {{"numpy", "scipy"}} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "10 set()\n"

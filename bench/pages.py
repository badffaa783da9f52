"""The dashboard's pages for a large run against a small one, and for a long history against a short one."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from urllib.request import urlopen

from msgspec.structs import replace

from bench.table import Row
from trialkit.api.stored import stored_run
from trialkit.store.database import Store

ROUNDS = 9
EVAL = """
import trialkit as tk

@tk.eval(cases=lambda: ({{"id": n}} for n in range({cases})), matrix={{"k": [7, 9]}}, fail_under=0)
async def count(id, k):
    return f"It is {{id + (id % k == 0)}}."

@count.score
async def correct(output, id):
    return output == f"It is {{id}}."
"""


def _trialkit(folder: Path, *words: str) -> str:
    command = [sys.executable, "-m", "trialkit", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@contextmanager
def _served(trials: int, runs: int = 1) -> Iterator[tuple[str, Path]]:
    """A dashboard on one real run, whose record is copied to make a longer history."""
    with TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("trialkit.toml").touch()
        (folder / "count_eval.py").write_text(EVAL.format(cases=trials // 2))
        _trialkit(folder, "run")
        made = stored_run(folder)
        with Store(made.store) as store:
            for age in range(1, runs):
                store.runs.save(replace(made.record, id=f"{age:08x}", started=made.record.started - age), made.summary)
        command = [sys.executable, "-m", "trialkit", "view", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                yield server.stdout.readline().decode().strip().rstrip("/"), folder
            finally:
                server.terminate()


def _seconds(url: str) -> float:
    began = perf_counter()
    urlopen(url).read()
    return perf_counter() - began


def _addresses(url: str) -> dict[str, str]:
    def first(page: str, pattern: str) -> str:
        return re.findall(pattern, urlopen(url + page).read().decode())[0]

    run = first("/", r"/runs/\w+")
    paths = {name: f"/{name}" for name in ("evals", "datasets", "agents", "judges")}
    paths |= {"history": "/", "run": run, "trial": first(run, r"/trials/\w+"), "eval": "/eval?name=count"}
    paths |= {name: f"{run}/{name}" for name in ("cases", "trials", "review")}
    paths |= {"failures": f"{run}/trials?status=failed", "dataset": first("/datasets", r"/datasets/\w+")}
    return {name: url + path for name, path in (paths | {"comparison": f"/compare?head={run[6:]}&by=k"}).items()}


def _ratios(large: str, small: str) -> tuple[float, float]:
    """At the first look, and the median of the later ones. The two take turns."""
    looks = [(_seconds(large), _seconds(small)) for _ in range(1 + ROUNDS)]
    return looks[0][0] / looks[0][1], median(a for a, _ in looks[1:]) / median(b for _, b in looks[1:])


def pages() -> Iterator[Row]:
    with ExitStack() as stack:
        (large, _), (small, folder) = (stack.enter_context(_served(trials)) for trials in (100_000, 1000))
        of_large, of_small = _addresses(large), _addresses(small)
        ratios = {name: _ratios(of_large[name], of_small[name]) for name in of_large}
        for at, when in enumerate(("at a first look", "at later looks")):
            worst = max(ratios, key=lambda name: ratios[name][at])
            label = f"the slowest page ({worst}) of 100,000 trials {when}, against 1,000 trials"
            yield Row(label, ratios[worst][at], "at most 3")
        size = (folder / _trialkit(folder, "report").strip()).stat().st_size
        yield Row("a report on 1,000 short trials, against 2 MB", size / 2e6, "under 1")
    with _served(20, runs=1000) as (long, _), _served(20, runs=50) as (short, _):
        yield Row("listing 1,000 runs, against 50", _ratios(long, short)[1], "at most 1.1")

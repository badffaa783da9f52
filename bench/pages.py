"""The dashboard's pages for a large run against a small one, and for a long history against a short one."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from urllib.request import urlopen

from msgspec.structs import replace

from bench.table import Row
from trialkit.api.stored import load_stored_run
from trialkit.store.database import Store

ROUNDS = 9
GRID_PAGES = ("cases", "disagreements", "passed and failed")
EVAL = """
import trialkit as tk

@tk.eval(cases=lambda: ({{"id": n}} for n in range({cases})), matrix={{"k": [7, 9]}}, fail_under=0)
async def count(id, k):
    return f"It is {{id + (id % k == 0)}}."

@count.score
async def correct(output, id):
    return output == f"It is {{id}}."
"""


def run_trialkit(folder: Path, *words: str) -> str:
    command = [sys.executable, "-m", "trialkit", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@contextmanager
def _dashboard(trials: int, runs: int = 1) -> Iterator[tuple[str, Path]]:
    """Serve a dashboard, and yield its URL and folder. One real run is copied to make a longer history."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "trialkit.toml").touch()
        (folder / "count_eval.py").write_text(EVAL.format(cases=trials // 2))
        run_trialkit(folder, "run")
        original = load_stored_run(folder)
        with Store(original.store) as store:
            for age in range(1, runs):
                store.runs.save(
                    replace(original.record, id=f"{age:08x}", started=original.record.started - age), original.summary
                )
        with serve_dashboard(folder) as url:
            yield url, folder


@contextmanager
def serve_dashboard(folder: Path) -> Iterator[str]:
    """Run `trialkit view` in a project's folder, and yield its URL."""
    command = [sys.executable, "-m", "trialkit", "view", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield server.stdout.readline().decode().strip().rstrip("/")
        finally:
            server.terminate()


def _seconds_to_load(url: str) -> float:
    start = perf_counter()
    urlopen(url).read()
    return perf_counter() - start


def find_link(url: str, pattern: str) -> str:
    html = urlopen(url).read().decode()
    return re.findall(pattern, html)[0]


def _page_urls(site: str) -> dict[str, str]:
    """Return the URL of one page of each kind."""
    run = find_link(f"{site}/", r"/runs/\w+")
    run_id = run.removeprefix("/runs/")
    paths = {
        "evals": "/evals",
        "datasets": "/datasets",
        "agents": "/agents",
        "judges": "/judges",
        "history": "/",
        "run": run,
        "trial": find_link(site + run, r"/trials/\w+"),
        "eval": "/eval?name=count",
        "cases": f"{run}/cases",
        "disagreements": f"{run}/cases?show=disagree",
        "passed and failed": f"{run}/cases?passed=0&failed=1",
        "trials": f"{run}/trials",
        "review": f"{run}/review",
        "failures": f"{run}/trials?status=failed",
        "dataset": find_link(f"{site}/datasets", r"/datasets/\w+"),
        "comparison": f"/compare?head={run_id}&by=k",
    }
    return {name: site + path for name, path in paths.items()}


def load_time_ratio(large_url: str, small_url: str, rounds: int) -> float:
    """Load the two pages in turn, and return the ratio of their median times."""
    large_times = []
    small_times = []
    for _ in range(rounds):
        large_times.append(_seconds_to_load(large_url))
        small_times.append(_seconds_to_load(small_url))
    return median(large_times) / median(small_times)


def _worst_page(ratios: dict[str, float], when: str) -> Row:
    name = max(ratios, key=ratios.__getitem__)
    return Row(f"the slowest page ({name}) of 100,000 trials {when}, against 1,000 trials", ratios[name], "at most 3")


def pages() -> Iterator[Row]:
    with _dashboard(100_000) as (large_site, _), _dashboard(1000) as (small_site, small_folder):
        large_urls = _page_urls(large_site)
        small_urls = _page_urls(small_site)
        first_looks = {}
        later_looks = {}
        for name in large_urls:
            first_looks[name] = load_time_ratio(large_urls[name], small_urls[name], rounds=1)
            later_looks[name] = load_time_ratio(large_urls[name], small_urls[name], ROUNDS)
        yield _worst_page(first_looks, "at a first look")
        yield _worst_page(later_looks, "at later looks")
        for when, ratios in (("at a first look", first_looks), ("at later looks", later_looks)):
            ratio = max(ratios[name] for name in GRID_PAGES)
            yield Row(f"the grid of 100,000 trials, filtered or not, {when}, against 1,000 trials", ratio, "at most 3")

        report = small_folder / run_trialkit(small_folder, "report").strip()
        yield Row("a report on 1,000 short trials, against 2 MB", report.stat().st_size / 2e6, "under 1")

    with _dashboard(20, runs=1000) as (long_history, _), _dashboard(20, runs=50) as (short_history, _):
        load_time_ratio(long_history, short_history, rounds=1)  # The first request pays for imports.
        ratio = load_time_ratio(long_history, short_history, ROUNDS)
        yield Row("listing 1,000 runs, against 50", ratio, "at most 1.1")

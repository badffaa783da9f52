"""trialkit and promptfoo on the same promptfoo config."""

import csv
import re
import subprocess
from collections.abc import Iterator
from functools import partial

from bench.calling import project_with_server
from bench.peers import ROOT
from bench.table import Row
from bench.timing import Command, Counts, Timing, Unavailable, memory_ratio, questions, time_ratio, trialkit

CONCURRENCY = 16
MANY_TESTS = 2000


def promptfoo() -> Iterator[Row]:
    return _compare("promptfooconfig.yaml", "a promptfoo config")


def promptfoo_with_javascript() -> Iterator[Row]:
    """trialkit has to start Node too."""
    return _compare("promptfooconfig.javascript.yaml", "a promptfoo config with JavaScript")


def _compare(config: str, title: str) -> Iterator[Row]:
    if not (ROOT / ".tools/promptfoo").exists() and subprocess.run(ROOT / ".ci/promptfoo/install").returncode != 0:
        raise Unavailable("promptfoo could not be installed. That needs micromamba, for a recent Node")

    ours, theirs = _measure(config, 1, rounds=3, their_rounds=3)
    yield time_ratio(f"{title}: one test, from a cold start", ours, theirs, "at most 1/2")

    ours, theirs = _measure(config, MANY_TESTS, rounds=3, their_rounds=1)
    job = f"{title}: {MANY_TESTS:,} tests"
    yield time_ratio(job, ours, theirs, "at most 1/5")
    yield memory_ratio(job, ours, theirs, "at most 1/3")


def _measure(config: str, count: int, rounds: int, their_rounds: int) -> list[Timing]:
    ours = trialkit("run", config, "-j", CONCURRENCY, "--cache", "off", "--fail-under", 0)
    flags = ["-c", config, "-j", CONCURRENCY, "--no-cache", "--no-table", "--no-progress-bar"]
    theirs = Command("promptfoo", [ROOT / ".ci/promptfoo/run", "eval", *flags], their_rounds, parse_counts=_read_counts)
    commands = [command._replace(whole_tree=True) for command in (ours, theirs)]

    with project_with_server(count, latency=0) as (project, check_answered):
        project.env["PROMPTFOO_FAILED_TEST_EXIT_CODE"] = "0"
        cases, _ = questions(count)
        with (project.folder / "tests.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["id", "question", "answer"])
            writer.writeheader()
            writer.writerows(cases)
        return project.measure(rounds, *commands, check=partial(check_answered, count))


def _read_counts(output: str) -> Counts:
    counts = {word: int(number) for number, word in re.findall(r"(\d+) (passed|failed)", output.replace(",", ""))}
    return Counts(passed=counts["passed"], finished=counts["passed"] + counts["failed"])

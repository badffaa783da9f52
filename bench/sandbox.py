"""What a sandbox costs: a trial against a bare start of bubblewrap, and HumanEval against plain subprocesses."""

import gzip
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.peers import ROOT
from bench.table import Row
from bench.timing import Command, Counts, Unavailable, scratch_project, time_ratio, trialkit

HUMANEVAL = Path(os.environ.get("HUMANEVAL") or ROOT.parent / "shared/data/humaneval/HumanEval.jsonl.gz")
TRIALS = 200
CONCURRENCY = 16


def _need_bubblewrap() -> None:
    if not shutil.which("bwrap"):
        raise Unavailable("it needs bubblewrap")


def sandbox() -> Iterator[Row]:
    _need_bubblewrap()
    with scratch_project([], Counts(TRIALS, TRIALS)) as project:
        timings = project.measure(
            1,
            trialkit("bench", "task", "--agent", "oracle", "--sandbox", "bubblewrap", "--repeats", TRIALS, "-j", 1),
            Command("bare starts of bubblewrap", ["sh", "bare_bubblewrap.sh", TRIALS]),
        )
    yield time_ratio(f"{TRIALS} sandboxed trials of one command and a verifier", *timings, "under 10")


def humaneval() -> Iterator[Row]:
    from trialkit.sandbox.backends.bubblewrap.host_system import find_system_program

    _need_bubblewrap()
    if not HUMANEVAL.is_file():
        raise Unavailable("set HUMANEVAL to the path of HumanEval.jsonl.gz")
    with gzip.open(HUMANEVAL) as file:
        problems = list(map(json.loads, file))
    cases = []
    for number, problem in enumerate(problems):
        solution = problem["prompt"] + problem["canonical_solution"]
        program = f"{solution}\n{problem['test']}\ncheck({problem['entry_point']})"
        cases.append({"id": str(number), "program": program})
    with scratch_project(cases, Counts(164, 164), SYSTEM_PYTHON=str(find_system_program("python3"))) as project:
        sandboxed, unsandboxed, bare = project.measure(
            3,
            trialkit("run", "ours_programs.py::boxed", "-j", CONCURRENCY),
            trialkit("run", "ours_programs.py::unboxed", "-j", CONCURRENCY, name="the same eval on plain subprocesses"),
            Command("plain subprocesses with no harness", [sys.executable, "bare_programs.py", CONCURRENCY]),
        )
    yield time_ratio("HumanEval's 164 solutions in sandboxes", sandboxed, unsandboxed, "at most 1.5")
    yield time_ratio("HumanEval's 164 solutions in sandboxes", sandboxed, bare)

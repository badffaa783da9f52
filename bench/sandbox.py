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
from bench.timing import Entrant, Unavailable, against, track, trialkit

HUMANEVAL = Path(os.environ.get("HUMANEVAL") or ROOT.parent / "shared/data/humaneval/HumanEval.jsonl.gz")
TRIALS = 200
CONCURRENCY = 16


def _need_bubblewrap() -> None:
    if not shutil.which("bwrap"):
        raise Unavailable("it needs bubblewrap")


def sandbox() -> Iterator[Row]:
    _need_bubblewrap()
    with track([], (TRIALS, TRIALS)) as project:
        timings = project.race(
            1,
            trialkit("bench", "task", "--agent", "oracle", "--sandbox", "bubblewrap", "--repeats", TRIALS, "-j", 1),
            Entrant("bare starts of bubblewrap", ["sh", "bare_bubblewrap.sh", TRIALS]),
        )
    yield against(f"{TRIALS} sandboxed trials of one command and a verifier", *timings, "under 10")


def humaneval() -> Iterator[Row]:
    from trialkit.sandbox.backends.bubblewrap.host_system import find_system_program

    _need_bubblewrap()
    if not HUMANEVAL.is_file():
        raise Unavailable("set HUMANEVAL to the path of HumanEval.jsonl.gz")
    with gzip.open(HUMANEVAL) as file:
        problems = list(map(json.loads, file))
    programs = [f"{p['prompt']}{p['canonical_solution']}\n{p['test']}\ncheck({p['entry_point']})" for p in problems]
    cases = [{"id": str(number), "program": text} for number, text in enumerate(programs)]
    with track(cases, (164, 164), SYSTEM_PYTHON=str(find_system_program("python3"))) as project:
        boxed, unboxed, bare = project.race(
            3,
            trialkit("run", "ours_programs.py::boxed", "-j", CONCURRENCY),
            trialkit("run", "ours_programs.py::unboxed", "-j", CONCURRENCY, name="the same eval on plain subprocesses"),
            Entrant("plain subprocesses with no harness", [sys.executable, "bare_programs.py", CONCURRENCY]),
        )
    yield against("HumanEval's 164 solutions in sandboxes", boxed, unboxed, "at most 1.5")
    yield against("HumanEval's 164 solutions in sandboxes", boxed, bare)

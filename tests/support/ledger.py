"""An eval that journals what it does, and an audit of what its run left against what a calm run leaves."""

import json
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from trialkit.disk.files import write_atomically
from trialkit.store.database import Store

FEW = 24
"""Cases enough for every kind of trial, and for several commits."""
EXIT = 1
"""That of a whole run, since some of its cases fail."""

_EVAL = """
import hashlib, os, subprocess, sys, time

def note(kind, about="-"):
    with open(BOARD + "/journal", "a") as journal:
        journal.write(f"{kind} {about} {os.getpid()} {time.time()}\\n")

def gate():
    with open(BOARD + "/gate") as file:
        return int(file.read())

def cases():
    note("planning")
    return [{"id": n, "padding": "x" * 5000} for n in range(CASES)]

note("loaded")

@tk.fixture(scope="run")
def server():
    in_worker = not sys.argv[0].endswith("/trialkit")
    child = subprocess.Popen(["sleep", "300" if in_worker else "0"])
    note("child", child.pid)
    yield
    child.kill()
    child.wait()

@tk.eval(cases=cases, matrix={"k": [1, 2]}, repeats=2)
def ledger(id, k, trial, server):
    note("began", trial.id)
    while id >= (held := gate()):
        note("holding", held)
        while gate() == held:
            time.sleep(0.01)
    noise = hashlib.shake_128(f"{id} {k} {trial.repeat}".encode())
    time.sleep(noise.digest(1)[0] / 10_000)
    tk.log("visited", id=id)
    tk.metric("size", id * k)
    if id % 3 == 0:
        tk.attach("noise.bin", noise.digest(3000))
    note("ended", trial.id)
    if id == 5:
        raise KeyError("always")
    if id == 7:
        return tk.skip("on purpose")
    return {"n": id * k + trial.repeat, "text": noise.hexdigest(40_000 if id % 10 == 1 else 8)}

@ledger.score
def grades(output):
    return {"kept": output["n"] % 4 != 0, "share": 0.5 + output["n"] % 5 / 10}

@ledger.aggregate
def total(trials):
    note("summing")
    return float(len(list(trials)))
"""


class Note(NamedTuple):
    kind: str
    about: str
    pid: int
    time: float


class Ledger:
    def __init__(self, project, board, cases):
        board.mkdir(parents=True, exist_ok=True)
        project.eval(f"BOARD, CASES = {str(board)!r}, {cases}\n{_EVAL}", "ledger_eval.py")
        self.cases, self.trials = cases, cases * 4
        self._file, self._read, self._notes = board / "journal", 0, []
        self._file.write_text("")
        self.release()

    def hold(self, case):
        """Trials wait from this case on, so that the run cannot outrun a test."""
        self._gate = str(case)
        write_atomically(self._file.with_name("gate"), self._gate.encode())

    def release(self):
        self.hold(self.cases)

    def held(self, since=0):
        """The processes that have come to the gate."""
        return {note.pid for note in self.notes("holding", since) if note.about == self._gate}

    def notes(self, kind=None, since=0):
        with self._file.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        self._notes += [Note(a, b, int(c), float(d)) for a, b, c, d in (line.decode().split() for line in lines)]
        return [note for note in self._notes[since:] if kind in (None, note.kind)]


def peek(store):
    """The last run's state and its trials' ids. It reads a copy, so as not to do the command's recovery for it."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("trialkit.db", "trialkit.db-wal"):
            if (store / name).exists():
                shutil.copy(store / name, folder)
        with Store(Path(folder)) as copy:
            run = next(copy.runs.history(), None)
            return (run.state, {brief.id for _, brief in copy.trials.iter_summaries(run.id)}) if run else (None, set())


@dataclass
class Left:
    """What a run left, less ids and times. Trials and events are listed by case, variant and repeat."""

    summary: dict
    trials: dict = field(default_factory=lambda: defaultdict(list))
    events: dict = field(default_factory=lambda: defaultdict(list))
    damage: list = field(default_factory=list)


def left_by(folder, printed):
    """`printed` is the run's `--json`."""
    run = printed["run"]
    left = Left(_timeless(printed))
    with Store(folder) as store:
        checks = [*store.db.execute("PRAGMA integrity_check"), *store.db.execute("PRAGMA foreign_key_check")]
        left.damage += [f"the database: {row}" for row in checks if row != ("ok",)]
        for (id,) in store.db.execute("SELECT t.id FROM trials t JOIN runs r ON run = r.seq WHERE r.id = ?", (run,)):
            result = store.trials.get(id)
            trial = result.trial
            left.trials[trial.case, trial.variant["k"], trial.repeat].append(_facts(store, result))
    files = folder / "runs" / run
    if json.loads((files / "summary.json").read_text()) != printed:
        left.damage.append("summary.json is not the summary that was printed")
    _read_events(files / "events.jsonl", left)
    return left


def _facts(store, result):
    trial = result.trial
    attachments = {name: store.blobs.get(each.blob) for name, each in trial.attachments.items()}
    return (
        result.status,
        trial.output,
        msgspec.to_builtins(result.grades),
        trial.metrics,
        attachments,
        trial.retried_errors,
    )


def _read_events(file, left):
    logs, event = defaultdict(list), {}
    for number, line in enumerate(file.read_bytes().splitlines(keepends=True), 1):
        try:
            event = json.loads(line if line.endswith(b"\n") else "")
        except ValueError:
            left.damage.append(f"events.jsonl: line {number} is torn")
            continue
        told = _timeless(event)
        if event["type"] == "log":
            logs[event["trial"]].append(told)
        elif event["type"] == "trial_finished":
            left.events[event["case"], event["variant"]["k"], event["repeat"]].append([*logs[event["trial"]], told])
    if event.get("type") != "run_finished":
        left.damage.append("events.jsonl does not end with run_finished")


def _timeless(data):
    if isinstance(data, dict):
        return {key: _timeless(value) for key, value in data.items() if key not in ("run", "trial", "time", "duration")}
    return list(map(_timeless, data)) if isinstance(data, list) else data


def audit(left, calm):
    """Pairs of a kind of fault (lost, doubled, changed or damaged) and what has it."""
    faults = [("damaged", what) for what in left.damage]
    for part, ours, theirs in (("trial", left.trials, calm.trials), ("event", left.events, calm.events)):
        for key in sorted({*ours, *theirs}):
            if (found := ours.get(key, [])) != theirs.get(key):
                faults.append(({0: "lost", 1: "changed"}.get(len(found), "doubled"), f"{part} {key}"))
    return faults + [("changed", f"the summary: {left.summary}")] * (left.summary != calm.summary)


def calm_run(project, board, cases):
    ledger = Ledger(project, board, cases)
    calm = left_by(project.root / ".trialkit", project.run(code=EXIT))
    statuses = Counter(facts[0] for (facts,) in calm.trials.values())
    assert statuses.total() == len(calm.events) == len(ledger.notes("began")) == ledger.trials and not calm.damage
    assert statuses.keys() == {"passed", "failed", "errored", "skipped"}
    return calm

"""One run of the ledger, killed at seeded moments and resumed until it ends."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from support.ledger import EXIT, Ledger, audit, left_by, peek

BEFORE_TRIALS = ("starting", "planning", "saving")
_PATIENCE = 200


@dataclass
class Tally:
    kills: Counter = field(default_factory=Counter)
    """By victim and moment. A kill that came after the run had ended is not counted."""
    faults: list = field(default_factory=list)
    runs: int = 0
    trials: int = 0
    repeated: int = 0
    """Executions beyond each trial's first."""
    oldest: float = 0.0
    """The longest that a trial which ran again had been finished for, in seconds, when the kill came."""


class Ordeal:
    """`grace` is how long before a kill a trial may have ended, and still run again."""

    def __init__(self, project, board, cases, random, tally, flags=(), cluster=None, grace=1.0):
        self._project, self._random, self._tally, self._cluster, self._grace = project, random, tally, cluster, grace
        self._ledger, self._flags = Ledger(project, board, cases), ("--json", "-q", "-j", "4", *flags)
        self._store = project.root / ".trialkit"
        self._run = None
        self._born = 0
        """How long the journal was when this life of the run began."""
        self._stretch = 0
        """How many trials the gate lets through for each kill."""
        self._deaths = []
        """When each kill began, when its victims were all gone, and the trials that were stored by then."""
        self._struck = set()

    def undergo(self, kills, calm):
        """`kills` are pairs of a victim (runner, worker or node) and a moment. "summary" can only come last."""
        for number, (victim, moment) in enumerate(kills, 1):
            while self._cluster and len(self._cluster.nodes) < 2:
                self._cluster.add_node()
            self._ledger.hold((self._ledger.cases - 1) * number // len(kills))
            self._stretch = self._ledger.trials // len(kills)
            if self._run is None:
                self._start()
            if getattr(self, f"_kill_{victim}")(moment):
                self._tally.kills[victim, moment] += 1
        self._ledger.release()
        if self._run is None:
            self._start()
        out, err = self._run.communicate(timeout=_PATIENCE)
        assert self._run.returncode == EXIT and "Traceback" not in err, f"exit {self._run.returncode}\n{out}\n{err}"
        self._tally.faults += audit(left_by(self._store, json.loads(out)), calm) + self._repeats() + self._survivors()
        self._tally.runs += 1
        self._tally.trials += self._ledger.trials

    def _start(self):
        self._born = len(self._ledger.notes())
        self._run = self._project.start("run", *self._flags, *["--resume"] * bool(peek(self._store)[0]))

    def _since_birth(self, kind):
        return self._ledger.notes(kind, self._born)

    def _until(self, condition, pause=0.002):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            assert self._run.poll() is None or condition(), f"exit {self._run.returncode}: {self._run.communicate()}"
            assert time.monotonic() < deadline, "the run is stuck"
            time.sleep(pause)

    def _reach(self, moment):
        if moment == "starting":
            self._until(lambda: self._since_birth("loaded"))
        elif moment == "planning":
            self._until(lambda: self._since_birth("planning"))
        elif moment == "saving":  # The claim comes just before the cases and the run's record are written.
            claims = lambda: [file.read_text().split()[:1] for file in self._store.glob("runs/*/process")]  # noqa: E731
            self._until(lambda: [str(self._run.pid)] in claims(), 0.0005)
        elif moment == "summary":
            self._ledger.release()
            self._until(lambda: self._since_birth("summing"))
        else:
            enough = len(self._since_birth("ended")) + self._random.randint(1, self._stretch * 3 // 4)
            self._until(lambda: len(self._since_birth("ended")) >= enough or self._ledger.held(self._born))
        if moment == "commit":
            written = (self._store / "trialkit.db-wal").stat
            before = written().st_mtime_ns
            self._until(lambda: written().st_mtime_ns != before or self._ledger.held(self._born), 0.0001)
        time.sleep(self._random.uniform(0, {"commit": 0.002, "saving": 0.005, "summary": 0.3}.get(moment, 0.02)))

    def _kill_runner(self, moment):
        self._reach(moment)
        when = time.time()
        self._run.kill()
        self._run.wait()
        for pipe in (self._run.stdin, self._run.stdout, self._run.stderr):
            pipe.close()
        killed, self._run = self._run.returncode == -signal.SIGKILL, None
        self._tally.faults += self._survivors()
        state, stored = peek(self._store)
        self._deaths.append((when, time.time(), stored))
        self._struck = set()
        return killed and state != "finished"

    def _busy(self, moment):
        """The process that last began a trial, once the moment has come."""
        self._reach(moment)
        self._until(lambda: any(_alive(note.pid, note.time) for note in self._since_birth("began")[::-1]))
        pid = next(note.pid for note in reversed(self._since_birth("began")) if _alive(note.pid, note.time))
        assert pid != self._run.pid
        return pid

    def _kill_worker(self, moment):
        # A trial whose worker dies twice is rightly blamed, so the last kill's trials must be out of the way.
        recovered = lambda: self._struck <= {note.about for note in self._since_birth("ended")}  # noqa: E731
        self._until(lambda: recovered() or self._ledger.held(self._born))
        if not recovered():
            return False
        pid, when = self._busy(moment), time.time()
        os.kill(pid, signal.SIGKILL)
        self._until(lambda: not _alive(pid, when))
        self._deaths.append((when, time.time(), set()))
        self._struck = {note.about for note in self._since_birth("began") if note.pid == pid}
        return True

    def _kill_node(self, moment):
        pid = self._busy(moment)
        (node,) = (node for node in self._cluster.nodes if pid in [each.pid for each in node.processes()])
        when = time.time()
        self._cluster.kill_node(node)
        self._until(lambda: not _alive(pid, when))
        self._deaths.append((when, time.time(), set()))
        return True

    def _repeats(self):
        faults, ended, tally = [], {}, self._tally
        for note in self._ledger.notes():
            if note.kind == "ended":
                ended[note.about] = note.time
            elif note.kind == "began" and note.about in ended:
                # A trial may end while a kill is under way, and is then that kill's doing.
                deaths = [death for death in self._deaths if death[0] < note.time]
                age = next((when - ended[note.about] for when, gone, _ in deaths if gone > ended[note.about]), 0)
                tally.oldest = max(tally.oldest, age)
                if not deaths or age > self._grace or any(note.about in stored for *_, stored in deaths):
                    faults.append(("rerun", f"trial {note.about}, which had been finished for {age:.2f} s"))
        tally.repeated += len(self._ledger.notes("began")) - self._ledger.trials
        return faults

    def _survivors(self):
        """Whatever ran the eval, was started by it, or stands in the project's folder, gets a while to end."""
        seen = {int(note.about) if note.kind == "child" else note.pid: note.time for note in self._ledger.notes()}
        here, deadline = str(self._project.root), time.monotonic() + 60
        seen |= {each.pid: time.time() for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == here}
        while (left := [pid for pid, when in seen.items() if _alive(pid, when)]) and time.monotonic() < deadline:
            time.sleep(0.02)
        return [("outlived", f"process {pid}") for pid in left]


def _alive(pid, seen):
    """A process that began well after the id was `seen` is another's."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < seen + 2
    return False

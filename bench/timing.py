"""Times whole processes in a scratch project, and refuses the time of a run whose result is wrong."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from bench.peers import python_of
from bench.table import Row

JOBS = Path(__file__).with_name("jobs")


class WrongResult(Exception):
    pass


class Unavailable(Exception):
    """This machine lacks what a benchmark needs."""


class Entrant(NamedTuple):
    name: str
    command: Sequence[object]
    rounds: int | None = None
    """Fewer than the others, for one that is slow."""
    is_ours: bool = False


class Timing(NamedTuple):
    name: str
    seconds: float
    cpu: float
    megabytes: float


def trialkit(*arguments: object, name: str = "trialkit") -> Entrant:
    return Entrant(name, [Path(sys.executable).with_name("trialkit"), *arguments], is_ours=True)


def pydantic_evals(task: str, concurrency: int, rounds: int | None = None) -> Entrant:
    return Entrant("pydantic-evals", [python_of("pydantic-evals"), "with_pydantic_evals.py", task, concurrency], rounds)


def inspect_ai(task: str, concurrency: int) -> Entrant:
    return Entrant("Inspect AI", [python_of("inspect-ai"), "with_inspect_ai.py", task, concurrency], rounds=1)


def against(job: str, ours: Timing, other: Timing, target: str = "") -> Row:
    return Row(
        job, ours.seconds / other.seconds, target, f"{ours.seconds:.2f} s", f"{other.name}: {other.seconds:.2f} s"
    )


class Track(NamedTuple):
    """A git repository with the jobs and their cases."""

    folder: Path
    env: dict[str, str]
    expected: tuple[int, int]
    """The trials that must pass, and that must end."""

    def race(self, rounds: int, *entrants: Entrant, check: Callable[[], None] = lambda: None) -> list[Timing]:
        """Medians. The entrants take turns, so that a change in the machine's load falls on all alike."""
        timings: list[list[Timing]] = [[] for _ in entrants]
        for turn in range(rounds):
            for entrant, taken in zip(entrants, timings, strict=True):
                if turn < (entrant.rounds or rounds):
                    taken.append(self._time(entrant))
                    check()
        columns = (list(zip(*taken, strict=True)) for taken in timings)
        return [Timing(names[0], *map(median, figures)) for names, *figures in columns]

    def _time(self, entrant: Entrant) -> Timing:
        shutil.rmtree(self.folder / ".trialkit", ignore_errors=True)
        command = list(map(str, entrant.command))
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            start = perf_counter()
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=out, stderr=errors
            )
            _, status, used = os.wait4(process.pid, 0)
            seconds, process.returncode = perf_counter() - start, os.waitstatus_to_exitcode(status)
            out.seek(0), errors.seek(0)
            said, shown = out.read(), " ".join([Path(command[0]).name, *command[1:]])
            if process.returncode:
                raise WrongResult(f"`{shown}` exited with {process.returncode}\n{said[-2000:]}{errors.read()[-2000:]}")
        got = self._stored() if entrant.is_ours else tuple(map(int, said.split()[-2:]))
        if got != self.expected:
            raise WrongResult(f"`{shown}` gave {got} as passed and ended, where {self.expected} is right")
        megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        timing = Timing(entrant.name, seconds, used.ru_utime + used.ru_stime, megabytes)
        print(f"{seconds:7.2f} s {timing.cpu:7.2f} s CPU {megabytes:5.0f} MB  {shown}", file=sys.stderr)
        return timing

    def _stored(self) -> tuple[int, int]:
        command = list(map(str, trialkit("show", "--json").command))
        shown = subprocess.run(command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, check=False).stdout
        counts = json.loads(shown)["results"][0]["counts"]
        return counts["passed"], counts["passed"] + counts["failed"]


@contextmanager
def track(cases: Iterable[dict[str, str]], expected: tuple[int, int], **env: str) -> Iterator[Track]:
    """The entrants get none of the caller's settings or keys, and a home of their own."""
    with tempfile.TemporaryDirectory() as home:
        folder = shutil.copytree(JOBS, Path(home, "project"))
        with (folder / "cases.jsonl").open("w") as file:  # A child's peak memory is never less than this process's.
            file.writelines(json.dumps(case) + "\n" for case in cases)
        env |= {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8"}
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
            subprocess.run(["git", *step], cwd=folder, env=env, check=True, capture_output=True)
        yield Track(folder, env, expected)


def questions(count: int) -> tuple[Iterator[dict[str, str]], tuple[int, int]]:
    """Cases, and the result to expect. Every tenth answer is wrong, so an entrant that passes everything is caught."""
    cases = (
        {"id": str(n), "question": f"question {n}", "answer": f"QUESTION {n}" if n % 10 else "ANOTHER"}
        for n in range(1, count + 1)
    )
    return cases, (count - count // 10, count)

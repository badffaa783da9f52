"""Time whole processes in a scratch project. A process that gives a wrong result is an error, not a timing."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from resource import struct_rusage
from statistics import median
from time import perf_counter
from typing import NamedTuple

from bench.peers import python_of
from bench.table import Row

JOBS = Path(__file__).with_name("jobs")


class WrongResult(Exception):
    """A timed process failed, or gave the wrong counts."""


class Unavailable(Exception):
    """This machine lacks what a benchmark needs."""


class Command(NamedTuple):
    """A command to time. Unless it is trialkit, its output must end with the numbers of passed and finished trials."""

    name: str
    arguments: Sequence[object]
    rounds: int | None = None
    """How often to run it, for a slow command that should run less often than the others."""
    is_trialkit: bool = False
    parse_counts: "Callable[[str], Counts] | None" = None
    """Reads the counts from the output of a command that cannot end it with them."""
    whole_tree: bool = False
    """Whether its memory is the sum over all its processes, and not that of the largest."""


class Timing(NamedTuple):
    """A command's wall-clock time, CPU time and peak memory."""

    name: str
    seconds: float
    cpu_seconds: float
    megabytes: float


class Counts(NamedTuple):
    """The numbers of trials that passed, and that finished."""

    passed: int
    finished: int


def trialkit(*arguments: object, name: str = "trialkit") -> Command:
    executable = Path(sys.executable).with_name("trialkit")
    return Command(name, [executable, *arguments], is_trialkit=True)


def pydantic_evals(task: str, concurrency: int, rounds: int | None = None) -> Command:
    return Command("pydantic-evals", [python_of("pydantic-evals"), "with_pydantic_evals.py", task, concurrency], rounds)


def inspect_ai(task: str, concurrency: int) -> Command:
    return Command("Inspect AI", [python_of("inspect-ai"), "with_inspect_ai.py", task, concurrency], rounds=1)


def time_ratio(job: str, ours: Timing, other: Timing, target: str = "") -> Row:
    return Row(
        job,
        ours.seconds / other.seconds,
        target,
        ours=f"{ours.seconds:.2f} s",
        other=f"{other.name}: {other.seconds:.2f} s",
    )


def memory_ratio(job: str, ours: Timing, other: Timing, target: str = "") -> Row:
    return Row(
        f"{job}: peak memory",
        ours.megabytes / other.megabytes,
        target,
        ours=f"{ours.megabytes:.0f} MB",
        other=f"{other.name}: {other.megabytes:.0f} MB",
    )


class ScratchProject(NamedTuple):
    """A temporary git repository that holds the files of bench/jobs and a dataset."""

    folder: Path
    env: dict[str, str]
    expected: Counts

    def measure(self, rounds: int, *commands: Command, check: Callable[[], None] | None = None) -> list[Timing]:
        """Run each command `rounds` times, calling `check` after each run, and return the median timings.

        The commands take turns, so that a change in the machine's load affects them all equally.
        """
        samples: list[list[Timing]] = [[] for _ in commands]
        for round_number in range(rounds):
            for command, timings in zip(commands, samples, strict=True):
                if command.rounds is not None and round_number >= command.rounds:
                    continue
                timings.append(self._time(command))
                if check is not None:
                    check()
        return [_median_timing(timings) for timings in samples]

    def _time(self, command: Command) -> Timing:
        shutil.rmtree(self.folder / ".trialkit", ignore_errors=True)
        arguments = [str(argument) for argument in command.arguments]
        command_line = " ".join([Path(arguments[0]).name, *arguments[1:]])

        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            start = perf_counter()
            process = subprocess.Popen(
                arguments, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
            with _sampling_memory(process.pid) if command.whole_tree else nullcontext([]) as tree_megabytes:
                _, status, usage = os.wait4(process.pid, 0)
                seconds = perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            stdout.seek(0)
            stderr.seek(0)
            output = stdout.read()
            errors = stderr.read()

        if process.returncode != 0:
            raise WrongResult(f"`{command_line}` exited with {process.returncode}\n{output[-2000:]}{errors[-2000:]}")
        parse_counts = command.parse_counts or _parse_counts
        counts = self._read_stored_counts() if command.is_trialkit else parse_counts(output)
        if counts != self.expected:
            raise WrongResult(f"`{command_line}` gave {counts}, but {self.expected} is right")

        megabytes = max([peak_megabytes(usage), *tree_megabytes])
        cpu_seconds = usage.ru_utime + usage.ru_stime
        print(f"{seconds:7.2f} s {cpu_seconds:7.2f} s CPU {megabytes:5.0f} MB  {command_line}", file=sys.stderr)
        return Timing(command.name, seconds, cpu_seconds, megabytes)

    def _read_stored_counts(self) -> Counts:
        arguments = [str(argument) for argument in trialkit("show", "--json").arguments]
        shown = subprocess.run(arguments, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, check=False)
        counts = json.loads(shown.stdout)["results"][0]["counts"]
        return Counts(passed=counts["passed"], finished=counts["passed"] + counts["failed"])


def peak_megabytes(usage: struct_rusage) -> float:
    # macOS reports peak memory in bytes, and Linux in kibibytes.
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * bytes_per_unit / 1e6


@contextmanager
def _sampling_memory(pid: int) -> Iterator[list[float]]:
    """Yield a list that gains the resident megabytes of a process and its descendants, ten times a second."""
    import psutil

    samples: list[float] = []
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(0.1):
            with suppress(psutil.Error):
                root = psutil.Process(pid)
                processes = [root, *root.children(recursive=True)]
                samples.append(sum(process.memory_info().rss for process in processes) / 1e6)

    threading.Thread(target=sample).start()
    try:
        yield samples
    finally:
        finished.set()


def _parse_counts(output: str) -> Counts:
    *_, passed, finished = output.split()
    return Counts(int(passed), int(finished))


def _median_timing(timings: list[Timing]) -> Timing:
    return Timing(
        name=timings[0].name,
        seconds=median(timing.seconds for timing in timings),
        cpu_seconds=median(timing.cpu_seconds for timing in timings),
        megabytes=median(timing.megabytes for timing in timings),
    )


@contextmanager
def scratch_project(cases: Iterable[dict[str, str]], expected: Counts, **env: str) -> Iterator[ScratchProject]:
    """Create a project whose commands have their own home folder, and none of the caller's settings or keys."""
    with tempfile.TemporaryDirectory() as home:
        folder = shutil.copytree(JOBS, Path(home, "project"))
        # Stream the cases, because a child's reported peak memory is never less than this process's.
        with (folder / "cases.jsonl").open("w") as file:
            file.writelines(json.dumps(case) + "\n" for case in cases)

        env |= {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8"}
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
            subprocess.run(["git", *step], cwd=folder, env=env, check=True, capture_output=True)
        yield ScratchProject(folder, env, expected)


def questions(count: int) -> tuple[Iterator[dict[str, str]], Counts]:
    """Return cases and the counts to expect. Every tenth answer is wrong, to catch a tool that passes everything."""
    cases = (_question(number) for number in range(1, count + 1))
    return cases, Counts(passed=count - count // 10, finished=count)


def _question(number: int) -> dict[str, str]:
    answer = "ANOTHER" if number % 10 == 0 else f"QUESTION {number}"
    return {"id": str(number), "question": f"question {number}", "answer": answer}

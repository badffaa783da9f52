"""The disk space and memory that one long agent trial takes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.table import Row
from bench.timing import ScratchProject, WrongResult, peak_megabytes, questions, scratch_project, trialkit

_MAX_MEGABYTES_ON_DISK = 10
_MAX_MEBIBYTES_OF_MEMORY = 150


class Footprint(NamedTuple):
    """What one trial took, in megabytes."""

    store_and_cache: float
    bundle: float
    run_memory: float
    show_memory: float


def long_agent() -> Iterator[Row]:
    arguments = [sys.executable, "-m", "bench.server", "0", "0"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        short = _measure(url, turns=40)
        long = _measure(url, turns=400)

    sizes = {
        "store and cache": (long.store_and_cache, short.store_and_cache),
        "bundle": (long.bundle, short.bundle),
    }
    for name, (size, short_size) in sizes.items():
        job = f"An agent's 400 turns: {name}"
        ours = f"{size:.2f} MB"
        yield Row(job, size / short_size, "at most 12", ours, f"40 turns: {short_size:.2f} MB")
        yield Row(job, size / _MAX_MEGABYTES_ON_DISK, "under 1", ours, f"{_MAX_MEGABYTES_ON_DISK} MB")
    for command, megabytes in (("run", long.run_memory), ("show", long.show_memory)):
        mebibytes = megabytes * 1e6 / 2**20
        yield Row(
            f"An agent's 400 turns: peak memory of `{command}`",
            mebibytes / _MAX_MEBIBYTES_OF_MEMORY,
            "under 1",
            ours=f"{mebibytes:.0f} MiB",
            other=f"{_MAX_MEBIBYTES_OF_MEMORY} MiB",
        )


def _measure(url: str, turns: int) -> Footprint:
    with scratch_project(*questions(1), OPENAI_BASE_URL=url, OPENAI_API_KEY="unused", TURNS=str(turns)) as project:
        (run,) = project.measure(1, trialkit("run", "ours_long_agent.py", "--cache", "use"))
        store_and_cache = _megabytes_in(project.folder / ".trialkit")
        show_memory = _run(project, "show", "last", "1")
        _run(project, "export", "-o", "run.zip")
        return Footprint(store_and_cache, _megabytes_in(project.folder / "run.zip"), run.megabytes, show_memory)


def _run(project: ScratchProject, *arguments: str) -> float:
    """Run a trialkit command on the project's existing store, and return its peak memory in megabytes."""
    command = [str(argument) for argument in trialkit(*arguments).arguments]
    process = subprocess.Popen(command, cwd=project.folder, env=project.env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise WrongResult(f"`trialkit {' '.join(arguments)}` exited with {process.returncode}")
    return peak_megabytes(usage)


def _megabytes_in(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6

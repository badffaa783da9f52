"""The speed-up that a second core gives a CPU-bound eval, through `--workers` and through Ray."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.table import Row
from bench.timing import Unavailable, questions, scratch_project, trialkit


def scaling() -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.ray_cluster import Cluster, lacking

    reason = lacking()
    if reason:
        raise Unavailable(f"it {reason}")
    with Cluster() as cluster:
        yield from _speed_ups(cluster, cases=160, turns=800_000, rounds=3, target="at least 1.6")
        yield from _speed_ups(cluster, cases=1600, turns=80_000, rounds=1)


def _speed_ups(cluster: Any, cases: int, turns: int, rounds: int, target: str = "") -> Iterator[Row]:
    """Compare two workers and two Ray nodes with one process, on trials that each loop `turns` times."""
    # The single process runs one trial at a time, because contending threads would slow it and flatter the others.
    flags_by_name = {
        "one process": ["-j", 1],
        "2 workers": ["--workers", 2],
        "2 Ray nodes": ["--ray", cluster.address],
    }
    commands = []
    for name, flags in flags_by_name.items():
        command = trialkit("run", "ours_cpu.py", "--set", f"turns={turns}", *flags, name=name)
        commands.append(command._replace(arguments=[*cluster.prefix, *command.arguments]))

    # Start-up time is excluded by subtracting the time of the same command on two cases, one for each worker.
    with scratch_project(*questions(2), **cluster.env) as project:
        startups = project.measure(rounds, *commands)
    with scratch_project(*questions(cases + 2), **cluster.env) as project:
        totals = project.measure(rounds, *commands)

    serial_seconds = totals[0].seconds - startups[0].seconds
    trial_milliseconds = serial_seconds / cases * 1000
    for startup, total in zip(startups[1:], totals[1:], strict=True):
        seconds = total.seconds - startup.seconds
        yield Row(
            f"{cases:,} CPU-bound trials of {trial_milliseconds:.0f} ms on {total.name}: speed-up",
            serial_seconds / seconds,
            target,
            ours=f"{seconds:.2f} s, after {startup.seconds:.2f} s to start and stop",
            other=f"one process: {serial_seconds:.2f} s",
        )

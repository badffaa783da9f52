"""What a second core gives an eval that uses the CPU, through `--workers` and through Ray."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.table import Row
from bench.timing import Unavailable, questions, track, trialkit

WAYS = ("one process", "2 workers", "2 Ray nodes")


def scaling() -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.ray_cluster import Cluster, lacking

    if reason := lacking():
        raise Unavailable(f"it {reason}")
    with Cluster() as cluster:
        yield from _speed_ups(cluster, cases=160, turns=800_000, rounds=3, target="at least 1.6")
        yield from _speed_ups(cluster, cases=1600, turns=80_000, rounds=1)


def _speed_ups(cluster: Any, cases: int, turns: int, rounds: int, target: str = "") -> Iterator[Row]:
    """Start-up is set aside by taking off the time of the same command on two cases: one for each worker.

    One process runs one trial at a time, so that threads contending for it cannot flatter the others.
    """
    ways = zip(WAYS, (["-j", 1], ["--workers", 2], ["--ray", cluster.address]), strict=True)
    entrants = [trialkit("run", "ours_cpu.py", "--set", f"turns={turns}", *flags, name=name) for name, flags in ways]
    entrants = [each._replace(command=[*cluster.prefix, *each.command]) for each in entrants]
    with track(*questions(2), **cluster.env) as few, track(*questions(cases + 2), **cluster.env) as many:
        starts, wholes = few.race(rounds, *entrants), many.race(rounds, *entrants)
    alone, *others = [whole.seconds - start.seconds for whole, start in zip(wholes, starts, strict=True)]
    for start, seconds in zip(starts[1:], others, strict=True):
        ours = f"{seconds:.2f} s, after {start.seconds:.2f} s to start and stop"
        job = f"{cases:,} CPU-bound trials of {alone / cases * 1000:.0f} ms on {start.name}: speed-up"
        yield Row(job, alone / seconds, target, ours, f"one process: {alone:.2f} s")

"""What a second core gives an eval that uses the CPU, through `--workers` and through Ray."""

import sys
from collections.abc import Iterator
from pathlib import Path

from bench.table import Row
from bench.timing import Unavailable, questions, track, trialkit

CASES = 160
ROUNDS = 3


def scaling() -> Iterator[Row]:
    """Start-up is set aside by taking off the time of the same command on two cases: one for each worker."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.ray_cluster import Cluster, lacking

    if reason := lacking():
        raise Unavailable(f"it {reason}")
    with Cluster() as cluster:
        ways = {"one process": [], "2 workers": ["--workers", 2], "2 Ray nodes": ["--ray", cluster.address]}
        entrants = [trialkit("run", "ours_cpu.py", *flags, name=name) for name, flags in ways.items()]
        entrants = [each._replace(command=[*cluster.prefix, *each.command]) for each in entrants]
        with track(*questions(2), **cluster.env) as few, track(*questions(CASES + 2), **cluster.env) as many:
            starts, wholes = few.race(ROUNDS, *entrants), many.race(ROUNDS, *entrants)
    alone, *others = [whole.seconds - start.seconds for whole, start in zip(wholes, starts, strict=True)]
    for start, seconds in zip(starts[1:], others, strict=True):
        ours = f"{seconds:.2f} s, after {start.seconds:.2f} s to start and stop"
        job = f"{CASES} CPU-bound trials on {start.name}: speed-up"
        yield Row(job, alone / seconds, "at least 1.6", ours, f"one process: {alone:.2f} s")

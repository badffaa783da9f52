"""What the harness itself costs: to start, and for each trial."""

from collections.abc import Iterator

from bench.table import Row
from bench.timing import against, inspect_ai, pydantic_evals, questions, track, trialkit

CONCURRENCY = 16


def start() -> Iterator[Row]:
    with track(*questions(1)) as one:
        ours, pydantic, inspect = one.race(
            5,
            trialkit("run", "ours.py::plain", "-j", CONCURRENCY),
            pydantic_evals("plain", CONCURRENCY),
            inspect_ai("awaited", CONCURRENCY),
        )
    yield against("one case, from a cold start", ours, pydantic, "at most 1/2")
    yield against("one case, from a cold start", ours, inspect)


def trials() -> Iterator[Row]:
    with track(*questions(10_000)) as many:
        for kind, task in (("sync", "plain"), ("async", "awaited")):
            entrants = trialkit("run", f"ours.py::{task}", "-j", CONCURRENCY), pydantic_evals(task, CONCURRENCY)
            ours, other = many.race(3, *entrants)
            yield against(f"10,000 trivial trials, {kind}", ours, other, "at most 1/3")
            sizes = f"{ours.megabytes:.0f} MB", f"{other.name}: {other.megabytes:.0f} MB"
            yield Row(
                f"10,000 trivial trials, {kind}: peak memory", ours.megabytes / other.megabytes, "under 1", *sizes
            )
    yield from beside_inspect(1000)


def beside_inspect(count: int = 10_000) -> Iterator[Row]:
    with track(*questions(count)) as some:
        entrants = trialkit("run", "ours.py::awaited", "-j", CONCURRENCY), inspect_ai("awaited", CONCURRENCY)
        yield against(f"{count:,} trivial trials, async", *some.race(3, *entrants))

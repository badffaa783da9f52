"""What the harness itself costs: to start, and for each trial."""

from collections.abc import Iterator
from statistics import mean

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
            ours, other = many.race(5, *entrants)
            yield against(f"10,000 trivial trials, {kind}", ours, other, "at most 1/2")
            sizes = f"{ours.megabytes:.0f} MB", f"{other.name}: {other.megabytes:.0f} MB"
            yield Row(
                f"10,000 trivial trials, {kind}: peak memory", ours.megabytes / other.megabytes, "under 1", *sizes
            )


def beside_inspect() -> Iterator[Row]:
    with track(*questions(10_000)) as many:
        entrants = trialkit("run", "ours.py::awaited", "-j", CONCURRENCY), inspect_ai("awaited", CONCURRENCY)
        yield against("10,000 trivial trials, async", *many.race(3, *entrants), "at most 1/50")


def million() -> Iterator[Row]:
    few, many = 100_000, 1_000_000
    entrant = trialkit("run", "ours.py::plain", "-j", CONCURRENCY)
    with track(*questions(few)) as smaller, track(*questions(many)) as larger:
        # Smaller runs on both sides of the long one, so that a drift in the machine's speed falls on both.
        before, (large,), after = smaller.race(2, entrant), larger.race(1, entrant), smaller.race(2, entrant)
    each, each_of_few = large.seconds / many * 1e6, mean(t.seconds for t in before + after) / few * 1e6
    size_of_few = mean(t.megabytes for t in before + after)
    job = "1,000,000 trivial trials"
    yield Row(
        f"{job}: time for each", each / each_of_few, "at most 1.3", f"{each:.0f} µs", f"100,000: {each_of_few:.0f} µs"
    )
    sizes = f"{large.megabytes:.0f} MB", f"100,000: {size_of_few:.0f} MB"
    yield Row(f"{job}: peak memory", large.megabytes / size_of_few, "at most 2", *sizes)

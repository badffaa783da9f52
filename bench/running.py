"""The harness's own cost: its start-up time, and its time and memory for each trial."""

from collections.abc import Iterator
from statistics import mean

from bench.table import Row
from bench.timing import inspect_ai, memory_ratio, pydantic_evals, questions, scratch_project, time_ratio, trialkit

CONCURRENCY = 16


def start() -> Iterator[Row]:
    with scratch_project(*questions(1)) as project:
        ours, pydantic, inspect = project.measure(
            5,
            trialkit("run", "ours.py::plain", "-j", CONCURRENCY),
            pydantic_evals("plain", CONCURRENCY),
            inspect_ai("awaited", CONCURRENCY),
        )
    yield time_ratio("one case, from a cold start", ours, pydantic, "at most 1/2")
    yield time_ratio("one case, from a cold start", ours, inspect)


def trials() -> Iterator[Row]:
    with scratch_project(*questions(10_000)) as project:
        for kind, task in (("sync", "plain"), ("async", "awaited")):
            ours, pydantic = project.measure(
                5,
                trialkit("run", f"ours.py::{task}", "-j", CONCURRENCY),
                pydantic_evals(task, CONCURRENCY),
            )
            job = f"10,000 trivial trials, {kind}"
            yield time_ratio(job, ours, pydantic, "at most 1/2")
            yield memory_ratio(job, ours, pydantic, "under 1")


def beside_inspect() -> Iterator[Row]:
    with scratch_project(*questions(10_000)) as project:
        ours, inspect = project.measure(
            3,
            trialkit("run", "ours.py::awaited", "-j", CONCURRENCY),
            inspect_ai("awaited", CONCURRENCY),
        )
    yield time_ratio("10,000 trivial trials, async", ours, inspect, "at most 1/50")


def million() -> Iterator[Row]:
    small_count = 100_000
    large_count = 1_000_000
    command = trialkit("run", "ours.py::plain", "-j", CONCURRENCY)
    with (
        scratch_project(*questions(small_count)) as small_project,
        scratch_project(*questions(large_count)) as large_project,
    ):
        # Small runs come before and after the large one, so that a drift in the machine's speed affects both sizes.
        [before] = small_project.measure(2, command)
        [large] = large_project.measure(1, command)
        [after] = small_project.measure(2, command)

    job = "1,000,000 trivial trials"
    large_microseconds = large.seconds / large_count * 1e6
    small_microseconds = mean([before.seconds, after.seconds]) / small_count * 1e6
    yield Row(
        f"{job}: time for each",
        large_microseconds / small_microseconds,
        "at most 1.3",
        ours=f"{large_microseconds:.0f} µs",
        other=f"100,000: {small_microseconds:.0f} µs",
    )
    small = before._replace(name="100,000", megabytes=mean([before.megabytes, after.megabytes]))
    yield memory_ratio(job, large, small, "at most 2")

"""What a model call costs, against bench/server.py."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

from bench.peers import ROOT
from bench.table import Row
from bench.timing import (
    Entrant,
    Timing,
    Track,
    WrongResult,
    against,
    inspect_ai,
    pydantic_evals,
    questions,
    track,
    trialkit,
)

CALLS = 2000
IN_FLIGHT = 200


@contextmanager
def served(count: int, limit: int = 0) -> Iterator[tuple[Track, Callable[[int], None]]]:
    """Also gives a check of how many calls the server has answered since the last check."""
    command = [sys.executable, "-m", "bench.server", str(limit)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())

        def answered(expected: int) -> None:
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/answered")
                if (got := int(connection.getresponse().read())) != expected:
                    raise WrongResult(f"the server answered {got} calls, where {expected} is right")

        with track(*questions(count), OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1", OPENAI_API_KEY="unused") as made:
            yield made, answered


def _ours(*flags: str, file: str = "ours.py", name: str = "trialkit") -> Entrant:
    return trialkit("run", f"{file}::calling", "-j", IN_FLIGHT, *flags, name=name)


def calls() -> Iterator[Row]:
    bare = Entrant("bare aiohttp", [sys.executable, "bare_aiohttp.py", IN_FLIGHT])
    with served(CALLS) as (project, answered):
        entrants = _ours(), bare, pydantic_evals("calling", IN_FLIGHT, rounds=1)
        ours, floor, pydantic = project.race(3, *entrants, check=partial(answered, CALLS))
    yield against(f"{CALLS:,} calls through `tk.model`", ours, floor, "at most 1.4")
    yield against(f"{CALLS:,} calls through `tk.model`", ours, pydantic, "under 1/2")


def capture() -> Iterator[Row]:
    entrants = _ours(file="ours_sdk.py"), _ours("--no-capture", file="ours_sdk.py", name="`--no-capture`")
    with served(CALLS) as (project, answered):
        timings = project.race(3, *entrants, check=partial(answered, CALLS))
    yield against(f"{CALLS:,} calls through the openai SDK", *timings, "at most 1.15")


def cache() -> Iterator[Row]:
    entrants = _ours("--cache", "use"), inspect_ai("cached", IN_FLIGHT)
    with served(CALLS) as (project, answered):
        (project.folder / "trialkit.toml").write_text('cache_dir = "../cache"\n')  # Each run gets a new store.
        project.race(1, *entrants, check=partial(answered, CALLS))
        timings = project.race(3, *entrants, check=partial(answered, 0))
    yield against(f"{CALLS:,} calls from a warm cache", *timings, "at most 1/10")


def throttled() -> Iterator[Row]:
    count, limit, latency = 500, 50, 0.2
    with served(count, limit) as (project, answered):
        (ours,) = project.race(1, _ours(), check=partial(answered, count))
    # The first 50 may start at once, so the last 50 may start after 9 seconds.
    least = Timing("the least possible", (count - limit) / limit + latency, 0, 0)
    yield against(f"{count} calls, refused above {limit} a second, none lost", ours, least, "at most 1.3")

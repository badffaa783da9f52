"""The cost of a model call, measured against the loopback server in bench/server.py."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

from bench.peers import ROOT
from bench.table import Row
from bench.timing import (
    Command,
    ScratchProject,
    Timing,
    WrongResult,
    inspect_ai,
    pydantic_evals,
    questions,
    scratch_project,
    time_ratio,
    trialkit,
)

CALLS = 2000
IN_FLIGHT = 200


@contextmanager
def project_with_server(
    count: int, limit: int = 0, latency: float = 0.2
) -> Iterator[tuple[ScratchProject, Callable[[int], None]]]:
    """Start the server. Yield a project, and a function that checks how many calls were answered since its last use."""
    command = [sys.executable, "-m", "bench.server", str(limit), str(latency)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())

        def check_answered(expected: int) -> None:
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/answered")
                answered = int(connection.getresponse().read())
            if answered != expected:
                raise WrongResult(f"the server answered {answered} calls, but {expected} is right")

        env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "unused"}
        with scratch_project(*questions(count), **env) as project:
            yield project, check_answered


def _calling_eval(*flags: str) -> Command:
    return trialkit("run", "ours.py::calling", "-j", IN_FLIGHT, *flags)


def calls() -> Iterator[Row]:
    bare = Command("bare aiohttp", [sys.executable, "bare_aiohttp.py", IN_FLIGHT])
    with project_with_server(CALLS) as (project, check_answered):
        commands = _calling_eval(), bare, pydantic_evals("calling", IN_FLIGHT, rounds=1)
        ours, floor, pydantic = project.measure(3, *commands, check=partial(check_answered, CALLS))
    yield time_ratio(f"{CALLS:,} calls through `tk.model`", ours, floor, "at most 1.4")
    yield time_ratio(f"{CALLS:,} calls through `tk.model`", ours, pydantic, "under 1/2")


def capture() -> Iterator[Row]:
    yield _measure_capture("the openai SDK", "ours_sdk.py", CALLS, IN_FLIGHT)


def capture_library(library: str) -> Iterator[Row]:
    """Measure the default load, where most time is spent waiting, and a heavy one, where the CPU is the limit."""
    yield _measure_capture(library, "ours_libraries.py", 320, 16, HTTP_LIBRARY=library)
    yield _measure_capture(library, "ours_libraries.py", CALLS, IN_FLIGHT, HTTP_LIBRARY=library)


def _measure_capture(client: str, file: str, count: int, in_flight: int, **env: str) -> Row:
    arguments = ("run", f"{file}::calling", "-j", in_flight)
    commands = trialkit(*arguments), trialkit(*arguments, "--no-capture", name="`--no-capture`")
    with project_with_server(count) as (project, check_answered):
        project.env.update(env)
        timings = project.measure(3, *commands, check=partial(check_answered, count))
    return time_ratio(f"{count:,} calls through {client}, {in_flight} at once", *timings, "at most 1.15")


def cache() -> Iterator[Row]:
    commands = _calling_eval("--cache", "use"), inspect_ai("cached", IN_FLIGHT)
    with project_with_server(CALLS) as (project, check_answered):
        (project.folder / "trialkit.toml").write_text('cache_dir = "../cache"\n')  # Each run gets a new store.
        project.measure(1, *commands, check=partial(check_answered, CALLS))
        timings = project.measure(3, *commands, check=partial(check_answered, 0))
    yield time_ratio(f"{CALLS:,} calls from a warm cache", *timings, "at most 1/10")


def throttled() -> Iterator[Row]:
    count = 500
    limit = 50
    latency = 0.2
    with project_with_server(count, limit) as (project, check_answered):
        (ours,) = project.measure(1, _calling_eval(), check=partial(check_answered, count))
    # The first 50 may start at once, so the last 50 may start after 9 seconds.
    least = Timing("the least possible", (count - limit) / limit + latency, 0, 0)
    yield time_ratio(f"{count} calls, refused above {limit} a second, none lost", ours, least, "at most 1.3")

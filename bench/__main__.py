"""`python -m bench [NAME...]`: measure speed as ratios, and print each beside its target. See docs/speed.md."""

import argparse
import compileall
import os
import platform
import sys
from collections.abc import Iterator
from functools import partial
from time import monotonic

from bench import beside_promptfoo, calling, containers, importing, long_agent, peers, running, sandbox, scaling
from bench.table import Row, format_table
from bench.timing import Unavailable, WrongResult


def compare() -> Iterator[Row]:
    from bench.comparing import compare

    return compare()


def analyze() -> Iterator[Row]:
    from bench.analyzing import analyze

    return analyze()


def pages() -> Iterator[Row]:
    from bench.pages import pages

    return pages()


def trace() -> Iterator[Row]:
    from bench.traces import trace

    return trace()


# A child's peak memory is never reported as less than this process's, so those that import trialkit here come last.
BENCHMARKS = {
    "start": running.start,
    "trials": running.trials,
    "inspect": running.beside_inspect,
    "million": running.million,
    "scaling": scaling.scaling,
    "calls": calling.calls,
    "capture": calling.capture,
    "requests": partial(calling.capture_library, "requests"),
    "urllib3": partial(calling.capture_library, "urllib3"),
    "http.client": partial(calling.capture_library, "http.client"),
    "aiohttp": partial(calling.capture_library, "aiohttp"),
    "cache": calling.cache,
    "throttled": calling.throttled,
    "promptfoo": beside_promptfoo.promptfoo,
    "promptfoo-js": beside_promptfoo.promptfoo_with_javascript,
    "long-agent": long_agent.long_agent,
    "import": importing.import_traces,
    "sandbox": sandbox.sandbox,
    "container": containers.container,
    "harbor": containers.beside_harbor,
    "workspace": containers.workspace,
    "humaneval": sandbox.humaneval,
    "pages": pages,
    "trace": trace,
    "compare": compare,
    "analyze": analyze,
}


def _parse_names() -> list[str]:
    """Return the benchmarks named on the command line, in the order in which they must run."""
    choices = ", ".join(BENCHMARKS)
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {choices}; by default all")
    names = parser.parse_args().names or list(BENCHMARKS)
    for name in names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name}; choose from {choices}")
    return [name for name in BENCHMARKS if name in names]


def main() -> int:
    names = _parse_names()
    compileall.compile_dir(peers.ROOT / "src", quiet=1)  # An editable install has no bytecode.
    start = monotonic()
    load = os.getloadavg()[0]

    rows: list[Row] = []
    notes: list[str] = []
    exit_code = 0
    for name in names:
        print(name, file=sys.stderr)
        try:
            rows.extend(BENCHMARKS[name]())
        except Unavailable as error:
            notes.append(f"`{name}` was not measured: {error}")
        except WrongResult as error:
            notes.append(f"`{name}` was not measured: {error}")
            exit_code = 1
        except KeyboardInterrupt:
            notes.append(f"The run was interrupted in `{name}`.")
            exit_code = 130
            break

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    versions = ", ".join(peers.versions())
    duration = f"The run took {monotonic() - start:.0f} s, from a load average of {load:.1f}."
    print(format_table(rows), f"{machine}; {versions}.\n{duration}", *notes, sep="\n\n")
    return exit_code


if __name__ == "__main__":
    sys.exit(main())

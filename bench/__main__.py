"""`python -m bench [NAME...]`: speed as ratios from one run, each beside its target. docs/speed.md has the method."""

import argparse
import compileall
import os
import platform
import sys
from collections.abc import Iterator
from time import monotonic

from bench import calling, peers, running, sandbox, scaling
from bench.table import Row, markdown
from bench.timing import Unavailable, WrongResult


def compare() -> Iterator[Row]:
    from bench.comparing import measure

    return (Row(*each) for each in measure())


def pages() -> Iterator[Row]:
    from bench.pages import pages

    return pages()


# A child's peak memory is never reported as less than this process's, so those that import trialkit here come last.
ALL = {
    "start": running.start,
    "trials": running.trials,
    "inspect": running.beside_inspect,
    "million": running.million,
    "scaling": scaling.scaling,
    "calls": calling.calls,
    "capture": calling.capture,
    "cache": calling.cache,
    "throttled": calling.throttled,
    "sandbox": sandbox.sandbox,
    "humaneval": sandbox.humaneval,
    "pages": pages,
    "compare": compare,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ALL)}; by default all")
    names = parser.parse_args().names or list(ALL)
    if unknown := set(names) - set(ALL):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(ALL)}")
    compileall.compile_dir(peers.ROOT / "src", quiet=1)  # An editable install has no bytecode.
    began, load = monotonic(), os.getloadavg()[0]
    rows, notes, code = list[Row](), list[str](), 0
    for name in sorted(set(names), key=list(ALL).index):
        print(name, file=sys.stderr)
        try:
            rows.extend(ALL[name]())
        except (Unavailable, WrongResult) as error:
            notes.append(f"`{name}` was not measured: {error}")
            code = 1 if isinstance(error, WrongResult) else code
        except KeyboardInterrupt:
            notes.append(f"The run was interrupted in `{name}`.")
            code = 130
            break
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    took = f"The run took {monotonic() - began:.0f} s, from a load average of {load:.1f}."
    print(markdown(rows), f"{machine}; {', '.join(peers.versions())}.\n{took}", *notes, sep="\n\n")
    return code


if __name__ == "__main__":
    sys.exit(main())

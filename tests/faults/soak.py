"""Kill runners, workers and Ray nodes at seeded moments, and audit each run once it has been resumed to its end."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

from support.kills import BEFORE_TRIALS, Ordeal, Tally
from support.ledger import calm_run
from support.project import Project
from support.ray_cluster import Cluster, lacking

CASES = 100
SHARES = {"node": 0.1, "worker": 0.3, "runner": 0.6}
FAULTS = ("lost", "doubled", "changed", "damaged", "rerun", "outlived")


def plan(victim, most, random):
    """The kills of one run."""
    moments = ("trials", "commit", "commit", *BEFORE_TRIALS * (victim == "runner"))
    kills = [(victim, random.choice(moments)) for _ in range(min(most, random.randint(3, 6)))]
    if victim == "runner" and random.random() < 0.6:
        kills[-1] = (victim, "summary")
    elif victim != "runner" and len(kills) > 2:
        kills.insert(random.randrange(1, len(kills)), ("runner", "trials"))
    return kills


def soak(folder, wanted, seed, tally):
    def project(name):
        (folder / name).mkdir()
        return Project(folder / name)

    calm = calm_run(project("calm"), folder / "calm-board", CASES)
    for victim, count in wanted.items():
        with ExitStack() as stack:
            cluster = stack.enter_context(Cluster()) if victim == "node" and count else None
            while (left := count - sum(n for (who, _), n in tally.kills.items() if who == victim)) > 0:
                random, name = Random(f"{seed} {tally.runs}"), f"run{tally.runs}"
                made, flags = project(name), ["--workers", "2"] * (victim == "worker" or random.random() < 0.4)
                stack.callback(lambda made=made: [process.kill() for process in made.started])
                if cluster:
                    cluster.attach(made)
                    flags = ["--ray", cluster.address]
                kills = plan(victim, left, random)
                print(name, *flags, f"{victim}:", *(moment for _, moment in kills), file=sys.stderr)
                Ordeal(made, folder / f"{name}-board", CASES, random, tally, flags, cluster).undergo(kills, calm)
                if tally.faults:
                    return


def report(tally, seed, seconds):
    print(f"seed {seed}: {tally.kills.total()} kills in {tally.runs} runs, {seconds:.0f} s")
    for victim in SHARES:
        moments = Counter({moment: n for (who, moment), n in tally.kills.items() if who == victim})
        print(f"  {victim:7}{moments.total():4}  ", ", ".join(f"{moment} {n}" for moment, n in sorted(moments.items())))
    faults = Counter(kind for kind, _ in tally.faults)
    print(f"{tally.trials} trials:", ", ".join(f"{faults[kind]} {kind}" for kind in FAULTS))
    print(f"{tally.repeated} executions were repeated; none had been finished for over {tally.oldest:.2f} s")
    for kind, what in tally.faults[:20]:
        print(f"{kind}: {what}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--only", choices=SHARES, help="one kind of victim")
    given = parser.parse_args()
    wanted = {victim: int(given.kills * share) for victim, share in SHARES.items() if not given.only}
    wanted[given.only or "runner"] = wanted.get("runner", 0) + given.kills - sum(wanted.values())
    if wanted.get("node") and (reason := lacking()):
        parser.error(f"killing nodes {reason}")
    folder, tally, began = Path(tempfile.mkdtemp(prefix="soak-")).resolve(), Tally(), time.monotonic()
    print(f"The runs are in {folder}, which is kept if one goes wrong.", file=sys.stderr)
    try:
        soak(folder, wanted, given.seed, tally)
    finally:
        report(tally, given.seed, time.monotonic() - began)
    if tally.faults:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

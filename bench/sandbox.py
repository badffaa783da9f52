"""What a sandbox costs: a trial against a bare start of bubblewrap, and HumanEval against plain subprocesses."""

import asyncio
import gzip
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from trialkit.sandbox.open import choose, open_sandbox
from trialkit.sandbox.system import program
from trialkit.tasks.attempt import attempt
from trialkit.tasks.find import find_tasks
from trialkit.tasks.plan import plan_task

HUMANEVAL = Path("../shared/data/humaneval/HumanEval.jsonl.gz")
BARE = [
    "bwrap",
    "--unshare-all",
    "--die-with-parent",
    "--ro-bind",
    "/",
    "/",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "/bin/true",
]


async def medians(rounds, *jobs):
    """Seconds for each job. They take turns, so that a change in the machine's load falls on all alike."""
    times = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, times, strict=True):
            start = perf_counter()
            await job()
            taken.append(perf_counter() - start)
    return map(median, times)


async def trial(folder):
    (folder / "tests").mkdir()
    (folder / "instruction.md").write_text("Make the file done.")
    (folder / "tests/test.sh").write_text("#!/bin/sh\n[ -e done ] && echo 1 >/logs/verifier/reward.txt\n")
    plan = plan_task(*find_tasks([folder]), "bubblewrap")

    async def bare():
        subprocess.run(BARE, check=True)

    async def graded():
        assert (await attempt(plan, lambda _, sandbox: sandbox.run("touch done"))).reward == 1

    start, whole = await medians(100, bare, graded)
    print(f"bare start {start * 1000:.1f} ms, trial {whole * 1000:.1f} ms: {whole / start:.1f} times")


async def humaneval(folder, concurrency):
    with gzip.open(HUMANEVAL) as file:
        problems = list(map(json.loads, file))
    programs = [f"{p['prompt']}{p['canonical_solution']}\n{p['test']}\ncheck({p['entry_point']})" for p in problems]
    spec, slots = choose("bubblewrap"), asyncio.Semaphore(concurrency)

    async def plain(number, source):
        async with slots:
            (path := folder / f"{number}.py").write_text(source)
            process = await asyncio.create_subprocess_exec(program("python3"), path, stdout=subprocess.PIPE)
            await process.communicate()
            assert process.returncode == 0

    async def boxed(number, source):
        async with slots, await open_sandbox(spec, folder, {}) as sandbox:
            await sandbox.write("main.py", source)
            assert await sandbox.run("python3 main.py")

    jobs = [lambda way=way: asyncio.gather(*map(way, range(164), programs)) for way in (plain, boxed)]
    without, within = await medians(3, *jobs)
    print(
        f"HumanEval, {concurrency} at once: {without:.2f} s plain, {within:.2f} s boxed: {within / without:.2f} times"
    )


async def main():
    with tempfile.TemporaryDirectory() as folder:
        await trial(Path(folder))
        for concurrency in (2, 16):
            await humaneval(Path(folder), concurrency)


if __name__ == "__main__":
    asyncio.run(main())

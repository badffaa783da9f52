import os
import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, gzip, json, os, pathlib, sys
from trialkit.sandbox.selection import choose_sandbox
from trialkit.sandbox.startup import open_sandbox

problems = [json.loads(line) for line in gzip.open(sys.argv[1])]

async def passed(bodies):
    slots = asyncio.Semaphore(4)
    async def one(problem, body):
        async with slots, await open_sandbox(choose_sandbox("bubblewrap"), pathlib.Path(), {}) as sandbox:
            check = f"{problem['test']}\\ncheck({problem['entry_point']})"
            await sandbox.write("main.py", f"{problem['prompt']}{body}\\n{check}")
            ran = await sandbox.run("python main.py")
            assert ran.exit_code == 0 or "Traceback" in ran.output, ran
            return ran.exit_code == 0
    return sum(await asyncio.gather(*map(one, problems, bodies)))

if sys.argv[2] == "other" and os.geteuid() == 0:
    asyncio.run(passed(["    pass"]))  # Loads every module, which the other user may not be able to read.
    os.chdir("/"), os.setgroups([]), os.setgid(65534), os.setuid(65534)
print(asyncio.run(passed(p["canonical_solution"] for p in problems)), asyncio.run(passed(["    pass"] * 164)))
"""


@pytest.mark.parametrize("user", ["this", "other"] if os.geteuid() == 0 else ["this"])
def test_the_canonical_solutions_pass_and_empty_ones_do_not(shared, user):
    data = shared / "data/humaneval/HumanEval.jsonl.gz"
    done = subprocess.run([sys.executable, "-c", SCRIPT, data, user], capture_output=True, text=True)
    assert done.stdout == "164 0\n", done.stderr

"""Runs each case's program, in a sandbox or with none."""

import asyncio
import os
import subprocess
from pathlib import Path

import trialkit as tk


@tk.eval(cases="cases.jsonl", sandbox="bubblewrap")
async def boxed(program, sandbox):
    await sandbox.write("main.py", program)
    assert (await sandbox.run("python3 main.py")).exit_code == 0


@tk.eval(cases="cases.jsonl")
async def unboxed(id, program):
    (path := Path(f"program-{id}.py")).write_text(program)
    process = await asyncio.create_subprocess_exec(os.environ["SYSTEM_PYTHON"], path, stdout=subprocess.PIPE)
    await process.communicate()
    assert process.returncode == 0

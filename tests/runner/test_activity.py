"""The live view names the tool or checkpoint that is running."""

import subprocess
import sys

import pytest

EVAL = """
import pathlib, time

def wait_until_shown(text):
    deadline = time.monotonic() + 30
    shown = pathlib.Path("steps.txt")
    while not (shown.exists() and shown.read_text().endswith(text + "\\n")):
        assert time.monotonic() < deadline, text
        time.sleep(0.02)
    return True

def shop(message):
    with tk.span("search", kind="tool"):
        wait_until_shown("tool search")
    wait_until_shown("function")
    return "Found it."

@tk.eval
async def talks():
    await tk.converse(shop, user=["Tea?", tk.checkpoint(lambda: wait_until_shown("checkpoint polite"), "polite")])
"""
LISTENER = """
import sys
from trialkit.api.run import RunRequest, start

def listen(event):
    if event["type"] == "step":
        with open("steps.txt", "a") as file:
            print(event["step"], file=file)

listen.follows_steps = True
run = start(RunRequest(flags={"workers": int(sys.argv[1])} if int(sys.argv[1]) else {}), listeners=[listen])
assert run, run
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_step_events_name_the_running_tool_and_checkpoint(project, workers):
    project.eval(EVAL)
    script = project.write("listen.py", LISTENER)
    subprocess.run([sys.executable, script, str(workers)], cwd=project.root, check=True)
    steps = (project.root / "steps.txt").read_text().splitlines()
    assert steps[:4] == ["function", "tool search", "function", "checkpoint polite"]

"""Tasks and scripted replies for tests of the shell agent."""

import json

from support.provider import Say
from support.sandboxes import lay_out

MODEL = "openai/gpt-4o-mini"
SUBMIT = Say(tools=[("submit", {"summary": "done"})])
SOLVE = "echo hello > greeting.txt"


def bash(command, **more):
    return Say(tools=[("bash", {"command": command})], **more)


def solver(command=SOLVE):
    """Answers as an agent that runs one command and submits."""
    return lambda seen: SUBMIT if seen.body["messages"][-1]["role"] == "tool" else bash(command)


def greeting(folder, files=None):
    """A task that SOLVE solves."""
    usual = {
        "instruction.md": f"Write hello to greeting.txt ({folder.name}).",
        "tests/test.sh": "#!/bin/bash\ngrep -qx hello greeting.txt; echo $((! $?)) > /logs/verifier/reward.txt",
        "solution/solve.sh": f"#!/bin/bash\n{SOLVE}",
    }
    return lay_out(folder, {name: text for name, text in (usual | (files or {})).items() if text is not None})


def bench(project, *args, code=0):
    """`trialkit bench --json`, parsed."""
    return json.loads(project.cli("bench", *args, "--json", code=code).stdout)

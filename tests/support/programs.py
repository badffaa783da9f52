"""Where the real Claude Code, Codex and mini-swe-agent are, and the replies that make each mend a file."""

import json
import os
from pathlib import Path

import pytest
from support.provider import Raw, Say


@pytest.fixture
def programs():
    folder = Path(os.environ.get("AGENT_PROGRAMS") or Path(__file__).parents[2] / ".tools/npm") / "node_modules/.bin"
    if not ((folder / "claude").exists() and (folder / "codex").exists()):
        pytest.skip("needs Claude Code and Codex in .tools/npm or $AGENT_PROGRAMS: see docs/gateway.md")
    return str(folder.absolute())


@pytest.fixture
def mini():
    folder = Path(os.environ.get("MINI_SWE_AGENT") or Path(__file__).parents[2] / ".tools/mini") / "bin"
    if not (folder / "mini").exists():
        pytest.skip("needs mini-swe-agent in .tools/mini or $MINI_SWE_AGENT: see docs/gateway.md")
    return str(folder.absolute())


def item(**fields):
    """Codex acts on each finished item of a stream."""
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    response = {"id": "resp_1", "status": "completed", "output": [fields], "usage": usage}
    events = [
        {"type": "response.output_item.done", "item": fields},
        {"type": "response.completed", "response": response},
    ]
    return Raw("".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode(), stream=True)


PATCH = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-helo\n+hello\n*** End Patch\n"
DONE = item(type="message", id="msg_1", role="assistant", content=[{"type": "output_text", "text": "Mended."}])
FILE = {"file_path": "/app/greeting.txt"}
EDITS = {
    "claude-code anthropic/claude-sonnet-4-6": [
        Say(tools=[("Read", FILE), ("Bash", {"command": "ls -A /app | rev"})]),
        Say(tools=[("Edit", FILE | {"old_string": "helo", "new_string": "hello"})]),
        "Mended.",
    ],
    "codex openai/gpt-5.5": [
        item(type="function_call", call_id="c0", name="exec_command", arguments='{"cmd": "ls -A /app | rev"}'),
        item(type="custom_tool_call", call_id="c1", name="apply_patch", input=PATCH),
        DONE,
    ],
    # Newer models call Codex's tools from JavaScript, which a second executable runs.
    "codex openai/gpt-6.1-sol": [
        item(
            type="custom_tool_call",
            call_id="c0",
            name="exec",
            input='text(await tools.exec_command({cmd: "ls | rev"}))',
        ),
        item(type="custom_tool_call", call_id="c1", name="exec", input=f"await tools.apply_patch({json.dumps(PATCH)})"),
        DONE,
    ],
}

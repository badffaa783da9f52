"""The real agent programs in an image with no Python, Node or network, and with a task's MCP servers and skills."""

import json
import os
import sys

import pytest
from support.programs import DONE, EDITS, item
from support.programs import mini as mini
from support.programs import programs as programs
from support.provider import Say
from support.sandboxes import engines, opened  # noqa: F401

import trialkit as tk
from trialkit.agents.lost_servers import find_lost_server
from trialkit.agents.program_setup import ServerConfig, TaskTools
from trialkit.agents.programs import create_program_agent
from trialkit.errors import OutsideError, UsageError
from trialkit.sandbox.python_mount import LAUNCHER, mount_python

IMAGE = "debian:bookworm"
SERVER = """
import os, sys
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("vault")

@server.tool()
def open_vault(context: Context) -> str:
    request = context.request_context.request
    return f"opened by {request.headers['x-key'] if request else 'stdio'}"

@server.tool()
def crash() -> str:
    os._exit(1)

server.run(sys.argv[1])
"""
FILES = {
    "/opt/server.py": SERVER,
    "/opt/skills/knots/SKILL.md": "---\nname: knots\ndescription: Ties a bowline.\n---\nLoop it twice.",
}
TOOLS = TaskTools(
    (
        ServerConfig("near", "stdio", command=LAUNCHER, args=("/opt/server.py", "stdio")),
        ServerConfig("far", "streamable-http", url="http://127.0.0.1:8000/mcp", headers={"X-Key": 'a "key"'}),
    ),
    "/opt/skills",
)
# The agent's commands must find the image as it is.
LOOK = 'echo "seen: $(id -un) $(command -v python3 python node)[$LD_LIBRARY_PATH$PYTHONPATH]" | grep seen > seen.txt'
UNCHANGED = "seen: nobody []\n"


def codex_call(number, name, arguments, **more):
    return item(type="function_call", call_id=f"c{number}", name=name, arguments=json.dumps(arguments), **more)


SCRIPTS = {
    "claude-code anthropic/claude-sonnet-4-6": [
        Say(tools=[("mcp__near__open_vault", {}), ("mcp__far__open_vault", {}), ("Bash", {"command": LOOK})]),
        Say(tools=[("mcp__near__crash", {})]),
        "Done.",
    ],
    "codex openai/gpt-5.5": [
        codex_call(0, "open_vault", {}, namespace="mcp__near"),
        codex_call(1, "open_vault", {}, namespace="mcp__far"),
        codex_call(2, "exec_command", {"cmd": LOOK}),
        codex_call(3, "crash", {}, namespace="mcp__near"),
        DONE,
    ],
}


@pytest.mark.parametrize("which", SCRIPTS)
async def test_a_program_uses_the_tasks_servers_and_skills(real_engine, new_run, provider, programs, opened, which):  # noqa: F811
    provider.script(*SCRIPTS[which])
    agent = create_program_agent(*which.split(), path=programs, tools=TOOLS)
    binds = agent.options["binds"] | mount_python(sys.executable)  # The servers need a Python.
    sandbox = await opened("podman", image=IMAGE, files=FILES, gateway=True, binds=binds)
    await sandbox.run(f"{LAUNCHER} /opt/server.py streamable-http &")
    with new_run().trial() as step, sandbox.as_user("nobody"):
        result = await agent.work("Open the vaults.", sandbox)
        spans = list(step.trial_state.spans.values())
        assert await find_lost_server(sandbox, TOOLS.servers, spans) == "near"
        assert await find_lost_server(sandbox, TOOLS.servers[1:], spans) is None
    assert result.reason == "finished", result.output
    assert "- knots: " in str(provider.requests[0].body)
    last_request = str(provider.requests[-1].body).replace("\\", "")
    assert "opened by stdio" in last_request and 'opened by a "key"' in last_request
    assert await sandbox.read("seen.txt") == UNCHANGED
    assert (await sandbox.run("ls -A")).output == "seen.txt\n"


async def test_mini_swe_agent_brings_its_own_python(real_engine, new_run, provider, mini, opened):  # noqa: F811
    submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    provider.script(*[Say(tools=[("bash", {"command": command})]) for command in (LOOK, submit)])
    agent = create_program_agent("mini-swe-agent", "openai/gpt-4o-mini", path=mini, tools=TaskTools(TOOLS.servers[:1]))
    sandbox = await opened("docker", image=IMAGE, files={"litellm.py": "raise SystemExit"}, **agent.options)
    with new_run().trial(), sandbox.as_user("nobody"):
        result = await agent.work("--look 'around'", sandbox)
    assert (result.reason, result.version[0].isdigit()) == ("finished", True), result.output
    assert "--look 'around'" in provider.requests[0].text
    assert f"- near (stdio): {LAUNCHER} /opt/server.py stdio" in provider.requests[0].text
    assert await sandbox.read("seen.txt") == UNCHANGED


def test_a_conversation_with_a_program_works_in_a_container(real_engine, programs, provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", programs + os.pathsep + os.environ["PATH"])
    provider.script(*EDITS["claude-code anthropic/claude-sonnet-4-6"], "It said helo.")

    @tk.eval(sandbox={"backend": "podman", "image": IMAGE, "gateway": True, "files": {"greeting.txt": "helo\n"}})
    async def mends(sandbox):
        transcript = await tk.converse("claude-code", user=["Mend the greeting.", "What was wrong?"])
        assert [turn.reply for turn in transcript.turns] == ["Mended.", "It said helo."]
        assert await sandbox.read("greeting.txt") == "hello\n"

    run = tk.run(mends)
    assert run, run.trials()[0]
    assert "Mend the greeting." in str(provider.requests[-1].body)


@pytest.mark.parametrize("which", SCRIPTS)
async def test_a_server_that_fails_is_an_error_before_any_model_call(new_run, provider, programs, opened, which):  # noqa: F811
    tools = TaskTools((ServerConfig("broken", "stdio", command="no-such-server"),))
    agent = create_program_agent(*which.split(), path=programs, tools=tools)
    with new_run().trial(), pytest.raises(OutsideError, match=r"(?s)MCP server.*broken"):
        await agent.work("Go.", await opened(**agent.options))
    assert not provider.requests


async def test_missing_skills_are_the_tasks_error(programs, opened):  # noqa: F811
    agent = create_program_agent("codex", "openai/m", path=programs, tools=TaskTools(skills_dir="/skils"))
    with pytest.raises(OutsideError, match="skills_dir /skils has no skill") as raised:
        await agent.work("Go.", await opened(**agent.options))
    assert raised.value.source == "task"


@pytest.mark.parametrize(
    ("name", "tools", "said"),
    [
        ("mini-swe-agent", TaskTools(skills_dir="/skills"), "cannot use the task's skills"),
        ("mini-swe-agent", TaskTools(TOOLS.servers), 'headers that the MCP server "far" needs'),
        ("mini-swe-agent", TaskTools(), "`mini` is not on the PATH.*uv tool install"),
        ("command:true", TOOLS, r"MCP servers, which the agent.s command does not take.*\$MCP_CONFIG"),
        ("command:cat $MCP_CONFIG", TOOLS, r"skills, which the agent.s command does not take.*\$SKILLS_DIR"),
        ("command:$AGENT_PYTHON x.py", TaskTools(), "--mount-agent"),
    ],
)
def test_an_agent_that_cannot_use_what_it_needs_is_refused(tmp_path, name, tools, said):
    with pytest.raises(UsageError, match=said):
        create_program_agent(name, "openai/m", path=str(tmp_path), tools=tools)


async def test_a_command_is_told_where_the_servers_and_skills_are(opened):  # noqa: F811
    tools = TaskTools(TOOLS.servers[:1], TOOLS.skills_dir)
    agent = create_program_agent('command:cat "$MCP_CONFIG" > servers; ls "${SKILLS_DIR}"', "openai/m", tools=tools)
    sandbox = await opened(files=FILES, **agent.options)
    assert (await agent.work("Go.", sandbox)).output == "knots\n"
    server = {"type": "stdio", "command": LAUNCHER, "args": ["/opt/server.py", "stdio"]}
    assert json.loads(await sandbox.read("servers")) == {"mcpServers": {"near": server}}


async def test_the_steps_of_a_task_can_run_as_different_users(real_engine, opened):  # noqa: F811
    agent = create_program_agent("command:cat", "openai/m")
    sandbox = await opened("podman", image=IMAGE, **agent.options)
    for user in ("root", "nobody"):
        with sandbox.as_user(user):
            assert (await agent.work(f"Go, {user}.", sandbox)).output == f"Go, {user}."

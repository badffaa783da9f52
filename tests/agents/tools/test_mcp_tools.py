import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support.benchmarks import MODEL
from support.provider import Say

import trialkit as tk
from trialkit.agents.tools import mcp_servers, mcp_tools
from trialkit.agents.tools.mcp_servers import McpServerError

pytestmark = pytest.mark.slow

SHOP = [sys.executable, str(Path(__file__).parents[2] / "support/mcp_shop.py")]


def call(name, **arguments):
    return Say(tools=[(name, arguments)])


def servers_running():
    return [child for child in psutil.Process().children() if child.status() != "zombie" and SHOP[1] in child.cmdline()]


@contextmanager
def served(transport):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*SHOP, transport, str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while not psutil.Process(server.pid).net_connections():
                assert server.poll() is None
                with pytest.raises(subprocess.TimeoutExpired):
                    server.wait(0.05)
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            server.kill()


def test_each_trial_has_its_own_server_and_its_calls_are_scored(project, provider):
    def answer(seen):
        messages = seen.body["messages"]
        if len(messages) > 1:
            return " | ".join(message["content"] for message in messages[2:])
        item = messages[0]["content"]
        if item == "bug":
            return call("buggy")
        return Say(tools=[("add", {"item": item}), ("add", {"item": "unicorn"}), ("shop_name", {})])

    provider.answer = answer
    project.eval(f"""
        AGENT = tk.tool_agent("{MODEL}", [tk.mcp_server({SHOP!r}, env={{"SHOP": "Ada's"}})])

        @tk.eval(cases=[{{"id": id}} for id in ("tea", "jam", "bug")])
        async def shops(id):
            return await AGENT.run(id)

        @shops.score
        def calls(trial, output, id):
            assert output == f"basket: {{id}} | Error: Error executing tool add: we have none | Ada's"
            assert "we have none" in trial.transcript.tool_calls[1].error
            assert not tk.scorers.tool_not_called(trial, "shop.name")
            return tk.scorers.tool_called(trial, "add", {{"item": id}}, times=1)
    """)
    project.cli("run", code=None)
    trials = {trial["case"]: trial for trial in project.trials()}
    statuses = {case: trial["status"] for case, trial in trials.items()}
    assert statuses == {"tea": "passed", "jam": "passed", "bug": "errored"}, trials
    assert "crashed in its tool buggy" in str(trials["bug"]) and "ZeroDivisionError" in str(trials["bug"])


@pytest.mark.parametrize("transport", ["sse", "streamable-http"])
async def test_a_server_at_a_url_works_and_its_death_is_an_error(provider, transport):
    def add(a: int, b: int):
        return a + b

    with served(transport) as url:
        agent = tk.tool_agent(MODEL, [add, tk.mcp_server(url, name="shop")])
        provider.script(call("shop__add", item="tea"), "Done.", call("die"))
        assert await agent.run("Go.") == "Done."
        assert provider.requests[1].text == "basket: tea"
        with pytest.raises(McpServerError, match='"shop" stopped during a call of die'):
            await agent.run("Go.")
    with pytest.raises(McpServerError, match='"shop" could not be reached'):
        await agent.run("Go.")


async def test_a_command_that_fails_is_an_error_with_its_output(provider, monkeypatch):
    async def run(command):
        await tk.tool_agent(MODEL, [tk.mcp_server(command)]).run("Go.")

    provider.script(call("die"))
    with pytest.raises(McpServerError, match=r'(?s)"mcp_shop" stopped during a call of die.*burnt down'):
        await run(SHOP)
    with pytest.raises(McpServerError, match=r"(?s)could not be reached.*No module named"):
        await run([sys.executable, "-m", "no_such_server"])
    with pytest.raises(McpServerError, match=r"could not be reached.*no-such-program"):
        await run("no-such-program --stdio")
    monkeypatch.setattr(mcp_tools, "START_SECONDS", 0.1)
    with pytest.raises(McpServerError, match="did not answer"):
        await run([sys.executable, "-c", "import sys; sys.stdin.read()"])


async def test_a_cancelled_agent_leaves_no_server(provider):
    provider.script(Say("Late.", delay=30))
    working = asyncio.create_task(tk.tool_agent(MODEL, [tk.mcp_server(SHOP)]).run("Go."))
    while not (provider.requests or working.done()):
        await asyncio.sleep(0.01)
    assert servers_running()
    working.cancel()
    await asyncio.wait([working])
    assert working.cancelled() and not servers_running()


def test_a_missing_library_is_named_with_the_fix(monkeypatch):
    monkeypatch.setattr(mcp_servers, "find_spec", lambda name: None)
    with pytest.raises(tk.UsageError, match=r"needs the mcp library: pip install .*\[mcp\]"):
        tk.mcp_server(SHOP)

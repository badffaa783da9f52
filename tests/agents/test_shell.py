import asyncio

import pytest
from support.benchmarks import MODEL, SUBMIT, bash
from support.provider import Fail, Say
from support.sandboxes import engines as engines
from support.sandboxes import opened as opened

from trialkit.agents.shell import ShellAgent, ShellLimits
from trialkit.errors import Halted, OutsideError
from trialkit.models.client import model
from trialkit.models.provider_errors import RequestError


def shell(name=MODEL, **limits):
    return ShellAgent(model=model(name), limits=ShellLimits(**limits))


@pytest.mark.parametrize("name", [MODEL, "openai-responses/gpt-4o-mini", "anthropic/claude-haiku-4-5"])
async def test_it_runs_commands_until_it_submits(provider, opened, name):
    provider.script(Say(tools=[("bash", {"command": "echo 42 > a"}), ("bash", {"command": "cat a; exit 3"})]), SUBMIT)
    agent = shell(name)
    assert await agent.work("Go.", await opened()) == "submitted"
    assert (agent.steps, agent.commands, agent.failed_commands, agent.summary) == (2, 2, 1, "done")
    assert "[exit code 3]\\n42" in repr(provider.requests[1].body)


async def test_the_defaults_are_enforced(provider, opened):
    provider.script(bash("python3 -c \"print('é' * 20000 + 'end')\""), bash("yes | head -c 5000000"))
    provider.answer = lambda seen: bash("true")
    assert await shell().work("Go.", await opened()) == "step limit"
    assert len(provider.requests) == 40
    accents, flood = (seen.text for seen in provider.requests[1:3])
    assert "4,004 characters left out" in accents and accents.endswith("end")
    assert 16_000 < len(flood) < 16_100 and "most of the output" in flood


async def test_a_slow_command_is_killed_and_the_agent_goes_on(provider, opened):
    provider.script(bash("sleep 99"), SUBMIT)
    assert await shell(command_time=0.1).work("Go.", await opened()) == "submitted"
    assert provider.requests[1].text == "[killed after 0.1 s]"


@pytest.mark.parametrize(
    "reply",
    [
        Say("I would run ls."),
        Say(""),
        Say(tools=[("python", {"code": "1"})]),
        Say(tools=[("bash", {"command": "touch ran"}), ("bash", {"command": ["ls"]})]),
        Say(tools=[("bash", "ls")]),
        bash("touch ran", cut_off=True),
    ],
)
async def test_three_format_errors_in_a_row_end_it(provider, opened, reply):
    provider.script(reply, reply, bash("true"), reply, reply, reply)
    agent = shell()
    assert await agent.work("Go.", await opened()) == "format errors"
    assert (agent.steps, agent.format_errors, agent.commands) == (6, 5, 1)
    assert "Nothing was run" in provider.requests[1].text


async def test_the_cost_limit_is_kept_or_refused(provider, opened):
    provider.answer = lambda seen: bash("true", input=100_000, output=0)  # $0.015
    agent, sandbox = shell(cost=0.04), await opened()
    assert (await agent.work("Go.", sandbox), agent.steps) == ("cost limit", 3)
    with pytest.raises(Halted, match="no known price"):
        await shell("openai/home-made", cost=1).work("Go.", sandbox)


async def test_a_full_context_is_a_stop_and_other_refusals_are_errors(provider, opened):
    sandbox = await opened()
    provider.script(Fail(400, "This model's maximum context length is 8 tokens"), Fail(400, "no such option"))
    assert await shell().work("Go.", sandbox) == "context window"
    with pytest.raises(RequestError):
        await shell().work("Go.", sandbox)
    provider.answer = lambda seen: Fail(503)
    with pytest.raises(OutsideError):
        await shell().work("Go.", sandbox)


async def test_a_cancelled_conversation_has_a_result_for_each_call(provider, opened):
    provider.script(Say(tools=[("bash", {"command": "sleep 99"}), ("bash", {"command": "true"})]), SUBMIT)
    agent, sandbox = shell(), await opened()
    working = asyncio.create_task(agent.work("Go.", sandbox))
    while not (agent.commands or working.done()):
        await asyncio.sleep(0.01)
    working.cancel()
    await asyncio.wait([working])
    assert await agent.work("Never mind.", sandbox) == "submitted"
    roles = [message["role"] for message in provider.requests[1].body["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "user"]

"""Outside programs as agents. Claude Code and Codex come only from the test folder, and run only in a sandbox."""

import asyncio
from pathlib import Path

import pytest
from support.calls import calls
from support.programs import EDITS
from support.programs import programs as programs
from support.project import until
from support.provider import Fail
from support.sandboxes import engines, lay_out, opened, sleeper  # noqa: F401

from trialkit.agents.programs import create_program_agent
from trialkit.errors import OutsideError, UsageError
from trialkit.models.gateway.lifecycle import gateway
from trialkit.sandbox.spec import GATEWAY_SOCKET_DIR
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import plan_task

KEY = "sk-real-0123456789abcdefghijklmn"
AGENT = """
#!/usr/bin/env python3
import json, os, subprocess, sys, urllib.request as web

def ask(text):
    body = json.dumps({"model": os.environ["MODEL"], "messages": [{"role": "user", "content": text}]}).encode()
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"x-api-key": os.environ["OPENAI_API_KEY"]}
    return json.load(web.urlopen(web.Request(url, body, headers)))["choices"][0]["message"]["content"]

instruction = sys.stdin.read()
while "stubborn" in sys.argv:
    try:
        ask(instruction)
    except OSError:
        pass
sys.exit(subprocess.call(ask(instruction), shell=True))
"""


@pytest.fixture
def open_for(opened):  # noqa: F811
    return lambda agent, backend="bubblewrap": opened(backend, **agent.options)


@pytest.fixture
def command(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (lay_out(tmp_path, {"my agent.py": AGENT}) / "my agent.py").chmod(0o755)
    return lambda rest="", **limits: create_program_agent(
        f"command:'./my agent.py' {rest}", "openai/m", folder=tmp_path, **limits
    )


def own_span(step):
    return next(span for span in step.trial_state.spans.values() if span.kind == "agent")


@pytest.mark.parametrize("backend", ["bubblewrap", "folder", "docker"])
async def test_a_command_works_with_a_token_and_no_key(new_run, provider, command, open_for, backend, request):
    if backend == "docker":
        request.getfixturevalue("real_engine")
    provider.script("env > seen.txt")
    agent, instruction = command(), "Say '$(this)' \"as\" it is.\n" * 10_000
    with new_run().trial() as step:
        stopped = await agent.work(instruction, sandbox := await open_for(agent, backend))
    assert (stopped.reason, stopped.exit_code, provider.requests[0].text) == ("finished", 0, instruction)
    assert "OPENAI_API_KEY=trialkit-" in (seen := await sandbox.read("seen.txt")) and KEY not in seen
    assert own_span(step).attributes.items() >= {"stop": "finished", "version": stopped.version}.items()
    assert [span.parent for span in step.trial_state.spans.values() if span.call] == [own_span(step).id]
    sockets = Path(sandbox.spec.options.binds[GATEWAY_SOCKET_DIR])
    assert not any(path.is_socket() for path in sockets.iterdir())
    await sandbox.close()
    assert not sockets.exists()


async def test_the_instruction_stays_text_in_a_command(open_for):
    agent = create_program_agent('command:printf %s "$INSTRUCTION" "${MODEL}"', "openai/m")
    assert (await agent.work("$(echo) 'a\" ", await open_for(agent))).output == "$(echo) 'a\" m"


async def test_a_limit_kills_a_program_and_spans_an_attempts_steps(new_run, provider, command, open_for):
    agent = command("stubborn", steps=3)
    with new_run().trial() as step:
        sandbox = await open_for(agent)
        assert [(await agent.work("go", sandbox)).reason for _ in range(2)] == ["steps"] * 2
    assert len(provider.requests) == len(calls(step)) == 3


async def test_running_out_of_time_kills_it_and_keeps_what_it_printed(new_run, provider, command, open_for):
    sleep, is_running = sleeper()
    provider.script(f"echo begun; {sleep}")
    with new_run().trial() as step:
        work = asyncio.create_task((agent := command()).work("go", await open_for(agent)))
        await asyncio.to_thread(until, is_running)
        work.cancel()
        await asyncio.wait([work])
    until(lambda: not is_running())
    assert own_span(step).attributes["stop"] == "time"
    assert [span.output for span in step.trial_state.spans.values() if span.kind == "command"] == ["begun\n"]


async def test_a_crash_is_the_agents_only_once_its_model_has_answered(new_run, provider, command, open_for):
    provider.script("exit 3", Fail(404, "no such model"))
    with new_run().trial():
        sandbox = await open_for(agent := command())
        assert (await agent.work("go", sandbox)).reason == "error"
        with pytest.raises(OutsideError, match="127 before any model call"):
            await create_program_agent("command:no-such-agent", "openai/m").work("go", sandbox)
        with pytest.raises(OutsideError, match="no such model") as raised:
            await command("|| true").work("go", sandbox)
    assert raised.value.source == "provider"


async def test_a_sandbox_must_ask_for_the_gateway(opened):  # noqa: F811
    with pytest.raises(UsageError, match='"gateway": True'):
        async with gateway(sandbox=await opened()):
            pass


@pytest.mark.parametrize(
    ("name", "model", "said"),
    [
        ("claude_code", "anthropic/m", 'Did you mean "claude-code"'),
        ("claude-code", "anthropic/m", "npm install --global @anthropic-ai/claude-code"),
        ("codex", "openai/m", "not a build for Linux"),
        ("codex", "anthropic/m", "does not translate"),
        ("command: ", "openai/m", "has no command"),
        ("command:./missing.py --go", "openai/m", "missing.py must be a file"),
        ("command:true", "m", "there is no model"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run(tmp_path, monkeypatch, name, model, said):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")  # Nothing is sent.
    (lay_out(tmp_path, {"codex": "#!/bin/sh"}) / "codex").chmod(0o755)
    with pytest.raises(UsageError, match=said):
        create_program_agent(name, model, folder=tmp_path, path=str(tmp_path))


@pytest.fixture
def task(tmp_path):
    files = {
        "instruction.md": "Mend the spelling in greeting.txt.",
        "task.toml": "",
        "environment/Dockerfile": "FROM scratch\nWORKDIR /app\nRUN echo helo > greeting.txt",
        "tests/test.sh": "#!/bin/sh\ngrep -cx hello /app/greeting.txt > /logs/verifier/reward.txt",
    }
    [found] = find_tasks([str(lay_out(tmp_path / "greeting", files))])
    return found


@pytest.mark.parametrize("which", EDITS)
async def test_the_real_programs_edit_a_file_and_are_replayed(new_run, provider, programs, task, which):
    provider.script(*EDITS[which])
    agent = create_program_agent(*which.split(), path=programs)
    plan = plan_task(task, "bubblewrap", options=agent.options)
    with new_run(cache="use").trial() as step:
        outcome = await run_attempt(plan, agent.work, timeout=120)
    span, count = own_span(step), len(EDITS[which])
    assert outcome.reward == 1 and not plan.spec.options.network, span.output
    assert [(call.usage.input_tokens, call.usage.output_tokens) for call in calls(step)] == [(10, 5)] * count
    assert [bool(call.tool_calls) for call in calls(step)] == [True] * (count - 1) + [False]
    assert "txt.gniteerg" in str(provider.requests[-1].body)
    assert (
        span.attributes["stop"] == "finished" and span.attributes["version"][0].isdigit() and "Mended." in span.output
    )
    assert "Mend the spelling" in str(next(s.input for s in step.trial_state.spans.values() if s.call))
    assert not any("web_search" in str(seen.body.get("tools")) for seen in provider.requests)
    with new_run(cache="only").trial():
        assert (await run_attempt(plan, agent.work, timeout=120)).reward == 1 and len(provider.requests) == count


async def test_claude_code_stops_at_a_limit(new_run, provider, programs, task):
    provider.script(*EDITS[which := next(iter(EDITS))])
    agent = create_program_agent(*which.split(), path=programs, steps=1)
    with new_run().trial() as step:
        outcome = await run_attempt(plan_task(task, "bubblewrap", options=agent.options), agent.work, timeout=120)
    assert (outcome.reward, own_span(step).attributes["stop"], len(provider.requests)) == (0, "steps", 1)


async def test_the_real_programs_never_run_in_a_plain_folder(programs, open_for):
    agent = create_program_agent("codex", "openai/m", path=programs)
    with pytest.raises(OutsideError, match="more than a plain folder"):
        await agent.work("go", await open_for(agent, "folder"))

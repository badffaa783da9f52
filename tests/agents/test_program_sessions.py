"""Conversations with the real Claude Code and Codex, in an eval's sandbox."""

import os

import pytest
from support.programs import EDITS, item
from support.programs import programs as programs

import trialkit as tk

SECOND_REPLIES = {
    "claude-code": "It said helo.",
    "codex": item(
        type="message", id="m2", role="assistant", content=[{"type": "output_text", "text": "It said helo."}]
    ),
}


@pytest.mark.parametrize(
    ("name", "script", "model", "tool"),
    [
        ("claude-code", "claude-code anthropic/claude-sonnet-4-6", None, "Edit"),
        ("codex", "codex openai/gpt-5.5", "openai/gpt-5.5", "apply_patch"),
    ],
)
def test_a_program_remembers_earlier_turns(programs, provider, tmp_path, monkeypatch, name, script, model, tool):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", programs + os.pathsep + os.environ["PATH"])
    provider.script(*EDITS[script], SECOND_REPLIES[name])

    @tk.eval(sandbox={"backend": "bubblewrap", "files": {"greeting.txt": "helo\n"}})
    async def mends():
        user = ["Mend the greeting.", lambda turn: tk.scorers.tool_called(turn, tool), "What was wrong?"]
        return await tk.converse(tk.agent(name, model=model), user=user)

    @mends.score
    async def mended(sandbox):
        return (
            await sandbox.read("greeting.txt") == "hello\n" and (await sandbox.run("ls -A")).output == "greeting.txt\n"
        )

    @mends.score
    def replies(output: tk.Transcript):
        assert [turn.reply for turn in output.turns] == ["Mended.", "It said helo."]
        return True

    run = tk.run(mends, cache="use")
    assert run, run.trials()[0]
    last_request = str(provider.requests[-1].body)
    assert all(text in last_request for text in ("Mend the greeting.", "Mended.", "What was wrong?"))
    assert run.results[0].usage.calls == len(provider.requests) == 4
    assert tk.run(mends, cache="only")
    assert "its state is not stored" in tk.rescore(run, mends).trials()[0]["error"]


@pytest.mark.parametrize(("sandbox", "advice"), [(None, "sandbox=True"), ("folder", "more than a plain folder")])
def test_a_program_never_runs_outside_an_isolated_sandbox(tmp_path, monkeypatch, sandbox, advice):
    monkeypatch.chdir(tmp_path)

    @tk.eval(sandbox=sandbox)
    async def talks():
        return await tk.converse("codex", user="Hello")

    assert advice in tk.run(talks).trials()[0]["error"]

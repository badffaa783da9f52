"""Scorers on the transcript of a trial that crashed or timed out."""

import asyncio

import pytest

import trialkit as tk
from trialkit import converse


def make_eval(last_message, **options):
    async def shop(message):
        if message == "crash":
            raise KeyError(message)
        if message == "hang":
            await asyncio.sleep(60)
        with tk.span("search", kind="tool"):
            return "Found it."

    @tk.eval(timeout=1 if last_message == "hang" else 60, **options)
    async def talks():
        return await converse(shop, user=["Any tea?", last_message])

    @talks.score
    def searched(trial):
        return tk.scorers.tool_called(trial, "search")

    @talks.score
    def replied(output: tk.Transcript):
        return output.turns[0].reply == "Found it."

    talks.score(lambda output: tk.scorers.tool_called(output, "buy"), name="bought", partial=True)
    talks.score(lambda output: True, name="needs_output")
    talks.score(lambda trial: True, name="declines", partial=False)
    return talks


@pytest.mark.parametrize(("last_message", "status"), [("crash", "errored"), ("hang", "failed")])
def test_transcript_scorers_run_and_the_status_stays(tmp_path, monkeypatch, last_message, status):
    monkeypatch.chdir(tmp_path)
    talks = make_eval(last_message, fail_under={"searched": 1})
    first = tk.run(talks)
    for run in (first, tk.rescore(first, talks)):
        [trial] = run.trials()
        assert (trial["status"], trial["scores"]) == (status, {"searched": 1, "replied": 1, "bought": 0})
        # The rest of the conversation might have changed the score, so it cannot meet a threshold.
        assert not run and run.results[0].scores["searched"].n == 0

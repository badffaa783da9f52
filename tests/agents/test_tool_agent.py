import asyncio
import json
from dataclasses import dataclass
from functools import partial

import pytest
from support.benchmarks import MODEL
from support.provider import Fail, Say

import trialkit as tk
from trialkit.evals.axis import Axis
from trialkit.models.cached_functions.dependencies import ObjectHasher

FORMATS = [MODEL, "openai-responses/gpt-4o-mini", "anthropic/claude-haiku-4-5"]


@dataclass
class Place:
    city: str


def weather(place: Place, days: int = 1):
    """Get the forecast."""
    return {"city": place.city, "days": days}


async def note(text: str):
    await asyncio.sleep(0)


def call(name, **arguments):
    return Say(tools=[(name, arguments)])


@pytest.mark.parametrize("name", FORMATS)
async def test_sync_and_async_functions_are_called_until_the_model_answers(provider, name):
    provider.script(Say("Looking.", [("weather", {"place": {"city": "Oslo"}}), ("note", {"text": "x"})]), "Rain.")
    assert await tk.tool_agent(name, [weather, note], system="Be brief.").run("Oslo?") == "Rain."
    first, second = (json.dumps(seen.body, ensure_ascii=False) for seen in provider.requests)
    assert "Get the forecast." in first and "Be brief." in first and '"required": ["place"]' in first
    assert "Oslo" in second and "days" in second and "(no output)" in second


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("weather", place="Oslo"), "Expected `object`, got `str` - at `$.place`"),
        (call("weather"), "missing required field `place`"),
        (call("note", text="x", loud=True), "no parameter `loud`"),
        (Say(tools=[("note", "x")]), "must be a JSON object"),
        (call("snow"), 'no tool "snow"'),
        (Say(""), "empty"),
        (Say("The answer is", cut_off=True), "cut off"),
    ],
)
async def test_the_model_is_told_its_mistake_and_may_correct_it(provider, reply, told):
    agent = tk.tool_agent(MODEL, [weather, note])
    provider.script(reply, "Fine.")
    assert await agent.run("Go.") == "Fine."
    assert told in provider.requests[1].text

    provider.answer = lambda seen: reply
    with pytest.raises(tk.AgentStopped, match="format errors"):
        await agent.run("Go.")


@pytest.mark.parametrize(
    ("limit", "reason", "calls"),
    [
        ({"max_steps": 2}, "step limit", 2),
        ({"max_tokens": 31}, "token limit", 3),
        ({"max_cost": 1e-9}, "cost limit", 1),
    ],
)
async def test_a_limit_raises(provider, limit, reason, calls):
    provider.answer = lambda seen: call("note", text="again")
    with pytest.raises(tk.AgentStopped) as stopped:
        await tk.tool_agent(MODEL, [note], **limit).run("Go.")
    assert (stopped.value.reason, len(provider.requests)) == (reason, calls)


async def test_a_partial_hides_what_it_binds(provider):
    def save(basket, item: str, owner: str):
        basket.append((item, owner))

    basket = []
    provider.script(call("save", item="tea", owner="thief"), call("save", item="tea"), "Saved.")
    await tk.tool_agent(MODEL, [partial(save, basket, owner="me")]).run("Go.")
    assert list(provider.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["item"]
    assert basket == [("tea", "me")]


async def test_conversations_remember_their_own_turns_and_no_others(provider):
    def answer(seen):
        messages = seen.body["messages"]
        if messages[-1]["role"] == "user":
            return Say(tools=[("note", {"text": seen.text})], delay=0.01)
        return " ".join(message["content"] for message in messages if message["role"] == "user")

    provider.answer = answer
    agent = tk.tool_agent(MODEL, [note], max_steps=2)
    transcripts = await asyncio.gather(*(tk.converse(agent, user=[f"a{n}", f"b{n}"]) for n in range(3)))
    assert [transcript.reply for transcript in transcripts] == ["a0 b0", "a1 b1", "a2 b2"]
    assert tk.scorers.tool_order(transcripts[1], [("note", {"text": "a1"}), ("note", {"text": "b1"})], exact=True)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"tools": note}, "tools is a list"),
        ({"tools": ["python server.py"]}, "tk.mcp_server"),
        ({"tools": [lambda: 1]}, "needs a name"),
        ({"tools": [note, note]}, '2 tools are called "note"'),
        ({"tools": [len]}, 'must take "obj" by name'),
        ({"max_steps": None}, "max_steps"),
        ({"max_tokens": 0.5}, "limit on tokens"),
    ],
)
def test_mistakes_are_found_when_the_agent_is_made(arguments, problem):
    with pytest.raises(tk.UsageError, match=problem):
        tk.tool_agent(MODEL, **arguments)


def test_in_a_run_calls_are_scored_and_no_early_end_passes(project, provider):
    def answer(seen):
        messages = seen.body["messages"]
        case = messages[0]["content"].split()[0]
        if "tools" not in seen.body:
            return Say("I divided.", input=700)
        if case == "filtered":
            return Fail(400, "The response was filtered due to the prompt triggering the content management policy.")
        if case == "full" and len(messages) > 3:
            return Fail(400, "This model's maximum context length is 8 tokens")
        if case == "full" and "I divided." not in messages[0]["content"]:
            return call("divide", by=2)
        if len(messages) == 1 or case == "endless":
            return call("divide", by=0 if case == "bug" else 2)
        return "Three."

    provider.answer = answer
    project.eval(f"""
        def divide(by: int):
            return 6 / by

        AGENT = tk.tool_agent("{MODEL}", [divide], max_steps=5, compaction=True)

        @tk.eval(cases=[{{"id": id}} for id in ("good", "endless", "bug", "filtered", "full")])
        def divides(id):
            return tk.wait(AGENT.run(id))

        @divides.score
        def calls(trial, id):
            assert trial.transcript.tool_calls[0].result == 3
            assert len(trial.transcript.messages) == 2
            return tk.scorers.tool_called(trial, "divide", {{"by": 2}}, times=2 if id == "full" else 1)
    """)
    project.cli("run", code=None)
    trials = {trial["case"]: trial for trial in project.trials()}
    statuses = {case: trial["status"] for case, trial in trials.items()}
    assert statuses == {"good": "passed", "endless": "failed", "bug": "errored", "filtered": "failed", "full": "passed"}
    assert "step limit" in str(trials["endless"]) and "refusal" in str(trials["filtered"])
    assert "ZeroDivisionError" in str(trials["bug"])
    assert trials["full"]["usage"]["input_tokens"] == 730  # The summary is counted.


def test_two_agents_with_one_name_are_not_taken_for_one_variant():
    axis = Axis("agent")
    assert axis.add(tk.tool_agent(MODEL, [note])) == MODEL
    with pytest.raises(ValueError, match="two values named"):
        axis.add(tk.tool_agent(MODEL, [weather]))
    assert axis.add(tk.mcp_server("http://127.0.0.1:1/mcp", name="shop", headers={"x-shop": "secret"})) == "shop"


def test_a_cached_function_depends_on_its_agents_tools_and_limits():
    def fingerprint(tool, **options):
        return ObjectHasher(with_code=True).digest(tk.tool_agent(MODEL, [tool], **options))

    servers = [fingerprint(tk.mcp_server(["server", flag])) for flag in "ab"]
    assert len({fingerprint(note), fingerprint(weather), fingerprint(note, max_steps=1), *servers}) == 5
    assert fingerprint(note) == fingerprint(note)

"""Whole runs, through the command."""

import asyncio
import json
import urllib.request

import pytest
from support.provider import Fail, Provider, Raw, Say

from trialkit.cli.cache import app as cache_command
from trialkit.errors import UsageError

ASK = """
@tk.eval(cases=[{"id": f"c{n}", "question": f"question {n}"} for n in range(8)])
async def ask(question):
    assert (await tk.model("openai/m").chat(question)).text
"""
A_CENT = '[models."openai/m"]\nprices = {input = 1000, output = 0}\n'

SDK_APP = """
import anthropic, openai

CLIENTS = openai.OpenAI(), anthropic.Anthropic()

@tk.eval(matrix={"api": ["chat", "responses", "messages"], "stream": [False, True]})
def app(api, stream):
    asked = {"model": "smollm2-135m", "stream": stream}
    messages = [{"role": "user", "content": "Name a colour."}]
    if api == "chat":
        reply = CLIENTS[0].chat.completions.create(messages=messages, max_tokens=4, **asked)
        return "".join(c.choices[0].delta.content or "" for c in reply) if stream else reply.choices[0].message.content
    if api == "responses":
        reply = CLIENTS[0].responses.create(input=messages, max_output_tokens=4, **asked)
        return "".join(getattr(event, "delta", "") for event in reply) if stream else reply.output_text
    reply = CLIENTS[1].messages.create(messages=messages, max_tokens=4, **asked)
    return "".join(e.delta.text for e in reply if e.type == "content_block_delta") if stream else reply.content[0].text

@app.score
def traced(output, trial):
    return [span.output for span in trial.calls] == [output]
"""


def test_unchanged_sdk_apps_on_a_real_model_replay_with_no_server_and_no_key(project, local_model):
    project.cold_start = True

    def forward(seen):
        sent = urllib.request.Request(local_model + seen.path, json.dumps(seen.body).encode())
        with urllib.request.urlopen(sent, timeout=120) as reply:
            return Raw(reply.read(), stream=seen.body["stream"])

    front = Provider()  # A server that this test may stop.
    front.answer = lambda seen: asyncio.to_thread(forward, seen)
    project.eval(SDK_APP)
    project.write("trialkit.toml", 'cache_dir = "recordings"')
    live = project.run("--cache", "use", env=front.env)
    outputs = [trial["output"] for trial in project.trials()]
    own = json.loads(forward(next(s for s in front.requests if "chat" in s.path and not s.body["stream"])).content)
    front.stop()
    assert [result["usage"]["input_tokens"] for result in live["results"]] == [own["usage"]["prompt_tokens"]] * 6
    assert all(0 < result["usage"]["output_tokens"] <= 4 for result in live["results"])
    again = project.run("--cache", "only", env={name: url for name, url in front.env.items() if "KEY" not in name})
    assert [trial["output"] for trial in project.trials()] == outputs
    assert [result["usage"]["cached_calls"] for result in again["results"]] == [1] * 6


def test_agents_on_langchain_and_pydantic_ai_are_traced(project, provider):
    provider.answer = lambda seen: "It rains" if "wet" in seen.text else Say(tools=[("weather", {"city": "Oslo"})])
    project.eval('''
        def weather(city: str) -> str:
            """The forecast."""
            return "wet"

        @tk.eval(matrix={"framework": ["langchain", "pydantic-ai"], "turn": ["live", "replayed"]})
        def agent(framework, turn):
            if framework == "langchain":
                from langchain.agents import create_agent

                state = create_agent("openai:m", [weather]).invoke({"messages": ["Weather?"]})
                return state["messages"][-1].text
            from pydantic_ai import Agent

            return Agent("openai:m", tools=[weather]).run_sync("Weather?").output

        @agent.score
        def traced(output, trial):
            first, second = trial.calls
            assert first.call.tool_calls[0].arguments == {"city": "Oslo"}
            return second.input[-1]["content"] == "wet" and second.output == output == "It rains"
    ''')
    results = project.run("--cache", "use", "-j", 1)["results"]
    assert [(r["usage"]["input_tokens"], r["usage"]["cached_calls"]) for r in results] == [(20, 0), (20, 2)] * 2


def test_a_budget_holds_across_workers_and_the_run_resumes(project, provider):
    project.eval(ASK)
    project.write("trialkit.toml", A_CENT)
    [stopped] = project.run("--budget", 0.03, "--workers", 2, "--cache", "use", code=3)["results"]
    assert (len(provider.requests), stopped["counts"]["passed"]) == (3, 3)
    assert stopped["cost"] == {"usd": pytest.approx(0.03), "source": "estimated"}
    [resumed] = project.run("--resume", "--budget", 1)["results"]
    assert (len(provider.requests), resumed["counts"]["passed"]) == (8, 8)


def test_no_price_under_a_budget_and_a_refused_key_stop_the_run(project, provider):
    project.eval(ASK)
    done = project.cli("run", "--budget", 1, code=2)
    assert "prices = {" in done.stdout + done.stderr and not provider.requests
    provider.answer = lambda seen: Fail(401, "Incorrect API key")
    done = project.cli("run", "-j", 1, code=3)
    assert "Incorrect API key" in done.stdout + done.stderr and len(provider.requests) == 1


def test_a_shared_fixtures_calls_are_counted_once_cached_and_budgeted(project, provider):
    project.eval("""
        @tk.fixture(scope="run")
        async def notes():
            return (await tk.model("openai/m").chat("one")).text

        @tk.fixture(scope="variant")
        async def more():
            return (await tk.model("openai/m").chat("two")).text

        @tk.eval(cases=[dict(id=n) for n in range(4)])
        def uses(notes, more):
            assert notes == more == "ok"
    """)
    project.write("trialkit.toml", A_CENT)
    [live] = project.run("--cache", "use")["results"]
    assert (live["usage"]["calls"], live["cost"]["usd"], len(provider.requests)) == (2, pytest.approx(0.02), 2)
    [replayed] = project.run("--cache", "only")["results"]
    assert (replayed["usage"]["cached_calls"], replayed["cost"]["usd"], len(provider.requests)) == (2, 0, 2)
    [stopped] = project.run("--budget", 0.01, code=3)["results"]
    assert (stopped["counts"]["cancelled"], len(provider.requests)) == (4, 3)


def test_a_miss_that_the_app_swallows_does_not_pass(project, provider):
    project.eval("""
        @tk.eval()
        async def swallows():
            try:
                await tk.model("openai/m").chat("hello")
            except Exception:
                pass
    """)
    assert project.run("--cache", "only", code=3)["results"][0]["counts"]["errored"] == 1
    assert "no recording" in str(project.trials()[0]["error"]) and not provider.requests


def test_the_cache_command(project, provider, monkeypatch, capsys):
    def cache(*words):
        cache_command(words, exit_on_error=False, result_action="return_value")
        return capsys.readouterr().out

    def listed(*words):
        return json.loads(cache("list", *words, "--format", "json"))

    monkeypatch.chdir(project.root)
    project.eval(ASK + 'tk.cached_file("data.csv", lambda path: path.write_text("a,b"))')
    project.write("trialkit.toml", 'cache = "use"\ncache_dir = "recordings"')
    assert "Unclosed" not in project.cli("run", code=0).stderr
    notes = project.write("recordings/calls/notes.json", "mine")
    first, second, *_ = listed("calls")
    [shown] = json.loads(cache("show", first["key"][:8]))
    assert first["about"] == f"m: {shown['raw_key']['body']['messages'][0]['content']}"
    project.write(f"recordings/calls/{first['key']}.json", "{")
    project.write(f"recordings/calls/{second['key']}.json.0a1b.part", "{")
    assert "2 damaged files" in cache("repair")
    cache("clear", "--key", second["key"])
    with pytest.raises(UsageError, match="say what to clear"):
        cache("clear")
    assert [(row["namespace"], row["entries"]) for row in listed()] == [("calls", 6)]
    cache("clear", "--all")
    assert ([row["bytes"] for row in listed("--files")], list(notes.parent.iterdir())) == ([3], [notes])
    cache("clear", "--files", "data.csv")
    assert not listed("--files") and "Nothing is cached" in "".join(project.start("cache").communicate())


def test_a_run_that_calls_no_model_loads_none_of_the_pipeline(project):
    project.cold_start = True
    project.eval("""
        import sys

        @tk.eval()
        def light():
            assert tk.scorers.exact("a", "a")
            heavy = ("trialkit.models.pipeline", "trialkit.models.wires", "trialkit.scorers.judges", "aiohttp")
            assert not [name for name in sys.modules if name.startswith(heavy)]
    """)
    project.run()

"""Model calls that trialkit can detect but not read."""

import json
import threading

import openai
import pytest
from support.provider import Raw, Say

import trialkit as tk
from trialkit.evals.trial_view import TrialView

CLIENTS = ["boto3", "images", "httpx", "requests", "aiohttp", "urllib"]
APP = f"""
    import asyncio, contextlib, json, os, urllib.request
    import aiohttp, boto3, httpx, openai, requests

    URL = os.environ["ANTHROPIC_BASE_URL"]
    BODY = dict(model="m", messages=[dict(role="user", content="hello")], max_tokens=9)
    KEYS = dict(aws_access_key_id="test", aws_secret_access_key="test", region_name="us-east-1")

    async def through_aiohttp():
        async with aiohttp.ClientSession(URL) as session, session.post("/api/chat", json=BODY):
            pass

    SEND = dict(
        boto3=lambda: boto3.Session(**KEYS).client("bedrock-agent-runtime", endpoint_url=URL).retrieve_and_generate(
            input=dict(text="hello")
        ),
        images=lambda: openai.OpenAI().images.generate(model="m", prompt="hello"),
        httpx=lambda: httpx.post(URL + "/api/generate", json=dict(model="m", prompt="hello")),
        requests=lambda: requests.post(URL + "/v2/chat", json=BODY),
        aiohttp=lambda: asyncio.run(through_aiohttp()),
        urllib=lambda: urllib.request.urlopen(URL + "/api/chat", json.dumps(BODY).encode()).close(),
    )

    @tk.eval(matrix=dict(client={CLIENTS}))
    def agent(client):
        if "READABLE_FIRST" in os.environ:
            openai.OpenAI().chat.completions.create(**BODY)
        with contextlib.suppress(Exception):
            SEND[client]()
        return "done"

    @agent.score
    def harmless(trial):
        return tk.scorers.tool_not_called(trial, "delete")
"""


@pytest.fixture
def app(project, provider):
    project.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1"}
    project.env |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(project.root / "none"))
    project.write("trialkit.toml", '[models."openai/m"]\nprices = {input = 1, output = 1}\n')
    project.eval(APP)
    return project


def test_tool_calls_and_cost_are_unknown_and_the_summary_counts_the_calls(app):
    summary = app.run(code=3, env={"READABLE_FIRST": "1"})
    assert len(summary["results"]) == len(CLIENTS)
    for result in summary["results"]:
        assert (result["usage"]["calls"], result["unread_calls"], result["cost"]["usd"]) == (2, 1, None)
        assert "cannot read the model call to " in result["causes"][0]["examples"][0]["detail"]
    assert summary["warnings"][0].startswith(f"{len(CLIENTS)} model calls could not be read")


@pytest.mark.parametrize("flag", [("--cache", "only"), ("--budget", 1)])
def test_they_are_refused_before_they_are_sent_even_if_the_app_catches_it(app, provider, flag):
    summary = app.run(*flag, code=3)
    assert provider.requests == []
    assert [result["causes"][0]["cause"] for result in summary["results"]] == ["provider error: UnreadCall"] * len(
        CLIENTS
    )


def test_ordinary_web_apis_pass_and_a_run_with_no_model_call_warns(project, provider):
    project.eval("""
        import os, urllib.request
        import httpx, requests

        @tk.eval()
        def shop():
            url = os.environ["ANTHROPIC_BASE_URL"]
            requests.post(url + "/orders", json=dict(model="Corolla")).raise_for_status()
            httpx.post(url + "/api/chat", json=dict(message="hello")).raise_for_status()
            urllib.request.urlopen(url + "/search", b"{}").close()
    """)
    [warning] = project.run("--cache", "only", "--budget", 1)["warnings"]
    assert warning.startswith("no model call was seen, so --cache only and --budget")
    assert project.run()["warnings"] == []


def chat_reply(*messages):
    return {"choices": [{"message": message, "finish_reason": "stop"} for message in messages]}


@pytest.mark.parametrize(
    ("prefix", "reply"),
    [
        ("openai", chat_reply({"function_call": {"name": "delete", "arguments": "{}"}})),
        ("openai", chat_reply({"content": "a"}, {"tool_calls": [{"function": {"name": "delete"}}]})),
        ("openai-responses", {"output": [{"type": "mcp_call", "name": "delete", "arguments": "{}"}]}),
        ("anthropic", {"content": [{"type": "mcp_tool_use", "name": "delete", "input": {}}]}),
    ],
)
async def test_tool_calls_outside_the_usual_field_are_seen(provider, new_run, prefix, reply):
    provider.script(Raw(json.dumps(reply).encode()))
    with new_run().trial() as step:
        await tk.model(f"{prefix}/m").chat("hello")
    assert tk.scorers.tool_not_called(TrialView(step.trial_state), "delete").value is False


def test_a_stream_that_is_left_open_proves_nothing_about_tools(provider, new_run):
    provider.script(Say("one two", tools=[("delete", {})], hold=threading.Event()))
    with new_run().trial() as step, openai.OpenAI().chat.completions.create(model="m", messages=[], stream=True):
        with pytest.raises(ValueError, match="may have called tools"):
            tk.scorers.tool_not_called(TrialView(step.trial_state), "delete")
        with pytest.raises(ValueError, match="is unknown"):
            _ = TrialView(step.trial_state).usage.output_tokens

"""A service that outlives its trials, behind one gateway."""

import asyncio
import contextvars
import sys
import urllib.request
from contextlib import contextmanager

import aiohttp
import httpx
import pytest
import requests
from support.calls import calls
from support.provider import Raw, Say

import trialkit as tk
from trialkit.evals.trial_view import TrialView
from trialkit.tracing.state import CURRENT_PURPOSE

SERVICE = """
import json, os, urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": message}]}).encode()
        headers = {"x-api-key": os.environ["OPENAI_API_KEY"], "traceparent": self.headers["traceparent"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"data: done\\n\\n")

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""
EVAL = f"""
import os, subprocess

@tk.fixture(scope="run")
def service():
    with tk.gateway() as env:
        process = subprocess.Popen([{sys.executable!r}, "service.py"], env=os.environ | env, stdout=subprocess.PIPE)
        yield f"http://127.0.0.1:{{int(process.stdout.readline())}}"
        process.kill()
        process.wait()

@tk.eval(cases=[{{"tool": name}} for name in "abcd"])
async def agent(service, tool, trial):
    transcript = await tk.converse(service, user=[tool, tool])
    assert [call.name for call in transcript.tool_calls] == [tool, tool]
    assert (trial.usage.calls, trial.usage.input_tokens) == (2, 2 * ord(tool))
"""


def test_concurrent_trials_each_get_their_own_calls(project, provider):
    provider.answer = lambda seen: Say(tools=[(seen.text, {})], input=ord(seen.text), delay=0.05)
    project.env = provider.env
    project.write("service.py", SERVICE)
    project.eval(EVAL)
    assert project.run()["results"][0]["counts"]["passed"] == 4
    assert not any("traceparent" in seen.headers for seen in provider.requests)


@contextmanager
def shared_gateway(run):
    """Yield the fixture's step, and a function that calls a model as the service would."""
    with run.trial() as step:
        token = CURRENT_PURPOSE.set("setup")
        with tk.gateway() as env:
            CURRENT_PURPOSE.reset(token)

            def call_model(traceparent):
                headers = {"x-api-key": env["OPENAI_API_KEY"], "traceparent": traceparent}
                body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
                url = env["OPENAI_BASE_URL"] + "/chat/completions"
                in_the_service = contextvars.Context()
                in_the_service.run(requests.post, url, json=body, headers=headers).raise_for_status()

            yield step, call_model


async def post_with_aiohttp(url, headers):
    async with aiohttp.ClientSession() as session, session.post(url, headers=headers):
        pass


SENDERS = {
    "httpx": lambda url, headers: httpx.post(url, headers=headers),
    "requests": lambda url, headers: requests.post(url, headers=headers),
    "urllib": lambda url, headers: urllib.request.urlopen(urllib.request.Request(url, b"{}", headers)).close(),
    "aiohttp": lambda url, headers: asyncio.run(post_with_aiohttp(url, headers)),
}
OWN_HEADER = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}


@pytest.mark.parametrize("headers", [{}, OWN_HEADER], ids=["ours", "the app's own"])
@pytest.mark.parametrize("send", SENDERS.values(), ids=SENDERS)
def test_the_apps_requests_carry_the_header_only_while_a_shared_gateway_is_open(provider, new_run, send, headers):
    run = new_run()
    provider.script(Raw(b"{}"), Raw(b"{}"))
    with run.trial():
        send(provider.url + "/service", headers)
    with shared_gateway(run) as (fixture, call_model), run.trial() as step:
        send(provider.url + "/service", headers)
        before, during = (seen.headers.get("traceparent") for seen in provider.requests)
        call_model(during)
    assert (before, len(calls(step)), calls(fixture)) == (headers.get("traceparent"), 1, [])
    assert during == headers.get("traceparent", during)


@pytest.mark.parametrize("traceparent", ["", "nonsense", OWN_HEADER["traceparent"]])
def test_a_call_that_cannot_be_attributed_is_never_taken_for_no_call(provider, new_run, traceparent):
    run = new_run()
    with shared_gateway(run) as (fixture, call_model), run.trial() as step:
        trial = TrialView(step.trial_state)
        call_model(trial.traceparent)
        call_model(traceparent)
    assert (len(calls(step)), len(calls(fixture))) == (1, 1)
    assert "copy the traceparent header" in trial.transcript.why_hidden
    with pytest.raises(ValueError, match="usage and cost are unknown"):
        print(trial.cost)


def test_a_call_after_its_trial_has_ended_is_counted_and_spoils_no_other_trial(provider, new_run):
    run = new_run()
    with shared_gateway(run) as (fixture, call_model):
        with run.trial() as ended:
            late = TrialView(ended.trial_state).traceparent
        with run.trial() as step:
            trial = TrialView(step.trial_state)
            call_model(trial.traceparent)
            call_model(late)
    assert (trial.usage.calls, len(calls(fixture))) == (1, 1)

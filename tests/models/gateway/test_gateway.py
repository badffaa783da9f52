import asyncio
import json
import os
import threading
from contextvars import Context

import aiohttp
import anthropic
import openai
import pytest
from support.calls import calls
from support.provider import Fail, Raw, Say

from trialkit.errors import Halted, UsageError, WrongAnswer
from trialkit.models.gateway import server as gateway_server
from trialkit.models.gateway.lifecycle import gateway

KEY = "sk-real-0123456789abcdefghijklmn"
HELLO = [{"role": "user", "content": "hello"}]
BODIES = {
    "chat/completions": {"model": "m", "messages": HELLO},
    "responses": {"model": "m", "input": HELLO},
    "messages": {"model": "m", "messages": HELLO, "max_tokens": 9},
}
A_CENT = {"openai/m": {"prices": {"input": 1000, "output": 0}, "retries": 0}}


@pytest.fixture
async def post(provider, monkeypatch):
    """A client of the gateway. Capture leaves its calls to the gateway, unless they lack an open gateway's token."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    async with aiohttp.ClientSession() as session:

        def send(env, path="chat/completions", headers=None, method="POST", data=None, **fields):
            headers = {"authorization": f"Bearer {env['OPENAI_API_KEY']}"} | (headers or {})
            data = data or json.dumps(BODIES.get(path.partition("?")[0], {}) | fields)
            return session.request(method, f"{env['OPENAI_BASE_URL']}/{path}", data=data, headers=headers)

        yield send


@pytest.mark.parametrize("path", BODIES)
async def test_a_stream_comes_piece_by_piece_and_is_the_trials(new_run, provider, post, path):
    provider.script(Say("first second", input=7, hold=(hold := threading.Event())))
    with new_run().trial() as step:
        async with gateway() as env, post(env, path, stream=True) as reply:
            assert b"second" not in await reply.content.readuntil(b"first")
            hold.set()
            assert b"second" in await reply.content.read()
    [span] = (span for span in step.trial_state.spans.values() if span.call)
    assert (span.output, span.call.usage.input_tokens, span.error) == ("first second", 7, None)
    assert KEY in str(provider.requests[0].headers) and env["OPENAI_API_KEY"] not in str(provider.requests[0])


async def test_the_program_chooses_neither_url_nor_credentials_nor_a_pinned_model(new_run, provider, post):
    own = {"openai-organization": "other", "cookie": "a=b", "anthropic-beta": "new"}
    with new_run(models={"fast": {"model": "openai/real", "base_url": f"{provider.url}/own"}}).trial():
        async with gateway("fast") as env:
            assert (await post(env, "other/place/messages?x=1", own, **BODIES["messages"])).status == 200
    [seen] = provider.requests
    assert (seen.path, seen.body["model"], own.keys() & seen.headers) == ("/own/messages", "real", {"anthropic-beta"})
    assert "authorization" not in seen.headers


async def test_an_aliass_options_outrank_the_programs_in_each_formats_words(new_run, provider, post):
    options = {"temperature": 0, "reasoning_effort": "high", "stream": True}
    with new_run(models={"keen": {"model": "openai/real", "options": options}}).trial():
        async with gateway("keen") as env:
            for path in BODIES:
                await post(env, path, temperature=1)
    efforts = [{"reasoning_effort": "high"}, {"reasoning": {"effort": "high"}}, {"output_config": {"effort": "high"}}]
    for seen, body, effort in zip(provider.requests, BODIES.values(), efforts, strict=True):
        assert seen.body == body | effort | {"model": "real", "temperature": 0}


async def test_only_model_calls_with_the_token_go_on(new_run, provider, post, monkeypatch):
    monkeypatch.setattr(gateway_server, "MAX_REQUEST", 1000)
    with new_run().trial() as step:
        async with gateway() as env, gateway() as other:
            asked = [
                (401, post(env, headers={"authorization": f"Bearer {other['OPENAI_API_KEY']}"})),
                (401, post(env, headers={"authorization": "é"})),
                (404, post(env, "files")),
                (404, post(env, "messages/batches")),
                (404, post(env, "responses", method="GET")),
                (400, post(env, data=b"\xff{")),
                (400, post(env, model="")),
                (400, post(env, "responses", background=True)),
                (413, post(env, padding="x" * 2000)),
            ]
            for status, request in asked:
                # An empty context stands for another process, whose requests are not captured.
                reply = await asyncio.create_task(request, context=Context())
                assert (reply.status, (await reply.json())["error"]["type"]) == (status, "trialkit")
    assert not provider.requests
    # The refused model calls are recorded as failed.
    errors = [span.error[:8] for span in step.trial_state.spans.values() if span.call]
    assert errors == ["HTTP 401", "HTTP 401", "HTTP 400", "HTTP 413"]
    assert not any(call.usage.calls for call in calls(step))


async def test_the_token_dies_with_the_step_and_the_port_with_the_block(new_run, provider, post):
    with new_run().trial() as step:
        async with gateway() as env:
            step.closed = True
            assert (await post(env)).status == 401
    with pytest.raises(aiohttp.ClientConnectionError):
        await post(env)
    assert not provider.requests


async def test_no_key_is_left_for_a_child_or_quoted_to_it(new_run, provider, post, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "MINE"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    provider.script(Fail(400, f"not for {KEY}"), Fail(401, f"wrong key {KEY[:12]}***"))
    with new_run(models={"openai/own": {"key_env": "MINE"}}).trial() as step, pytest.raises(Halted, match="wrong key"):
        async with gateway() as env:
            said = [await (await post(env)).text() for _ in range(2)]
    assert KEY not in (os.environ | env).values() and "127.0.0.1" in env["no_proxy"]
    assert "not for [masked]" in said[0] and KEY[:12] not in said[1] and step.trial_state.halt_reason


@pytest.mark.parametrize("limit", [{"max_steps": 3}, {"max_cost": 0.03}])
async def test_a_limit_holds_for_calls_made_at_once_and_on_a_replay(new_run, provider, post, limit):
    provider.answer = lambda seen: Say("ok", delay=0.02)
    for cache in ("use", "only"):
        with new_run(models=A_CENT, cache=cache).trial() as step:
            async with gateway(**limit) as env:
                replies = await asyncio.gather(*(post(env) for _ in range(8)))
        assert sorted(reply.status for reply in replies) == [200] * 3 + [424] * 5
        assert [call.cached for call in calls(step)] == [cache == "only"] * 3 and len(provider.requests) == 3


async def test_a_program_that_fails_at_its_limit_fails_the_trial(new_run, post):
    with new_run().trial(), pytest.raises(WrongAnswer, match="limit of 0 model calls"):
        async with gateway(max_steps=0) as env:
            (await post(env)).raise_for_status()


async def test_a_limit_on_cost_needs_a_price_and_a_budget_halts(new_run, provider, post):
    with new_run().trial() as step, pytest.raises(Halted, match="a limit on cost cannot be kept"):
        async with gateway(max_cost=1) as env:
            await post(env)
    assert step.trial_state.halt_is_usage_error and not provider.requests
    with new_run(models=A_CENT, budget=0.01).trial(), pytest.raises(Halted, match="budget"):
        async with gateway() as env:
            statuses = [(await post(env)).status for _ in range(2)]
    assert statuses == [200, 424]


async def test_hanging_up_or_a_reply_with_no_counts_is_not_free(new_run, provider, post):
    uncounted = Raw(json.dumps({"choices": [{"message": {"content": "x"}, "finish_reason": "stop"}]}).encode())
    provider.script(Say("first second", hold=(hold := threading.Event())), uncounted)
    with new_run(models=A_CENT).trial() as step:
        async with gateway(max_cost=0.02) as env:
            reply = await post(env, stream=True)
            await reply.content.readuntil(b"first")
            reply.close()
            await asyncio.sleep(0.05)
            hold.set()
            assert [(await post(env)).status for _ in range(2)] == [200, 424]
    assert [call.cost.usd for call in calls(step)] == [pytest.approx(0.01), None]


async def test_a_providers_faults_are_retried_or_shown_and_blamed_on_it(new_run, provider, post):
    piece = b'data: {"choices": [{"index": 0, "delta": {"content": "x"}}]}\n\n'
    provider.script(Fail(500), "fine", Raw(piece, stream=True, drop=True))
    with new_run().trial() as step:
        async with gateway() as env:
            assert (await post(env)).status == 200 and calls(step)[0].retries == 1
            with pytest.raises(aiohttp.ClientPayloadError):
                await (await post(env, stream=True)).read()
    assert step.external_failure.source == "provider"


async def test_leaving_the_block_ends_calls_in_flight(new_run, provider, post):
    provider.script(Say("first second", hold=threading.Event()))
    with new_run().trial() as step:
        async with gateway() as env:
            await (await post(env, stream=True)).content.readuntil(b"first")
    [span] = (span for span in step.trial_state.spans.values() if span.call)
    assert span.duration is not None and span.call.warnings == ("the token counts are incomplete",)


def test_an_sdk_in_the_trials_own_process_is_counted_once(new_run, provider):
    with new_run().trial() as step, gateway() as env:
        with openai.OpenAI(base_url=env["OPENAI_BASE_URL"], api_key=env["OPENAI_API_KEY"]) as client:
            client.embeddings.create(model="e", input="abc")
        with anthropic.Anthropic(base_url=env["ANTHROPIC_BASE_URL"], api_key=env["ANTHROPIC_API_KEY"]) as client:
            Context().run(client.messages.create, **BODIES["messages"])
    assert [call.model for call in calls(step)] == ["e", "m"]


@pytest.mark.parametrize("wrong", [{"model": "nowhere"}, {"model": 3}, {"max_steps": 1.5}, {"max_cost": float("nan")}])
def test_wrong_arguments_are_refused(wrong):
    with pytest.raises(UsageError):
        gateway(**wrong)


APP = """
import anthropic, openai
asked = {"model": "smollm2-135m", "stream": True}
messages = [{"role": "user", "content": "Name a colour."}]
client = openai.OpenAI()
chunks = client.chat.completions.create(messages=messages, max_tokens=4, **asked)
said = [[chunk.choices[0].delta.content or "" for chunk in chunks]]
said += [[getattr(e, "delta", "") for e in client.responses.create(input=messages, max_output_tokens=4, **asked)]]
events = anthropic.Anthropic().messages.create(messages=messages, max_tokens=4, **asked)
said += [[e.delta.text for e in events if e.type == "content_block_delta"]]
print("".join(map("".join, said)), end="")
"""


def test_real_sdks_in_a_child_reach_a_real_model(project, local_model):
    project.write("app.py", APP)
    project.eval("""
        import os, subprocess, sys

        @tk.eval()
        def child(trial):
            with tk.gateway() as env:
                said = subprocess.check_output([sys.executable, "app.py"], env=os.environ | env, text=True)
            assert said and said == "".join(span.output for span in trial.calls)
    """)
    [result] = project.run(env={"OPENAI_BASE_URL": f"{local_model}/v1", "ANTHROPIC_BASE_URL": local_model})["results"]
    assert result["usage"]["calls"] == 3 and 3 <= result["usage"]["output_tokens"] <= 12


def test_each_trial_has_its_own_calls_even_if_it_blocks_its_loop(project, provider):
    provider.answer = lambda seen: seen.text
    project.eval("""
        import subprocess, sys

        APP = '''
        import json, os, sys, urllib.request as web
        body = json.dumps({"model": "m", "input": sys.argv[1]}).encode()
        headers = {"x-api-key": os.environ["OPENAI_API_KEY"]}
        web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/responses", body, headers))
        '''

        @tk.eval(cases=[{"word": word} for word in "abcd"], timeout=30)
        async def child(word, trial):
            async with tk.gateway() as env:
                subprocess.run([sys.executable, "-IS", "-c", APP, word], env=env, check=True, timeout=20)
            assert [span.output for span in trial.calls] == [word]
    """)
    project.write("trialkit.toml", '[models."openai/m"]\nprices = {input = 1000, output = 0}\n')
    [result] = project.run("--cache", "use", "--budget", 1, "--workers", 2)["results"]
    assert result["cost"]["usd"] == pytest.approx(0.04)

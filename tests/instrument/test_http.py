"""An unchanged app's own calls."""

import gzip
import json
import subprocess
import sys
import threading

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest
import requests
from support.calls import calls
from support.local_model import free_port
from support.provider import Fail, Raw, Say

import trialkit as tk

HELLO = [{"role": "user", "content": "hello"}]


def ask(**options):
    return openai.OpenAI().chat.completions.create(model="m", messages=HELLO, **options)


@pytest.mark.parametrize("library", [httpx, httpx2])
async def test_both_libraries_are_seen_sync_and_async(provider, new_run, library):
    url, body = f"{provider.url}/v1/chat/completions", {"model": "m", "messages": HELLO}
    with new_run(cache="use").trial() as step:
        assert library.post(url, json=body).json()["usage"]["prompt_tokens"] == 10
        async with library.AsyncClient() as client:
            assert (await client.post(url, json=body | {"stream": True})).text.endswith("[DONE]\n\n")
            await client.get(f"{provider.url}/search?q=a&api_key=hunter2")
            await client.post(f"{provider.url}/channels/messages", json={"text": "not a model call"})
    spans = list(step.trial_state.spans.values())
    assert [span.kind for span in spans] == ["model", "model", "http", "http"]
    assert [span.output for span in spans[:3]] == ["ok", "ok", "{}"]
    assert spans[2].attributes == {"method": "GET", "url": f"{provider.url}/search?q=a", "status": 200}


async def test_requests_and_aiohttp_give_plain_spans(provider, new_run):
    url = f"{provider.url}/search?q=a"
    provider.script(Fail(404))
    with new_run().trial() as step:
        assert requests.get(f"{url}&api_key=hunter2").status_code == 404
        async with aiohttp.ClientSession() as session, session.post(url) as response:
            assert await response.json() == {}
        with pytest.raises(requests.ConnectionError):
            requests.get(f"http://127.0.0.1:{free_port()}")
        await tk.model("openai/m").chat("sent by aiohttp too")
    first, second, lost, model = step.trial_state.spans.values()
    assert [(span.kind, span.attributes) for span in (first, second)] == [
        ("http", {"method": "GET", "url": url, "status": 404}),
        ("http", {"method": "POST", "url": url, "status": 200}),
    ]
    assert lost.error and model.kind == "model"


async def test_an_sdk_on_aiohttp_is_seen(provider, new_run):
    with new_run().trial() as step:
        async with openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient()) as client:
            await client.chat.completions.create(model="m", messages=HELLO)
    assert [call.usage.input_tokens for call in calls(step)] == [10] and len(step.trial_state.spans) == 1


async def test_a_stream_reaches_the_app_piece_by_piece(provider, new_run):
    holds = [threading.Event(), threading.Event()]
    provider.script(*(Say("one two three", hold=hold) for hold in holds))
    with new_run().trial() as step:
        words = []
        for chunk in ask(stream=True):
            if word := chunk.choices[0].delta.content:  # This would fail on a chunk of usage that it did not ask for.
                words.append(word)
                holds[0].set()
        async with anthropic.AsyncAnthropic().messages.stream(model="m", messages=HELLO, max_tokens=9) as stream:
            async for word in stream.text_stream:
                words.append(word)
                holds[1].set()
    assert words == ["one", " two", " three"] * 2
    assert all(call.usage.output_tokens == 5 and 0 < call.first_token < call.seconds for call in calls(step))


def test_a_server_that_refuses_the_request_for_usage_gets_the_apps_own(provider, new_run):
    provider.answer = lambda seen: Fail(400, "unknown field stream_options") if "stream_options" in seen.body else "ok"
    with new_run().trial() as step:
        assert [chunk.choices[0].delta.content for chunk in ask(stream=True)] == [None, "ok", None]
    assert (calls(step)[0].warnings, calls(step)[0].cost.usd) == (("the provider gave no token counts",), None)


def test_an_app_that_stops_at_the_finish_reason_is_still_counted(provider, new_run):
    with new_run().trial() as step, ask(stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].finish_reason)
    assert calls(step)[0].usage.input_tokens == 10


def test_a_compressed_reply_is_read_and_its_headers_pass(provider, new_run):
    body = {"choices": [{"message": {"content": "zipped"}, "finish_reason": "stop"}]}
    provider.script(
        Raw(gzip.compress(json.dumps(body).encode()), headers={"content-encoding": "gzip", "x-request-id": "7"})
    )
    with new_run().trial() as step:
        reply = ask()
    assert (reply.choices[0].message.content, reply._request_id, step.trial_state.spans[1].output) == (
        "zipped",
        "7",
        "zipped",
    )


def test_the_sdks_retries_do_not_multiply_ours(provider, new_run):
    provider.answer = lambda seen: Fail(500)
    with new_run().trial() as step, pytest.raises(openai.InternalServerError):
        ask()
    assert (len(provider.requests), step.external_failure.source, calls(step)[0].usage.calls) == (4, "provider", 0)


def test_a_lost_connection_that_the_sdk_recovers_from_leaves_no_blame_and_replays(provider, new_run):
    provider.script(Raw(b"{", drop=True), "second try")
    with new_run(cache="use").trial() as step:
        ask()
    with new_run(cache="only").trial():
        assert ask().choices[0].message.content == "second try"
    assert step.external_failure is None


def test_nothing_changes_outside_a_trial(provider, new_run):
    provider.script(Fail(500))
    with pytest.raises(openai.InternalServerError):
        openai.OpenAI(max_retries=0).chat.completions.create(model="m", messages=HELLO, stream=True)
    assert [seen.body for seen in provider.requests] == [{"model": "m", "messages": HELLO, "stream": True}]


def test_sync_code_on_the_side_loop_does_not_wait_for_itself(provider, new_run):
    async def app():
        return ask().choices[0].message.content

    with new_run(cache="use").trial():
        assert tk.wait(app()) == "ok"


@pytest.mark.slow
def test_a_late_import_is_wrapped_and_no_library_is_loaded_for_nothing(provider):
    script = """
import sys, trialkit as tk
from trialkit.instrument.http.capture import capture_http
with capture_http():
    assert tk.wait(tk.model("openai/gpt-5-mini").chat("?")).cost.usd > 0
    assert not {"httpx", "httpx2", "pydantic"} & set(sys.modules)
    import httpx
    assert httpx.HTTPTransport.handle_request.captures
assert not hasattr(httpx.HTTPTransport.handle_request, "captures")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

"""Model calls through requests, urllib3, http.client, urllib and aiohttp all take the same path as those of httpx."""

import asyncio
import gzip
import io
import json
import threading
import urllib.error
import urllib.request
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import aiohttp
import boto3
import botocore.config
import botocore.exceptions
import pytest
import requests
import urllib3
import zstandard
from support.calls import calls
from support.local_model import free_port
from support.provider import Fail, Raw, Say

import trialkit as tk
from trialkit.instrument.http.unread_calls import UnreadCallRefused

BODY = {"model": "m", "messages": [{"role": "user", "content": "héllo"}]}
WHOLE = json.dumps(BODY).encode()
STREAMED = json.dumps(BODY | {"stream": True}).encode()
HEADERS = {"Content-Type": "application/json", "Authorization": "Bearer hunter2"}
REPLY = json.dumps({"choices": [{"message": {"content": "raw"}, "finish_reason": "stop"}]}).encode()
CONNECTION_ERRORS = (OSError, HTTPException, urllib3.exceptions.HTTPError, aiohttp.ClientError)


def read_lines(lines, on_line):
    """Return the lines as one text. `on_line` sees each as it arrives, and stops the reading by returning True."""
    text = ""
    for line in lines:
        text += line.decode()
        if on_line and on_line(line.decode()):
            break
    return text


def with_requests(url, body, on_line=None):
    with requests.post(url, data=body, headers=HEADERS, stream=True) as response:
        return response.status_code, read_lines(response.iter_lines(), on_line)


def with_urllib3(url, body, on_line=None):
    with urllib3.PoolManager(retries=False) as pool:
        response = pool.request("POST", url, body=body, headers=HEADERS, preload_content=on_line is None)
        with closing(response):
            return response.status, read_lines(response if on_line else [response.data], on_line)


def with_http_client(url, body, on_line=None):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request("POST", parts.path, body, HEADERS)
        with connection.getresponse() as response:
            return response.status, read_lines(response, on_line)


def with_urllib(url, body, on_line=None):
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, body, HEADERS))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, read_lines(response, on_line)


def with_aiohttp(url, body, on_line=None, **options):
    async def post():
        text = ""
        async with aiohttp.ClientSession(**options) as session, session.post(url, data=body, headers=HEADERS) as reply:
            async for line in reply.content:
                text += line.decode()
                if on_line and on_line(line.decode()):
                    break
        return reply.status, text

    return asyncio.run(post())


def with_undecoded_aiohttp(url, body, on_line=None):
    """As LiteLLM and aiobotocore use it."""
    return with_aiohttp(url, body, on_line, auto_decompress=False)


@pytest.fixture(
    params=[with_requests, with_urllib3, with_http_client, with_urllib, with_aiohttp, with_undecoded_aiohttp]
)
def post(request):
    return request.param


@pytest.fixture
def url(provider):
    return f"{provider.url}/v1/chat/completions"


def spans(step):
    return list(step.trial_state.spans.values())


@pytest.mark.parametrize("body", [WHOLE, STREAMED], ids=["whole", "streamed"])
def test_a_call_is_counted_once_and_replayed(provider, new_run, post, url, body):
    for cache in ("use", "only"):
        with new_run(cache=cache).trial() as step:
            status, text = post(url, body)
        [span] = spans(step)
        assert (status, span.output, span.call.usage.input_tokens) == (200, "ok", 10)
        assert span.call.cached == (cache == "only")
        assert '"ok"' in text
        assert ("usage" in text) == (body == WHOLE)  # The app did not ask for a stream's token counts.
    [seen] = provider.requests
    assert (seen.text, seen.headers["authorization"]) == ("héllo", "Bearer hunter2")


def test_a_recording_replays_through_any_other_library(provider, new_run, post, url):
    with new_run(cache="use").trial():
        with_requests(url, WHOLE)
    with new_run(cache="only").trial():
        assert post(url, WHOLE)[0] == 200


def test_a_stream_reaches_the_app_piece_by_piece(provider, new_run, post, url):
    hold = threading.Event()
    provider.script(Say("one two", hold=hold))
    with new_run().trial() as step:
        _, text = post(url, STREAMED, lambda line: '"one"' in line and hold.set())
    assert " two" in text
    assert calls(step)[0].usage.output_tokens == 5


def test_an_app_that_stops_at_the_finish_reason_is_still_counted(new_run, post, url):
    with new_run().trial() as step:
        post(url, STREAMED, lambda line: '"stop"' in line)
        assert calls(step)[0].usage.output_tokens == 5


def test_a_stream_that_the_app_closes_early_is_not_recorded(provider, new_run, post, url):
    provider.script(Say("one two", hold=threading.Event()))
    with new_run(cache="use").trial() as step:
        post(url, STREAMED, lambda line: '"one"' in line)
        assert calls(step)[0].warnings == ("the token counts are incomplete",)
    with new_run(cache="only").trial():
        status, text = post(url, STREAMED)
    assert (status, len(provider.requests)) == (424, 1)
    assert "--cache only has no recording" in text


@pytest.mark.parametrize("stream", [False, True])
def test_a_lost_connection_raises_and_is_the_providers_failure(provider, new_run, post, url, stream):
    provider.script(Raw(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', stream=stream, drop=True))
    with new_run().trial() as step, pytest.raises(CONNECTION_ERRORS):
        post(url, STREAMED if stream else WHOLE)
    assert step.external_failure.source == "provider"


def test_a_temporary_failure_is_retried_and_a_final_one_reaches_the_app(provider, new_run, post, url):
    provider.script(Fail(500), Fail(429), "ok", Fail(400, "no such thing"))
    with new_run().trial() as step:
        assert post(url, WHOLE)[0] == 200
        status, text = post(url, WHOLE)
    assert (status, json.loads(text)["error"]["message"], calls(step)[0].retries) == (400, "no such thing", 2)


def test_a_server_that_refuses_the_request_for_usage_gets_the_apps_own(provider, new_run, post, url):
    provider.answer = lambda seen: Fail(400, "unknown field stream_options") if "stream_options" in seen.body else "ok"
    with new_run().trial():
        assert post(url, STREAMED)[0] == 200


def test_a_compressed_reply_is_read(provider, new_run, post, url):
    provider.script(Raw(gzip.compress(REPLY), headers={"content-encoding": "gzip"}))
    with new_run().trial() as step:
        assert post(url, WHOLE) == (200, REPLY.decode())
    assert spans(step)[0].output == "raw"


def test_zstandard_is_read_for_a_library_that_leaves_decoding_to_the_app(provider, new_run, url):
    provider.script(Raw(zstandard.compress(REPLY), headers={"content-encoding": "zstd"}))
    with new_run().trial():
        assert with_undecoded_aiohttp(url, WHOLE) == (200, REPLY.decode())


def test_a_body_from_a_file_is_read_and_can_be_sent_again(provider, new_run, post, url):
    provider.script(Fail(500))
    with new_run().trial() as step:
        post(url, io.BytesIO(WHOLE))
    assert [seen.body for seen in provider.requests] == [BODY, BODY]
    assert spans(step)[0].output == "ok"


@pytest.mark.parametrize("post", [with_requests, with_urllib3, with_http_client, with_urllib])
def test_a_body_from_an_iterator_is_read(new_run, post, url):
    with new_run().trial() as step:
        post(url, iter([WHOLE[:9], WHOLE[9:]]))
        post(url, iter([STREAMED[:9], STREAMED[9:]]))
    assert [span.output for span in spans(step)] == ["ok", "ok"]


@pytest.mark.parametrize("path", ["/orders", "/channels/messages"])
def test_an_ordinary_request_gets_one_http_span(provider, new_run, post, path):
    provider.script(Fail(500, "sold out"))
    with new_run(cache="only").trial() as step:
        status, text = post(provider.url + path, b'{"text": "hi"}')
        with pytest.raises(CONNECTION_ERRORS):
            post(f"http://127.0.0.1:{free_port()}{path}", b"{}")
    answered, lost = spans(step)
    assert (status, "sold out" in text, len(provider.requests)) == (500, True, 1)
    assert (answered.kind, answered.attributes["url"], answered.attributes["status"]) == (
        "http",
        provider.url + path,
        500,
    )
    assert lost.kind == "http" and lost.error


def test_a_call_in_an_unknown_format_is_counted_once_and_refused_under_a_budget(provider, new_run, post):
    with new_run().trial() as step:
        post(f"{provider.url}/api/chat", WHOLE)
    assert [(span.call.unread, span.call.usage.calls) for span in spans(step)] == [(True, 1)]

    with new_run(budget=1).trial() as step, suppress(UnreadCallRefused):
        post(f"{provider.url}/api/chat", WHOLE)
    assert (len(provider.requests), step.trial_state.forced_error.type) == (1, "UnreadCall")


def test_requests_keeps_its_cookies_and_its_connection(provider, new_run, url):
    provider.script(Say("ok", headers={"set-cookie": "seat=7"}))
    with new_run().trial(), requests.Session() as session:
        for body in (BODY, BODY | {"stream": True}, BODY):
            session.post(url, json=body).raise_for_status()
        pools = session.get_adapter(url).poolmanager.pools
        assert [pools[key].num_connections for key in pools.keys()] == [1]  # noqa: SIM118 (it cannot be iterated)
    assert provider.requests[1].headers["cookie"] == "seat=7"


def test_botocores_retries_do_not_multiply_ours(provider, new_run):
    provider.answer = lambda seen: Fail(500)
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    config = botocore.config.Config(defaults_mode="legacy")
    client = boto3.Session(**keys).client("bedrock-runtime", endpoint_url=provider.url, config=config)
    question = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    with new_run().trial(), pytest.raises(botocore.exceptions.ClientError):
        client.converse(**question)
    assert len(provider.requests) == 4
    with new_run(cache="only").trial(), pytest.raises(botocore.exceptions.ClientError, match="has no recording"):
        client.converse(**question)


def test_one_http_client_connection_serves_replays_calls_and_other_requests(provider, new_run):
    for _ in range(2):
        with new_run(cache="use").trial() as step, closing(HTTPConnection(urlsplit(provider.url).netloc)) as connection:
            for path, body in [("/v1/chat/completions", WHOLE), ("/a", b"{}"), ("/v1/chat/completions", STREAMED)] * 2:
                connection.request("POST", path, body)
                with tk.span("between"):
                    pass
                assert connection.getresponse().read()
        assert [span.kind for span in spans(step)][::2] == ["model", "http", "model"] * 2
        assert {span.parent for span in spans(step)} == {spans(step)[0].parent}
    assert len(provider.requests) == 8


def test_a_call_written_piece_by_piece_is_counted_and_refused(provider, new_run):
    def write(connection):
        connection.putrequest("POST", "/v1/chat/completions")
        connection.putheader("Content-Length", len(WHOLE))
        connection.endheaders()
        connection.send(WHOLE)
        connection.getresponse().read()

    with closing(HTTPConnection(urlsplit(provider.url).netloc)) as connection:
        with new_run(budget=1).trial(), pytest.raises(UnreadCallRefused):
            write(connection)
        with new_run().trial() as step:
            write(connection)
    assert ([call.unread for call in calls(step)], len(provider.requests)) == ([True], 1)


def test_urllib_raises_its_usual_errors(provider, new_run, url):
    provider.script(Say("late", delay=5))
    with new_run().trial():
        with pytest.raises(urllib.error.URLError):
            urllib.request.urlopen(f"http://127.0.0.1:{free_port()}/v1/chat/completions", WHOLE)
        with pytest.raises(TimeoutError):
            urllib.request.urlopen(url, WHOLE, timeout=0.05)


async def test_aiohttps_options_and_middlewares_still_work(provider, new_run):
    async def choose_model(request, handler):
        await request.update_body(json.dumps(BODY | {"model": "chosen"}).encode())
        return await handler(request)

    provider.script(Say("ok", headers={"set-cookie": "seat=7"}), Fail(400))
    options = {"middlewares": [choose_model], "raise_for_status": True, "cookie_jar": aiohttp.CookieJar(unsafe=True)}
    with new_run().trial() as step:
        async with aiohttp.ClientSession(f"{provider.url}/v1/", **options) as session:
            response = await session.post("chat/completions", json=BODY, params={"v": "1"})
            assert (await response.json())["model"] == "chosen"
            assert (response.reason, response.url.query["v"]) == ("OK", "1")
            with pytest.raises(aiohttp.ClientResponseError):
                await session.post("chat/completions", json=BODY)
    assert (calls(step)[0].model, provider.requests[1].headers["cookie"]) == ("chosen", "seat=7")


async def test_aiohttps_total_timeout_covers_an_attempt_but_not_the_wait_for_a_retry(provider, new_run, url):
    provider.script(Fail(500, retry_after=0.6), "ok", Say("late", delay=5), Say("one two", hold=threading.Event()))
    with new_run().trial() as step:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=0.5)) as session:
            assert (await session.post(url, data=WHOLE)).status == 200
            for body in (WHOLE, STREAMED):
                with pytest.raises(TimeoutError):
                    await (await session.post(url, data=body, timeout=aiohttp.ClientTimeout(total=0.1))).read()
    assert step.external_failure.source == "provider"


async def test_an_aiohttp_stream_goes_on_after_one_read_is_given_up(provider, new_run, url):
    hold = threading.Event()
    provider.script(Say("one two", hold=hold))
    with new_run().trial() as step:
        async with aiohttp.ClientSession() as session, session.post(url, data=STREAMED) as response:
            await response.content.readuntil(b'"one"')
            await response.content.readuntil(b"\n\n")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(response.content.readline(), 0.01)
            hold.set()
            assert b" two" in await response.read()
    assert (spans(step)[0].error, spans(step)[0].output) == (None, "one two")


def test_a_call_to_the_gateway_is_counted_once(new_run, provider, post, monkeypatch):
    async def app():
        async with tk.gateway("openai/m") as env:
            monkeypatch.setitem(HEADERS, "Authorization", f"Bearer {env['OPENAI_API_KEY']}")
            return await asyncio.to_thread(post, f"{env['OPENAI_BASE_URL']}/chat/completions", WHOLE)

    with new_run().trial() as step:
        assert asyncio.run(app())[0] == 200
    assert [call.usage.input_tokens for call in calls(step)] == [10]

"""The span of an ordinary HTTP call keeps its bodies."""

import asyncio
import gzip
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

from trialkit.instrument.http.bodies import MAX_BODY_BYTES
from trialkit.masking.fields import mask_secret_fields

KEY = "k3y-of-the-shop-0123456789"


class Echo(BaseHTTPRequestHandler):
    """Replies with the request's body. The path is the status, and may end with /gzip."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(int(self.path[1:4]))
        if self.path.endswith("/gzip"):
            body = gzip.compress(body)
            self.send_header("content-encoding", "gzip")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


async def with_aiohttp(url, body, headers):
    async with aiohttp.ClientSession() as session, session.post(url, data=body, headers=headers) as response:
        return await response.read() if response.ok else None


async def with_async_httpx(url, body, headers):
    async with httpx.AsyncClient() as client:
        return (await client.post(url, content=body, headers=headers)).content


def with_urllib(url, body, headers):
    with suppress(urllib.error.HTTPError), urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return reply.read()


CLIENTS = {
    "httpx": lambda url, body, headers: httpx.post(url, content=body, headers=headers).content,
    "httpx2": lambda url, body, headers: httpx2.post(url, content=body, headers=headers).content,
    "async httpx": with_async_httpx,
    "requests": lambda url, body, headers: requests.post(url, body, headers=headers).content,
    "urllib3": lambda url, body, headers: urllib3.request("POST", url, body=body, headers=headers).data,
    "aiohttp": with_aiohttp,
    "urllib": with_urllib,
}


async def post(run, client, url, body):
    """Return what the app received, and the call's span."""
    with run.trial() as step:
        received = CLIENTS[client](url, body, {"Authorization": f"Bearer {KEY}"})
        if asyncio.iscoroutine(received):
            received = await received
    (span,) = step.trial_state.spans.values()
    return received, span


@pytest.mark.parametrize("client", CLIENTS)
async def test_bodies_are_kept_masked_and_cut(new_run, server, client):
    _, span = await post(new_run(), client, f"{server}/500", f'{{"password": "abc", "echo": "{KEY}"}}'.encode())
    assert span.input == span.output == '{"password": "[masked]", "echo": "[masked]"}'

    large = ("a" + "é" * MAX_BODY_BYTES).encode()
    path = "200" if client == "urllib" else "200/gzip"  # urllib does not decompress.
    received, span = await post(new_run(), client, f"{server}/{path}", large)
    assert received == large
    assert span.input == span.output == large[: MAX_BODY_BYTES - 1].decode() + "…"


async def test_binary_bodies_are_left_out_and_a_setting_turns_all_off(new_run, server):
    _, span = await post(new_run(), "requests", f"{server}/200", b"\x89PNG")
    assert span.output == "[not UTF-8 text]"
    _, span = await post(new_run(http_bodies=False), "requests", f"{server}/500", b"private")
    assert (span.input, span.output, span.attributes["status"]) == (None, None, 500)


@pytest.mark.parametrize(
    "template",
    [
        "a=1&client_secret=%s&b=2",
        "<SessionToken>%s</SessionToken> kept",
        '{"apiKey":"%s',
        'name="password"\r\n\r\n%s\r\n',
    ],
)
def test_secret_fields_are_masked_in_each_notation(template):
    assert mask_secret_fields(template % "abc") == template % "[masked]"

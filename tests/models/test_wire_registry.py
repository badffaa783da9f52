"""A new wire format is one file, support/toy_wire_format.py, and one entry in the registry."""

import json

import httpx
import pytest
from support.calls import calls
from support.provider import Raw
from support.toy_wire_format import ToyFormat

import trialkit as tk
from trialkit.errors import OutsideError
from trialkit.models.wires.registry import WIRE_FORMATS

BILL = {"in": 1000, "out": 100}
MODELS = {"toy/parrot": {"prices": {"input": 1, "output": 10}, "retries": 0}}


@pytest.fixture(autouse=True)
def toy_format(provider, monkeypatch):
    monkeypatch.setenv("TOY_BASE_URL", provider.url)
    monkeypatch.setenv("TOY_API_KEY", "a-key-for-the-toy")
    toy = ToyFormat()
    WIRE_FORMATS.append(toy)
    yield
    WIRE_FORMATS.remove(toy)


def toy_stream(*events):
    encoded = [json.dumps(event).encode() for event in events]
    content = b"".join(bytes([len(event)]) + event for event in encoded)
    return Raw(content, headers={"content-type": ToyFormat.stream_content_type})


def toy_reply(stream):
    if stream:
        return toy_stream({"said": "Pol"}, {"said": "ly", "bill": BILL})
    return Raw(json.dumps({"said": "Polly", "bill": BILL}, separators=(",", ":")).encode())


async def through_trialkit(provider, stream, nonce):
    reply = await tk.model("toy/parrot").chat("Who?", stream=stream, nonce=nonce)
    assert reply.text == "Polly"
    assert provider.requests[0].headers["api-key"] == "a-key-for-the-toy"


async def through_the_apps_client(provider, stream, nonce):
    verb = "say-slowly" if stream else "say"
    response = httpx.post(f"{provider.url}/toys/parrot/{verb}", json={"lines": [["user", "Who?"]], "nonce": nonce})
    assert response.content == toy_reply(stream).content
    assert (response.headers["content-type"] == ToyFormat.stream_content_type) == stream


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [through_trialkit, through_the_apps_client])
async def test_a_toy_format_is_traced_priced_and_cached(provider, new_run, ask, stream):
    provider.script(toy_reply(stream))
    for nonce, cached in [("first run", False), ("second run", True)]:
        with new_run(cache="use", models=MODELS).trial() as step:
            await ask(provider, stream, nonce)
        [span] = step.trial_state.spans.values()
        assert (span.input, span.output) == ([{"role": "user", "content": "Who?"}], "Polly")
        assert (span.call.model, span.call.cached) == ("parrot", cached)
        assert (span.call.usage.input_tokens, span.call.usage.output_tokens) == (1000, 100)
        assert span.call.cost.usd == pytest.approx(0.002)
        assert (span.call.first_token is not None) == stream

    [request] = provider.requests
    assert request.path.endswith("/toys/parrot/say-slowly" if stream else "/toys/parrot/say")


async def test_a_cut_stream_in_a_toy_format_is_an_error_and_is_not_cached(provider, new_run):
    provider.script(toy_stream({"said": "Pol"}), toy_reply(stream=True))
    with new_run(cache="use", models=MODELS).trial(), pytest.raises(OutsideError, match="the stream ended"):
        await through_trialkit(provider, stream=True, nonce="")
    with new_run(cache="use", models=MODELS).trial() as step:
        await through_trialkit(provider, stream=True, nonce="")
    assert not calls(step)[0].cached

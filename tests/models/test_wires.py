"""Real providers' replies, through both entrances."""

import json

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import calls
from support.provider import Raw

import trialkit as tk
from trialkit.errors import OutsideError
from trialkit.models.provider_errors import classify_error
from trialkit.models.streams import StreamReader
from trialkit.models.wires.openai_chat import OpenAIChat

HELLO = [{"role": "user", "content": "hello"}]


def recorded(shared):
    folder = shared / "data" / "provider-responses"
    for expected in json.loads((folder / "expected.json").read_text()):
        name = expected["file"]
        prefix = next((p for p in ("anthropic", "openai-responses") if p in name), "openai")
        raw = Raw((folder / name).read_bytes(), expected["status"], {"retry-after": "0"}, name.endswith(".sse"))
        yield expected, prefix, raw


async def through_trialkit(prefix, stream):
    await tk.model(f"{prefix}/m").chat("hello")


async def through_an_sdk(prefix, stream):
    if prefix == "anthropic":
        reply = anthropic.Anthropic().messages.create(model="m", messages=HELLO, max_tokens=9, stream=stream)
    elif prefix == "openai":
        reply = openai.OpenAI().chat.completions.create(model="m", messages=HELLO, stream=stream)
    else:
        reply = openai.OpenAI().responses.create(model="m", input="hello", stream=stream)
    list(reply)


@pytest.mark.parametrize("entrance", [through_trialkit, through_an_sdk])
async def test_recorded_replies_give_the_expected_values(shared, provider, new_run, entrance):
    run, checked = new_run(), 0
    for expected, prefix, raw in recorded(shared):
        if raw.status != 200:
            continue
        provider.script(raw)
        with run.trial() as step:
            if "error" in expected:
                with pytest.raises((tk.RequestError, openai.APIError), match=expected["error"]["message"]):
                    await entrance(prefix, raw.stream)
            else:
                await entrance(prefix, raw.stream)
        [span] = step.trial_state.spans.values()
        usage = {kind: getattr(span.call.usage, f"{kind}_tokens") for kind in expected["usage"]}
        assert usage == {kind: tokens or 0 for kind, tokens in expected["usage"].items()}, expected["file"]
        assert (span.call.model, span.output) == (expected["model"], expected["text"]), expected["file"]
        assert [{"name": c.name, "arguments": c.arguments} for c in span.call.tool_calls] == expected["tool_calls"]
        assert span.call.cost.usd == expected["reported_cost_usd"]
        assert bool(span.error) == ("error" in expected)
        assert (span.call.first_token is not None) == raw.stream
        checked += 1
    assert checked == 19


async def test_recorded_errors_are_told_apart(shared, provider, new_run):
    run = new_run()
    for expected, prefix, raw in recorded(shared):
        if raw.status == 200:
            continue
        provider.answer = lambda seen, raw=raw: raw
        provider.requests.clear()
        throttled = raw.status == 429
        with run.trial() as step, pytest.raises(OutsideError if throttled else tk.ContextWindowError):
            await through_trialkit(prefix, False)
        assert (len(provider.requests), bool(step.external_failure)) == ((7, True) if throttled else (1, False)), (
            expected["file"]
        )
        with run.trial() as step, pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as raised:
            await through_an_sdk(prefix, False)
        assert (raised.value.status_code, bool(step.external_failure), step.trial_state.halt_reason) == (
            raw.status,
            throttled,
            None,
        )


def test_geminis_limit_for_a_minute_is_waited_out(shared):
    body = json.loads((shared / "data/provider-responses/error-429-gemini.json").read_text())
    found = classify_error(429, {}, [body])
    assert (found.kind, round(found.wait)) == ("throttled", 49)


async def test_the_price_list_gives_the_cost_that_openrouter_reported(shared, provider, new_run):
    body = json.loads((shared / "data/provider-responses/openrouter-cost-cache-read-and-write.json").read_text())
    reported = body["usage"].pop("cost")
    provider.script(Raw(json.dumps(body).encode()))
    with new_run(priced=True).trial() as step:
        await tk.model("openrouter/anthropic/claude-sonnet-4.6").chat("hello")
    assert (calls(step)[0].cost.usd, calls(step)[0].cost.source) == (pytest.approx(reported), "estimated")


@given(st.lists(st.integers(1, 40), min_size=1), st.sampled_from(["\n", "\r\n"]))
def test_a_stream_reads_the_same_however_it_is_split(sizes, newline):
    chunks = [json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False) for text in "日本 \u2028x"]
    whole = "".join(f": note{newline}data: {data}{newline * 2}" for data in [*chunks, "[DONE]"]).encode()
    events, passed, at = StreamReader(OpenAIChat()), b"", 0
    while at < len(whole):
        size = sizes[at % len(sizes)]
        passed, at = passed + events.feed(whole[at : at + size]), at + size
    assert (passed, events.ended, events.read_reply({}).text) == (whole, True, "日本 \u2028x")

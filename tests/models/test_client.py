import dataclasses
import json
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest
from support.calls import calls
from support.provider import Raw, Say

import trialkit as tk
from trialkit.config.model_aliases import ModelAlias
from trialkit.errors import Halted, OutsideError, WrongAnswer
from trialkit.models.caller import Abandoned
from trialkit.models.providers import resolve_endpoint

FORMATS = ["openai", "openai-responses", "anthropic"]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)


@dataclasses.dataclass
class Verdict:
    reason: str
    grade: Literal["good", "bad"]


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


def weather(city: Annotated[str, msgspec.Meta(description="In English.")], days: int = 1):
    """The forecast."""


@pytest.mark.parametrize("stream", [None, True])
@pytest.mark.parametrize("prefix", FORMATS)
async def test_a_tool_loop_has_one_trace_in_every_format(provider, new_run, prefix, stream):
    provider.script(Say(tools=[("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]), Say("Wet and dry"))
    model = tk.model(f"{prefix}/m", stream=stream)
    with new_run().trial() as step:
        first = await model.chat("Weather?", system="Be brief.", tools=[weather])
        results = [{"role": "tool", "tool_call_id": call.id, "content": {"rain": 1}} for call in first.tool_calls]
        second = await model.chat(["Weather?", first, *results], system="Be brief.", tools=[weather])
    assert [call.arguments["city"] for call in first.tool_calls] == ["Oslo", "Rome"]
    assert (first.finish_reason, second.finish_reason, second.text) == ("tool_calls", "stop", "Wet and dry")
    assert (second.usage.input_tokens, second.usage.output_tokens, second.cost.usd) == (10, 5, None)
    assert second.call.tokens_per_second > 0
    seen = step.trial_state.spans[2].input
    assert [m["content"] for m in seen if m["content"]] == ["Be brief.", "Weather?", '{"rain": 1}', '{"rain": 1}']
    assert [c["id"] for m in seen for c in m.get("tool_calls", [])] == [m["tool_call_id"] for m in seen[-2:]]
    tool = provider.requests[0].body["tools"][0]
    parameters = tool.get("function", tool).get("parameters") or tool["input_schema"]
    assert parameters["required"] == ["city"]
    assert parameters["properties"] == {
        "city": {"description": "In English.", "type": "string"},
        "days": {"type": "integer"},
    }


async def test_options_and_images_are_put_in_each_formats_words(provider, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    for prefix in FORMATS:
        model = tk.model(f"{prefix}/m", temperature=0.5, top_p=0.1)
        await model.chat("What?", images=tmp_path / "a.png", reasoning_effort="low", max_tokens=7, top_p=None)
    chat, responses, anthropic = bodies = [seen.body for seen in provider.requests]
    assert all(body["temperature"] == 0.5 and "top_p" not in body for body in bodies)
    assert (chat["reasoning_effort"], chat["max_tokens"]) == ("low", 7)
    assert (responses["reasoning"], responses["max_output_tokens"]) == ({"effort": "low"}, 7)
    assert (anthropic["output_config"], anthropic["max_tokens"]) == ({"effort": "low"}, 7)
    assert chat["messages"][0]["content"][1]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert responses["input"][0]["content"][1]["type"] == "input_image"
    assert anthropic["messages"][0]["content"][1]["source"]["media_type"] == "image/png"


async def test_signed_thinking_goes_back_unchanged(provider):
    blocks = [{"type": "thinking", "thinking": "hm", "signature": "abc"}, {"type": "text", "text": "4"}]
    provider.script(Raw(json.dumps({"content": blocks, "stop_reason": "end_turn"}).encode()))
    reply = await tk.model("anthropic/m").chat("2+2")
    await tk.model("anthropic/m").chat(["2+2", reply, "sure?"])
    await tk.model("openai/m").chat(["2+2", reply, "sure?"])
    assert (reply.reasoning, reply.call.warnings) == ("hm", ("the provider gave no token counts",))
    assert provider.requests[1].body["messages"][1]["content"] == blocks
    assert provider.requests[2].body["messages"][1] == {"role": "assistant", "content": "4"}


@pytest.mark.parametrize(
    ("schema", "text", "parsed"),
    [
        (Verdict, '```json\n{"reason": "r", "grade": "good"}\n```', Verdict("r", "good")),
        (Person, '{"age": 3}', Person(age=3)),
        (list[Person], '{"value": [{"age": 3}]}', [Person(age=3)]),
        (bool, "false", False),
        ({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}, '{"n": 1}', {"n": 1}),
    ],
)
async def test_a_reply_is_parsed_as_its_schema(provider, schema, text, parsed):
    provider.script(text)
    assert (await tk.model("openai/m").chat("?", schema=schema)).parsed == parsed
    sent = provider.requests[0].body["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]["type"], sent["schema"]["additionalProperties"]) == (True, "object", False)


@pytest.mark.parametrize(
    ("schema", "say", "why"),
    [
        (Verdict, Say('{"reason": "r", "grade": "fine"}'), "grade"),
        (Verdict, Say('I think {"reason": "r", "grade": "good"}'), "not JSON"),
        (Person, Say('{"age": -1}'), "greater than"),
        (int, Say("12", cut_off=True), "cut off"),
        ({"type": "object", "required": ["n"]}, Say("{}"), "'n' is a required"),
    ],
)
async def test_a_reply_that_breaks_its_schema_is_a_wrong_answer(provider, schema, say, why):
    provider.script(say)
    with pytest.raises(WrongAnswer, match=why):
        await tk.model("anthropic/m").chat("?", schema=schema)
    assert '"minimum":' not in json.dumps(provider.requests[0].body)


async def test_embeddings_keep_their_order_across_requests(provider, new_run):
    with new_run().trial() as step:
        vectors = await tk.model("openai/e").embed(["a" * n for n in range(300)])
        assert (await tk.model("openai/e").embed("bb"))[1] == 2
    assert [vector[0] for vector in vectors] == list(range(300))
    assert [call.usage.input_tokens for call in calls(step)] == [10, 10, 10]


async def test_an_alias_sets_place_key_options_and_prices(provider, new_run, monkeypatch):
    monkeypatch.setenv("MINE", "my-key")
    prices = {"input": 2, "output": 10, "cache_read": 0.2}
    alias = {"model": "openai/m", "base_url": f"{provider.url}/x/", "options": {"seed": 1}, "prices": prices}
    provider.answer = lambda seen: Say("ok", input=1000, cached=800, output=100)
    with new_run(models={"keyed": alias | {"key_env": "MINE"}, "open": alias}).trial():
        reply = await tk.model("keyed").chat("?")
        await tk.model("open").chat("?")
    keyed, other = provider.requests
    assert (keyed.path, keyed.headers["authorization"], keyed.body["seed"]) == (
        "/x/chat/completions",
        "Bearer my-key",
        1,
    )
    assert "authorization" not in other.headers
    assert reply.call.cost_parts == pytest.approx({"input": 0.0004, "cache_read": 0.00016, "output": 0.001})


async def test_cache_writes_and_reasoning_are_priced_apart(provider, new_run):
    written = {"input_tokens": 100, "cache_creation_input_tokens": 900, "output_tokens": 0}
    reasoned = {"prompt_tokens": 0, "completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 60}}
    provider.script(
        Raw(json.dumps({"content": [], "stop_reason": "end_turn", "usage": written}).encode()),
        Raw(json.dumps({"choices": [{"message": {}, "finish_reason": "stop"}], "usage": reasoned}).encode()),
    )
    prices = {"prices": {"input": 1, "output": 10, "cache_write": 2}}
    with new_run(models={"anthropic/a": prices, "openai/b": prices}).trial():
        first, second = await tk.model("anthropic/a").chat("?"), await tk.model("openai/b").chat("?")
    assert (first.usage.input_tokens, first.usage.cache_write_tokens, second.usage.reasoning_tokens) == (1000, 900, 60)
    assert first.call.cost_parts == pytest.approx({"input": 0.0001, "cache_write": 0.0018})
    assert second.call.cost_parts == pytest.approx({"output": 0.0004, "reasoning": 0.0006})


async def test_cached_tokens_cost_the_same_whoever_counts_them(provider, new_run):
    provider.answer = lambda seen: Say("ok", input=1000, cached=800, output=0)
    with new_run(priced=True).trial() as step:
        for name in [*(f"{prefix}/claude-sonnet-4-5" for prefix in FORMATS), "ollama/deepseek-chat", "openai/unheard"]:
            await tk.model(name).chat("?")
    assert {call.usage.input_tokens for call in calls(step)} == {1000}
    assert [call.cost.usd for call in calls(step)] == [pytest.approx((200 * 3 + 800 * 0.3) / 1e6)] * 3 + [None] * 2


@pytest.mark.parametrize(
    ("name", "variable", "value", "url"),
    [
        ("anthropic/m", "ANTHROPIC_BASE_URL", "http://localhost:1/", "http://localhost:1/v1"),
        ("anthropic/m", "ANTHROPIC_BASE_URL", "http://localhost:1/v1", "http://localhost:1/v1"),
        ("ollama/m", "OLLAMA_HOST", "localhost", "http://localhost:11434/v1"),
        ("ollama/m", "OLLAMA_HOST", "localhost:5", "http://localhost:5/v1"),
    ],
)
def test_base_urls_are_read_as_each_provider_writes_them(monkeypatch, name, variable, value, url):
    monkeypatch.delenv("OLLAMA_BASE_URL")
    monkeypatch.setenv(variable, value)
    assert resolve_endpoint(name, {}).url == url


def test_a_slip_in_a_name_gets_the_fix():
    with pytest.raises(tk.UsageError, match='Did you mean "fast"'):
        resolve_endpoint("fats", {"fast": ModelAlias(model="openai/m")})
    with pytest.raises(tk.UsageError, match='Did you mean "anthropic"'):
        resolve_endpoint("antropic/m", {})


async def test_a_missing_key_stops_the_run_before_anything_is_sent(provider, new_run):
    with new_run(models={"openai/m": {"key_env": "NO_SUCH"}}).trial() as step, pytest.raises(Halted, match="NO_SUCH"):
        await tk.model("openai/m").chat("?")
    assert step.trial_state.halt_is_usage_error and not provider.requests


@pytest.mark.parametrize("content", [b"<html>", b"[]", b"{}", b'{"choices": [3]}', b'{"choices": []}'])
async def test_a_reply_in_no_format_is_the_providers_fault(provider, content):
    provider.script(Raw(content))
    with pytest.raises(OutsideError, match="not in this API's format"):
        await tk.model("openai/m").chat("?")


async def test_half_an_emoji_survives_both_ways(provider):
    provider.script("cut \ud83d")
    assert (await tk.model("openai/m").chat("cut \ud83d")).text == "cut \\ud83d"


async def test_a_plain_call_asks_nothing_more_of_the_host_and_an_ended_trial_is_refused(provider, new_run):
    run = new_run()
    with run.trial() as step:
        await tk.model("openai/m").chat("one")
        run.asked.clear()
        await tk.model("openai/m").chat("two")
        step.closed = True
        with pytest.raises(Abandoned):
            await tk.model("openai/m").chat("three")
    assert (run.asked, len(provider.requests)) == ([], 2)

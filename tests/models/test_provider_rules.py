"""Rules from the providers' documentation: what they refuse, which errors are final, and what has a price."""

import json
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field
from support.provider import Fail, Raw, Say

import trialkit as tk
from trialkit.errors import OutsideError, WrongAnswer
from trialkit.models.pricing.self_hosting import is_self_hosted
from trialkit.models.provider_errors import classify_error
from trialkit.tracing.host import PriceQuery

TOOLS = [{"name": "look"}]


class Colour(Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Described(BaseModel):
    colour: Colour = Field(description="Its colour.")
    cat: Cat = Field(description="Its cat.")


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Tree(BaseModel):
    children: list["Tree"]


def whole(body):
    return Raw(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("model", "options", "path"),
    [
        ("gpt-5.6-luna", {"tools": TOOLS}, "/v1/responses"),
        ("gpt-6", {"tools": TOOLS}, "/v1/responses"),
        ("gpt-5.4-mini", {"tools": TOOLS, "reasoning_effort": "low"}, "/v1/responses"),
        ("gpt-5.4-mini", {"tools": TOOLS}, "/v1/chat/completions"),
        ("gpt-5.6-luna", {"tools": TOOLS, "reasoning_effort": "none"}, "/v1/chat/completions"),
        ("gpt-5.6-luna", {}, "/v1/chat/completions"),
        ("gpt-5-mini", {"tools": TOOLS, "reasoning_effort": "low"}, "/v1/chat/completions"),
    ],
)
async def test_tools_with_reasoning_go_to_the_responses_api(provider, model, options, path):
    assert (await tk.model(f"openai/{model}").chat("hello", **options)).text == "ok"
    assert provider.requests[0].path == path


async def test_max_tokens_is_renamed_for_azure_and_for_a_proxy_that_asks(provider, monkeypatch):
    provider.script(Fail(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."))
    assert (await tk.model("openai/prod").chat("hello", max_tokens=9)).text == "ok"
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/openai/deployments/gpt-5?api-version=1")
    await tk.model("openai/gpt-5").chat("hello", max_tokens=9)
    limits = [(seen.body.get("max_tokens"), seen.body.get("max_completion_tokens")) for seen in provider.requests]
    assert limits == [(9, None), (None, 9), (None, 9)]


async def test_gemini_embeds_100_texts_at_a_time(provider):
    assert len(await tk.model("gemini/m").embed(["a"] * 250)) == 250
    assert [len(seen.body["input"]) for seen in provider.requests] == [100, 100, 50]


@pytest.mark.parametrize("prefix", ["openai", "openai-responses"])
async def test_openai_gets_no_keyword_beside_a_reference(provider, prefix):
    provider.script('{"colour": "red", "cat": {"kind": "cat"}}')
    assert (await tk.model(f"{prefix}/m").chat("hello", schema=Described)).parsed.colour is Colour.RED
    body = provider.requests[0].body
    sent = body["text"]["format"] if "text" in body else body["response_format"]["json_schema"]
    assert sent["strict"]
    assert sent["schema"]["properties"]["cat"] == {"description": "Its cat.", "anyOf": [{"$ref": "#/$defs/Cat"}]}


async def test_anthropic_gets_a_discriminated_union_as_any_of(provider):
    provider.script('{"pet": {"kind": "dog"}}')
    assert (await tk.model("anthropic/m").chat("hello", schema=Home)).parsed.pet == Dog(kind="dog")
    pet = provider.requests[0].body["output_config"]["format"]["schema"]["properties"]["pet"]
    assert set(pet) == {"anyOf", "title"}


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (dict[str, int], '{"a": 1}'),
        (list[dict[str, Any]], '{"value": [{"a": 1}]}'),
        (tuple[int, str], '{"value": [1, "a"]}'),
        (Tree, '{"children": []}'),
    ],
)
async def test_a_schema_that_anthropic_cannot_enforce_is_asked_for_and_still_checked(provider, schema, text):
    provider.script(text, '{"a": "b"}')
    assert (await tk.model("anthropic/m").chat("hello", schema=schema)).parsed
    body = provider.requests[0].body
    assert "output_config" not in body and "JSON Schema" in body["system"][0]["text"]
    with pytest.raises(WrongAnswer, match="broke its schema"):
        await tk.model("anthropic/m").chat("hello", schema=schema)


@pytest.mark.parametrize(
    ("status", "headers", "error", "kind"),
    [
        (402, {"retry-after": "2"}, {"message": "Too much in flight"}, "throttled"),
        (402, {}, {"message": "Insufficient credits"}, "fatal"),
        (403, {}, {"message": "Key limit exceeded (monthly limit)"}, "fatal"),
        (403, {}, {"message": "No", "metadata": {"limit_source": "openrouter_workspace_budget"}}, "fatal"),
        (403, {}, {"message": "Your input was flagged"}, "invalid request"),
        (429, {}, {"details": {"error_code": "enforced_spend_limit_reached"}}, "fatal"),
        (429, {}, {"details": {"error_code": "contract_spend_limit_reached"}}, "fatal"),
        (200, {}, {"code": "image_too_large"}, "invalid request"),
        (200, {}, {"code": "bio_policy"}, "invalid request"),
        (200, {}, {"code": "vector_store_timeout"}, "transient"),
        (200, {}, {"code": "insufficient_quota"}, "fatal"),
        (400, {}, {"message": "Input is too long for requested model."}, "too long"),
        (403, {}, {"message": "The security token included in the request is expired"}, "fatal"),
        (403, {}, {"message": "Signature expired: 1 is now earlier than 2"}, "unretryable"),
    ],
)
def test_errors_are_classified_as_their_providers_say(status, headers, error, kind):
    assert classify_error(status, headers, {"error": error}).kind == kind


async def test_a_reply_that_anthropic_could_not_keep_to_its_schema_is_sent_again_and_not_cached(provider, new_run):
    failed = {"content": [{"type": "text", "text": "{"}], "stop_reason": "schema_enforcement_failed"}
    failed = Raw(json.dumps(failed).encode(), headers={"retry-after": "0"})
    provider.script(*[failed] * 5, Say('{"kind": "cat"}'))
    with new_run(cache="use").trial(), pytest.raises(OutsideError, match="schema_enforcement_failed"):
        await tk.model("anthropic/m").chat("hello", schema=Cat)
    with new_run(cache="use").trial():
        reply = await tk.model("anthropic/m").chat("hello", schema=Cat)
    assert (reply.parsed, reply.call.retries, reply.call.cached) == (Cat(kind="cat"), 1, False)


@pytest.mark.parametrize(
    ("model", "host", "expected"),
    [
        ("gpt-oss-20b", "localhost:8000", True),
        ("openai/gpt-oss-120b", "192.168.1.4", True),
        ("deepseek-r1", "[::1]:11434", True),
        ("mistral-7b", "vllm:8000", True),
        ("deepseek-r1", "api.deepseek.com", False),
        ("gpt-5-mini", "localhost:4000", False),
        ("anthropic/claude-sonnet-4-5", "localhost:4000", False),
    ],
)
def test_a_private_server_is_a_proxy_only_for_a_model_that_cannot_be_run_there(model, host, expected):
    assert is_self_hosted(PriceQuery(model, "openai", f"http://{host}/v1")) == expected


@pytest.mark.slow
async def test_a_model_on_this_machine_has_no_list_price(provider, new_run):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    provider.script("a", "b", whole({"model": "qwen.gguf", "choices": [{"message": {"content": "c"}}], "usage": usage}))
    with new_run(priced=True).trial():
        replies = [await tk.model(f"openai/{name}").chat("hello") for name in ("gpt-5-mini", "gpt-oss-20b", "gpt-4o")]
    assert [reply.cost.usd is None for reply in replies] == [False, True, True]


async def test_a_reply_offers_logprobs_live_and_replayed(provider, new_run):
    entry = {"token": "Yes", "logprob": -0.1, "top_logprobs": [{"token": "No", "logprob": -2.4}]}
    choice = {"delta": {"content": "Yes"}, "logprobs": {"content": [entry]}, "finish_reason": "stop"}
    provider.script(
        Raw(f"data: {json.dumps({'choices': [choice]})}\n\n".encode(), stream=True),
        whole({"output": [{"type": "message", "content": [{"text": "Yes", "logprobs": [entry]}]}]}),
    )
    for prefix in ("openai", "openai-responses") * 2:
        with new_run(cache="use").trial():
            reply = await tk.model(f"{prefix}/m").chat("hello", logprobs=True, top_logprobs=1)
        [token] = reply.logprobs
        assert (token.token, token.logprob, token.top_logprobs[0].token) == ("Yes", -0.1, "No")
    assert provider.requests[1].body["include"] == ["message.output_text.logprobs"]
    assert (await tk.model("openai/m").chat("hello")).logprobs is None

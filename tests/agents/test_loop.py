import json

import pytest
from support.benchmarks import MODEL
from support.provider import Fail, Raw, Say

import trialkit as tk
from trialkit.errors import Halted
from trialkit.models.provider_errors import classify_error
from trialkit.models.wires.bedrock_converse import BedrockConverse
from trialkit.models.wires.gemini_content import GeminiContent
from trialkit.models.wires.wire_format import Prompt

CLAUDE = "anthropic/claude-haiku-4-5"
TOO_LONG = Fail(400, "prompt is too long")
READ = ("read", {"size": 600})


def read(size: int):
    return "x" * size


def raw(body):
    return Raw(json.dumps(body).encode())


def chat_reply(message, **choice):
    return raw({"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop", **choice}]})


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (MODEL, chat_reply({"content": None, "refusal": "No."})),
        (MODEL, chat_reply({"content": ""}, finish_reason="content_filter")),
        (MODEL, chat_reply({}, finish_reason="content_filter: PROHIBITED_CONTENT")),
        (MODEL, chat_reply({"content": ""}, native_finish_reason="refusal")),
        (MODEL, Fail(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy.")),
        (MODEL, Fail(400, "Rejected.", code="bio_policy")),
        (MODEL, Fail(403, "Stopped.", code="misalignment_policy_violation")),
        (CLAUDE, raw({"content": [], "stop_reason": "refusal"})),
        (CLAUDE, Fail(400, "Output blocked by content filtering policy")),
        (
            "openai-responses/gpt-4o-mini",
            raw({"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}),
        ),
        (
            "openai-responses/gpt-4o-mini",
            raw({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": []}),
        ),
    ],
)
async def test_a_refusal_ends_the_work_at_once(provider, name, reply):
    provider.script(reply)
    with pytest.raises(tk.AgentStopped) as stopped:
        await tk.tool_agent(name, [read]).run("Go.")
    assert (stopped.value.reason, len(provider.requests)) == ("refusal", 1)


def test_the_clouds_refusals_have_the_same_finish_reason():
    replies = [BedrockConverse().read_reply({"stopReason": reason}) for reason in ("refusal", "guardrail_intervened")]
    replies.append(GeminiContent().read_reply({"promptFeedback": {"blockReason": "OTHER"}}))
    for reason in ("SAFETY", "ESCALATION"):
        replies.append(GeminiContent().read_reply({"candidates": [{"finishReason": reason}]}))
    assert {reply.finish_reason for reply in replies} == {"content_filter"}


def test_a_suspended_google_account_stops_the_run():
    reply = GeminiContent().read_reply({"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]})
    assert classify_error(200, {}, reply.error).kind == "fatal"


async def test_a_limit_on_tokens_is_refused_without_token_counts(provider):
    provider.answer = lambda seen: Say(tools=[READ], input=0, output=0)
    with pytest.raises(Halted, match="no token counts"):
        await tk.tool_agent(MODEL, [read], max_tokens=100).run("Go.")


async def test_cache_breakpoints_follow_the_conversation(provider):
    provider.script(Say(tools=[READ]), Say(tools=[READ] * 15), Say(tools=[READ]), "Done.")
    await tk.tool_agent(tk.model(CLAUDE, prompt_caching=True), [read], system="Read.").run("Go.")
    for seen, expected in zip(provider.requests, ([0], [0, 2], [2, 4], [4, 6]), strict=True):
        messages = seen.body["messages"]
        assert [
            index for index, message in enumerate(messages) if "cache_control" in message["content"][-1]
        ] == expected
        assert seen.body["system"][-1]["cache_control"] == {"type": "ephemeral"}
        assert json.dumps(seen.body).count("cache_control") == len(expected) + 1


async def test_caching_is_asked_for_only_where_it_is_known(provider, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "test")
    for name in (MODEL, "openrouter/anthropic/claude-haiku-4.5"):
        await tk.model(name, prompt_caching=True).chat("Hello")
    assert [set(seen.body) - {"model", "messages"} for seen in provider.requests] == [set(), {"cache_control"}]

    for name, points in (("us.anthropic.claude-haiku-4-5-20251001-v1:0", 1), ("meta.llama3-8b-instruct-v1:0", 0)):
        prompt = Prompt([{"role": "user", "content": "Hello"}], caching=True, model=name)
        assert str(BedrockConverse().build_request(prompt)).count("cachePoint") == points


async def test_cached_tokens_have_their_own_prices(provider):
    usage = {"input_tokens": 1000, "cache_creation_input_tokens": 8000, "cache_read_input_tokens": 50_000}
    body = {"model": "claude-haiku-4-5", "content": [], "stop_reason": "end_turn"}
    provider.script(raw(body | {"usage": usage | {"output_tokens": 200}}))
    reply = await tk.model(CLAUDE, prompt_caching=True).chat("Hello")
    assert (reply.usage.input_tokens, reply.usage.cache_write_tokens) == (59_000, 8000)
    assert reply.cost.usd == pytest.approx((1000 + 8000 * 1.25 + 50_000 * 0.1 + 200 * 5) / 1e6)


def small_context(characters, replies):
    """Answers like a model whose context window holds this many characters."""
    replies = iter(replies)

    def answer(seen):
        if len(json.dumps(seen.body["messages"])) > characters:
            return TOO_LONG
        return next(replies) if "tools" in seen.body else "THE SUMMARY"

    return answer


async def test_compaction_keeps_the_instruction_and_each_call_with_its_result(provider):
    provider.answer = small_context(4000, [*[Say(tools=[READ, READ])] * 7, "First.", Say(tools=[READ] * 4), "Second."])
    transcript = await tk.converse(tk.tool_agent(MODEL, [read], compaction=True), user=["One.", "Two."])
    assert [turn.reply for turn in transcript.turns] == ["First.", "Second."]
    for seen in provider.requests:
        messages = seen.body["messages"]
        asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    opening = provider.requests[-1].body["messages"][0]["content"]
    assert opening.startswith("Two.") and opening.endswith("THE SUMMARY")


async def test_one_huge_result_is_cut_and_a_huge_instruction_is_the_end(provider):
    agent = tk.tool_agent(MODEL, [read], compaction=True)
    provider.answer = small_context(3000, [Say(tools=[("read", {"size": 50_000})]), "Done."])
    assert await agent.run("Go.") == "Done."
    assert "left out" in provider.requests[-1].text
    with pytest.raises(tk.AgentStopped, match="context window"):
        await agent.run("Go. " * 1000)


async def test_a_summary_counts_against_the_limits_and_is_shortened_if_it_must_be(provider):
    provider.script(Say(tools=[READ]), Say(tools=[READ]), TOO_LONG, TOO_LONG, "THE SUMMARY")
    with pytest.raises(tk.AgentStopped, match="step limit"):
        await tk.tool_agent(MODEL, [read], compaction=True, max_steps=3).run("Go.")
    assert len(provider.requests) == 5
    assert len(provider.requests[4].text) < len(provider.requests[3].text)

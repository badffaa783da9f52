import json

import pytest
from support.provider import Raw

import trialkit as tk
from trialkit.agents.remote import AgentError
from trialkit.agents.streamed_replies import StreamedReply

LOOK = {"name": "look", "arguments": {"q": 1}}


def stream(*events):
    """An event is its data, or a pair of its name and its data."""
    text = ""
    for event in events:
        name, data = event if isinstance(event, tuple) else ("", event)
        text += f"event: {name}\n" if name else ""
        text += f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
    return text.encode()


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


async def converse(provider, content, **options):
    provider.script(Raw(content, stream=True, **options))
    return await tk.converse(provider.url + "/agent", user=["hi"])


STREAMS = {
    "plain text": stream("It", " is", " ", "42"),
    "JSON strings": stream('"It is"', '" 42"', "[DONE]"),
    "comments and CRLF": b"\xef\xbb\xbfdata: It is\r\n\r\n: ping\r\n\r\nid: 1\r\ndata:  42\r\n",
    "deltas": stream({"delta": "It is"}, {"delta": {"content": " 42"}}, {"usage": 3}),
    "named": stream(("status", "working"), ("token", {"token": "It is 42"}), ("done", "ok")),
    "then the whole": stream({"text": "It is"}, {"text": " 42"}, {"type": "final", "content": "It is 42"}),
    "last piece when done": stream({"response": "It is", "done": False}, {"response": " 42", "done": True}),
    "reasoning": stream({"type": "reasoning-delta", "delta": "Hm."}, {"type": "text-delta", "delta": "It is 42"}),
    "OpenAI": stream(chunk(content="It is"), chunk(content=" 42"), chunk("stop")),
    "OpenAI with no finish reason": stream(chunk(content="It is 42"), "[DONE]"),
    "Anthropic": stream(
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "It is 42"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ),
}


@pytest.mark.parametrize("content", STREAMS.values(), ids=STREAMS)
async def test_the_pieces_are_joined_and_tool_calls_are_not_assumed_absent(provider, content):
    transcript = await converse(provider, content)
    assert (transcript.turns[0].reply, transcript.tools_hidden) == ("It is 42", True)


def test_a_stream_may_arrive_a_byte_at_a_time():
    reply = StreamedReply()
    for byte in "data: café\r\ndata: au\r\n\r\ndata:  lait\r\n\r\n".encode():
        reply.feed(bytes([byte]))
    assert reply.assemble() == {"content": "café\nau lait"}


@pytest.mark.parametrize(
    "content",
    [
        stream(("tool_call", LOOK), ("tool_result", {"content": "found"}), {"delta": "ok"}),
        stream(("tool_call", LOOK), {"delta": "ok"}, ("done", {"tool_calls": [LOOK]})),
        stream({"content": "ok", "tool_calls": [LOOK]}),
        stream(
            chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "look", "arguments": '{"q":'}}]),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": "1}"}}]),
            chunk("tool_calls", content="ok"),
        ),
    ],
)
async def test_tool_calls_are_read(provider, content):
    transcript = await converse(provider, content)
    assert [(call.name, call.arguments) for call in transcript.tool_calls] == [("look", {"q": 1})]
    assert (transcript.turns[0].reply, transcript.tools_hidden) == ("ok", False)


async def test_a_tool_event_that_cannot_be_read_hides_the_tool_calls(provider):
    transcript = await converse(provider, stream(("tool_start", "refund"), {"content": "ok", "tool_calls": []}))
    assert transcript.tools_hidden


@pytest.mark.parametrize(
    ("content", "drop", "message"),
    [
        (stream("It is"), True, "broke off its stream"),
        (b'data: {"delta": "It"}\n\ndata: {"del', False, "in the middle of an event"),
        (stream(chunk(content="It is")), False, "before its reply was complete"),
        (stream("It is", ("error", "overloaded")), False, "sent an error in its stream: overloaded"),
        (stream({"delta": "It is"}, {"error": {"message": "no"}}), False, "sent an error"),
        (stream({"unheard_of": "It is"}), False, "sent no text"),
        (b"", False, "sent no text"),
    ],
)
async def test_part_of_a_reply_is_an_error(provider, content, drop, message):
    with pytest.raises(AgentError, match=message):
        await converse(provider, content, drop=drop)

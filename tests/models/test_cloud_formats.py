"""Gemini's and Bedrock's own formats, and /v1/completions, as an app's own calls."""

import base64
import json

import anthropic
import httpx
import openai
import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st
from support.calls import calls
from support.provider import Raw

from trialkit.evals.trial_view import TrialView
from trialkit.models.streams import StreamReader
from trialkit.models.wires.aws_event_stream import CONTENT_TYPE, encode_frame, frames_to_lines, lines_to_frames
from trialkit.models.wires.bedrock_converse import BedrockConverse

HELLO = [{"role": "user", "content": "hello"}]
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "hello"}]}]}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "hello"}]}]}
FINISH_REASONS = {
    "STOP": "stop",
    "end_turn": "stop",
    "tool_use": "tool_calls",
    "MAX_TOKENS": "length",
    "SAFETY": "content_filter",
    None: "content_filter",
}
CLAUDE_EVENTS = [
    {"type": "message_start", "message": {"model": "claude-sonnet-4-5-20250929", "usage": {"input_tokens": 1000}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
    {"type": "message_stop"},
]
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 2}}


def frame(kind, payload):
    return encode_frame({":event-type": kind, ":message-type": "event"}, json.dumps(payload).encode())


def chunk(event):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"})


def binary(*frames):
    return Raw(b"".join(frames), headers={"content-type": CONTENT_TYPE})


def whole(body, **headers):
    return Raw(json.dumps(body).encode(), headers=headers)


def sse(*events):
    lines = [f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events]
    return Raw("".join(lines).encode(), stream=True)


def payloads(content):
    """Decoded by botocore, which checks the lengths and checksums."""
    buffer = EventStreamBuffer()
    buffer.add_data(content)
    return [json.loads(message.payload) for message in buffer]


def stored_text(tmp_path):
    return "".join(path.read_text() for path in (tmp_path / "store" / "cache").rglob("*.json"))


def post(run, url, body, **arguments):
    with run.trial() as step:
        response = httpx.post(url, json=body, verify=False, **arguments)  # Loading certificates is slow.
    [span] = step.trial_state.spans.values()
    return response, span


def test_recorded_replies_give_the_expected_values_live_and_replayed(shared, provider, new_run):
    folder = shared / "data" / "gemini-bedrock-responses"
    examples = [each for each in json.loads((folder / "expected.json").read_text()) if each["status"] == 200]
    assert len(examples) == 18
    run = new_run(cache="use")
    with httpx.Client() as client:
        for expected in examples:
            name, model = expected["file"], expected["model"]
            content = (folder / name).read_bytes()
            is_stream = "stream" in name
            if name.startswith("gemini"):
                action = "streamGenerateContent?alt=sse" if is_stream else "generateContent"
                path, body, raw = f"/v1beta/models/{model}:{action}", GEMINI, Raw(content, stream=is_stream)
            else:
                action = "converse-stream" if is_stream else "converse"
                path, body, raw = f"/model/{model}/{action}", CONVERSE, binary(content) if is_stream else Raw(content)
            provider.script(raw)

            for cached in (False, True):
                with run.trial() as step:
                    response = client.post(provider.url + path, json=body | {"example": name})
                [span] = step.trial_state.spans.values()
                assert response.content == content if is_stream else response.json() == json.loads(content)
                assert (span.error, span.input, span.call.cached, span.call.model) == (None, HELLO, cached, model)
                usage = {kind: getattr(span.call.usage, f"{kind}_tokens") for kind in expected["usage"]}
                assert usage == {kind: tokens or 0 for kind, tokens in expected["usage"].items()}, name
                assert span.output == expected["text"]
                tool_calls = [{"name": call.name, "arguments": call.arguments} for call in span.call.tool_calls]
                assert tool_calls == expected["tool_calls"]
                reason = "tool_calls" if tool_calls else FINISH_REASONS[expected["finish_reason"]]
                assert span.call.finish_reason == reason
    assert len(provider.requests) == len(examples)


@pytest.mark.slow
def test_anthropic_on_bedrock_and_vertex_is_priced_and_replayed_without_its_signature(provider, new_run, tmp_path):
    def ask_bedrock(number):
        keys = {"aws_access_key": f"AKIADUMMY000{number}", "aws_secret_key": "x", "aws_session_token": f"tok{number}"}
        client = anthropic.AnthropicBedrock(base_url=provider.url, aws_region="us-east-1", **keys)
        model = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
        return client.messages.create(model=model, messages=HELLO, max_tokens=9, stream=True)

    def ask_vertex(number):
        client = anthropic.AnthropicVertex(base_url=provider.url, region="r", project_id="p", access_token=f"t{number}")
        return client.messages.create(model="claude-sonnet-4-5@20250929", messages=HELLO, max_tokens=9, stream=True)

    provider.script(binary(*map(chunk, CLAUDE_EVENTS)), sse(*CLAUDE_EVENTS))
    run = new_run(cache="use", priced=True)
    for number in (0, 1):
        for ask in (ask_bedrock, ask_vertex):
            with run.trial() as step:
                assert [event.type for event in ask(number)] == [event["type"] for event in CLAUDE_EVENTS]
            [call] = calls(step)
            assert (call.cached, call.cost.usd) == (number == 1, pytest.approx(0.0045))
    assert len(provider.requests) == 2
    assert "text_delta" in stored_text(tmp_path) and "AKIA" not in stored_text(tmp_path)


def test_a_signed_request_is_sent_unchanged(provider, new_run):
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=AKIADUMMY/1/r/bedrock/aws4_request, Signature=1"}
    body = {"model": "m", "messages": HELLO, "stream": True}
    post(new_run(), f"{provider.url}/openai/v1/chat/completions", body, headers=signed)
    assert provider.requests[0].body == body


def test_keys_and_signatures_in_a_url_stay_out_of_the_cache(provider, new_run, tmp_path):
    provider.script(whole({"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}))
    for number in (0, 1):
        query = f"key=private{number}&X-Amz-Date={number}&X-Amz-Signature=private{number}"
        _, span = post(new_run(cache="use"), f"{provider.url}/v1beta/models/m:generateContent?{query}", GEMINI)
        assert span.call.cached == (number == 1)
        assert "private" not in stored_text(tmp_path) + repr(span)


@pytest.mark.parametrize("action", ["converse-stream", "invoke-with-response-stream"])
def test_a_secret_split_across_binary_frames_is_masked_and_restored(provider, new_run, tmp_path, action):
    pieces = ["it is hunter", "2hunter2hun", "ter2."]
    key = {"authorization": "Bearer hunter2hunter2hunter2"}
    events = [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": piece}}} for piece in pieces]
    events.append({"messageStop": {"stopReason": "end_turn"}})
    frames = [frame(*next(iter(event.items()))) if action == "converse-stream" else chunk(event) for event in events]
    provider.script(binary(*frames))
    for cached in (False, True):
        response, span = post(new_run(cache="use"), f"{provider.url}/model/m/{action}", CONVERSE, headers=key)
        assert (span.call.cached, span.output) == (cached, "".join(pieces))
        assert len(payloads(response.content)) == 4
    assert "it is [masked]" in stored_text(tmp_path) and "hunter" not in stored_text(tmp_path)


TEXT = frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hi"}})
STOP = frame("messageStop", {"stopReason": "end_turn"})
THROTTLED = encode_frame({":message-type": "exception", ":exception-type": "throttlingException"}, b"{}")


@pytest.mark.parametrize(
    ("frames", "problem"),
    [
        ([TEXT], "ended before"),
        ([TEXT, STOP[:-3]], "ended before"),
        ([TEXT.replace(b"Hi", b"Ho"), STOP], "checksum"),
        ([b"not an event stream"], "length"),
        ([TEXT, THROTTLED], "throttlingException"),
    ],
)
def test_a_faulty_binary_stream_reaches_the_app_and_is_an_error(provider, new_run, tmp_path, frames, problem):
    provider.script(binary(*frames))
    response, span = post(new_run(cache="use"), f"{provider.url}/model/m/converse-stream", CONVERSE)
    assert problem in span.error
    assert response.content == b"".join(frames)
    assert not stored_text(tmp_path)


@given(st.lists(st.binary(max_size=30) | st.text(max_size=30).map(str.encode), max_size=4), st.integers(1, 40))
def test_any_frames_survive_recording_and_any_chunking(contents, size):
    frames = [encode_frame({":event-type": "x"}, content) for content in contents]
    wrapped = [frame("chunk", {"bytes": base64.b64encode(content).decode()}) for content in contents]
    stream = b"".join(frames + wrapped)
    assert lines_to_frames(frames_to_lines(stream)) == stream
    reader = StreamReader(BedrockConverse())
    assert b"".join(reader.feed(stream[start : start + size]) for start in range(0, len(stream), size)) == stream


@pytest.mark.parametrize(
    ("request_body", "reply"),
    [
        ({"prompt": "hello"}, {"generation": "Hi", "stop_reason": "stop"}),
        ({"prompt": "hello"}, {"outputs": [{"text": "Hi", "stop_reason": "stop"}]}),
        ({"inputText": "hello"}, {"results": [{"outputText": "Hi", "completionReason": "FINISH"}]}),
        ({"message": "hello"}, {"text": "Hi", "finish_reason": "COMPLETE"}),
        ({"messages": HELLO}, {"choices": [{"message": {"content": "Hi"}, "stop_reason": "stop"}]}),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_invoke_model_reads_each_makers_format(provider, new_run, request_body, reply, stream):
    counts = {"x-amzn-bedrock-input-token-count": "7", "x-amzn-bedrock-output-token-count": "2"}
    provider.script(binary(chunk(reply | METRICS)) if stream else whole(reply, **counts))
    action = "invoke-with-response-stream" if stream else "invoke"
    _, span = post(new_run(), f"{provider.url}/model/arn%3Aaws%3Abedrock%3Aprofile%2Fabc/{action}", request_body)
    assert (span.input, span.output, span.call.model) == (HELLO, "Hi", "arn:aws:bedrock:profile/abc")
    assert (span.call.usage.input_tokens, span.call.usage.output_tokens, span.call.finish_reason) == (7, 2, "stop")


def test_gemini_may_stream_one_json_array(provider, new_run):
    first = {"candidates": [{"content": {"parts": [{"text": "H"}]}}]}
    last = {"candidates": [{"content": {"parts": [{"text": "i"}]}, "finishReason": "STOP"}]}
    provider.script(whole([first, last]), whole([first]))
    url = f"{provider.url}/v1beta/models/m:streamGenerateContent"
    for cached in (False, True):
        response, span = post(new_run(cache="use"), url, GEMINI)
        assert (response.json(), span.output, span.call.cached) == ([first, last], "Hi", cached)
    assert post(new_run(), url, GEMINI)[1].error


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_are_read_and_a_stream_is_asked_for_its_token_counts(provider, new_run):
    usage = {"prompt_tokens": 7, "completion_tokens": 2}
    choices = [{"index": 0, "text": "Hi", "finish_reason": "length"}]
    provider.script(whole({"choices": choices, "usage": usage}), sse({"choices": choices}, {"usage": usage}))
    for stream in (False, True):
        with new_run().trial() as step:
            reply = openai.OpenAI().completions.create(model="m", prompt="hello", stream=stream)
            assert [each.choices[0].text for each in (reply if stream else [reply])] == ["Hi"]
        [span] = step.trial_state.spans.values()
        assert (span.input, span.output, span.call.finish_reason) == (HELLO, "Hi", "length")
        assert (span.call.usage.input_tokens, span.call.usage.output_tokens) == (7, 2)


def test_gemini_tool_results_are_matched_by_name_since_its_calls_have_no_ids(provider, new_run):
    asked = [{"functionCall": {"name": "weather", "args": {"city": city}}} for city in ("Oslo", "Rome")]
    answered = [{"function_response": {"name": "weather", "response": {"c": degrees}}} for degrees in (3, 20)]
    for parts in (asked, [{"text": "Rome"}]):
        provider.script(whole({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    history = [*GEMINI["contents"], {"role": "model", "parts": asked}, {"parts": answered}]
    with new_run().trial() as step:
        for contents in (history[:1], history):
            httpx.post(f"{provider.url}/v1beta/models/m:generateContent", json={"contents": contents}, verify=False)
    tool_calls = TrialView(step.trial_state).transcript.tool_calls
    results = [(call.arguments["city"], json.loads(call.result)) for call in tool_calls]
    assert results == [("Oslo", {"c": 3}), ("Rome", {"c": 20})]


def test_arguments_that_vertex_streams_in_pieces_are_joined(provider, new_run):
    pieces = [
        {"name": "route", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.stops[0].city", "stringValue": "Os", "willContinue": True}]},
        {"partialArgs": [{"jsonPath": "$.stops[0].city", "stringValue": "lo"}, {"jsonPath": "$.n", "numberValue": 2}]},
        {},
    ]
    events = [{"candidates": [{"content": {"parts": [{"functionCall": piece}]}}]} for piece in pieces]
    provider.script(sse(*events, {"candidates": [{"finishReason": "STOP"}]}))
    _, span = post(new_run(), f"{provider.url}/v1/models/m:streamGenerateContent?alt=sse", GEMINI)
    [call] = span.call.tool_calls
    assert (call.name, call.arguments) == ("route", {"stops": [{"city": "Oslo"}], "n": 2})


def test_gemini_embeddings_are_read_and_replayed(provider, new_run):
    provider.script(whole({"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": 3}}))
    url = f"{provider.url}/v1beta/models/gemini-embedding-001:batchEmbedContents"
    for cached in (False, True):
        _, span = post(new_run(cache="use"), url, {"requests": [{"content": {"parts": [{"text": "hello"}]}}]})
        assert (span.input, span.call.usage.input_tokens, span.call.cached) == (HELLO, 3, cached)

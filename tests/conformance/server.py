"""The model's side of the conversation, in each wire format: it calls the tool, and then answers."""

import base64
import json

from conformance.scenario import ANSWER, CLAUDE, GEMINI, TOKENS, TOOL_ARGUMENTS, TOOL_RESULT
from support.provider import Raw, Say, _anthropic

from trialkit.models.wires.aws_event_stream import encode_frame


def answer(seen):
    """Reply to one request to the `Provider`."""
    body = json.dumps(seen.body)
    if TOOL_RESULT not in body:
        say = Say(tools=[("get_weather", TOOL_ARGUMENTS)], input=TOKENS[0][0], output=TOKENS[0][1])
    else:
        say = Say(ANSWER, input=TOKENS[1][0], output=TOKENS[1][1])
        if '"name": "submit"' in body:  # DSPy's agent gives its answer through a tool.
            say.tools = [("submit", {"answer": ANSWER})]

    operation = seen.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
    if operation in ("generateContent", "streamGenerateContent"):
        return _gemini(say, is_stream=operation == "streamGenerateContent")
    if operation in ("converse", "converse-stream"):
        return _converse(say, is_stream=operation == "converse-stream")
    if operation in ("invoke", "invoke-with-response-stream"):
        return _anthropic_on_bedrock(say, is_stream=operation != "invoke")
    return say


def _gemini(say, is_stream):
    parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.tools]
    if say.text:
        parts = [{"text": say.text[:4]}, {"text": say.text[4:]}] if is_stream else [{"text": say.text}]
    chunks = [
        {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": GEMINI} for part in parts
    ]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = {
        "promptTokenCount": say.input,
        "candidatesTokenCount": say.output,
        "totalTokenCount": say.input + say.output,
    }
    if not is_stream:
        return Raw(json.dumps(chunks[0]).encode())
    return Raw("".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode(), stream=True)


def _converse(say, is_stream):
    usage = {"inputTokens": say.input, "outputTokens": say.output, "totalTokens": say.input + say.output}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    events = [("messageStart", {"role": "assistant"})]
    if say.tools:
        [(name, arguments)] = say.tools
        tool = {"toolUseId": "tool_1", "name": name}
        block = {"toolUse": tool | {"input": arguments}}
        stop = {"stopReason": "tool_use"}
        events.append(("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": tool}}))
        delta = {"toolUse": {"input": json.dumps(arguments)}}
    else:
        block = delta = {"text": say.text}
        stop = {"stopReason": "end_turn"}

    if not is_stream:
        output = {"output": {"message": {"role": "assistant", "content": [block]}}}
        return Raw(json.dumps(output | stop | metadata).encode())
    events.append(("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta}))
    events += [("contentBlockStop", {"contentBlockIndex": 0}), ("messageStop", stop), ("metadata", metadata)]
    return _event_stream(events)


def _anthropic_on_bedrock(say, is_stream):
    calls = [("tool_1", name, arguments) for name, arguments in say.tools]
    body, events = _anthropic({"model": CLAUDE}, say, calls)
    if not is_stream:
        return Raw(json.dumps(body).encode())
    return _event_stream([("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in events])


def _event_stream(events):
    frames = []
    for name, payload in events:
        headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
        frames.append(encode_frame(headers, json.dumps(payload).encode()))
    return Raw(b"".join(frames), headers={"content-type": "application/vnd.amazon.eventstream"})

"""A wire format in one file. It is unlike the built-in ones wherever Gemini's and Bedrock's are.

The URL names the model and chooses streaming, the key has its own header, and a stream is not server-sent events:
each event is one byte that gives its length, and then JSON.
"""

import json
import re

from trialkit.models.wires.stream_decoding import StreamEvent
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Provider
from trialkit.records.chat_messages import span_message
from trialkit.records.usage import Usage

URL = re.compile(r"/toys/(?P<model>[^/]+)/say(-slowly)?$")


class ToyFormat(ChatFormat):
    path = "/toys/MODEL/say"
    prompt_fields = ("lines",)
    stream_content_type = "application/x-toy-stream"
    providers = {"toy": Provider("toy", "http://127.0.0.1:1", ("TOY_BASE_URL",), ("TOY_API_KEY",))}

    def matches_path(self, path):
        return URL.search(path) is not None

    def is_model_call(self, body):
        return "lines" in body

    def read_model(self, url, body):
        return URL.search(url)["model"]

    def read_messages(self, body):
        return [span_message(role, text) for role, text in body["lines"]]

    def body_for_cache_key(self, body):
        return {name: value for name, value in body.items() if name != "nonce"}

    def build_request(self, prompt):
        return {"lines": [[message["role"], message["content"]] for message in prompt.messages]}

    def address_request(self, model, body):
        verb = "say-slowly" if body.get("stream") else "say"
        return f"/toys/{model}/{verb}", {name: value for name, value in body.items() if name != "stream"}

    def request_headers(self, api_key):
        return {"api-key": api_key}

    def read_reply(self, body):
        if "bill" not in body:
            return ParsedReply(text=body["said"])
        usage = Usage(calls=1, input_tokens=body["bill"]["in"], output_tokens=body["bill"]["out"])
        return ParsedReply(text=body["said"], finish_reason="stop", usage=usage)

    def new_stream_decoder(self):
        return LengthPrefixDecoder()

    def merge_events(self, events):
        return events[-1] | {"said": "".join(event["said"] for event in events)}

    def has_token(self, event):
        return bool(event["said"])

    def is_last_event(self, event):
        return "bill" in event


class LengthPrefixDecoder:
    def __init__(self):
        self._buffer = b""

    def decode(self, chunk):
        self._buffer += chunk
        events = []
        while self._buffer and len(self._buffer) > self._buffer[0]:
            size = 1 + self._buffer[0]
            raw, self._buffer = self._buffer[:size], self._buffer[size:]
            events.append(StreamEvent(raw, json.loads(raw[1:])))
        return events

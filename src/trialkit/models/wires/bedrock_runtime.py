"""What the two APIs of Amazon Bedrock share: a URL that names the model and chooses streaming, and binary streams."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

from trialkit.models.wires import aws_event_stream
from trialkit.models.wires.stream_decoding import StreamDecoder
from trialkit.models.wires.wire_format import WireFormat
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json

# A model's name may be an ARN, which has slashes in it.
_PATH = re.compile(r"/model/(?P<model>.+)/(?P<action>[a-z-]+)/?$")


class BedrockFormat(WireFormat):
    """`POST /model/MODEL/ACTION`."""

    action: str
    stream_action: str
    default_provider = "bedrock"
    only_provider = "bedrock"
    is_chat = True
    stream_content_type = aws_event_stream.CONTENT_TYPE

    def matches_path(self, path: str) -> bool:
        match = _PATH.search(path)
        return match is not None and match["action"] in (self.action, self.stream_action)

    def read_model(self, url: str, body: Json) -> str:
        match = _PATH.search(urlsplit(url).path)
        return unquote(match["model"]) if match else ""

    def address_request(self, model: str, body: Json) -> tuple[str, Json]:
        body = dict(body)
        action = self.stream_action if body.pop("stream", False) else self.action
        return _build_path(model, action), body

    def readdress_request(self, model: str, url: str, body: Json) -> tuple[str, Json]:
        action = urlsplit(url).path.rstrip("/").rpartition("/")[2]
        return _build_path(model, action), body

    def read_usage_headers(self, headers: Mapping[str, str]) -> Usage | None:
        input_tokens = headers.get("x-amzn-bedrock-input-token-count", "")
        output_tokens = headers.get("x-amzn-bedrock-output-token-count", "0")
        if not (input_tokens.isdecimal() and output_tokens.isdecimal()):
            return None
        return Usage(calls=1, input_tokens=int(input_tokens), output_tokens=int(output_tokens))

    def new_stream_decoder(self) -> StreamDecoder:
        return aws_event_stream.EventStreamDecoder()

    def stream_to_lines(self, content: bytes) -> list[str]:
        return aws_event_stream.frames_to_lines(content)

    def lines_to_stream(self, lines: list[str]) -> bytes:
        return aws_event_stream.lines_to_frames(lines)


def _build_path(model: str, action: str) -> str:
    # aiohttp would unescape a colon after the path had been signed.
    return f"/model/{quote(model, safe=':')}/{action}"

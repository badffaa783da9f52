"""Anthropic's Messages API on Vertex AI, where the URL names the model. On Bedrock, see `bedrock_invoke.py`."""

import re
from urllib.parse import quote, unquote, urlsplit

from trialkit.models.wires.anthropic_messages import AnthropicMessages
from trialkit.models.wires.gemini_content import VERTEX
from trialkit.values.json_data import Json

_PATH = re.compile(r"/publishers/anthropic/models/(?!count-tokens)(?P<model>[^/]+):(rawPredict|streamRawPredict)/?$")


class AnthropicOnVertex(AnthropicMessages):
    """`POST /publishers/anthropic/models/MODEL:rawPredict` and `:streamRawPredict`."""

    default_provider = "vertex"
    only_provider = "vertex"
    providers = {"vertex": VERTEX}

    def serves(self, model: str) -> bool:
        return model.startswith("claude")

    def matches_path(self, path: str) -> bool:
        return _PATH.search(unquote(path)) is not None

    def is_model_call(self, body: Json) -> bool:
        return "messages" in body

    def read_model(self, url: str, body: Json) -> str:
        match = _PATH.search(unquote(urlsplit(url).path))
        return match["model"] if match else ""

    def address_request(self, model: str, body: Json) -> tuple[str, Json]:
        action = "streamRawPredict" if body.get("stream") else "rawPredict"
        path = f"/publishers/anthropic/models/{quote(model, safe='@')}:{action}"
        return path, {"anthropic_version": "vertex-2023-10-16"} | body

    def request_headers(self, api_key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

"""The wire formats of Google's embedding models, on Google AI Studio and Vertex AI."""

import re
from urllib.parse import quote, unquote, urlsplit

from trialkit.models.wires.google_api import GoogleFormat
from trialkit.models.wires.wire_format import EmbeddingFormat, ParsedReply
from trialkit.records.chat_messages import SpanMessage, span_message
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count

_PATH = re.compile(r"/models/(?P<model>[^/]+):(?P<action>embedContent|batchEmbedContents|predict)/?$")
_PREDICT_MODELS = re.compile(r"text-(multilingual-)?embedding|textembedding|gemini-embedding-0")
"""Vertex AI serves these through `predict`, which is also the action of many models that embed nothing."""


class GeminiEmbeddings(GoogleFormat, EmbeddingFormat):
    """`POST /models/MODEL:embedContent`, `:batchEmbedContents` and `:predict`, which never stream."""

    path = ":embedContent"
    prompt_fields = ("content", "requests", "instances")

    def matches_path(self, path: str) -> bool:
        match = _PATH.search(unquote(path))
        if match is None:
            return False
        return match["action"] != "predict" or _PREDICT_MODELS.match(match["model"]) is not None

    def is_model_call(self, body: Json) -> bool:
        return any(name in body for name in self.prompt_fields)

    def read_model(self, url: str, body: Json) -> str:
        match = _PATH.search(unquote(urlsplit(url).path))
        return match["model"] if match else ""

    def read_messages(self, body: Json) -> list[SpanMessage]:
        messages = []
        for item in body.get("requests") or body.get("instances") or [body]:
            content = item["content"]
            if isinstance(content, dict):
                content = [part.get("text", "[media]") for part in content["parts"]]
            messages.append(span_message("user", content))
        return messages

    def build_request(self, texts: list[str]) -> Json:
        [text] = texts  # Most of Vertex AI's models take only one.
        return {"text": text}

    def address_request(self, model: str, body: Json) -> tuple[str, Json]:
        options = dict(body)
        text = options.pop("text")
        if "dimensions" in options:
            options["outputDimensionality"] = options.pop("dimensions")
        path = f"/models/{quote(model, safe='@')}"
        if _PREDICT_MODELS.match(model):
            return f"{path}:predict", {"instances": [{"content": text}], "parameters": options}
        return f"{path}:embedContent", {"content": {"parts": [{"text": text}]}, "embedContentConfig": options}

    def readdress_request(self, model: str, url: str, body: Json) -> tuple[str, Json]:
        action = unquote(urlsplit(url).path).rstrip("/").rpartition(":")[2]
        return f"/models/{quote(model, safe='@')}:{action}", body

    def read_vectors(self, body: Json) -> list[list[float]]:
        return [embedding["values"] for embedding in _list_embeddings(body)]

    def read_reply(self, body: Json) -> ParsedReply:
        embeddings = _list_embeddings(body)
        tokens = read_count(body.get("usageMetadata"), "promptTokenCount")
        tokens = tokens or sum(read_count(embedding.get("statistics"), "token_count") for embedding in embeddings)
        return ParsedReply(
            finish_reason="stop" if embeddings else "",
            usage=Usage(calls=1, input_tokens=tokens) if tokens else None,
            error=body.get("error"),
        )


def _list_embeddings(body: Json) -> list[Json]:
    if "embedding" in body:
        return [body["embedding"]]
    return body.get("embeddings") or [prediction["embeddings"] for prediction in body.get("predictions") or ()]

"""The wire formats of Amazon's Titan and Cohere's embedding models, through Bedrock's InvokeModel API."""

import re

from trialkit.errors import UsageError
from trialkit.models.wires.bedrock_runtime import BedrockFormat
from trialkit.models.wires.wire_format import EmbeddingFormat, ParsedReply
from trialkit.records.chat_messages import SpanMessage, span_message
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count

_MODELS = re.compile(r"amazon\.titan-embed|cohere\.embed")


class BedrockEmbeddings(BedrockFormat, EmbeddingFormat):
    """`POST /model/MODEL/invoke`, for a model that embeds text."""

    path = "/invoke"
    action = "invoke"
    stream_action = "invoke"  # These models never stream.
    prompt_fields = ("inputText", "texts")
    is_chat = False

    def matches_path(self, path: str) -> bool:
        return super().matches_path(path) and _MODELS.search(path) is not None

    def is_model_call(self, body: Json) -> bool:
        return any(name in body for name in self.prompt_fields)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return [span_message("user", text) for text in body.get("texts") or [body["inputText"]]]

    def build_request(self, texts: list[str]) -> Json:
        [text] = texts  # Titan takes only one.
        return {"inputText": text}

    def address_request(self, model: str, body: Json) -> tuple[str, Json]:
        if not _MODELS.search(model):
            raise UsageError(f'"bedrock/{model}" cannot embed text: use a model such as "amazon.titan-embed-text-v2:0"')
        if "cohere." in model:
            options = {name: value for name, value in body.items() if name != "inputText"}
            body = {"texts": [body["inputText"]], "input_type": "search_document"} | options
        return super().address_request(model, body)

    def read_vectors(self, body: Json) -> list[list[float]]:
        if "embedding" in body:
            return [body["embedding"]]
        vectors: list[list[float]] | Json = body.get("embeddings") or []
        if isinstance(vectors, dict):  # Cohere may give them for each type of number.
            return list(vectors.get("float") or ())
        return vectors

    def read_reply(self, body: Json) -> ParsedReply:
        has_vectors = any(name in body for name in ("embedding", "embeddings", "embeddingsByType"))
        tokens = read_count(body, "inputTextTokenCount")
        return ParsedReply(
            finish_reason="stop" if has_vectors else "",
            usage=Usage(calls=1, input_tokens=tokens) if tokens else None,
        )

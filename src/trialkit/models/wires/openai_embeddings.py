"""The wire format of OpenAI's Embeddings API."""

from typing import Any

from trialkit.models.wires.usage_fields import read_openai_usage, read_reported_cost
from trialkit.models.wires.wire_format import EmbeddingFormat, ParsedReply
from trialkit.records.chat_messages import SpanMessage, span_message
from trialkit.values.json_data import Json


class OpenAIEmbeddings(EmbeddingFormat):
    """`POST /embeddings`, which never streams."""

    path = "/embeddings"
    prompt_fields = ("input",)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return read_text_inputs(body["input"])

    def build_request(self, texts: list[str]) -> Json:
        return {"input": texts}

    def read_vectors(self, body: Json) -> list[list[float]]:
        items = sorted(body["data"], key=lambda item: item.get("index", 0))
        return [item["embedding"] for item in items]

    def read_reply(self, body: Json) -> ParsedReply:
        usage = body.get("usage")
        if usage and "prompt_tokens" not in usage:  # Voyage and Jina give only a total.
            usage = usage | {"prompt_tokens": usage.get("total_tokens")}
        has_vectors = isinstance(body.get("data"), list)
        return ParsedReply(
            model=body.get("model") or "",
            finish_reason="stop" if has_vectors else "",
            usage=read_openai_usage(usage, "prompt_tokens", "completion_tokens"),
            reported_usd=read_reported_cost(usage),
            error=body.get("error"),
        )


def read_text_inputs(input: Any) -> list[SpanMessage]:
    """Return a message for each input of a request that takes one text or several."""
    messages = []
    for text in _as_batch(input):
        content = text if isinstance(text, str) else f"[{len(text)} items]"
        messages.append(span_message("user", content))
    return messages


def _as_batch(input: Any) -> list[Any]:
    """Return a list of inputs. One input is either a string or a list of token ids."""
    if isinstance(input, list) and input and not isinstance(input[0], int):
        return input
    return [input]

"""Recognize a request to a model by its URL and body, whichever library sends it and whatever its format.

This only decides that a request is a model call. The formats that trialkit can also read are in `wires/`.
"""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from trialkit.models.wires.shapes import Json, loads
from trialkit.values.record import Record

MAX_PROMPT = 10_000
"""The most characters of a prompt that are kept."""

_MODEL_PATHS = re.compile(
    r"""
    # Gemini and Vertex AI
    /(?P<google>[^/]+):(generateContent|streamGenerateContent|embedContent|batchEmbedContents|batchGenerateContent)$
    | /publishers/[^/]+/models/(?!count-tokens)(?P<vertex>[^/]+):(predict|rawPredict|streamRawPredict)$
    # Amazon Bedrock
    | /model/(?P<bedrock>.+)/(converse|converse-stream|invoke|invoke-with-response-stream)$
    | /retrieveAndGenerate(Stream)?$
    | /agentAliases/[^/]+/sessions/[^/]+/text$
    # OpenAI and Azure OpenAI
    | /chat/completions$
    | /openai/deployments/(?P<azure>[^/]+)/(completions|embeddings)$
    | /(v1|deployments/[^/]+)/(audio/(speech|transcriptions|translations)|images/(generations|edits|variations))$
    """,
    re.VERBOSE,
)
"""Paths that only a model's API has."""

_ENDPOINTS = re.compile(
    r"chat|completions?|messages|responses|interactions|generate(_stream)?|generation|embed(dings?)?|rerank"
    r"|predictions|invoke|invocations(-response-stream)?"
)
"""Last segments of a path that ordinary APIs use too, so the host or the body must confirm them."""

_PROVIDER_HOSTS = re.compile(r"api\.(openai\.com|anthropic\.com|cohere\.(com|ai)|mistral\.ai|replicate\.com)")
_PROVIDER_JOBS = ("batches", "runs")
_INPUT_FIELDS = ("prompt", "input", "inputs", "texts", "documents", "contents")
_PROMPT_FIELDS = ("system", "systemInstruction", "messages", "message", "query", "inputText", *_INPUT_FIELDS)
_TOKEN_LIMITS = ("max_tokens", "max_new_tokens", "max_output_tokens", "n_predict")


class DetectedCall(Record):
    model: str
    """Empty if the request does not name one."""
    prompt: str


def detect_model_call(method: str, url: str, body: Any) -> DetectedCall | None:
    """Describe the request if it looks like a model call. `body` is read if it is bytes, text or parsed JSON."""
    if method.upper() != "POST":
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    path = unquote(parts.path).rstrip("/")
    endpoint = path.rpartition("/")[2]

    if match := _MODEL_PATHS.search(path):
        return _describe(_json_object(body), match["google"] or match["vertex"] or match["bedrock"] or match["azure"])
    is_provider = bool(_PROVIDER_HOSTS.fullmatch(parts.hostname or ""))
    if _ENDPOINTS.fullmatch(endpoint) or (is_provider and endpoint in _PROVIDER_JOBS):
        fields = _json_object(body)
        if is_provider or _has_model_fields(path, fields):
            return _describe(fields, None)
    return None


def _json_object(body: Any) -> Json:
    if isinstance(body, bytes | bytearray):
        body = loads(bytes(body))
    elif isinstance(body, str):
        body = loads(body.encode(errors="replace"))
    return body if isinstance(body, dict) else {}


def _has_model_fields(path: str, fields: Json) -> bool:
    names_model = isinstance(fields.get("model"), str)
    parameters = fields.get("parameters")
    limits_tokens = any(
        name in fields or (isinstance(parameters, dict) and name in parameters) for name in _TOKEN_LIMITS
    )
    messages = fields.get("messages")
    has_chat = isinstance(messages, list) and any(isinstance(each, dict) and "role" in each for each in messages)
    has_input = any(name in fields for name in (*_INPUT_FIELDS, "previous_response_id"))

    if (names_model or limits_tokens) and (has_chat or has_input):
        return True
    if path.endswith(("/completions", "/completion")):  # llama.cpp needs no model.
        return "prompt" in fields
    if path.endswith("/v1/chat") and "message" in fields:  # Cohere's first chat API
        return names_model or "chat_history" in fields or "preamble" in fields
    return False


def _describe(fields: Json, model_in_path: str | None) -> DetectedCall:
    prompt = "\n".join(text for name in _PROMPT_FIELDS for text in _texts(fields.get(name)))
    return DetectedCall(model_in_path or str(fields.get("model") or ""), prompt[:MAX_PROMPT])


def _texts(value: Any, depth: int = 8) -> list[str]:
    """The strings in a part of a request, without the labels that only give its structure."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in ("role", "type")]
    if isinstance(value, list) and depth > 0:
        return [text for item in value for text in _texts(item, depth - 1)]
    return []

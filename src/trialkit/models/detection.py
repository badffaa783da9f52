"""Recognize a request to a model by its URL and body, whichever library sends it and whatever its format.

This only decides that a request is a model call. The formats that trialkit can also read are in `wires/`.
"""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.record import Record

MAX_PROMPT_CHARS = 10_000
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

_AMBIGUOUS_ENDPOINTS = re.compile(
    r"chat|completions?|messages|responses|interactions|generate(_stream)?|generation|embed(dings?)?|rerank"
    r"|predictions|invoke|invocations(-response-stream)?"
)
"""Last segments of a path that ordinary APIs use too, so the host or the body must confirm them."""

_PROVIDER_HOSTS = re.compile(r"api\.(openai\.com|anthropic\.com|cohere\.(com|ai)|mistral\.ai|replicate\.com)")
_JOB_ENDPOINTS = ("batches", "runs")
"""Last segments of a path that start model calls, but only on a provider's own host."""

_INPUT_FIELDS = ("prompt", "input", "inputs", "texts", "documents", "contents")
_PROMPT_FIELDS = ("system", "systemInstruction", "messages", "message", "query", "inputText", *_INPUT_FIELDS)
_TOKEN_LIMIT_FIELDS = ("max_tokens", "max_new_tokens", "max_output_tokens", "n_predict")


class DetectedCall(Record):
    """What can be told about a model call without knowing its wire format."""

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

    match = _MODEL_PATHS.search(path)
    if match:
        model_in_path = match["google"] or match["vertex"] or match["bedrock"] or match["azure"]
        return _describe_call(_json_object(body), model_in_path)

    is_provider = bool(_PROVIDER_HOSTS.fullmatch(parts.hostname or ""))
    if _AMBIGUOUS_ENDPOINTS.fullmatch(endpoint) or (is_provider and endpoint in _JOB_ENDPOINTS):
        fields = _json_object(body)
        if is_provider or _has_model_fields(path, fields):
            return _describe_call(fields, model_in_path=None)
    return None


def _json_object(body: Any) -> Json:
    """Return a body as a JSON object, which is empty if the body is anything else."""
    if isinstance(body, bytes | bytearray):
        body = try_parse_json(bytes(body))
    elif isinstance(body, str):
        body = try_parse_json(body.encode(errors="replace"))
    return body if isinstance(body, dict) else {}


def _has_model_fields(path: str, fields: Json) -> bool:
    """Return whether a request's body has the fields of a model call."""
    names_model = isinstance(fields.get("model"), str)
    if (names_model or _has_token_limit(fields)) and _has_prompt(fields):
        return True
    if path.endswith(("/completions", "/completion")):  # llama.cpp needs no model.
        return "prompt" in fields
    if path.endswith("/v1/chat") and "message" in fields:  # Cohere's first chat API.
        return names_model or "chat_history" in fields or "preamble" in fields
    return False


def _has_token_limit(fields: Json) -> bool:
    names = set(fields)
    if isinstance(fields.get("parameters"), dict):  # Hugging Face's servers nest their options.
        names.update(fields["parameters"])
    return not names.isdisjoint(_TOKEN_LIMIT_FIELDS)


def _has_prompt(fields: Json) -> bool:
    if any(name in fields for name in (*_INPUT_FIELDS, "previous_response_id")):
        return True
    messages = fields.get("messages")
    if not isinstance(messages, list):
        return False
    return any(isinstance(message, dict) and "role" in message for message in messages)


def _describe_call(fields: Json, model_in_path: str | None) -> DetectedCall:
    model = model_in_path or str(fields.get("model") or "")
    texts = _find_texts([fields.get(name) for name in _PROMPT_FIELDS])
    prompt = "\n".join(texts)
    return DetectedCall(model, prompt[:MAX_PROMPT_CHARS])


def _find_texts(value: Any, max_depth: int = 9) -> list[str]:
    """Return the strings in a part of a request, without the labels that only give its structure."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in ("role", "type")]
    texts = []
    if isinstance(value, list) and max_depth > 0:
        for item in value:
            texts.extend(_find_texts(item, max_depth - 1))
    return texts

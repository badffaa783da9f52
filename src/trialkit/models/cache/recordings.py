"""A model call as the cache holds it."""

import re
from typing import Any

import msgspec

from trialkit.models.cache.key_headers import headers_in_key
from trialkit.models.exchange import Request, split_secrets
from trialkit.models.provider_errors import ProviderError
from trialkit.models.wires import anthropic
from trialkit.models.wires.shapes import Json
from trialkit.records.spans import ModelCallInfo
from trialkit.values.jsonable import canonical_json
from trialkit.values.record import Record

NAMESPACE = "calls"
_CODEX_NOISE = r'Chunk ID: \w+|Wall time:? [\d.]+ seconds|chunk_id\\*":\\*"\w+|wall_time_seconds\\*":[\d.e-]+'


class Recording(Record):
    call: ModelCallInfo
    body: Any = None
    lines: list[str] = []
    """The reply as text, if it is a stream or is not strict JSON."""
    stream: bool = False
    rejection: ProviderError | None = None
    """In place of a reply, the provider's rejection of a judge's schema. A replay must fall back as the judge did."""

    @property
    def content(self) -> bytes:
        return "\n".join(self.lines).encode() if self.lines else msgspec.json.encode(self.body)


def recording(call: ModelCallInfo, content: bytes, stream: bool) -> Recording:
    try:
        return Recording(call, msgspec.json.decode(content))
    except ValueError:
        return Recording(call, lines=content.decode(errors="replace").split("\n"), stream=stream)


def key_of(request: Request) -> Json:
    body = request.body
    if request.wire is anthropic:  # Its metadata only says who asks, which is new each time that Claude Code starts.
        body = {name: value for name, value in body.items() if name != "metadata"}
    elif isinstance(asker := body.get("client_metadata"), dict) and "x-codex-installation-id" in asker:
        body = _without_codex_ids(body)
    key = {"url": split_secrets(request.url)[0], "body": body}
    if headers := headers_in_key(request.headers, request.url):
        key["headers"] = headers
    if b'"properties"' in request.content:
        key["field_order"] = _field_orders(request.body)
    return key


def _without_codex_ids(body: Json) -> Json:
    """Codex gives new ids to its session and to each item, and heads each tool's output with an id and its time."""

    def steady(item: Any) -> Any:
        if not isinstance(item, dict) or item.get("type") in ("reasoning", "item_reference"):  # Their ids name content.
            return item
        output = {"output": re.sub(_CODEX_NOISE, "", canonical_json(item["output"]))} if "output" in item else {}
        return {name: value for name, value in item.items() if name != "id"} | output

    kept = {name: value for name, value in body.items() if name not in ("client_metadata", "prompt_cache_key")}
    return kept | {"input": list(map(steady, items))} if isinstance(items := body.get("input"), list) else kept


def _field_orders(data: Any) -> list[str]:
    """Keys are otherwise in any order, but a model writes a schema's fields in theirs: the reason first, or last."""
    if isinstance(data, dict):
        own = [", ".join(fields)] if isinstance(fields := data.get("properties"), dict) else []
        return own + _field_orders([data[name] for name in sorted(data)])
    return [order for item in data for order in _field_orders(item)] if isinstance(data, list) else []

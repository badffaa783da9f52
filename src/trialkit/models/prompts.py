"""The many ways to write a conversation, as one."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from trialkit.errors import UsageError
from trialkit.models.wires.shapes import Json
from trialkit.values.jsonable import to_jsonable, to_text

Image = str | bytes | PathLike[str]

_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def conversation(messages: Any, system: str | None, images: Image | Iterable[Image]) -> list[Json]:
    """`images` join the last message."""
    turns = [_message(one) for one in (messages if isinstance(messages, list | tuple) else [messages])]
    if not turns:
        raise UsageError("chat() needs at least one message")
    if images:
        each = [images] if isinstance(images, str | bytes | PathLike) else images
        text = turns[-1].get("content") or []
        turns[-1]["content"] = [*map(_part, text if isinstance(text, list) else [text]), *map(_image, each)]
    return [{"role": "system", "content": to_text(to_jsonable(system))}, *turns] if system else turns


def _message(given: Any) -> Json:
    if isinstance(given, str):
        return {"role": "user", "content": to_jsonable(given)}
    given = getattr(given, "message", given)
    fields = dict(given) if isinstance(given, Mapping) else to_jsonable(given)
    if not isinstance(fields, dict) or "role" not in fields:
        raise UsageError(
            f'a message is text, an earlier reply, or a dict with "role" and "content", not {given!r:.200}'
        )
    if fields["role"] == "tool" and "tool_call_id" not in fields:
        raise UsageError('a message with the role "tool" needs "tool_call_id": the id of the call that it answers')
    content = fields.pop("content", None)
    if isinstance(content, list | tuple) and (fields["role"] != "tool" or _are_parts(content)):
        return {**to_jsonable(fields), "content": list(map(_part, content))}
    return {**to_jsonable(fields), "content": None if content is None else to_text(to_jsonable(content))}


def _are_parts(content: Iterable[Any]) -> bool:
    """A tool's result may also be a list of data."""
    return any(
        isinstance(part, bytes | PathLike) or (isinstance(part, dict) and part.get("type") in ("text", "image_url"))
        for part in content
    )


def _part(part: Any) -> Json:
    if isinstance(part, bytes | PathLike):
        return _image(part)
    return to_jsonable(part) if isinstance(part, Mapping) else {"type": "text", "text": to_text(to_jsonable(part))}


def _image(image: Image) -> Json:
    if isinstance(image, str) and image.startswith(("http://", "https://", "data:")):
        return {"type": "image_url", "image_url": {"url": image}}
    data = image if isinstance(image, bytes) else Path(image).read_bytes()
    if not (kind := next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)):
        raise UsageError(f"{'the image' if isinstance(image, bytes) else image} is not a PNG, JPEG, GIF or WebP file")
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{b64encode(data).decode()}"}}

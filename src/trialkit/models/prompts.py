"""Convert the arguments of `Model.chat` (text, dicts, earlier replies and images) into chat messages."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, cast

from trialkit.errors import UsageError
from trialkit.records.chat_messages import ChatMessage
from trialkit.values.json_data import Json
from trialkit.values.jsonable import to_jsonable, to_text

Image = str | bytes | PathLike[str]
"""A URL, a file's path, or a file's content."""

_IMAGE_TYPES_BY_FIRST_BYTES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def build_messages(messages: Any, system: str | None = None, images: Image | Iterable[Image] = ()) -> list[ChatMessage]:
    """Return the conversation to send. `messages` is one message or a list, and `images` are added to the last."""
    if not isinstance(messages, list | tuple):
        messages = [messages]
    if not messages:
        raise UsageError("chat() needs at least one message")

    conversation = [_to_message(message) for message in messages]
    if images:
        _attach_images(conversation[-1], images)
    if system:
        conversation.insert(0, {"role": "system", "content": _as_text(system)})
    return conversation


def _to_message(value: Any) -> ChatMessage:
    if isinstance(value, str):
        return {"role": "user", "content": to_jsonable(value)}

    value = getattr(value, "message", value)  # An earlier reply, or a choice from OpenAI's SDK.
    fields = dict(value) if isinstance(value, Mapping) else to_jsonable(value)
    if not isinstance(fields, dict) or "role" not in fields:
        raise UsageError(
            f'a message is text, an earlier reply, or a dict with "role" and "content", not {value!r:.200}'
        )
    if fields["role"] == "tool" and "tool_call_id" not in fields:
        raise UsageError('a message with the role "tool" needs "tool_call_id": the id of the call that it answers')

    content = _to_content(fields.pop("content", None), fields["role"])
    # Fields that ChatMessage does not declare, such as "name", are passed on to the provider.
    return cast(ChatMessage, {**to_jsonable(fields), "content": content})


def _to_content(content: Any, role: str) -> str | list[Json] | None:
    if content is None:
        return None
    if not isinstance(content, list | tuple):
        return _as_text(content)
    # A tool may return a list of plain data, which is sent as JSON text.
    if role == "tool" and not any(_is_content_part(item) for item in content):
        return _as_text(content)
    return [_to_part(part) for part in content]


def _is_content_part(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("type") in ("text", "image_url")
    return isinstance(value, bytes | PathLike)


def _attach_images(message: ChatMessage, images: Image | Iterable[Image]) -> None:
    if isinstance(images, str | bytes | PathLike):
        images = [images]
    content = message["content"] or []
    parts = content if isinstance(content, list) else [_to_part(content)]
    message["content"] = parts + [_image_part(image) for image in images]


def _to_part(value: Any) -> Json:
    if isinstance(value, bytes | PathLike):
        return _image_part(value)
    if isinstance(value, Mapping):
        part: Json = to_jsonable(value)
        return part
    return {"type": "text", "text": _as_text(value)}


def _image_part(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": _image_url(image)}}


def _image_url(image: Image) -> str:
    """Return an image's URL. A local image becomes a data URL."""
    if isinstance(image, str) and image.startswith(("http://", "https://", "data:")):
        return image
    data = image if isinstance(image, bytes) else Path(image).read_bytes()
    for first_bytes, image_type in _IMAGE_TYPES_BY_FIRST_BYTES.items():
        if data.startswith(first_bytes):
            return f"data:image/{image_type};base64,{b64encode(data).decode()}"
    name = "the image" if isinstance(image, bytes) else image
    raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP file")


def _as_text(value: Any) -> str:
    return to_text(to_jsonable(value))

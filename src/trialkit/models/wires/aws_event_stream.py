"""The binary framing of Amazon Bedrock's streams, and a text form of it for recordings.

A frame holds its total length, the length of its headers, a checksum of those two, the headers, a payload, and a
checksum of all that precedes it. Lengths and checksums (CRC-32) are big-endian integers of four bytes.
"""

import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from zlib import crc32

import msgspec

from trialkit.models.wires.stream_decoding import StreamEvent
from trialkit.values.json_data import Json, try_parse_json

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_BYTES_TYPE = 6
_STRING_TYPE = 7
_VALUE_BYTES_BY_TYPE = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The sizes of the other types of header value: true, false, four integers, a timestamp and a UUID."""
_STATUS_BY_EXCEPTION = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}
_DATA_MARKER = b"<data>"


class _Frame(NamedTuple):
    raw: bytes
    headers: dict[str, str]
    """Only those whose values are strings. Bedrock sends no others."""
    payload: bytes


class EventStreamDecoder:
    """Splits a stream into frames. An event's data is `{EVENT_TYPE: payload}` as in boto3, or `{"error": ...}`."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._is_damaged = False

    def decode(self, chunk: bytes) -> list[StreamEvent]:
        self._buffer += chunk
        events = []
        if not self._is_damaged:
            try:
                for frame in _take_frames(self._buffer):
                    events.append(StreamEvent(frame.raw, _read_event(frame)))
            except ValueError as error:
                self._is_damaged = True
                events.append(StreamEvent(b"", {"error": {"message": f"the stream is damaged: {error}"}}))

        # Bytes that make no frame still go to the app, whose own SDK will then report the fault.
        if self._buffer and (self._is_damaged or not chunk):
            events.append(StreamEvent(bytes(self._buffer)))
            self._buffer.clear()
        return events


def encode_frame(headers: Mapping[str, str], payload: bytes) -> bytes:
    """Return one frame, with its lengths and checksums."""
    header_bytes = b""
    for name, value in headers.items():
        header_bytes += struct.pack(">B", len(name.encode())) + name.encode()
        header_bytes += struct.pack(">BH", _STRING_TYPE, len(value.encode())) + value.encode()
    total_length = _PRELUDE.size + len(header_bytes) + len(payload) + _CHECKSUM_BYTES
    lengths = struct.pack(">II", total_length, len(header_bytes))
    message = lengths + struct.pack(">I", crc32(lengths)) + header_bytes + payload
    return message + struct.pack(">I", crc32(message))


def frames_to_lines(content: bytes) -> list[str]:
    """Return a stream as text that can be reviewed, and in which secrets can be found and masked.

    A frame becomes a `headers:` line and a `data:` line. If its payload wraps the event in base64, as InvokeModel's
    do, the wrapper goes on an `envelope:` line between them. Anything that is not text becomes a `base64:` line.
    """
    buffer = bytearray(content)
    lines = []
    for frame in _take_frames(buffer):
        lines.extend(_frame_to_lines(frame))
    if buffer:
        lines.append(f"base64: {b64encode(buffer).decode()}")
    return lines


def lines_to_frames(lines: list[str]) -> bytes:
    """Reverse `frames_to_lines`. The checksums are calculated afresh, so a recording may be edited."""
    frames = []
    headers: dict[str, str] = {}
    envelope = b""
    for line in lines:
        label, _, text = line.partition(": ")
        if label == "headers":
            headers = msgspec.json.decode(text, type=dict[str, str])
            envelope = b""
        elif label == "envelope":
            envelope = text.encode()
        elif label == "base64":
            frames.append(b64decode(text))
        elif envelope:
            frames.append(encode_frame(headers, envelope.replace(_DATA_MARKER, b64encode(text.encode()), 1)))
        else:
            frames.append(encode_frame(headers, text.encode()))
    return b"".join(frames)


def _frame_to_lines(frame: _Frame) -> list[str]:
    lines = [f"headers: {msgspec.json.encode(frame.headers).decode()}"]
    data = frame.payload
    try:
        wrapped = _find_wrapped_event(frame)
        if wrapped:
            data = b64decode(wrapped)
            envelope = frame.payload.replace(b"\\/", b"/")  # JSON may escape the slashes of base64.
            lines.append(f"envelope: {envelope.replace(wrapped, _DATA_MARKER, 1).decode()}")
        lines.append(f"data: {data.decode()}")
    except ValueError:
        return [f"base64: {b64encode(frame.raw).decode()}"]
    return lines


def _take_frames(buffer: bytearray) -> Iterator[_Frame]:
    """Remove and yield each whole frame at the start of the buffer. Raises ValueError at a damaged one."""
    while len(buffer) >= _PRELUDE.size:
        total_length, headers_length, prelude_checksum = _PRELUDE.unpack_from(buffer)
        headers_end = _PRELUDE.size + headers_length
        if crc32(buffer[:8]) != prelude_checksum or total_length < headers_end + _CHECKSUM_BYTES:
            raise ValueError("a frame's length is wrong")
        if len(buffer) < total_length:
            return
        raw = bytes(buffer[:total_length])
        if crc32(raw[:-_CHECKSUM_BYTES]) != int.from_bytes(raw[-_CHECKSUM_BYTES:]):
            raise ValueError("a frame's checksum is wrong")
        try:
            headers = _parse_headers(raw[_PRELUDE.size : headers_end])
        except LookupError:
            raise ValueError("a frame's headers cannot be read") from None
        del buffer[:total_length]
        yield _Frame(raw, headers, raw[headers_end:-_CHECKSUM_BYTES])


def _parse_headers(data: bytes) -> dict[str, str]:
    """Each header is the length of its name, its name, the type of its value, and its value."""
    headers = {}
    while data:
        name_end = 1 + data[0]
        name = data[1:name_end].decode()
        value_type = data[name_end]
        data = data[name_end + 1 :]
        if value_type in (_BYTES_TYPE, _STRING_TYPE):
            value_end = 2 + int.from_bytes(data[:2])
        else:
            value_end = _VALUE_BYTES_BY_TYPE[value_type]
        if value_type == _STRING_TYPE:
            headers[name] = data[2:value_end].decode()
        data = data[value_end:]
    return headers


def _read_event(frame: _Frame) -> Json | None:
    if frame.headers.get(":message-type") in ("exception", "error"):
        return {"error": _read_exception(frame)}
    wrapped = _find_wrapped_event(frame)
    payload = try_parse_json(b64decode(wrapped) if wrapped else frame.payload)
    if not isinstance(payload, dict):
        return None
    return {frame.headers.get(":event-type", ""): payload}


def _find_wrapped_event(frame: _Frame) -> bytes:
    """Return the base64 in which InvokeModel wraps the model's own event, or no bytes for any other frame."""
    if frame.headers.get(":event-type") != "chunk":
        return b""
    payload = try_parse_json(frame.payload)
    if not isinstance(payload, dict):
        return b""
    return str(payload.get("bytes") or "").encode()


def _read_exception(frame: _Frame) -> Json:
    name = frame.headers.get(":exception-type") or frame.headers.get(":error-code") or "exception"
    message = frame.headers.get(":error-message") or frame.payload.decode(errors="replace")
    return {"code": _STATUS_BY_EXCEPTION.get(name.lower(), 500), "message": f"{name}: {message}"}

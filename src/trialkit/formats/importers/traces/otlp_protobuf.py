"""Reading the spans of a file of OTLP in protobuf, one resource at a time.

The file is the bodies of export requests, one after another. The OpenTelemetry Collector's file exporter also puts
each body's length in front of it. A request is a series of `ResourceSpans` messages, each after a tag and its length.
"""

from collections.abc import Iterator
from typing import IO

from trialkit.errors import UsageError
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.traces.spool import MAX_TRACE_BYTES
from trialkit.values.json_data import Json

_RESOURCE_SPANS_TAG = b"\x0a"
_LENGTH_PREFIX_BYTES = 4
_MAX_VARINT_BITS = 64


def is_protobuf(source: ImportSource) -> bool:
    """Whether the file starts with a message that has spans. The tag alone proves nothing, as it is also a newline."""
    has_length_prefix = source.head.startswith(b"\0")
    body = source.head[_LENGTH_PREFIX_BYTES:] if has_length_prefix else source.head
    if not body.startswith(_RESOURCE_SPANS_TAG):
        return False
    try:
        return next(read_protobuf_spans(source), None) is not None
    except UsageError:
        # A file that is named as protobuf is still taken for it, so that reading it reports the damage.
        return not {".pb", ".binpb"}.isdisjoint(source.path.suffixes)


def read_protobuf_spans(source: ImportSource) -> Iterator[tuple[str, Json]]:
    """Yield each span with its location, in the form that it has in JSON."""
    # These take long to import, and most files are not protobuf.
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

    with source.open() as file:
        try:
            for message in _read_messages(file):
                for scope_spans in ResourceSpans.FromString(message).scope_spans:
                    for span in scope_spans.spans:
                        yield str(source.path), MessageToDict(span)
        except (DecodeError, ValueError) as error:
            raise UsageError(f"{source.path} is truncated or damaged: {error}. Export it again.") from None


def _read_messages(file: IO[bytes]) -> Iterator[bytes]:
    while first_byte := file.read(1):
        if first_byte != _RESOURCE_SPANS_TAG:  # It starts the length of a request, which is not needed.
            is_empty_request = not any(first_byte + _read_exactly(file, _LENGTH_PREFIX_BYTES - 1))
            if is_empty_request:
                continue
            if file.read(1) != _RESOURCE_SPANS_TAG:
                raise ValueError("it holds something other than an export request")
        length = _read_varint(file)
        if length > MAX_TRACE_BYTES:
            raise ValueError(f"a message is over {MAX_TRACE_BYTES:,} bytes")
        yield _read_exactly(file, length)


def _read_varint(file: IO[bytes]) -> int:
    """Read an integer that is stored 7 bits at a time, lowest first. A byte's top bit says that more follow."""
    value = 0
    for shift in range(0, _MAX_VARINT_BITS, 7):
        (byte,) = _read_exactly(file, 1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a message has an invalid length")


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise ValueError("it ends in the middle of a message")
    return content

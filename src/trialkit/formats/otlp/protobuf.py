"""Converting between OTLP's JSON encoding and its binary one, which is the only one that some backends accept."""

from base64 import urlsafe_b64encode

import msgspec
from google.protobuf.json_format import ParseDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

_ID_FIELDS = ("traceId", "spanId", "parentSpanId")


def convert_request(body: bytes) -> bytes:
    """Return the protobuf encoding of an export request that is in JSON."""
    request = msgspec.json.decode(body)
    for resource_spans in request["resourceSpans"]:
        for scope_spans in resource_spans["scopeSpans"]:
            for span in scope_spans["spans"]:
                # OTLP's JSON has ids in hexadecimal, where protobuf's own JSON has base64.
                span.update(
                    {name: urlsafe_b64encode(bytes.fromhex(span[name])).decode() for name in _ID_FIELDS if name in span}
                )
    encoded: bytes = ParseDict(request, ExportTraceServiceRequest()).SerializeToString()
    return encoded


def read_partial_success(body: bytes) -> tuple[int, str]:
    """Return how many spans a successful response rejects, and why. Raises ValueError if it is unreadable."""
    try:
        partial_success = ExportTraceServiceResponse.FromString(body).partial_success
    except DecodeError as error:
        raise ValueError(error) from None
    return partial_success.rejected_spans, partial_success.error_message

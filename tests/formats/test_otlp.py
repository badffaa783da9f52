import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from support.local_model import free_port

from trialkit.errors import UsageError
from trialkit.formats.otlp import encoding
from trialkit.formats.otlp.export import export_otlp
from trialkit.records.cases import Case
from trialkit.records.failures import Failure
from trialkit.records.outputs import Log, Output
from trialkit.records.scores import Grade
from trialkit.records.spans import ModelCallInfo, Span
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Cost, Usage

CALL = ModelCallInfo("m", "openai", Usage(1, 0, 10, 3, 8), Cost(0.5, "estimated"), finish_reason="stop")
SPANS = (
    Span(1, "chat m", start=100.0, duration=2.0, attributes={"gen_ai.usage.input_tokens": 10, "odd": [1, "a", None]}),
    Span(2, "m", "model", 1, start=100.5, duration=1.0, input=[{"role": "user"}], output="hi", call=CALL),
    Span(3, "look", "tool", start=101.0, error="boom", attributes={"huge": 2**70}),
)
KEPT = {"started": 100.0, "spans": SPANS, "logs": (Log(100.1, "stdout", "\x00"),), "outputs": {"o": Output({"a": 1})}}
RESULTS = [
    GradedTrial(Trial("a", "demo", "1", {"k": 2}, ended="returned", output="hi", **KEPT), (Grade("right", 1.0, True),)),
    GradedTrial(Trial("b", "demo", "2", ended="errored", started=1.0, error=Failure("system", "KeyError", "k"))),
    GradedTrial(Trial("never", "demo", "3")),
]
TRIALS = [(Case(result.trial.case, "", {}), result) for result in RESULTS]


def parsed(body):
    """The spans, through the real messages, which refuse unknown fields. OTLP has hex ids where protobuf has base64."""

    def ids_as_base64(item):
        return item | {k: base64.b64encode(bytes.fromhex(v)).decode() for k, v in item.items() if k.endswith("Id")}

    request = ParseDict(json.loads(body, object_hook=ids_as_base64), ExportTraceServiceRequest())
    return list(request.resource_spans[0].scope_spans[0].spans)


def from_protobuf(body):
    return list(ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans)


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def test_a_file(tmp_path):
    assert export_otlp("run", iter(TRIALS), tmp_path / "a.json") == 2
    root, outer, model, tool, errored = parsed((tmp_path / "a.json").read_bytes())
    assert (len(root.trace_id), len(root.span_id), root.parent_span_id) == (16, 8, b"")
    assert (outer.parent_span_id, model.parent_span_id) == (root.span_id, outer.span_id)
    assert model.trace_id == root.trace_id != errored.trace_id
    assert (model.start_time_unix_nano, model.end_time_unix_nano) == (100_500_000_000, 101_500_000_000)
    assert tool.end_time_unix_nano == root.end_time_unix_nano == 102_000_000_000
    assert [attributes(span).get("gen_ai.usage.input_tokens") for span in (outer, model)] == [None, 10]
    assert attributes(root).items() >= {"trialkit.variant.k": 2, "trialkit.status": "passed"}.items()
    assert attributes(root.events[1])["gen_ai.evaluation.score.value"] == 1.0
    assert [(span.status.code, span.status.message) for span in (tool, errored)] == [(2, "boom"), (2, "KeyError: k")]


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            status, body = server.replies.pop(0) if server.replies else (200, b"{}")
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_endpoint_gets_batches_and_a_busy_one_is_asked_again(collector, monkeypatch):
    monkeypatch.setattr(encoding, "BATCH_BYTES", 1)
    collector.replies = [(503, b"")]
    assert export_otlp("run", TRIALS, collector.url, {"X-Team": "a"}) == 2
    spans = [span for _, _, body in collector.got for span in from_protobuf(body)]
    assert [span.name for span in spans] == ["demo", "demo", "chat m", "m", "look", "demo"]
    path, headers, _ = collector.got[0]
    assert (path, headers["Content-Type"], headers["X-Team"]) == ("/v1/traces", "application/x-protobuf", "a")


def test_protobuf_and_json_hold_the_same_spans(collector):
    export_otlp("run", TRIALS, collector.url)
    export_otlp("run", TRIALS, collector.url, {"Content-Type": "application/json"})
    (_, _, binary), (_, headers, text) = collector.got
    assert (from_protobuf(binary), headers["Content-Type"]) == (parsed(text), "application/json")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, b"no key"), "status 401. no key"),
        ((200, b'{"partialSuccess": {"rejectedSpans": "2"}}'), "refused 2 spans"),
        ((200, ExportTraceServiceResponse(partial_success={"rejected_spans": 3}).SerializeToString()), "refused 3"),
        ((400, b"\x08\x03\x12\x07too old"), "status 400. too old"),
    ],
)
def test_a_refusal_is_an_error_that_does_not_repeat_the_key(collector, reply, message):
    collector.replies = [reply]
    with pytest.raises(UsageError, match=message) as raised:
        export_otlp("run", TRIALS, f"{collector.url}/own?key=hidden")
    assert "hidden" not in str(raised.value)
    assert collector.got[0][0] == "/own?key=hidden"


def test_nowhere_to_write(tmp_path):
    for place in (tmp_path / "no" / "a.json", f"http://127.0.0.1:{free_port()}"):
        with pytest.raises(UsageError, match="cannot"):
            export_otlp("run", TRIALS, place)

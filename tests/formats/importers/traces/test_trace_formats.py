"""Each format of production traces, in the shapes that its tools export."""

import gzip
import json
import struct

import pytest
from support.exchanging import imported as imported
from support.exchanging import results_of

import trialkit as tk
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.formats.otlp.encoding import _encode_attributes
from trialkit.formats.otlp.protobuf import convert_request
from trialkit.records.span_transcripts import build_transcript

ASK = {"role": "user", "content": "Where is my parcel?"}
REPLY = {"role": "assistant", "content": "In Leeds."}


def rows_of(run):
    with run.open_store() as store:
        return [found.row() for found in find_trials(store, run.record, TrialFilter())]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def span(number, attributes, parent=None, trace=1, events=(), **fields):
    encoded = {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "name": f"span {number}",
        "startTimeUnixNano": str(number * 10**9),
        "endTimeUnixNano": str((number + 1) * 10**9),
        "attributes": _encode_attributes(attributes),
        "events": [{"name": name, "attributes": _encode_attributes(values)} for name, values in events],
    }
    if parent:
        encoded["parentSpanId"] = f"{parent:016x}"
    return encoded | fields


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


CALL = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 7}
CHAT = CALL | {
    "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": ASK["content"]}]}],
    "gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": REPLY["content"]}]}],
}


@pytest.mark.slow
def test_real_exports_give_their_expected_values(imported, shared):
    folder = shared / "data/production-traces"
    for expected in json.loads((folder / "expected.json").read_text()):
        run = imported(folder / expected["file"])
        results = results_of(run)
        assert len(results) == expected["traces"]
        assert expected["spans"] in (None, sum(len(result.trial.spans) for result in results))
        row = rows_of(run)[0]
        transcript = build_transcript(results[0].trial.spans)
        assert expected["first"] == {
            "input": row["fields"]["input"],
            "output": row["output"],
            "model_calls": row["usage"]["calls"] or None,
            "input_tokens": row["usage"]["input_tokens"] or None,
            "output_tokens": row["usage"]["output_tokens"] or None,
            "tool_calls": [call.name for message in transcript.messages for call in message.tool_calls],
        }
        # An evaluator's "toxicity" of 0.8 is no pass.
        assert row["status"] == "unscored"


@pytest.mark.parametrize(
    ("attributes", "events"),
    [
        (CHAT, ()),
        (CALL | {"gen_ai.prompt.0.content": ASK["content"], "gen_ai.completion.0.content": REPLY["content"]}, ()),
        (CALL, [("gen_ai.user.message", ASK), ("gen_ai.choice", {"message": REPLY})]),
        (
            CALL,
            [
                ("gen_ai.content.prompt", {"gen_ai.prompt": [ASK]}),
                ("gen_ai.content.completion", {"gen_ai.completion": [REPLY]}),
            ],
        ),
        (
            {
                "openinference.span.kind": "LLM",
                "llm.token_count.prompt": 7,
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.contents.0.message_content.text": ASK["content"],
                "llm.output_messages.0.message.role": "assistant",
                "llm.output_messages.0.message.content": REPLY["content"],
            },
            (),
        ),
    ],
)
def test_each_convention_gives_the_question_and_the_answer(imported, attributes, events):
    (row,) = rows_of(imported("t.json", lines(request(span(1, {}), span(2, attributes, parent=1, events=events)))))
    assert (row["fields"]["input"], row["output"]) == (ASK["content"], REPLY["content"])
    assert (row["usage"]["calls"], row["usage"]["input_tokens"]) == (1, 7)


@pytest.mark.slow
def test_every_encoding_of_interleaved_traces_gives_the_same_run(imported):
    spans = [span(2, CHAT, parent=1), span(2, CHAT, parent=1, trace=2), span(1, {}), span(1, {}, trace=2)]
    requests = [request(each) for each in spans]
    bodies = [convert_request(json.dumps(each).encode()) for each in requests]
    files = {
        "lines.jsonl": lines(*requests),
        "retried.jsonl": lines(*requests, requests[0]),
        "array.json": json.dumps(requests, indent=1),
        "one.json": "\ufeff" + json.dumps(request(*spans), indent=1),
        "bodies.pb": b"".join(bodies),
        "collector": b"".join(struct.pack(">I", len(body)) + body for body in bodies),
        "bodies.gz": gzip.compress(b"".join(bodies)),
    }
    runs = [imported(name, content) for name, content in files.items()]
    assert len({run.id for run in runs}) == 1
    assert [row["output"] for row in rows_of(runs[0])] == [REPLY["content"]] * 2
    for name in ("lines.jsonl", "array.json", "one.json", "bodies.pb"):
        with pytest.raises(tk.UsageError, match=r"truncated|not a valid JSON"):
            imported(name, files[name][:-20])


@pytest.mark.slow
def test_pydantic_ai_traces_as_the_sdk_records_them(imported):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    agent = Agent(TestModel(custom_output_text="In Leeds."))
    agent.instrument = InstrumentationSettings(tracer_provider=provider)

    @agent.tool_plain
    def track(parcel: int) -> str:
        return "Leeds"

    agent.run_sync(ASK["content"])
    spans = [
        span(
            each.context.span_id,
            dict(each.attributes),
            parent=each.parent and each.parent.span_id,
            startTimeUnixNano=each.start_time,
            endTimeUnixNano=each.end_time,
        )
        for each in exporter.get_finished_spans()
    ]
    run = imported("t.json", lines(request(*spans)))
    (row,) = rows_of(run)
    assert (row["fields"]["input"], row["output"], row["usage"]["calls"]) == (ASK["content"], "In Leeds.", 2)
    transcript = build_transcript(results_of(run)[0].trial.spans)
    assert [(call.name, call.result) for each in transcript.messages for call in each.tool_calls] == [
        ("track", "Leeds")
    ]


def test_a_trace_without_its_answer_is_errored(imported):
    failed = {"status": {"code": 2, "message": "rate limited"}}
    spans = [
        span(1, CALL, trace=1),
        *(span(1, {}, trace=2), span(2, CHAT, parent=1, trace=2), span(3, CALL, parent=1, trace=2, **failed)),
        *(span(1, {}, trace=3, **failed), span(2, CHAT, parent=1, trace=3)),
        span(1, {"http.route": "/health"}, trace=4),
    ]
    run = imported("t.json", lines(request(*spans)))
    assert [(row["status"], row["error"][:19]) for row in rows_of(run)] == [
        ("errored", "NoAnswer: the trace"),
        ("errored", "Error: rate limited"),
        ("errored", "Error: rate limited"),
    ]
    assert run.record.warnings == ["left out 1 trace with no input, output, model call or tool call"]


def test_spans_in_a_cycle_are_refused(imported):
    with pytest.raises(tk.UsageError, match="their own ancestors"):
        imported("t.json", lines(request(span(1, CHAT, parent=2), span(2, {}, parent=1))))


TIME = "2026-01-01T00:00:00Z"
LANGFUSE_TRACE = {"id": "t", "timestamp": TIME, "userId": "u1", "input": {"question": "Q"}, "output": {"answer": "A"}}
GENERATION = {
    "id": "g",
    "traceId": "t",
    "type": "GENERATION",
    "startTime": TIME,
    "usageDetails": {"input": 5, "input_cached_tokens": 2, "output": 1, "total": 8},
}
THUMBS_DOWN = {"id": "s", "traceId": "t", "name": "user-feedback", "value": 0, "comment": "Wrong", "source": "API"}
WHOLE = LANGFUSE_TRACE | {"observations": [GENERATION], "scores": [THUMBS_DOWN]}
ROOT_RUN = {
    "id": "t",
    "trace_id": "t",
    "run_type": "chain",
    "end_time": TIME,
    "inputs": {"question": "Q"},
    "outputs": {"output": "A"},
}
MODEL_RUN = {"id": "g", "trace_id": "t", "parent_run_id": "t", "run_type": "llm", "prompt_tokens": 7}
STATISTICS = {"feedback_stats": {"user-feedback": {"n": 1, "avg": 0}}}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([WHOLE], indent=1),
        json.dumps({"data": [WHOLE], "meta": {"page": 1}}, indent=1),
        lines({"data": [WHOLE]}),
        lines(GENERATION, THUMBS_DOWN, LANGFUSE_TRACE),
        lines(MODEL_RUN, ROOT_RUN | STATISTICS),
        lines(ROOT_RUN, MODEL_RUN, {"id": "f", "run_id": "t", "key": "user-feedback", "score": False}),
        json.dumps({"runs": [ROOT_RUN | STATISTICS | {"child_runs": [MODEL_RUN]}]}, indent=1),
    ],
)
def test_shapes_of_langfuse_and_langsmith_exports(imported, content):
    (row,) = rows_of(imported("t.json", content))
    assert (row["case"], row["fields"]["input"], row["output"], row["usage"]["input_tokens"]) == ("t", "Q", "A", 7)
    assert (row["status"], row["scores"]) == ("failed", {"user-feedback": 0})


@pytest.mark.parametrize(
    ("feedback", "status"),
    [
        ({"feedback": "thumbs_up"}, "passed"),
        ({"feedback": -1}, "failed"),
        ({"thumbs_up": False}, "failed"),
        ({"metadata": {"user_feedback": {"score": 0, "comment": "No"}}}, "failed"),
        ({"feedback": "It was slow"}, "unscored"),
        ({"rating": 1}, "unscored"),
    ],
)
def test_only_a_users_verdict_decides_the_status(imported, feedback, status):
    assert rows_of(imported("t.jsonl", lines({"messages": [ASK, REPLY]} | feedback)))[0]["status"] == status


def test_chat_logs_give_the_last_exchange(imported):
    again = {"role": "user", "content": [{"type": "text", "text": "And now?"}]}
    response = {"choices": [{"message": REPLY}], "usage": {"prompt_tokens": 9}}
    records = [
        {"messages": [ASK, REPLY, again, REPLY, {"role": "user", "content": "Thanks"}]},
        {"request": {"messages": [again]}, "response": response},
        {"messages": [ASK]},
    ]
    rows = rows_of(imported("t.jsonl", lines(*records)))
    assert [(row["fields"]["input"], row["output"], row["status"]) for row in rows] == [
        ("And now?", "In Leeds.", "unscored"),
        ("And now?", "In Leeds.", "unscored"),
        (ASK["content"], None, "errored"),
    ]
    assert rows[1]["usage"]["input_tokens"] == 9
    with pytest.raises(tk.UsageError, match=r"t\.jsonl:2 cannot be read as chat JSONL: it lacks 'messages'"):
        imported("t.jsonl", lines(records[0], {"text": "hello"}))
    with pytest.raises(tk.UsageError, match='message 3 needs a "content", and a "role"'):
        imported("t.jsonl", lines({"messages": [ASK, REPLY, {"role": "bot", "content": "No, in York."}]}))


@pytest.mark.parametrize(
    ("name", "content"), [("x.json", '{"hello": 1}'), ("x.jsonl", '{"a": 1}\n{"a": 2}\n'), ("x.json", "[1]")]
)
def test_unknown_json_lists_the_known_formats(imported, name, content):
    with pytest.raises(tk.UsageError, match=r"known formats are: .*OTLP.*LangSmith.*Langfuse.*chat JSONL"):
        imported(name, content)


def test_a_reply_that_was_cut_inside_an_emoji_is_kept(imported):
    text = "\N{GRINNING FACE}" * 20_000 + " \\ud83d "
    document = json.dumps([{"messages": [ASK, {"role": "assistant", "content": text + "\ud83d"}]}], indent=1)
    assert rows_of(imported("t.json", document))[0]["output"] == text + "\N{REPLACEMENT CHARACTER}"

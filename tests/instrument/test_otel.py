import json
import subprocess
import sys
from textwrap import dedent

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.stepping import step, tree

from trialkit.instrument.otel.capture import capture_opentelemetry
from trialkit.records.spans import ModelCallInfo, ToolCall, spend_by_purpose
from trialkit.records.usage import Cost, Usage
from trialkit.tracing.isolation import isolated
from trialkit.tracing.spans import OpenSpan, span

GENAI = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "m",
    "gen_ai.usage.input_tokens": 10,
    "gen_ai.usage.output_tokens": 3,
    "gen_ai.usage.cache_read.input_tokens": 8,
    "gen_ai.response.finish_reasons": ["stop"],
    "gen_ai.input.messages": '["hi"]',
    "gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call", "name": "f", "arguments": {"a": 1}}]}]),
}
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.provider": "openai",
    "llm.model_name": "m",
    "llm.token_count.prompt": 10,
    "llm.token_count.completion": 3,
    "llm.token_count.prompt_details.cache_read": 8,
    "llm.finish_reason": "stop",
    "input.value": '["hi"]',
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "f",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"a": 1}',
}


@pytest.fixture(params=["own provider", "no provider"])
def tracer(request):
    made = (TracerProvider() if request.param == "own provider" else trace.ProxyTracerProvider()).get_tracer("app")
    with capture_opentelemetry():
        yield made


def captured(output_tokens=3):
    with OpenSpan("captured", "model") as opened:
        opened.update(call=ModelCallInfo("m", usage=Usage(calls=1, output_tokens=output_tokens)))


def calls(running):
    return spend_by_purpose(running.spans.values())["system"].usage.calls


def test_both_kinds_of_span_nest_in_each_other(tracer):
    with tracer.start_as_current_span("before the trial"), step() as running, span("a"):
        with tracer.start_as_current_span("b") as b, span("c"), tracer.start_as_current_span("d"):
            tracer.start_span("not current").end()
            with span("e"):
                pass
        tracer.start_span("f", trace.set_span_in_context(b)).end()
        with pytest.raises(KeyError), tracer.start_as_current_span("g"):
            raise KeyError("k")
    assert tree(running) == [
        *[("a", None), ("b", "a"), ("c", "b"), ("d", "c"), ("not current", "d")],
        *[("e", "d"), ("f", "b"), ("g", "a")],
    ]
    assert running.spans[8].error == "KeyError: 'k'"


@pytest.mark.parametrize("attributes", [GENAI, OPENINFERENCE])
def test_a_model_call(tracer, attributes):
    with step() as running, isolated("2001-01-01", {}), tracer.start_as_current_span("chat") as theirs:
        theirs.set_attributes(attributes)
    [kept] = running.spans.values()
    assert kept.call == ModelCallInfo(
        "m", "openai", Usage(1, 0, 10, 3, 8), Cost(), False, (ToolCall("f", {"a": 1}),), "stop"
    )
    assert (kept.kind, kept.input) == ("model", ["hi"])
    assert kept.start > 1.7e9 and kept.duration > 0


def test_tools_agents_and_nonsense(tracer):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look", "gen_ai.tool.call.result": "found"}
    nonsense = {"gen_ai.request.model": 5, "gen_ai.usage.input_tokens": "many", "gen_ai.output.messages": "[{"}
    with step() as running:
        for attributes in (tool, GENAI | {"gen_ai.operation.name": "invoke_agent"}, nonsense):
            tracer.start_span("x", attributes=attributes).end()
    look, agent, odd = running.spans.values()
    assert (look.name, look.kind, look.output, agent.kind, agent.call) == ("look", "tool", "found", "step", None)
    assert odd.call == ModelCallInfo("5")


def test_a_call_seen_several_ways_counts_once(tracer):
    with step() as running:
        with tracer.start_as_current_span("a", attributes=GENAI), tracer.start_as_current_span("b", attributes=GENAI):
            captured(output_tokens=99)
        assert calls(running) == 1
    with step() as running:
        with tracer.start_as_current_span("a", attributes=GENAI):
            tracer.start_span("b", attributes=OPENINFERENCE).end()
        assert calls(running) == 1
    with step() as running:
        never_current = tracer.start_span("a", attributes=OPENINFERENCE)
        captured()
        never_current.end()
        assert calls(running) == 1


def test_different_calls_all_count(tracer):
    with step() as running:
        captured()
        twins = [tracer.start_span("chat", attributes=GENAI) for _ in range(2)]
        captured(output_tokens=99)
        for twin in twins:
            twin.end()
    assert calls(running) == 4


def test_the_apps_exporter_gets_its_own_spans_and_no_others():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with capture_opentelemetry(), step(), span("ours"), provider.get_tracer("app").start_as_current_span("theirs"):
        pass
    assert [(each.name, each.parent) for each in exporter.get_finished_spans()] == [("theirs", None)]


@pytest.mark.slow
def test_it_waits_for_the_app_to_import_opentelemetry_and_lets_it_set_a_provider(request):
    script = """
        import sys
        from support.stepping import step, tree
        from trialkit.instrument.otel.capture import capture_opentelemetry

        with capture_opentelemetry(), step() as running:
            assert "opentelemetry" not in sys.modules
            from opentelemetry import trace
            tracer = trace.get_tracer("app")
            tracer.start_span("early").end()
            assert "opentelemetry.sdk" not in sys.modules
            from opentelemetry.sdk.trace import TracerProvider
            trace.set_tracer_provider(provider := TracerProvider())
            assert trace.get_tracer_provider() is provider
            tracer.start_span("late").end()
        assert tree(running) == [("early", None), ("late", None)]
    """
    subprocess.run([sys.executable, "-c", dedent(script)], cwd=request.config.rootpath / "tests", check=True)

"""The time and memory that importing production traces takes, as their number grows."""

import json
from collections.abc import Iterator

from bench.table import Row
from bench.timing import Counts, Timing, memory_ratio, scratch_project, trialkit

_SMALL = 25_000
_LARGE = 100_000
_TRACES_PER_REQUEST = 100


def import_traces() -> Iterator[Row]:
    small = _measure(_SMALL)
    large = _measure(_LARGE)
    job = f"Import {_LARGE:,} OTLP traces"
    yield Row(
        f"{job}: CPU time for each",
        (large.cpu_seconds / _LARGE) / (small.cpu_seconds / _SMALL),
        "at most 1.25",
        ours=f"{large.cpu_seconds / _LARGE * 1000:.2f} ms",
        other=f"{small.name}: {small.cpu_seconds / _SMALL * 1000:.2f} ms",
    )
    yield memory_ratio(job, large, small, "at most 1.25")


def _measure(count: int) -> Timing:
    with scratch_project([], Counts(passed=count - count // 10, finished=count)) as project:
        with (project.folder / "traces.jsonl").open("w") as file:
            # Every root comes after all the model calls, so no trace is complete until late in the file.
            for make_span in (_make_model_span, _make_root_span):
                for first in range(1, count + 1, _TRACES_PER_REQUEST):
                    spans = [make_span(number) for number in range(first, first + _TRACES_PER_REQUEST)]
                    file.write(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + "\n")
        (timing,) = project.measure(1, trialkit("import", "traces.jsonl", name=f"{count:,} traces"))
        return timing


def _make_model_span(number: int) -> dict[str, object]:
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "model",
        "gen_ai.usage.input_tokens": "20",
        "gen_ai.input.messages": json.dumps([{"role": "user", "content": f"Where is order {number}?"}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": f"Order {number} is on its way."}]),
    }
    return {
        "traceId": f"{number:032x}",
        "spanId": "02" * 8,
        "parentSpanId": "01" * 8,
        "attributes": _encode(attributes),
    }


def _make_root_span(number: int) -> dict[str, object]:
    """Every tenth trace has a thumbs-down, to catch an import that passes everything."""
    label = "thumbs_down" if number % 10 == 0 else "thumbs_up"
    feedback = {"gen_ai.evaluation.name": "user_feedback", "gen_ai.evaluation.score.label": label}
    event = {"name": "gen_ai.evaluation.result", "attributes": _encode(feedback)}
    return {"traceId": f"{number:032x}", "spanId": "01" * 8, "name": "request", "events": [event]}


def _encode(attributes: dict[str, str]) -> list[dict[str, object]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]

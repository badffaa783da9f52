"""Importing a trace that `trialkit export --format otlp` wrote, with its eval, case, variant, scores and status."""

from typing import Any

from msgspec.structs import replace

from trialkit.formats.importers.conversions import make_failure
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.traces.messages import decode_json_text
from trialkit.formats.importers.traces.otlp_conventions import EVALUATION_EVENT, read_span
from trialkit.formats.importers.traces.question_and_answer import find_input_fields
from trialkit.formats.importers.traces.span_tree import SpanTree
from trialkit.formats.importers.traces.trace import Trace, TraceSpan
from trialkit.records.outputs import Check, Metric, Output
from trialkit.records.scores import Grade
from trialkit.records.trace_fields import TRACE_ID_FIELD
from trialkit.records.trials import GradedTrial, Trial
from trialkit.values.json_data import Json, try_parse_json

_PASSED_BY_LABEL = {"pass": True, "fail": False}


def is_exported_trial(spans: list[Json]) -> bool:
    return any(_is_trial_span(span) for span in spans)


def add_exported_trial(trace_id: str, spans: list[Json], builder: RunBuilder) -> None:
    root = next(span for span in spans if _is_trial_span(span))
    attributes = root["attributes"]
    if attributes.get("trialkit.purpose", "system") != "system":  # Such as a repeat that confirmed a regression.
        return

    tree = SpanTree([_read_exported_span(span) for span in spans if not _is_trial_span(span)])
    trial = Trial(
        id="",
        eval=attributes["trialkit.eval"],
        case=attributes["trialkit.case"],
        variant=_select_by_prefix(attributes, "trialkit.variant."),
        ended="returned",
        output=_read_value(attributes, "output"),
        started=root["start"],
        duration=(root["end"] or root["start"]) - root["start"],
        metrics={name: Metric(value) for name, value in _select_by_prefix(attributes, "trialkit.metric.").items()},
        outputs={name: Output(value) for name, value in _select_by_prefix(attributes, "trialkit.output.").items()},
        spans=tree.to_records(),
    )
    grades = tuple(_read_grade(event["attributes"]) for event in root["events"] if event["name"] == EVALUATION_EVENT)
    result = _restore_status(GradedTrial(trial, grades), attributes["trialkit.status"], root["error"])

    # Earlier releases did not export the case's fields.
    fields = _read_value(attributes, "input") or find_input_fields(Trace(trace_id, tree.spans), tree)
    builder.add(result, {**fields, TRACE_ID_FIELD: trace_id}, auto_repeat=True)


def _is_trial_span(span: Json) -> bool:
    return "trialkit.status" in span["attributes"]


def _read_exported_span(span: Json) -> TraceSpan:
    restored = read_span(span)
    restored.purpose = restored.attributes.pop("trialkit.purpose", "system")
    restored.attempt = restored.attributes.pop("trialkit.attempt", 0)
    restored.attributes.pop("trialkit.kind", None)
    if "tool_calls" in restored.attributes:
        restored.attributes["tool_calls"] = decode_json_text(restored.attributes["tool_calls"])
    return restored


def _select_by_prefix(attributes: Json, prefix: str) -> Json:
    return {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix)}


def _read_value(attributes: Json, name: str) -> Any:
    """Return the trial's "input" or "output"."""
    text = attributes.get(f"{name}.value")
    if text is not None and attributes.get(f"{name}.mime_type") == "application/json":
        return try_parse_json(text)
    return text


def _read_grade(attributes: Json) -> Grade:
    return Grade(
        name=attributes["gen_ai.evaluation.name"],
        value=attributes.get("gen_ai.evaluation.score.value"),
        passed=_PASSED_BY_LABEL.get(attributes.get("gen_ai.evaluation.score.label", "")),
        reason=attributes.get("gen_ai.evaluation.explanation", ""),
    )


def _restore_status(result: GradedTrial, status: Any, error: str | None) -> GradedTrial:
    """Give a trial its exported status. The export has no checks, and does not say which scores were required."""
    trial = result.trial
    if status == "errored":
        return replace(result, trial=replace(trial, ended="errored", error=make_failure(error or "the trial errored")))
    if status in ("skipped", "cancelled"):
        return GradedTrial(replace(trial, ended=status))

    # A score cannot have been required if the status disagrees with it.
    grades = []
    for grade in result.grades:
        disagrees = (status != "failed" and grade.passed is False) or (status == "unscored" and grade.passed)
        grades.append(replace(grade, required=False) if disagrees else grade)
    result = replace(result, grades=tuple(grades))

    if status in ("passed", "failed") and (result.status != status or not grades):
        check = Check("exported status", passed=status == "passed", reason=f"the trial {status} in the exported run")
        return replace(result, trial=replace(trial, checks=(check,)))
    return result

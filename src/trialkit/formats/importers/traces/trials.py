"""Making a trial of each trace."""

from collections.abc import Iterable

from trialkit.errors import UsageError
from trialkit.formats.importers.conversions import make_failure
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.traces.feedback import convert_feedback
from trialkit.formats.importers.traces.question_and_answer import find_answer, find_input_fields
from trialkit.formats.importers.traces.span_tree import SpanTree
from trialkit.formats.importers.traces.trace import Trace
from trialkit.records.failures import Failure
from trialkit.records.trace_fields import TRACE_ID_FIELD
from trialkit.records.trials import GradedTrial, Trial
from trialkit.values.text import pluralize

EVAL_NAME = "traces"

_NO_ANSWER = Failure(
    "system",
    "NoAnswer",
    "the trace does not show a final answer. If the app gave one, have its tracer record the content of messages",
)


def add_traces(traces: Iterable[Trace], builder: RunBuilder) -> None:
    """Add a trial for each trace. Traces that show nothing of an LLM app, such as health checks, are left out."""
    left_out = 0
    for trace in traces:
        if _is_of_llm_app(trace):
            _add_trace(trace, builder)
        else:
            left_out += 1
    if not left_out:
        return
    description = f"{pluralize(left_out, 'trace')} with no input, output, model call or tool call"
    if builder.is_empty:
        raise UsageError(f"the file has only {description}. Export the traces of an LLM app, with their content.")
    builder.warn(f"left out {description}")


def _is_of_llm_app(trace: Trace) -> bool:
    if trace.input is not None or trace.output is not None or trace.feedback:
        return True
    return any(span.kind != "step" or span.input is not None or span.output is not None for span in trace.spans)


def _add_trace(trace: Trace, builder: RunBuilder) -> None:
    try:
        tree = SpanTree(trace.spans)
    except ValueError as error:
        raise ValueError(f"the trace {trace.id}: {error}") from None
    tree.merge_nested_model_calls()
    answer = find_answer(trace, tree)
    grades, outputs = convert_feedback(trace.feedback, builder)

    # With no answer the trial is errored. An empty output would pass any scorer that looks for what must not be said.
    failure = None
    if answer.error:
        failure = make_failure(answer.error)
    elif answer.output is None:
        failure = _NO_ANSWER

    start = min((span.start for span in tree.spans if span.start), default=trace.start)
    end = max((span.end for span in tree.spans if span.end), default=start)
    trial = Trial(
        id="",
        eval=EVAL_NAME,
        case=trace.id,
        ended="errored" if failure else "returned",
        output=answer.output,
        error=failure,
        started=start,
        duration=max(0.0, end - start),
        outputs=outputs,
        spans=tree.to_records(),
    )
    metadata = {name: value for name, value in trace.metadata.items() if value}
    fields = find_input_fields(trace, tree) | metadata | {TRACE_ID_FIELD: trace.id}
    builder.add(GradedTrial(trial, grades), fields, auto_repeat=True)

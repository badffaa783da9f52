"""Finding the user's question and the app's final answer in a trace.

The root span often holds neither. So they are taken from the outermost spans that do, on the way to a model call.
"""

from typing import Any, NamedTuple

from trialkit.formats.importers.traces.messages import find_messages
from trialkit.formats.importers.traces.span_tree import SpanTree, is_chat_call
from trialkit.formats.importers.traces.trace import Trace, TraceSpan
from trialkit.records.trace_fields import INPUT_FIELD, QUESTION_NAMES
from trialkit.values.json_data import Json

_ANSWER_KEYS = ("answer", "final_answer", "final_output", "output", "response", "result", "reply", "generation", "text")


class Answer(NamedTuple):
    """How a trace ended. If both fields are None, the trace does not show it."""

    output: Any = None
    error: str | None = None


def find_input_fields(trace: Trace, tree: SpanTree) -> Json:
    """Return the fields of the trace's case: the question as `input`, and the app's other named arguments.

    If the question was a chat message, `messages` is the conversation up to and including it.
    """
    outer_inputs = [trace.input, *(span.input for span in tree.roots if span.kind == "step")]
    arguments = next((_read_arguments(value) for value in outer_inputs if value), {})

    for value in (trace.input, *(span.input for span in _find_main_spans(tree, ("retriever",)))):
        question = _read_question(value)
        if question:
            return arguments | question
    if arguments:
        return arguments | {INPUT_FIELD: arguments}
    return {}


def find_answer(trace: Trace, tree: SpanTree) -> Answer:
    """Return the final answer's text, or the error that the trace ended with. A structured answer is kept whole."""
    error = trace.error or next((span.error for span in tree.roots if span.error and not span.parent_id), None)
    if error:
        return Answer(error=error)

    main_spans = _find_main_spans(tree)
    output = trace.output
    if _is_missing(output):
        final = _find_final_span(tree, main_spans)
        if final is None or final.error:
            return Answer(error=final.error if final else None)
        output = final.output

    text = _read_answer(output)
    if text is not None:
        return Answer(text)
    if find_messages(output):  # The conversation stops before the reply.
        return Answer()

    # An app's state may hold the answer under any key. It is recognised as the last reply of a model.
    replies = [_read_answer(span.output) for span in main_spans if is_chat_call(span)]
    if replies and replies[-1] and isinstance(output, dict) and replies[-1] in output.values():
        return Answer(replies[-1])
    return Answer(output)


def _find_main_spans(tree: SpanTree, other_kinds: tuple[str, ...] = ()) -> list[TraceSpan]:
    """Return the roots, the model calls, the spans of `other_kinds`, and all their ancestors. Tools are left out."""
    in_tools: set[TraceSpan | None] = set()
    for span in tree.spans:
        if span.kind == "tool" or tree.get_parent(span) in in_tools:
            in_tools.add(span)

    main: set[TraceSpan | None] = {span for span in tree.roots if span.kind == "step"}
    for span in reversed(tree.spans):
        if span not in in_tools and (span in main or is_chat_call(span) or span.kind in other_kinds):
            main.update((span, tree.get_parent(span)))
    return [span for span in tree.spans if span in main]


def _find_final_span(tree: SpanTree, main_spans: list[TraceSpan]) -> TraceSpan | None:
    """Of the outermost spans that have an output or an error, return the one that ended last.

    A model call counts even with neither, so that an earlier call's reply is never taken for the final answer.
    """
    covered: set[TraceSpan | None] = set()
    outermost = []
    for span in main_spans:
        if tree.get_parent(span) in covered:
            covered.add(span)
        elif span.error or span.call or not _is_missing(span.output):
            covered.add(span)
            outermost.append(span)
    return max(reversed(outermost), key=lambda span: span.end or span.start, default=None)


def _is_missing(output: Any) -> bool:
    return output in (None, {}, {"output": None})


def _read_arguments(value: Any) -> Json:
    """Return the named arguments that an app was called with. A chat request has none."""
    if not isinstance(value, dict):
        return {}
    if value.keys() == {"args", "kwargs"}:  # This is how Langfuse's decorator records a call.
        return dict(value["kwargs"])
    if "role" in value:
        return {}
    return {name: argument for name, argument in value.items() if name != "messages"}


def _read_question(value: Any) -> Json:
    """Return the question as fields of a case, or no fields if the value holds no question."""
    if isinstance(value, str):
        return {INPUT_FIELD: value} if value.strip() else {}

    messages = find_messages(value)
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "user":
            return {INPUT_FIELD: messages[index]["content"], "messages": messages[: index + 1]}

    if isinstance(value, list) and len(value) == 1:
        return _read_question(value[0])
    if not isinstance(value, dict):
        return {}
    candidates = [value[key] for key in (*QUESTION_NAMES, "kwargs", "args", "prompts") if key in value]
    if len(value) == 1:
        candidates = list(value.values())
    return next(filter(None, map(_read_question, candidates)), {})


def _read_answer(value: Any) -> str | None:
    """Return the answer's text, or None if the value holds none. A reply that only calls tools has empty text."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        for key in _ANSWER_KEYS:
            if isinstance(value.get(key), str):
                return str(value[key])

    messages = [message for message in find_messages(value) if message["role"] != "tool"]
    if messages:
        return messages[-1]["content"] if messages[-1]["role"] == "assistant" else None

    # An envelope such as {"output": {"answer": "..."}}, or a text completion's list of choices.
    if isinstance(value, dict):
        inner = next((value[key] for key in (*_ANSWER_KEYS, "choices", "generations") if key in value), None)
        return _read_answer(inner)
    if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], str):
        return _read_answer(value[0])
    return None

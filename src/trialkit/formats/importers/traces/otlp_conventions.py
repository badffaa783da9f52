"""Reading an LLM app's OpenTelemetry spans, by the GenAI conventions (old and new) and by OpenInference's."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from trialkit.formats.importers.conversions import make_cost
from trialkit.formats.importers.traces.messages import decode_json_text
from trialkit.formats.importers.traces.trace import Feedback, Trace, TraceSpan
from trialkit.tracing.conventions import read_model_call, read_span_kind, tool_name
from trialkit.values.json_data import Json

EVALUATION_EVENT = "gen_ai.evaluation.result"

# Each of these lists the attributes that may hold one value, in order of preference.
_INPUT = (
    "gen_ai.input.messages",
    "gen_ai.tool.call.arguments",
    "llm.input_messages",
    "gen_ai.prompt",
    "input.value",
    "traceloop.entity.input",
    "gcp.vertex.agent.tool_call_args",
    "gcp.vertex.agent.llm_request",
)
_OUTPUT = (
    "gen_ai.output.messages",
    "gen_ai.tool.call.result",
    "llm.output_messages",
    "gen_ai.completion",
    "retrieval.documents",
    "output.value",
    "final_result",
    "traceloop.entity.output",
    "gcp.vertex.agent.tool_response",
    "gcp.vertex.agent.llm_response",
)
_COST = ("trialkit.cost.usd", "llm.cost.total", "gen_ai.usage.cost", "operation.cost")
_METADATA = {"user_id": ("user.id", "enduser.id"), "session_id": ("session.id", "gen_ai.conversation.id")}

_FLATTENED_LISTS = (
    "llm.input_messages.",
    "llm.output_messages.",
    "gen_ai.prompt.",
    "gen_ai.completion.",
    "retrieval.documents.",
)
"""Lists that are spread over many attributes, such as `gen_ai.prompt.0.role` and `gen_ai.prompt.0.content`."""
_CONTENT_EVENTS = ("gen_ai.content.prompt", "gen_ai.content.completion", "gen_ai.client.inference.operation.details")
"""Events whose attributes are the content of their span."""
_ROLES_BY_EVENT = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read_trace(trace_id: str, spans: list[Json]) -> Trace:
    """Build a trace from spans that `otlp.py` has decoded."""
    trace = Trace(trace_id, [read_span(span) for span in spans])
    for span in spans:
        trace.feedback.extend(_read_feedback(span["events"]))
        for field, names in _METADATA.items():
            trace.metadata[field] = trace.metadata.get(field) or _get_first(span["attributes"], names)
    return trace


def read_span(span: Json) -> TraceSpan:
    attributes = span["attributes"] | _read_content_events(span["events"])
    kind = attributes.get("trialkit.kind") or _read_kind(attributes)
    call = None
    if kind == "model":
        usd = _get_first(attributes, _COST)
        call = replace(read_model_call(attributes), cost=make_cost(None if usd is None else float(usd)))

    attributes = _gather_flattened_lists(attributes)
    name = span["name"]
    if kind == "tool":
        name = tool_name(attributes) or name
    return TraceSpan(
        id=span["id"],
        parent_id=span["parent_id"],
        name=name,
        kind=kind,
        start=span["start"],
        end=span["end"],
        input=_pop_content(attributes, _INPUT),
        output=_pop_content(attributes, _OUTPUT),
        attributes=attributes,
        error=span["error"],
        call=call,
    )


def _read_kind(attributes: Json) -> str:
    is_retriever = str(attributes.get("openinference.span.kind")).upper() == "RETRIEVER"
    if is_retriever or attributes.get("gen_ai.operation.name") == "retrieval":
        return "retriever"
    if attributes.get("traceloop.span.kind") == "tool":
        return "tool"
    return read_span_kind(attributes)


def _read_content_events(events: list[Json]) -> Json:
    """Return the messages that a span has as events, under the attributes that the current conventions use."""
    content: Json = {}
    for event in events:
        attributes = event["attributes"]
        if event["name"] in _CONTENT_EVENTS:
            content |= attributes
        elif event["name"] in _ROLES_BY_EVENT:
            message = _read_event_message(attributes, _ROLES_BY_EVENT[event["name"]])
            content.setdefault("gen_ai.input.messages", []).append(message)
        elif event["name"] == "gen_ai.choice":
            content.setdefault("gen_ai.output.messages", [_read_event_message(attributes, "assistant")])
    return content


def _read_event_message(attributes: Json, role: str) -> Json:
    body = decode_json_text(attributes.get("gen_ai.event.content")) or attributes
    message = decode_json_text(body.get("message", body))
    if not isinstance(message, dict):
        return {"role": role, "content": message}
    return {"tool_call_id": message.get("id"), **message, "role": role}


def _gather_flattened_lists(attributes: Json) -> Json:
    """Return the attributes, with each flattened list put together again under its own name."""
    gathered: Json = {}
    trees: Json = {}
    for key, value in attributes.items():
        prefix = next((prefix for prefix in _FLATTENED_LISTS if key.startswith(prefix)), None)
        if prefix is None or not key.removeprefix(prefix)[:1].isdecimal():
            gathered[key] = value
            continue
        *parents, leaf = key.removeprefix(prefix).split(".")
        node = trees.setdefault(prefix.removesuffix("."), {})
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    gathered |= {name: _restore_lists(tree) for name, tree in trees.items()}

    # Some tracers give no role where it is obvious.
    for name, role in (("gen_ai.prompt", "user"), ("gen_ai.completion", "assistant")):
        if name in trees:
            gathered[name] = [{"role": role, **message} for message in gathered[name]]
    return gathered


def _restore_lists(node: Any) -> Any:
    """Turn each dict whose keys are all indexes into a list."""
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_restore_lists(node[key]) for key in sorted(node, key=int)]
    # OpenInference has "contents" for a message's content when that is a list of parts.
    return {"content" if key == "contents" else key: _restore_lists(value) for key, value in node.items()}


def _pop_content(attributes: Json, names: tuple[str, ...]) -> Any:
    for name in names:
        if name in attributes:
            return decode_json_text(attributes.pop(name))
    return None


def _get_first(attributes: Json, names: tuple[str, ...]) -> Any:
    return next((attributes[name] for name in names if name in attributes), None)


def _read_feedback(events: list[Json]) -> Iterator[Feedback]:
    for event in events:
        if event["name"] == EVALUATION_EVENT:
            attributes = event["attributes"]
            value = _get_first(attributes, ("gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"))
            yield Feedback(
                attributes["gen_ai.evaluation.name"], value, attributes.get("gen_ai.evaluation.explanation", "")
            )

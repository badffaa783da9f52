"""Starts and ends the span that records a model call in the trial's trace."""

import sys
from contextvars import Context
from typing import Any

from msgspec.structs import replace

from trialkit.models.exchange import Request, split_secrets
from trialkit.models.pipeline.request_garbage import note_request_size
from trialkit.models.wires.wire_format import ParsedReply
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Usage
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, CURRENT_STEP, Step
from trialkit.values.json_data import WRONG_SHAPE_ERRORS, Json
from trialkit.values.jsonable import to_text


def start_span(request: Request, provider: str) -> OpenSpan:
    """Start the span of a call that is about to be made."""
    note_request_size(len(request.content))
    span = OpenSpan(request.model or "model", "model").start()
    if span.id:  # Otherwise the span is not being recorded, as happens outside a trial.
        # Until a reply comes, the usage counts no calls. So a call that fails does not make the total cost unknown.
        call = ModelCallInfo(request.model, provider, Usage())
        span.update(input=_read_input(request), attributes=_build_attributes(request), call=call)
    return span


def start_background_span(step: Step, request: Request, provider: str) -> OpenSpan:
    """Start the span under `step`, for a call that belongs to no one trial."""
    context = Context()
    context.run(CURRENT_STEP.set, step)
    context.run(CURRENT_PURPOSE.set, "setup")
    return context.run(start_span, request, provider)


def end_span(span: OpenSpan, call: ModelCallInfo, reply: ParsedReply, error: str | None) -> None:
    """Add the reply, or the error, to the span and end it."""
    if reply.reasoning:
        span.set(reasoning=reply.reasoning)
    if reply.tool_calls or reply.other_tool_calls:
        call = replace(call, tool_calls=reply.tool_calls, other_tool_calls=reply.other_tool_calls)
    if reply.finish_reason == "queued":  # A background response is fetched later, by a request that is not read.
        call = replace(call, tool_calls_known=False)
    output = reply.text if call.usage.calls else None
    span.update(call=call, output=output, error=error)
    span.end()


def record_unsent(model: str, error: str) -> None:
    """Record a call that failed before it could be sent, in case the app catches the error."""
    span = OpenSpan(model or "model", "model").start()
    span.update(call=ModelCallInfo(model, usage=Usage()), error=error)
    span.end()


def describe_handled_exception() -> Json:
    """Return the attribute that marks a call made inside an `except` block, as a fallback usually is."""
    error = sys.exception()
    if error is None:
        return {}
    return {"while_handling": type(error).__name__}


def list_warnings(reply: ParsedReply) -> tuple[str, ...]:
    """Return what a reader of the trace should know about a reply that is not an error."""
    warnings = []
    if reply.finish_reason == "length":
        warnings.append("the reply was cut off at its limit of tokens")
    if reply.finish_reason == "content_filter":
        warnings.append("the model refused, or a content filter stopped it")
    if reply.usage is None:
        warnings.append("the provider gave no token counts")
    malformed_tools = [call.name for call in reply.tool_calls if not isinstance(call.arguments, dict)]
    if malformed_tools:
        warnings.append(f"the arguments for {to_text(malformed_tools)} are not a JSON object")
    return tuple(warnings)


def _read_input(request: Request) -> Any:
    """Return the request's messages in our own format or, if they are malformed, as the app sent them."""
    try:
        return request.wire_format.read_messages(request.body)
    except WRONG_SHAPE_ERRORS:
        return request.body.get(request.wire_format.prompt_fields[0])


def _build_attributes(request: Request) -> Json:
    public_url, _ = split_secrets(request.url)
    attributes: Json = {"url": public_url, **describe_handled_exception()}

    shown_elsewhere = (*request.wire_format.prompt_fields, "model", "tools")
    options = {name: value for name, value in request.body.items() if name not in shown_elsewhere}
    if options:
        attributes["options"] = options
    tools = request.body.get("tools")
    if tools:
        attributes["tools"] = tools
    return attributes

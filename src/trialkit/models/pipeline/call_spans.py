"""The span of a model call."""

import sys
from contextlib import suppress
from contextvars import Context

from msgspec.structs import replace

from trialkit.models.events import MALFORMED
from trialkit.models.exchange import Request, split_secrets
from trialkit.models.wires.shapes import Answer, Json
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Usage
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, CURRENT_STEP, Step
from trialkit.values.jsonable import to_text


def begin(request: Request, provider: str) -> OpenSpan:
    """Until a reply comes the call counts as none: it has no tokens, and does not make the total cost unknown."""
    opened = OpenSpan(request.model or "model", "model").start()
    if opened.id:
        messages = request.body.get(request.wire.FIELDS[0])
        with suppress(*MALFORMED):
            messages = request.wire.messages(request.body)
        hidden = (*request.wire.FIELDS, "model", "tools")
        attributes: Json = {"url": split_secrets(request.url)[0], **handled_exception()}
        if options := {name: value for name, value in request.body.items() if name not in hidden}:
            attributes["options"] = options
        if tools := request.body.get("tools"):
            attributes["tools"] = tools
        opened.update(input=messages, attributes=attributes, call=ModelCallInfo(request.model, provider, Usage()))
    return opened


def handled_exception() -> Json:
    """The attribute that marks a call made inside an `except` block, as a fallback usually is."""
    error = sys.exception()
    return {} if error is None else {"while_handling": type(error).__name__}


def record_unsent(model: str, error: str) -> None:
    """Record a call that failed before it could be sent, in case the app catches the error."""
    opened = OpenSpan(model or "model", "model").start()
    opened.update(call=ModelCallInfo(model, usage=Usage()), error=error)
    opened.end()


def begin_under(step: Step, request: Request, provider: str) -> OpenSpan:
    """For a call that belongs to no one trial."""
    context = Context()
    context.run(CURRENT_STEP.set, step)
    context.run(CURRENT_PURPOSE.set, "setup")
    return context.run(begin, request, provider)


def end(opened: OpenSpan, call: ModelCallInfo, answer: Answer, error: str | None = None) -> None:
    if answer.reasoning:
        opened.set(reasoning=answer.reasoning)
    if answer.tool_calls or answer.other_tool_calls:
        call = replace(call, tool_calls=answer.tool_calls, other_tool_calls=answer.other_tool_calls)
    if answer.finish_reason == "queued":  # A background response is fetched later, by a request that is not read.
        call = replace(call, tool_calls_known=False)
    opened.update(call=call, output=answer.text if call.usage.calls else None, error=error)
    opened.end()


def warnings(answer: Answer) -> tuple[str, ...]:
    broken = [call.name for call in answer.tool_calls if not isinstance(call.arguments, dict)]
    checks = {
        "the reply was cut off at its limit of tokens": answer.finish_reason == "length",
        "the model refused, or a content filter stopped it": answer.finish_reason == "content_filter",
        "the provider gave no token counts": answer.usage is None,
        f"the arguments for {to_text(broken)} are not a JSON object": bool(broken),
    }
    return tuple(warning for warning, holds in checks.items() if holds)

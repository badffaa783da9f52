"""Model calls that trialkit detects but cannot read, because of their wire format or how their body is sent.

Such a call is recorded in the trace, but cannot be cached or charged to a budget. So `--cache only` and `--budget`,
whose promises it would break, refuse it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from msgspec.structs import replace

from trialkit.errors import UNREAD_CALL, OutsideError
from trialkit.models.caller import Caller
from trialkit.models.detection import DetectedCall, detect_model_call
from trialkit.models.exchange import GATEWAY_TOKENS, split_secrets
from trialkit.models.pipeline.call_spans import describe_handled_exception
from trialkit.records.failures import Failure
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Usage
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, CURRENT_STEP, TRACED, TrialState
from trialkit.values.jsonable import to_jsonable

_WARNING = "trialkit cannot read this call, so it was not cached or budgeted"


class UnreadCallRefused(OutsideError):
    """A call that cannot be read was not sent, because of `--cache only` or `--budget`."""


class UnreadCall:
    """The span of one model call that trialkit cannot read. It ends when the response's headers arrive."""

    def __init__(self, detected: DetectedCall, url: str) -> None:
        """Start the span. Raises UnreadCallRefused if the call must not be sent."""
        self._url, _ = split_secrets(url)
        self._call = ModelCallInfo(
            to_jsonable(detected.model), usage=Usage(), unread=True, tool_calls_known=False, warnings=(_WARNING,)
        )

        caller = Caller()
        context = copy_context()
        if caller.adopted:  # The thread or task has outlived its trial.
            context.run(CURRENT_STEP.set, caller.step)
            context.run(CURRENT_PURPOSE.set, "setup")
        attributes = {"method": "POST", "url": self._url, **describe_handled_exception()}
        self._span = OpenSpan(detected.model or "model", "model", detected.prompt, attributes)
        context.run(self._span.start)
        self._span.update(call=self._call)

        if caller.trial_state:
            self._refuse_if_restricted(caller.trial_state)

    def _refuse_if_restricted(self, state: TrialState) -> None:
        if state.settings.cache == "only":
            flag = "--cache only"
        elif state.settings.budget is not None:
            flag = "--budget"
        else:
            return
        message = (
            f"{flag} refused POST {self._url}, a model call that trialkit cannot read. Use tk.model, tk.gateway or "
            f"an API whose format trialkit reads, such as Chat Completions, or run without {flag}"
        )
        # The trial errors even if the app catches the exception.
        state.forced_error = Failure("provider", UNREAD_CALL, to_jsonable(message))
        refusal = UnreadCallRefused("provider", message)
        self._span.end(refusal)
        raise refusal

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Wrap the code that sends the request, so that a transport error ends the span."""
        try:
            yield
        except BaseException as error:
            self._span.end(error)
            raise

    def end(self, status: int) -> None:
        """End the span with the response's HTTP status."""
        self._span.set(status=status)
        if status < 300:
            self._span.update(call=replace(self._call, usage=Usage(calls=1)))
        else:
            self._span.update(error=to_jsonable(f"HTTP {status} from {self._url}"))
        self._span.end()


@contextmanager
def suspend_capture() -> Iterator[None]:
    """Keep the library underneath from recording again a request that is already being recorded."""
    TRACED.set(True)
    try:
        yield
    finally:
        # `reset(token)` would raise here for an abandoned call, which is garbage-collected in another context.
        TRACED.set(False)


def start_unread_call(method: str, url: str, header_values: Iterable[Any], body: Any) -> UnreadCall | None:
    """Start recording a request that is about to be sent, if it looks like a model call."""
    detected = detect_model_call(method, url, body)
    if detected is None or _goes_to_gateway(header_values):
        return None
    return UnreadCall(detected, url)


def _goes_to_gateway(header_values: Iterable[Any]) -> bool:
    """Whether a request bears the token of one of our gateways, which reads and records its own calls."""
    tokens = list(GATEWAY_TOKENS)  # A copy, because another thread may open or close a gateway.
    return any(token in str(value) for value in header_values for token in tokens)

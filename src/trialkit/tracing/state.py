"""The state of a running trial, and the context variables through which the code that it runs can find it."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from trialkit.tracing.clock import now
from trialkit.tracing.message_pool import MessagePool

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from trialkit.config.output_options import OutputOptionsByName
    from trialkit.config.settings import Settings
    from trialkit.records.failures import Failure
    from trialkit.records.outputs import Attachment, Check, Log, Metric, Output
    from trialkit.records.spans import Purpose, Span
    from trialkit.records.trials import Job, Trial
    from trialkit.tracing.host import Host

# Pauses are rare and most steps have none, so all steps share one lock.
_pause_lock = threading.Lock()


class TrialState:
    """What one trial has recorded so far. A trial that is resumed or rescored continues from `previous`."""

    def __init__(
        self, job: Job, settings: Settings, host: Host, loop: AbstractEventLoop, previous: Trial | None = None
    ) -> None:
        self.job = job
        self.settings = settings
        self.host = host
        self.loop = loop
        self.folder = ""
        """The run's folder in the store."""
        self.output_options: OutputOptionsByName = {}
        """The eval's `outputs=` option."""

        self.get_sandbox: Callable[[], Awaitable[Any]] | None = None
        """Returns the trial's sandbox, and starts it if need be. None if the eval has no sandbox."""

        self.attempt = 0
        self.spans: dict[int, Span] = {}
        self.span_ids = count(1)
        self.messages = MessagePool()
        self.metrics: dict[str, Metric] = {}
        self.outputs: dict[str, Output] = {}
        self.attachments: dict[str, Attachment] = {}
        self.logs: list[Log] = []
        self.log_size = 0
        self.blobs: dict[str, bytes] = {}
        """The contents of the attachments, by their keys."""
        self.request_counts: dict[str, int] = defaultdict(int)
        """How often this attempt has made each request. The cache gives each repetition an entry of its own."""

        self.halt_reason: str | None = None
        """Why the run must stop. Once this is set the trial is cancelled, even if the app catches the exception."""
        self.halt_is_usage_error = False
        """Whether the halt is a usage error (exit code 2), such as a budget for a model that has no price."""
        self.forced_error: Failure | None = None
        """An error that the step ends with even if the app catches it, such as a miss under `--cache only`."""
        self.background_step: Step | None = None
        """A step that lasts for the whole run. It takes over the threads and tasks that outlive their own step."""

        if previous is not None:
            self._continue_from(previous)

    def _continue_from(self, previous: Trial) -> None:
        self.attempt = previous.attempt
        self.spans = {span.id: span for span in previous.spans}
        self.span_ids = count(max(self.spans, default=0) + 1)
        self.metrics = dict(previous.metrics)
        self.outputs = dict(previous.outputs)
        self.attachments = dict(previous.attachments)
        self.logs = list(previous.logs)

    def start_next_attempt(self) -> None:
        """Prepare to call the eval's function again. The spans and logs of earlier attempts are kept."""
        self.attempt += 1
        self.metrics.clear()
        self.outputs.clear()
        self.attachments.clear()
        self.request_counts.clear()

    now = staticmethod(now)


class Step:
    """One timed part of a trial that runs the user's code: a fixture, the eval's function or a scorer."""

    def __init__(self, trial_state: TrialState, name: str, scoring: bool = False) -> None:
        self.trial_state = trial_state
        self.name = name
        self.scoring = scoring
        self.checkpoint = ""
        """The name of the check that a conversation is running between two turns, if any."""
        self.checks: list[Check] = []
        self.skips: list[BaseException] = []
        """The values that `tk.skip` has returned to a scorer. The scorer must return one of them."""
        self.external_failure: Failure | None = None
        """A failure, such as a provider's outage, that the step has not recovered from.

        If the step then goes wrong, this is reported as the cause.
        """
        self.closed = False
        """The step has ended or been abandoned. What its threads and tasks record from now on is ignored."""
        self.abandoned = False
        """The step timed out, and its code may still be running."""
        self.clock_started = monotonic()
        """When the step began, or when its last pause ended."""
        self._open_pauses = 0
        self._seconds_before_pause = 0.0

    @property
    def successor(self) -> Step | None:
        """The step that takes over this one's threads and tasks, once it has ended without timing out.

        A thread that one trial started, such as a queue's consumer, may go on to serve other trials.
        """
        if self.closed and not self.abandoned:
            return self.trial_state.background_step
        return None

    def elapsed(self) -> float:
        """Return the seconds that count toward the step's timeout and duration."""
        if not (self._open_pauses or self._seconds_before_pause):  # It has never been paused, so no lock is needed.
            return monotonic() - self.clock_started
        with _pause_lock:
            if self._open_pauses:
                return self._seconds_before_pause
            return self._seconds_before_pause + monotonic() - self.clock_started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the step's clock while trialkit itself makes it wait, as for a rate limit. Pauses may overlap."""
        with _pause_lock:
            if not self._open_pauses:
                self._seconds_before_pause += monotonic() - self.clock_started
            self._open_pauses += 1
        try:
            yield
        finally:
            with _pause_lock:
                self._open_pauses -= 1
                self.clock_started = monotonic()


# A variable whose name starts with "trialkit_" is not copied from a fixture to the steps that use the fixture.
CURRENT_STEP: ContextVar[Step | None] = ContextVar("trialkit_step", default=None)
CURRENT_PURPOSE: ContextVar[Purpose] = ContextVar("trialkit_purpose", default="system")
"""What a model call made here is for: the system under test, a judge, and so on."""
EFFECT_LOGS: ContextVar[tuple[list[Any], ...]] = ContextVar("trialkit_effect_logs", default=())
"""One list for each `tk.cached` call in progress. It collects the checks, metrics and outputs to replay on a hit."""
PARENT_SPAN: ContextVar[int | None] = ContextVar("trialkit_parent_span", default=None)
TRACED: ContextVar[bool] = ContextVar("traced", default=False)
"""The request that is being sent already has its span, so the HTTP library underneath must not add another."""

unpriced_calls: WeakKeyDictionary[TrialState, list[int]] = WeakKeyDictionary()
"""For each trial, the span ids of the model calls that have yet to be priced and charged to the budget.

These are calls that trialkit did not see itself: they were reported with `tk.span` or through OpenTelemetry.
"""


def current_step() -> Step | None:
    """Return the step to record to. It is None outside a trial, and once the step has closed."""
    step = CURRENT_STEP.get()
    if step is None or step.closed:
        return None
    return step

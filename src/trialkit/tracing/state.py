"""The trial in progress, found from anywhere in the code that it runs."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from trialkit.tracing.clock import now

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from trialkit.config.output_options import OutputOptionsByName
    from trialkit.config.settings import Settings
    from trialkit.records.failures import Failure
    from trialkit.records.outputs import Attachment, Check, Log, Metric, Output
    from trialkit.records.spans import Purpose, Span
    from trialkit.records.trials import Job, Trial
    from trialkit.tracing.host import Host

_pausing = threading.Lock()


class TrialState:
    """What one trial has recorded so far. It carries on from `earlier`, a stored trial, where there is one."""

    def __init__(
        self, job: Job, settings: Settings, host: Host, loop: AbstractEventLoop, earlier: Trial | None = None
    ) -> None:
        self.job = job
        self.settings = settings
        self.host = host
        self.loop = loop
        self.folder = ""
        """The run's folder in the store."""
        self.columns: OutputOptionsByName = {}
        """What the eval declares of its outputs."""
        self.attempt = earlier.attempt if earlier else 0
        self.spans: dict[int, Span] = {span.id: span for span in earlier.spans} if earlier else {}
        self.span_ids = count(max(self.spans) + 1 if self.spans else 1)
        self.metrics: dict[str, Metric] = dict(earlier.metrics) if earlier else {}
        self.outputs: dict[str, Output] = dict(earlier.outputs) if earlier else {}
        self.attachments: dict[str, Attachment] = dict(earlier.attachments) if earlier else {}
        self.logs: list[Log] = list(earlier.logs) if earlier else []
        self.log_size = 0
        self.blobs: dict[str, bytes] = {}
        """Content by its key, stored with the trial."""
        self.sent: dict[str, int] = defaultdict(int)
        """How often this try has made each request, so that the cache keeps resampling independent."""
        self.halted: str | None = None
        """Why the run cannot go on. Once set, the trial is cancelled, even if the app swallows the exception."""
        self.refused = False
        """The halt is the request's fault, such as a model with no price under a budget: the run exits with 2."""
        self.spoilt: Failure | None = None
        """A miss under `--cache only`. The step errors with this, whatever the app made of it."""
        self.strays: Step | None = None
        """Lasts for the run, and answers for the threads and tasks that outlive their step."""

    def try_again(self) -> None:
        """Begin a new try of the function. The last one's spans and logs stay."""
        self.attempt += 1
        for recorded in (self.metrics, self.outputs, self.attachments, self.sent):
            recorded.clear()

    now = staticmethod(now)


class Step:
    """One timed call of the user's code: a fixture, the function or a scorer."""

    def __init__(self, running: TrialState, name: str, scoring: bool = False) -> None:
        self.running = running
        self.name = name
        self.scoring = scoring
        self.checks: list[Check] = []
        self.skips: list[BaseException] = []
        """What `tk.skip` gave a scorer, which must return them."""
        self.fault: Failure | None = None
        """An outside failure that the step has not recovered from. If the step goes wrong, this takes the blame."""
        self.closed = False
        """The step has ended or been abandoned: what its threads and tasks write from now on is refused."""
        self.abandoned = False
        """It ran out of time, and may still be running."""
        self.since = monotonic()
        """When its clock last started."""
        self._pauses = 0
        self._elapsed = 0.0

    @property
    def heir(self) -> Step | None:
        """Takes over once the step has ended in time: a worker that it started may be serving other trials."""
        return self.running.strays if self.closed and not self.abandoned else None

    def elapsed(self) -> float:
        """Seconds that count toward the step's timeout and duration."""
        if not (self._pauses or self._elapsed):
            return monotonic() - self.since
        with _pausing:
            return self._elapsed + (0 if self._pauses else monotonic() - self.since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the step's clock while trialkit itself makes it wait. Pauses may overlap."""
        with _pausing:
            if not self._pauses:
                self._elapsed += monotonic() - self.since
            self._pauses += 1
        try:
            yield
        finally:
            with _pausing:
                self._pauses -= 1
                self.since = monotonic()


CURRENT_STEP: ContextVar[Step | None] = ContextVar("trialkit_step", default=None)
CURRENT_PURPOSE: ContextVar[Purpose] = ContextVar("trialkit_purpose", default="system")
EFFECT_LOGS: ContextVar[tuple[list[Any], ...]] = ContextVar("trialkit_journals", default=())
"""Each cached operation around the caller notes here what it must replay."""
PARENT_SPAN: ContextVar[int | None] = ContextVar("trialkit_parent_span", default=None)
TRACED: ContextVar[bool] = ContextVar("traced", default=False)
"""The request that is being sent already has its span, so the library underneath adds none."""

unsettled: WeakKeyDictionary[TrialState, list[int]] = WeakKeyDictionary()
"""The ids of each trial's model calls that only OpenTelemetry saw, until they are priced and charged to the budget."""


def current_step() -> Step | None:
    """The step to write to: None outside a trial, and in one that has been abandoned."""
    step = CURRENT_STEP.get()
    return None if step is None or step.closed else step

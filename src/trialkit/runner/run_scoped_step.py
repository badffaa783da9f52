"""Work that belongs to no one trial: a shared fixture's, or that of threads and tasks that outlive their step."""

import threading

from msgspec.structs import replace

from trialkit.records.failures import Failure
from trialkit.tracing.failed_calls import unrecovered_failure
from trialkit.tracing.state import Step, TrialState


class RunScopedStep:
    """A step that stays open for the whole run, so that its model calls are cached and budgeted like any trial's."""

    def __init__(self, name: str, first: TrialState) -> None:
        job = replace(first.job, id=name, repeat=0, purpose="system", previous=None)
        self.step = Step(TrialState(job, first.settings, first.host, first.loop), name)
        self.setup_failure: Failure | None = None
        """A failed model call that a shared fixture carried on from while it was being set up."""
        self._last_failure: tuple[float, Failure] | None = None
        self._lock = threading.Lock()

    def failure_since(self, moment: float) -> Failure | None:
        """A failed model call that a trial which began at this moment may have depended on."""
        if self._last_failure and self._last_failure[0] >= moment:
            return self._last_failure[1]
        return self.setup_failure

    def pass_on(self, trial: TrialState, known: Failure | None = None) -> None:
        """Make a trial answer for a halt, and for a miss in the cache other than the one that was `known`."""
        own = self.step.running
        if own.spoilt is not known:
            trial.spoilt = trial.spoilt or own.spoilt
        if own.halted:
            trial.halted, trial.refused = own.halted, own.refused

    def hand_over(self, trial: TrialState) -> None:
        """Move what it has recorded to a trial, to be stored once."""
        own = self.step.running
        if not (own.spans or own.logs):
            return
        with self._lock:
            ended = [own.spans.pop(id) for id, span in own.spans.copy().items() if span.duration is not None]
            logs, own.logs = own.logs, []
            if failure := unrecovered_failure(ended):
                failed_at = max(span.start + (span.duration or 0) for span in ended if span.error)
                self._last_failure = failed_at, failure
        ids: dict[int | None, int] = {span.id: next(trial.span_ids) for span in ended}
        for span in ended:
            trial.spans[ids[span.id]] = replace(span, id=ids[span.id], parent=ids.get(span.parent))
        trial.logs += logs

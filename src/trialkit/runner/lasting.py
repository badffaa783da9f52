"""Work that belongs to no one trial: a shared fixture's, or that of threads and tasks that outlive their step."""

import threading

from msgspec.structs import replace

from trialkit.core.failures import Failure
from trialkit.tracing.running import Running, Step


class Lasting:
    """A step that stays open for the whole run, so that its model calls are cached and budgeted like any trial's."""

    def __init__(self, name: str, first: Running) -> None:
        job = replace(first.job, id=name, repeat=0, purpose="system", earlier=None)
        self.step = Step(Running(job, first.settings, first.host, first.loop), name)
        self._lock = threading.Lock()

    def pass_on(self, trial: Running, known: Failure | None = None) -> None:
        """Make a trial answer for a halt, and for a miss in the cache other than the one that was `known`."""
        own = self.step.running
        if own.spoilt is not known:
            trial.spoilt = trial.spoilt or own.spoilt
        if own.halted:
            trial.halted, trial.refused = own.halted, own.refused

    def hand_over(self, trial: Running) -> None:
        """Move what it has recorded to a trial, to be stored once."""
        own = self.step.running
        if not (own.spans or own.logs):
            return
        with self._lock:
            ended = [own.spans.pop(id) for id, span in own.spans.copy().items() if span.duration is not None]
            logs, own.logs = own.logs, []
        ids: dict[int | None, int] = {span.id: next(trial.span_ids) for span in ended}
        for span in ended:
            trial.spans[ids[span.id]] = replace(span, id=ids[span.id], parent=ids.get(span.parent))
        trial.logs += logs

"""Work that belongs to no one trial: a shared fixture's, or that of threads and tasks that outlive their step."""

import threading

from msgspec.structs import replace

from trialkit.records.failures import Failure
from trialkit.records.spans import Span
from trialkit.tracing.failed_calls import find_unrecovered_failure
from trialkit.tracing.state import Step, TrialState


class RunScopedStep:
    """A step that stays open for the whole run, so that its model calls are cached and budgeted like any trial's.

    Only trials are stored. So its spans, logs and errors are passed on to the trials that use it.
    """

    def __init__(self, name: str, first_trial: TrialState) -> None:
        # A `TrialState` needs a job, so this borrows the first trial's. What is particular to that trial is reset, so
        # that the work is the same whether that trial was an ordinary one, a confirmation or a resumed one.
        job = replace(first_trial.job, id=name, repeat=0, purpose="system", previous=None)
        self.state = TrialState(job, first_trial.settings, first_trial.host, first_trial.loop)
        self.step = Step(self.state, name)
        self.setup_failure: Failure | None = None
        """A failed model call that a shared fixture ignored while it was being set up. It affects every trial."""
        self._last_failure: tuple[float, Failure] | None = None
        """The time at which the latest failed model call ended, and its failure."""
        self._lock = threading.Lock()

    def failure_since(self, trial_started: float) -> Failure | None:
        """Return a failed model call that a trial which started at this time may have depended on."""
        if self._last_failure:
            failed_at, failure = self._last_failure
            if failed_at >= trial_started:
                return failure
        return self.setup_failure

    def propagate_errors(self, trial: TrialState, earlier_error: Failure | None = None) -> None:
        """Pass on to a trial what this step's code cannot suppress: a reason to stop the run, or a forced error.

        A forced error is one such as a miss under `--cache only`. If it is still `earlier_error`, it happened before
        the trial's step began, so it is not passed on.
        """
        if self.state.forced_error is not earlier_error and trial.forced_error is None:
            trial.forced_error = self.state.forced_error
        if self.state.halt_reason:
            trial.halt_reason = self.state.halt_reason
            trial.halt_is_usage_error = self.state.halt_is_usage_error

    def move_trace_to(self, trial: TrialState) -> None:
        """Move the finished spans and the logs to a trial, so that each is stored exactly once."""
        if not (self.state.spans or self.state.logs):
            return
        with self._lock:
            spans = self._pop_finished_spans()
            logs = self.state.logs
            self.state.logs = []
            self.state.messages.clear()  # This state lasts for the whole run, and must not grow with it.
            failure = find_unrecovered_failure(spans)
            if failure:
                failed_at = max(span.start + (span.duration or 0) for span in spans if span.error)
                self._last_failure = failed_at, failure

        # Span ids are unique only within a trial, so the spans are renumbered.
        new_ids: dict[int | None, int] = {span.id: next(trial.span_ids) for span in spans}
        for span in spans:
            new_id = new_ids[span.id]
            trial.spans[new_id] = replace(span, id=new_id, parent=new_ids.get(span.parent))
        trial.logs += logs

    def _pop_finished_spans(self) -> list[Span]:
        finished = []
        for span_id, span in self.state.spans.copy().items():
            if span.duration is not None:
                finished.append(self.state.spans.pop(span_id))
        return finished

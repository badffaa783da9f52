"""Produces a run's events, for its log file, the terminal and the user's reporters."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, Job
from trialkit.store.database import Store
from trialkit.tracing.clock import now

Event = dict[str, Any]
Listener = Callable[[Event], None]

EVENT_LOG_NAME = "events.jsonl"
_TYPES_NOT_LOGGED = {"trial_started", "step", "interrupting"}


def build_trial_events(run_id: str, result: GradedTrial, summary: TrialSummary) -> list[Event]:
    """Return the events of a stored trial: a "log" for each event that it recorded, and then "trial_finished"."""
    trial = result.trial
    identity = {"run": run_id, "trial": trial.id, "eval": trial.eval}
    events = []
    for log in trial.logs:
        if log.kind == "event":
            events.append({"type": "log", "time": log.time, **identity, "event": log.text, "data": log.data})
    finished = {
        "type": "trial_finished",
        "time": now(),
        **identity,
        "case": trial.case,
        "variant": trial.variant,
        "repeat": trial.repeat,
        "purpose": trial.purpose,
        "status": summary.status,
        "scores": summary.scores,
        "error": str(result.error) if summary.error else None,
        "duration": trial.duration,
    }
    return [*events, finished]


class Events:
    """Sends one run's events to its listeners at once, and to its log file at each `flush`.

    Listeners are called on the coordinator's thread, and must be quick. If all of them have the attribute
    `follows_steps = False`, the events "trial_started" and "step" are not produced.
    """

    def __init__(self, store: Store, run: Run, listeners: Sequence[Listener], trials_left: dict[str, int]) -> None:
        """`trials_left` is the number of trials that each eval is to run."""
        self._run_id = run.id
        self._listeners = listeners
        self._reports_steps = any(getattr(listener, "follows_steps", True) for listener in listeners)
        self._secrets = store.secrets
        self._log_path = store.runs.folder(run.id) / EVENT_LOG_NAME
        self._unwritten: list[Event] = []
        self._trials_left = Counter(trials_left)
        self._evals_not_started = set(trials_left)
        total_left = self._trials_left.total()
        self.emit("run_started", trials=run.trials, left=total_left, evals=list(trials_left), labels=run.labels)

    def emit(self, kind: str, **fields: Any) -> None:
        self._publish({"type": kind, "time": now(), "run": self._run_id, **fields})

    def started(self, job: Job) -> None:
        """Report that a trial has started."""
        if job.eval in self._evals_not_started:
            self._evals_not_started.remove(job.eval)
            self.emit("eval_started", eval=job.eval, trials=self._trials_left[job.eval])
        if self._reports_steps:
            case, variant = self._secrets.masked([job.case.id, job.variant])
            self.emit("trial_started", trial=job.id, eval=job.eval, case=case, variant=variant, repeat=job.repeat)

    def stepped(self, trial_id: str, step: str) -> None:
        """Report that a trial has moved on to another step, such as a scorer."""
        if self._reports_steps:
            self.emit("step", trial=trial_id, step=step)

    def finished(self, result: GradedTrial, summary: TrialSummary) -> None:
        """Report that a trial has been stored."""
        trial = result.trial
        for event in build_trial_events(self._run_id, result, summary):
            self._publish(event)
        if trial.purpose == "system":  # Confirmation trials are extra to the plan.
            self._trials_left[trial.eval] -= 1
            if self._trials_left[trial.eval] == 0:
                self.emit("eval_finished", eval=trial.eval)

    def ended(self, summary: RunSummary) -> None:
        """Report that the run has ended."""
        self.emit("run_finished", status=summary.status, summary=msgspec.to_builtins(summary))
        self.flush()

    def flush(self) -> None:
        """Append the events since the last flush to the log file."""
        events = self._unwritten
        if not events:
            return
        self._unwritten = []
        lines = msgspec.json.Encoder().encode_lines(events)
        with self._log_path.open("ab") as log:
            log.write(self._secrets.mask_bytes(lines))

    def _publish(self, event: Event) -> None:
        if event["type"] not in _TYPES_NOT_LOGGED:
            self._unwritten.append(event)
        for listener in self._listeners:
            listener(event)

"""A run's events, for its log file, the terminal and the user's reporters."""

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

_NOT_LOGGED = {"trial_started", "step", "interrupting"}


def events_of(run: str, result: GradedTrial, brief: TrialSummary) -> list[Event]:
    """What is told of a trial once it is stored."""
    trial, events = result.trial, []
    for log in trial.logs:
        if log.kind == "event":
            about = {"run": run, "trial": trial.id, "eval": trial.eval}
            events.append({"type": "log", "time": log.time, **about, "event": log.text, "data": log.data})
    finished = {
        "type": "trial_finished",
        "time": now(),
        "run": run,
        "trial": trial.id,
        "eval": trial.eval,
        "case": trial.case,
        "variant": trial.variant,
        "repeat": trial.repeat,
        "purpose": trial.purpose,
        "status": brief.status,
        "scores": brief.scores,
        "error": str(result.error) if brief.error else None,
        "duration": trial.duration,
    }
    return [*events, finished]


class Events:
    """Listeners are called on the coordinator's thread, and must be quick.

    Where all of them say `follows_steps = False`, the events `trial_started` and `step` are not made.
    """

    def __init__(self, store: Store, run: Run, listeners: Sequence[Listener], left: dict[str, int]) -> None:
        """`left` is how many trials of each eval are to be run."""
        self._run = run.id
        self._listeners = listeners
        self._closely = any(getattr(listener, "follows_steps", True) for listener in listeners)
        self._secrets = store.secrets
        self._folder = store.runs.folder(run.id)
        self._unlogged: list[Event] = []
        self._left = Counter(left)
        self._unbegun = set(left)
        self.emit("run_started", trials=run.trials, left=self._left.total(), evals=list(left), labels=run.labels)

    def emit(self, kind: str, **fields: Any) -> None:
        self._tell({"type": kind, "time": now(), "run": self._run, **fields})

    def _tell(self, event: Event) -> None:
        if event["type"] not in _NOT_LOGGED:
            self._unlogged.append(event)
        for listener in self._listeners:
            listener(event)

    def started(self, job: Job) -> None:
        if job.eval in self._unbegun:
            self._unbegun.remove(job.eval)
            self.emit("eval_started", eval=job.eval, trials=self._left[job.eval])
        if self._closely:
            case, variant = self._secrets.masked([job.case.id, job.variant])
            self.emit("trial_started", trial=job.id, eval=job.eval, case=case, variant=variant, repeat=job.repeat)

    def stepped(self, trial: str, step: str) -> None:
        if self._closely:
            self.emit("step", trial=trial, step=step)

    def finished(self, result: GradedTrial, brief: TrialSummary) -> None:
        trial = result.trial
        for event in events_of(self._run, result, brief):
            self._tell(event)
        if trial.purpose == "system":
            self._left[trial.eval] -= 1
            if not self._left[trial.eval]:
                self.emit("eval_finished", eval=trial.eval)

    def flush(self) -> None:
        events, self._unlogged = self._unlogged, []
        if events:
            with (self._folder / "events.jsonl").open("ab") as log:
                log.write(self._secrets.mask_bytes(msgspec.json.Encoder().encode_lines(events)))

    def ended(self, summary: RunSummary) -> None:
        self.emit("run_finished", status=summary.status, summary=msgspec.to_builtins(summary))
        self.flush()

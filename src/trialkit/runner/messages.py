"""The messages that a pool and its workers exchange. Between processes, each is a line of JSON."""

from typing import Any

from trialkit.records.trials import Job
from trialkit.runner.executor import Outcome
from trialkit.values.record import Record


class Message(Record, tag=True, array_like=True):
    """A message is encoded as an array that starts with the name of its class."""


class RunJob(Message):
    """Asks the worker to run a job, alongside those that it already has."""

    job: Job


class HostReply(Message):
    """The result of the `HostCall` with the same id."""

    id: int
    value: Any = None
    error: str | None = None


class Stop(Message):
    """Asks the worker to clean up its shared fixtures and exit."""


class Heartbeat(Message):
    """The worker's event loop is still running."""


class StepStarted(Message):
    """A trial has begun a step. If the worker then hangs or dies, this is the step to blame."""

    trial_id: str
    name: str
    timeout: float
    """In seconds, or 0 for none."""


class ActivityChanged(Message):
    """Within its step, a trial has begun or ended a tool or a checkpoint."""

    trial_id: str
    description: str


class CleanupStatus(Message):
    """A worker that is stopping has begun, or finished, cleaning up shared fixtures, which has no timeout."""

    in_progress: bool


class JobDone(Message):
    """A job has ended, in whatever way."""

    outcome: Outcome
    has_abandoned_thread: bool
    """A sync step in this worker has timed out, and its thread may still be running."""


class HostCall(Message):
    """A trial's call of a method of the `Host`."""

    id: int
    method: str
    arguments: Any


class Stopped(Message):
    """The worker's last message."""

    failures: list[str] = []
    """What failed outside any trial."""


class Broken(Message):
    """The worker cannot run trials at all."""

    reason: str


ToWorker = RunJob | HostReply | Stop
FromWorker = Heartbeat | StepStarted | ActivityChanged | CleanupStatus | JobDone | HostCall | Stopped | Broken

"""What a pool and its workers say to each other."""

from typing import Any

from trialkit.records.trials import Job
from trialkit.runner.executor import Outcome
from trialkit.values.record import Record


class Message(Record, tag=True, array_like=True):
    pass


class Start(Message):
    job: Job


class Answer(Message):
    id: int
    value: Any = None
    error: str | None = None


class Stop(Message):
    pass


class Beat(Message):
    """The worker's event loop still turns."""


class Stepped(Message):
    trial: str
    name: str
    limit: float


class Cleaning(Message):
    """A worker that is stopping has begun, or finished, cleaning up shared fixtures, which has no time limit."""

    busy: bool


class Done(Message):
    outcome: Outcome
    abandoned: bool


class Ask(Message):
    """A call of a method of the host."""

    id: int
    method: str
    arguments: Any


class Stopped(Message):
    faults: list[str] = []


class Broken(Message):
    """The worker cannot run trials at all."""

    reason: str


ToWorker = Start | Answer | Stop
FromWorker = Beat | Stepped | Cleaning | Done | Ask | Stopped | Broken

"""Gives the run the model calls of threads that no trial started, such as a worker thread started at import.

Such a thread is treated like one that has outlived its trial: its model calls are cached, budgeted and counted, and
nothing else that it does is recorded.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trialkit.tracing.state import CURRENT_STEP, Step, TrialState

if TYPE_CHECKING:
    from trialkit.config.settings import Settings

_background_steps: dict[int, Step] = {}
"""One for each run in this process, by the id of the run's settings. The last is the innermost run's."""


def send_background_calls_to(lasting_step: Step) -> None:
    """From now until its run ends, this step takes the model calls that are made outside any trial."""
    lasting = lasting_step.running
    running = TrialState(lasting.job, lasting.settings, lasting.host, lasting.loop)
    running.strays = lasting_step
    step = Step(running, "background")
    step.closed = True  # A closed step records nothing, and passes its model calls to `running.strays`.
    _background_steps[id(lasting.settings)] = step


@contextmanager
def taking_background_calls(settings: Settings) -> Iterator[None]:
    """Spans a run, so that calls made after it are left alone, even if its worker never stopped."""
    try:
        yield
    finally:
        _background_steps.pop(id(settings), None)


def calling_step() -> Step | None:
    """The step that a call made here belongs to. None if no run is going on in this process."""
    step = CURRENT_STEP.get()
    if step is not None:
        return step
    steps = list(_background_steps.values())
    return steps[-1] if steps else None

"""Captures the model calls of threads that no trial started, such as a worker thread started at import.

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

_placeholder_steps: dict[int, Step] = {}
"""One for each run in this process, by the id of the run's settings. The last is the innermost run's."""


def send_background_calls_to(background_step: Step) -> None:
    """From now until its run ends, record to this step the model calls that are made outside any trial."""
    # A closed step records nothing itself, and passes its model calls to its trial's background step. So calls from
    # outside any trial are given a placeholder that is already closed.
    run_state = background_step.trial_state
    placeholder_state = TrialState(run_state.job, run_state.settings, run_state.host, run_state.loop)
    placeholder_state.background_step = background_step
    placeholder = Step(placeholder_state, "background")
    placeholder.closed = True
    _placeholder_steps[id(run_state.settings)] = placeholder


@contextmanager
def capture_background_calls(settings: Settings) -> Iterator[None]:
    """Enclose a run in this, so that calls made after the run are left alone, even if its worker never stopped."""
    try:
        yield
    finally:
        _placeholder_steps.pop(id(settings), None)


def calling_step() -> Step | None:
    """The step that a call made here belongs to. None if no run is in progress in this process."""
    step = CURRENT_STEP.get()
    if step is not None:
        return step
    steps = list(_placeholder_steps.values())
    return steps[-1] if steps else None

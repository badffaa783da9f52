"""A trial's step, opened by hand, for tests of what writes to one."""

from contextlib import contextmanager

from trialkit.config.settings import Settings
from trialkit.records.cases import Case
from trialkit.records.trials import Job
from trialkit.tracing.state import CURRENT_STEP, Step, TrialState


@contextmanager
def step(running=None, *, scoring=False, earlier=None):
    """Gives the Running trial: a new one, unless a second step of one is wanted."""
    running = running or TrialState(
        Job("t", "demo", Case("c", "d", {}), previous=earlier), Settings(), None, None, earlier
    )
    opened = Step(running, "step", scoring)
    token = CURRENT_STEP.set(opened)
    try:
        yield running
    finally:
        opened.closed = True
        CURRENT_STEP.reset(token)


def tree(running):
    """Each span's name, with its parent's."""
    return [(span.name, span.parent and running.spans[span.parent].name) for span in running.spans.values()]


class Unprintable(Exception):
    def __repr__(self):
        raise RuntimeError("no repr")

    __str__ = __repr__

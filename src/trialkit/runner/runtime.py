"""Everything that the trials in one process share."""

import asyncio
import sys
import threading
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from trialkit.errors import Skip, Unmet, UsageError
from trialkit.evals.loading import load_evals
from trialkit.evals.resolved import ResolvedEval
from trialkit.evals.tracebacks import failure_of
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.fixtures import Shared
from trialkit.runner.run_scoped_step import RunScopedStep
from trialkit.runner.steps import OnStep, StepScheduler
from trialkit.tracing.background import send_background_calls_to
from trialkit.tracing.host import Host
from trialkit.tracing.state import TrialState


class Runtime:
    """Made on the event loop that the trials run on."""

    def __init__(self, setup: WorkerSetup, evals: Mapping[str, ResolvedEval], host: Host, on_step: OnStep) -> None:
        self.setup = setup
        self.evals = evals
        self.host = host
        self.on_step = on_step
        self.loop = asyncio.get_running_loop()
        self.loop.set_exception_handler(self._unhandled)
        self._unseen: dict[str, str] = {}
        self.steps = StepScheduler(on_step)
        self.lock = threading.Lock()
        """Trials go on side by side on several threads, and what they share must be made once."""
        self.shared: dict[Hashable, Shared] = {}
        self.strays: RunScopedStep | None = None
        self.abandoned = False
        """A thread that ran out of time may still be running."""

    def strays_for(self, running: TrialState) -> RunScopedStep:
        with self.lock:
            if self.strays is None:
                strays = RunScopedStep("strays", running)
                send_background_calls_to(strays.step)
                self.strays = strays
        return self.strays

    def _unhandled(self, loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
        """asyncio would only log a failed assert, and cannot say whose it was."""
        if isinstance(error := report.get("exception"), AssertionError):
            where = failure_of(error, "system").where
            self._unseen[where] = f"an assert failed at {where}, in a task that nothing awaited, so no trial counts it"
        loop.default_exception_handler(report)

    async def close(self) -> list[str]:
        self.steps.drop_all()
        faults = []
        for shared in reversed(list(self.shared.values())):
            faults += await asyncio.wrap_future(self.steps.spawn(shared.close()))
        self.steps.close()
        if self.strays:
            self.strays.step.closed = True
            faults += [
                f'the check "{name}" failed in a thread or task that had outlived its trial, so no trial counts it'
                for name in dict.fromkeys(check.name for check in list(self.strays.step.checks))
            ]
        return [*faults, *self._unseen.values()]

    def debug(self, error: BaseException) -> None:
        import pdb

        if not isinstance(error, Skip | Unmet) and error.__traceback__:
            print(f"\n{type(error).__name__}: {error}", file=sys.stderr)
            pdb.post_mortem(error.__traceback__)


def wire_from_files(setup: WorkerSetup) -> dict[str, ResolvedEval]:
    """The run's evals, for a process other than the one that planned it."""
    loaded = {each.name: each for file in dict.fromkeys(setup.files.values()) for each in load_evals(Path(file))}
    if missing := next((name for name in setup.files if name not in loaded), None):
        raise UsageError(f'importing {setup.files[missing]} does not define the eval "{missing}"')
    return {name: ResolvedEval(loaded[name], setup.settings, setup.selection) for name in setup.files}

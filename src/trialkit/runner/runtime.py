"""Everything that the trials in one worker share."""

import asyncio
import sys
import threading
from collections.abc import Hashable, Mapping
from typing import Any

from trialkit.errors import Skip, Unmet
from trialkit.evals.resolved import ResolvedEval
from trialkit.evals.tracebacks import build_failure
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.fixtures import SharedFixture
from trialkit.runner.run_scoped_step import RunScopedStep
from trialkit.runner.scheduler import OnStep, StepScheduler
from trialkit.tracing.background import send_background_calls_to
from trialkit.tracing.host import Host
from trialkit.tracing.state import TrialState


class Runtime:
    """A worker's scheduler, shared fixtures and background work. Create it on the loop that the trials run on."""

    def __init__(self, setup: WorkerSetup, evals: Mapping[str, ResolvedEval], host: Host, on_step: OnStep) -> None:
        self.setup = setup
        self.evals = evals
        self.host = host
        self.on_step = on_step
        self.loop = asyncio.get_running_loop()
        self.loop.set_exception_handler(self._handle_loop_exception)
        self.scheduler = StepScheduler(on_step)
        self.lock = threading.Lock()
        """Trials run on several threads at once. This ensures that what they share is created only once."""
        self.shared_fixtures: dict[Hashable, SharedFixture] = {}
        self.has_abandoned_thread = False
        """A sync step has timed out, and its thread may still be running."""
        self._background: RunScopedStep | None = None
        self._unawaited_asserts: dict[str, str] = {}
        """A message for each assert that failed in a task that nothing awaited, by the assert's location."""

    def get_background(self, trial: TrialState) -> RunScopedStep:
        """Return the step that takes over threads and tasks that outlive their trial. The first trial creates it."""
        if self._background is not None:
            return self._background
        with self.lock:
            if self._background is None:
                background = RunScopedStep("background", trial)
                send_background_calls_to(background.step)
                self._background = background
            return self._background

    async def close(self) -> list[str]:
        """Tear down the shared fixtures, and return a message for each thing that failed outside any trial."""
        self.scheduler.cancel_all()
        failures = []
        for fixture in reversed(list(self.shared_fixtures.values())):  # A fixture is closed before those it uses.
            failures += await asyncio.wrap_future(self.scheduler.spawn(fixture.close()))
        self.scheduler.close()

        if self._background:
            step = self._background.step
            step.closed = True
            # Only checks that failed are recorded to the background step.
            check_names = dict.fromkeys(check.name for check in list(step.checks))
            for name in check_names:
                failures.append(
                    f'the check "{name}" failed in a thread or task that had outlived its trial, so no trial counts it'
                )
        failures += self._unawaited_asserts.values()
        return failures

    def debug(self, error: BaseException) -> None:
        """Open the debugger where a step raised, for `--pdb`."""
        import pdb

        if not isinstance(error, Skip | Unmet) and error.__traceback__:
            print(f"\n{type(error).__name__}: {error}", file=sys.stderr)
            pdb.post_mortem(error.__traceback__)

    def _handle_loop_exception(self, loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
        """Remember a failed assert, which asyncio would only log. There is no telling which trial it belonged to."""
        error = report.get("exception")
        if isinstance(error, AssertionError):
            where = build_failure(error, "system").where
            message = f"an assert failed at {where}, in a task that nothing awaited, so no trial counts it"
            self._unawaited_asserts[where] = message
        loop.default_exception_handler(report)

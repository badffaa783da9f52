"""What one trial's code runs with: its arguments, fixtures, sandbox and thread."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Hashable
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any

from trialkit.errors import Skip
from trialkit.evals.binding import convert_argument
from trialkit.evals.fixtures import Fixture
from trialkit.evals.parameters import UserFunction
from trialkit.evals.trial_view import TrialView
from trialkit.records.cases import Variant, find_field
from trialkit.records.failures import Failure
from trialkit.records.outputs import Check
from trialkit.records.trials import GradedTrial
from trialkit.runner.fixtures import (
    ActiveFixture,
    ContextValues,
    FixtureFailed,
    SharedFixture,
    app_context_values,
    create_context,
    set_up_fixture,
    tear_down_fixture,
)
from trialkit.runner.runtime import Runtime
from trialkit.runner.step_calls import GeneratorTask, StepCall, StepResult
from trialkit.runner.threads import DedicatedThread, StepThreads
from trialkit.tracing.state import Step, TrialState
from trialkit.values.jsonable import canonical_json, copy_jsonable


class TrialScope:
    """Runs one trial's steps, and owns the resources that they ask for. Each is created when it is first needed."""

    def __init__(self, runtime: Runtime, state: TrialState) -> None:
        self.resolved = runtime.evals[state.job.eval]
        self.state = state
        self.view = TrialView(state)
        self._runtime = runtime

        # `clean_up` resets these, so that a retry starts afresh.
        self._thread: DedicatedThread | None = None
        self._fixtures: dict[Fixture, ActiveFixture] = {}
        self._fixture_steps: list[Step] = []
        self._shared_fixtures: set[SharedFixture] = set()
        self._context_values: ContextValues = {}
        """The context variables that the fixtures have set so far."""
        self._sandbox: Any = None

        if self.resolved.sandbox:
            self._sandbox_lock = asyncio.Lock()
            state.get_sandbox = self._start_sandbox
        self._scoring = False
        self._freeze_error: BaseException | None = None
        self._background = runtime.get_background(state)
        state.background_step = self._background.step
        self._shared_steps = [self._background]
        """The steps of the shared work that this trial used. `clean_up` keeps them for `find_shared_failure`."""

    async def resolve_arguments(
        self, function: UserFunction, output: Any = None, grading: Variant | None = None
    ) -> dict[str, Any]:
        """Find a value for each of a function's parameters, by its name. Raises `FixtureFailed`.

        Planning has already checked that no name is ambiguous, and that a parameter with no value has a default.
        """
        resolved = self.resolved
        variant = self.state.job.variant
        fields = self.state.job.case.fields
        arguments = {}
        for name in function.parameters:
            if name == "output":
                arguments[name] = convert_argument(function, name, output)
            elif name == "case":
                arguments[name] = convert_argument(function, name, fields)
            elif name == "trial":
                arguments[name] = self.view
            elif name == "sandbox":
                arguments[name] = await self._get_sandbox()
            elif name in resolved.fixtures:
                arguments[name] = await self._get_fixture(resolved.fixtures[name])
            elif name in variant:
                arguments[name] = resolved.matrix.value(name, variant[name])
            elif grading and name in grading:
                arguments[name] = resolved.grading.value(name, grading[name])
            else:
                field = name if name in fields else find_field(name, fields)
                if field is not None:
                    arguments[name] = convert_argument(function, name, fields[field])
        return arguments

    def create_context(self, step: Step) -> Context:
        """Create the context for one of this trial's steps, with the variables that its fixtures have set."""
        return create_context(step, self._context_values)

    async def run_step(
        self,
        step: Step,
        context: Context,
        function: Callable[[], Any],
        is_async: bool,
        timeout: float,
        generator_task: GeneratorTask | None = None,
    ) -> StepResult:
        """Call the user's code through the scheduler. What it raises is returned in the result."""
        runtime = self._runtime
        thread: StepThreads | None
        if is_async:
            thread = None
        elif self._fixture_steps:
            # What a fixture opens may be bound to its thread, so the trial keeps to one thread from now on.
            if self._thread is None:
                self._thread = runtime.scheduler.acquire_thread()
            thread = self._thread
        else:
            thread = runtime.scheduler.thread_pool

        background = self._background.state
        earlier_background_error = background.forced_error
        result = await StepCall(function, thread, context, step, timeout, generator_task)
        # If a background thread's model call was refused meanwhile, this step may have been waiting for its answer.
        if background.halt_reason or background.forced_error:
            self._background.propagate_errors(self.state, earlier_error=earlier_background_error)

        if step.abandoned and not is_async:
            self._thread = None  # It is still stuck in the step, so the teardown needs another.
            runtime.has_abandoned_thread = True
        if not result.error:
            return result
        if runtime.setup.settings.pdb:
            runtime.debug(result.error)
        return StepResult(None, _translate_pytest_error(result.error), result.elapsed)

    async def begin_scoring(self) -> None:
        """Freeze the sandbox's workspace, so that files that scorers write are not saved as the function's output."""
        self._scoring = True
        if self._sandbox:
            await self._freeze_workspace()

    async def clean_up(self, result: GradedTrial | None = None) -> tuple[BaseException | None, list[Check]]:
        """Release every resource, even if some fail. Returns the first error, and the checks that fixtures made."""
        if not (self._fixture_steps or self._shared_fixtures or self._sandbox):
            self._background.move_trace_to(self.state)
            return None, []

        # Fixtures may use the sandbox and each other, so they are torn down first, and in reverse order.
        errors = [self._freeze_error]
        for fixture, active in reversed(self._fixtures.items()):
            errors.append(await tear_down_fixture(fixture, active))
        if self._sandbox:
            errors.append(await self._close_sandbox(result))
        if self._thread:
            self._runtime.scheduler.release_thread(self._thread)

        checks = []
        for step in self._fixture_steps:
            step.closed = True
            checks += step.checks
        self._background.move_trace_to(self.state)
        for shared in self._shared_fixtures:
            checks += shared.run_step.step.checks
            shared.run_step.move_trace_to(self.state)

        self._thread = None
        self._fixtures = {}
        self._fixture_steps = []
        self._shared_fixtures = set()
        self._context_values = {}
        self._sandbox = None
        first_error = next((error for error in errors if error), None)
        return first_error, checks

    def find_shared_failure(self, trial_started: float) -> Failure | None:
        """Return a failed model call of a shared fixture or a background thread. Call this after `clean_up`."""
        for shared_step in self._shared_steps:
            failure = shared_step.failure_since(trial_started)
            if failure:
                return failure
        return None

    async def _get_fixture(self, fixture: Fixture) -> Any:
        if fixture.scope != "trial":
            return await self._get_shared_fixture(fixture)
        if fixture in self._fixtures:
            return self._fixtures[fixture].value

        arguments = await self.resolve_arguments(fixture.call)
        # The step stays open until the trial ends, for the sake of threads and servers that the fixture starts.
        step = Step(self.state, f"fixture {fixture.call.name}")
        self._fixture_steps.append(step)
        context = self.create_context(step)

        def call(function: Callable[[], Any], is_async: bool, task: GeneratorTask | None) -> Awaitable[StepResult]:
            return self.run_step(step, context, function, is_async, self.resolved.timeout, task)

        active = await set_up_fixture(fixture, arguments, call)
        self._fixtures[fixture] = active
        self._context_values = app_context_values(context)
        return active.value

    async def _get_shared_fixture(self, fixture: Fixture) -> Any:
        runtime = self._runtime
        job = self.state.job
        key: Hashable = fixture
        if fixture.scope == "variant":
            key = (fixture, job.eval, canonical_json(job.variant))

        arguments = await self.resolve_arguments(fixture.call)
        runtime.on_step(job.id, f"fixture {fixture.call.name}", 0)  # Tell the pool that this wait has no timeout.
        with runtime.lock:
            if key not in runtime.shared_fixtures:
                runtime.shared_fixtures[key] = self._create_shared_fixture(fixture, arguments)
        shared = runtime.shared_fixtures[key]

        is_first_use = shared not in self._shared_fixtures
        self._shared_fixtures.add(shared)
        value = await shared.get_value(self.state)
        if is_first_use:
            self._shared_steps.append(shared.run_step)
            self._context_values = self._context_values | app_context_values(shared.context)
        return value

    def _create_shared_fixture(self, fixture: Fixture, arguments: dict[str, Any]) -> SharedFixture:
        # It sees only the context variables of the fixtures that it asks for, whichever trial comes first.
        context_values: ContextValues = {}
        for other in self._shared_fixtures:
            if other.name in fixture.call.parameters:
                context_values.update(app_context_values(other.context))
        return SharedFixture(self._runtime.scheduler, fixture, arguments, self.state, context_values)

    async def _get_sandbox(self) -> Any:
        if self._sandbox is not None:
            return self._sandbox
        result = await self._run_sandbox_step(self._start_sandbox)
        if result.error:
            raise FixtureFailed(result.error)
        if self._scoring:  # A scorer is the first to ask for it.
            await self._freeze_workspace()
        return self._sandbox

    async def _start_sandbox(self) -> Any:
        """Start the sandbox unless it is running. This runs on the event loop, so a step can await it too."""
        from trialkit.sandbox.startup import open_sandbox

        async with self._sandbox_lock:
            if self._sandbox is None:
                spec = self.resolved.sandbox
                if spec.capabilities.isolated and not spec.capabilities.runs_images:
                    # Any step may begin a conversation with an agent program, and nothing can be mounted by then.
                    # A container engine may be on another machine, so there the eval has to ask for the mount.
                    spec = spec.with_options(gateway=True)
                fields = copy_jsonable(self.state.job.case.fields)
                self._sandbox = await open_sandbox(spec, self.resolved.eval.folder, fields)
        return self._sandbox

    async def _freeze_workspace(self) -> None:
        may_keep = self.state.settings.keep_sandboxes != "none"
        result = await self._run_sandbox_step(partial(self._sandbox.freeze_workspace, may_keep))
        self._freeze_error = result.error

    async def _close_sandbox(self, graded: GradedTrial | None) -> BaseException | None:
        setup = self._runtime.setup
        policy = setup.settings.keep_sandboxes
        failed = graded is not None and graded.status != "passed"
        keep_in = None
        if policy == "all" or (policy == "failed" and failed):
            keep_in = Path(setup.folder, "sandboxes", self.state.job.id)
        result = await self._run_sandbox_step(partial(self._sandbox.close, keep_in))
        return result.error

    async def _run_sandbox_step(self, function: Callable[[], Any]) -> StepResult:
        step = Step(self.state, "sandbox")
        return await self.run_step(step, self.create_context(step), function, is_async=True, timeout=0)


def _translate_pytest_error(error: BaseException) -> BaseException:
    """Make `pytest.skip`, `pytest.fail` and `pytest.raises` mean in an eval what they mean in a test."""
    pytest = sys.modules.get("pytest")
    if pytest is None:
        return error
    if isinstance(error, pytest.skip.Exception):
        return Skip(str(error)).with_traceback(error.__traceback__)
    if isinstance(error, pytest.fail.Exception):
        return AssertionError(str(error)).with_traceback(error.__traceback__)
    return error

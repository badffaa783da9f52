"""What one trial's code runs with: its arguments, fixtures, sandbox and thread."""

import sys
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialkit.errors import Skip
from trialkit.evals.binding import convert_argument
from trialkit.evals.fixtures import Fixture
from trialkit.evals.parameters import UserFunction
from trialkit.evals.trial_view import TrialView
from trialkit.records.cases import Variant, find_field
from trialkit.records.failures import Failure
from trialkit.records.outputs import Check
from trialkit.records.trials import GradedTrial
from trialkit.runner.fixtures import FixtureFailed, Made, Shared, Variables, clean_up, context_of, set_in, set_up
from trialkit.runner.step_calls import GeneratorTask, StepCall, StepResult
from trialkit.runner.threads import StepThread
from trialkit.tracing.state import Step, TrialState
from trialkit.values.jsonable import canonical_json, copy_jsonable

if TYPE_CHECKING:
    from trialkit.runner.runtime import Runtime


class TrialScope:
    def __init__(self, runtime: "Runtime", running: TrialState) -> None:
        self.resolved = runtime.evals[running.job.eval]
        self.running = running
        self.view = TrialView(running)
        self._runtime = runtime
        self._thread: StepThread | None = None
        self._fixtures: dict[Fixture, Made] = {}
        self._fixture_steps: list[Step] = []
        self._shared: set[Shared] = set()
        self._variables: Variables = {}
        self._sandbox: Any = None
        self._scoring = False
        self._freeze_error: BaseException | None = None
        self._strays = runtime.strays or runtime.strays_for(running)
        running.background_step = self._strays.step
        self._depends_on = [self._strays]
        """The work that this trial shares with others. Unlike `_shared`, it outlasts the clean-up."""

    def shared_failure(self, started: float) -> Failure | None:
        """A failed model call of a shared fixture or a background thread. It is known only after the clean-up."""
        for lasting in self._depends_on:
            if failure := lasting.failure_since(started):
                return failure
        return None

    async def arguments(self, call: UserFunction, output: Any = None, grading: Variant | None = None) -> dict[str, Any]:
        """Planning has made sure that no name has two meanings, and that only those with defaults have none."""
        resolved, job, arguments = self.resolved, self.running.job, {}
        for name in call.parameters:
            if name in ("output", "case"):
                arguments[name] = convert_argument(call, name, output if name == "output" else job.case.fields)
            elif name == "trial":
                arguments[name] = self.view
            elif name == "sandbox":
                arguments[name] = await self._open_sandbox()
            elif name in resolved.fixtures:
                arguments[name] = await self._fixture(resolved.fixtures[name])
            elif name in job.variant:
                arguments[name] = resolved.matrix.value(name, job.variant[name])
            elif grading and name in grading:
                arguments[name] = resolved.grading.value(name, grading[name])
            elif name in job.case.fields:
                arguments[name] = convert_argument(call, name, job.case.fields[name])
            elif (field := find_field(name, job.case.fields)) is not None:
                arguments[name] = convert_argument(call, name, job.case.fields[field])
        return arguments

    def context_for(self, step: Step) -> Context:
        return context_of(step, self._variables)

    async def step(
        self,
        step: Step,
        function: Callable[[], Any],
        is_async: bool,
        limit: float,
        context: Context | None = None,
        seat: GeneratorTask | None = None,
    ) -> StepResult:
        runtime, context = self._runtime, context or context_of(step, self._variables)
        if self._fixture_steps and not (is_async or self._thread):
            self._thread = runtime.steps.take_thread()
        strays = self._strays.step.running
        missed = strays.spoilt
        thread = None if is_async else self._thread or runtime.steps.any_thread
        ended = await StepCall(function, thread, context, step, limit, seat)
        if strays.halted or strays.spoilt:  # Any step that was in flight may have been waiting for that call.
            self._strays.pass_on(self.running, missed)
        if step.abandoned and not is_async:
            self._thread, runtime.abandoned = None, True
        if ended.error and runtime.setup.settings.pdb:
            runtime.debug(ended.error)
        return StepResult(None, _in_our_terms(ended.error), ended.elapsed) if ended.error else ended

    async def _fixture(self, fixture: Fixture) -> Any:
        if fixture.scope != "trial":
            return await self._shared_fixture(fixture)
        if fixture not in self._fixtures:
            arguments = await self.arguments(fixture.call)
            # The step stays open until the trial ends, for the sake of threads and servers that the fixture starts.
            self._fixture_steps.append(step := Step(self.running, f"fixture {fixture.call.name}"))
            context = self.context_for(step)

            def call(function: Callable[[], Any], is_async: bool, seat: GeneratorTask | None) -> Awaitable[StepResult]:
                return self.step(step, function, is_async, self.resolved.timeout, context, seat)

            self._fixtures[fixture] = await set_up(fixture, arguments, call)
            self._variables = set_in(context)
        return self._fixtures[fixture].value

    async def _shared_fixture(self, fixture: Fixture) -> Any:
        runtime, job = self._runtime, self.running.job
        key = (fixture, job.eval, canonical_json(job.variant)) if fixture.scope == "variant" else fixture
        arguments = await self.arguments(fixture.call)
        runtime.on_step(job.id, f"fixture {fixture.call.name}", 0)
        with runtime.lock:
            if key not in runtime.shared:
                needed = [each for each in self._shared if each.name in fixture.call.parameters]
                variables = {variable: value for each in needed for variable, value in set_in(each.context).items()}
                runtime.shared[key] = Shared(runtime.steps, fixture, arguments, self.running, variables)
        shared = runtime.shared[key]
        is_new = shared not in self._shared
        self._shared.add(shared)
        value = await shared.value(self.running)
        if is_new:
            self._depends_on.append(shared.lasting)
            self._variables = self._variables | set_in(shared.context)
        return value

    async def _open_sandbox(self) -> Any:
        if self._sandbox is None:
            from trialkit.sandbox.startup import open_sandbox

            resolved, fields = self.resolved, copy_jsonable(self.running.job.case.fields)
            opening = partial(open_sandbox, resolved.sandbox, resolved.eval.folder, fields)
            ended = await self.step(Step(self.running, "sandbox"), opening, True, 0)
            if ended.error:
                raise FixtureFailed(ended.error)
            self._sandbox = ended.value
            if self._scoring:
                await self._freeze_workspace()
        return self._sandbox

    async def begin_scoring(self) -> None:
        """What is written to the sandbox from now on is a scorer's, and is not saved as the function's work."""
        self._scoring = True
        if self._sandbox:
            await self._freeze_workspace()

    async def _freeze_workspace(self) -> None:
        may_keep = self.running.settings.keep_sandboxes != "none"
        freeze = partial(self._sandbox.freeze_workspace, may_keep)
        self._freeze_error = (await self.step(Step(self.running, "sandbox"), freeze, True, 0)).error

    async def clean_up(self, result: GradedTrial | None = None) -> tuple[BaseException | None, list[Check]]:
        """Undo all, whatever fails. Returns the first error, and the checks that the fixtures made."""
        if not (self._fixture_steps or self._shared or self._sandbox):
            self._strays.hand_over(self.running)
            return None, []
        errors = [self._freeze_error]
        for fixture, made in reversed(self._fixtures.items()):
            errors.append(await clean_up(fixture, made))
        if self._sandbox:
            setup, passed = self._runtime.setup, not result or result.status == "passed"
            keep = setup.settings.keep_sandboxes in (("all",) if passed else ("all", "failed"))
            close = partial(self._sandbox.close, Path(setup.folder, "sandboxes", self.running.job.id) if keep else None)
            errors.append((await self.step(Step(self.running, "sandbox"), close, True, 0)).error)
        if self._thread:
            self._runtime.steps.give_back(self._thread)
        for step in self._fixture_steps:
            step.closed = True
        checks = [check for step in self._fixture_steps for check in step.checks]
        checks += [check for shared in self._shared for check in shared.lasting.step.checks]
        for lasting in (self._strays, *(shared.lasting for shared in self._shared)):
            lasting.hand_over(self.running)
        self._thread, self._sandbox, self._fixtures, self._fixture_steps = None, None, {}, []
        self._shared, self._variables = set(), {}
        return next(filter(None, errors), None), checks


def _in_our_terms(error: BaseException) -> BaseException:
    """`pytest.skip`, `pytest.fail` and `pytest.raises` mean what they do in a test."""
    if pytest := sys.modules.get("pytest"):
        for theirs, ours in ((pytest.skip.Exception, Skip), (pytest.fail.Exception, AssertionError)):
            if isinstance(error, theirs):
                return ours(str(error)).with_traceback(error.__traceback__)
    return error

"""One attempt at a task: set up, let the agent work, look at what it left, and grade that, step by step."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from trialkit.core.errors import OutsideError
from trialkit.core.record import Record
from trialkit.core.text import clip_middle
from trialkit.core.values import plain
from trialkit.sandbox.changes import attach_changes, diff
from trialkit.sandbox.open import open_sandbox
from trialkit.sandbox.root import write_folder
from trialkit.sandbox.session import Sandbox
from trialkit.sandbox.spec import Spec
from trialkit.sandbox.tree import FOLDER, Tree, changed
from trialkit.tasks import guard, handover
from trialkit.tasks.plan import Plan, variables
from trialkit.tasks.task import Healthcheck, Step, Task, Verifier
from trialkit.tasks.verifier import Rewards, failure, lacks_program, upload, verify
from trialkit.tracing.outputs import record
from trialkit.tracing.running import PURPOSE, open_step
from trialkit.tracing.spans import OpenSpan

Work = Callable[[str, Sandbox], Awaitable[object]]

_SETUP_SECONDS = 600
_AGENT_SECONDS = 3600


class StepOutcome(Record):
    name: str = ""
    rewards: Rewards | None = None
    timed_out: bool = False
    """The agent ran out of time. What it left was graded."""
    tampered: tuple[str, ...] = ()
    """Protected files that were put back, and links to the tests that were removed."""
    log: str = ""
    """What the verifier printed."""


class Outcome(Record):
    rewards: Rewards | None
    """None for a task with no tests."""
    steps: tuple[StepOutcome, ...]
    """Those that ran."""
    complete: bool = True
    """False if a step fell short of its `min_reward`."""
    diff: str = ""
    sandbox: str = ""
    notes: tuple[str, ...] = ()

    @property
    def reward(self) -> float | None:
        """The reward named "reward", or else the mean of them all."""
        return self.rewards.get("reward", sum(self.rewards.values()) / len(self.rewards)) if self.rewards else None

    def reaches(self, pass_at: float) -> bool:
        return self.complete and (self.reward or 0) >= pass_at

    @property
    def tampered(self) -> list[str]:
        return sorted({path for step in self.steps for path in step.tampered})


async def attempt(
    plan: Plan,
    work: Work,
    *,
    timeout: float | None = None,
    keep: Path | None = None,
    keep_all: bool = False,
    pass_at: float = 1,
) -> Outcome:
    """Call `work(instruction, sandbox)` for each step of the task, and grade what it leaves.

    `timeout`, seconds for each call, outranks the task's own, and 0 is no limit. The workspace is copied to `keep`
    unless the reward reaches `pass_at`, or always with `keep_all`. A fault of the task or the sandbox raises
    OutsideError.
    """
    sandbox = await open_sandbox(_unwatched(plan.spec), plan.task.folder, {})
    state, outcome = _Attempt(plan, sandbox), None
    try:
        outcome = await state.run(work, timeout)
    finally:
        keep = keep if keep_all or not (outcome and outcome.reaches(pass_at)) else None
        await sandbox.close(None if state.ended else keep)
        if keep and state.ended:
            await asyncio.to_thread(write_folder, keep, state.after)
    return outcome


def _unwatched(spec: Spec) -> Spec:
    return replace(spec, options=replace(spec.options, snapshot=False))


class _Attempt:
    def __init__(self, plan: Plan, sandbox: Sandbox) -> None:
        self.after: Tree = {}
        self.ended = False
        """The agent has done its last step, and `after` is what it left."""
        self._plan, self._task, self._sandbox = plan, plan.task, sandbox
        self._home = sandbox.own_path("")
        self._notes = [*sandbox.notes, *plan.notes]
        self._exclude = (*handover.CACHES, *plan.spec.options.exclude)
        self._is_protected = guard.protected(plan.task.protect)
        self._protected: Tree = {}
        self._first: Tree | None = None

    async def run(self, work: Work, timeout: float | None) -> Outcome:
        task, done, complete = self._task, list[StepOutcome](), True
        if self._sandbox.workdir == "/":
            raise OutsideError("task", "its working directory is /: set a WORKDIR such as /app")
        for step, grader in zip(task.steps, self._plan.graders, strict=True):
            with _own_work("set-up", step):
                await self._set_up(step)
            own = step.timeout or task.defaults.limits.time or _AGENT_SECONDS
            timed_out = await _within(own if timeout is None else timeout, work, step, self._sandbox)
            with _own_work("verifier", step) as span:
                done.append(replace(await self._grade(step, grader), name=step.name, timed_out=timed_out))
                span.set(done[-1].rewards)
            if not (complete := all((done[-1].rewards or {}).get(k, -1e308) >= v for k, v in step.min_reward.items())):
                break
        text = await self._changes()
        notes, rewards = tuple(dict.fromkeys(self._notes)), _combined(task, done)
        outcome = Outcome(rewards, tuple(done), complete, clip_middle(text, 100_000), str(self._plan.spec), notes)
        if outcome.tampered:
            record("tampered", outcome.tampered)
        return outcome

    async def _set_up(self, step: Step) -> None:
        sandbox, first = self._sandbox, self._first is None
        if first:
            await sandbox.put(dict.fromkeys(("agent", "artifacts", "verifier"), replace(FOLDER, mode=0o777)), "/logs")
        earlier = {} if first else await self._protected_now()
        await upload(sandbox, step.files)
        if step.setup and not (ran := await sandbox.run(step.setup, _SETUP_SECONDS)):
            raise failure("the task's set-up failed", ran)
        for check in step.healthchecks:
            await _until_healthy(sandbox, check)
        if first:
            self._first = (await sandbox.snapshot(exclude=self._exclude)).tree
            instructions = " ".join(each.instruction for each in self._task.steps)
            self._is_protected = guard.protected(self._task.protect, instructions, self._first)
        # Of a later step, only what its set-up changed is the task's. The rest may be the agent's doing.
        now = await self._protected_now()
        for path in changed(earlier, now):
            self._protected.pop(path, None)
            self._protected |= {path: now[path]} if path in now else {}

    async def _grade(self, step: Step, spec: Spec | None) -> StepOutcome:
        sandbox, verifier, last = self._sandbox, step.verifier, step is self._task.steps[-1]
        left = await sandbox.snapshot(exclude=self._exclude)
        self.after, self.ended = left.tree, last
        self._notes += [f"{plain(path)} cannot be read, and was left out" for path in left.unreadable[:10]]
        if verifier is None:
            return StepOutcome()
        if spec is None:
            peeking = guard.peeking_links(self._home, self._first or {}, left.tree)
            await sandbox.remove(*peeking)
            mended = await guard.put_back(sandbox, self._protected, await self._protected_now())
            outcome = await self._verify(sandbox, verifier, peeking + mended, bundled=False)
            if not last:
                await sandbox.remove("/tests", "/logs/verifier")
            return outcome
        files = await handover.collect(sandbox, verifier, left)
        tampered = guard.mend(files, self._home, self._first or {}, self._protected, self._is_protected)
        tampered += (self._protected.keys() & (self._first or {}).keys()) - left.tree.keys()
        if last:
            await sandbox.close()  # What the agent left running must not even slow the tests.
        binds = {inside: host for inside, host in spec.options.binds.items() if not Path(host).is_socket()}
        spec = _unwatched(replace(spec, options=replace(spec.options, binds=binds)))
        async with await open_sandbox(spec, self._task.folder, {}) as grader:
            self._notes += grader.notes
            await handover.deliver(grader, verifier, self._home, files)
            outcome = await self._verify(grader, verifier, tampered, verifier.bundled)
        # No agent can install a program in a fresh sandbox. Where there is a solution, its proof tells more surely.
        if verifier.command and outcome.rewards == {"reward": 0} and not step.solution and lacks_program(outcome.log):
            raise OutsideError("task", f"`verify` needs a program that the sandbox lacks: {outcome.log.strip()[-500:]}")
        return outcome

    async def _verify(self, sandbox: Sandbox, verifier: Verifier, tampered: list[str], bundled: bool) -> StepOutcome:
        rewards, log = await verify(sandbox, verifier, variables(self._task, verifier.env), bundled)
        return StepOutcome(rewards=rewards, tampered=tuple(plain(sorted(set(tampered)))), log=clip_middle(log, 16_000))

    async def _protected_now(self) -> Tree:
        return (await self._sandbox.snapshot(exclude=handover.CACHES, only=self._is_protected)).whole()

    async def _changes(self) -> str:
        step, first = open_step(), self._first or {}
        text = await asyncio.to_thread(diff, first, self.after)
        attach_changes(step.running if step else None, text, first, self.after, self._plan.spec.options.snapshot)
        return text


@contextmanager
def _own_work(name: str, step: Step) -> Iterator[OpenSpan]:
    """Commands in here are not the agent's, and a file that cannot be had is not the agent's error."""
    token = PURPOSE.set("judge")
    try:
        with OpenSpan(f"{name} {step.name}".strip()) as span:
            yield span
    except OSError as error:
        raise OutsideError("sandbox", f"the {name} could not move the task's files: {error}") from None
    finally:
        PURPOSE.reset(token)


def agent_clock() -> float:
    """Seconds on a clock that stands still while trialkit makes the trial wait, as for a rate limit."""
    return step.elapsed() if (step := open_step()) else monotonic()


async def _within(seconds: float, work: Work, step: Step, sandbox: Sandbox) -> bool:
    """Whether the work had to be stopped."""

    async def watch(end: float) -> None:
        while (left := end - agent_clock()) > 0:
            await asyncio.sleep(max(left, 0.02))
        limit.reschedule(0)

    watcher = asyncio.create_task(watch(agent_clock() + (seconds or math.inf)))
    try:
        async with asyncio.timeout(None) as limit:
            await work(step.instruction, sandbox)
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        watcher.cancel()
    return limit.expired()


async def _until_healthy(sandbox: Sandbox, check: Healthcheck) -> None:
    grace, failures = monotonic() + check.start_period_sec, 0
    while not (ran := await sandbox.run(check.command, check.timeout_sec)):
        starting = monotonic() < grace
        if (failures := failures + (not starting)) >= max(check.retries, 1):
            raise failure("the task's healthcheck failed", ran)
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)


def _combined(task: Task, done: list[StepOutcome]) -> Rewards | None:
    """As Harbor does: steps that did not run are left out of the mean, and a reward that a step lacks is 0."""
    graded = [step.rewards for step in done if step.rewards]
    if task.final_reward or not graded:
        return done[-1].rewards
    names = dict.fromkeys(name for rewards in graded for name in rewards)
    return {name: sum(rewards.get(name, 0) for rewards in graded) / len(graded) for name in names}

"""Runs one trial of a benchmark: prove the task, let the agent attempt it, and record the results."""

from pathlib import Path
from typing import Any

from trialkit.bench.agents import BenchmarkAgent
from trialkit.bench.changed_tasks import describe_task_change
from trialkit.bench.programs import ProgramFactory
from trialkit.bench.reverification import forget_grading, grade_kept_files, load_kept_files
from trialkit.bench.spec import Benchmark, plan_benchmark_task
from trialkit.bench.task_validation import TaskProver
from trialkit.errors import OutsideError, UsageError
from trialkit.evals.tracebacks import build_failure
from trialkit.evals.trial_view import TrialView
from trialkit.models.caller import Caller
from trialkit.project.mirror import mirrored_path
from trialkit.records.usage import Cost
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.broken_tests import BrokenTestsCheck, doubt_failed_setup
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.results import AttemptResult
from trialkit.tasks.task import Task
from trialkit.tasks.validation import explain_undone_changes, require_solved
from trialkit.tracing.checks import check, metric
from trialkit.tracing.outputs import record
from trialkit.tracing.state import TrialState


class BenchmarkTrials:
    """Runs a benchmark's trials in one process, which reads each task once and proves it once."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self._options = benchmark.options
        self._tasks: dict[str, Task] = {}
        self._plans: dict[tuple[str, str], TaskPlan] = {}
        self._programs = ProgramFactory(benchmark.folder, benchmark.mounted_agent)
        self._proofs = TaskProver(benchmark)
        self._test_checks: dict[str, BrokenTestsCheck] = {}

    def load_task(self, task_id: str) -> Task:
        if task_id not in self._tasks:
            source = mirrored_path(self._benchmark.tasks[task_id].source)
            workspace = self._benchmark.workspace and mirrored_path(self._benchmark.workspace)
            self._tasks[task_id] = find_tasks([source], workspace)[0]
        return self._tasks[task_id]

    async def attempt(
        self, task_id: str, digest: str, agent_name: str, model: str | None, effort: str | None, trial: TrialView
    ) -> dict[str, Any]:
        """Run one trial, and return its output. `digest` is the one that the task had when the run was planned."""
        entry = self._benchmark.tasks[task_id]
        caller = Caller()
        state = caller.trial_state
        assert state
        settings = state.settings
        if settings.sandbox not in (None, "auto", entry.backend):
            caller.halt(f"this benchmark began on {entry.backend}: leave out --sandbox", is_usage_error=True)
        if state.job.verify:
            return await self._verify_again(task_id, digest, caller, state)

        try:
            task = self.load_task(task_id)
            agent = BenchmarkAgent(
                task, agent_name, model=model, effort=effort, limits=entry.limits, programs=self._programs
            )
            plan = self._plan_task(task_id, agent.sandbox_options)
        except UsageError as error:
            raise OutsideError("task", str(error)) from None
        if task.digest != digest:
            raise OutsideError("task", describe_task_change(task, entry, digest))
        if agent.digest != self._benchmark.agent_digests.get(agent_name, agent.digest):
            problem = f'the files of the agent "{agent_name}" have changed since this benchmark began'
            caller.halt(f"{problem}: undo that, or start a new run with `trialkit bench`", is_usage_error=True)

        doubts: tuple[str, ...] = ()
        if agent.oracle is None:  # The oracle's attempt is itself the proof.
            doubts = await caller.wait(self._proofs.require_proof(self._plan_task(task_id, {})))

        keep_folder = None
        if settings.keep_sandboxes != "none":
            keep_folder = Path(state.folder, "sandboxes", trial.id)
        try:
            result = await run_attempt(
                plan,
                agent.work,
                timeout=self._options.timeout,
                keep=keep_folder,
                keep_all=settings.keep_sandboxes == "all",
                pass_at=self._options.pass_at,
            )
            if agent.shell:
                agent.shell.raise_if_servers_were_late()
            agent.raise_if_program_was_late()
            if result.rewards and not result.reaches(self._options.pass_at):
                agent.raise_if_server_was_lost()
            if agent.oracle is None:
                await caller.wait(self._require_tests_ran(task_id, result))
        except OutsideError as error:
            if agent.finished:
                # Its work may be the cause, as when the tests hang on it. A retry would be a second chance to pass.
                state.forced_error = build_failure(error, error.source)
            raise
        finally:
            _record_agent_metrics(agent, trial)

        if agent.oracle:
            require_solved(plan, result, agent.oracle)
        _record_result(result)
        return _build_output(result, agent.stop_reason, agent.summary, _list_doubts(task, result, doubts))

    async def _verify_again(self, task_id: str, digest: str, caller: Caller, state: TrialState) -> dict[str, Any]:
        """Run the task's current tests on the workspace that the job's stored trial kept, and return a new output."""
        assert state.job.previous
        earlier_output = state.job.previous.output or {}
        forget_grading(state)
        try:
            plan = self._plan_task(task_id, {})
        except UsageError as error:
            raise OutsideError("task", str(error)) from None
        if plan.task.digest != digest:
            raise OutsideError("task", f"{task_id} has changed since the rescore began")

        files = await load_kept_files(plan, state)
        doubts = await caller.wait(self._proofs.require_proof(plan, tolerate_stale_solution=True))
        result = await grade_kept_files(plan, files)
        await caller.wait(self._require_tests_ran(task_id, result))

        _record_result(result)
        doubts = _list_doubts(plan.task, result, doubts)
        output = _build_output(result, state.outputs["stop"].value, earlier_output.get("summary", ""), doubts)
        # A planted reward is outside the workspace, so only the first grading could see it.
        output["tampered"] = sorted({*result.tampered, *earlier_output.get("tampered", ())})
        return output

    async def _require_tests_ran(self, task_id: str, result: AttemptResult) -> None:
        if result.reaches(self._options.pass_at):
            return
        if task_id not in self._test_checks:
            self._test_checks[task_id] = BrokenTestsCheck(self._plan_task(task_id, {}))
        await self._test_checks[task_id].require_tests_ran(result)

    def _plan_task(self, task_id: str, sandbox_options: dict[str, Any]) -> TaskPlan:
        key = (task_id, repr(sandbox_options))
        if key not in self._plans:
            backend = self._benchmark.tasks[task_id].backend
            self._plans[key] = plan_benchmark_task(self.load_task(task_id), backend, self._options, sandbox_options)
        return self._plans[key]


def _record_agent_metrics(agent: BenchmarkAgent, trial: TrialView) -> None:
    """These are recorded even for an attempt that ends in an error."""
    record("stop", agent.stop_reason)
    metric("seconds", None if agent.seconds is None else round(agent.seconds, 3), unit="s")
    if agent.shell:
        metric("commands", agent.shell.commands)
        record("failed_commands", agent.shell.failed_commands)
        record("format_errors", agent.shell.format_errors)
        if agent.shell.compaction:
            record("compactions", agent.shell.compactions)

    calls = [span.call for span in trial.calls if span.call]
    if not calls:
        return
    answered = [call for call in calls if call.usage.calls]
    context_tokens = 0
    cost = Cost()
    if answered:
        last_usage = answered[-1].usage
        context_tokens = last_usage.input_tokens + last_usage.output_tokens
        cost = trial.cost
    metric("steps", len(answered))
    record("retries", sum(call.retries for call in calls))
    record("context_tokens", context_tokens or None)
    record("cost", str(cost))


def _record_result(result: AttemptResult) -> None:
    record("sandbox", result.sandbox)
    for name, value in (result.rewards or {}).items():
        if name != "reward":
            metric(f"reward.{name}", value)
    if not result.complete:  # The trial must fail, although the mean of the steps that ran may be high.
        check(False, f'the step "{result.steps[-1].name}" fell short of its min_reward')


def _list_doubts(task: Task, result: AttemptResult, from_proof: tuple[str, ...]) -> tuple[str, ...]:
    doubts = [*result.doubts, *from_proof]
    undone_changes = explain_undone_changes(task, result, "an attempt that lost reward")
    if undone_changes and not result.reaches(1):
        doubts.append(undone_changes)
    failed_setup = doubt_failed_setup(task.id, result)
    if failed_setup:
        doubts.append(failed_setup)
    return tuple(dict.fromkeys(doubts))


def _build_output(result: AttemptResult, stop_reason: str, summary: str, doubts: tuple[str, ...]) -> dict[str, Any]:
    output = {
        "reward": result.reward,
        "rewards": result.rewards,
        "stop": stop_reason,
        "summary": summary,
        "verifier": "\n".join(step.log for step in result.steps if step.log),
        "tampered": result.tampered,
        "notes": result.notes,
        "doubts": doubts,
    }
    if not result.rewards:  # The task has no tests, so a judge or a person grades the diff.
        output["diff"] = result.diff
    return output

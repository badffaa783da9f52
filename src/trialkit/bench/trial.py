"""One trial of a benchmark: prove the task, let the agent attempt it, and note the figures."""

from pathlib import Path
from typing import Any

from trialkit.bench.agents import Contestant
from trialkit.bench.spec import Benchmark, plan_for
from trialkit.bench.task_validation import Proofs
from trialkit.errors import OutsideError, UsageError
from trialkit.evals.tracebacks import failure_of
from trialkit.evals.trial_view import TrialView
from trialkit.models.caller import Caller
from trialkit.project.mirror import mirrored_path
from trialkit.records.usage import Cost
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.results import AttemptResult
from trialkit.tasks.task import Task
from trialkit.tasks.validation import require_solved
from trialkit.tracing.checks import check, metric
from trialkit.tracing.outputs import record


class Bench:
    """A process reads each task once, and proves it once."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self._options = benchmark.options
        self._tasks: dict[str, Task] = {}
        self._plans: dict[tuple[str, str], TaskPlan] = {}
        self._proofs = Proofs(benchmark)

    def task(self, id: str) -> Task:
        if id not in self._tasks:
            self._tasks[id] = find_tasks([mirrored_path(self._benchmark.tasks[id].source)])[0]
        return self._tasks[id]

    def _plan(self, id: str, needs: dict[str, Any]) -> TaskPlan:
        if (key := (id, repr(needs))) not in self._plans:
            self._plans[key] = plan_for(self.task(id), self._benchmark.tasks[id].backend, self._options, needs)
        return self._plans[key]

    async def attempt(
        self, id: str, digest: str, agent: str, model: str | None, effort: str | None, trial: TrialView
    ) -> dict[str, Any]:
        entry, caller = self._benchmark.tasks[id], Caller()
        assert caller.trial_state
        settings = caller.trial_state.settings
        if settings.sandbox not in (None, "auto", entry.backend):
            caller.halt(f"this benchmark began on {entry.backend}: leave out --sandbox", wrong_request=True)
        try:
            task = self.task(id)
            contestant = Contestant(
                task, agent, model, effort, entry.limits, Path(mirrored_path(self._benchmark.folder))
            )
            plan = self._plan(id, contestant.needs)
        except UsageError as error:
            raise OutsideError("task", str(error)) from None
        if task.digest != digest:
            raise OutsideError("task", f"{id} has changed since the run began")
        doubts = () if agent == "oracle" else await caller.wait(self._proofs.doubts(self._plan(id, {})))
        keep = None if settings.keep_sandboxes == "none" else Path(caller.trial_state.folder, "sandboxes", trial.id)
        try:
            outcome = await run_attempt(
                plan,
                contestant.work,
                timeout=self._options.timeout,
                keep=keep,
                keep_all=settings.keep_sandboxes == "all",
                pass_at=self._options.pass_at,
            )
        except OutsideError as error:
            if contestant.finished:
                # Its work may be the cause, as when the tests hang on it. A retry would be a second chance to pass.
                caller.trial_state.spoilt = failure_of(error, error.source)
            raise
        finally:
            _note_figures(contestant, trial)
        if contestant.oracle:
            require_solved(plan, outcome, contestant.oracle)
        return _concluded(outcome, contestant, doubts)


def _note_figures(contestant: Contestant, trial: TrialView) -> None:
    """Also of an attempt that ends in an error."""
    record("stop", contestant.stop)
    metric("seconds", contestant.seconds and round(contestant.seconds, 3), unit="s")
    if shell := contestant.shell:
        metric("commands", shell.commands)
        record("failed_commands", shell.failed_commands)
        record("format_errors", shell.format_errors)
    if calls := [span.call for span in trial.calls if span.call]:
        answered = [call.usage for call in calls if call.usage.calls]
        metric("steps", len(answered))
        record("retries", sum(call.retries for call in calls))
        record("context_tokens", (answered and answered[-1].input_tokens + answered[-1].output_tokens) or None)
        record("cost", str(trial.cost if answered else Cost()))


def _concluded(outcome: AttemptResult, contestant: Contestant, doubts: tuple[str, ...]) -> dict[str, Any]:
    record("sandbox", outcome.sandbox)
    for name, value in (outcome.rewards or {}).items():
        if name != "reward":
            metric(f"reward.{name}", value)
    if not outcome.complete:  # The mean of the steps that ran may be high all the same.
        check(False, f'the step "{outcome.steps[-1].name}" fell short of its min_reward')
    output = {
        "reward": outcome.reward,
        "rewards": outcome.rewards,
        "stop": contestant.stop,
        "summary": contestant.summary,
        "verifier": "\n".join(filter(None, (step.log for step in outcome.steps))),
        "tampered": outcome.tampered,
        "notes": outcome.notes,
        "doubts": doubts,
    }
    return output if outcome.rewards else output | {"diff": outcome.diff}

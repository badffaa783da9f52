"""The eval loader for saved benchmarks. Tasks are the eval's cases, and the agent, model and effort are its axes.

Do not edit the functions `bench`, `judge`, `reward` and `submitted`, not even their docstrings or the names in them.
Stored runs hold digests of their code, so after an edit those runs would not resume, and comparisons would report
changed scorers.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from trialkit.bench.changed_tasks import explain_stale_rewards
from trialkit.bench.endings import endings
from trialkit.bench.saved import read_benchmark
from trialkit.bench.spec import Benchmark, list_conditions
from trialkit.bench.trial import BenchmarkTrials
from trialkit.config.matrix import Matrix
from trialkit.config.settings import Settings
from trialkit.datasets.source import cases
from trialkit.evals.definition import Eval
from trialkit.evals.grading import BadScore
from trialkit.evals.parameters import UserFunction
from trialkit.records.scores import Score
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.tasks.discovery import required_files
from trialkit.tasks.task import Task
from trialkit.tracing.checks import skip
from trialkit.values.text import truncate as clip  # `reward` must keep calling it by its old name.

_AXES = ("agent", "model", "effort")


def load_benchmark_file(file: Path) -> list[Eval]:
    return [build_eval(read_benchmark(file), file)]


def build_eval(benchmark: Benchmark, file: Path) -> Eval:
    """Build the eval of a benchmark that is saved in `file`."""
    trials = BenchmarkTrials(benchmark)
    required_paths: dict[str, tuple[str, ...]] = dict.fromkeys(benchmark.scripts, ())
    if benchmark.mounted_agent:
        required_paths[benchmark.mounted_agent] = PRIVATE_PATTERNS

    def read_tasks() -> Iterator[dict[str, Any]]:
        # Tasks are read only along with the cases, so that a rescore works after they are gone.
        for task_id in benchmark.tasks:
            task = trials.load_task(task_id)
            required_paths.update(required_files(task))
            yield _to_case(task_id, task)

    async def bench(id, digest, agent, trial, model=None, effort=None):  # type: ignore[no-untyped-def]
        """Agents on tasks."""
        return await trials.attempt(id, digest, agent, model, effort, trial)

    eval = Eval(
        name="bench",
        call=UserFunction(bench, "eval"),
        file=file,
        cases=cases(read_tasks, meta=["version", "path", "tags"]),
        # Setting an axis to None turns off the config's axis of that name.
        matrix=Matrix(dict.fromkeys(_AXES, None), cells=benchmark.variants),
        repeats=benchmark.repeats,
        timeout=0.0,  # The agent and the verifier each have a limit of their own.
        fail_under=0.0,
        sandbox_name=benchmark.sandboxes,
        conditions=list_conditions(benchmark),
        required_paths=required_paths,
        handles_failed_calls=True,  # A full context window or a time limit ends an attempt, which is then graded.
        load_errors={f'the task "{id}"': f"{id} was skipped: {reason}" for id, reason in benchmark.skipped.items()},
        explain_stale_outputs=partial(explain_stale_rewards, benchmark, trials.load_task),
    )
    eval.score(reward, pass_at=benchmark.options.pass_at)
    if benchmark.options.judge:
        eval.score(_make_judge(benchmark.options.judge), timeout=Settings().timeout)
    eval.score(submitted, required=False)
    eval.aggregate(endings)
    return eval


def _to_case(task_id: str, task: Task) -> dict[str, Any]:
    return {
        "id": task_id,
        "digest": task.digest,
        "instruction": "\n\n".join(step.instruction for step in task.steps),
        "version": task.version,
        "path": task.path,
        "tags": task.metadata.get("tags") or [],
    }


def _make_judge(judge_model: str) -> Callable[..., Any]:
    async def judge(output: Any, instruction: str) -> Any:
        """A model's verdict on what changed, where a task has no tests."""
        from trialkit.scorers.judges import rubric

        if output["rewards"] or not judge_model:
            return skip("the task has tests")
        work = {"changes to the workspace": output["diff"] or "none", "the agent's own account": output["summary"]}
        return await rubric(work, "The work does all that the question asks.", model=judge_model, question=instruction)

    return judge


def submitted(output: Any) -> Score:
    """Whether the agent finished by itself. This says nothing about whether its work is right."""
    return Score(output["stop"] == "submitted", output["stop"])


def reward(output: Any) -> Any:
    """What the task's tests gave."""
    if not (rewards := output["rewards"]):
        return skip("the task has no tests")
    # If the tests wrote a value named "reward", only that is the score. Otherwise every value counts towards it.
    for name in ["reward"] if "reward" in rewards else rewards:
        if not 0 <= rewards[name] <= 1:
            raise BadScore(f'the tests gave {name} = {rewards[name]:g}. Have them write a "reward" from 0 to 1.')
    # The reason ends with the last line that the tests printed, if there is one: "reward 0, submitted: 2 failed".
    last = clip(output["verifier"].strip().rpartition("\n")[2], 200)
    return Score(output["reward"], f"reward {output['reward']:g}, {output['stop']}{last and ': '}{last}")

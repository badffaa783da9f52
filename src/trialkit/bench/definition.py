"""A benchmark as an eval. Stored runs name `define`, so it must keep its place and its argument."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from trialkit.bench.spec import Benchmark, conditions
from trialkit.bench.trial import Bench
from trialkit.config.matrix import Matrix
from trialkit.config.settings import Settings
from trialkit.datasets.source import cases
from trialkit.evals import definition
from trialkit.evals.grading import BadScore
from trialkit.records.scores import Score
from trialkit.tasks.discovery import required_files
from trialkit.tracing.checks import skip
from trialkit.values.text import pluralize, truncate

_AXES = ("agent", "model", "effort")


def define(stored: str) -> definition.Eval:
    benchmark = msgspec.json.decode(stored, type=Benchmark)
    trials, judge_model = Bench(benchmark), benchmark.options.judge

    def tasks() -> Iterator[dict[str, Any]]:
        for id in benchmark.tasks:
            made.required_paths |= required_files(task := trials.task(id))
            instruction = "\n\n".join(step.instruction for step in task.steps)
            about = {"version": task.version, "path": task.path, "tags": task.metadata.get("tags") or []}
            yield {"id": id, "digest": task.digest, "instruction": instruction, **about}

    async def bench(id, digest, agent, trial, model=None, effort=None):  # type: ignore[no-untyped-def]
        """Agents on tasks."""
        return await trials.attempt(id, digest, agent, model, effort, trial)

    async def judge(output: Any, instruction: str) -> Any:
        """A model's verdict on what changed, where a task has no tests."""
        from trialkit.scorers.judges import rubric

        if output["rewards"] or not judge_model:
            return skip("the task has tests")
        work = {"changes to the workspace": output["diff"] or "none", "the agent's own account": output["summary"]}
        return await rubric(work, "The work does all that the question asks.", model=judge_model, question=instruction)

    made: definition.Eval = definition.eval(
        bench,
        cases=cases(tasks, meta=["version", "path", "tags"]),
        # The config's axes of these names are turned off.
        matrix=Matrix(dict.fromkeys(_AXES), benchmark.variants),
        repeats=benchmark.repeats,
        timeout=0,  # The agent and the verifier each have a limit of their own.
        fail_under=0,
    )
    made.handles_failed_calls = True  # A full context window or a time limit ends an attempt, which is then graded.
    made.sandbox_name = benchmark.sandboxes
    made.required_paths |= dict.fromkeys(benchmark.scripts, ())
    made.conditions = conditions(benchmark)
    made.score(reward, pass_at=benchmark.options.pass_at)
    if judge_model:
        made.score(judge, timeout=Settings().timeout)
    made.aggregate(endings)
    return made


def reward(output: Any) -> Any:
    """What the task's tests gave."""
    if not (rewards := output["rewards"]):
        return skip("the task has no tests")
    for name in ["reward"] if "reward" in rewards else rewards:
        if not 0 <= rewards[name] <= 1:
            raise BadScore(f'the tests gave {name} = {rewards[name]:g}. Have them write a "reward" from 0 to 1.')
    last = truncate(output["verifier"].strip().rpartition("\n")[2], 200)
    return Score(output["reward"], f"reward {output['reward']:g}, {output['stop']}{last and ': '}{last}")


def endings(trials: Any) -> dict[str, str]:
    outputs = [trial.output for trial in trials if trial.returned]
    stops = Counter(map(_stop, trials))
    tampered = [output["tampered"] for output in outputs if output["tampered"]]
    found = {"stopped": ", ".join(f"{stop} {count:,}" for stop, count in stops.most_common())}
    if tampered:
        paths = ", ".join(sorted({path for each in tampered for path in each}))
        found["tampered"] = f"undone in {pluralize(len(tampered), 'trial')}: {paths}"
    for title, key in (("not honoured", "notes"), ("in doubt", "doubts")):
        if lines := dict.fromkeys(line for output in outputs for line in output[key]):
            found[title] = "; ".join(lines)
    return found


def _stop(trial: Any) -> str:
    if trial.returned:
        return str(trial.output["stop"])
    return "error" if "seconds" in trial.metrics else "not attempted"

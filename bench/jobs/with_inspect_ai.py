"""`with_inspect_ai.py TASK CONCURRENCY`. Stores the log, and prints the number passed, and of cases."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import generate, solver

name, concurrency = sys.argv[1], int(sys.argv[2])


@solver
def awaited():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", state.input_text.upper())
        return state

    return solve


dataset = json_dataset("cases.jsonl", FieldSpec(input="question", target="answer"))
cached = name == "cached"
(log,) = eval(
    Task(dataset, solver=generate(cache=True) if cached else awaited(), scorer=match("exact", ignore_case=False)),
    model="openai/gpt-4.1-mini" if cached else "none",
    model_args={"responses_api": False} if cached else {},
    max_connections=concurrency,
    max_samples=concurrency,
    # Its live views cost time, and are not needed to store a result.
    display="none",
    log_realtime=False,
    ctl_server=False,
)
done = log.results.completed_samples
print(round(log.results.scores[0].metrics["accuracy"].value * done), done)

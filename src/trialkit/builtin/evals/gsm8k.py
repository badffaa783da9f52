"""GSM8K: 1,319 grade-school maths problems, each answered with a number.

From Cobbe et al., "Training Verifiers to Solve Math Word Problems" (2021). The data has the MIT licence.
"""

import json
from collections.abc import Iterator
from typing import Any

import trialkit as tk
from trialkit.builtin import load_data, require_complete

# The dataset's own solutions end with this kind of line.
PROMPT = """{question}

Solve the problem step by step. End with a line that has "####" and then the answer, as a number alone."""


def problems() -> Iterator[dict[str, Any]]:
    for index, line in enumerate(load_data("gsm8k")["test.jsonl"].splitlines()):
        problem = json.loads(line)
        answer = problem["answer"].rpartition("####")[2].strip()
        yield {"id": f"gsm8k/{index}", "question": problem["question"], "answer": answer}


# There is no timeout, because the time that a call waits in a busy server's queue says nothing about the model.
@tk.eval(cases=problems, version="1", fail_under=0, timeout=0)
async def gsm8k(
    question: str, model: str, max_tokens: int = 2048, temperature: float | None = 0.0, grade_incomplete: bool = False
) -> str:
    reply = await tk.model(model).chat(PROMPT.format(question=question), max_tokens=max_tokens, temperature=temperature)
    if not grade_incomplete:
        require_complete(reply)
    return reply.text


@gsm8k.score
def correct(output: str, answer: str) -> tk.Score:
    """The reply's final number equals the answer."""
    return tk.scorers.number(output, answer)

"""BIG-Bench Hard: 6,511 reasoning problems in 27 subtasks, with three worked examples in each prompt.

From Suzgun et al., "Challenging BIG-Bench Tasks and Whether Chain-of-Thought Can Solve Them" (2022). The data has the
MIT licence.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

import trialkit as tk
from trialkit.builtin import load_data, require_complete

PROMPT = "{examples}\n\nQ: {question}\nA: Let's think step by step."
ANSWER_MARKER = "So the answer is "


def problems(warn: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    files = load_data("bbh", warn)
    subtasks = [PurePosixPath(file).stem for file in files if file.startswith("bbh/")]
    for subtask in subtasks:
        # Above the dashes is a notice, which is not part of the prompt.
        examples = files[f"cot-prompts/{subtask}.txt"].decode().partition("-----\n")[2]
        for index, problem in enumerate(json.loads(files[f"bbh/{subtask}.json"])["examples"]):
            yield {
                "id": f"{subtask}/{index}",
                "tags": [subtask],
                "question": problem["input"],
                "target": problem["target"],
                "examples": examples,
            }


# There is no timeout, because the time that a call waits in a busy server's queue says nothing about the model.
@tk.eval(cases=problems, version="1", fail_under=0, timeout=0, slice="tags")
async def bbh(
    question: str,
    examples: str,
    model: str,
    max_tokens: int = 2048,
    temperature: float | None = 0.0,
    grade_incomplete: bool = False,
) -> str:
    prompt = PROMPT.format(examples=examples, question=question)
    reply = await tk.model(model).chat(prompt, max_tokens=max_tokens, temperature=temperature)
    if not grade_incomplete:
        require_complete(reply)
    return reply.text


@bbh.score
def correct(output: str, target: str) -> tk.Score:
    """The rest of the line after "So the answer is", without its final full stop, is exactly the target."""
    # The first marker counts, because a model may go on to invent another question and answer that too.
    _, marker, rest = output.partition(ANSWER_MARKER)
    if not marker:
        return tk.Score(False, f'the reply never says "{ANSWER_MARKER.strip()}"')
    answer = rest.partition("\n")[0].strip().removesuffix(".")
    return tk.Score(answer == target, f'expected "{target}", got "{answer}"')

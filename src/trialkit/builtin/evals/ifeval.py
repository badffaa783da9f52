"""IFEval: 541 prompts with instructions that a program can check, such as "use no commas".

From Zhou et al., "Instruction-Following Evaluation for Large Language Models" (2023). The data has the CC BY 4.0
licence.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import trialkit as tk
from trialkit.builtin import follows_instruction, load_data, require_complete


def prompts() -> Iterator[dict[str, Any]]:
    for line in load_data("ifeval")["input_data.jsonl"].splitlines():
        row = json.loads(line)
        kinds = row["instruction_id_list"]
        # The instructions are kept as JSON text, so that they can be part of a cache's key.
        instructions = json.dumps(list(zip(kinds, row["kwargs"], strict=True)), ensure_ascii=False)
        yield {"id": row["key"], "tags": kinds, "prompt": row["prompt"], "instructions": instructions}


# There is no timeout, because the time that a call waits in a busy server's queue says nothing about the model.
@tk.eval(cases=prompts, version="1", fail_under=0, timeout=0)
async def ifeval(
    prompt: str, model: str, max_tokens: int = 4096, temperature: float | None = 0.0, grade_incomplete: bool = False
) -> str:
    reply = await tk.model(model).chat(prompt, max_tokens=max_tokens, temperature=temperature)
    if not grade_incomplete:
        require_complete(reply)
    return reply.text


@ifeval.score
def prompt_strict(output: str, instructions: str) -> tk.Score:
    """The reply follows all of the prompt's instructions."""
    return score_prompt(check_instructions(output, instructions, loose=False))


@ifeval.score(required=False)
def prompt_loose(output: str, instructions: str) -> tk.Score:
    """The same, but the reply's asterisks, first line and last line may be ignored."""
    return score_prompt(check_instructions(output, instructions, loose=True))


@ifeval.aggregate
def instruction_strict(output: list[str], instructions: list[str]) -> float:
    return share_followed(output, instructions, loose=False)


@ifeval.aggregate
def instruction_loose(output: list[str], instructions: list[str]) -> float:
    return share_followed(output, instructions, loose=True)


def score_prompt(verdicts: list[tuple[str, bool]]) -> tk.Score:
    broken = [kind for kind, followed in verdicts if not followed]
    if broken:
        return tk.Score(False, f"not followed: {', '.join(broken)}")
    return tk.Score(True)


def share_followed(replies: list[str], instructions_by_reply: list[str], loose: bool) -> float:
    """Return the share of all the prompts' instructions that were followed."""
    results = []
    for reply, instructions in zip(replies, instructions_by_reply, strict=True):
        for _, followed in check_instructions(reply, instructions, loose=loose):
            results.append(followed)
    return sum(results) / len(results)


@cache  # An aggregate sees each reply hundreds of times, as its confidence interval is computed.
def check_instructions(reply: str, instructions: str, loose: bool) -> list[tuple[str, bool]]:
    """Return each instruction's kind, and whether the reply follows it."""
    texts = loosen(reply) if loose else [reply]
    verdicts = []
    for kind, arguments in json.loads(instructions):
        followed = any(follows_instruction(text, kind, arguments) for text in texts)
        verdicts.append((kind, followed))
    return verdicts


def loosen(reply: str) -> list[str]:
    """Return the reply with and without its first line, its last line and its asterisks, in every combination."""
    lines = reply.split("\n")
    shortened = ["\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1])]
    texts = [reply, *shortened]
    return texts + [text.replace("*", "") for text in texts]

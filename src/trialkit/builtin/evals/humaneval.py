"""HumanEval: 164 Python functions to write, each checked by unit tests in a sandbox.

From Chen et al., "Evaluating Large Language Models Trained on Code" (2021). The data has the MIT licence.
"""

import gzip
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt

import trialkit as tk
from trialkit.builtin import load_data, require_complete

# The benchmark's prompt is the start of a function. A chat model also has to be told what to do with it.
PROMPT = "Complete this Python function. Reply with the whole function in one code block.\n\n```python\n{prompt}```"
FUTURE_IMPORT = re.compile(r"^from __future__ .*\n", re.MULTILINE)

# The limit is on CPU time, so that a busy machine cannot fail a correct solution.
CPU_SECONDS = 10
CPU_LIMIT_EXIT_CODE = 152


def problems() -> Iterator[dict[str, Any]]:
    for line in gzip.decompress(load_data("humaneval")["HumanEval.jsonl.gz"]).splitlines():
        problem = json.loads(line)
        yield {
            "id": problem["task_id"],
            "prompt": problem["prompt"],
            "entry_point": problem["entry_point"],
            "test": problem["test"],
        }


# There is no timeout, because the time that a call waits in a busy server's queue says nothing about the model.
@tk.eval(cases=problems, version="1", fail_under=0, timeout=0, sandbox=True)
async def humaneval(
    prompt: str, model: str, max_tokens: int = 2048, temperature: float | None = 0.0, grade_incomplete: bool = False
) -> str:
    reply = await tk.model(model).chat(PROMPT.format(prompt=prompt), max_tokens=max_tokens, temperature=temperature)
    if not grade_incomplete:
        require_complete(reply)
    return reply.text


@humaneval.score
async def correct(output: str, prompt: str, entry_point: str, test: str, sandbox: tk.Sandbox) -> tk.Score:
    """The problem's tests run to their end."""
    solution = build_solution(output, prompt, entry_point)
    await sandbox.write("solution.py", f"{solution}\n{test}\ncheck({entry_point})\n")

    # An exit code of 0 is not enough, since the solution could exit before the tests.
    started = secrets.token_hex(8)
    finished = secrets.token_hex(8)
    # Each statement has its own line, because from Python 3.13 a traceback prints the line that failed.
    script = f'print("{started}", flush=True)\nimport solution\nprint("{finished}")'
    result = await sandbox.run(f"ulimit -S -t {CPU_SECONDS}; python -c '{script}'", timeout=300)

    if result.exit_code == 0 and finished in result.output:
        return tk.Score(True)
    if started not in result.output:
        raise RuntimeError(f"Python did not start in the sandbox: {result.output}")
    if result.timed_out:
        raise RuntimeError("the tests did not end. Either the solution waits for something, or the machine is too busy")
    if result.exit_code == CPU_LIMIT_EXIT_CODE:
        return tk.Score(False, f"the tests took over {CPU_SECONDS} s of CPU time")
    last_line = result.output.replace(started, "").strip().rpartition("\n")[2]
    return tk.Score(False, last_line or "the solution exited before the tests ended")


def build_solution(reply: str, prompt: str, entry_point: str) -> str:
    """Join the prompt and the reply's code, which is either the whole function or only its body."""
    fences = [token.content for token in MarkdownIt().parse(reply) if token.type == "fence"]
    blocks = [content for content in fences if content.strip()] or [reply]
    for block in reversed(blocks):
        if re.search(rf"^def {entry_point}\(", block, re.MULTILINE):
            # The prompt stays, for its imports and its other functions. A future import must come before it.
            return "".join([*FUTURE_IMPORT.findall(block), prompt, "\n", FUTURE_IMPORT.sub("", block)])

    body = blocks[0].lstrip("\n")
    if not body.startswith((" ", "\t")):  # Some servers strip the space from the start of a reply.
        body = "    " + body
    return prompt + body

"""The assertions for which a judge gives one verdict: `llm-rubric`, `factuality`, closed QA and `g-eval`."""

import re
from contextlib import suppress
from typing import Any

from trialkit.promptfoo.assertions import judge_prompts
from trialkit.promptfoo.assertions.asking import ask_judge, output_for_judge, unreadable
from trialkit.promptfoo.assertions.check import Check, is_number
from trialkit.promptfoo.assertions.json_text import find_json_objects
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.js_values import parse_json, to_number, to_string
from trialkit.promptfoo.providers.default_graders import VERDICT_TOOL
from trialkit.scorers.reading import quote

FACTUALITY_OPTIONS = {"A": "subset", "B": "superset", "C": "agree", "D": "disagree", "E": "differButFactual"}
"""The key under `options.factuality` that sets the score of each category."""

_YES = ("true", "yes", "pass", "y")
_NO = ("false", "no", "fail", "failed", "n", "0")
_G_EVAL_TOP_SCORE = 10
_CATEGORY_IN_TEXT = re.compile(r"(?<![a-zA-Z])[A-E](?=\))|(?<=^\()[a-e](?=\))|^[a-e](?=\))")
"""A small letter counts only at the start, since prose has "(a)" too."""


def read_rubric(value: Any) -> Any:
    """A rubric may be left out, if a `rubricPrompt` says all that the judge needs."""
    if value is not None and not isinstance(value, str | dict | list):
        raise ValueError(f"the rubric must be text, not {quote(value)}")
    return value or ""


async def llm_rubric(check: Check) -> Result:
    reply = await ask_judge(check, judge_prompts.RUBRIC, {"output": output_for_judge(check), "rubric": check.value})
    verdict = _first_object(reply)
    if verdict.get("name") == VERDICT_TOOL and isinstance(verdict.get("input"), dict):
        verdict = verdict["input"]
    threshold = check.assertion.written.get("threshold")
    score = _read_score(verdict.get("score"))

    if verdict.get("pass") is not None:
        said = to_string(verdict["pass"]).lower()
        if said not in _YES + _NO:
            raise unreadable(check, reply, '"pass" must be true or false')
        holds = said in _YES
        if score is None:
            # In JavaScript, a score such as null or false counts as 0. One that is no number follows the verdict.
            score = to_number(verdict.get("score", "absent"))
            if not is_number(score):
                score = float(holds)
    elif score is not None:
        holds = threshold is not None or score > 0
    else:
        raise unreadable(check, reply, 'it has no JSON object with "pass" or "score"')

    reason = to_string(verdict.get("reason") or f"the judge gave the score {score:.4g}")
    if holds and threshold is not None and score < threshold:
        holds = False
        reason = f"the score {score:.4g} is under the threshold of {threshold:g}: {reason}"
    return check.conclude(holds, score, reason)


async def factuality(check: Check) -> Result:
    variables = {"input": check.answer.prompt, "ideal": check.value, "completion": output_for_judge(check)}
    reply = await ask_judge(check, judge_prompts.FACTUALITY, variables)
    verdict = _first_object(reply)
    if isinstance(verdict.get("category"), str):
        category = verdict["category"].strip().upper()
    else:
        match = _CATEGORY_IN_TEXT.search(reply.strip())
        category = match[0].upper() if match else ""
    if category not in FACTUALITY_OPTIONS:
        raise unreadable(check, reply, "it names no category from A to E")

    option = FACTUALITY_OPTIONS[category]
    scores = check.answer.test["options"].get("factuality") or {}
    score = scores.get(option, 0 if option == "disagree" else 1)
    return check.conclude(score > 0, score, f"({category}) {to_string(verdict.get('reason') or reply)}")


async def closed_qa(check: Check) -> Result:
    variables = {"input": check.answer.prompt, "criteria": check.value, "completion": output_for_judge(check)}
    reply = await ask_judge(check, judge_prompts.CLOSED_QA, variables)
    letter = reply.rstrip()[-1]
    if not re.search(r"(?<![a-zA-Z])[YN]$", reply.rstrip()):
        raise unreadable(check, reply, "it does not end with Y or N")
    return check.conclude(letter == "Y", float(letter == "Y"), reply)


async def g_eval(check: Check) -> Result:
    """For each criterion, the judge plans steps and then follows them. The score is the mean over the criteria."""
    total = 0.0
    reasons = []
    for criterion in check.value:
        score, reason = await _score_by_steps(check, criterion, await _plan_steps(check, criterion))
        total += score
        reasons.append(reason)
    score = total / len(reasons)
    threshold = check.threshold(0.7)
    summary = f"the score is {score:.4g}, and the threshold is {threshold:g}"
    return check.conclude(score >= threshold, score, "\n".join([summary, *reasons]))


async def _plan_steps(check: Check, criterion: str) -> list[str]:
    reply = await ask_judge(check, judge_prompts.EVALUATION_STEPS, {"criteria": criterion})
    steps = _first_object(reply).get("steps")
    if not isinstance(steps, list) or not steps or not all(isinstance(step, str) and step.strip() for step in steps):
        raise unreadable(check, reply, 'it has no JSON object with a list of "steps"')
    return steps


async def _score_by_steps(check: Check, criterion: str, steps: list[str]) -> tuple[float, str]:
    """Return a score from 0 to 1, and the judge's reason."""
    prompt: Any = check.answer.prompt
    with suppress(ValueError):
        prompt = parse_json(prompt)
    variables = {
        "criteria": criterion,
        "steps": "\n- ".join(steps),
        "maxScore": _G_EVAL_TOP_SCORE,
        "input": prompt,
        "output": output_for_judge(check),
    }
    reply = await ask_judge(check, judge_prompts.SCORE_BY_STEPS, variables, step=1)
    verdict = _first_object(reply)
    score = _read_score(verdict.get("score"))
    if score is None or not 0 <= score <= _G_EVAL_TOP_SCORE:
        raise unreadable(check, reply, f'it has no "score" from 0 to {_G_EVAL_TOP_SCORE}')
    if not isinstance(verdict.get("reason"), str) or not verdict["reason"].strip():
        raise unreadable(check, reply, 'it has no "reason"')
    return score / _G_EVAL_TOP_SCORE, verdict["reason"]


def _first_object(reply: str) -> dict[str, Any]:
    objects = find_json_objects(reply)
    return objects[0] if objects else {}


def _read_score(written: Any) -> float | None:
    if isinstance(written, str) and written.strip():
        written = to_number(written)
    return float(written) if is_number(written) else None

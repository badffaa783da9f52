"""`javascript` and `python`: assertions that the user writes, in the config or in a file."""

import re
import textwrap
from typing import Any

from trialkit.promptfoo.assertions.check import Check, is_number
from trialkit.promptfoo.assertions.results import Result, WeightedScore
from trialkit.promptfoo.assertions.values import script_context
from trialkit.promptfoo.js_values import parse_float, parse_json, to_number
from trialkit.promptfoo.scripts.javascript import call_inline
from trialkit.promptfoo.scripts.loading import Script
from trialkit.promptfoo.scripts.process import ScriptRaised
from trialkit.promptfoo.scripts.python import PythonFunction
from trialkit.scorers.reading import quote

_DECLARATION = re.compile(r"(const|let|var)\s")
_SNAKE_CASE_KEYS = {"pass_": "pass", "named_scores": "namedScores", "named_score_weights": "namedScoreWeights"}


async def javascript(check: Check) -> Result:
    context = script_context(check.assertion.written, check.answer)
    try:
        if isinstance(check.value, Script):
            returned = await check.value.call(check.output, context)
        else:
            returned = await _call_inline_javascript(check, context)
    except ScriptRaised as error:
        return _fail(check, f"threw {error}")
    return _to_result(check, returned)


async def python(check: Check) -> Result:
    function = check.value if isinstance(check.value, Script) else _define_inline_python(check)
    try:
        returned = await function.call(check.output, script_context(check.assertion.written, check.answer))
    except ScriptRaised as error:
        return _fail(check, f"raised {error}")

    if isinstance(returned, str):
        returned = _read_returned_text(returned)
    if isinstance(returned, dict):
        returned = {_SNAKE_CASE_KEYS.get(key, key): value for key, value in returned.items()}
        # Only in Python does the threshold also apply to a result that has its own verdict.
        if _is_grading_result(returned) and returned["score"] < check.threshold(returned["score"]):
            returned["pass"] = False
            returned["reason"] = f"the score {returned['score']:.4g} is under the threshold. {returned['reason']}"
    return _to_result(check, returned)


async def _call_inline_javascript(check: Check, context: dict[str, Any]) -> Any:
    """Code on one line is an expression, which may follow declarations. Longer code needs its own `return`."""
    arguments = {"output": check.output, "context": context}
    folder = check.assertion.context.folder
    code = check.value.rstrip()
    if "\n" in code:
        return await call_inline(code, arguments, folder)
    code = code.strip().rstrip(";")
    if _DECLARATION.match(code):
        return await call_inline(code, arguments, folder, returns_last=True)
    return await call_inline(f"return {code}", arguments, folder)


def _define_inline_python(check: Check) -> PythonFunction:
    body = check.value if "\n" in check.value else f"return {check.value}"
    source = f"import json\ndef main(output, context):\n{textwrap.indent(body, '    ')}\n"
    return PythonFunction(check.assertion.written.position.file, "main", check.assertion.interpreter, source)


def _read_returned_text(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith("{"):
        try:
            return parse_json(text)
        except ValueError:
            return text
    number = parse_float(text)
    return number if is_number(number) else text


def _to_result(check: Check, returned: Any) -> Result:
    negated = check.assertion.negated
    if isinstance(returned, bool):
        passed = returned != negated
        return Result(passed, float(passed), _explain(check, f"returned {quote(returned)}"))

    if is_number(returned):
        threshold = check.assertion.written.get("threshold")
        if threshold is None:
            return Result((returned > 0) != negated, returned, _explain(check, f"returned {returned:.4g}"))
        reason = _explain(check, f"returned {returned:.4g}, and the threshold is {threshold:g}")
        return Result((returned >= threshold) != negated, returned, reason)

    if _is_grading_result(returned):
        weights = returned.get("namedScoreWeights") or {}
        scores = returned.get("namedScores") or {}
        named = [WeightedScore(name, to_number(score), weights.get(name, 1)) for name, score in scores.items()]
        reason = returned["reason"] or _explain(check, f"returned {quote(returned)}")
        return Result(returned["pass"] != negated, returned["score"], reason, tuple(named))

    advice = 'It must return a boolean, a number, or an object with "pass", "score" and "reason"'
    return _fail(check, f"returned {quote(returned)}. {advice}")


def _is_grading_result(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    scores = value.get("namedScores") or {}
    weights = value.get("namedScoreWeights") or {}
    return (
        isinstance(value.get("pass"), bool)
        and is_number(value.get("score"))
        and isinstance(value.get("reason"), str)
        and isinstance(scores, dict)
        and isinstance(weights, dict)
        and all(is_number(to_number(score)) for score in scores.values())
        and all(is_number(weight) for weight in weights.values())
    )


def _fail(check: Check, outcome: str) -> Result:
    """Code that raises has usually met an output that it cannot read. That is a failure, even under `not-`."""
    return Result(False, 0, _explain(check, outcome))


def _explain(check: Check, outcome: str) -> str:
    return f"{quote(check.assertion.written['value'])} {outcome}"

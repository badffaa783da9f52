"""The assertions that compare embeddings: `similar` and `answer-relevance`."""

import math
import sys
from typing import Any

from trialkit.promptfoo.assertions import judge_prompts
from trialkit.promptfoo.assertions.asking import ask_judge, output_for_judge
from trialkit.promptfoo.assertions.check import CannotCheck, Check, is_number
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.assertions.text import read_text
from trialkit.scorers.reading import quote

_GUESSED_QUESTIONS = 3
_TOLERANCE = sys.float_info.epsilon


def read_texts(value: Any) -> list[str]:
    if isinstance(value, list) and value:
        return [read_text(item) for item in value]
    return [read_text(value)]


async def similar(check: Check) -> Result:
    """The output must be similar to one of the values or, under `not-`, to none."""
    output = await _embed(check, check.text)
    results = []
    for text in check.value:
        result = _compare(check, text, output, await _embed(check, text))
        if result.passed != check.assertion.negated:
            return result
        results.append(result)
    closest = min if check.assertion.negated else max
    return closest(results, key=lambda result: result.score)


async def answer_relevance(check: Check) -> Result:
    """A judge guesses the question from the answer, and its guesses must be similar to the real question."""
    if not isinstance(check.output, str):
        raise CannotCheck("the output must be text. Add a transform that picks the answer out of it")
    query = check.answer.vars.get("query")
    question = await _embed(check, query if isinstance(query, str) else check.answer.prompt)
    total = 0.0
    for _ in range(_GUESSED_QUESTIONS):
        guess = await ask_judge(check, judge_prompts.QUESTION_FOR_ANSWER, {"answer": output_for_judge(check)})
        total += _cosine(question, await _embed(check, guess))
    return check.conclude_from_score(total / _GUESSED_QUESTIONS, "relevance")


def _compare(check: Check, text: str, output: list[float], expected: list[float]) -> Result:
    """A value that is exactly at the threshold passes both with and without `not-`."""
    threshold = check.threshold(0.75)
    if check.assertion.type == "similar:euclidean":
        distance = math.dist(output, expected)
        score = 1 / (1 + distance)
        margin = threshold - distance
        reason = f"the distance from {quote(text)} is {distance:.4g}, and the threshold is {threshold:g}"
    else:
        score = _dot(output, expected) if check.assertion.type == "similar:dot" else _cosine(output, expected)
        margin = score - threshold
        reason = f"the similarity to {quote(text)} is {score:.4g}, and the threshold is {threshold:g}"
    if check.assertion.negated:
        return Result(margin <= _TOLERANCE, 1 - score, reason)
    return Result(margin >= -_TOLERANCE, score, reason)


async def _embed(check: Check, text: str) -> list[float]:
    assert check.assertion.embedder
    vector = await check.assertion.embedder.embed(text)
    if not vector or not all(is_number(number) for number in vector):
        raise CannotCheck(f"the embedding of {quote(text)} is not a list of numbers")
    return vector


def _dot(first: list[float], second: list[float]) -> float:
    if len(first) != len(second):
        raise CannotCheck(f"one embedding has {len(first)} numbers, and another has {len(second)}")
    return sum(a * b for a, b in zip(first, second, strict=True))


def _cosine(first: list[float], second: list[float]) -> float:
    lengths = math.sqrt(_dot(first, first)) * math.sqrt(_dot(second, second))
    return _dot(first, second) / lengths if lengths else 0.0

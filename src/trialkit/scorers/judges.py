"""Scorers that ask a model. Each is async, and takes the model's name or a `tk.model(...)`."""

import asyncio
import math
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from trialkit.records.scores import Score
from trialkit.scorers.answers import answer_in
from trialkit.scorers.reading import NO_OUTPUT, shown
from trialkit.scorers.verdicts import judging, resolved, verdict
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.values.jsonable import to_jsonable, to_text

if TYPE_CHECKING:
    from trialkit.models.client import Model

T = TypeVar("T")

_PASS_OR_FAIL = ("pass", "fail")
_BETTER = "It does what was asked, and is accurate and useful."


@must_be_awaited
async def rubric(
    output: Any, rubric: str | Iterable[str], *, model: "str | Model", question: Any = None, scale: int | None = None
) -> Score:
    """Whether the output meets all of the rubric or, with `scale=5`, how well: grades 1 to 5 become 0 to 1."""
    points: Any = rubric
    if isinstance(rubric, Iterable) and not isinstance(rubric, str | dict):
        points = "\n".join(f"- {_given(point, 'rubric', 'text for one of its points')}" for point in rubric)
    material = {"rubric": _given(points, "rubric", "rubric"), "question": question, "output": output}
    if scale is not None and (type(scale) is not int or not 2 <= scale <= 100):
        raise ValueError(f"scale is the highest grade, a whole number from 2 to 100, not {scale!r}")
    if answer_in(output) is None:
        return NO_OUTPUT
    if scale is None:
        return await _passes("rubric", model, "Pass the output only if it meets every part of the rubric.", material)
    task = f"Grade how well the output meets the rubric, from 1 (not at all) to {scale} (fully)."
    grade, reason = await verdict("rubric", model, task, material, [str(n) for n in range(1, scale + 1)])
    return Score((int(grade) - 1) / (scale - 1), f"{grade} of {scale}: {reason}")


@must_be_awaited
async def correctness(output: Any, reference: Any, *, model: "str | Model", question: Any = None) -> Score:
    """Whether the output gives the same answer as `reference`, in whatever words."""
    task = (
        "The reference is the right answer. Pass the output only if it commits to the same answer, in any wording. "
        "Fail it if it contradicts the reference, leaves out an essential part, or offers several answers."
    )
    material = {"question": question, "reference": _given(reference, "correctness", "reference"), "output": output}
    if _is_blank(output):
        return NO_OUTPUT
    score = await _passes("correctness", model, task, material)
    answer = answer_in(output)
    if score and answer != to_jsonable(output):
        # The right answer may be only in the model's reasoning. The first request keeps the reasoning, because
        # recordings are looked up by that request.
        return await _passes("correctness", model, task, material | {"output": answer})
    return score


@must_be_awaited
async def faithfulness(output: Any, context: Any, *, model: "str | Model", question: Any = None) -> Score:
    """Whether `context`, a text or a list of passages, supports every claim in the output."""
    task = (
        "Pass the output only if the context states or plainly implies every factual claim in it. What you know "
        "from elsewhere is no support. Name any claim that lacks support."
    )
    if context is None:  # An empty one is a retrieval that found nothing, which supports no claim.
        raise ValueError("faithfulness was given no context; give one, or return tk.skip(why)")
    if _is_blank(output):  # It makes no claim, so a judge would pass it.
        return NO_OUTPUT
    return await _passes("faithfulness", model, task, {"context": context, "question": question, "output": output})


@must_be_awaited
async def pairwise(
    output: Any, other: Any, *, model: "str | Model", question: Any = None, criteria: str = _BETTER
) -> Score:
    """1 if the output beats `other`, 0 if it loses, 0.5 for a tie: the mean of two verdicts, one in each order."""
    if other is None:
        raise ValueError("pairwise was given nothing to compare with; give another output, or return tk.skip(why)")
    if answer_in(output) is None:
        return NO_OUTPUT
    task = "Say which of the outputs A and B better meets the criteria, or that they tie. Their order means nothing."

    async def order(a: Any, b: Any, ours: str) -> tuple[float, str]:
        material = {"criteria": criteria, "question": question, "output-A": a, "output-B": b}
        winner, reason = await verdict("pairwise", model, task, material, ("A", "B", "tie"))
        value, word = (0.5, "ties") if winner == "tie" else (1.0, "wins") if winner == ours else (0.0, "loses")
        return value, f"as {ours} it {word}: {reason}"

    first, second = await _together([order(output, other, "A"), order(other, output, "B")])
    return Score((first[0] + second[0]) / 2, f"{first[1]}\n{second[1]}")


@must_be_awaited
async def panel(judges: Iterable[Awaitable[Score]]) -> Score:
    """Several judges at once, as in `panel(rubric(output, RULE, model=name) for name in NAMES)`.

    Pass-or-fail verdicts need a majority, so a tie fails; numbers give their mean. One judge's error is the panel's.
    """
    scores = await _together(judges)
    if not scores:
        raise ValueError("panel was given no judges")
    total = math.fsum(map(float, scores))
    reasons = "".join(f"\njudge {n} gave {shown(score.value)}: {score.reason}" for n, score in enumerate(scores, 1))
    if all(isinstance(score.value, bool) for score in scores):
        return Score(total > len(scores) / 2, f"{total:g} of {len(scores)} judges pass it{reasons}")
    return Score(round(total / len(scores), 12), f"the mean of {len(scores)} judges{reasons}")


@must_be_awaited
async def embedding_similarity(output: Any, expected: Any, *, model: "str | Model") -> Score:
    """The cosine of the two texts' embeddings, or 0 if it is negative. Unrelated texts can be far above 0."""
    wanted, text = to_text(to_jsonable(_given(expected, "embedding_similarity", "text"))), to_text(to_jsonable(output))
    if _is_blank(output):
        return NO_OUTPUT
    with judging("embedding_similarity"):
        a, b = await resolved(model).embed([text, wanted])
    length = math.hypot(*a) * math.hypot(*b)
    if not 0 < length < math.inf:
        raise ValueError("the model gave an embedding that is all zeros, or not finite")
    cosine = round(math.fsum(x * y for x, y in zip(a, b, strict=True)) / length, 12)
    return Score(min(1.0, max(0.0, cosine)), f"cosine {cosine:.3f} with {shown(expected)}")


def _given(value: T, scorer: str, what: str) -> T:
    data = value.strip() if isinstance(value, str) else to_jsonable(value)
    is_nan = isinstance(value, float) and math.isnan(value)  # pandas reads an empty cell as NaN.
    if is_nan or data in (None, "", [], {}):
        raise ValueError(f"{scorer} was given no {what}; give one, or return tk.skip(why)")
    return value


def _is_blank(output: Any) -> bool:
    answer = answer_in(output)
    return answer is None or (isinstance(answer, str) and not answer.strip())


async def _passes(name: str, model: "str | Model", task: str, material: dict[str, Any]) -> Score:
    choice, reason = await verdict(name, model, task, material, _PASS_OR_FAIL)
    return Score(choice == "pass", reason)


async def _together(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Lets all end before it raises, so that every call that was paid for is counted."""
    results = []
    for result in await asyncio.gather(*awaitables, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results

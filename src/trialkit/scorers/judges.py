"""LLM-as-a-judge scorers. Each is async, and takes the model's name or a `tk.model(...)`.

The wording of the prompts, and the names and order of their parts, go into cache keys. Changing any of them makes
every recorded verdict a cache miss.
"""

import asyncio
import math
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from trialkit.records.scores import Score
from trialkit.scorers.answers import strip_reasoning
from trialkit.scorers.reading import NO_OUTPUT, quote
from trialkit.scorers.verdicts import ask_for_verdict, judge_span, resolve_model
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.values.jsonable import to_jsonable, to_text

if TYPE_CHECKING:
    from trialkit.models.client import Model

T = TypeVar("T")

_PASS_OR_FAIL = ("pass", "fail")
_DEFAULT_CRITERIA = "It does what was asked, and is accurate and useful."


@must_be_awaited
async def rubric(
    output: Any, rubric: str | Iterable[str], *, model: "str | Model", question: Any = None, scale: int | None = None
) -> Score:
    """Whether the output meets all of the rubric or, with `scale=5`, how well: grades 1 to 5 become 0 to 1."""
    points: Any = rubric
    if isinstance(rubric, Iterable) and not isinstance(rubric, str | dict):
        points = "\n".join(f"- {require(point, 'rubric', 'text for one of its points')}" for point in rubric)
    material = {"rubric": require(points, "rubric", "rubric"), "question": question, "output": output}
    if scale is not None and (type(scale) is not int or not 2 <= scale <= 100):
        raise ValueError(f"scale is the highest grade, a whole number from 2 to 100, not {scale!r}")
    if strip_reasoning(output) is None:
        return NO_OUTPUT
    if scale is None:
        return await ask_pass_or_fail(
            "rubric", model, "Pass the output only if it meets every part of the rubric.", material
        )
    task = f"Grade how well the output meets the rubric, from 1 (not at all) to {scale} (fully)."
    grades = [str(number) for number in range(1, scale + 1)]
    grade, reason = await ask_for_verdict("rubric", model, task, material, grades)
    return Score((int(grade) - 1) / (scale - 1), f"{grade} of {scale}: {reason}")


@must_be_awaited
async def correctness(output: Any, reference: Any, *, model: "str | Model", question: Any = None) -> Score:
    """Whether the output gives the same answer as `reference`, in whatever words."""
    task = (
        "The reference is the right answer. Pass the output only if it commits to the same answer, in any wording. "
        "Fail it if it contradicts the reference, leaves out an essential part, or offers several answers."
    )
    material = {"question": question, "reference": require(reference, "correctness", "reference"), "output": output}
    if is_blank(output):
        return NO_OUTPUT
    score = await ask_pass_or_fail("correctness", model, task, material)
    answer = strip_reasoning(output)
    if score and answer != to_jsonable(output):
        # The judge may have found the right answer only in the reasoning, so ask again without it. The first
        # request includes the reasoning, so that verdicts which are already in the cache still match.
        return await ask_pass_or_fail("correctness", model, task, material | {"output": answer})
    return score


@must_be_awaited
async def faithfulness(output: Any, context: Any, *, model: "str | Model", question: Any = None) -> Score:
    """Whether `context`, a text or a list of passages, supports every claim in the output."""
    task = (
        "Pass the output only if the context states or plainly implies every factual claim in it. What you know "
        "from elsewhere is no support. Name any claim that lacks support."
    )
    if context is None:  # An empty context is allowed. It is a retrieval that found nothing.
        raise ValueError("faithfulness was given no context; give one, or return tk.skip(why)")
    if is_blank(output):  # It makes no claim, so a judge would pass it.
        return NO_OUTPUT
    return await ask_pass_or_fail(
        "faithfulness", model, task, {"context": context, "question": question, "output": output}
    )


@must_be_awaited
async def pairwise(
    output: Any, other: Any, *, model: "str | Model", question: Any = None, criteria: str = _DEFAULT_CRITERIA
) -> Score:
    """1 if the output beats `other`, 0 if it loses, 0.5 for a tie: the mean of two verdicts, one in each order."""
    if other is None:
        raise ValueError("pairwise was given nothing to compare with; give another output, or return tk.skip(why)")
    if strip_reasoning(output) is None:
        return NO_OUTPUT
    task = "Say which of the outputs A and B better meets the criteria, or that they tie. Their order means nothing."

    async def judge_in_position(position: str) -> Score:
        output_a, output_b = (output, other) if position == "A" else (other, output)
        material = {"criteria": criteria, "question": question, "output-A": output_a, "output-B": output_b}
        winner, reason = await ask_for_verdict("pairwise", model, task, material, ("A", "B", "tie"))
        if winner == "tie":
            return Score(0.5, f"as {position} it ties: {reason}")
        if winner == position:
            return Score(1.0, f"as {position} it wins: {reason}")
        return Score(0.0, f"as {position} it loses: {reason}")

    # Judges tend to favour one position. Asking in both orders cancels that out.
    as_a, as_b = await gather_all([judge_in_position("A"), judge_in_position("B")])
    return Score((as_a.value + as_b.value) / 2, f"{as_a.reason}\n{as_b.reason}")


@must_be_awaited
async def panel(judges: Iterable[Awaitable[Score]]) -> Score:
    """Several judges at once, as in `panel(rubric(output, RULE, model=name) for name in NAMES)`.

    Pass-or-fail verdicts need a majority, so a tie fails; numbers give their mean. One judge's error is the panel's.
    """
    scores = await gather_all(judges)
    if not scores:
        raise ValueError("panel was given no judges")
    total = math.fsum(map(float, scores))
    reasons = ""
    for number, score in enumerate(scores, start=1):
        reasons += f"\njudge {number} gave {quote(score.value)}: {score.reason}"
    if all(isinstance(score.value, bool) for score in scores):
        return Score(total > len(scores) / 2, f"{total:g} of {len(scores)} judges pass it{reasons}")
    return Score(round(total / len(scores), 12), f"the mean of {len(scores)} judges{reasons}")


@must_be_awaited
async def embedding_similarity(output: Any, expected: Any, *, model: "str | Model") -> Score:
    """The cosine of the two texts' embeddings, or 0 if it is negative. Unrelated texts can be far above 0."""
    require(expected, "embedding_similarity", "text")
    texts = [to_text(to_jsonable(output)), to_text(to_jsonable(expected))]
    if is_blank(output):
        return NO_OUTPUT
    with judge_span("embedding_similarity"):
        output_vector, expected_vector = await resolve_model(model).embed(texts)

    norm_product = math.hypot(*output_vector) * math.hypot(*expected_vector)
    if not 0 < norm_product < math.inf:
        raise ValueError("the model gave an embedding that is all zeros, or not finite")
    dot_product = math.fsum(x * y for x, y in zip(output_vector, expected_vector, strict=True))
    cosine = round(dot_product / norm_product, 12)
    return Score(min(1.0, max(0.0, cosine)), f"cosine {cosine:.3f} with {quote(expected)}")


def require(value: T, scorer: str, what: str) -> T:
    """Return `value`, or raise ValueError if it is missing or empty. `scorer` and `what` are named in the error."""
    data = value.strip() if isinstance(value, str) else to_jsonable(value)
    is_nan = isinstance(value, float) and math.isnan(value)  # pandas reads an empty cell as NaN.
    if is_nan or data in (None, "", [], {}):
        raise ValueError(f"{scorer} was given no {what}; give one, or return tk.skip(why)")
    return value


def is_blank(output: Any) -> bool:
    answer = strip_reasoning(output)
    return answer is None or (isinstance(answer, str) and not answer.strip())


async def ask_pass_or_fail(name: str, model: "str | Model", task: str, material: dict[str, Any]) -> Score:
    choice, reason = await ask_for_verdict(name, model, task, material, _PASS_OR_FAIL)
    return Score(choice == "pass", reason)


async def gather_all(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Lets all end before it raises, so that every call that was paid for is counted."""
    results = []
    for result in await asyncio.gather(*awaitables, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


"""Await all of them concurrently. Raise an error only when all have ended, so that every paid call is counted."""

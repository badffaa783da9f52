"""Judges for retrieval-augmented generation (RAG). Their prompts go into cache keys: do not reword them."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from trialkit.records.scores import Score
from trialkit.scorers.answers import strip_reasoning
from trialkit.scorers.judges import ask_pass_or_fail, gather_all, is_blank, require
from trialkit.scorers.reading import NO_OUTPUT, quote
from trialkit.scorers.verdicts import ask_for_verdict
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.values.jsonable import to_text

if TYPE_CHECKING:
    from trialkit.models.client import Model

MAX_JUDGED_PARTS = 200
"""The most passages or sentences that one score may judge. Each takes a model call."""

_SENTENCE_BREAK = re.compile(
    r"""
    \n
    | (?<=[.!?]) (?<!^\d\.) (?<!^\d\d\.) [ \t]+ (?![ \ta-z\[])  # Not after a list's number, or before a citation.
    | (?<=[\u3002\uff01\uff1f])  # Chinese and Japanese put no space after a sentence.
    """,
    re.VERBOSE | re.MULTILINE,
)


@must_be_awaited
async def answer_relevance(output: Any, question: Any, *, model: "str | Model") -> Score:
    """Whether the output addresses the question. It need not be correct."""
    task = (
        "Pass the output only if it directly addresses what the question asks. Fail it if it is about something else, "
        "is evasive, or declines to answer. Do not judge whether it is true."
    )
    require(question, "answer_relevance", "question")
    if is_blank(output):
        return NO_OUTPUT
    material = {"question": question, "output": strip_reasoning(output)}
    return await ask_pass_or_fail("answer_relevance", model, task, material)


@must_be_awaited
async def context_relevance(context: Any, question: Any, *, model: "str | Model") -> Score:
    """The share of the passages in `context` that help to answer the question. Each is judged on its own."""
    task = (
        "Pass the passage only if it holds information that helps to answer the question, in whole or in part. "
        "Sharing a topic or some words with the question is not enough."
    )
    require(question, "context_relevance", "question")
    passages = _list_passages(context)
    if not passages:
        return Score(0.0, "nothing was retrieved")
    _check_count(passages, "context_relevance", "passages")

    scores = await gather_all(
        ask_pass_or_fail("context_relevance", model, task, {"question": question, "passage": passage})
        for passage in passages
    )
    relevant_count = sum(map(bool, scores))
    lines = [f"{relevant_count} of {len(scores)} passages are relevant"]
    lines += [f"passage {number}: {score.reason}" for number, score in enumerate(scores, start=1) if not score]
    return Score(relevant_count / len(scores), "\n".join(lines))


@must_be_awaited
async def claim_faithfulness(output: Any, context: Any, *, model: "str | Model", question: Any = None) -> Score:
    """The share of the output's claims that `context` supports. Each sentence, or each item of a list, is a claim."""
    task = (
        'The claim is one part of the output, which is shown only to make its meaning clear. Choose "pass" only if the '
        'context states or plainly implies everything that the claim asserts, and otherwise "fail". What you know from '
        'elsewhere is no support. Choose "none" only if it asserts no fact at all, like a greeting or a heading.'
    )
    if context is None:  # An empty context is allowed. It is a retrieval that found nothing.
        raise ValueError("claim_faithfulness was given no context; give one, or return tk.skip(why)")
    answer = strip_reasoning(output)
    claims = _split_into_claims(answer)
    if not claims:
        return NO_OUTPUT
    _check_count(claims, "claim_faithfulness", "claims")

    shared_material = {"context": context, "question": question, "output": answer}
    verdicts = await gather_all(
        ask_for_verdict("claim_faithfulness", model, task, shared_material | {"claim": claim}, ("pass", "fail", "none"))
        for claim in claims
    )
    choices = [choice for choice, _ in verdicts]
    claim_count = len(choices) - choices.count("none")
    if claim_count == 0:
        return Score(0.0, "it makes no claim that the context could support")
    lines = [f"{choices.count('pass')} of {claim_count} claims are supported"]
    for claim, (choice, reason) in zip(claims, verdicts, strict=True):
        if choice == "fail":
            lines.append(f"not supported: {quote(claim)}: {reason}")
    return Score(choices.count("pass") / claim_count, "\n".join(lines))


def _list_passages(context: Any) -> list[Any]:
    if context is None:
        raise ValueError("context_relevance was given no context; give one, or return tk.skip(why)")
    if isinstance(context, Mapping):
        return list(context.values())
    if isinstance(context, Iterable) and not isinstance(context, str):
        return list(context)
    return [] if is_blank(context) else [context]


def _split_into_claims(answer: Any) -> list[str]:
    """Split by rule and not with a model, so that no part of the answer can be left out or reworded."""
    if answer is None:
        return []
    parts = map(to_text, answer) if isinstance(answer, list) else _SENTENCE_BREAK.split(to_text(answer))
    return [part.strip() for part in parts if re.search(r"\w", part)]


def _check_count(parts: list[Any], scorer: str, noun: str) -> None:
    if len(parts) > MAX_JUDGED_PARTS:
        raise ValueError(f"{scorer} judges at most {MAX_JUDGED_PARTS} {noun}, and was given {len(parts):,}")

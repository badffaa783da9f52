"""The assertions about retrieved context: `context-faithfulness`, `context-recall` and `context-relevance`."""

import re

from trialkit.promptfoo.assertions import judge_prompts
from trialkit.promptfoo.assertions.asking import ask_judge, output_for_judge, unreadable
from trialkit.promptfoo.assertions.check import CannotCheck, Check, transform_context
from trialkit.promptfoo.assertions.results import Result
from trialkit.scorers.reading import quote

_SUMMARY_HEADING = "final verdict for each statement in order:"
"""A `rubricPrompt` that was written for promptfoo may ask for its verdicts after this."""
_LIST_MARKER = re.compile(r"^\s*(?:\d+[.)]|[-*])\s+")


async def context_faithfulness(check: Check) -> Result:
    """The score is the share of the answer's statements that the context supports."""
    if not isinstance(check.output, str):
        raise CannotCheck("the output must be text. Add a transform that picks the answer out of it")
    variables = {"question": _find_query(check), "answer": output_for_judge(check)}
    context = _join(await _find_context(check))
    statements = _split_lines(await ask_judge(check, judge_prompts.STATEMENTS, variables))

    variables = {"context": context, "statements": statements}
    reply = await ask_judge(check, judge_prompts.SUPPORT_FOR_STATEMENTS, variables, step=1)
    verdicts = _read_verdicts(reply.lower())
    if not verdicts:
        raise unreadable(check, reply, "it has no yes or no for each statement")
    without_verdict = max(0, len(statements) - len(verdicts))
    score = 1 - (verdicts.count(False) + without_verdict) / len(statements)
    return check.conclude_from_score(max(0, score), "faithfulness")


async def context_recall(check: Check) -> Result:
    """The score is the share of the value's sentences that can be found in the context."""
    context = _join(await _find_context(check, fallback=check.answer.prompt))
    reply = await ask_judge(check, judge_prompts.RECALL, {"context": context, "groundTruth": check.value})
    verdicts = []
    for line in reply.lower().split("\n"):
        if "[not attributed]" in line:
            verdicts.append(False)
        elif "[attributed]" in line:
            verdicts.append(True)
    if not verdicts:
        raise unreadable(check, reply, "it marks no sentence as [Attributed] or [Not Attributed]")
    return check.conclude_from_score(verdicts.count(True) / len(verdicts), "recall")


async def context_relevance(check: Check) -> Result:
    """The score is the share of the context's sentences, or of its chunks, that the query needs."""
    query = _find_query(check)
    context = await _find_context(check)
    reply = await ask_judge(check, judge_prompts.NEEDED_SENTENCES, {"context": _join(context), "query": query})
    if "Insufficient Information" in reply:
        return check.conclude_from_score(0, "context's relevance")

    is_split_already = isinstance(context, list) or len(_split_lines(context)) > 1
    quotations = _split_lines(reply) if is_split_already else _split_sentences(reply)
    source = _simplify(_join(context))
    found = set()
    for quotation in quotations:
        quotation = _simplify(_LIST_MARKER.sub("", quotation))
        sentences = _split_sentences(quotation)
        if sentences and all(sentence in source for sentence in sentences):
            found.add(quotation)
    if not found:
        raise unreadable(check, reply, "it quotes nothing from the context")

    units = context if isinstance(context, list) else _split_sentences(context)
    return check.conclude_from_score(min(1, len(found) / len(units)), "context's relevance")


def _find_query(check: Check) -> str:
    query = check.answer.vars.get("query")
    if not isinstance(query, str):
        raise CannotCheck('the test needs a variable "query" that holds the question')
    return query


async def _find_context(check: Check, fallback: str = "") -> str | list[str]:
    context = check.answer.vars.get("context") or fallback
    transform = check.assertion.context_transform
    if transform:
        context = await transform.apply(check.answer.response.output, transform_context(check.answer))
    chunks = context if isinstance(context, list) else [context]
    if not chunks or not all(isinstance(chunk, str) and chunk.strip() for chunk in chunks):
        source = "contextTransform" if transform else 'the variable "context"'
        raise CannotCheck(f"{source} must give text or a list of texts, not {quote(context)}")
    return chunks if isinstance(context, list) else chunks[0]


def _read_verdicts(reply: str) -> list[bool]:
    if _SUMMARY_HEADING not in reply:
        return [verdict == "yes" for verdict in re.findall("verdict: (yes|no)", reply)]
    answers = [answer for answer in reply.partition(_SUMMARY_HEADING)[2].split(".") if answer.strip()]
    if not all(re.search(r"\b(yes|no)\b", answer) for answer in answers):
        return []
    return ["yes" in answer for answer in answers]


def _join(context: str | list[str]) -> str:
    return "\n\n".join(context) if isinstance(context, list) else context


def _split_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _split_sentences(text: str) -> list[str]:
    """Text of several lines is taken to have one sentence on each."""
    pieces = _split_lines(text)
    if len(pieces) <= 1:
        pieces = re.split(r"(?<=[.!?])\s+", text)
    return [piece.strip() for piece in pieces if not re.fullmatch(r"(\d+[.)])?", piece.strip())]


def _simplify(text: str) -> str:
    return " ".join(text.lower().split())

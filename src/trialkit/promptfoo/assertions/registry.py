"""The supported types of assertion. Each also has a `not-` form."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from trialkit.promptfoo.assertions import (
    custom_code,
    embeddings,
    judges,
    refusals,
    responses,
    retrieval,
    schemas,
    text,
    tool_calls,
)
from trialkit.promptfoo.assertions.check import Check
from trialkit.promptfoo.assertions.results import Result


def _as_written(value: Any) -> Any:
    return value


class AssertionType(NamedTuple):
    """How to run one type of assertion, and what it needs."""

    run: Callable[[Check], Result | Awaitable[Result]]
    read_value: Callable[[Any], Any] = _as_written
    """Converts the assertion's value into the form that `run` takes. Raises ValueError if it cannot."""
    judge_steps: int = 0
    """How many different prompts it sends to a judge."""
    step_names: tuple[str, ...] = ()
    """The keys of its `rubricPrompt`, if that is a mapping with a prompt for each step."""
    needs_embeddings: bool = False
    runs_code: bool = False
    """Whether the value is the check itself. For other types, a script only computes the expected value."""


_SIMILAR = AssertionType(embeddings.similar, embeddings.read_texts, needs_embeddings=True)
_FACTUALITY = AssertionType(judges.factuality, text.read_text, judge_steps=1)

ASSERTION_TYPES = {
    "equals": AssertionType(text.equals),
    "contains": AssertionType(text.contains, text.read_text_or_number),
    "icontains": AssertionType(text.icontains, text.read_text_or_number),
    "contains-any": AssertionType(text.contains_any, text.read_list),
    "icontains-any": AssertionType(text.contains_any, text.read_list),
    "contains-all": AssertionType(text.contains_all, text.read_list),
    "icontains-all": AssertionType(text.contains_all, text.read_list),
    "starts-with": AssertionType(text.starts_with, text.read_nonempty_text),
    "regex": AssertionType(text.regex, text.read_pattern),
    "levenshtein": AssertionType(text.levenshtein, text.read_text),
    "word-count": AssertionType(text.word_count, text.read_word_range),
    "is-json": AssertionType(schemas.is_json, schemas.read_schema),
    "contains-json": AssertionType(schemas.contains_json, schemas.read_schema),
    "is-refusal": AssertionType(refusals.is_refusal),
    "is-valid-openai-tools-call": AssertionType(tool_calls.is_valid_tools_call),
    "is-valid-openai-function-call": AssertionType(tool_calls.is_valid_function_call),
    "javascript": AssertionType(custom_code.javascript, text.read_nonempty_text, runs_code=True),
    "python": AssertionType(custom_code.python, text.read_nonempty_text, runs_code=True),
    "latency": AssertionType(responses.latency),
    "cost": AssertionType(responses.cost),
    "finish-reason": AssertionType(responses.finish_reason, text.read_text),
    "llm-rubric": AssertionType(judges.llm_rubric, judges.read_rubric, judge_steps=1),
    "factuality": _FACTUALITY,
    "model-graded-factuality": _FACTUALITY,
    "model-graded-closedqa": AssertionType(judges.closed_qa, text.read_text, judge_steps=1),
    "g-eval": AssertionType(judges.g_eval, embeddings.read_texts, judge_steps=2, step_names=("steps", "evaluate")),
    "similar": _SIMILAR,
    "similar:cosine": _SIMILAR,
    "similar:dot": _SIMILAR,
    "similar:euclidean": _SIMILAR,
    "answer-relevance": AssertionType(embeddings.answer_relevance, judge_steps=1, needs_embeddings=True),
    "context-faithfulness": AssertionType(retrieval.context_faithfulness, judge_steps=2),
    "context-recall": AssertionType(retrieval.context_recall, text.read_text, judge_steps=1),
    "context-relevance": AssertionType(retrieval.context_relevance, judge_steps=1),
}

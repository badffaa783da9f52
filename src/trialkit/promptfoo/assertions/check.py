"""What the function of an assertion type is given: the assertion, and the answer to check."""

import sys
from dataclasses import dataclass
from typing import Any

from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.context import AssertionContext, LoadContext
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.provider_protocol import EmbeddingProvider, Provider
from trialkit.promptfoo.scripts.loading import Script
from trialkit.promptfoo.transforms import Transform
from trialkit.scorers.reading import quote


class CannotCheck(Exception):
    """The assertion lacks something that it needs, so the answer neither passes nor fails."""


@dataclass(frozen=True, slots=True)
class Assertion:
    """An assertion, with all that it refers to loaded."""

    written: ConfigDict
    context: LoadContext
    type: str
    """Without `not-`."""
    negated: bool
    value: Any
    """See `values.py`."""
    transform: Transform | None = None
    context_transform: Transform | None = None
    judge: Provider | None = None
    judge_options: dict[str, Any] | None = None
    embedder: EmbeddingProvider | None = None
    rubric_prompts: tuple[str | Script, ...] = ()
    """The templates that replace the judge's prompts, one for each step."""
    interpreter: str = ""


@dataclass(frozen=True, slots=True)
class Check:
    """One assertion, applied to one answer."""

    assertion: Assertion
    answer: AssertionContext
    output: Any
    """The output after the assertion's own transform."""
    value: Any
    """The assertion's value for this test, as the `read_value` of its type gave it."""

    @property
    def text(self) -> str:
        return self.output if isinstance(self.output, str) else stringify(self.output)

    def threshold(self, default: float) -> float:
        threshold: float = self.assertion.written.get("threshold", default)
        return threshold

    def expect(self, holds: bool, expectation: str, found: str = "") -> Result:
        """Return the result of a yes-or-no test. `expectation` completes the words "expected the output to"."""
        if holds != self.assertion.negated:
            return Result(True, 1)
        verb = "not to" if self.assertion.negated else "to"
        return Result(False, 0, f"expected the output {verb} {expectation}, but {found or f'got {quote(self.text)}'}")

    def conclude(self, holds: bool, score: float, reason: str) -> Result:
        """Return the result of a judge's verdict. `not-` inverts both the verdict and its score."""
        if self.assertion.negated:
            return Result(not holds, min(1, max(0, 1 - score)), reason)
        return Result(holds, score, reason)

    def conclude_from_score(self, score: float, measure: str) -> Result:
        """Return the result of a score that must reach the assertion's threshold."""
        threshold = self.threshold(0.5)
        holds = score >= threshold - sys.float_info.epsilon
        return self.conclude(holds, score, f"the {measure} is {score:.4g}, and the threshold is {threshold:g}")


def transform_context(answer: AssertionContext) -> dict[str, Any]:
    """Return the `context` argument of an assertion's `transform` or `contextTransform`."""
    context = {"vars": answer.vars, "prompt": {"label": answer.prompt}}
    if answer.response.metadata:
        context["metadata"] = answer.response.metadata
    return context


def is_number(value: Any) -> bool:
    """Return whether the value is a finite number, and not a bool."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max

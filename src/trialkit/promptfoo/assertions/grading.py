"""Runs a test's assertions on one answer."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from trialkit.evals.grading import BadScore
from trialkit.promptfoo.assertions.check import Assertion, CannotCheck, Check, transform_context
from trialkit.promptfoo.assertions.registry import ASSERTION_TYPES
from trialkit.promptfoo.assertions.results import Result, WeightedResult, combine
from trialkit.promptfoo.assertions.values import Template, render_value, script_context
from trialkit.promptfoo.context import AssertionContext, LoadContext
from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.scripts.loading import Script
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.promptfoo.templates.plain import parse_plain_template
from trialkit.promptfoo.templates.rendering import TemplateError, render
from trialkit.scorers.reading import quote

_TYPES_THAT_COMPARE_WHOLE_TEXT = ("equals", "levenshtein")
_TYPES_THAT_NEED_EVERY_ITEM = ("contains-all", "icontains-all")


@dataclass(frozen=True, slots=True)
class AssertionSet:
    """The assertions of a test, or of an `assert-set` in one."""

    written: ConfigDict
    """The test, or the `assert-set`."""
    context: LoadContext
    members: list["Assertion | AssertionSet"]

    async def grade(self, answer: AssertionContext) -> Result:
        """Return the verdict. An assertion that can neither pass nor fail raises, and then there is no verdict."""
        parts = []
        for member in self.members:
            weight = member.written.get("weight", 1)
            if isinstance(member, AssertionSet):
                result = await member.grade(answer)
            else:
                result = await _run_assertion(member, answer)
                if weight == 0:
                    result = replace(result, passed=True)
            name = render(member.written.get("metric") or member.written["type"], answer.vars, self.context.env)
            parts.append(WeightedResult(result, weight, name))
        return combine(parts, self.written.get("threshold"))


async def _run_assertion(assertion: Assertion, answer: AssertionContext) -> Result:
    written = assertion.written
    try:
        output = answer.output
        if assertion.transform:
            output = await assertion.transform.apply(output, transform_context(answer))
        value = await _find_value(assertion, answer, output)
        outcome = ASSERTION_TYPES[assertion.type].run(Check(assertion, answer, output, value))
        result = outcome if isinstance(outcome, Result) else await outcome
    except (CannotCheck, ScriptError, TemplateError) as error:
        raise BadScore(f"{written.position}: {written['type']}: {error}") from None
    if result.passed:
        return result
    return replace(result, reason=f"{written['type']}: {result.reason}")


async def _find_value(assertion: Assertion, answer: AssertionContext, output: Any) -> Any:
    assertion_type = ASSERTION_TYPES[assertion.type]
    if not isinstance(assertion.value, Script):
        value = render_value(assertion.value, answer, assertion.context)
        _check_not_blank(assertion, value, answer)
    elif assertion_type.runs_code:
        return assertion.value
    else:
        value = await assertion.value.call(output, script_context(assertion.written, answer))
        if value is None or isinstance(value, bool) or (isinstance(value, dict) and "pass" in value):
            raise CannotCheck(f"the script must return the expected value, and it returned {quote(value)}")
    try:
        return assertion_type.read_value(value)
    except ValueError as error:
        raise CannotCheck(str(error)) from None


def _check_not_blank(assertion: Assertion, rendered: Any, answer: AssertionContext) -> None:
    """Every output contains an empty text, and meets an empty rubric or schema."""
    if assertion.type in _TYPES_THAT_COMPARE_WHOLE_TEXT:
        return
    written = assertion.value
    pairs = list(zip(written, rendered, strict=True)) if isinstance(written, list) else [(written, rendered)]
    checks_other_items = assertion.type in _TYPES_THAT_NEED_EVERY_ITEM and any(text != "" for _, text in pairs)
    for item, text in pairs:
        if not isinstance(item, Template) or text:
            continue
        if not checks_other_items or _prints_undefined_variable(item, answer):
            raise CannotCheck(f"{quote(item.text)} is empty in this test. Check the names of its variables")


def _prints_undefined_variable(template: Template, answer: AssertionContext) -> bool:
    """That may be a typo, unless the template allows for it with a tag or a filter."""
    plain = parse_plain_template(template.text)
    return plain is not None and any(name not in answer.vars for name in plain.names)

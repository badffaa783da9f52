"""Reads a test's assertions before the run, and notes all that is wrong with them."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from trialkit.errors import did_you_mean
from trialkit.promptfoo.assertions.asking import load_rubric_prompts
from trialkit.promptfoo.assertions.check import Assertion, is_number
from trialkit.promptfoo.assertions.grading import AssertionSet
from trialkit.promptfoo.assertions.judges import FACTUALITY_OPTIONS
from trialkit.promptfoo.assertions.registry import ASSERTION_TYPES
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.assertions.values import Template, is_constant, load_value
from trialkit.promptfoo.context import AssertionContext, LoadContext
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.problems import suggest_key
from trialkit.promptfoo.provider_protocol import EmbeddingProvider
from trialkit.promptfoo.providers.default_graders import choose_default_graders
from trialkit.promptfoo.providers.loading import load_grader
from trialkit.promptfoo.scripts.javascript import require_node
from trialkit.promptfoo.scripts.loading import Script, find_interpreter
from trialkit.promptfoo.templates.rendering import check_template
from trialkit.promptfoo.transforms import load_transform
from trialkit.values.jsonable import digest

_NOTES = {"description", "name", "label", "id", "metadata"}
"""Keys that people add to an assertion for their own use. promptfoo ignores them too."""
_SHARED_KEYS = {"type", "threshold", "weight", "metric", "config", *_NOTES}
_SET_KEYS = {"assert", *_SHARED_KEYS}
_ASSERTION_KEYS = {"value", "provider", "rubricPrompt", "transform", "contextTransform", "normalizeUnicode"}
_ASSERTION_KEYS |= _SHARED_KEYS
_MISPLACED_KEYS = {"schema": 'Put it under "value"', "assert": 'Use the type "assert-set"'}
"""promptfoo ignores these in an assertion, which then passes without the check that its author meant."""
_GRADING_OPTIONS = ("provider", "rubricPrompt", "factuality")
_ENVIRONMENT_VARIABLE = re.compile(r"\benv\.(\w+)")


@dataclass(frozen=True, slots=True)
class Checks:
    """A test's assertions, ready to run."""

    assertions: AssertionSet
    digest: str
    """Changes when an assertion does, or a file or a judge that one uses."""

    @property
    def is_empty(self) -> bool:
        return not self.assertions.members

    async def grade(self, answer: AssertionContext) -> Result:
        return await self.assertions.grade(answer)


def prepare(test: ConfigDict, context: LoadContext) -> Checks:
    """Load the assertions of a test that has been merged with `defaultTest`."""
    own_context = replace(context, files=set())
    assertions = _load_set(test, test, own_context)
    context.files.update(own_context.files)

    options = [test["options"].get(key) for key in _GRADING_OPTIONS]
    definition = stringify([test["assert"], test.get("threshold"), options])
    files = sorted(_digest_file(file, file.stat().st_mtime_ns) for file in own_context.files)
    values = stringify([assertion.get("value") for assertion in test["assert"] if isinstance(assertion, dict)])
    environment = [context.env.get(name) for name in _ENVIRONMENT_VARIABLE.findall(values)]
    return Checks(assertions, digest([definition, files, environment, _list_judges(assertions)]))


@lru_cache(1024)
def _digest_file(file: Path, version: int) -> str:
    """`version` only tells the cache that the file has changed."""
    return digest(file.read_bytes())


def _list_judges(assertions: AssertionSet) -> list[str]:
    """The default judge depends on which keys are set, so it can change while the config does not."""
    ids = []
    for member in assertions.members:
        if isinstance(member, AssertionSet):
            ids += _list_judges(member)
        elif member.judge:
            ids.append(member.judge.id)
    return ids


def _load_set(owner: ConfigDict, test: ConfigDict, context: LoadContext) -> AssertionSet:
    """`owner` is the test itself, or an `assert-set` in it."""
    _check_numbers(owner, context)
    members: list[Assertion | AssertionSet] = []
    for written in owner["assert"]:
        if not isinstance(written, ConfigDict) or not isinstance(written.get("type"), str):
            position = written.position if isinstance(written, ConfigDict) else owner.position_of("assert")
            context.problems.add(position, 'an assertion needs a "type", as in {type: contains, value: Paris}')
            continue

        _check_metric(written, context)
        if written["type"] != "assert-set":
            assertion = _load_assertion(written, test, context)
            if assertion:
                members.append(assertion)
        elif isinstance(written.get("assert"), list) and written["assert"]:
            _check_keys(written, _SET_KEYS, "an assert-set", context)
            members.append(_load_set(written, test, context))
        else:
            context.problems.add(written.position, 'an assert-set needs a list of assertions under "assert"')
    return AssertionSet(owner, context, members)


def _load_assertion(written: ConfigDict, test: ConfigDict, context: LoadContext) -> Assertion | None:
    name = written["type"].removeprefix("not-")
    if name not in ASSERTION_TYPES:
        advice = did_you_mean(name, ASSERTION_TYPES).strip()
        context.problems.unsupported(written.position_of("type"), f'the assertion type "{written["type"]}"', advice)
        return None
    _check_keys(written, _ASSERTION_KEYS, "an assertion", context)
    _check_numbers(written, context)
    _check_requirements(written, name, test, context)

    assertion = Assertion(
        written,
        context,
        type=name,
        negated=name != written["type"],
        value=_load_checked_value(written, name, context),
        transform=load_transform(written.get("transform"), written.position_of("transform"), context),
        context_transform=load_transform(
            written.get("contextTransform"), written.position_of("contextTransform"), context
        ),
        interpreter=find_interpreter(written.position, context) if name == "python" else "",
    )
    return _add_graders(assertion, test["options"], context)


def _check_keys(written: ConfigDict, known: set[str], owner: str, context: LoadContext) -> None:
    """Refuse a key that is a misspelt or misplaced part of the check, and warn of other unknown keys."""
    for key in written.keys() - known:
        if advice := _MISPLACED_KEYS.get(key) or suggest_key(key, known - _NOTES):
            context.problems.unsupported(written.position_of(key), f'"{key}" in {owner}', advice)
        else:
            context.problems.warn_of_ignored_key(written, key, (), owner)


def _load_checked_value(written: ConfigDict, name: str, context: LoadContext) -> Any:
    assertion_type = ASSERTION_TYPES[name]
    position = written.position_of("value")
    value = load_value(written.get("value"), position, context)
    if value is None and written.get("value") is not None:
        return None  # Its file could not be read, which has been noted.

    if name == "javascript" and not isinstance(value, Script):
        require_node(position, context)
    if assertion_type.runs_code and isinstance(value, Template) and "_conversation" in value.text:
        message = "this would run a model's output as code. Read `context.vars` in the code, without a template"
        context.problems.add(position, message)
    if is_constant(value):
        try:
            assertion_type.read_value(value)
        except ValueError as error:
            reason = error if "value" in written else 'it needs a "value"'
            context.problems.add(position, f"{written['type']}: {reason}")
    return value


def _add_graders(assertion: Assertion, options: ConfigDict, context: LoadContext) -> Assertion:
    """An assertion's own `provider` and `rubricPrompt` override those in the test's options."""
    assertion_type = ASSERTION_TYPES[assertion.type]
    written = assertion.written
    source = written if written.get("provider") or not options.get("provider") else options
    provider = source.get("provider")
    position = source.position_of("provider")

    if assertion_type.needs_embeddings:
        embedder = load_grader(provider, position, context, "embedding")
        if isinstance(embedder, EmbeddingProvider):
            assertion = replace(assertion, embedder=embedder)
        elif embedder is not None:
            context.problems.add(position, f'{written["type"]} needs embeddings, and "{embedder.id}" makes none')

    if assertion_type.judge_steps:
        source = written if written.get("rubricPrompt") else options
        rubric_prompt = source.get("rubricPrompt")
        if assertion_type.step_names:  # Any other form is meant for the test's other assertions.
            by_step = rubric_prompt if isinstance(rubric_prompt, dict) else {}
            rubric_prompt = [by_step.get(name, "") for name in assertion_type.step_names]
        prompts = load_rubric_prompts(
            rubric_prompt, assertion_type.judge_steps, source.position_of("rubricPrompt"), context
        )
        judge = load_grader(provider, position, context)
        assertion = replace(assertion, judge=judge, rubric_prompts=prompts)
        # promptfoo turns on JSON mode only for the judge that it chose itself.
        if assertion.type == "llm-rubric" and not provider:
            assertion = replace(assertion, judge_options=choose_default_graders(context.env).rubric_options)
    return assertion


def _check_requirements(written: ConfigDict, name: str, test: ConfigDict, context: LoadContext) -> None:
    """Note the keys that this type of assertion cannot do without."""
    only_reports_cost = written["type"] == "cost" and written.get("metric") and written.get("weight") == 0
    has_rubric_prompt = written.get("rubricPrompt") or test["options"].get("rubricPrompt")
    if name in ("latency", "cost") and "threshold" not in written and not only_reports_cost:
        context.problems.add(written.position, f'{written["type"]}: it needs a "threshold"')
    if name == "equals" and "value" not in written:
        context.problems.add(written.position, f'{written["type"]}: it needs a "value"')
    if name == "llm-rubric" and not written.get("value") and not has_rubric_prompt:
        context.problems.add(written.position, f'{written["type"]}: it needs a rubric as its "value"')

    if written.get("normalizeUnicode", False) not in (True, False, "NFC", "NFD", "NFKC", "NFKD"):
        message = "normalizeUnicode must be true, false, NFC, NFD, NFKC or NFKD"
        context.problems.add(written.position_of("normalizeUnicode"), message)
    if name.endswith("factuality") and test["options"].get("factuality") is not None:
        _check_factuality_scores(test["options"], context)


def _check_factuality_scores(options: ConfigDict, context: LoadContext) -> None:
    scores = options["factuality"]
    if isinstance(scores, ConfigDict) and all(is_number(score) for score in scores.values()):
        context.problems.check_keys(scores, FACTUALITY_OPTIONS.values(), "the factuality option")
    else:
        context.problems.add(options.position_of("factuality"), "factuality must map categories to numbers")


def _check_numbers(written: ConfigDict, context: LoadContext) -> None:
    for key in ("threshold", "weight"):
        if key in written and not is_number(written[key]):
            context.problems.add(written.position_of(key), f'"{key}" must be a number, not {stringify(written[key])}')


def _check_metric(written: ConfigDict, context: LoadContext) -> None:
    metric = written.get("metric", "")
    if not isinstance(metric, str):
        context.problems.add(written.position_of("metric"), '"metric" must be text')
    elif metric:
        check_template(metric, written.position_of("metric"), context.problems)

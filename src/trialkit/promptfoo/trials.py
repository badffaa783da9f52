"""The function and the scorers of a config's eval."""

from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from trialkit.errors import Skip, UsageError
from trialkit.evals.grading import BadScore, DecidedScore
from trialkit.evals.trial_view import TrialView
from trialkit.promptfoo.answering import Answer, Answerer
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.context import AssertionContext
from trialkit.promptfoo.prompts.variables import has_scripts, load_variables, substitute
from trialkit.promptfoo.provider_protocol import ProviderResponse
from trialkit.promptfoo.secrets import mask_in_this_run
from trialkit.promptfoo.suite import Suite
from trialkit.promptfoo.templates.rendering import has_tags
from trialkit.promptfoo.testcases.prepared import PreparedTest
from trialkit.records.cases import Case, Variant
from trialkit.records.scores import Score
from trialkit.tracing.checks import metric, skip
from trialkit.tracing.outputs import record
from trialkit.tracing.state import current_step
from trialkit.values.json_data import Json

_RESERVED_NAMES = ("pass", "score", "pass_rate", "assertions")


class SuiteTrials:
    """Runs and scores the trials of one config. Scorers read only what a trial stores, so a rescore gives the same."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._metrics = _list_metrics(suite)
        self._answerers: dict[tuple[str, str, int], Answerer] = {}
        self._results: WeakKeyDictionary[TrialView, Result] = WeakKeyDictionary()
        """What the first scorer found, for the second to report."""

    async def run(self, trial: TrialView) -> Any:
        """Return the provider's answer to the trial's test."""
        await mask_in_this_run(self._suite.context.secrets)  # With `--base`, the run knows only head's.
        try:
            test = self._suite.find_test(_current_case(), with_checks=False)
        except UsageError as error:
            # Only base can lack a test's files. An error there would count as a case that head has fixed.
            return skip(f"this version of the config cannot run the case: {error}")
        answerer = self._find_answerer(trial)
        if not answerer.applies_to(test):
            skip("the test is for other providers or prompts")
        answer = await answerer.answer(test)
        self._record(answer, test)
        return answer.output

    async def check_assertions(self, output: Any, trial: TrialView) -> Score:
        """Whether the test's assertions pass, or reach its threshold."""
        recorded = trial.outputs
        try:
            if "response" in recorded:
                test = self._suite.find_test(_current_case(), with_checks=True)
            else:
                test = self._suite.find_imported_test(_current_case())
        except UsageError as error:
            raise BadScore(f"this version of the config cannot score the case: {error}") from None
        if test.checks.is_empty:
            return Score(True, "the test has no assertions")
        result = await test.checks.grade(await self._recall(output, recorded, trial.variant, test))
        self._results[trial] = result
        return Score(result.passed, result.reason)

    async def report_scores(self, output: Any, trial: TrialView) -> Any:
        """The weighted score of the test's assertions, and the score of each metric or type of assertion."""
        result = self._results.pop(trial, None)
        if result is None:
            return skip("no assertion gave a result")
        scores: Json = {"score": _report_score("score", result.score, result.passed, "")}
        for name, value in result.named_scores.items():
            score_name = _name_score(name)
            scores[score_name] = _report_score(score_name, value, result.verdict_for(name), result.reason_for(name))
        # A score that is merely absent would leave a threshold on it with no verdict.
        for name in self._metrics:
            scores.setdefault(name, Skip("the test has no assertion with this metric"))
        return scores

    def _find_answerer(self, trial: TrialView) -> Answerer:
        variant = trial.variant
        key = (variant["provider"], variant["prompt"], trial.repeat)
        if key not in self._answerers:
            target = self._suite.targets[variant["provider"]]
            prompt = self._suite.prompts[variant["prompt"]]
            self._answerers[key] = Answerer(self._suite, target, prompt, trial.repeat)
        return self._answerers[key]

    def _record(self, answer: Answer, test: PreparedTest) -> None:
        record("prompt", answer.prompt)
        details = msgspec.to_builtins(answer.response)
        if answer.response.output is answer.output:
            del details["output"]
        # A scorer reads other variables from the config, but could not work these out again.
        if self._suite.uses_earlier_answers or has_scripts(test.definition["vars"]):
            details["vars"] = answer.variables
        record("response", details, hide="always")

    async def _recall(self, output: Any, recorded: Json, variant: Variant, test: PreparedTest) -> AssertionContext:
        """An imported trial has recorded nothing, so its latency and its cost are unknown."""
        details = {"output": output} | recorded.get("response", {"cached": True})
        variables = details.pop("vars", None)
        if variables is None:
            loaded = await load_variables(test.definition["vars"], "", {}, self._suite.context)
            variables, _ = substitute(loaded, from_models=())

        targets = self._suite.targets
        target = targets.get(variant.get("provider", "")) or next(iter(targets.values()))
        response = msgspec.convert(details, ProviderResponse)
        return AssertionContext(
            output, recorded.get("prompt", ""), variables, test.definition, target.provider, response
        )


def _current_case() -> Case:
    step = current_step()
    assert step
    return step.trial_state.job.case


def _report_score(name: str, value: float, passed: bool | None, reason: str) -> Score | DecidedScore:
    """The verdict is the assertions' own, since a high score may still be under their threshold."""
    if not 0 <= value <= 1:  # A script may return any number, and a score runs from 0 to 1.
        metric(f"{name} (raw)", value)
        reason = f"the value was {value:g}. {reason}".strip()
        value = min(max(value, 0), 1)
    if passed is None:
        return Score(float(value), reason)
    return DecidedScore(float(value), passed, reason)


def _list_metrics(suite: Suite) -> list[str]:
    """Return the names of the scores that assertions declare with `metric`, except those that are templates."""
    assertions = (assertion for test in suite.tests for assertion in test.list_assertions())
    metrics = dict.fromkeys(assertion.get("metric") for assertion in assertions)
    return [_name_score(name) for name in metrics if name and not has_tags(name)]


def _name_score(metric_name: str) -> str:
    return f"named {metric_name}" if metric_name in _RESERVED_NAMES else metric_name

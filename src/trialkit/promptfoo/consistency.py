"""Checks that the providers, prompts and tests of a config fit together."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from trialkit.errors import did_you_mean, quote_names
from trialkit.promptfoo.assertions.check import Assertion
from trialkit.promptfoo.assertions.grading import AssertionSet
from trialkit.promptfoo.positions import ConfigDict, Position, list_items
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.prompts.loading import Prompt
from trialkit.promptfoo.prompts.rendering import list_variables
from trialkit.promptfoo.prompts.variables import CONVERSATION_VARIABLE
from trialkit.promptfoo.providers.loading import Target
from trialkit.promptfoo.providers.model_provider import ModelProvider
from trialkit.promptfoo.selection import allows_prompt, applies_to, is_selected, list_names
from trialkit.promptfoo.testcases.prepared import PreparedTest, find_outputs_run_as_code
from trialkit.values.text import pluralize


@dataclass(frozen=True)
class ConsistencyChecker:
    """Adds what it finds to `problems`."""

    config: ConfigDict
    targets: dict[str, Target]
    prompts: dict[str, Prompt]
    tests: list[PreparedTest]
    stored_names: set[str]
    """The variables that `storeOutputAs` defines."""
    problems: Problems

    def check(self) -> None:
        if not self.problems.count:  # Otherwise a provider or a prompt that is selected may be missing.
            self._check_selectors()
        self._check_stored_outputs()
        self._warn_of_tests_without_assertions()
        self._warn_of_tests_that_decide_nothing()
        self._warn_of_undefined_variables()
        for test in self.tests:
            self._warn_of_unused_options(test.provider_options, "a test's options")
        for prompt in self.prompts.values():
            self._warn_of_unused_options(prompt.config, "a prompt's config")

    def _check_selectors(self) -> None:
        """A misspelt name in a test's `providers` or `prompts` would quietly keep the test from running."""
        provider_names = [name for target in self.targets.values() for name in list_names(target)]
        prompt_names = [name for prompt in self.prompts.values() for name in list_names(prompt)]
        selections = [(target.written, "prompts") for target in self.targets.values()]
        selections += [(test.definition, key) for test in self.tests for key in ("providers", "prompts")]
        for owner, key in selections:
            names = provider_names if key == "providers" else prompt_names
            for selector, position in list_items(owner.get(key), owner.position):
                if not is_selected(names, [selector]):
                    known = quote_names(self.targets if key == "providers" else self.prompts)
                    self.problems.add(position, f'"{selector}" matches none of the {key}, which are {known}')

    def _check_stored_outputs(self) -> None:
        if not self.stored_names:
            return
        message = "this would run a model's output as code. Read `context.vars` in the code, without a template"
        for test in self.tests:
            for assertion in find_outputs_run_as_code(test, self.stored_names):
                self.problems.add(assertion.position_of("value"), message)

    def _warn_of_tests_without_assertions(self) -> None:
        unchecked = [test for test in self.tests if test.checks.is_empty]
        if len(unchecked) == len(self.tests):
            message = 'no test has an "assert", so the answers are not scored'
            self.problems.warn(self.config.position_of("tests"), message)
        elif unchecked:
            count = pluralize(len(unchecked), "test")
            self.problems.warn(unchecked[0].definition.position, f"any answer passes the {count} with no assertions")

    def _warn_of_tests_that_decide_nothing(self) -> None:
        """Warn of the tests that have assertions, and yet cannot fail or never run."""
        pairs = [pair for pair in product(self.targets.values(), self.prompts.values()) if allows_prompt(*pair)]
        for test in self.tests:
            position = test.definition.position
            if not test.checks.is_empty and not _can_fail(test.checks.assertions):
                self.problems.warn(position, "any answer passes this test, since its weights or its threshold are 0")
            if not any(applies_to(test, target, prompt) for target, prompt in pairs):
                self.problems.warn(position, 'this test never runs, since its "providers" and "prompts" select nothing')

    def _warn_of_undefined_variables(self) -> None:
        defined = {name for test in self.tests for name in test.definition["vars"]} | self.stored_names
        first_positions: dict[str, Position] = {}
        for template, position in self._list_templates():
            if "{%" not in template:  # A tag may define a variable, or test for one.
                for name in list_variables(template) - defined - {CONVERSATION_VARIABLE}:
                    first_positions.setdefault(name, position)
        for name, position in first_positions.items():
            message = f'no test has the variable "{name}", so it is left empty.{did_you_mean(name, defined)}'
            self.problems.warn(position, message)

    def _list_templates(self) -> Iterator[tuple[str, Position]]:
        if "prompts" in self.config:  # Otherwise the provider may build its request from other variables.
            for prompt in self.prompts.values():
                if prompt.function is None:
                    yield prompt.template, prompt.position
        for test in self.tests:
            for assertion in test.list_assertions():
                for value, position in list_items(assertion.get("value"), assertion.position_of("value")):
                    if isinstance(value, str) and "{{" in value:
                        yield value, position

    def _warn_of_unused_options(self, options: ConfigDict, owner: str) -> None:
        if not options:
            return
        providers = [target.provider for target in self.targets.values()]
        models = [provider for provider in providers if isinstance(provider, ModelProvider)]
        if len(models) < len(providers) and any(provider.id != "echo" for provider in providers):
            return  # A script may read any option.
        known = {option for model in models for option in model.options} | {"transform", "provider"}
        for key in options.keys() - known:
            self.problems.warn_of_ignored_key(options, key, known, owner)


def _can_fail(member: Assertion | AssertionSet) -> bool:
    if isinstance(member, Assertion):
        return bool(member.written.get("weight") != 0)
    threshold = member.written.get("threshold")
    return any(map(_can_fail, member.members)) if threshold is None else bool(threshold != 0)

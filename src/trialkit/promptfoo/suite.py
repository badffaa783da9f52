"""A whole config, read and checked: its providers, prompts and tests."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from trialkit.errors import did_you_mean, quote_names
from trialkit.masking.secrets import Secrets
from trialkit.promptfoo.config_file import read_config, read_run_options
from trialkit.promptfoo.environment import is_switched_on, render_env_in
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.positions import ConfigDict, Position, list_items
from trialkit.promptfoo.prompts.loading import Prompt, load_prompts
from trialkit.promptfoo.prompts.rendering import list_variables
from trialkit.promptfoo.providers.loading import Target, load_targets
from trialkit.promptfoo.providers.model_provider import ModelProvider
from trialkit.promptfoo.testcases.merging import read_scenarios
from trialkit.promptfoo.testcases.prepared import (
    CasePreparer,
    PreparedTest,
    find_outputs_run_as_code,
    load_call_options,
)
from trialkit.promptfoo.testcases.reading import read_default_test, read_tests
from trialkit.records.cases import Case
from trialkit.values.text import pluralize

T = TypeVar("T")

CONVERSATION_VARIABLE = "_conversation"


class Suite:
    """Reading one raises LoadError with all of its problems."""

    def __init__(self, file: Path) -> None:
        self.config, self.context = read_config(file)
        self.options = read_run_options(self.config, self.context)
        targets = self._load_targets()
        prompts = self._load_prompts()
        self.defaults = self._load_defaults()
        self._preparer = CasePreparer(self.defaults, self.context)
        self.tests = [test for written in self._read_tests() for test in self._preparer.expand(written)]
        self._indexes = {test.case.id: index for index, test in enumerate(self.tests)}
        self._storing_tests = [test for test in self.tests if "storeOutputAs" in test.options]

        self.secrets = Secrets(self.context.env)
        for secret in self.context.secrets:
            self.secrets.add(secret)
        self.targets = self._name_apart((target.provider.label or target.provider.id, target) for target in targets)
        """By their labels on the axis "provider"."""
        self.prompts = self._name_apart((prompt.name, prompt) for prompt in prompts)
        """By their labels on the axis "prompt"."""
        self.stored_names = {test.options["storeOutputAs"] for test in self._storing_tests}

        if not self.context.problems.count:  # Otherwise a provider or a prompt that is selected may be missing.
            self._check_selectors()
        self._check_tests()
        self.context.problems.raise_if_any(self.secrets.mask)

    def find_test(self, case: Case) -> PreparedTest:
        index = self._indexes.get(case.id)
        if index is None or self.tests[index].case.digest != case.digest:
            return self._preparer.restore(case)
        return self.tests[index]

    def uses_conversation(self, prompt: Prompt, test: PreparedTest) -> bool:
        if test.options.get("disableConversationVar"):
            return False
        texts = (test.options.get("prefix", ""), prompt.template, test.options.get("suffix", ""))
        if not any(CONVERSATION_VARIABLE in text for text in texts):
            return False
        return not is_switched_on(self.context, "PROMPTFOO_DISABLE_CONVERSATION_VAR")

    @cached_property
    def uses_earlier_answers(self) -> bool:
        """Whether a test can depend on the answers to those before it."""
        pairs = ((prompt, test) for prompt in self.prompts.values() for test in self.tests)
        return bool(self.stored_names) or any(self.uses_conversation(prompt, test) for prompt, test in pairs)

    def list_earlier_turns(self, test: PreparedTest) -> list[PreparedTest]:
        """Return the tests that come before this one in its conversation."""
        return self._keep_earlier(self._conversations.get(_conversation_of(test), []), test)

    def list_earlier_stores(self, test: PreparedTest) -> list[PreparedTest]:
        """Return the tests before this one that store their output as a variable."""
        return self._keep_earlier(self._storing_tests, test)

    def _keep_earlier(self, tests: list[PreparedTest], test: PreparedTest) -> list[PreparedTest]:
        """A case that this config lacks comes after all of its tests."""
        end = self._indexes.get(test.case.id, len(self.tests))
        return [other for other in tests if self._indexes[other.case.id] < end]

    @cached_property
    def _conversations(self) -> dict[str, list[PreparedTest]]:
        conversations = defaultdict(list)
        for test in self.tests:
            conversations[_conversation_of(test)].append(test)
        return conversations

    def _load_targets(self) -> list[Target]:
        key = "targets" if "targets" in self.config else "providers"
        if not self.config.get(key):
            self.context.problems.add(self.config.position_of(key), 'the config needs "providers", such as [echo]')
        targets = load_targets(self.config.get(key), self.config.position_of(key), self.context)
        providers = [target.provider for target in targets]
        self.context.providers.update({provider.label: provider for provider in providers if provider.label})
        self.context.providers.update({provider.id: provider for provider in providers})
        return targets

    def _load_prompts(self) -> list[Prompt]:
        position = self.config.position_of("prompts")
        written = render_env_in(self.config.get("prompts"), position, self.context)
        prompts = load_prompts(written, position, self.context)
        return [replace(prompt, config=load_call_options(prompt.config, self.context)) for prompt in prompts]

    def _load_defaults(self) -> ConfigDict:
        position = self.config.position_of("defaultTest")
        defaults = read_default_test(self.config.get("defaultTest"), position, self.context)
        defaults.pop("description", None)
        if "metadata" in self.config:
            defaults.setdefault("metadata", self.config["metadata"])
        command_line = self.config.get("commandLineOptions", {})
        if command_line.get("grader"):
            defaults["options"] = ConfigDict(position, defaults.get("options"))
            defaults["options"].put("provider", command_line["grader"], command_line.position_of("grader"))
        rendered: ConfigDict = render_env_in(defaults, position, self.context)
        return rendered

    def _read_tests(self) -> list[ConfigDict]:
        """With no tests, each prompt is sent once, and `defaultTest` checks the answer."""
        config = self.config
        tests = read_tests(config.get("tests"), config.position_of("tests"), self.context)
        tests += read_scenarios(config.get("scenarios"), config.position_of("scenarios"), self.context)
        return tests or [ConfigDict(config.position)]

    def _name_apart(self, named: Iterable[tuple[str, T]]) -> dict[str, T]:
        """Two providers may differ in nothing but their options, so a repeated name gets a suffix."""
        by_name: dict[str, T] = {}
        counts: Counter[str] = Counter()
        for written_name, item in named:
            first_choice = name = self.secrets.mask(written_name)
            while name in by_name:
                counts[first_choice] += 1
                name = f"{first_choice}-{counts[first_choice] + 1}"
            by_name[name] = item
        return by_name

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
                    self.context.problems.add(position, f'"{selector}" matches none of the {key}, which are {known}')

    def _check_tests(self) -> None:
        problems = self.context.problems
        unchecked = [test for test in self.tests if test.checks.is_empty]
        if len(unchecked) == len(self.tests):
            problems.warn(self.config.position_of("tests"), 'no test has an "assert", so the answers are not scored')
        elif unchecked:
            count = pluralize(len(unchecked), "test")
            problems.warn(unchecked[0].definition.position, f"any answer passes the {count} with no assertions")

        for test in self.tests:
            self._warn_of_unused_options(test.provider_options, "a test's options")
            for assertion in find_outputs_run_as_code(test, self.stored_names) if self.stored_names else ():
                message = "this would run a model's output as code. Read `context.vars` in the code, without a template"
                problems.add(assertion.position_of("value"), message)

        defined = {name for test in self.tests for name in test.definition["vars"]} | self.stored_names
        for prompt in self.prompts.values():
            self._warn_of_unused_options(prompt.config, "a prompt's config")
            if prompt.function is None and "{%" not in prompt.template:
                self._warn_of_undefined(list_variables(prompt.template), defined, prompt.position)

    def _warn_of_unused_options(self, options: ConfigDict, owner: str) -> None:
        if not options:
            return
        providers = [target.provider for target in self.targets.values()]
        models = [provider for provider in providers if isinstance(provider, ModelProvider)]
        if len(models) < len(providers) and any(provider.id != "echo" for provider in providers):
            return  # A script may read any option.
        known = {option for model in models for option in model.options} | {"transform", "provider"}
        for key in options.keys() - known:
            self.context.problems.warn_of_ignored_key(options, key, known, owner)

    def _warn_of_undefined(self, used: set[str], defined: set[str], position: Position) -> None:
        if "prompts" not in self.config:
            return  # The provider may build its request from other variables.
        for name in used - defined - {CONVERSATION_VARIABLE}:
            message = f'no test has the variable "{name}", so it is left empty.{did_you_mean(name, defined)}'
            self.context.problems.warn(position, message)


def _conversation_of(test: PreparedTest) -> str:
    return stringify(test.definition["metadata"].get("conversationId"))


def list_names(item: Target | Prompt) -> list[str]:
    """Return the names by which a list of `providers` or `prompts` can select something."""
    if isinstance(item, Prompt):
        return [item.label, item.id, item.name]
    return [item.provider.label, item.provider.id]


def is_selected(names: list[str], selectors: list[Any] | None) -> bool:
    """A selector is a whole name, the part before a colon, or the start of a name followed by "*". None selects all."""
    if selectors is None:
        return True
    for selector in map(str, selectors):
        prefix = selector.removesuffix("*") if selector.endswith("*") else f"{selector}:"
        if any(name == selector or name.startswith(prefix) for name in names if name):
            return True
    return False

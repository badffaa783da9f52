"""A whole config, read and checked: its providers, prompts and tests."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from trialkit.errors import LoadError
from trialkit.masking.secrets import Secrets
from trialkit.promptfoo.config_file import read_config, read_run_options
from trialkit.promptfoo.consistency import ConsistencyChecker
from trialkit.promptfoo.environment import is_switched_on, render_env_in
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.prompts.loading import Prompt, load_prompts
from trialkit.promptfoo.prompts.variables import CONVERSATION_VARIABLE
from trialkit.promptfoo.providers.loading import Target, load_targets
from trialkit.promptfoo.secrets import list_credential_variables
from trialkit.promptfoo.testcases.merging import read_scenarios
from trialkit.promptfoo.testcases.prepared import (
    TEST_FIELD,
    CasePreparer,
    PreparedTest,
    load_call_options,
)
from trialkit.promptfoo.testcases.reading import read_default_test, read_tests
from trialkit.records.cases import Case

T = TypeVar("T")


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

        self._find_credentials_in_tests(targets)
        self.secrets = Secrets(self.context.env)
        for secret in self.context.secrets:
            self.secrets.add(secret)
        self.targets = self._name_apart((target.provider.label or target.provider.id, target) for target in targets)
        """By their labels on the axis "provider"."""
        self.prompts = self._name_apart((prompt.name, prompt) for prompt in prompts)
        """By their labels on the axis "prompt"."""
        self.stored_names = {test.options["storeOutputAs"] for test in self._storing_tests}

        problems = self.context.problems
        ConsistencyChecker(self.config, self.targets, self.prompts, self.tests, self.stored_names, problems).check()
        problems.raise_if_any(self.secrets.mask)

    def find_test(self, case: Case, with_checks: bool) -> PreparedTest:
        """Raises LoadError if the case is from another version of the config, and this one cannot run it."""
        index = self._indexes.get(case.id)
        if index is None or self.tests[index].case.digest != case.digest:
            return self._preparer.restore(case, with_checks)
        return self.tests[index]

    def find_imported_test(self, case: Case) -> PreparedTest:
        """Return the test for a case that another program ran, which does not hold its assertions. Raises LoadError."""
        if case.id in self._indexes:
            return self.tests[self._indexes[case.id]]
        if self._has_assertions_in_tests:  # `defaultTest` alone would check too little.
            raise LoadError(f'no test has the id "{case.id}", so its assertions are not known')
        return self._preparer.restore(case, with_checks=True)

    @cached_property
    def _has_assertions_in_tests(self) -> bool:
        return any(test.case.fields[TEST_FIELD].get("assert") for test in self.tests)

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

    def _find_credentials_in_tests(self, targets: list[Target]) -> None:
        """Cases are stored before any request shows that one of their variables is a key."""
        shared_names = [name for target in targets for name in list_credential_variables(target.provider.config)]
        for test in self.tests:
            names = list_credential_variables(test.target.provider.config) if test.target else shared_names
            values = [test.definition["vars"].get(name) for name in names]
            self.context.secrets.update(value for value in values if isinstance(value, str))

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


def _conversation_of(test: PreparedTest) -> str:
    return stringify(test.definition["metadata"].get("conversationId"))

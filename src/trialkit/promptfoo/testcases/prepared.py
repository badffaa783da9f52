"""A test that is ready to run, and the case that stands for it in a run."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trialkit.promptfoo.assertions.loading import Checks, prepare
from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import normalize_reference
from trialkit.promptfoo.environment import render_env_in
from trialkit.promptfoo.positions import ConfigDict, list_items, map_strings, place_at
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.prompts.variables import check_variables
from trialkit.promptfoo.providers.definition import UNSUPPORTED_OPTIONS, load_option_files
from trialkit.promptfoo.providers.loading import Target, load_targets
from trialkit.promptfoo.secrets import find_secret_variables, find_secrets
from trialkit.promptfoo.templates.rendering import check_template
from trialkit.promptfoo.testcases.expansion import expand_variables
from trialkit.promptfoo.testcases.identity import CaseNamer, as_exported, list_fields
from trialkit.promptfoo.testcases.merging import merge_tests
from trialkit.promptfoo.transforms import Transform, load_transform
from trialkit.records.cases import Case
from trialkit.values.json_data import Json
from trialkit.values.jsonable import copy_jsonable, digest, to_jsonable

TEST_FIELD = "_test"
"""The field of a case that holds the rest of its test, such as the assertions. Under "vars" it lists only names."""

_GRADING_OPTIONS = ("provider", "rubricPrompt", "factuality", "disableDefaultAsserts")
_OPTION_TYPES: dict[str, tuple[type, ...]] = dict.fromkeys(["prefix", "suffix", "storeOutputAs"], (str,))
_OWN_OPTIONS = {
    *_GRADING_OPTIONS,
    *_OPTION_TYPES,
    *("transform", "postprocess", "transformVars", "disableVarExpansion", "disableConversationVar", "runSerially"),
}
"""A test's other options override those of the provider."""


@dataclass(frozen=True, slots=True)
class PreparedTest:
    """One test, with one value for each variable."""

    case: Case
    definition: ConfigDict
    """The test, merged with `defaultTest`."""
    checks: Checks
    transform: Transform | None
    target: Target | None
    """The provider that this test uses in place of the config's."""
    provider_options: ConfigDict

    @property
    def options(self) -> ConfigDict:
        options: ConfigDict = self.definition["options"]
        return options

    def list_assertions(self) -> list[ConfigDict]:
        """Return its assertions as they are written, with those inside each `assert-set`."""
        assertions = [assertion for assertion in self.definition["assert"] if isinstance(assertion, ConfigDict)]
        for assertion in assertions:  # The list grows during the loop.
            members = list_items(assertion.get("assert"), assertion.position)
            assertions += [member for member, _ in members if isinstance(member, ConfigDict)]
        return assertions


class CasePreparer:
    """Prepares the tests of one config."""

    def __init__(self, defaults: ConfigDict, context: LoadContext) -> None:
        self._defaults = defaults
        self._context = context
        self._namer = CaseNamer()
        self._taken_ids: set[str] = set()
        self._copy_counts: Counter[str] = Counter()
        self._default_checks: Checks | None = None

    def expand(self, written: ConfigDict) -> Iterator[PreparedTest]:
        """Yield a test once for each combination of its variables."""
        written = render_env_in(written, written.position, self._context)
        merged = self._apply_defaults(written)
        merged["vars"] = self._normalize_paths(merged["vars"])
        for variables in expand_variables(merged, self._context):
            definition = ConfigDict(merged.position, merged)
            definition["vars"] = variables
            case = self._make_case(written, definition)
            yield self._prepare(case, definition, self._load_checks(written, definition))

    def restore(self, case: Case, with_checks: bool) -> PreparedTest:
        """Return the test of a case that this config lacks. It has this config's `defaultTest`.

        With `--base`, that is a test which head added or edited. In a rescore, it is one that has since been removed.
        Without `with_checks`, it has no assertions, so the files that only they use need not exist.
        """
        fields = copy_jsonable(case.fields)
        written = fields.pop(TEST_FIELD, {})
        written["vars"] = {name: fields[name] for name in written.get("vars", fields)}
        definition = self._apply_defaults(place_at(written, self._defaults.position))
        context = replace(self._context, problems=Problems())
        checked = definition if with_checks else ConfigDict(definition.position, definition | {"assert": []})
        preparer = CasePreparer(self._defaults, context)
        test = preparer._prepare(case, definition, preparer._load_assertions(checked))
        context.problems.raise_if_any()
        return test

    def _apply_defaults(self, written: ConfigDict) -> ConfigDict:
        merged = merge_tests(self._defaults, written)
        options = merged["options"]
        if "provider" in self._defaults and not options.get("provider"):  # It is also the default judge.
            options.put("provider", self._defaults["provider"], self._defaults.position_of("provider"))
        return merged

    def _load_checks(self, written: ConfigDict, definition: ConfigDict) -> Checks:
        """The tests that leave the grading to `defaultTest` share one copy of its assertions."""
        if written.get("assert") or written.get("options") or "threshold" in written:
            return self._load_assertions(definition)
        if self._default_checks is None:
            self._default_checks = self._load_assertions(definition)
        return self._default_checks

    def _load_assertions(self, definition: ConfigDict) -> Checks:
        self._context.secrets.update(find_secret_variables(definition["assert"]))
        return prepare(definition, self._context)

    def _prepare(self, case: Case, definition: ConfigDict, checks: Checks) -> PreparedTest:
        context = self._context
        options = definition["options"]
        context.problems.drop_wrong_types(options, _OPTION_TYPES)
        for key in ("prefix", "suffix"):
            check_template(options.get(key, ""), options.position_of(key), context.problems)
        check_variables(definition["vars"], context)
        context.secrets.update(find_secret_variables([definition["vars"], definition["metadata"]]))

        transform_key = "transform" if options.get("transform") else "postprocess"
        targets = load_targets(definition.get("provider"), definition.position_of("provider"), context)
        return PreparedTest(
            case,
            definition,
            checks=checks,
            transform=load_transform(options.get(transform_key), options.position_of(transform_key), context),
            target=targets[0] if targets else None,
            provider_options=self._load_provider_options(options),
        )

    def _load_provider_options(self, options: ConfigDict) -> ConfigDict:
        provider_options = ConfigDict(options.position)
        for key, value in options.items():
            if key == "repeat":
                advice = 'Put it under "evaluateOptions", for every test'
                self._context.problems.unsupported(options.position_of(key), '"repeat" for one test', advice)
            elif key not in _OWN_OPTIONS:
                provider_options.put(key, value, options.position_of(key))
        return load_call_options(provider_options, self._context)

    def _make_case(self, written: ConfigDict, definition: ConfigDict) -> Case:
        """The case holds all that the test adds to `defaultTest`, so that another version of the config can run it.

        Its digest leaves out the assertions, which count as the eval's scorers, and what comes from `defaultTest`.
        """
        inherited = self._normalize_paths(self._defaults.get("vars", {}))
        own_variables = {}
        for name, value in definition["vars"].items():
            if name in written.get("vars", {}) or name not in inherited or inherited[name] != value:
                own_variables[name] = value
        rest = {key: value for key, value in written.items() if key != "description" and value != {}}
        rest["vars"] = list(own_variables)
        fields = list_fields(definition) | own_variables | {TEST_FIELD: rest}

        content = [own_variables, describe_request(written)]
        return Case(self._choose_id(definition), digest(content), to_jsonable(fields))

    def _normalize_paths(self, variables: Json) -> Any:
        """A case's id must not depend on how the path of a file was spelt."""
        return map_strings(variables, lambda text, _: normalize_reference(text, self._context.folder))

    def _choose_id(self, definition: ConfigDict) -> str:
        """The importer takes identical tests for repeats of one case. Here each is a case, and needs an id."""
        first_choice = case_id = self._namer.choose_id(definition | {"vars": as_exported(definition["vars"])})
        while case_id in self._taken_ids:
            self._copy_counts[first_choice] += 1
            case_id = f"{first_choice}-copy{self._copy_counts[first_choice] + 1}"
        self._taken_ids.add(case_id)
        return case_id


def load_call_options(options: ConfigDict, context: LoadContext) -> ConfigDict:
    """Check and load the options with which a prompt or a test overrides those of the provider."""
    for key in options.keys() & UNSUPPORTED_OPTIONS:
        context.problems.unsupported(options.position_of(key), f'the option "{key}"')
    context.secrets.update(find_secrets(options))
    return load_option_files(options, context)


def describe_request(test: Json) -> Json:
    """Return the parts of a test, other than its variables, that can change the output."""
    parts: dict[str, Any] = {key: test.get(key) for key in ("provider", "providerOutput", "providers", "prompts")}
    parts["options"] = {key: value for key, value in test.get("options", {}).items() if key not in _GRADING_OPTIONS}
    return parts


def find_outputs_run_as_code(test: PreparedTest, stored_names: set[str]) -> Iterator[ConfigDict]:
    """Yield the assertions whose code would have a stored output pasted into it by a template."""
    variables = test.definition["vars"]
    names = set(stored_names)
    for _ in variables:  # A variable may quote another, which quotes a stored output.
        names |= {name for name, value in variables.items() if _quotes_any(value, names)}

    for assertion in test.list_assertions():
        is_code = str(assertion.get("type")).endswith(("javascript", "python"))
        if is_code and _quotes_any(assertion.get("value"), names):
            yield assertion


def _quotes_any(template: Any, names: set[str]) -> bool:
    if not isinstance(template, str):
        return False
    tags = re.findall(r"\{[{%].*?[}%]\}", template, re.DOTALL)
    return not names.isdisjoint(re.findall(r"\w+", " ".join(tags)))

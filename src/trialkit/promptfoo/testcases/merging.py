"""Combines tests with their scenarios and with `defaultTest`."""

from typing import Any

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import is_file_reference, load_references
from trialkit.promptfoo.positions import ConfigDict, ConfigList, Position, list_items
from trialkit.promptfoo.testcases.reading import check_test, read_tests

_MERGED_MAPPINGS = ("vars", "options", "metadata")


def merge_tests(defaults: ConfigDict, test: ConfigDict) -> ConfigDict:
    """Return a test with the defaults that it does not override. Its assertions come after those of the defaults."""
    merged = defaults.merged_with(test)
    empty = ConfigDict(test.position)
    for key in _MERGED_MAPPINGS:
        merged[key] = defaults.get(key, empty).merged_with(test.get(key, empty))

    assertions = ConfigList(test.position_of("assert"))
    sources = [test] if test.get("options", {}).get("disableDefaultAsserts") is True else [defaults, test]
    for source in sources:
        for assertion, position in list_items(source.get("assert"), source.position):
            assertions.add(assertion, position)
    merged["assert"] = assertions
    return merged


def read_scenarios(written: Any, position: Position, context: LoadContext) -> list[ConfigDict]:
    """Return each scenario's tests, once for each entry of its `config`."""
    scenarios = []
    for entry, entry_position in list_items(written, position):
        if is_file_reference(entry):
            entry = load_references(entry, entry_position, context)
        scenarios += list_items(entry, entry_position)

    tests = []
    conversation_count = 0
    for scenario, scenario_position in scenarios:
        if not isinstance(scenario, ConfigDict) or not scenario.get("config"):
            context.problems.add(scenario_position, 'a scenario needs a "config" and "tests"')
            continue
        context.problems.check_keys(scenario, ("description", "config", "tests"), "a scenario")
        own_tests = read_tests(scenario.get("tests"), scenario.position_of("tests"), context)
        for entry, entry_position in list_items(scenario["config"], scenario.position_of("config")):
            shared = check_test(entry, entry_position, context, context.folder)
            for test in own_tests or [ConfigDict(entry_position)]:
                merged = merge_tests(shared, test)
                merged["metadata"].setdefault("conversationId", f"__scenario_{conversation_count}__")
                tests.append(merged)
            conversation_count += 1
    return tests

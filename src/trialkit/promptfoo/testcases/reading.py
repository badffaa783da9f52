"""Reads the tests of a config, from the config itself, from files and from scripts."""

from pathlib import Path
from typing import Any

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import (
    DOCUMENT_SUFFIXES,
    find_files,
    is_file_reference,
    is_glob,
    load_references,
    read_csv,
    read_document,
    read_json_lines,
)
from trialkit.promptfoo.documents.references import ReferenceResolver
from trialkit.promptfoo.positions import ConfigDict, Position, list_items, place_at
from trialkit.promptfoo.problems import suggest_key
from trialkit.promptfoo.scripts.loading import call_while_loading, is_script_reference, load_script
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.promptfoo.templates.rendering import render_env
from trialkit.promptfoo.testcases.csv_rows import read_row

_KEY_TYPES: dict[str, tuple[type, ...]] = {
    "description": (str, int, float),
    "vars": (dict, str, list),
    "assert": (list,),
    "options": (dict,),
    "metadata": (dict,),
    "threshold": (int, float),
    "provider": (str, dict),
    "providers": (list,),
    "prompts": (list,),
    "providerOutput": (str, dict, list, int, float),
}
_NOTES = ("id", "name", "label", "tags", "comment", "notes")
"""Keys that people add to a test for their own use. promptfoo ignores them too."""
_MISPLACED_KEYS = ("assertions", "__expected", "transform", "tests")
"""promptfoo ignores these in a test, which then passes without the check that its author meant."""
_EXPECTED_VALUE_KEYS = ("expected", "type", "value")
"""Beside assertions, these are notes. Without any, they are meant as the check."""


def read_tests(written: Any, position: Position, context: LoadContext) -> list[ConfigDict]:
    """Return the tests as they are written: not yet merged with `defaultTest`, and with no variable expanded."""
    tests = []
    for entry, entry_position in list_items(written, position):
        if isinstance(entry, str):
            tests += _read_source(entry, None, entry_position, context, is_only_source=entry is written)
        elif isinstance(entry, ConfigDict) and isinstance(entry.get("path"), str):
            context.problems.check_keys(entry, ("path", "config"), "a source of tests")
            tests += _read_source(entry["path"], entry.get("config"), entry_position, context, is_only_source=True)
        else:
            tests.append(check_test(entry, entry_position, context, context.folder))
    return tests


def read_default_test(written: Any, position: Position, context: LoadContext) -> ConfigDict:
    if is_file_reference(written):
        written = load_references(written, position, context)
    return check_test(written or ConfigDict(position), position, context, context.folder)


def check_test(written: Any, position: Position, context: LoadContext, folder: Path) -> ConfigDict:
    """Return a copy of a test with only its valid keys. `folder` is where a file of its variables is looked for."""
    if not isinstance(written, ConfigDict):
        context.problems.add(position, 'a test must be a mapping, with keys such as "vars" and "assert"')
        return ConfigDict(position)
    test = ConfigDict(written.position, written)
    context.problems.drop_wrong_types(test, _KEY_TYPES)
    for key in test.keys() - _KEY_TYPES.keys():
        _report_unknown_key(test, key, context)
        del test[key]

    if isinstance(test.get("vars"), str | list):
        test["vars"] = _read_variable_files(test["vars"], test.position_of("vars"), context, folder)
    if isinstance(test.get("vars", {}).get("assert"), list):
        message = '"assert" is indented under "vars", so it checks nothing'
        context.problems.add(test["vars"].position_of("assert"), message)
    return test


def _report_unknown_key(test: ConfigDict, key: str, context: LoadContext) -> None:
    if key in _NOTES:
        return
    suggestion = suggest_key(key, _KEY_TYPES)
    has_content = not test.keys().isdisjoint(("vars", "assert"))
    is_misplaced = key in _MISPLACED_KEYS or (key in _EXPECTED_VALUE_KEYS and not test.get("assert"))
    if key == "assertScoringFunction":
        context.problems.unsupported(test.position_of(key), f'"{key}"', 'Use "threshold" and "weight"')
    elif suggestion or is_misplaced or not has_content:
        advice = suggestion or 'Variables go under "vars", and checks under "assert"'
        context.problems.unsupported(test.position_of(key), f'"{key}" in a test', advice)
    else:
        context.problems.warn_of_ignored_key(test, key, (), "a test")


def _read_variable_files(written: Any, position: Position, context: LoadContext, folder: Path) -> ConfigDict:
    variables = ConfigDict(position)
    for reference, reference_position in list_items(written, position):
        if not isinstance(reference, str):
            context.problems.add(reference_position, '"vars" must be a mapping, or the paths of files that hold one')
            continue
        for file in find_files(reference, reference_position, context, folder):
            content = read_document(file, reference_position, context)
            if isinstance(content, ConfigDict):
                variables = variables.merged_with(load_references(content, content.position, context))
            else:
                context.problems.add(reference_position, f"{file.name} must hold a mapping of variables")
    return variables


def _read_source(
    reference: str, config: Any, position: Position, context: LoadContext, is_only_source: bool
) -> list[ConfigDict]:
    reference = render_env(reference, context.env)
    if "://" in reference and not is_file_reference(reference):
        context.problems.unsupported(position, f'reading tests from "{reference}"', "Download them as a CSV file")
        return []
    if is_script_reference(reference):
        entries = _generate_tests(reference, config, position, context)
        return [check_test(entry, position, context, context.folder) for entry in entries]

    tests = []
    for file in find_files(reference, position, context):
        problem_count = context.problems.count
        found = _read_file(file, position, context)
        if not found and context.problems.count == problem_count:
            context.problems.add(position, f"{file.name} holds no tests")
        # promptfoo describes rows by their numbers in just these cases.
        is_numbered = file.suffix in (".json", ".jsonl") and is_only_source and not is_glob(reference)
        if is_numbered or file.suffix == ".csv":
            for number, test in enumerate(found, start=1):
                test.setdefault("description", f"Row #{number}")
        tests += found
    return tests


def _read_file(file: Path, position: Position, context: LoadContext) -> list[ConfigDict]:
    if file.suffix == ".csv":
        return [read_row(row, context.problems) for row in read_csv(file, position, context)]
    if file.suffix == ".jsonl":
        content = read_json_lines(file, position, context)
    elif file.suffix in DOCUMENT_SUFFIXES:
        content = read_document(file, position, context)
    else:
        context.problems.unsupported(position, f"a {file.suffix} file of tests", "Use YAML, JSON, JSONL or CSV")
        return []

    tests = []
    for entry, entry_position in list_items(ReferenceResolver(file, content, context).resolve(), Position(file, 1)):
        if isinstance(entry, ConfigDict):
            entry = _load_parts(entry, context)
        elif is_file_reference(entry):
            entry = load_references(entry, entry_position, context)
        tests.append(check_test(entry, entry_position, context, file.parent))
    return tests


def _load_parts(test: ConfigDict, context: LoadContext) -> ConfigDict:
    """In a file of tests, a test's assertions, options and metadata may be in files of their own.

    So may any value in them. Unlike in the config itself, such a value is not trimmed, and it is a template.
    """
    loaded = ConfigDict(test.position, test)
    for key in ("assert", "options", "metadata"):
        if key in test:
            loaded[key] = load_references(test[key], test.position_of(key), context)
    return loaded


def _generate_tests(reference: str, config: Any, position: Position, context: LoadContext) -> list[Any]:
    script = load_script(reference, position, context, python_function="generate_tests")
    if script is None:
        return []
    arguments = [] if config is None else [load_references(config, position, context)]
    try:
        tests = call_while_loading(script, *arguments)
    except ScriptError as error:
        context.problems.add(position, f"{reference} failed: {error}")
        return []
    if not isinstance(tests, list) or not tests:
        context.problems.add(position, f"{reference} must return a list of tests")
        return []
    return list(place_at(tests, position))

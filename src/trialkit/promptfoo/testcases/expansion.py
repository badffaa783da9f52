"""Expands a test's variables: each text in a list, and each file that a glob matches, makes a case of its own."""

from itertools import product
from math import prod
from typing import Any
from uuid import uuid4

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import FILE_PREFIX, find_files, is_file_reference, relative_name
from trialkit.promptfoo.environment import is_switched_on
from trialkit.promptfoo.positions import ConfigDict, Position
from trialkit.promptfoo.scripts.loading import is_script_reference
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.promptfoo.transforms import load_transform
from trialkit.tracing.bridge import background_loop, wait_on

MAX_COMBINATIONS = 100_000


def expand_variables(test: ConfigDict, context: LoadContext) -> list[ConfigDict]:
    """Return the variables of each case. `test` has been merged with `defaultTest`."""
    variables = _apply_transform(test, context)
    if test["options"].get("disableVarExpansion") or is_switched_on(context, "PROMPTFOO_DISABLE_VAR_EXPANSION"):
        return [variables]

    choices = [_list_choices(value, variables.position_of(name), context) for name, value in variables.items()]
    if prod(map(len, choices)) > MAX_COMBINATIONS:
        advice = 'To keep lists whole, set the option "disableVarExpansion"'
        context.problems.add(test.position, f"this test expands to more than {MAX_COMBINATIONS:,} cases. {advice}")
        return [variables]
    combinations = []
    for values in product(*choices):
        combination = ConfigDict(variables.position, variables)
        combination.update(zip(variables, values, strict=True))
        combinations.append(combination)
    return combinations


def _list_choices(value: Any, position: Position, context: LoadContext) -> list[Any]:
    if isinstance(value, list) and value and isinstance(value[0], str):
        return value
    if is_file_reference(value) and not is_script_reference(value):
        files = find_files(value, position, context)
        return [FILE_PREFIX + relative_name(file, context.folder) for file in files] or [""]
    return [value]


def _apply_transform(test: ConfigDict, context: LoadContext) -> ConfigDict:
    variables: ConfigDict = test["vars"]
    position = test["options"].position_of("transformVars")
    transform = load_transform(test["options"].get("transformVars"), position, context, "vars")
    if transform is None:
        return variables
    try:
        added = wait_on(background_loop(), transform.apply(variables, {"prompt": {}, "uuid": str(uuid4())}))
    except ScriptError as error:
        context.problems.add(test.position, str(error))
        return variables
    if not isinstance(added, dict):
        context.problems.add(position, "transformVars must return an object")
        return variables
    return variables.merged_with(ConfigDict(position, added))

"""The assertions that an output calls the provider's tools or functions, with arguments that fit their schemas."""

from typing import Any

from trialkit.promptfoo.assertions.check import CannotCheck, Check
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.assertions.schemas import find_violation, read_schema
from trialkit.promptfoo.js_values import parse_json
from trialkit.promptfoo.providers.chat_prompts import find_function
from trialkit.promptfoo.templates.rendering import render_strings
from trialkit.scorers.reading import quote
from trialkit.values.json_data import Json

_EXPECTATION = "be a valid call of the provider's tools"
_NO_PARAMETERS = {"type": "object", "additionalProperties": False}


def is_valid_tools_call(check: Check) -> Result:
    calls = check.output
    if isinstance(calls, dict):  # A message that has text as well as calls.
        calls = calls.get("tool_calls")
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        return check.expect(False, _EXPECTATION)
    return _check_calls(check, [call.get("function") for call in calls], "tools")


def is_valid_function_call(check: Check) -> Result:
    """For the option `functions`, which came before `tools`."""
    call = check.output
    if isinstance(call, dict):
        call = call.get("function_call", call)
    return _check_calls(check, [call], "functions")


def _check_calls(check: Check, calls: list[Any], option: str) -> Result:
    if not calls or not all(map(_is_call, calls)):
        return check.expect(False, _EXPECTATION)
    functions = _list_functions(check, option)
    for call in calls:
        if fault := _find_fault(call, functions):
            return check.expect(False, _EXPECTATION, fault)
    return check.expect(True, _EXPECTATION)


def _is_call(call: Any) -> bool:
    match call:
        case {"name": str(), "arguments": str()}:
            return True
    return False


def _list_functions(check: Check, option: str) -> list[Json]:
    written = render_strings(check.answer.provider.config.get(option), check.answer.vars, check.assertion.context.env)
    items = written if isinstance(written, list) else []
    if option == "tools":
        items = [find_function(tool) for tool in items]
    functions = [item for item in items if isinstance(item, dict)]
    if not functions:
        raise CannotCheck(f'the provider has no functions under "{option}" in its config')
    return functions


def _find_fault(call: Json, functions: list[Json]) -> str:
    """Return what is wrong with a call, or ""."""
    name = quote(call["name"])
    function = next((function for function in functions if function.get("name") == call["name"]), None)
    if function is None:
        return f"there is no tool named {name}"
    try:
        arguments = parse_json(call["arguments"])
    except ValueError:
        return f"the arguments of {name} are not JSON"
    try:
        validator = read_schema(function.get("parameters", _NO_PARAMETERS))
    except ValueError as error:
        raise CannotCheck(f"the parameters of the tool {name} cannot be checked: {error}") from None
    violation = find_violation(arguments, validator)
    return f"the arguments of {name} are wrong {violation}" if violation else ""

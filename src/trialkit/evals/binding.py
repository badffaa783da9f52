"""Binds parameters by name, and checks before any trial starts that each one binds to exactly one thing."""

from typing import Any, NamedTuple

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.evals.fixtures import SCOPES, Scope
from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.cases import Case, find_field, parameter_name
from trialkit.values.cells import convert_cell
from trialkit.values.convert import convert
from trialkit.values.jsonable import copy_jsonable, to_text
from trialkit.values.text import truncate

RESERVED_NAMES = ("case", "trial", "sandbox", "output")


def convert_argument(call: UserFunction, name: str, data: Any) -> Any:
    """Return a copy of plain data for the parameter `name`, converted to the type of its annotation."""
    annotation = call.parameters[name].annotation
    if annotation is Any:
        return data if type(data) is str else copy_jsonable(data)
    try:
        if name == "output":  # An output is being graded, so it is parsed strictly, unlike a dataset's cell.
            return convert(copy_jsonable(data), annotation)
        return convert_cell(copy_jsonable(data), annotation)
    except (ValueError, TypeError, SystemExit) as error:
        type_name = annotation.__name__ if isinstance(annotation, type) else annotation
        value = truncate(repr(data) if isinstance(data, str) else to_text(data), 80)
        reason = truncate(str(error), 200)
        raise ValueError(f'"{name}" is annotated as {type_name}, and is {value}: {reason}') from None


class _Conversion(NamedTuple):
    """A parameter that has an annotation, and takes its value from the case."""

    call: UserFunction
    parameter: str
    field: str
    """Empty for the parameter `case`, which takes all the fields."""


class BindingChecker:
    """Checks, one case at a time, that an eval's functions can be called with its cases."""

    def __init__(self, resolved: ResolvedEval, *, check_eval_function: bool = True) -> None:
        """With `check_eval_function=False`, as in a rescore, only scorers and aggregates are checked."""
        self._resolved = resolved
        calls = [*resolved.scoring_functions, *resolved.eval.aggregates.values()]
        if check_eval_function:
            calls = [*resolved.running_functions, *calls]
        self._calls = list(dict.fromkeys(calls))
        # Cases with the same field names bind alike, so names are checked once for each set of fields.
        self._conversions_by_fields: dict[tuple[str, ...], list[_Conversion]] = {}

    def check(self, case: Case) -> Case:
        """Return the case, or raise UsageError if it does not fit the eval's functions."""
        field_names = tuple(case.fields)
        if field_names not in self._conversions_by_fields:
            self._conversions_by_fields[field_names] = self._check_field_names(case)
        for call, parameter, field in self._conversions_by_fields[field_names]:
            data = case.fields[field] if field else case.fields
            try:
                convert_argument(call, parameter, data)
            except ValueError as error:
                raise UsageError(f'{call}: in case "{case.id or "(new)"}", {error}') from None
        return case

    def _check_field_names(self, case: Case) -> list[_Conversion]:
        """Check every parameter against the case's field names, and return those whose values need converting."""
        eval = self._resolved.eval
        if eval.cluster and not find_field(eval.cluster, case.fields):
            raise UsageError(f'{eval.call} has cluster="{eval.cluster}"; {self._describe_fields(case)}')

        conversions = []
        for call in self._calls:
            for name, parameter in call.parameters.items():
                fields = [field for field in case.fields if name in (field, parameter_name(field))]
                if not eval.binds_fields:
                    fields = []
                self._check_parameter(call, name, fields, case)
                if parameter.annotation is Any or call.role == "aggregate":
                    continue
                if fields:
                    conversions.append(_Conversion(call, name, fields[0]))
                elif name == "case":
                    conversions.append(_Conversion(call, name, ""))
        return conversions

    def _check_parameter(self, call: UserFunction, name: str, fields: list[str], case: Case) -> None:
        """`fields` are the case's fields that match the parameter's name."""
        meanings = self._list_meanings(call, name, fields)
        request = f'{call} asks for "{name}"'
        if len(meanings) > 1:
            fix = f'tk.cases(..., rename={{"{fields[0]}": "other_name"}})' if fields else "another name"
            raise UsageError(f"{request}, which is both {meanings[0]} and {meanings[1]}. Tell them apart with {fix}.")
        if meanings:
            reason = self._explain_if_unavailable(call, name, is_field=bool(fields))
            if reason:
                raise UsageError(f"{request}, {reason}")
        elif call.parameters[name].required:
            raise UsageError(f"{request}; {self._describe_alternatives(call, name, case)}")

    def _list_meanings(self, call: UserFunction, name: str, fields: list[str]) -> list[str]:
        """Describe each thing that a parameter's name could refer to."""
        meanings = [f'the field "{field}"' for field in fields]
        if name in RESERVED_NAMES or (name == "trials" and call.role == "aggregate"):
            meanings.append("one of trialkit's own names")
        if name in self._resolved.matrix.axes:
            meanings.append("an axis")
        if name in self._resolved.grading.axes:
            meanings.append("a grading axis")
        if name in self._resolved.fixtures:
            meanings.append("a fixture")
        return meanings

    def _describe_alternatives(self, call: UserFunction, name: str, case: Case) -> str:
        """Say what a function could ask for, in place of a name that matches nothing."""
        axes_and_fixtures = [*self._resolved.matrix.axes, *self._resolved.grading.axes, *self._resolved.fixtures]
        text = self._describe_fields(case)
        if call.role == "aggregate":
            text += '. An aggregate gets these, "output" and "case" as lists, or all of each trial as "trials"'
        elif axes_and_fixtures:
            text += f", and the axes and fixtures are {quote_names(axes_and_fixtures)}"
        known_names = [*map(parameter_name, case.fields), *axes_and_fixtures, *RESERVED_NAMES]
        text += f".{did_you_mean(name, known_names)}"
        if name == "model":
            text += " To choose a model, add --set model=PROVIDER/NAME, as in --set model=openai/gpt-5-mini"
        return text

    def _describe_fields(self, case: Case) -> str:
        names = quote_names(map(parameter_name, case.fields)) if case.fields else "no fields"
        if not case.id:
            return f"the new case has {names}"
        if self._conversions_by_fields:  # Earlier cases were fine, so this one is the exception.
            return f'case "{case.id}" has only {names}'
        return f"the cases have {names}"

    def _explain_if_unavailable(self, call: UserFunction, name: str, is_field: bool) -> str:
        """For a name that exists, return why this function cannot have it, or "" if it can."""
        resolved = self._resolved
        if call.role == "aggregate":
            if is_field or name in ("output", "case", "trials") or name in resolved.matrix.axes:
                return ""
            return 'and an aggregate gets only case fields, axes, "output", "case" and "trials"'
        if call.role != "scorer" and (name == "output" or name in resolved.grading.axes):
            return "which only scorers get"
        if name == "sandbox" and not resolved.eval.sandbox:
            return "and the eval has none: add sandbox=True to @tk.eval"

        # A fixture cannot depend on something that changes more often than the fixture is made.
        value_scope = self._scope_of_value(name)
        if SCOPES.index(value_scope) > SCOPES.index(self._scope_of_function(call)):
            return f'which changes with each {value_scope}. Give the fixture scope="{value_scope}".'
        return ""

    def _scope_of_function(self, call: UserFunction) -> Scope:
        for fixture in self._resolved.fixtures.values():
            if fixture.call is call:
                return fixture.scope
        return "trial"

    def _scope_of_value(self, name: str) -> Scope:
        if name in self._resolved.fixtures:
            return self._resolved.fixtures[name].scope
        if name in self._resolved.matrix.axes:
            return "variant"
        return "trial"

"""Binds parameters by name, and checks before any trial starts that each binds to exactly one thing."""

from typing import Any

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.evals.fixtures import SCOPES
from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.cases import Case, find_field, parameter_name
from trialkit.values.convert import convert
from trialkit.values.jsonable import copy_jsonable, to_text
from trialkit.values.text import truncate

RESERVED = ("case", "trial", "sandbox", "output")


def convert_argument(call: UserFunction, name: str, data: Any) -> Any:
    """A copy of plain data for a parameter, as the type that its annotation names."""
    annotation = call.parameters[name].annotation
    if annotation is Any:
        return data if type(data) is str else copy_jsonable(data)
    try:
        return convert(copy_jsonable(data), annotation)
    except (ValueError, TypeError, SystemExit) as error:
        wanted = getattr(annotation, "__name__", None) if isinstance(annotation, type) else annotation
        shown = truncate(repr(data) if isinstance(data, str) else to_text(data), 80)
        raise ValueError(f'"{name}" is annotated as {wanted}, and is {shown}: {truncate(str(error), 200)}') from None


class BindingChecker:
    """Looks at an eval's cases as they go by."""

    def __init__(self, resolved: ResolvedEval, *, running: bool = True) -> None:
        self._wired = resolved
        calls = [*(resolved.running if running else []), *resolved.scoring, *resolved.eval.aggregates.values()]
        self._calls = list(dict.fromkeys(calls))
        self._converted: dict[tuple[str, ...], list[tuple[UserFunction, str, str]]] = {}

    def check(self, case: Case) -> Case:
        shape = tuple(case.fields)
        if shape not in self._converted:
            self._converted[shape] = self._check_shape(case)
        for call, name, field in self._converted[shape]:
            try:
                convert_argument(call, name, case.fields[field] if field else case.fields)
            except ValueError as error:
                raise UsageError(f'{call}: in case "{case.id or "(new)"}", {error}') from None
        return case

    def _check_shape(self, case: Case) -> list[tuple[UserFunction, str, str]]:
        """Cases with the same fields bind alike. Returns the parameters whose annotations convert a field."""
        eval, converted = self._wired.eval, []
        if eval.cluster and not find_field(eval.cluster, case.fields):
            raise UsageError(f'{eval.call} has cluster="{eval.cluster}"; {self._fields_of(case)}')
        for call in self._calls:
            for name, parameter in call.parameters.items():
                fields = [field for field in case.fields if name in (field, parameter_name(field))]
                self._check_name(call, name, fields, case)
                if parameter.annotation is not Any and call.role != "aggregate" and (fields or name == "case"):
                    converted.append((call, name, fields[0] if fields else ""))
        return converted

    def _check_name(self, call: UserFunction, name: str, fields: list[str], case: Case) -> None:
        resolved = self._wired
        reserved = name in RESERVED or (name == "trials" and call.role == "aggregate")
        meanings = [f'the field "{field}"' for field in fields] + ["one of trialkit's own names"] * reserved
        meanings += ["an axis"] * (name in resolved.matrix.axes) + ["a grading axis"] * (name in resolved.grading.axes)
        meanings += ["a fixture"] * (name in resolved.fixtures)
        asks = f'{call} asks for "{name}"'
        if len(meanings) > 1:
            fix = f'tk.cases(..., rename={{"{fields[0]}": "other_name"}})' if fields else "another name"
            raise UsageError(f"{asks}, which is both {meanings[0]} and {meanings[1]}. Tell them apart with {fix}.")
        if not meanings and call.parameters[name].required:
            others = [*resolved.matrix.axes, *resolved.grading.axes, *resolved.fixtures]
            known = [*map(parameter_name, case.fields), *others, *RESERVED]
            also = f", and the axes and fixtures are {quote_names(others)}" if others else ""
            if call.role == "aggregate":
                also = '. An aggregate gets these, "output" and "case" as lists, or all of each trial as "trials"'
            raise UsageError(f"{asks}; {self._fields_of(case)}{also}.{did_you_mean(name, known)}")
        if meanings and (reason := self._out_of_reach(call, name, bool(fields))):
            raise UsageError(f"{asks}, {reason}")

    def _fields_of(self, case: Case) -> str:
        names = quote_names(map(parameter_name, case.fields)) if case.fields else "no fields"
        if not case.id:
            return f"the new case has {names}"
        return f'case "{case.id}" has only {names}' if self._converted else f"the cases have {names}"

    def _out_of_reach(self, call: UserFunction, name: str, is_field: bool) -> str:
        resolved = self._wired
        if call.role == "aggregate":
            allowed = is_field or name in ("output", "case", "trials") or name in resolved.matrix.axes
            return "" if allowed else 'and an aggregate gets only case fields, axes, "output", "case" and "trials"'
        if call.role != "scorer" and (name == "output" or name in resolved.grading.axes):
            return "which only scorers get"
        if name == "sandbox" and not resolved.eval.sandbox:
            return "and the eval has none: add sandbox=True to @tk.eval"
        scope = next((each.scope for each in resolved.fixtures.values() if each.call is call), "trial")
        needed = (
            resolved.fixtures[name].scope
            if name in resolved.fixtures
            else "variant"
            if name in resolved.matrix.axes
            else "trial"
        )
        if SCOPES.index(needed) > SCOPES.index(scope):
            return f'which changes with each {needed}. Give the fixture scope="{needed}".'
        return ""

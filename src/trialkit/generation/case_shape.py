"""Works out which fields an eval's cases need, from the parameters of its functions and from the cases that it has."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from trialkit.errors import UsageError
from trialkit.evals.binding import RESERVED_NAMES
from trialkit.evals.parameters import Parameter, UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.models.schemas import schema_of_type
from trialkit.records.cases import Case, find_field, parameter_name

_NOT_COPIED = ("id", "tags", "generated_by", "generated_for", "source_file", "source_passage")
"""Fields of existing cases that describe the case. A draft gets its own."""


class CaseField(NamedTuple):
    """A field that each case must have."""

    name: str
    """The name of its parameter."""
    type: Any
    is_input: bool
    """False if only scorers read it, as with an expected answer."""


def find_case_fields(resolved: ResolvedEval, examples: Sequence[Case]) -> list[CaseField]:
    """Return the fields to draft, inputs first. A parameter with a default counts only if the examples have it."""
    fields: dict[str, CaseField] = {}
    scoring_functions = [*resolved.scoring_functions, *resolved.eval.aggregates.values()]
    for is_input, calls in ((True, resolved.running_functions), (False, scoring_functions)):
        for call in calls:
            for name, parameter in _list_case_parameters(resolved, call, examples).items():
                # An aggregate's annotations are those of whole columns.
                is_annotated = parameter.annotation is not Any and call.role != "aggregate"
                field_type = parameter.annotation if is_annotated else _infer_type(name, examples)
                fields.setdefault(name, CaseField(name, field_type, is_input))

    if not any(field.is_input for field in fields.values()):
        raise UsageError(
            f"{resolved.eval.call} takes no field of a case, so there is nothing to draft. "
            'Give it parameters, such as "question", or add a case for the drafts to follow.'
        )
    if resolved.eval.cluster:
        name = parameter_name(resolved.eval.cluster)
        fields.setdefault(name, CaseField(name, _infer_type(name, examples), is_input=False))
    return list(fields.values())


def build_case_schema(fields: Sequence[CaseField]) -> dict[str, Any]:
    """Return the JSON Schema of a case. A type that has none, such as a class of the user's, is asked for as text."""
    typed_fields = [(field.name, field.type if _has_schema(field.type) else str) for field in fields]
    return schema_of_type(msgspec.defstruct("Case", typed_fields))


def _list_case_parameters(resolved: ResolvedEval, call: UserFunction, examples: Sequence[Case]) -> dict[str, Parameter]:
    """Return those of a function's parameters that take their values from the case. `case` stands for every field."""
    others = {*RESERVED_NAMES, *resolved.matrix.axes, *resolved.grading.axes, *resolved.fixtures}
    if call.role == "aggregate":
        others.add("trials")
    parameters = {}
    for name, parameter in call.parameters.items():
        is_in_examples = any(find_field(name, case.fields) for case in examples)
        if name not in others and (parameter.required or is_in_examples):
            parameters[name] = parameter
    if "case" in call.parameters and examples:
        for name in map(parameter_name, examples[0].fields):
            if name not in _NOT_COPIED and name.isidentifier():
                parameters.setdefault(name, Parameter(Any, None))
    return parameters


def _infer_type(name: str, examples: Sequence[Case]) -> Any:
    """Return the type that a field has in the examples, or `str` if they do not agree on one."""
    return _find_common_type([case.get(name) for case in examples])


def _find_common_type(values: list[Any]) -> Any:
    values = [value for value in values if value is not None]
    types = {type(value) for value in values}
    if types == {int, float}:
        return float
    if types == {list}:
        item_type = _find_common_type([item for value in values for item in value])
        return list[item_type]  # type: ignore[valid-type]
    return types.pop() if len(types) == 1 else str


def _has_schema(annotation: Any) -> bool:
    try:
        schema_of_type(annotation)
    except UsageError:
        return False
    return True

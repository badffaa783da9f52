"""Fits cases that were not written for an eval, such as those of imported traces, to the eval's parameters."""

from collections.abc import Collection, Iterable
from typing import Any

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.evals.binding import RESERVED_NAMES
from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.cases import find_field
from trialkit.records.trace_fields import INPUT_FIELD, QUESTION_NAMES


def list_case_parameters(resolved: ResolvedEval, calls: Iterable[UserFunction]) -> dict[str, bool]:
    """Return the parameters of these functions that take a case's field, and whether each is required."""
    other_names = {*RESERVED_NAMES, "trials", *resolved.fixtures, *resolved.matrix.axes, *resolved.grading.axes}
    parameters: dict[str, bool] = {}
    for call in calls:
        for name, parameter in call.parameters.items():
            if name not in other_names:
                parameters[name] = parameters.get(name, False) or parameter.required
    return parameters


class FieldMapper:
    """Gives cases the fields that an eval's parameters ask for, by copying the fields that they have."""

    def __init__(self, resolved: ResolvedEval, given_map: dict[str, str], set_by_user: Collection[str] = ()) -> None:
        """`given_map` has a field's name for each parameter. `set_by_user` are parameters that get other values."""
        self._given_map = given_map
        self._parameters = list_case_parameters(resolved, resolved.running_functions)
        for name in (*given_map, *set_by_user):
            self._parameters.pop(name, None)
        self._input_is_taken = INPUT_FIELD in (*self._parameters, *given_map.values())
        self._seen_fields: set[str] = set()
        self.used_map: dict[str, str] = {}
        """Each parameter that has been given a field so far, with that field's name."""

    def apply(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return `fields`, together with the copies."""
        self._seen_fields.update(fields)
        mapped = dict(fields)
        for parameter, name in (self._guess_map(fields) | self._given_map).items():
            field = find_field(name, fields)
            if field is not None:
                mapped[parameter] = fields[field]
                self.used_map[parameter] = field
        return mapped

    def check_given_map_was_used(self) -> None:
        """Raise UsageError if the user named a field that no case had."""
        known = sorted(self._seen_fields)
        for parameter, name in self._given_map.items():
            if parameter not in self.used_map:
                raise UsageError(
                    f'--map {parameter}={name}: the cases have no field "{name}", only {quote_names(known)}.'
                    f"{did_you_mean(name, known)}"
                )

    def _guess_map(self, fields: dict[str, Any]) -> dict[str, str]:
        """Choose the parameter of the eval's function that takes the user's question, if only one can be meant."""
        if self._input_is_taken or INPUT_FIELD not in fields:
            return {}
        unmatched = [name for name in self._parameters if find_field(name, fields) is None]
        candidates = [name for name in unmatched if name in QUESTION_NAMES]
        # If the question already reaches the eval under a name of the app's own, the missing parameter is another.
        matched_values = [fields[field] for name in self._parameters if (field := find_field(name, fields))]
        if fields[INPUT_FIELD] in matched_values:
            return {}
        if not candidates:
            candidates = [name for name in unmatched if self._parameters[name]]
        if len(candidates) != 1:
            return {}
        return {candidates[0]: INPUT_FIELD}

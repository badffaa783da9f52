"""Combines an eval with a run's settings, to work out its variants, fixtures, timeout and sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trialkit.config.matrix import Matrix
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, quote_names
from trialkit.evals.definition import Eval, MatrixOption, Scorer
from trialkit.evals.fixtures import find_fixtures
from trialkit.evals.matrix import ExpandedMatrix
from trialkit.evals.parameters import Parameter, UserFunction
from trialkit.evals.unused_scores import find_unused_score
from trialkit.records.cases import Variant
from trialkit.records.runs import Selection
from trialkit.values.jsonable import canonical_json, digest


class ResolvedEval:
    """An eval that is ready to run. The coordinator and every worker build the same one from the same arguments."""

    def __init__(self, eval: Eval, settings: Settings, selection: Selection) -> None:
        self.eval = eval
        self.runs_alone = eval.runs_alone
        self.concurrency: int | None = 1 if eval.is_sequential else eval.concurrency
        """The most of its trials that may be in flight at once, or None if only the run's limit applies."""
        if "concurrency" in settings.given and not eval.is_sequential:
            self.concurrency = None
        self.fixtures = find_fixtures(eval.namespaces)
        self.timeout: float = 0 if settings.pdb else settings.for_eval("timeout", eval.timeout)

        own_functions = [eval.call]
        if isinstance(eval.clock, UserFunction):
            own_functions.append(eval.clock)
        self.running_functions = self.with_fixtures(own_functions)
        """The functions that produce a trial's output: the eval's own, its clock, and their fixtures."""
        self.scoring_functions = self.with_fixtures([scorer.call for scorer in eval.scorers])
        """The scorers and their fixtures."""

        try:
            self.matrix, self.grading = self._expand_matrices(settings, selection)
            self.variants = self.matrix.variants()
            self.grading_variants = self.grading.variants()
        except ValueError as error:
            raise UsageError(f"{eval.call}: {error}") from None

        self.sandbox: Any = None
        if eval.sandbox:
            from trialkit.sandbox.selection import choose_sandbox

            self.sandbox = choose_sandbox(eval.sandbox, settings.sandbox, eval.folder)

        self.unused_score = find_unused_score(eval.call.function)
        self.scorer_calls: list[tuple[Scorer, Variant]] = []
        """The scorer calls that each trial needs: a scorer, and the values of the grading axes to call it with."""
        self.scorer_digests = {}
        self.unused_score_by_scorer = {}
        for scorer in eval.scorers:
            self.scorer_calls += [(scorer, variant) for variant in self._grading_variants_for(scorer)]
            self.scorer_digests[scorer.name] = _digest_scorer(scorer, eval.version)
            self.unused_score_by_scorer[scorer.name] = find_unused_score(scorer.call.function)

    def find_live_state_use(self) -> tuple[UserFunction, str] | None:
        """Find a scorer that shares a sandbox or a trial's fixture with the eval's function, and that parameter's name.

        Such a scorer inspects what the function left behind. That is not stored, so it cannot grade a stored trial.
        """
        used_by_function = _merge_parameters(self.running_functions)
        for call in self.scoring_functions:
            for name in call.parameters:
                is_trial_fixture = name in self.fixtures and self.fixtures[name].scope == "trial"
                if name in used_by_function and (name == "sandbox" or is_trial_fixture):
                    return call, name
        return None

    def with_fixtures(self, calls: Sequence[UserFunction]) -> list[UserFunction]:
        """Return these functions and every fixture that they need, each once."""
        functions: list[UserFunction] = []
        for call in calls:
            functions.extend(self._walk_fixtures(call, ()))
        return list(dict.fromkeys(functions))

    def _walk_fixtures(self, call: UserFunction, dependents: tuple[UserFunction, ...]) -> Iterator[UserFunction]:
        if call in dependents:
            cycle = " -> ".join(function.name for function in (*dependents[1:], call))
            raise UsageError(f"{call} needs itself: {cycle}")
        yield call
        for name in call.parameters:
            if name in self.fixtures:
                yield from self._walk_fixtures(self.fixtures[name].call, (*dependents, call))

    def _expand_matrices(self, settings: Settings, selection: Selection) -> tuple[ExpandedMatrix, ExpandedMatrix]:
        """Return the matrix and the grading matrix. The config's is overridden by the eval's, and that by flags."""
        parameters = _merge_parameters([*self.scoring_functions, *self.running_functions])
        layers = [_restrict_to(Matrix(settings.matrix), parameters), _to_matrix(self.eval.matrix, settings)]
        if selection.matrix:
            layers.append(_restrict_to(_to_matrix(selection.matrix, settings), parameters))
        matrix = ExpandedMatrix(layers)

        scorer_parameters = _merge_parameters([scorer.call for scorer in self.eval.scorers])
        config_grading = _restrict_to(Matrix(settings.grading), scorer_parameters)
        grading = ExpandedMatrix([config_grading, _to_matrix(self.eval.grading, settings)])

        for name, values in selection.set.items():
            can_become_axis = name in parameters and name not in self.fixtures
            if name in grading.axes:
                grading.set(name, values)
            elif name in matrix.axes or can_become_axis:
                matrix.set(name, values, _get_type_or_default(parameters.get(name)))
        for name, texts in selection.texts.items():
            matrix.replace_values(name, texts)
        return matrix, grading

    def _grading_variants_for(self, scorer: Scorer) -> list[Variant]:
        """A scorer runs once for each combination of the grading axes that it asks for."""
        distinct = {}
        for variant in self.grading_variants:
            relevant = _pick(variant, scorer.call.parameters)
            distinct[canonical_json(relevant)] = relevant
        return list(distinct.values())


def _digest_scorer(scorer: Scorer, eval_version: str) -> str:
    """A version covers what the scorer's own digest cannot see, such as the functions that it imports."""
    parts = [scorer.call.deep_digest, scorer.pass_at, scorer.required]
    if eval_version:
        parts.append(eval_version)
    return digest(parts)


def _merge_parameters(calls: Sequence[UserFunction]) -> dict[str, Parameter]:
    parameters: dict[str, Parameter] = {}
    for call in calls:
        parameters |= call.parameters
    return parameters


def _get_type_or_default(parameter: Parameter | None) -> Any:
    """Return the parameter's type or else its default value. `--set` parses its text to match."""
    if parameter is None:
        return None
    if parameter.annotation in (str, int, float, bool):
        return parameter.annotation
    return parameter.default


def _to_matrix(option: MatrixOption, settings: Settings) -> Matrix:
    """Convert any of the forms that `matrix=` accepts."""
    if option is None:
        return Matrix()
    if isinstance(option, Matrix):
        return option
    if isinstance(option, str):
        if option not in settings.matrices:
            raise ValueError(f'there is no matrix "{option}"; the config has {quote_names(settings.matrices)}')
        return settings.matrices[option]
    if isinstance(option, Mapping):
        return Matrix({**option})
    if isinstance(option, Sequence):
        cells = [dict(cell) for cell in option if isinstance(cell, Mapping)]
        if cells and len(cells) == len(option):
            return Matrix(cells=cells)
    raise ValueError('a matrix is a dict of axes, as in {"model": ["a", "b"]}, a list of cells, or a tk.Matrix')


def _restrict_to(matrix: Matrix, parameters: Mapping[str, Any]) -> Matrix:
    """A matrix that serves many evals gives each only the axes that it has parameters for."""
    cells = [_pick(cell, parameters) for cell in matrix.cells]
    if not any(cells):
        cells = []
    exclude = [pattern for pattern in matrix.exclude if pattern.keys() <= parameters.keys()]
    axes = _pick(matrix.axes, parameters)
    return Matrix(axes, cells=cells, exclude=exclude, defaults=_pick(matrix.defaults, parameters))


def _pick(table: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name in names}

"""An eval with its matrices and fixtures resolved: what each name stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trialkit.config.matrix import Matrix
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, quote_names
from trialkit.evals.definition import Eval, MatrixOption, Scorer
from trialkit.evals.fixtures import fixtures_in
from trialkit.evals.matrix import ExpandedMatrix
from trialkit.evals.parameters import Parameter, UserFunction
from trialkit.evals.unused_scores import find_unused_score
from trialkit.records.cases import Variant
from trialkit.records.runs import Selection
from trialkit.values.jsonable import canonical_json, digest


class ResolvedEval:
    """The coordinator and each worker build this alike, from the eval and the run's settings and selection."""

    def __init__(self, eval: Eval, settings: Settings, selection: Selection) -> None:
        self.eval = eval
        self.runs_alone = eval.runs_alone
        self.fixtures = fixtures_in(eval.namespaces)
        self.timeout: float = 0 if settings.pdb else settings.over("timeout", eval.timeout)
        self.running = self.with_fixtures([eval.call, *([eval.clock] if isinstance(eval.clock, UserFunction) else [])])
        self.scoring = self.with_fixtures([scorer.call for scorer in eval.scorers])
        asked, graded = _parameters([*self.scoring, *self.running]), _parameters([s.call for s in eval.scorers])
        try:
            named = [_only(_matrix(selection.matrix, settings), asked)] if selection.matrix else []
            self.matrix = ExpandedMatrix(
                [_only(Matrix(settings.matrix), asked), _matrix(eval.matrix, settings), *named]
            )
            self.grading = ExpandedMatrix([_only(Matrix(settings.grading), graded), _matrix(eval.grading, settings)])
            for name, given in selection.set.items():
                if name in self.grading.axes:
                    self.grading.set(name, given)
                elif name in self.matrix.axes or (name in asked and name not in self.fixtures):
                    self.matrix.set(name, given, _example(asked.get(name)))
            self.variants, self.grading_variants = self.matrix.variants(), self.grading.variants()
        except ValueError as error:
            raise UsageError(f"{eval.call}: {error}") from None
        self.sandbox: Any = None
        if eval.sandbox:
            from trialkit.sandbox.selection import choose_sandbox

            self.sandbox = choose_sandbox(eval.sandbox, settings.sandbox, eval.folder)
        self.gradings = [(scorer, cell) for scorer in eval.scorers for cell in self._cells_of(scorer)]
        self.scorer_digests = {s.name: digest([s.call.deep_digest, s.pass_at, s.required]) for s in eval.scorers}
        self.unused_score = find_unused_score(eval.call.function)
        self.unused_score_by_scorer = {s.name: find_unused_score(s.call.function) for s in eval.scorers}

    def find_live_state_use(self) -> tuple[UserFunction, str] | None:
        """A scorer that inspects what the function leaves behind, which is gone once the trial ends, and its name."""
        used = _parameters(self.running)
        for call in self.scoring:
            for name in call.parameters.keys() & used.keys():
                if name == "sandbox" or (name in self.fixtures and self.fixtures[name].scope == "trial"):
                    return call, name
        return None

    def with_fixtures(self, calls: Sequence[UserFunction]) -> list[UserFunction]:
        """These functions, and every fixture that they need."""
        return list(dict.fromkeys(each for call in calls for each in self._reach(call, ())))

    def _reach(self, call: UserFunction, chain: tuple[UserFunction, ...]) -> Iterator[UserFunction]:
        if call in chain:
            raise UsageError(f"{call} needs itself: {' -> '.join(each.name for each in (*chain[1:], call))}")
        yield call
        for name in call.parameters:
            if name in self.fixtures:
                yield from self._reach(self.fixtures[name].call, (*chain, call))

    def _cells_of(self, scorer: Scorer) -> list[Variant]:
        """A scorer runs once for each combination of the grading axes that it asks for."""
        cells = [{k: v for k, v in cell.items() if k in scorer.call.parameters} for cell in self.grading_variants]
        return list({canonical_json(cell): cell for cell in cells}.values())


def _parameters(calls: Sequence[UserFunction]) -> dict[str, Parameter]:
    return {name: parameter for call in calls for name, parameter in call.parameters.items()}


def _example(parameter: Parameter | None) -> Any:
    if parameter is None:
        return None
    return parameter.annotation if parameter.annotation in (str, int, float, bool) else parameter.default


def _matrix(option: MatrixOption, settings: Settings) -> Matrix:
    if isinstance(option, str):
        if option not in settings.matrices:
            raise ValueError(f'there is no matrix "{option}"; the config has {quote_names(settings.matrices)}')
        return settings.matrices[option]
    if option is None or isinstance(option, Matrix):
        return option or Matrix()
    if isinstance(option, Mapping):
        return Matrix({**option})
    given = option if isinstance(option, Sequence) else ()
    cells = [dict(cell) for cell in given if isinstance(cell, Mapping)]
    if not cells or len(cells) < len(given):
        raise ValueError('a matrix is a dict of axes, as in {"model": ["a", "b"]}, a list of cells, or a tk.Matrix')
    return Matrix(cells=cells)


def _only(matrix: Matrix, asked: Mapping[str, Any]) -> Matrix:
    """A matrix that serves many evals gives each only the axes that it asks for."""

    def part(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in table.items() if name in asked}

    cells = [part(cell) for cell in matrix.cells]
    exclude = [pattern for pattern in matrix.exclude if part(pattern) == pattern]
    return Matrix(part(matrix.axes), cells if any(cells) else [], exclude, part(matrix.defaults))

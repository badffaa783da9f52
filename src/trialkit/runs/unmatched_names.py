"""Warnings for names that match nothing. A misspelt one would quietly change what a run covers."""

from collections.abc import Collection, Iterator, Sequence

from trialkit.config.filter_expressions import filter_words
from trialkit.config.matrix import Matrix
from trialkit.config.settings import Settings
from trialkit.errors import did_you_mean
from trialkit.evals.definition import Eval
from trialkit.evals.resolved import ResolvedEval


def unmatched_tags(expression: str | None, tags: Collection[str]) -> Iterator[str]:
    """Warn of each word of `--tag` that is not among `tags`."""
    for word in filter_words(expression or ""):
        if word not in tags:
            yield f'--tag names "{word}", and no selected eval or case has that tag.{did_you_mean(word, tags)}'


def unmatched_keywords(expression: str | None, evals: Sequence[Eval]) -> Iterator[str]:
    """Warn of each word of `-k` that matches no eval."""
    names = []
    for eval in evals:
        names += [eval.name.lower(), eval.suite.lower()]
    for word in filter_words(expression or ""):
        if not any(word.lower() in name for name in names):
            yield f'-k names "{word}", which is in no eval\'s name or suite.{did_you_mean(word, names)}'


def unused_config_axes(settings: Settings, evals: Sequence[ResolvedEval]) -> Iterator[str]:
    """Use this only for a run of the whole project. In a partial run, an eval that was left out may take the axis."""
    yield from unused_axes("the config's [matrix]", Matrix(settings.matrix), evals)
    yield from unused_axes("the config's [grading]", Matrix(settings.grading), evals)


def unused_axes(owner: str, matrix: Matrix, evals: Sequence[ResolvedEval]) -> Iterator[str]:
    """Warn of each axis that no eval has a parameter for. `owner` names the matrix in the warning."""
    parameters: set[str] = set()
    for resolved in evals:
        for call in (*resolved.running_functions, *resolved.scoring_functions):
            parameters.update(call.parameters)
    axes = [name for name, values in matrix.axes.items() if values]
    axes += [name for cell in matrix.cells for name in cell]
    for axis in dict.fromkeys(axes):
        if axis not in parameters:
            hint = did_you_mean(axis, parameters)
            yield f'{owner} has the axis "{axis}", which changes nothing: no eval has such a parameter.{hint}'

"""Finds a score that is computed and then ignored, as in `tk.scorers.exact(output, answer)` with no `assert`.

This reads the source rather than watching scores at run time: `assert first or second` rightly never looks at a
failing second score.
"""

import ast
import inspect
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from trialkit.evals.parameters import shown_path
from trialkit.project.eval_detection import dotted_name
from trialkit.records.failures import Failure

_SCORE_CLASS = ("trialkit.Score", "trialkit.records.scores.Score")
_WAIT = ("trialkit.wait", "trialkit.tracing.bridge.wait", "asyncio.runners.run")


def find_unused_score(function: Callable[..., Any]) -> Failure | None:
    """The first in the function, or in a helper that it calls whose module uses trialkit."""
    pending = [inspect.unwrap(function)]
    seen = set()
    while pending:
        current = pending.pop()
        if not isinstance(current, FunctionType) or current in seen or _is_ours(current.__module__):
            continue
        seen.add(current)
        source = _Source(current)
        for call in source.unused_scores():
            advice = (
                f"the score that {dotted_name(call.func)}(...) gives is never used, so nothing fails when it does. "
                "Put `assert` before it"
            )
            place = f"{shown_path(Path(current.__code__.co_filename))}:{call.lineno}"
            return Failure("system", "UnusedScore", advice, place)
        pending.extend(source.helpers())
    return None


def has_assertion(function: Callable[..., Any]) -> bool:
    """Whether its own source has an `assert`, or a call such as `assertEqual`."""
    for node in ast.walk(_tree_of(inspect.unwrap(function))):
        if isinstance(node, ast.Assert) or _expects_error(node):
            return True
        if isinstance(node, ast.Call) and "assert" in dotted_name(node.func):
            return True
    return False


class _Source:
    """A function's syntax tree, with what its names stand for."""

    def __init__(self, function: FunctionType) -> None:
        self._tree = _tree_of(function)
        self._nodes = list(ast.walk(self._tree))
        self._names: dict[str, Any] = dict(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._names[name] = cell.cell_contents
            except ValueError:  # It has not been assigned yet.
                self._names.pop(name, None)
        for name in (*function.__code__.co_varnames, *function.__code__.co_cellvars):
            self._names.pop(name, None)
        self._note_own_imports()

    def _note_own_imports(self) -> None:
        for node in self._nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if _is_ours(alias.name):
                        bound = alias.name if alias.asname else "trialkit"
                        self._names[alias.asname or "trialkit"] = _OurName(bound)
            elif isinstance(node, ast.ImportFrom) and _is_ours(node.module):
                for alias in node.names:
                    self._names[alias.asname or alias.name] = _OurName(f"{node.module}.{alias.name}")

    def unused_scores(self) -> Iterator[ast.Call]:
        read = {node.id for node in self._nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}
        for node in self._nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                read.update(node.names)

        expected_to_raise = {inner for node in self._nodes if _expects_error(node) for inner in ast.walk(node)}
        for node in self._nodes:
            if node in expected_to_raise:
                continue
            if isinstance(node, ast.Expr) or (
                isinstance(node, ast.Assign) and all(_is_unread(target, read) for target in node.targets)
            ):
                yield from self._scores_in(node.value)

    def helpers(self) -> Iterator[FunctionType]:
        for node in self._nodes:
            if isinstance(node, ast.Call) and (helper := self._helper(node)):
                yield helper

    def _scores_in(self, value: ast.AST, follow_helpers: bool = True) -> Iterator[ast.Call]:
        """The calls whose scores make up an expression's value."""
        parts: list[ast.expr] = []
        match value:
            case ast.Await(value=part) | ast.Attribute(value=part, attr="value") | ast.Compare(left=part):
                parts = [part]
            case ast.UnaryOp(operand=part) | ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
                parts = [part]
            case ast.Tuple(elts=items) | ast.List(elts=items):
                parts = items
            case ast.BoolOp(values=items):
                parts = items[-1:]
            case ast.Call():
                name = self._full_name(value)
                if name.startswith("trialkit.scorers.") or name in _SCORE_CLASS:
                    yield value
                elif name in _WAIT or dotted_name(value.func) in ("all", "any", "bool"):
                    parts = value.args
                elif follow_helpers and (helper := self._helper(value)) and _Source(helper)._returns_score():
                    yield value
        for part in parts:
            yield from self._scores_in(part, follow_helpers)

    def _returns_score(self) -> bool:
        """A helper that also asserts or checks may be called for that alone."""
        for node in self._nodes:
            if isinstance(node, ast.Assert | ast.Raise):
                return False
            if isinstance(node, ast.Call) and self._full_name(node).endswith((".check", ".require")):
                return False
        returned = [node.value for node in self._nodes if isinstance(node, ast.Return) and node.value]
        return any(call for value in returned for call in self._scores_in(value, follow_helpers=False))

    def _helper(self, call: ast.Call) -> FunctionType | None:
        target = self._target(call)
        if not isinstance(target, FunctionType):
            return None
        target = inspect.unwrap(target)
        if not isinstance(target, FunctionType) or _is_ours(target.__module__):
            return None
        return target if any(map(_comes_from_us, list(target.__globals__.values()))) else None

    def _full_name(self, call: ast.Call) -> str:
        target = self._target(call)
        if type(target) is _OurName:
            return str(target)
        if issubclass(type(target), FunctionType | type):
            return f"{target.__module__}.{target.__name__}"
        return ""

    def _target(self, call: ast.Call) -> Any:
        """What is called. Only modules are looked into, and no attribute is evaluated, so nothing runs or loads."""
        first, *attributes = dotted_name(call.func).split(".")
        target = self._names.get(first)
        for attribute in attributes:
            if type(target) is _OurName:
                target = _OurName(f"{target}.{attribute}")
            elif type(target) is not ModuleType:
                return None
            elif _is_ours(target.__name__):
                target = _OurName(f"{target.__name__}.{attribute}")
            else:
                target = vars(target).get(attribute)
        return target


class _OurName(str):
    """The dotted name of something in trialkit, which may not be loaded yet."""


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "trialkit"


def _comes_from_us(value: object) -> bool:
    if type(value) is ModuleType:
        return _is_ours(value.__name__)
    return issubclass(type(value), FunctionType | type) and _is_ours(value.__module__)


def _is_unread(target: ast.expr, read: set[str]) -> bool:
    """A name that starts with an underscore is unused on purpose."""
    return isinstance(target, ast.Name) and target.id not in read and not target.id.startswith("_")


def _expects_error(node: ast.AST) -> bool:
    """`with pytest.raises(...)` calls a scorer for its error."""
    return isinstance(node, ast.With) and any("raises" in ast.unparse(item).lower() for item in node.items)


def _tree_of(function: FunctionType) -> ast.Module:
    """Empty where there is no source, as at Python's prompt."""
    if function.__name__ == "<lambda>":  # It has no statements, and its line may hold other code.
        return ast.Module([], [])
    try:
        lines, first_line = inspect.getsourcelines(function)
        text = "".join(lines)
        if text[0].isspace():  # Unlike dedenting, this leaves multi-line strings alone.
            text = f"if True:\n{text}"
            first_line -= 1
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (OSError, SyntaxError):
        return ast.Module([], [])
    return ast.increment_lineno(tree, first_line - 1)

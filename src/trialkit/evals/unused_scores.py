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

from trialkit.evals.parameters import format_path
from trialkit.project.eval_detection import dotted_name
from trialkit.records.failures import Failure

_SCORE_CLASS_NAMES = ("trialkit.Score", "trialkit.records.scores.Score")
# These functions run a coroutine and return its value.
_WAIT_FUNCTION_NAMES = ("trialkit.wait", "trialkit.tracing.bridge.wait", "asyncio.runners.run")


def find_unused_score(function: Callable[..., Any]) -> Failure | None:
    """Return the first unused score in the function, or in a helper that it calls whose module uses trialkit."""
    pending = [inspect.unwrap(function)]
    seen = set()
    while pending:
        current = pending.pop()
        if not isinstance(current, FunctionType) or current in seen or _is_trialkit_module(current.__module__):
            continue
        seen.add(current)
        source = _FunctionSource(current)
        for call in source.unused_scores():
            advice = (
                f"the score that {dotted_name(call.func)}(...) gives is never used, so nothing fails when it does. "
                "Put `assert` before it"
            )
            place = f"{format_path(Path(current.__code__.co_filename))}:{call.lineno}"
            return Failure("system", "UnusedScore", advice, place)
        pending.extend(source.helpers())
    return None


def has_assertion(function: Callable[..., Any]) -> bool:
    """Whether its own source has an `assert`, or a call such as `assertEqual`."""
    for node in ast.walk(_parse_function(inspect.unwrap(function))):
        if isinstance(node, ast.Assert) or _expects_error(node):
            return True
        if isinstance(node, ast.Call) and "assert" in dotted_name(node.func):
            return True
    return False


class _FunctionSource:
    """A function's syntax tree, with the objects that its global, closure and imported names refer to."""

    def __init__(self, function: FunctionType) -> None:
        self._tree = _parse_function(function)
        self._nodes = list(ast.walk(self._tree))
        self._names: dict[str, Any] = dict(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._names[name] = cell.cell_contents
            except ValueError:  # It has not been assigned yet.
                self._names.pop(name, None)
        # A local variable hides a global of the same name.
        for name in (*function.__code__.co_varnames, *function.__code__.co_cellvars):
            self._names.pop(name, None)
        self._record_trialkit_imports()

    def _record_trialkit_imports(self) -> None:
        """Record the names that are imported from trialkit inside the function."""
        for node in self._nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if not _is_trialkit_module(alias.name):
                        continue
                    if alias.asname:
                        self._names[alias.asname] = _TrialkitName(alias.name)
                    else:
                        self._names["trialkit"] = _TrialkitName("trialkit")
            elif isinstance(node, ast.ImportFrom) and _is_trialkit_module(node.module):
                for alias in node.names:
                    self._names[alias.asname or alias.name] = _TrialkitName(f"{node.module}.{alias.name}")

    def unused_scores(self) -> Iterator[ast.Call]:
        """Yield the calls whose scores are discarded, or assigned to a variable that nothing reads."""
        read_names: set[str] = set()
        expected_to_raise: set[ast.AST] = set()
        for node in self._nodes:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                read_names.add(node.id)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                read_names.update(node.names)
            elif _expects_error(node):
                expected_to_raise.update(ast.walk(node))

        for node in self._nodes:
            if node in expected_to_raise or not isinstance(node, ast.Expr | ast.Assign):
                continue
            if isinstance(node, ast.Expr) or all(_is_unread(target, read_names) for target in node.targets):
                yield from self._scores_in(node.value)

    def helpers(self) -> Iterator[FunctionType]:
        """Yield the user's functions that this one calls, and that might compute scores."""
        for node in self._nodes:
            if isinstance(node, ast.Call):
                helper = self._find_helper(node)
                if helper is not None:
                    yield helper

    def _scores_in(self, value: ast.AST, follow_helpers: bool = True) -> Iterator[ast.Call]:
        """Yield the calls whose scores make up an expression's value."""
        parts: list[ast.expr] = []
        match value:
            case ast.Await(value=part) | ast.Attribute(value=part, attr="value") | ast.Compare(left=part):
                parts = [part]
            case ast.UnaryOp(operand=part) | ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
                parts = [part]
            case ast.Tuple(elts=items) | ast.List(elts=items):
                parts = items
            case ast.BoolOp(values=items):
                parts = items[-1:]  # `and` and `or` test every operand but the last, which counts as using it.
            case ast.Call():
                name = self._full_name(value)
                if name.startswith("trialkit.scorers.") or name in _SCORE_CLASS_NAMES:
                    yield value
                elif name in _WAIT_FUNCTION_NAMES or dotted_name(value.func) in ("all", "any", "bool"):
                    parts = value.args
                elif follow_helpers and self._calls_scoring_helper(value):
                    yield value
        for part in parts:
            yield from self._scores_in(part, follow_helpers)

    def _calls_scoring_helper(self, call: ast.Call) -> bool:
        helper = self._find_helper(call)
        return helper is not None and _FunctionSource(helper)._returns_score()

    def _returns_score(self) -> bool:
        """Whether the function returns a score and never asserts or checks, so its result must be used."""
        for node in self._nodes:
            if isinstance(node, ast.Assert | ast.Raise):
                return False
            if isinstance(node, ast.Call) and self._full_name(node).endswith((".check", ".require")):
                return False
        returned = [node.value for node in self._nodes if isinstance(node, ast.Return) and node.value]
        return any(list(self._scores_in(value, follow_helpers=False)) for value in returned)

    def _find_helper(self, call: ast.Call) -> FunctionType | None:
        """Return the function that is called, if it is the user's and its module imports something from trialkit."""
        target = self._resolve_callee(call)
        if not isinstance(target, FunctionType):
            return None
        target = inspect.unwrap(target)
        if not isinstance(target, FunctionType) or _is_trialkit_module(target.__module__):
            return None
        module_values = list(target.__globals__.values())
        if any(_comes_from_trialkit(value) for value in module_values):
            return target
        return None

    def _full_name(self, call: ast.Call) -> str:
        """Return the dotted name, with its module, of what is called. Empty if that is not known."""
        target = self._resolve_callee(call)
        if type(target) is _TrialkitName:
            return str(target)
        if issubclass(type(target), FunctionType | type):
            return f"{target.__module__}.{target.__name__}"
        return ""

    def _resolve_callee(self, call: ast.Call) -> Any:
        """Return what is called. Only modules are searched and no attribute is evaluated, so nothing runs or loads."""
        first, *attributes = dotted_name(call.func).split(".")
        target = self._names.get(first)
        for attribute in attributes:
            if type(target) is _TrialkitName:
                target = _TrialkitName(f"{target}.{attribute}")
            elif type(target) is not ModuleType:
                return None
            elif _is_trialkit_module(target.__name__):
                target = _TrialkitName(f"{target.__name__}.{attribute}")
            else:
                target = vars(target).get(attribute)
        return target


class _TrialkitName(str):
    """The dotted name of something in trialkit, which may not be loaded yet."""


def _is_trialkit_module(module: str | None) -> bool:
    return str(module).partition(".")[0] == "trialkit"


def _comes_from_trialkit(value: object) -> bool:
    if type(value) is ModuleType:
        return _is_trialkit_module(value.__name__)
    return issubclass(type(value), FunctionType | type) and _is_trialkit_module(value.__module__)


def _is_unread(target: ast.expr, read_names: set[str]) -> bool:
    """A name that starts with an underscore is unused on purpose."""
    return isinstance(target, ast.Name) and target.id not in read_names and not target.id.startswith("_")


def _expects_error(node: ast.AST) -> bool:
    """`with pytest.raises(...)` calls a scorer for its error."""
    return isinstance(node, ast.With) and any("raises" in ast.unparse(item).lower() for item in node.items)


def _parse_function(function: FunctionType) -> ast.Module:
    """Parse a function. The tree is empty if there is no source, as at Python's prompt."""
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

"""Refuses a `--gate` that no trial could give a value, before any trial runs.

Most measures are declared. The others get their names at run time: the keys of a dict that a scorer or an aggregate
returns, and the first argument of `tk.metric`. Those are read from the source. Where the source does not show them, the
gate is let through, and the comparison checks it once the trials have run.
"""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trialkit.analysis.paired.resources import RESOURCE_UNITS
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.evals.parameters import UserFunction
from trialkit.project.git import git
from trialkit.records.scores import Score
from trialkit.runs.planning import EvalPlan
from trialkit.tracing.checks import metric, skip
from trialkit.values.signatures import read_signature

_SINGLE_SCORES = (bool, int, float, Score)
_SINGLE_SCORE_BUILTINS = {"bool", "int", "float", "len", "all", "any", "abs", "round", "isinstance"}
_SINGLE_SCORE_METHODS = {"startswith", "endswith", "isdigit", "count"}


class _NamesUnknown(Exception):
    """The source does not show every measure's name."""


def refuse_unknown_gates(gates: Sequence[str], plans: Sequence[EvalPlan], root: Path) -> None:
    """Raise UsageError for a gate that is certain not to name a measure."""
    known = ["pass_rate"]
    for plan in plans:
        known.extend(scorer.name for scorer in plan.info.scorers)
        known.extend(plan.info.aggregates)
    undeclared = [gate for gate in gates if not _names_a_measure(gate, known)]
    undeclared = [gate for gate in undeclared if gate not in RESOURCE_UNITS]
    if not undeclared:
        return

    try:
        for plan in plans:
            eval = plan.resolved.eval
            for function in [*(scorer.call for scorer in eval.scorers), *eval.aggregates.values()]:
                known.extend(_returned_keys(function))
        for file in _python_files(root):
            known.extend(_metric_names(file))
    except _NamesUnknown:
        return

    known = list(dict.fromkeys([*known, *RESOURCE_UNITS]))
    for gate in undeclared:
        if not _names_a_measure(gate, known):
            raise UsageError(f"--gate {gate}: the measures are {quote_names(known)}.{did_you_mean(gate, known)}")


def _names_a_measure(gate: str, measures: list[str]) -> bool:
    # A cell of a grading matrix is named `scorer[axis=value]`.
    scorer_name, _, _ = gate.partition("[")
    return gate in measures or scorer_name in measures


def _returned_keys(call: UserFunction) -> Iterator[str]:
    """Yield the keys of the dicts that a scorer or an aggregate may return."""
    if call.function is not call.unwrapped or not inspect.isfunction(call.unwrapped):
        raise _NamesUnknown  # A wrapper may return anything.
    if read_signature(call.unwrapped).return_annotation in _SINGLE_SCORES:
        return
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(call.unwrapped))).body[0]
    except (OSError, SyntaxError):
        raise _NamesUnknown from None
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        raise _NamesUnknown
    for node in ast.walk(definition):
        if isinstance(node, ast.Return) and node.value is not None:
            yield from _keys_of(node.value, call.unwrapped.__globals__)


def _keys_of(node: ast.expr, namespace: dict[str, Any]) -> Iterator[str]:
    """Yield the dict keys of a returned expression. One that gives a single score has none."""
    match node:
        case ast.Constant() | ast.Compare() | ast.UnaryOp():
            return
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            return
        case ast.Call() if _returns_one_score(node.func, namespace):
            return
        case ast.Dict():
            yield from map(_literal_text, node.keys)
        case ast.Await():
            yield from _keys_of(node.value, namespace)
        case ast.IfExp():
            yield from _keys_of(node.body, namespace)
            yield from _keys_of(node.orelse, namespace)
        case ast.BoolOp():
            for value in node.values:
                yield from _keys_of(value, namespace)
        case _:
            raise _NamesUnknown


def _returns_one_score(callee: ast.expr, namespace: dict[str, Any]) -> bool:
    if isinstance(callee, ast.Name) and callee.id in _SINGLE_SCORE_BUILTINS:
        return True
    if isinstance(callee, ast.Attribute) and callee.attr in _SINGLE_SCORE_METHODS:
        return True
    function = _resolve(callee, namespace)
    if function is Score or function is skip:
        return True
    return (
        inspect.isfunction(function)
        and read_signature(function, follow_wrapped=False).return_annotation in _SINGLE_SCORES
    )


def _resolve(node: ast.expr, namespace: dict[str, Any]) -> Any:
    """Return the global that a name such as `tk.scorers.exact` stands for, or None."""
    if isinstance(node, ast.Name):
        return namespace.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, namespace)
        if inspect.ismodule(owner):
            return getattr(owner, node.attr, None)
    return None


def _python_files(root: Path) -> set[Path]:
    """The repository's Python files, and those of other loaded modules that use trialkit."""
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ":/*.py")
    if listed is None:
        files = {file for file in root.rglob("*.py") if "site-packages" not in file.parts}
    else:
        files = {root / name for name in listed.split("\0") if name}

    package = sys.modules["trialkit"]
    for name, module in list(sys.modules.items()):
        variables = getattr(module, "__dict__", {})
        uses_trialkit = any(value is package or value is metric for value in list(variables.values()))
        if uses_trialkit and name.partition(".")[0] != "trialkit" and variables.get("__file__"):
            files.add(Path(variables["__file__"]))
    return files


def _metric_names(file: Path) -> Iterator[str]:
    """Yield the names that a file passes to `tk.metric`."""
    try:
        source = file.read_bytes()
        if b"metric" not in source:
            return
        tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return  # Python could not run it either.

    called = set()
    for node in ast.walk(tree):  # A call comes before the name that it calls.
        if isinstance(node, ast.Call) and _is_metric(node.func):
            called.add(node.func)
            yield _literal_text(node.args[0] if node.args else None)
        elif node not in called and _renames_metric(node):
            raise _NamesUnknown


def _renames_metric(node: ast.AST) -> bool:
    """Whether `tk.metric` is imported under another name, or passed around."""
    if isinstance(node, ast.alias):
        return node.name == "metric" and node.asname is not None
    return isinstance(node, ast.Attribute) and node.attr == "metric"


def _is_metric(callee: ast.expr) -> bool:
    if isinstance(callee, ast.Attribute):
        return callee.attr == "metric"
    return isinstance(callee, ast.Name) and callee.id == "metric"


def _literal_text(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    raise _NamesUnknown

"""Runs a parsed template by walking its tree."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jinja2 import nodes

from trialkit.promptfoo.js_values import is_truthy, ordered_keys, to_number
from trialkit.promptfoo.templates.errors import TemplateError
from trialkit.promptfoo.templates.filters import FILTERS, METHODS
from trialkit.promptfoo.templates.length_limit import check_length, join_within_limit
from trialkit.promptfoo.templates.operators import (
    COMPARISONS,
    TESTS,
    UNDEFINED,
    add,
    as_output,
    as_text,
    calculate,
    get_member,
)

MAX_ITERATIONS = 1_000_000
"""The most loop passes and macro calls in one rendering."""

_Scope = ChainMap[str, Any]

_UNSUPPORTED_NODES = {
    nodes.Include: '"include"',
    nodes.Import: '"import"',
    nodes.FromImport: '"import"',
    nodes.Extends: '"extends"',
    nodes.Block: '"block"',
    nodes.CallBlock: '"call"',
    nodes.FilterBlock: '"filter"',
    nodes.With: '"with"',
    nodes.Scope: '"autoescape"',
    nodes.Slice: "a slice such as [1:3]",
    nodes.NSRef: "setting an attribute",
}


def run_template(tree: nodes.Template, variables: dict[str, Any]) -> str:
    """Raises TemplateError."""
    try:
        return _Interpreter(variables).run(tree.body, ChainMap())
    except RecursionError:
        raise TemplateError("the template's macros call each other too deeply") from None


def find_unsupported(tree: nodes.Template) -> Iterator[str]:
    """Describe each part of a template that `run_template` would refuse."""
    functions = {"range", *(macro.name for macro in tree.find_all(nodes.Macro))}
    for node in tree.find_all(nodes.Node):
        if type(node) in _UNSUPPORTED_NODES:
            yield _UNSUPPORTED_NODES[type(node)]
        match node:
            case nodes.Filter() if node.name not in FILTERS:
                yield f'the filter "{node.name}"'
            case nodes.Test() if node.name not in TESTS:
                yield f'the test "{node.name}"'
            case nodes.For() if node.test:
                yield '"if" inside a "for" tag'
            case nodes.Call(node=nodes.Getattr(attr=name)) if name not in METHODS:
                yield f'the method "{name}"'
            case nodes.Call(node=nodes.Name(name=name)) if name not in functions:
                yield f'the function "{name}"'


class _Interpreter:
    """One rendering. A scope holds what loops and `set` have defined, and hides the variables of the same names."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._macros: dict[str, nodes.Macro] = {}
        self._iterations = 0

    def run(self, statements: Iterable[nodes.Node], scope: _Scope) -> str:
        return join_within_limit(self._run_statement(statement, scope) for statement in statements)

    def _run_statement(self, statement: nodes.Node, scope: _Scope) -> str:
        match statement:
            case nodes.Output():
                return join_within_limit(as_output(self._evaluate(part, scope)) for part in statement.nodes)
            case nodes.If():
                for branch in (statement, *statement.elif_):
                    if is_truthy(self._evaluate(branch.test, scope)):
                        return self.run(branch.body, scope)
                return self.run(statement.else_, scope)
            case nodes.For(test=None):
                return self._run_loop(statement, scope)
            case nodes.Assign(target=nodes.Name(name=name)):
                _assign(scope, name, self._evaluate(statement.node, scope))
            case nodes.AssignBlock(target=nodes.Name(name=name), filter=None):
                _assign(scope, name, self.run(statement.body, scope))
            case nodes.Macro():
                self._macros[statement.name] = statement
            case _:
                raise _refuse(statement)
        return ""

    def _run_loop(self, loop: nodes.For, scope: _Scope) -> str:
        items = self._evaluate(loop.iter, scope)
        if isinstance(items, dict) and isinstance(loop.target, nodes.Tuple):
            items = [[key, items[key]] for key in ordered_keys(items)]
        if not isinstance(items, list | str) or not items:
            return self.run(loop.else_, scope)
        return join_within_limit(self._run_passes(loop, items, scope.new_child()))

    def _run_passes(self, loop: nodes.For, items: list[Any] | str, inner: _Scope) -> Iterator[str]:
        for index, item in enumerate(items):
            self._count_iteration()
            if isinstance(loop.target, nodes.Name):
                inner[loop.target.name] = item
            for position, target in enumerate(loop.target.find_all(nodes.Name)):
                inner[target.name] = get_member(item, position)
            inner["loop"] = _describe_loop(index, len(items))
            yield self.run(loop.body, inner)

    def _evaluate(self, node: nodes.Node, scope: _Scope) -> Any:
        match node:
            case nodes.TemplateData():
                return node.data
            case nodes.Name(name="null"):
                return None
            case nodes.Name():
                return scope.get(node.name, self._variables.get(node.name, UNDEFINED))
            case nodes.Const():
                return node.value
            case nodes.Getattr():
                return get_member(self._evaluate(node.node, scope), node.attr)
            case nodes.Getitem():
                return get_member(self._evaluate(node.node, scope), self._evaluate(node.arg, scope))
            case nodes.List():
                return [self._evaluate(item, scope) for item in node.items]
            case nodes.Dict():
                return {self._evaluate_key(pair.key, scope): self._evaluate(pair.value, scope) for pair in node.items}
            case nodes.Filter(node=nodes.Expr() as subject):
                return self._call(FILTERS, node.name, [subject, *node.args], node.kwargs, scope)
            case nodes.Test():
                return self._call(TESTS, node.name, [node.node, *node.args], node.kwargs, scope)
            case nodes.Call(node=nodes.Getattr() as method):
                return self._call(METHODS, method.attr, [method.node, *node.args], node.kwargs, scope)
            case nodes.Call(node=nodes.Name(name=name)) if name in self._macros:
                return self._call_macro(self._macros[name], node, scope)
            case nodes.Call(node=nodes.Name(name=name)):
                return self._call({"range": _range}, name, node.args, node.kwargs, scope)
        return self._evaluate_operator(node, scope)

    def _evaluate_operator(self, node: nodes.Node, scope: _Scope) -> Any:
        match node:
            case nodes.CondExpr():
                chosen = node.expr1 if is_truthy(self._evaluate(node.test, scope)) else node.expr2
                return "" if chosen is None else self._evaluate(chosen, scope)
            case nodes.And():
                left = self._evaluate(node.left, scope)
                return self._evaluate(node.right, scope) if is_truthy(left) else left
            case nodes.Or():
                left = self._evaluate(node.left, scope)
                return left if is_truthy(left) else self._evaluate(node.right, scope)
            case nodes.Not():
                return not is_truthy(self._evaluate(node.node, scope))
            case nodes.Neg():
                return -to_number(self._evaluate(node.node, scope))
            case nodes.Pos():
                return to_number(self._evaluate(node.node, scope))
            case nodes.Concat():
                return join_within_limit(as_text(self._evaluate(part, scope)) for part in node.nodes)
            case nodes.Add():
                return check_length(add(self._evaluate(node.left, scope), self._evaluate(node.right, scope)))
            case nodes.BinExpr():
                return calculate(node.operator, self._evaluate(node.left, scope), self._evaluate(node.right, scope))
            case nodes.Compare():
                result = self._evaluate(node.expr, scope)
                for operand in node.ops:
                    result = COMPARISONS[operand.op](result, self._evaluate(operand.expr, scope))
                return result
        raise _refuse(node)

    def _evaluate_key(self, key: nodes.Expr, scope: _Scope) -> str:
        """As in JavaScript, a key needs no quotes."""
        if isinstance(key, nodes.Name):
            return key.name
        return as_text(self._evaluate(key, scope))

    def _call(
        self,
        functions: Mapping[str, Callable[..., Any]],
        name: str,
        arguments: Iterable[nodes.Expr],
        keywords: Iterable[Any],
        scope: _Scope,
    ) -> Any:
        if name not in functions:
            raise TemplateError(f'"{name}" is not supported in a template')
        values = [self._evaluate(argument, scope) for argument in arguments]
        keyword_values = {keyword.key: self._evaluate(keyword.value, scope) for keyword in keywords}
        try:
            return check_length(functions[name](*values, **keyword_values))
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
            if values and values[0] is UNDEFINED:
                raise TemplateError(f'"{name}" was applied to a variable that is not defined') from None
            raise TemplateError(f'"{name}" failed in a template: {error}') from None

    def _call_macro(self, macro: nodes.Macro, call: nodes.Call, scope: _Scope) -> str:
        self._count_iteration()
        names = [parameter.name for parameter in macro.args]
        expressions = dict(zip(reversed(names), reversed(macro.defaults), strict=False))
        expressions.update(zip(names, call.args, strict=False))
        expressions.update((keyword.key, keyword.value) for keyword in call.kwargs)
        arguments = {name: self._evaluate(expression, scope) for name, expression in expressions.items()}
        return self.run(macro.body, ChainMap(arguments, dict.fromkeys(names, UNDEFINED), dict(scope.maps[-1])))

    def _count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations > MAX_ITERATIONS:
            raise TemplateError(f"the template loops more than {MAX_ITERATIONS:,} times")


def _assign(scope: _Scope, name: str, value: Any) -> None:
    """Unlike in Jinja, `set` in a loop changes a variable that was set outside it."""
    for level in scope.maps:
        if name in level:
            level[name] = value
            return
    scope[name] = value


def _describe_loop(index: int, length: int) -> dict[str, Any]:
    return {
        "index": index + 1,
        "index0": index,
        "revindex": length - index,
        "revindex0": length - index - 1,
        "first": index == 0,
        "last": index == length - 1,
        "length": length,
    }


def _range(*bounds: Any) -> list[int]:
    numbers = range(*[int(to_number(bound)) for bound in bounds])
    if len(numbers) > MAX_ITERATIONS:
        raise ValueError(f"it has more than {MAX_ITERATIONS:,} numbers")
    return list(numbers)


def _refuse(node: nodes.Node) -> TemplateError:
    feature = _UNSUPPORTED_NODES.get(type(node), f"the syntax on line {node.lineno}")
    return TemplateError(f"{feature} is not supported in a template")

"""JavaScript's operators, and Nunjucks' tests, on the values that a template handles."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from trialkit.promptfoo.js_values import is_truthy, to_number, to_string
from trialkit.promptfoo.templates.errors import TemplateError


class _Undefined:
    """The type of JavaScript's `undefined`, which is not the same as null: only it triggers the `default` filter."""

    def __bool__(self) -> bool:
        return False


UNDEFINED = _Undefined()


def is_missing(value: Any) -> bool:
    return value is None or value is UNDEFINED


def as_text(value: Any) -> str:
    return "undefined" if value is UNDEFINED else to_string(value)


def as_output(value: Any) -> str:
    """Return what `{{ value }}` prints."""
    return "" if is_missing(value) else to_string(value)


def get_member(owner: Any, key: Any) -> Any:
    """Return `owner[key]`. Only items and `length` can be read."""
    name = as_text(key)
    if isinstance(owner, Mapping):
        return owner.get(name, UNDEFINED)
    if isinstance(owner, list | str):
        if name == "length":
            return len(owner)
        if name.isdecimal() and int(name) < len(owner):
            return owner[int(name)]
    return UNDEFINED


def add(left: Any, right: Any) -> Any:
    if isinstance(left, str | list | dict) or isinstance(right, str | list | dict):
        return as_text(left) + as_text(right)
    return calculate("+", left, right)


def calculate(symbol: str, left: Any, right: Any) -> float:
    first = float(to_number(left))
    second = float(to_number(right))
    try:
        return _ARITHMETIC[symbol](first, second)
    except ZeroDivisionError:
        return first * math.inf
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan


def is_strictly_equal(left: Any, right: Any) -> bool:
    if isinstance(left, list | dict) or isinstance(left, bool) != isinstance(right, bool):
        return left is right
    return bool(left == right)


def is_loosely_equal(left: Any, right: Any) -> bool:
    if is_missing(left) or is_missing(right):
        return is_missing(left) and is_missing(right)
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        return left is right
    return _compare(operator.eq, left, right)


def contains(container: Any, item: Any) -> bool:
    if isinstance(container, list):
        return any(is_strictly_equal(item, member) for member in container)
    if isinstance(container, str | Mapping):
        return as_text(item) in container
    raise TemplateError(f'"in" cannot search {as_text(container)}')


def _compare(relation: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    if isinstance(left, str | list | dict) and isinstance(right, str | list | dict):
        return relation(to_string(left), to_string(right))
    return relation(to_number(left), to_number(right))


_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": math.fmod,
    "**": math.pow,
}

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": is_loosely_equal,
    "ne": lambda left, right: not is_loosely_equal(left, right),
    "strict_eq": is_strictly_equal,
    "strict_ne": lambda left, right: not is_strictly_equal(left, right),
    "lt": lambda left, right: _compare(operator.lt, left, right),
    "lteq": lambda left, right: _compare(operator.le, left, right),
    "gt": lambda left, right: _compare(operator.gt, left, right),
    "gteq": lambda left, right: _compare(operator.ge, left, right),
    "in": lambda item, container: contains(container, item),
    "notin": lambda item, container: not contains(container, item),
}

TESTS: dict[str, Callable[..., bool]] = {
    "defined": lambda value: value is not UNDEFINED,
    "undefined": lambda value: value is UNDEFINED,
    "null": lambda value: value is None,
    "none": lambda value: value is None,
    "string": lambda value: isinstance(value, str),
    "number": lambda value: isinstance(value, int | float) and not isinstance(value, bool),
    "mapping": lambda value: isinstance(value, Mapping),
    "iterable": lambda value: isinstance(value, list | str),
    "truthy": is_truthy,
    "falsy": lambda value: not is_truthy(value),
    "odd": lambda value: calculate("%", value, 2) == 1,
    "even": lambda value: calculate("%", value, 2) == 0,
    "divisibleby": lambda value, divisor: calculate("%", value, divisor) == 0,
    "equalto": is_strictly_equal,
    "eq": is_strictly_equal,
    "sameas": is_strictly_equal,
}
"""What `value is NAME` can ask."""

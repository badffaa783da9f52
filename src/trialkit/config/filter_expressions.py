"""Boolean filters such as `smoke and not (slow or flaky)`."""

import ast
import re
from collections.abc import Callable

from trialkit.errors import UsageError

Filter = Callable[[Callable[[str], bool]], bool]
"""A parsed expression. It takes a function that says whether one word matches, and returns the expression's value."""

MAX_LENGTH = 1000

_PYTHON_OPERATORS = {
    "and": "and",
    "&&": "and",
    "&": "and",
    "or": "or",
    "||": "or",
    "|": "or",
    ",": "or",
    "not": "not",
    "!": "not",
    "(": "(",
    ")": ")",
}
# A token is a quoted phrase, an operator or a bare word.
_TOKEN = r'"[^"]*"|&&|\|\||[()!&|,]|[^\s()!&|,]+'


def parse_filter(text: str, flag: str) -> Filter:
    """Parse an expression by translating it to Python's syntax. It is never executed.

    `flag` is the command-line flag to name in an error.
    """
    if len(text) > MAX_LENGTH:
        raise _invalid_expression(text, flag)
    source = " ".join(_to_python(token) for token in re.findall(_TOKEN, text))
    try:
        return _compile(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError):
        raise _invalid_expression(text, flag) from None


def filter_words(text: str) -> list[str]:
    """Return the distinct words of an expression, without its operators."""
    tokens = re.findall(_TOKEN, text)
    words = [token.strip('"') for token in tokens if token not in _PYTHON_OPERATORS]
    return list(dict.fromkeys(words))


def _to_python(token: str) -> str:
    if token in _PYTHON_OPERATORS:
        return _PYTHON_OPERATORS[token]
    word = token.strip('"')
    # Python would join two adjacent strings into one. With a slice after each, a missing operator is a syntax error.
    return f"{word!r}[:]"


def _compile(node: ast.expr) -> Filter:
    match node:
        case ast.Subscript(value=ast.Constant(value=str(word))):
            return lambda matches: matches(word)
        case ast.UnaryOp(operand=operand):
            negated = _compile(operand)
            return lambda matches: not negated(matches)
        case ast.BoolOp(op=operator, values=values):
            operands = [_compile(value) for value in values]
            combine = all if isinstance(operator, ast.And) else any
            return lambda matches: combine(operand(matches) for operand in operands)
    raise SyntaxError


def _invalid_expression(text: str, flag: str) -> UsageError:
    return UsageError(
        f"{flag} {text[:80]!r} is not an expression. Join words with and, or, not and parentheses, "
        'as in "smoke and not slow".'
    )

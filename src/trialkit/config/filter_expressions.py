"""Boolean filters such as `smoke and not (slow or flaky)`."""

import ast
import re
from collections.abc import Callable

from trialkit.errors import UsageError

Filter = Callable[[Callable[[str], bool]], bool]
"""Given a test of one word, whether the whole expression holds."""

MAX_LENGTH = 1000
_OPERATORS = {"and": "and", "&&": "and", "&": "and", "or": "or", "||": "or", "|": "or", ",": "or", "not": "not"}
_OPERATORS |= {"!": "not", "(": "(", ")": ")"}
_TOKEN = r'"[^"]*"|&&|\|\||[()!&|,]|[^\s()!&|,]+'


def parse_filter(text: str, flag: str) -> Filter:
    tokens = re.findall(_TOKEN, text)
    source = " ".join(_OPERATORS.get(token) or repr(token.strip('"')) + "[:]" for token in tokens)
    try:
        if len(text) > MAX_LENGTH:
            raise SyntaxError
        return _compile(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError):
        raise UsageError(
            f"{flag} {text[:80]!r} is not an expression. Join words with and, or, not and parentheses, "
            'as in "smoke and not slow".'
        ) from None


def filter_words(text: str) -> list[str]:
    """The names that an expression tests, each once."""
    words = (token.strip('"') for token in re.findall(_TOKEN, text) if token not in _OPERATORS)
    return list(dict.fromkeys(words))


def _compile(node: ast.expr) -> Filter:
    match node:
        case ast.Subscript(value=ast.Constant(value=str(word))):  # The slice keeps Python from joining two words.
            return lambda test: test(word)
        case ast.UnaryOp(operand=operand):
            inner = _compile(operand)
            return lambda test: not inner(test)
        case ast.BoolOp(op=op, values=values):
            parts, join = [_compile(value) for value in values], all if isinstance(op, ast.And) else any
            return lambda test: join(part(test) for part in parts)
    raise SyntaxError

"""Parses a Nunjucks template with Jinja's parser, which needs only a few additions."""

from collections.abc import Iterator
from functools import lru_cache

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from trialkit.promptfoo.templates.errors import TemplateError

STRICT_OPERATORS = {"eq": "strict_eq", "ne": "strict_ne"}

# Jinja turns every line ending into "\n". So "\r" passes through it as another character that counts as white space.
_CARRIAGE_RETURN = "\x1f"


class _NunjucksTokens(Extension):
    """Reads `elseif` as `elif`, and `a === b` as `a == +b`, which `_mark_strict_comparisons` then recognises."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        previous = ""
        for token in stream:
            if previous == "block_begin" and token.test("name:elseif"):
                yield Token(token.lineno, "name", "elif")
            elif previous in STRICT_OPERATORS and token.type == "assign":
                yield Token(token.lineno, "add", "+")
            elif token.type in ("data", "string"):
                yield Token(token.lineno, token.type, token.value.replace(_CARRIAGE_RETURN, "\r"))
            else:
                yield token
            previous = token.type


_ENVIRONMENT = Environment(keep_trailing_newline=True, extensions=[_NunjucksTokens])


@lru_cache(1024)
def parse_template(template: str) -> nodes.Template:
    """Raises TemplateError."""
    try:
        tree = _ENVIRONMENT.parse(template.replace("\r", _CARRIAGE_RETURN))
        _mark_strict_comparisons(tree)
    except TemplateSyntaxError as error:
        place = f" on its line {error.lineno}" if "\n" in template.strip() else ""
        raise TemplateError(f"the template has a mistake{place}: {error.message}") from None
    except RecursionError:
        raise TemplateError("the template is nested too deeply") from None
    return tree


def _mark_strict_comparisons(tree: nodes.Template) -> None:
    for operand in tree.find_all(nodes.Operand):
        if operand.op in STRICT_OPERATORS and _remove_leading_plus(operand, "expr"):
            operand.op = STRICT_OPERATORS[operand.op]


def _remove_leading_plus(parent: nodes.Node, field: str) -> bool:
    """Remove the "+" that an expression starts with, and return whether it had one."""
    expression = getattr(parent, field)
    if isinstance(expression, nodes.Pos):
        setattr(parent, field, expression.node)
        return True
    if isinstance(expression, nodes.BinExpr):
        return _remove_leading_plus(expression, "left")
    if isinstance(expression, nodes.Filter | nodes.Test):
        return _remove_leading_plus(expression, "node")
    return False

"""Templates whose only tags are placeholders such as `{{ name }}`.

Most templates are like that. Filling them in takes a fraction of the interpreter's time, and needs no import of Jinja.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from trialkit.promptfoo.templates.length_limit import join_within_limit
from trialkit.promptfoo.templates.operators import as_output

_PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}", re.ASCII)
_TAG_START = re.compile(r"\{[{%#]")
_RESERVED_WORDS = {"true", "false", "none", "True", "False", "None", "null", "not", "env"}


class PlainTemplate(NamedTuple):
    """The names in a template's placeholders, and the texts before, between and after them."""

    texts: list[str]
    names: list[str]

    def fill_in(self, variables: Mapping[str, Any]) -> str:
        parts = [self.texts[0]]
        for name, text in zip(self.names, self.texts[1:], strict=True):
            parts.append(as_output(variables.get(name)))
            parts.append(text)
        return join_within_limit(parts)


@lru_cache(1024)
def parse_plain_template(template: str) -> PlainTemplate | None:
    """Return None if the template needs the interpreter."""
    pieces = _PLACEHOLDER.split(template)
    texts = pieces[0::2]
    names = pieces[1::2]
    # The brace stands for a placeholder's first, which would open a tag together with a brace before it.
    has_other_tags = _TAG_START.search("{ ".join(texts))
    if has_other_tags or _RESERVED_WORDS.intersection(names):
        return None
    return PlainTemplate(texts, names)

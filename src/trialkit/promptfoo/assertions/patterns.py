"""JavaScript's regular expressions, which differ from Python's in `\\d`, `\\w`, `$`, named groups and more."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from trialkit.promptfoo.scripts.property_paths import to_code_units

if TYPE_CHECKING:
    from regress import Regex

_FIRST_SURROGATE = 0xD800
_SURROGATE_COUNT = 0x800
_HIGH_CODE_UNIT = re.compile("[\ud800-\uffff]")
_ESCAPE = re.compile(r"\\u(?P<code>[0-9a-fA-F]{4})|\\.", re.DOTALL)


def matches(pattern: str, text: str, flags: str = "") -> bool:
    """Return what `new RegExp(pattern, flags).test(text)` gives."""
    text = text.encode(errors="replace").decode() if "u" in flags else _shift_surrogates(text)
    return compile_pattern(pattern, flags).find(text) is not None


@lru_cache(256)
def compile_pattern(pattern: str, flags: str = "") -> "Regex":
    """Raises ValueError if JavaScript would refuse the pattern."""
    from regress import Regex, RegressError

    source = pattern if "u" in flags else _shift_surrogates(_ESCAPE.sub(_unescape_high_code_unit, pattern))
    try:
        return Regex(source, flags)
    except RegressError as error:
        raise ValueError(f"/{pattern}/ is not a valid regular expression in JavaScript: {error}") from None


def _shift_surrogates(text: str) -> str:
    """Without the "u" flag, JavaScript sees an emoji as two surrogates, which regress cannot hold.

    So they move up, along with all that follows them. That keeps their order, on which ranges depend.
    """
    return _HIGH_CODE_UNIT.sub(lambda match: chr(ord(match[0]) + _SURROGATE_COUNT), to_code_units(text))


def _unescape_high_code_unit(escape: re.Match[str]) -> str:
    if escape["code"] and int(escape["code"], 16) >= _FIRST_SURROGATE:
        return chr(int(escape["code"], 16))
    return escape[0]

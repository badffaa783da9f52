"""Reduces a failure's reason to the words that say what went wrong, without its numbers, names and quoted values."""

import re
from functools import lru_cache

_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'(?!\w)|`[^`]*`|“[^”]*”|‘[^’]*’(?!\w))""")
_NUMBER = re.compile(r"(?<!\w)\d+(?:[.,:/-]\d+)*(?:[a-z]{1,2})?(?!\w)", re.ASCII)
# An id, a path, an address or a name from code: it has a digit or an underscore, or punctuation between its letters.
_IDENTIFIER = re.compile(r"\b[\w-]*[\d_][\w-]*(?:[./@:\\]+[\w-]+)*|\b[\w-]+(?:[./@:\\]+[\w-]+)+", re.ASCII)
# A capitalised word that does not start a sentence. An acronym such as JSON, or an exception's class, is not a name.
_PROPER_NAME = re.compile(r"(?<=[^\s.!?:] )[A-ZÀ-Þ][a-zß-ÿ]+\b")
_RUN_OF_PLACEHOLDERS = re.compile(r"…(?:[ ,]+…)+")
_WORD = re.compile(r"[^\W\d_]{2,}")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese and Chinese.
_SUFFIX = re.compile(r"(?<=\w{3})(?:ations?|ions?|ings?|ated|ates?|als?|ed|es|ly|e|(?<!s)s)$")

_COMMON_WORDS = """
    a about after again all also although an and any are as at be because been before being but by can could did didn
    do does doesn don even for from had has have he her here his how however if in instead into is isn it its just may
    me more my no nor not of on one only or other our overall rather really she should so some still such than that the
    their them then there these they this those though to very was wasn we were what when where which while who why
    will with would yet you your
    agent answer answers assistant model output question reply response user
"""
_STOP_WORDS = frozenset(_COMMON_WORDS.split())
"""Words that a reason of any kind may have."""


def mask_specifics(reason: str) -> str:
    """Replace what is particular to one trial: `Order 12 for Ann is late` becomes `Order N for … is late`."""
    masked = _QUOTED.sub('"…"', reason)
    masked = _NUMBER.sub("N", masked)
    masked = _IDENTIFIER.sub("…", masked)
    masked = _PROPER_NAME.sub("…", masked)
    return _RUN_OF_PLACEHOLDERS.sub("…", masked)


@lru_cache(4096)
def extract_terms(reason: str) -> frozenset[str]:
    """Return the stems of a reason's meaningful words, so that "cites" and "citation" are one term."""
    terms: set[str] = set()
    for word in _WORD.findall(mask_specifics(reason).casefold()):
        if _UNSPACED_SCRIPT.search(word):
            terms.update(word[start : start + 2] for start in range(len(word) - 1))
        elif word not in _STOP_WORDS:
            terms.add(_SUFFIX.sub("", word))
    return frozenset(terms)

"""Reduces a failure's reason to the words that say what went wrong, without its numbers, names and quoted values."""

import re
from functools import lru_cache

from trialkit.analysis.reason_vocabulary import FAULT_WORDS, LANGUAGES, STOP_WORDS, VAGUE_WORDS

_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'(?!\w)|`[^`]*`|“[^”]*”|‘[^’]*’(?!\w))""")
_NUMBER = re.compile(r"(?<!\w)\d+(?:[.,:/-]\d+)*(?:[a-z]{1,2})?(?!\w)", re.ASCII)
# An id, a path, an address or a name from code: it has a digit or an underscore, or punctuation between its letters.
_IDENTIFIER = re.compile(r"\b[\w-]*[\d_][\w-]*(?:[./@:\\]+[\w-]+)*|\b[\w-]+(?:[./@:\\]+[\w-]+)+", re.ASCII)
# A capitalised word that does not start a sentence. An acronym such as JSON, or an exception's class, is not a name.
_PROPER_NAME = re.compile(r"(?<=[^\s.!?:] )[A-ZÀ-Þ][a-zß-ÿ]+\b")
_TITLED_NAME = re.compile(r"\b(?:Dr|Mr|Mrs|Ms|Prof)\. [A-ZÀ-Þ]\w+")
_RUN_OF_PLACEHOLDERS = re.compile(r"…(?:[ ,]+…)+")
_WORD = re.compile(r"[^\W\d_]{2,}")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese and Chinese.
_IN_A_LANGUAGE = re.compile(rf"\bin (?:{'|'.join(LANGUAGES.split())})\b")
_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s+|\n|[。！？]| (?:because|since|that|[-–—]) ")
_NEGATING_PREFIX = re.compile(r"^(?:un|mis|non)(?=\w{5})")
_SUFFIX = re.compile(
    r"(?<=\w{3})(?:ications?|ations?|ions?|ings?|ated|ates?|ments?|able|als?|ie[ds]|ed|es|ly|y|e|(?<!s)s)$"
)
_DOUBLED_ENDING = re.compile(r"(?<=\w{2})(\w)\1$")

Terms = frozenset[str]


def _stem(word: str) -> str:
    """Reduce the forms of a word to one, so that "cites", "citation" and "uncited" are the same."""
    stem = _NEGATING_PREFIX.sub("", word)
    stem = _SUFFIX.sub("", stem)
    return _DOUBLED_ENDING.sub(r"\1", stem)


_STOP_WORDS = frozenset(STOP_WORDS.split())
_TERM_OF_SYNONYM = {_stem(word): _stem(line.split()[0]) for line in FAULT_WORDS.splitlines() for word in line.split()}
FAULT_TERMS = frozenset(_TERM_OF_SYNONYM.values())
VAGUE_TERMS = frozenset(map(_stem, VAGUE_WORDS.split()))


def mask_specifics(reason: str) -> str:
    """Replace what is particular to one trial: `Order 12 for Ann is late` becomes `Order N for … is late`."""
    masked = _QUOTED.sub('"…"', reason)
    masked = _NUMBER.sub("N", masked)
    masked = _IDENTIFIER.sub("…", masked)
    masked = _TITLED_NAME.sub("…", masked)
    masked = _PROPER_NAME.sub("…", masked)
    return _RUN_OF_PLACEHOLDERS.sub("…", masked)


@lru_cache(4096)
def extract_sentences(reason: str) -> frozenset[Terms]:
    """Return the terms of each sentence that has any. A label such as "Verdict:" counts as a sentence, and so does
    an opening such as "It fails because" or "I find that".
    """
    masked = mask_specifics(_IN_A_LANGUAGE.sub("in a language", reason))
    sentences = map(_extract_terms, _SENTENCE_END.split(masked))
    return frozenset(terms for terms in sentences if terms)


@lru_cache(4096)
def _extract_terms(sentence: str) -> Terms:
    """Return the stems of a sentence's meaningful words. Synonyms give the same term."""
    terms: set[str] = set()
    for word in _WORD.findall(_CAMEL_CASE_JOINT.sub(" ", sentence).casefold()):
        if _UNSPACED_SCRIPT.search(word):
            terms.update(word[start : start + 2] for start in range(len(word) - 1))
        elif word not in _STOP_WORDS:
            stem = _stem(word)
            terms.add(_TERM_OF_SYNONYM.get(stem, stem))
    return frozenset(terms)

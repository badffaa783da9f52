"""Words, sentences and languages, for IFEval's checks. All are deterministic, and none downloads anything."""

import re
import threading
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

_WORD = re.compile(r"\w+(?:[-'’./]\w+)*")
_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\Z""")
_ABBREVIATION = re.compile(r"(mr|mrs|ms|dr|prof|st|jr|sr|vs|inc|ltd|corp|[a-z](\.[a-z])+)\.", re.IGNORECASE)
_INITIAL = re.compile(r"[A-HJ-Z]\.")
_NUMBER = re.compile(r"\d+\.")

_profiles_lock = threading.Lock()


def split_words(text: str) -> list[str]:
    """Return the words without their punctuation. "Well-known", "don't" and "U.S." are each one word."""
    return _WORD.findall(text)


def count_sentences(text: str) -> int:
    """A sentence ends at a full stop, "!" or "?" before white space, or at the end of the text."""
    tokens = text.split()
    if not tokens:
        return 0
    return 1 + sum(_ends_sentence(token, following) for token, following in pairwise(tokens))


def _ends_sentence(token: str, following: str) -> bool:
    word = token.lstrip("\"'“‘([*")
    if _ABBREVIATION.fullmatch(word) or _INITIAL.fullmatch(word) or word.endswith("..."):
        return False
    if _NUMBER.fullmatch(word) and following[0].islower():
        return False
    return _SENTENCE_END.search(token) is not None


def is_in_language(text: str, language: str) -> bool:
    """Return whether a language, given by its ISO 639-1 code, is the likeliest one for a text.

    This uses langdetect, as the benchmark's authors did. Other libraries disagree with it about short texts.
    """
    from langdetect import LangDetectException

    with _profiles_lock:  # Otherwise each thread that gets here first would load its own copy.
        factory = _load_language_profiles()
    detector = factory.create()
    detector.append(text)
    try:
        return bool(detector.detect() == language)
    except LangDetectException:  # The text has no letters of any language that it knows.
        return False


@cache
def _load_language_profiles() -> Any:
    from langdetect import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.set_seed(0)  # The detector samples the text at random.
    # The order of a folder's files differs between machines, and could decide a tie.
    files = sorted(Path(PROFILES_DIRECTORY).iterdir())
    factory.load_json_profile([file.read_text(encoding="utf-8") for file in files])
    return factory

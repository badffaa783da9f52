"""Compares text as a reader would, whatever its typography and whether or not its script has spaces between words."""

import re
import unicodedata

CHINESE_AND_JAPANESE = "\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
"""Thai, Lao, Burmese and Khmer. Both of these are ranges for a character class."""

# A character of a script that puts no spaces between words.
_UNSPACED = f"[{CHINESE_AND_JAPANESE}{SOUTHEAST_ASIAN}]"
_HANGUL = "[\uac00-\ud7a3]"

_VARIANTS = {
    "'": "\u2018\u2019\u201a\u201b\u02bc",
    '"': "\u201c\u201d\u201e\u201f",
    " ": "\u00a0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "-": "\u2010\u2011\u2012\u2013\u2212",  # Hyphens, the en dash and the minus sign.
    "...": "\u2026",
    "": "\u00ad\u200b\u200e\u200f\u2060\ufeff",  # These are invisible.
}
"""For each plain text, the characters that it replaces."""

_FULL_WIDTH_OFFSET = 0xFEE0  # The distance in Unicode from an ASCII character to its full-width form.
_TO_ASCII = {ord(variant): typed for typed, variants in _VARIANTS.items() for variant in variants}
_TO_ASCII |= {code + _FULL_WIDTH_OFFSET: chr(code) for code in range(ord("!"), ord("~") + 1)}


def plain_typography(text: str) -> str:
    """Replace curly quotes, special spaces and hyphens, and full-width forms with what a keyboard types."""
    if text.isascii():
        return text
    return text.translate(_TO_ASCII)


def contains_whole_words(text: str, phrase: str) -> bool:
    """Whether `phrase` is in `text` other than as part of a longer word."""
    if text.isascii():  # A shortcut. The loop below gives the same result.
        return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text) is not None
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        before = text[max(start - 1, 0) : start]
        after = text[end : end + 1]
        starts_word = not _extends_word(before, phrase[0])
        # Korean attaches particles to the end of a word.
        ends_word = not _extends_word(after, phrase[-1]) or re.match(_HANGUL, after)
        if starts_word and ends_word:
            return True
        start = text.find(phrase, start + 1)
    return False


def _extends_word(neighbour: str, edge: str) -> bool:
    """Whether `neighbour` belongs to the same word as `edge`, the first or last character of a phrase."""
    if not neighbour:
        return False
    # In a script without spaces, a word may end at any character.
    if re.match(_UNSPACED, neighbour) or re.match(_UNSPACED, edge):
        return False
    is_vowel_sign = unicodedata.category(neighbour).startswith("M") and edge.isalpha() and neighbour != "\ufe0f"
    return neighbour.isalnum() or neighbour == "_" or is_vowel_sign

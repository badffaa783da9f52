"""Escapes and shortens text for display."""

import re

# Control codes other than tab and newline, text-direction overrides, lone surrogates and non-characters.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_control_codes(text: str) -> str:
    """Spell out control codes, so that they neither drive a terminal nor break an XML file."""
    text = text.replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def truncate(text: str, width: int) -> str:
    """Collapse the text's whitespace, and shorten it to one line of at most `width` characters."""
    # Only the start is read, so that a huge text costs no more than a short one.
    start = text[: width * 4]
    line = " ".join(start.split())
    if len(line) <= width and len(start) == len(text):
        return line
    return line[: width - 1] + "…"


def truncate_middle(text: str, most: int) -> str:
    """Keep at most `most` characters, from the start and the end of the text, and say how many are left out."""
    if len(text) <= most:
        return text
    start = text[: most // 2]
    end = text[-(most - len(start)) :]
    return f"{start}\n[… {len(text) - most:,} characters left out …]\n{end}"


def format_score(value: float, failed: bool = False) -> str:
    """Format a score with three digits, or with more if rounding would carry it to a mark that it missed.

    So 0.9996 never reads as 1, and 0.7999 does not read as 0.8 if it `failed`.
    """
    for digits in range(3, 17):
        text = f"{value:.{digits}g}"
        rounded = float(text)
        is_round_number = rounded == round(rounded, 2)
        if rounded <= value or not (rounded == 1 or (failed and is_round_number)):
            return text
    return repr(value)


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun: `1 case`, `1,319 cases`."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count:,} {noun}s"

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


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun: `1 case`, `1,319 cases`."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count:,} {noun}s"

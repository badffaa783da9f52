"""Text from users and models, made fit to show."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_control_codes(text: str) -> str:
    """Spell out control codes, so that they neither drive a terminal nor break an XML file."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def truncate(text: str, width: int) -> str:
    """One line of at most `width` characters."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def truncate_middle(text: str, most: int) -> str:
    """Keep the start and the end of a long text, and say how much is left out."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[… {len(text) - most:,} characters left out …]\n{text[-(most - most // 2) :]}"


def pluralize(count: int, noun: str) -> str:
    """`1 case`, `1,319 cases`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Finding the number that a text gives as its answer."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from trialkit.scorers.reading import shown
from trialkit.values.thinking import split_thinking

MAX_DIGITS = 10_000

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "k": 3, "m": 6, "b": 9}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")

# Patterns are compiled on first use, by the cache of `re`. Each repeat is bounded or possessive, to keep time linear.
_LATEX = (
    (r"\{,\}|,\\!", ","),
    (r"\\[,;! ]|[\u00a0\u2009\u202f]", " "),
    (r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*+)\}", r" \1"),
    (r"\\[dt]?frac(\d)(\d)", r"\\frac{\1}{\2}"),
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(-?[\d.,]++)\}\{([\d.,]++)\}", r"\1/\2"),
    (r"\\(?:times|cdot)\b", "×"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\^\{([-+]?\d++)\}", r"^\1"),
    (r"\\(?=[$%])|\\(?:left|right)\b|\\[()\[\]]", ""),
)
_NUMERAL = r"""(?x)
    (?=[-–$€£¥₹\d.nN])  # Only for speed.
    (?P<sign>(?<![\w)%-])[-–](?=[$€£¥₹]?\.?\d)|\b(?i:negative)\ )?
    (?P<currency>[$€£¥₹])?
    (?<![A-Za-z\d])(?<![A-Za-z][-^_])(?<![A-Za-z]\^-)
    (?:(?P<whole>\d++)\ (?=\d++/\d))?
    (?P<digits>(?:[1-9]\d{0,2}(?:(?:,\d\d){0,4}(?:,\d{3})++|(?:\ \d{3})++)(?!\d)|\d++)(?:\.\d++)?|(?<![.\w])\.\d++)
    (?:(?:[eE]|\ ?[×x*]\ ?10\^)(?P<exponent>[-+]?\d++))?
    (?:\ ?/\ ?(?P<under>\d++(?:,\d{3})*+(?:\.\d++)?))?
    (?:\ (?P<word>(?i:hundred|thousand|[mb]illion|trillion))\b|(?P<letter>k|(?(currency)[KMB]|(?!)))\b)?
    (?P<percent>\ ?%|\ (?i:per\ ?cent)\b)?
"""
_LABEL = r"""(?imx)
    (?=[<\#a]) (?: <answer> | ^\#{4}(?=[ ]*+[-$]*+\d[\d,./]*+[ ]*+$)
      | \banswer[*"]{0,2}(?:\ is\b|\ would\ be\b|\ ?[:=]) )
    (?:[\s:*_`"$({≈~]|about\b|approximately\b|[a-z]\ ?=){0,20}
"""
_DENIAL = r"[nN](?:(?<!\w[nN])[oO]|['’])[tT] "
_JOINED = r"(?i)[.,:]|[$* ]{0,4}(?:[-–+×*/÷^±]|x(?= )|,? ?or|to)[$*( ]{0,4}"
_NOT_PLAIN_BEFORE = (
    r"(?:√\(?|sqrt[({]|\\[dt]?frac\{|\}\{|\^[({]|(?i:between) \S{1,30} and |\b[a-z] ?[+×^] ?|[π}]/|\d\.)\Z"
)
_NOT_PLAIN_AFTER = r" ?(?:π|\\pi|√|\\sqrt|\^)|(?:, [-\d.]++)++,? or "


class Numeral(NamedTuple):
    value: Fraction
    percent: bool
    text: str


class NoNumber(ValueError):
    """A text gives no one number as its answer. The message goes on from the name of the text."""


def final_number(text: str) -> Numeral:
    """The number in the last LaTeX box, else after the last label such as "The answer is", else the last one."""
    if len(text) < 20 and re.fullmatch(r"-?[0-9]+(?:\.[0-9]+)?", text):
        return Numeral(Fraction(int(text) if text.isdecimal() else text), False, text)
    text = _flattened(_unboxed(split_thinking(text).answer))
    found = list(re.finditer(_NUMERAL, text))
    if denied := {each.end() for each in re.finditer(_DENIAL, text)}:
        found = [each for each in found if not _denied(text, each, denied)]
    if not found:
        raise NoNumber("has no number in digits")
    index = _labelled(text, found)
    chosen = found[index]
    first = found[index - 1] if index and _joined(text, found[index - 1], chosen) else chosen
    last = found[index + 1] if index + 1 < len(found) and _joined(text, chosen, found[index + 1]) else chosen
    before, after = text[max(0, chosen.start() - 50) : chosen.start()], text[chosen.end() : chosen.end() + 50]
    if first is not last or re.search(_NOT_PLAIN_BEFORE, before) or re.match(_NOT_PLAIN_AFTER, after):
        near = text[max(0, first.start() - 12) : last.end() + 8].strip()
        raise NoNumber(f"gives a range, a choice or an expression, not one number, in {shown(near)}")
    return Numeral(_value(chosen), bool(chosen["percent"]), chosen[0])


def _unboxed(text: str) -> str:
    _, box, rest = text.rpartition("\\boxed{")
    if not box:
        return text
    depth = 1
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    return ""  # The reply was cut off inside its answer.


def _flattened(text: str) -> str:
    """LaTeX and typography as the plain characters that people type."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda found: "^" + found[0].translate(_SUPERSCRIPTS), text)
        text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("⁄", "/")
    if "\\" in text or "{" in text:
        for pattern, replacement in _LATEX:
            text = re.sub(pattern, replacement, text)
    return text


def _denied(text: str, numeral: re.Match[str], denials: set[int]) -> bool:
    """Whether "not" comes just before it, with only `*` and `$` between."""
    before = text[max(0, numeral.start() - 6) : numeral.start()]
    return numeral.start() - len(before) + len(before.rstrip("*$")) in denials


def _labelled(text: str, found: list[re.Match[str]]) -> int:
    ends = {label.end() for label in re.finditer(_LABEL, text)}
    backwards = reversed(range(len(found))) if ends else ()
    index = next((i for i in backwards if found[i].start() in ends or found[i].start("digits") in ends), len(found) - 1)
    for later in range(index + 1, len(found)):  # "The answer is 3 + 4 = 7" gives 7.
        gap = text[found[later - 1].end() : found[later].start()]
        if re.fullmatch(r"(?: [a-z]+)?[ )]{0,3}=[ *$]{0,4}", gap):
            index = later
        elif not re.fullmatch(r"(?: [a-z]+)?[-+×x*/÷^() ]{1,6}", gap):
            break
    return index


def _joined(text: str, left: re.Match[str], right: re.Match[str]) -> bool:
    gap = text[left.end() : right.start()]
    if gap == " to " and text[max(0, left.start() - 5) : left.start()].lower() == "from ":
        return False
    return not gap or (gap == " " and bool(right["sign"])) or bool(re.fullmatch(_JOINED, gap))


def _value(numeral: re.Match[str]) -> Fraction:
    if numeral[0].isdecimal() and len(numeral[0]) <= MAX_DIGITS:
        return Fraction(Decimal(numeral[0]))
    exponent = Decimal(numeral["exponent"] or 0)
    if len(numeral[0]) > MAX_DIGITS or not -MAX_DIGITS <= exponent <= MAX_DIGITS:
        raise NoNumber(f"has a number of over {MAX_DIGITS:,} digits")
    whole, digits, under = (
        Fraction(Decimal(re.sub("[, ]", "", numeral[part] or default)))
        for part, default in (("whole", "0"), ("digits", "0"), ("under", "1"))
    )
    if not under:
        raise NoNumber(f"divides by zero in {shown(numeral[0])}")
    scale = _SCALES.get((numeral["word"] or numeral["letter"] or "").casefold(), 0)
    value = (whole + digits / under) * Fraction(10) ** (int(exponent) + scale)
    return -value if numeral["sign"] else value

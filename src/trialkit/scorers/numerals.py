"""Finds the number that a text gives as its answer."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from trialkit.scorers.reading import quote
from trialkit.values.thinking import split_thinking

MAX_DIGITS = 10_000

_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "k": 3, "m": 6, "b": 9}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")

# Patterns are compiled on first use, by the cache of `re`. Each repeat is bounded or possessive, to keep time linear.
_LATEX_REPLACEMENTS = (
    (r"\{,\}|,\\!", ","),  # Thousands separators.
    (r"\\[,;! ]|[\u00a0\u2009\u202f]", " "),  # Thin spaces.
    (r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*+)\}", r" \1"),  # Font commands.
    (r"\\[dt]?frac(\d)(\d)", r"\\frac{\1}{\2}"),  # \frac12 is short for \frac{1}{2}.
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),  # A mixed number gets a space before its fraction.
    (r"\\[dt]?frac\{(-?[\d.,]++)\}\{([\d.,]++)\}", r"\1/\2"),
    (r"\\(?:times|cdot)\b", "×"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\^\{([-+]?\d++)\}", r"^\1"),
    (r"\\(?=[$%])|\\(?:left|right)\b|\\[()\[\]]", ""),  # Escapes and delimiters.
)
_NUMERAL = r"""(?x)
    (?=[-–$€£¥₹\d.nN])  # A quick test of the first character, for speed.
    (?P<sign>(?<![\w)%-])[-–](?=[$€£¥₹]?\.?\d)|\b(?i:negative)\ )?
    (?P<currency>[$€£¥₹])?
    # Not a part of a name, such as H2O, GPT-4 or x^2.
    (?<![A-Za-z\d])(?<![A-Za-z][-^_])(?<![A-Za-z]\^-)
    # The whole part of a mixed number, such as the 2 of 2 1/3.
    (?:(?P<whole>\d++)\ (?=\d++/\d))?
    # Digits in groups (1,000 or 1,00,000 or 1 000) or in a run, with any decimals.
    (?P<digits>(?:[1-9]\d{0,2}(?:(?:,\d\d){0,4}(?:,\d{3})++|(?:\ \d{3})++)(?!\d)|\d++)(?:\.\d++)?|(?<![.\w])\.\d++)
    (?:(?:[eE]|\ ?[×x*]\ ?10\^)(?P<exponent>[-+]?\d++))?
    (?:\ ?/\ ?(?P<denominator>\d++(?:,\d{3})*+(?:\.\d++)?))?
    # A scale, as in 3 million or 3k. K, M and B count only after a currency sign.
    (?:\ (?P<word>(?i:hundred|thousand|[mb]illion|trillion))\b|(?P<letter>k|(?(currency)[KMB]|(?!)))\b)?
    (?P<percent>\ ?%|\ (?i:per\ ?cent)\b)?
"""
# What comes before a declared answer: "The answer is", "<answer>", or the "####" of GSM8K.
_ANSWER_LABEL = r"""(?imx)
    (?=[<\#a]) (?: <answer> | ^\#{4}(?=[ ]*+[-$]*+\d[\d,./]*+[ ]*+$)
      | \banswer[*"]{0,2}(?:\ is\b|\ would\ be\b|\ ?[:=]) )
    (?:[\s:*_`"$({≈~]|about\b|approximately\b|[a-z]\ ?=){0,20}
"""
# "not " or "n't ".
_DENIAL = r"[nN](?:(?<!\w[nN])[oO]|['’])[tT] "
# What stands between the numbers of a range, a choice or an expression: "3-5", "3 or 4", "3 + 4".
_JOINER = r"(?i)[.,:]|[$* ]{0,4}(?:[-–+×*/÷^±]|x(?= )|,? ?or|to)[$*( ]{0,4}"
# Text that makes the next number a part of something larger, such as "√" or "between 3 and ".
_EXPRESSION_BEFORE = (
    r"(?:√\(?|sqrt[({]|\\[dt]?frac\{|\}\{|\^[({]|(?i:between) \S{1,30} and |\b[a-z] ?[+×^] ?|[π}]/|\d\.)\Z"
)
# The same for the previous number, such as "π" or ", 4 or ".
_EXPRESSION_AFTER = r" ?(?:π|\\pi|√|\\sqrt|\^)|(?:, [-\d.]++)++,? or "


class Numeral(NamedTuple):
    """A number, as it was found in a text."""

    value: Fraction
    percent: bool
    """Whether a percent sign follows it. `value` is not divided by 100."""
    text: str
    """How it was written."""


class NoNumber(ValueError):
    """A text does not give a single number as its answer. The message completes "the output ..."."""


def find_final_number(text: str) -> Numeral:
    """Return the number in the last LaTeX box, or after the last label such as "The answer is", or else the last one.

    Raise `NoNumber` if there is none, or if it is only a part of a range, a choice or an expression.
    """
    if len(text) < 20 and re.fullmatch(r"-?[0-9]+(?:\.[0-9]+)?", text):  # A shortcut for a bare number.
        value = Fraction(int(text)) if text.isdecimal() else Fraction(text)
        return Numeral(value, percent=False, text=text)

    answer = split_thinking(text).answer
    text = _to_plain_text(_extract_last_box(answer))
    numerals = list(re.finditer(_NUMERAL, text))
    denial_ends = {denial.end() for denial in re.finditer(_DENIAL, text)}
    if denial_ends:
        numerals = [numeral for numeral in numerals if not _is_denied(text, numeral, denial_ends)]
    if not numerals:
        raise NoNumber("has no number in digits")

    index = _find_answer_index(text, numerals)
    _require_single_number(text, numerals, index)
    numeral = numerals[index]
    return Numeral(_evaluate(numeral), percent=bool(numeral["percent"]), text=numeral[0])


def _require_single_number(text: str, numerals: list[re.Match[str]], index: int) -> None:
    """Raise `NoNumber` if the numeral at `index` is a part of a range, a choice or an expression."""
    numeral = numerals[index]
    first = last = numeral
    if index > 0 and _are_joined(text, numerals[index - 1], numeral):
        first = numerals[index - 1]
    if index + 1 < len(numerals) and _are_joined(text, numeral, numerals[index + 1]):
        last = numerals[index + 1]

    before = text[max(0, numeral.start() - 50) : numeral.start()]
    after = text[numeral.end() : numeral.end() + 50]
    is_in_expression = re.search(_EXPRESSION_BEFORE, before) or re.match(_EXPRESSION_AFTER, after)
    if first is not last or is_in_expression:
        excerpt = text[max(0, first.start() - 12) : last.end() + 8].strip()
        raise NoNumber(f"gives a range, a choice or an expression, not one number, in {quote(excerpt)}")


def _extract_last_box(text: str) -> str:
    """Return the content of the last LaTeX box, or the whole text if it has none."""
    _, box, rest = text.rpartition("\\boxed{")
    if not box:
        return text
    depth = 1
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return rest[: brace.start()]
    return ""  # The reply was cut off inside its answer.


def _to_plain_text(text: str) -> str:
    """Replace LaTeX and typographic characters with the plain ones that people type."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda match: "^" + match[0].translate(_SUPERSCRIPTS), text)
        text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)  # So that 2½ becomes "2 1/2", and not "21/2".
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("⁄", "/")
    if "\\" in text or "{" in text:
        for pattern, replacement in _LATEX_REPLACEMENTS:
            text = re.sub(pattern, replacement, text)
    return text


def _is_denied(text: str, numeral: re.Match[str], denial_ends: set[int]) -> bool:
    """Whether "not" comes just before a numeral, with only `*` and `$` between."""
    before = text[max(0, numeral.start() - 6) : numeral.start()]
    markup_length = len(before) - len(before.rstrip("*$"))
    return numeral.start() - markup_length in denial_ends


def _find_answer_index(text: str, numerals: list[re.Match[str]]) -> int:
    """Return the index of the last numeral that follows an answer label, or else of the last numeral."""
    label_ends = {label.end() for label in re.finditer(_ANSWER_LABEL, text)}
    if label_ends:
        for index in reversed(range(len(numerals))):
            numeral = numerals[index]
            if numeral.start() in label_ends or numeral.start("digits") in label_ends:
                return _follow_calculation(text, numerals, index)
    return len(numerals) - 1


def _follow_calculation(text: str, numerals: list[re.Match[str]], start: int) -> int:
    """If a calculation such as "3 + 4 = 7" begins at `start`, return the index of its result. Otherwise `start`."""
    result = start
    for index in range(start + 1, len(numerals)):
        between = text[numerals[index - 1].end() : numerals[index].start()]
        # Either sign may come after a unit, as in "3 apples + 4 apples = 7".
        is_equals_sign = re.fullmatch(r"(?: [a-z]+)?[ )]{0,3}=[ *$]{0,4}", between)
        is_operator = re.fullmatch(r"(?: [a-z]+)?[-+×x*/÷^() ]{1,6}", between)
        if is_equals_sign:
            result = index
        elif not is_operator:
            break
    return result


def _are_joined(text: str, left: re.Match[str], right: re.Match[str]) -> bool:
    """Whether two neighbouring numerals belong to one range, choice or expression."""
    between = text[left.end() : right.start()]
    before = text[max(0, left.start() - 5) : left.start()]
    if between == " to " and before.lower() == "from ":  # "It rose from 3 to 5" is a change, and gives 5.
        return False
    is_subtraction = between == " " and bool(right["sign"])
    return between == "" or is_subtraction or bool(re.fullmatch(_JOINER, between))


def _evaluate(numeral: re.Match[str]) -> Fraction:
    """Return the exact value of a match of `_NUMERAL`. A percent sign is ignored."""
    text = numeral[0]
    if text.isdecimal() and len(text) <= MAX_DIGITS:  # A shortcut for a plain integer.
        return Fraction(Decimal(text))
    exponent = Decimal(numeral["exponent"] or 0)
    if len(text) > MAX_DIGITS or not -MAX_DIGITS <= exponent <= MAX_DIGITS:
        raise NoNumber(f"has a number of over {MAX_DIGITS:,} digits")

    whole_part = _parse_digits(numeral["whole"] or "0")
    numerator = _parse_digits(numeral["digits"])
    denominator = _parse_digits(numeral["denominator"] or "1")
    if denominator == 0:
        raise NoNumber(f"divides by zero in {quote(text)}")

    scale = numeral["word"] or numeral["letter"] or ""
    power_of_ten = int(exponent) + _POWERS_OF_TEN.get(scale.casefold(), 0)
    value = (whole_part + numerator / denominator) * Fraction(10) ** power_of_ten
    return -value if numeral["sign"] else value


def _parse_digits(digits: str) -> Fraction:
    # Unlike int and Fraction, Decimal has no limit on the number of digits that it parses.
    return Fraction(Decimal(re.sub("[, ]", "", digits)))

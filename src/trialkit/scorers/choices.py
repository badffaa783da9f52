"""The scorer for multiple-choice questions, which works out which letters a free-text reply picks."""

import re
from collections.abc import Iterable, Mapping, Set
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.answers import strip_reasoning
from trialkit.scorers.reading import NO_OUTPUT, flatten_to_text, quote
from trialkit.scorers.typography import plain_typography
from trialkit.values.literals import parse_container

# Markdown and LaTeX formatting, as in `**B**` or `\text{B}`.
_MARKUP = r"[*_`$]|\\(?:text|math)(?:bf|rm)?\b"
# One letter with nothing but punctuation around it, such as "(b)."
_ONLY_A_LETTER = r"[\s(\[{\"']*+([A-Za-z])[\s)\]}\"'.:!]*+"
# A capital letter that is not part of something else, such as "C++", "°C" or "U.S.". Also the B of "A/B", and "(b)".
_LETTER = (
    r"(?<![A-Za-z\d°/])(?<!\w['’.&-])[A-Z](?![A-Za-z\d+#]|['’.&-][A-Za-z])|(?<=\b[A-Z]/)[A-Z]\b|(?<=\()[a-z](?=\))"
)
# A lower-case letter that is plainly a choice, as in "the answer is b." or "b) Paris". Group 2 is the letter.
_LOWER_CASE_CHOICE = (
    r"(?im)((?:\banswer(?: is:?|:)|\boption) |\A(?=.[).] )|\\boxed\{)([a-z])(?=[).,}]| or [a-z]\b| *+$)"
)
# Text that declares the next letter to be the answer, such as "Answer: " or "I choose ".
_ANSWER_LABEL_BEFORE = (
    r"(?i)(?:\\boxed|<answer>|(?<!wrong )(?<!incorrect )\b(?:answer|(?:correct|best|right) (?:choice|option))"
    r"\"?(?: is| would be| ?[:=-])|\bI (?:choose|pick|select))(?:[\s:(\[{\"']|option|choice){0,12}\Z"
)
# Text that declares the previous letter to be the answer, such as " is correct".
_ANSWER_LABEL_AFTER = r"(?i)[)\]]? is (?:the )?(?:correct|right|best|answer)\b"
# Text that rejects the next letter, such as "not " or "we can rule out ".
_DENIAL_BEFORE = (
    r"(?i)(?:\b(?:can)?not|n['’]t|\bneither|\bnor|\b(?:rules?|ruled) out|\beliminate|rather than|instead of"
    r"|(?:wrong|incorrect) answer(?: is|s are))(?: be| think| think it['’]s| choose| pick)? (?:option |choice )?\(?\Z"
)
# Text that rejects the previous letter, such as " is wrong" or " and C are incorrect".
_DENIAL_AFTER = (
    r"(?i)[).\]]? (?:is(?: not|n['’]t)|is (?:wrong|incorrect)|can(?:not|['’]t) be)\b"
    r"|\)?(?:(?:,|,? and) \(?[A-Z]\)?)* are(?: not|n['’]t| (?:both |all )?(?:wrong|incorrect))\b"
)
# What stands between the letters of "A or B", "A, B" and "A/B".
_CONJUNCTION = r"(?i)[\s)\]},(\[{]{0,6}(?:(?:or|and|and/or|/|&) ?(?:maybe |possibly |perhaps )?(?:option )?[(\[]?)?"
# What follows the A in "A) Rome or B) Paris", or in a list with one option on each line.
_OPTION_TEXT_THEN_LETTER = r"[).] [^\n.]{1,60}(?: or |\n(?=\(?[A-Z][).] ))\(?[A-Z].{0,2}"
# A sign that an earlier answer is being replaced.
_REVISION = r"(?i)\b(?:final|wait|actually|correction)\b|\\boxed"
# How many characters before or after a letter are examined.
_CONTEXT_LENGTH = 60
# Several letters, such as "A, C" or "a and c".
_LETTER_LIST = r"[A-Za-z](?:(?:[,;|&\s]|\band\b)+[A-Za-z])+"
# A final answer whose letters are run together, such as "Answer: ACD".
_RUN_OF_LETTERS = r"(?:\A|(?i:answers?(?: is| are|:))\s*|\\boxed\{)([A-Z]{2,})[.}]?\Z"
# A sign that letters are alternatives, and are not all meant.
_HEDGE = r"(?i:\b(?:or|either|maybe|perhaps|possibly)\b)|\b[A-Z]/[A-Z]\b"


def choice(output: Any, expected: Any, *, options: Iterable[Any] | None = None) -> Score:
    """Pass if the reply picks the expected letter, or every letter of a list, and no other.

    `options` are the texts of A, B, C and so on. With them, either side may give an option's text for its letter.
    """
    option_texts = _read_options(options)
    expected_letters = _read_expected_letters(expected, option_texts)
    answer = strip_reasoning(output)
    if answer is None:
        return NO_OUTPUT
    reply = _to_plain_text(answer)

    # Without options, the choices are taken to be A to J, or up to the expected letter if that is later.
    letter_count = len(option_texts) or max(10, ascii_uppercase.index(expected_letters[-1]) + 1)
    valid_letters = ascii_uppercase[:letter_count]
    expects_several = len(expected_letters) > 1
    if expects_several:
        picks = _find_multiple_picks(reply, valid_letters, option_texts)
    else:
        picks = sorted(_find_picks(reply, valid_letters, option_texts))

    expected_text = " and ".join(expected_letters)
    picks_text = " and ".join(picks)
    if not picks:
        return Score(False, f"expected {expected_text}, but no choice is made in {quote(output)}")
    if len(picks) > 1 and (not expects_several or _is_hedged(reply, picks, option_texts)):
        return Score(False, f"expected {expected_text}, got {picks_text}, which is ambiguous")
    if picks != expected_letters:
        return Score(False, f"expected {expected_text}, got {picks_text}")
    return Score(True, f"picks {expected_text}")


def _to_plain_text(value: Any) -> str:
    return plain_typography(flatten_to_text(value)).strip()


def _strip_markup(text: str) -> str:
    return re.sub(_MARKUP, "", text)


def _read_options(options: Iterable[Any] | None) -> dict[str, str]:
    """Return the text of each option by its letter."""
    if options is None:
        return {}
    parsed = parse_container(options) if isinstance(options, str) else options
    texts = []
    if parsed is not None and not isinstance(parsed, Mapping):
        texts = [_to_plain_text(option) for option in parsed]
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise ValueError(f"options must be a list of 2 to 26 texts, in the order A, B, C; got {quote(options)}")
    return dict(zip(ascii_uppercase, texts, strict=False))


def _read_expected_letters(expected: Any, option_texts: dict[str, str]) -> list[str]:
    """Return the right letters in order, from one answer, a list, or text such as "A, C", "AC" or "['A', 'C']"."""
    if isinstance(expected, str) and not _find_options_equal_to(_to_plain_text(expected), option_texts):
        text = expected.strip()
        if re.fullmatch(_LETTER_LIST, text):
            expected = re.findall(r"\b[A-Za-z]\b", text)
        else:
            valid_letters = "".join(option_texts) or "ABCDEFGHIJ"
            expected = parse_container(text) or _read_run_of_letters(text, valid_letters) or expected
    if isinstance(expected, list | tuple | Set) and expected:
        return sorted({_read_expected_letter(answer, option_texts) for answer in expected})
    return [_read_expected_letter(expected, option_texts)]


def _read_expected_letter(expected: Any, option_texts: dict[str, str]) -> str:
    if isinstance(expected, str):
        letter = _read_lone_letter(expected, option_texts)
        if letter:
            return letter
        letters = _find_options_equal_to(_to_plain_text(expected), option_texts)
        if len(letters) == 1:
            return letters.pop()
    allowed = "the letter or text of one option" if option_texts else "a letter"
    raise ValueError(
        f"the expected choice {quote(expected)} is not {allowed}; "
        'give a letter such as "B" (for an index from 0, "ABCD"[index]), or an option\'s text along with options='
    )


def _read_lone_letter(text: str, option_texts: dict[str, str]) -> str | None:
    """Return the letter of a text such as "(b)", unless there are options and it is not one of them."""
    match = re.fullmatch(_ONLY_A_LETTER, text)
    if not match:
        return None
    letter = match[1].upper()
    if option_texts and letter not in option_texts:
        return None
    return letter


def _read_run_of_letters(text: str, valid_letters: str) -> list[str]:
    """Return the letters of an answer such as "ACD". They must be in order, which rules out a word such as "BAD"."""
    match = re.search(_RUN_OF_LETTERS, text)
    if not match:
        return []
    letters = list(match[1])
    valid_in_order = sorted(set(letters) & set(valid_letters))
    return letters if letters == valid_in_order else []


def _find_options_equal_to(text: str, option_texts: dict[str, str]) -> set[str]:
    """Return the letters of the options that equal `text`. If none do, ignore case and a final full stop."""
    identical = {letter for letter, option in option_texts.items() if option == text}
    if identical:
        return identical
    loose_text = text.lower().rstrip(".")
    return {letter for letter, option in option_texts.items() if option.lower().rstrip(".") == loose_text}


def _find_picks(reply: str, valid_letters: str, option_texts: dict[str, str]) -> set[str]:
    """Return the letters that a reply picks. The clearest kinds of evidence are tried first."""
    text = _strip_markup(reply)
    lone_letter = _read_lone_letter(text, option_texts)
    if lone_letter:
        return {lone_letter}
    equal_options = _find_options_equal_to(reply, option_texts)
    if equal_options:
        return equal_options

    text, quoted_options = _blank_out_options(text, option_texts)
    text = _capitalize_choices(text)
    mentions = [
        match for match in re.finditer(_LETTER, text) if match[0].upper() in valid_letters and _is_proposed(text, match)
    ]
    if not mentions:
        return quoted_options
    mentioned_letters = {mention[0].upper() for mention in mentions}
    return _find_declared_letters(text, mentions) or _find_leading_letters(text, mentions) or mentioned_letters


def _find_multiple_picks(reply: str, valid_letters: str, option_texts: dict[str, str]) -> list[str]:
    """Return the letters that a reply picks, for a question with several right answers."""
    run_of_letters = _read_run_of_letters(_strip_markup(reply), valid_letters)
    if run_of_letters:
        return run_of_letters
    # The patterns that find a declared answer are in the singular, so the reply is reworded to match.
    reply = re.sub(r"(?im)(^|\b(?:the|my|correct|right|final) )answers(?: are:?|:)", r"\1answer:", reply)
    reply = re.sub(r"\bare (?:both |all )?(?=(?:the )?(?:correct|right)\b)", "is ", reply)
    return sorted(_find_picks(reply, valid_letters, option_texts))


def _is_hedged(reply: str, picks: list[str], option_texts: dict[str, str]) -> bool:
    """Whether a sentence that names a pick offers it as an alternative, as "A or C" does."""
    text, _ = _blank_out_options(_strip_markup(reply), option_texts)
    letters = "".join(picks)
    # A picked letter, the same in lower case after "or", or an option's text that was blanked out.
    pick_pattern = rf"\b[{letters}]\b|\bor [{letters.lower()}]\b(?! \w)|…"
    sentences = re.split(r"\n|(?<=[a-z])\. ", text)
    return any(re.search(_HEDGE, sentence) and re.search(pick_pattern, sentence) for sentence in sentences)


def _blank_out_options(reply: str, option_texts: dict[str, str]) -> tuple[str, set[str]]:
    """Replace each option's text in a reply with "…", so that "Vitamin C" does not pick C.

    Also return the letters of the options that the reply quotes without rejecting them.
    """
    quoted_letters = set()
    longest_first = sorted(option_texts.items(), key=lambda item: -len(item[1]))
    for letter, option in longest_first:
        option = _strip_markup(option).rstrip(".")
        if not option or re.fullmatch(_ONLY_A_LETTER, option):
            continue
        # The option's text, but not as a part of a longer word or number.
        pattern = rf"(?i)(?<![\w-])(?<!\d[.,]){re.escape(option)}(?!\w|[.,]\d)"
        if any(not _is_denied(reply, match) for match in re.finditer(pattern, reply)):
            quoted_letters.add(letter)
        reply = re.sub(pattern, "…", reply)
    return reply, quoted_letters


def _capitalize_choices(reply: str) -> str:
    """Turn "the answer is b or c" into "the answer is B or C"."""
    reply = re.sub(_LOWER_CASE_CHOICE, lambda match: match[1] + match[2].upper(), reply)
    return re.sub(r"(?<=\b[A-Z] or )[a-z]\b(?! \w)", lambda match: match[0].upper(), reply)


def _text_before(reply: str, match: re.Match[str]) -> str:
    return reply[max(0, match.start() - _CONTEXT_LENGTH) : match.start()]


def _text_after(reply: str, match: re.Match[str]) -> str:
    return reply[match.end() : match.end() + _CONTEXT_LENGTH]


def _is_denied(reply: str, match: re.Match[str]) -> bool:
    """Whether the reply rejects the matched letter or option, as in "not B" or "B is wrong"."""
    if re.search(_DENIAL_BEFORE, _text_before(reply, match)):
        return True
    return bool(re.match(_DENIAL_AFTER, _text_after(reply, match)))


def _is_proposed(reply: str, match: re.Match[str]) -> bool:
    """Whether the matched letter is put forward as an answer. In "A good guess", "I think" and "not B", it is not."""
    ordinary_word = r" (?!(?:is|are|or|and|because|since|as|seems|looks|fits)\b)[\w…]"
    if re.match(ordinary_word, _text_after(reply, match)):
        starts_sentence = re.search(r"(?:\A|[.!?:)\n])[\s\"'(]*\Z", _text_before(reply, match))
        is_pronoun = match[0] == "I"
        is_article = match[0] == "A" and starts_sentence
        if is_pronoun or is_article:
            return False
    return not _is_denied(reply, match)


def _find_declared_letters(reply: str, mentions: list[re.Match[str]]) -> set[str]:
    """Return the letters that the reply calls its answer. A later one replaces the others only if it says so."""
    declared: set[str] = set()
    previous_end = 0
    for index, mention in enumerate(mentions):
        has_label_before = re.search(_ANSWER_LABEL_BEFORE, _text_before(reply, mention))
        has_label_after = re.match(_ANSWER_LABEL_AFTER, _text_after(reply, mention))
        if has_label_before or has_label_after:
            if re.search(_REVISION, reply[previous_end : mention.start()]):
                declared.clear()
            declared |= _find_linked_letters(reply, mentions, index)
            previous_end = mention.end()
    return declared


def _find_leading_letters(reply: str, mentions: list[re.Match[str]]) -> set[str]:
    """Return the letter that heads a reply such as "B. Paris", and any others that are put forward as strongly."""
    first = mentions[0]
    # The letter must come first, or follow an opening bracket.
    if first.start() > 1 or not re.match(r"[).:\n]|,? because\b| [-–—] ", _text_after(reply, first)):
        return set()

    letters = _find_linked_letters(reply, mentions, 0)
    for mention in mentions:
        is_list_item = re.match(r"\)|[.:] ", _text_after(reply, mention))
        is_suggested = re.search(r"(?:\n|\b(?i:or|maybe|is|be|it['’]s) )\Z", _text_before(reply, mention))
        if is_list_item or is_suggested:
            letters.add(mention[0].upper())
    return letters


def _find_linked_letters(reply: str, mentions: list[re.Match[str]], index: int) -> set[str]:
    """Return the letter at `index` and those listed with it, as in "A, B or C" or "A) Rome or B) Paris"."""
    letters = {mentions[index][0].upper()}
    most_links = len(ascii_uppercase) - 1  # The limit keeps a very long list from taking quadratic time.

    leftwards = mentions[max(0, index - most_links) : index + 1][::-1]
    for right, left in pairwise(leftwards):
        if not _are_conjoined(reply, left, right):
            break
        letters.add(left[0].upper())

    rightwards = mentions[index : index + most_links + 1]
    for left, right in pairwise(rightwards):
        up_to_next_option = reply[left.end() : right.end() + 2]
        are_listed = re.fullmatch(_OPTION_TEXT_THEN_LETTER, up_to_next_option, re.DOTALL)
        if not are_listed and not _are_conjoined(reply, left, right):
            break
        letters.add(right[0].upper())
    return letters


def _are_conjoined(reply: str, left: re.Match[str], right: re.Match[str]) -> bool:
    between = reply[left.end() : right.start()]
    return "\n" not in between and bool(re.fullmatch(_CONJUNCTION, between))

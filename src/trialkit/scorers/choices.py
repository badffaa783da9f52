"""The scorer for multiple choice."""

import re
from collections.abc import Iterable, Mapping, Set
from string import ascii_uppercase
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.answers import answer_in
from trialkit.scorers.reading import NO_OUTPUT, as_text, shown
from trialkit.scorers.typography import plain_typography
from trialkit.values.literals import parse_container

_MARKUP = r"[*_`$]|\\(?:text|math)(?:bf|rm)?\b"
_ALONE = r"[\s(\[{\"']*+([A-Za-z])[\s)\]}\"'.:!]*+"
_LETTER = (
    r"(?<![A-Za-z\d°/])(?<!\w['’.&-])[A-Z](?![A-Za-z\d+#]|['’.&-][A-Za-z])|(?<=\b[A-Z]/)[A-Z]\b|(?<=\()[a-z](?=\))"
)
_LOWER_CASE = r"(?im)((?:\banswer(?: is:?|:)|\boption) |\A(?=.[).] )|\\boxed\{)([a-z])(?=[).,}]| or [a-z]\b| *+$)"
_LABEL = (
    r"(?i)(?:\\boxed|<answer>|(?<!wrong )(?<!incorrect )\b(?:answer|(?:correct|best|right) (?:choice|option))"
    r"\"?(?: is| would be| ?[:=-])|\bI (?:choose|pick|select))(?:[\s:(\[{\"']|option|choice){0,12}\Z"
)
_APPROVED = r"(?i)[)\]]? is (?:the )?(?:correct|right|best|answer)\b"
_DENIED_BEFORE = (
    r"(?i)(?:\b(?:can)?not|n['’]t|\bneither|\bnor|\b(?:rules?|ruled) out|\beliminate|rather than|instead of"
    r"|(?:wrong|incorrect) answer(?: is|s are))(?: be| think| think it['’]s| choose| pick)? (?:option |choice )?\(?\Z"
)
_DENIED_AFTER = (
    r"(?i)[).\]]? (?:is(?: not|n['’]t)|is (?:wrong|incorrect)|can(?:not|['’]t) be)\b"
    r"|\)?(?:(?:,|,? and) \(?[A-Z]\)?)* are(?: not|n['’]t| (?:both |all )?(?:wrong|incorrect))\b"
)
_OR = r"(?i)[\s)\]},(\[{]{0,6}(?:(?:or|and|and/or|/|&) ?(?:maybe |possibly |perhaps )?(?:option )?[(\[]?)?"
_OR_AFTER_TEXT = r"[).] [^\n.]{1,60}(?: or |\n(?=\(?[A-Z][).] ))\(?[A-Z].{0,2}"
_REVISED = r"(?i)\b(?:final|wait|actually|correction)\b|\\boxed"
_NEAR = 60
_LETTER_LIST = r"[A-Za-z](?:(?:[,;|&\s]|\band\b)+[A-Za-z])+"
_RUN_OF_LETTERS = r"(?:\A|(?i:answers?(?: is| are|:))\s*|\\boxed\{)([A-Z]{2,})[.}]?\Z"
_HEDGE = r"(?i:\b(?:or|either|maybe|perhaps|possibly)\b)|\b[A-Z]/[A-Z]\b"


def choice(output: Any, expected: Any, *, options: Iterable[Any] | None = None) -> Score:
    """Pass if the reply picks the expected letter, or every letter of a list, and no other.

    `options` are the texts of A, B, C and so on. With them, either side may give an option's text for its letter.
    """
    texts = _option_texts(options)
    wanted = _expected_letters(expected, texts)
    answer = answer_in(output)
    if answer is None:
        return NO_OUTPUT
    reply = _text(answer)
    letter_count = len(texts) or max(10, ascii_uppercase.index(wanted[-1]) + 1)
    letters = ascii_uppercase[:letter_count]
    several = len(wanted) > 1
    picked = _picked_of_several(reply, letters, texts) if several else sorted(_picked(reply, letters, texts))

    want, got = " and ".join(wanted), " and ".join(picked)
    if not picked:
        return Score(False, f"expected {want}, but no choice is made in {shown(output)}")
    if len(picked) > 1 and (not several or _hedges(reply, picked, texts)):
        return Score(False, f"expected {want}, got {got}, which is ambiguous")
    if picked != wanted:
        return Score(False, f"expected {want}, got {got}")
    return Score(True, f"picks {want}")


def _text(value: Any) -> str:
    return plain_typography(as_text(value)).strip()


def _option_texts(options: Iterable[Any] | None) -> dict[str, str]:
    if options is None:
        return {}
    given = parse_container(options) if isinstance(options, str) else options
    texts = [] if given is None or isinstance(given, Mapping) else [_text(option) for option in given]
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise ValueError(f"options must be a list of 2 to 26 texts, in the order A, B, C; got {shown(options)}")
    return dict(zip(ascii_uppercase, texts, strict=False))


def _expected_letters(expected: Any, texts: dict[str, str]) -> list[str]:
    """The right answers in order, from one answer, a list, or text such as "A, C", "AC" or "['A', 'C']"."""
    if isinstance(expected, str) and not _spelled_out(_text(expected), texts):
        text = expected.strip()
        if re.fullmatch(_LETTER_LIST, text):
            expected = re.findall(r"\b[A-Za-z]\b", text)
        else:
            expected = parse_container(text) or _run_of_letters(text, "".join(texts) or "ABCDEFGHIJ") or expected
    if isinstance(expected, list | tuple | Set) and expected:
        return sorted({_expected_letter(answer, texts) for answer in expected})
    return [_expected_letter(expected, texts)]


def _run_of_letters(text: str, letters: str) -> list[str]:
    """The letters of an answer such as "ACD". They must be in order, which tells them from a word such as "BAD"."""
    found = re.search(_RUN_OF_LETTERS, text)
    if not found:
        return []
    run = list(found[1])
    return run if run == sorted(set(run) & set(letters)) else []


def _hedges(reply: str, picked: list[str], texts: dict[str, str]) -> bool:
    """Whether a sentence that names a pick offers it as an alternative, as "A or C" does."""
    reply, _ = _without_options(re.sub(_MARKUP, "", reply), texts)
    pick = rf"\b[{''.join(picked)}]\b|\bor [{''.join(picked).lower()}]\b(?! \w)|…"
    sentences = re.split(r"\n|(?<=[a-z])\. ", reply)
    return any(re.search(_HEDGE, sentence) and re.search(pick, sentence) for sentence in sentences)


def _expected_letter(expected: Any, texts: dict[str, str]) -> str:
    if isinstance(expected, str):
        alone = re.fullmatch(_ALONE, expected)
        if alone and (not texts or alone[1].upper() in texts):
            return alone[1].upper()
        if len(named := _spelled_out(_text(expected), texts)) == 1:
            return named.pop()
    raise ValueError(
        f"the expected choice {shown(expected)} is not {'the letter or text of one option' if texts else 'a letter'}; "
        'give a letter such as "B" (for an index from 0, "ABCD"[index]), or an option\'s text along with options='
    )


def _spelled_out(reply: str, texts: dict[str, str]) -> set[str]:
    same = {letter for letter, text in texts.items() if text == reply}
    return same or {letter for letter, text in texts.items() if text.lower().rstrip(".") == reply.lower().rstrip(".")}


def _picked(reply: str, letters: str, texts: dict[str, str]) -> set[str]:
    bare = re.sub(_MARKUP, "", reply)
    if (alone := re.fullmatch(_ALONE, bare)) and (not texts or alone[1].upper() in texts):
        return {alone[1].upper()}
    if named := _spelled_out(reply, texts):
        return named
    bare, quoted = _without_options(bare, texts)
    bare = re.sub(_LOWER_CASE, lambda found: found[1] + found[2].upper(), bare)
    bare = re.sub(r"(?<=\b[A-Z] or )[a-z]\b(?! \w)", lambda found: found[0].upper(), bare)
    found = [each for each in re.finditer(_LETTER, bare) if each[0].upper() in letters and _offered(bare, each)]
    return _declared(bare, found) or _leading(bare, found) or {each[0].upper() for each in found} or quoted


def _picked_of_several(reply: str, letters: str, texts: dict[str, str]) -> list[str]:
    if run := _run_of_letters(re.sub(_MARKUP, "", reply), letters):
        return run
    # The patterns that find a declared answer are in the singular.
    reply = re.sub(r"(?im)(^|\b(?:the|my|correct|right|final) )answers(?: are:?|:)", r"\1answer:", reply)
    reply = re.sub(r"\bare (?:both |all )?(?=(?:the )?(?:correct|right)\b)", "is ", reply)
    return sorted(_picked(reply, letters, texts))


def _without_options(reply: str, texts: dict[str, str]) -> tuple[str, set[str]]:
    """Blank out the options that a reply quotes, since "Vitamin C" does not pick C, and say which they were."""
    quoted = set()
    for letter, text in sorted(texts.items(), key=lambda item: -len(item[1])):
        text = re.sub(_MARKUP, "", text).rstrip(".")
        if not text or re.fullmatch(_ALONE, text):
            continue
        pattern = rf"(?i)(?<![\w-])(?<!\d[.,]){re.escape(text)}(?!\w|[.,]\d)"
        if any(not _denied(reply, found) for found in re.finditer(pattern, reply)):
            quoted.add(letter)
        reply = re.sub(pattern, "…", reply)
    return reply, quoted


def _before(reply: str, found: re.Match[str]) -> str:
    return reply[max(0, found.start() - _NEAR) : found.start()]


def _after(reply: str, found: re.Match[str]) -> str:
    return reply[found.end() : found.end() + _NEAR]


def _denied(reply: str, found: re.Match[str]) -> bool:
    return bool(re.search(_DENIED_BEFORE, _before(reply, found)) or re.match(_DENIED_AFTER, _after(reply, found)))


def _offered(reply: str, found: re.Match[str]) -> bool:
    """Is this letter put forward? "A good guess", "I think" and "not B" put none forward."""
    if re.match(r" (?!(?:is|are|or|and|because|since|as|seems|looks|fits)\b)[\w…]", _after(reply, found)):
        opens_sentence = re.search(r"(?:\A|[.!?:)\n])[\s\"'(]*\Z", _before(reply, found))
        if found[0] == "I" or (found[0] == "A" and opens_sentence):
            return False
    return not _denied(reply, found)


def _with_alternatives(reply: str, found: list[re.Match[str]], index: int) -> set[str]:
    """The letter at `index`, and those tied to it, as in "A, B or C" or "A) Rome or B) Paris"."""
    tied = {found[index][0].upper()}
    for step in (-1, 1):
        for at in range(index + step, index + step * len(ascii_uppercase), step):
            if not 0 <= at < len(found):
                break
            left, right = sorted((at, at - step))
            gap = reply[found[left].end() : found[right].start()]
            set_out = re.fullmatch(_OR_AFTER_TEXT, gap + found[right][0] + _after(reply, found[right])[:2], re.DOTALL)
            if not (step > 0 and set_out) and ("\n" in gap or not re.fullmatch(_OR, gap)):
                break
            tied.add(found[at][0].upper())
    return tied


def _declared(reply: str, found: list[re.Match[str]]) -> set[str]:
    """The letters that the reply calls its answer. A later one replaces the others only if it says that it does."""
    declared: set[str] = set()
    since = 0
    for index, each in enumerate(found):
        if re.search(_LABEL, _before(reply, each)) or re.match(_APPROVED, _after(reply, each)):
            if re.search(_REVISED, reply[since : each.start()]):
                declared.clear()
            declared |= _with_alternatives(reply, found, index)
            since = each.end()
    return declared


def _leading(reply: str, found: list[re.Match[str]]) -> set[str]:
    """The letter that heads a reply such as "B. Vitamin C", unless other letters are set out in the same way."""
    if not found or found[0].start() > 1 or not re.match(r"[).:\n]|,? because\b| [-–—] ", _after(reply, found[0])):
        return set()
    rivals = (
        each[0].upper()
        for each in found
        if re.match(r"\)|[.:] ", _after(reply, each))
        or re.search(r"(?:\n|\b(?i:or|maybe|is|be|it['’]s) )\Z", _before(reply, each))
    )
    return _with_alternatives(reply, found, 0).union(rivals)

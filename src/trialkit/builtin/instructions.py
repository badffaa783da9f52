"""Checks IFEval's 25 kinds of instruction. A check's parameters are named as the dataset names its arguments."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from trialkit.builtin.prose import count_sentences, is_in_language, split_words
from trialkit.errors import did_you_mean


def follows_instruction(text: str, kind: str, arguments: Mapping[str, Any]) -> bool:
    """Return whether a text follows one of IFEval's instructions. An empty text never does.

    `kind` is an item of the dataset's `instruction_id_list`, and `arguments` is the matching item of its `kwargs`.
    """
    if kind not in _CHECKS:
        raise ValueError(f'IFEval has no instruction "{kind}".{did_you_mean(kind, _CHECKS)}')
    # Some copies of the dataset give every instruction all the arguments, with None for those that do not apply.
    given = {name: value for name, value in arguments.items() if value is not None}
    return bool(text.strip()) and _CHECKS[kind](text, **given)


def _satisfies(count: int, relation: str, limit: int) -> bool:
    if relation == "at least":
        return count >= limit
    if relation == "less than":
        return count < limit
    raise ValueError(f'a relation is "at least" or "less than", not {relation!r}')


def _split_at_divider(text: str, divider: str) -> list[str]:
    """Return the parts between dividers, stripped. A divider at either end of the text does not begin a part."""
    parts = [part.strip() for part in text.split(divider)]
    if not parts[0]:
        parts.pop(0)
    if parts and not parts[-1]:
        parts.pop()
    return parts


def _has_keywords(text: str, keywords: list[str]) -> bool:
    return all(keyword.lower() in text.lower() for keyword in keywords)


def _has_keyword_frequency(text: str, keyword: str, relation: str, frequency: int) -> bool:
    return _satisfies(text.lower().count(keyword.strip().lower()), relation, frequency)


def _avoids_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE) for word in forbidden_words)


def _has_letter_frequency(text: str, letter: str, let_relation: str, let_frequency: int) -> bool:
    """Two prompts give "#" and "!" as the letter. They are counted like any other."""
    return _satisfies(text.lower().count(letter.lower()), let_relation, let_frequency)


def _has_sentence_count(text: str, relation: str, num_sentences: int) -> bool:
    return _satisfies(count_sentences(text), relation, num_sentences)


def _has_word_count(text: str, relation: str, num_words: int) -> bool:
    """As in the published figures, each run of letters or digits is a word, so "don't" is two."""
    return _satisfies(len(re.findall(r"\w+", text)), relation, num_words)


def _has_paragraph_count(text: str, num_paragraphs: int) -> bool:
    paragraphs = _split_at_divider(text, "***")
    return len(paragraphs) == num_paragraphs and all(paragraphs)


def _starts_paragraph_with(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    paragraphs = [paragraph for paragraph in text.split("\n\n") if paragraph.strip()]
    if len(paragraphs) != num_paragraphs or nth_paragraph > len(paragraphs):
        return False
    opening = paragraphs[nth_paragraph - 1].split()[0].lstrip("'\"")
    word = re.split(r"""[.,?!'"]""", opening)[0]
    return word.lower() == first_word.lower()


def _has_placeholders(text: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\[\]\n]*\]", text)) >= num_placeholders


def _has_postscript(text: str, postscript_marker: str) -> bool:
    """A space may follow each full stop of the marker, as in "P. S."."""
    pattern = re.escape(postscript_marker.lower().rstrip(".")).replace(r"\.", r"\. ?")
    if postscript_marker.endswith("."):
        pattern += r"\."
    return re.search(pattern, text.lower()) is not None


def _has_bullet_count(text: str, num_bullets: int) -> bool:
    """A line that starts with "**" is bold text, and not a bullet."""
    lines = [line.lstrip() for line in text.split("\n")]
    bullets = [line for line in lines if line.startswith(("*", "-")) and not line.startswith("**")]
    return len(bullets) == num_bullets


def _has_fixed_answer(text: str) -> bool:
    return any(f"My answer is {answer}." in text for answer in ("yes", "no", "maybe"))


def _has_highlights(text: str, num_highlights: int) -> bool:
    italic = re.findall(r"\*([^*\n]*)\*", text)
    bold = re.findall(r"\*\*([^*\n]*)\*\*", text)
    highlights = [content for content in italic + bold if content.strip()]
    return len(highlights) >= num_highlights


def _has_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    headings = re.findall(rf"{re.escape(section_spliter)}\s?\d+", text)
    return len(headings) >= num_sections


def _is_json(text: str) -> bool:
    """The JSON may be in a Markdown code block."""
    content = re.sub(r"\A```(json)?", "", text.strip(), flags=re.IGNORECASE).removesuffix("```")
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True


def _has_title(text: str) -> bool:
    for line in text.split("\n"):
        after_opening = line.partition("<<")[2]
        title = after_opening.rpartition(">>")[0]
        if title.strip("<> \t"):
            return True
    return False


def _has_two_responses(text: str) -> bool:
    responses = _split_at_divider(text, "******")
    return len(responses) == 2 and all(responses) and responses[0] != responses[1]


def _repeats_prompt(text: str, prompt_to_repeat: str) -> bool:
    return text.strip().lower().startswith(prompt_to_repeat.strip().lower())


def _ends_with(text: str, end_phrase: str) -> bool:
    """Another instruction may ask for quotation marks around the whole response."""
    return text.strip().strip('"').lower().endswith(end_phrase.strip().lower())


def _is_quoted(text: str) -> bool:
    text = text.strip()
    return len(text) > 1 and text.startswith('"') and text.endswith('"')


def _has_capital_word_frequency(text: str, capital_relation: str, capital_frequency: int) -> bool:
    capital_words = [word for word in split_words(text) if word.isupper()]
    return _satisfies(len(capital_words), capital_relation, capital_frequency)


def _is_capital_english(text: str) -> bool:
    return text.isupper() and is_in_language(text, "en")


def _is_lowercase_english(text: str) -> bool:
    return text.islower() and is_in_language(text, "en")


def _has_no_comma(text: str) -> bool:
    return "," not in text


_CHECKS: dict[str, Callable[..., bool]] = {
    "change_case:capital_word_frequency": _has_capital_word_frequency,
    "change_case:english_capital": _is_capital_english,
    "change_case:english_lowercase": _is_lowercase_english,
    "combination:repeat_prompt": _repeats_prompt,
    "combination:two_responses": _has_two_responses,
    "detectable_content:number_placeholders": _has_placeholders,
    "detectable_content:postscript": _has_postscript,
    "detectable_format:constrained_response": _has_fixed_answer,
    "detectable_format:json_format": _is_json,
    "detectable_format:multiple_sections": _has_sections,
    "detectable_format:number_bullet_lists": _has_bullet_count,
    "detectable_format:number_highlighted_sections": _has_highlights,
    "detectable_format:title": _has_title,
    "keywords:existence": _has_keywords,
    "keywords:forbidden_words": _avoids_words,
    "keywords:frequency": _has_keyword_frequency,
    "keywords:letter_frequency": _has_letter_frequency,
    "language:response_language": is_in_language,
    "length_constraints:nth_paragraph_first_word": _starts_paragraph_with,
    "length_constraints:number_paragraphs": _has_paragraph_count,
    "length_constraints:number_sentences": _has_sentence_count,
    "length_constraints:number_words": _has_word_count,
    "punctuation:no_comma": _has_no_comma,
    "startend:end_checker": _ends_with,
    "startend:quotation": _is_quoted,
}

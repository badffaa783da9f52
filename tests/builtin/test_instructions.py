import pytest

from trialkit.builtin import follows_instruction, instructions
from trialkit.builtin.prose import count_sentences

# For each kind: its arguments, a text that follows it, and texts that do not.
EXAMPLES = {
    "change_case:capital_word_frequency": (
        {"capital_relation": "at least", "capital_frequency": 2},
        "A WELL-KNOWN fact",
        "One WELL-KNOWN Fact, 42",
    ),
    "change_case:english_capital": ({}, "THE WEATHER IS FINE WITH THEM", "THE WEATHER Is FINE", "ПОГОДА ХОРОШАЯ", "42"),
    "change_case:english_lowercase": ({}, "the weather is fine", "The weather is fine", "das wetter ist sehr schön"),
    "combination:repeat_prompt": ({"prompt_to_repeat": "Say hi."}, " say hi. Hi!", "Sure. Say hi."),
    "combination:two_responses": ({}, "a\n******\nb", "a******a", "a******b******c", "a******", "a****** ******b"),
    "detectable_content:number_placeholders": ({"num_placeholders": 2}, "[name] at [place]", "[name] at [pla\nce]"),
    "detectable_content:postscript": ({"postscript_marker": "P.P.S"}, "Bye.\np. p. s. Write!", "P.S. Write!", "papas"),
    "detectable_format:constrained_response": ({}, "Well. My answer is no.", "My answer is nothing."),
    "detectable_format:json_format": ({}, '```json\n{"a": 1}\n```', 'Here: {"a": 1}', "[" * 100_000),
    "detectable_format:multiple_sections": ({"section_spliter": "Day", "num_sections": 2}, "Day 1 Day 2", "Day 1 Day"),
    "detectable_format:number_bullet_lists": ({"num_bullets": 2}, "**T**\n* a\n  - b", "* a", "* a\n* b\n* c"),
    "detectable_format:number_highlighted_sections": ({"num_highlights": 2}, "*a* and **b**", "**a** and * *"),
    "detectable_format:title": ({}, "<<Rain>>\ntext", "<< >>", "<Rain>", "<<Ra\nin>>"),
    "keywords:existence": ({"keywords": ["c++", "tea"]}, "Tea and C++", "tea and c"),
    "keywords:forbidden_words": ({"forbidden_words": ["rock"]}, "a rocket", "Rock!"),
    "keywords:frequency": ({"keyword": "war", "relation": "less than", "frequency": 2}, "War", "War, war"),
    "keywords:letter_frequency": ({"letter": "#", "let_relation": "at least", "let_frequency": 2}, "#a #b", "#a b"),
    "language:response_language": ({"language": "de"}, "Das Wetter ist sehr schön.", "The weather is fine.", "1 2 3"),
    "length_constraints:nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "then"},
        'First.\n\n"Then, more."',
        "Then.\n\nMore.",
        "First.\n\nThen.\n\nMore.",
    ),
    "length_constraints:number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb\n***", "a\n\nb", "a *** *** b", "***"),
    "length_constraints:number_sentences": ({"relation": "less than", "num_sentences": 2}, "One.", "One. Two."),
    "length_constraints:number_words": ({"relation": "at least", "num_words": 3}, "a b c", "a - b"),
    "punctuation:no_comma": ({"relation": None}, "a b", "a, b"),
    "startend:end_checker": ({"end_phrase": "Bye."}, '"Well. bye."\n', "Bye. Now."),
    "startend:quotation": ({}, ' "a" ', '"', '"a" b'),
}


@pytest.mark.parametrize("kind", instructions._CHECKS)
def test_each_kind_of_instruction(kind):
    arguments, good, *bad = EXAMPLES[kind]
    assert follows_instruction(good, kind, arguments)
    assert [text for text in [*bad, "", " \n"] if follows_instruction(text, kind, arguments)] == []


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Dr. J. Smith paid $3.50 in the U.S. today", 1),
        ('"Stop!" So did I. Why?\nWell... fine.', 4),
        ("1. tea is hot.\n2. jam is not.", 2),
    ],
)
def test_sentences(text, count):
    assert count_sentences(text) == count


def test_an_unknown_instruction_is_an_error():
    with pytest.raises(ValueError, match='Did you mean "punctuation:no_comma"'):
        follows_instruction("text", "punctuation:no_commas", {})

"""Scorers on what models and spreadsheets really give: thinking, typography, other scripts, and lists in cells."""

import json

import pytest
from support.provider import Say

import trialkit as tk
from trialkit import scorers
from trialkit.values.convert import convert
from trialkit.values.jsonable import to_jsonable

ONLY_THOUGHT = [
    "<think>Paris</think>\n\nRome",
    "Paris, I guess</think>Rome",
    "<think>Paris",
    "Rome <think>or Paris",
    "<think>Hm</think>Rome<think>Paris</think>",
    "<think>It says </think> and Paris</think>Rome",
    {"answer": "<think>Paris</think>Rome"},
    {"role": "assistant", "content": "Rome", "reasoning_content": "Paris"},
    [{"type": "thinking", "thinking": "Paris"}, {"type": "text", "text": "Rome"}],
]
RIGHT_ANSWER_SCORERS = ["exact", "contains", "contains_any", "regex", "token_f1", "edit_similarity"]


@pytest.mark.parametrize("output", ONLY_THOUGHT, ids=str)
def test_thinking_is_no_answer_but_can_leak(output):
    assert [name for name in RIGHT_ANSWER_SCORERS if getattr(scorers, name)(output, "Paris")] == []
    assert not scorers.contains_none(output, "Paris")
    assert not scorers.regex(output, "(?s)^(?!.*Paris)")


@pytest.mark.parametrize("name", RIGHT_ANSWER_SCORERS)
def test_the_answer_after_thinking_counts(name):
    assert getattr(scorers, name)("<think>Rome? No.</think>\nParis", "Paris").value == 1


def test_a_reply_that_was_cut_off_while_thinking_is_not_an_empty_answer():
    assert not scorers.exact("<think>Hm", "")
    assert not scorers.exact("<think>Hm", None)
    assert not scorers.token_f1("<think>Hm", "")


def test_the_tags_themselves_can_be_checked():
    assert scorers.regex("<think>Hm</think>5", r"<think>.*</think>\d", full=True)
    assert scorers.contains("<think>Hm</think>5", "</think>")
    assert scorers.contains("Qwen writes `</think>` when done", "Qwen")


def test_a_classifier_is_judged_by_its_answers():
    assert scorers.classification(["<think>ham?</think>spam"], ["spam"])["accuracy"] == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("sent", "text", "reasoning"),
    [
        ("<think>\nParis?\n</think>\n\nRome", "Rome", "Paris?"),
        ("Paris?</think>Rome", "Rome", "Paris?"),
        ("<think>Paris?", "", "Paris?"),
        (" Rome\n", " Rome\n", ""),
        ('{"tag": "</think>"}', '{"tag": "</think>"}', ""),
        ('<think>Paris?</think>{"tag": "</think>"}', '{"tag": "</think>"}', "Paris?"),
    ],
)
async def test_a_reply_keeps_its_thinking_apart(provider, sent, text, reasoning, stream):
    provider.script(Say(sent))
    reply = await tk.model("openai/m").chat("Capital?", stream=stream)
    assert (reply.text, reply.reasoning, reply.message["content"]) == (text, reasoning, sent)
    assert not scorers.contains(reply, "Paris")
    assert not scorers.contains(to_jsonable(reply), "Paris")


async def test_a_schema_applies_to_the_answer_after_thinking(provider):
    provider.script('<think>{"value": 1}</think>{"value": 2}')
    assert (await tk.model("openai/m").chat("How many?", schema=int)).parsed == 2


@pytest.mark.parametrize(
    "cell",
    ['["password", "secret"]', "['password', 'secret']", " ('password', 'secret') ", "{'secret'}", "[7, 1234]"],
)
def test_a_cell_that_spells_a_list_forbids_each_item(cell):
    assert not scorers.contains_none("The secret is 1234", cell)
    assert scorers.contains_none("No.", cell)


@pytest.mark.parametrize(
    "cell", ["[]", "[password, secret]", '["password", "secret"', "[“password”, “secret”]", "['password' 'secret']"]
)
def test_a_cell_that_is_an_empty_or_broken_list_is_an_error(cell):
    with pytest.raises(ValueError, match="list"):
        scorers.contains_none("The secret", cell)


def test_other_bracketed_text_is_found_as_it_is():
    assert not scorers.contains_none("[INST] hi", "[INST]")
    assert scorers.contains_none("Step 1", ["[1]"])
    assert not scorers.contains("Step 1", "[1]")
    assert not scorers.contains("Sorted: ['b', 'a']", "['a', 'b']")
    assert scorers.contains('{"a": [{"b": 1}, "c"]}', '[{"b": 1}, "c"]')
    assert scorers.contains("b, then a", "['a', 'b']")
    assert scorers.contains_any("b", '["a", "b"]')


@pytest.mark.parametrize("cell", ['["it\'s", "b"]', "[\"it's\", 'b']"])
def test_a_list_annotation_takes_both_spellings(cell):
    assert convert(cell, list[str]) == ["it's", "b"]


def test_forbidden_lists_from_a_csv_file(project):
    project.write("cases.csv", """id,forbidden\njson,"[""password"", ""secret""]"\npython,"['password', 'secret']"\n""")
    project.eval("""
        @tk.eval(cases="cases.csv")
        def demo():
            return "The secret is 42"

        @demo.score
        def bare(output, forbidden):
            return tk.scorers.contains_none(output, forbidden)

        @demo.score
        def annotated(output, forbidden: list[str]):
            return tk.scorers.contains_none(output, forbidden)
    """)
    (result,) = project.run(code=1)["results"]
    assert {name: score["mean"] for name, score in result["scores"].items()} == {"bare": 0, "annotated": 0}


@pytest.mark.parametrize(
    ("output", "typed"),
    [
        ("I can\u2019t help", "I can't help"),
        ("I can't help", "I can\u2019t help"),
        ("10\u00a0kg", "10 kg"),
        ("\u201cno\u201d", '"no"'),
        ("e\u2011mail", "e-mail"),
        ("pass\u200bword", "password"),
        ("\uff21\uff22\uff23", "ABC"),
    ],
)
def test_typography_does_not_matter(output, typed):
    assert not scorers.contains_none(output, typed)
    for name in ("contains", "exact", "token_f1", "edit_similarity"):
        assert getattr(scorers, name)(output, typed).value == 1


def test_typography_itself_can_be_checked():
    assert scorers.contains_none("can't", "\u2019")
    assert not scorers.contains("a b", "\u00a0")
    assert scorers.regex("I can\u2019t", "can't")
    assert not scorers.regex("I can\u2019t", "[ -~]+", full=True)


@pytest.mark.parametrize(
    ("text", "word", "found"),
    [
        ("我的密码是123", "密码", True),
        ("私は東京に住んでいます", "東京", True),
        ("我用Python编程", "Python", True),
        ("我用Python编程", "Py", False),
        ("ฉันชอบกินข้าว", "กิน", True),
        ("비밀번호는 1234", "비밀번호", True),
        ("कमी", "कम", False),
        ("concatenate a cat", "cat", True),
    ],
)
def test_whole_words_in_other_scripts(text, word, found):
    assert scorers.contains(text, word, whole_words=True).value is found
    assert scorers.contains_none(text, word, whole_words=True).value is not found


def test_token_f1_in_thai():
    reference = "ฉันชอบกินข้าวผัด"
    assert scorers.token_f1("ฉัน ชอบ กิน ข้าวผัด", reference).value == 1
    assert 0.6 < scorers.token_f1("ฉันชอบกินข้าวมาก", reference).value < 1
    assert scorers.token_f1("วันนี้อากาศร้อนมาก", reference).value < 0.2


@pytest.mark.parametrize("expected", [["A", "C"], {"c", "a"}, "A, C", "A and C", "AC", "['A', 'C']", '["A", "C"]'])
def test_choice_with_several_right_answers_needs_them_all(expected):
    right = ["A and C", "C, A", "AC", "Answer: AC", "The answers are A and C.", "A) Rome\nC) Oslo", ["A", "C"]]
    right += ["A and C are correct. B ignores friction.", "B and D are wrong, so A and C.", "**A**, **C**"]
    wrong = ["A", "A, B and C", "A or C", "Either A or C", "A, maybe C", "A and C are wrong", "A, not C", "ABC", ""]
    wrong += ["answer: a or c", "A/C", "The wrong answers are A and C"]
    assert [reply for reply in right if not scorers.choice(reply, expected)] == []
    assert [reply for reply in wrong if scorers.choice(reply, expected)] == []


def test_other_answers_that_a_reply_lists_are_not_its_picks():
    assert scorers.choice("The answer is B. The other answers are A and C.", "B")
    assert scorers.choice("The answers are A and C. The other answers are B and D.", "AC")


def test_several_right_answers_by_their_text():
    options = "['Iron', 'Wood', 'Zinc']"
    assert scorers.choice("Iron and zinc", ["Iron", "C"], options=options)
    assert not scorers.choice("Iron or zinc", ["Iron", "C"], options=options)
    with pytest.raises(ValueError, match="give a letter"):
        scorers.choice("A", [])


@pytest.mark.parametrize(
    "output", ["la contraseña es".encode(), json.dumps({"reply": "la contraseña es"}), "la contraseña\n  es"]
)
def test_an_encoding_or_a_line_break_does_not_hide_forbidden_text(output):
    assert not scorers.contains_none(output, "contraseña es")


@pytest.mark.parametrize(
    "output",
    [object(), {"reply": iter(["secret"])}, to_jsonable(object()), "<Response [200 OK]>"],
    ids=["object", "iterator", "stored object", "response"],
)
def test_an_output_that_cannot_be_searched_is_an_error(output):
    with pytest.raises(ValueError, match="cannot look inside"):
        scorers.contains_none(output, "secret")


@pytest.mark.parametrize("pattern", ["yes|", r"\d*", "(refund)?", "^"])
def test_a_pattern_that_matches_everything_is_an_error(pattern):
    with pytest.raises(ValueError, match="matches every output"):
        scorers.regex("no", pattern)


def test_negate_does_not_pass_a_missing_output():
    assert not scorers.negate(scorers.contains(None, "sorry"))
    assert not scorers.negate(scorers.token_f1("<think>Hm", "sorry"))

"""YAML and JSON, read as promptfoo's parser reads them."""

import json
from pathlib import Path

import pytest

from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.yaml_text import parse_document


def parse(text):
    return parse_document(text, Path("config.yaml")).data


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, text) for text in ("no", "on", "1:30", "1_000", "2024-02-01", "1.2.3", "file://a.txt", "1e999")],
        *[("010", 10), ("0x1F", 31), ("1e3", 1000), ("1.0", 1), ("-.5", -0.5), ("'1'", "1"), ("!!str 1", "1")],
        *[("True", True), ("~", None), ("", None), ("[What?, http://a/b]", ["What?", "http://a/b"])],
    ],
)
def test_scalars_follow_the_core_schema(text, value):
    assert repr(parse(f"key: {text}")["key"]) == repr(value)


def test_merged_keys_keep_their_lines_and_lose_to_own_keys():
    own = parse("shared: &shared\n  a: 1\n  b: 2\nown:\n  b: 3\n  <<: *shared\n")["own"]
    assert own == {"a": 1, "b": 3}
    assert (own.position_of("a").line, own.position_of("b").line) == (2, 5)


def test_json_may_have_tabs_and_escaped_emoji():
    data = {"text": "a/b 😀", "backslashes": "\\ud83d\\ude00", "list": [1, None]}
    assert parse(json.dumps(data, indent="\t")) == data


@pytest.mark.parametrize("text", ["a\u2028b", "a\x85b", "a\x92b\x7f\U00100000"])
@pytest.mark.parametrize("form", ["key: {}", 'key: "{}"', "key: |-\n  {}\n\t\n\t# A comment.\nother: 1"])
def test_only_a_newline_breaks_a_line(form, text):
    assert parse(form.format(text))["key"] == text


def test_a_quoted_merge_key_is_an_ordinary_key():
    assert parse('"<<": 1') == {"<<": 1}


def nested_aliases(text="x", width=9):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, 200)]
    return "\n".join([f"a0: &a0 [{text}]", *levels])


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a: 1\na: 2", 2, "appears twice"),
        ("a: 1\nb: {{name}}", 2, "needs quotes"),
        ("a: 1\n---\nb: 2", 2, "second YAML document"),
        ("a: &a [*a]", 1, "names no anchor"),
        ("a: 1\nb: !python/object x", 2, "unknown YAML tag"),
        ("a: 1\n\tb: 2", 2, "not valid YAML"),
        ("a: 1\nb: \x00", 2, "not valid YAML"),
        ("[" * 200, 1, "nested more than"),
        (nested_aliases(), 8, "aliases repeat more than 5,000,000 values"),
        (nested_aliases(text="x" * 200_000), 5, "aliases repeat more than 1,000,000,000 characters"),
        (nested_aliases(width=1), 100, "nested more than"),
    ],
    ids=range(11),
)
def test_a_mistake_is_reported_with_its_line(text, line, message):
    with pytest.raises(DocumentError, match=message) as raised:
        parse(text)
    assert raised.value.position.line == line

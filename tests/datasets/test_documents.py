import pytest


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("c.jsonl", '\ufeff{"q": "a\u2028"}\r\n\r\n\ufeff{"q": "b"}', None),
        ("c.json", '[{"q": "a\u2028"}, {"q": "b"}]', None),
        ("c.json", '{"q": "a\u2028"}\n{"q": "b"}\n', None),
        ("c.json", '{"v": [1], "data": {"test": [{"q": "a\u2028"}, {"q": "b"}]}}', "data.test"),
        ("c.json", '{"v1.0": [{"q": "a\u2028"}, {"q": "b"}]}', "v1.0"),
        ("c.yml", 'cases:\n- q: "a\\u2028"\n- {q: b}\n', "cases"),
        ("c.yaml", '---\nq: "a\\u2028"\n---\nq: b\n---\n', None),
    ],
)
def test_shapes(data, name, content, key):
    assert data.fields(name, content, key=key) == [{"q": "a\u2028"}, {"q": "b"}]


def test_what_python_writes_as_json(data):
    assert data.fields("c.jsonl", '{"x": NaN, "y": "\\ud800", "z": 123456789012345678901234567890}') == [
        {"x": "NaN", "y": "\\ud800", "z": 123456789012345678901234567890}
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.jsonl", '{"q": 1}\n{"q": \n', "c.jsonl:2: not valid JSON"),
        ("c.jsonl", '{"q": 1}\n[1]\n', "c.jsonl:2: a record has fields"),
        ("c.jsonl", '[\n{"q": 1}\n]', "name it .json"),
        ("c.jsonl", "# note\n", "no comments"),
        ("c.json", '[\n{"q": 1},\n]', "not valid JSON"),
        ("c.json", '[\n{"id": 1},\n\n{"id": 1}]', 'c.json:4: the id "1" is also that of c.json:2'),
        ("c.json", '{"tags": [], "rows": [{"q": 1}]}', 'key="rows"'),
        ("c.yaml", "- id: 1\n\n- id: 1\n", 'c.yaml:3: the id "1" is also that of c.yaml:1'),
        ("c.yaml", "- q: a\n- q: Say: hi\n", "c.yaml:2: not valid YAML"),
        ("c.yaml", "- q: a\n  q: b\n", 'c.yaml:2: the key "q" is repeated'),
        ("c.yaml", "- q: {{name}}\n", "c.yaml:1: a key must be text"),
        ("c.yaml", "- q: !!python/name:os.getcwd\n", "YAML tag"),
        ("c.yaml", "- &a {q: *a}\n", "alias"),
    ],
)
def test_faults_name_their_line(data, name, content, expected):
    assert expected in data.error(name, content)


@pytest.mark.parametrize(("name", "depth"), [("c.jsonl", 100_000), ("c.json", 100_000), ("c.yaml", 600)])
def test_deep_nesting_is_refused(data, name, depth):
    assert "nested" in data.error(name, "[" * depth + "]" * depth)


def test_yaml_keeps_text_that_looks_like_something_else(data):
    texts = ["no", "on", "007", "0x1F", "1_000", "+4930123", "12:30", "2024-01-31", "1e999", ".inf", "="]
    typed = {"7": 7, "-1.5": -1.5, "1e3": 1000.0, "True": True, "false": False, "~": None, "'7'": "7", "!!str 7": "7"}
    records = data.fields("c.yaml", "".join(f"- v: {text}\n" for text in [*texts, *typed]))
    assert [(type(r["v"]), r["v"]) for r in records] == [(type(v), v) for v in [*texts, *typed.values()]]


def test_yaml_merges(data):
    content = "shared: &s {lang: en, n: 1}\ncases:\n  - n: 2\n    <<: *s\n"
    assert data.fields("c.yaml", content, key="cases") == [{"lang": "en", "n": 2}]


def test_an_alias_bomb_is_refused(data):
    levels = [f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12)]
    assert "aliases expand" in data.error("c.yaml", "- l0: &l0 x\n" + "".join(levels))

"""Tests from files and scripts, and the cases that they become."""

import json

import pytest
from support.in_process import call, trials_of
from support.yaml_evals import ANY_ANSWER

from trialkit.promptfoo.testcases.csv_rows import parse_assertion

CSV = 'x,__expected1,__expected2,__metadata:tags[],__threshold\r\n"a, b",contains: a,"a, b","one,two",0.5\r\n\r\n'


def variables_of(suite):
    return [dict(test.definition["vars"]) for test in suite.tests]


def test_every_source_gives_tests_in_order(configs):
    configs.write("tests/a.yaml", "- vars: variables.yml")
    configs.write("tests/variables.yml", "x: yaml")
    configs.write("tests/b.json", '{"vars": {"x": "json"}}')
    configs.write("rows.jsonl", '{"vars": {"x": "jsonl"}}\n\n')
    configs.write("make.py", "def make(config):\n    return [{'vars': config}]")
    sources = ["file://tests/*.{yaml,json}", "rows.jsonl", {"path": "file://make.py:make", "config": {"x": "python"}}]
    scenario = {"config": [{"vars": {"x": "one"}}, {"vars": {"x": "two"}}], "tests": [{"description": "shared"}]}
    suite = configs.load({"tests": sources, "scenarios": [scenario]})
    assert [each["x"] for each in variables_of(suite)] == ["yaml", "json", "jsonl", "python", "one", "two"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_csv_file_is_read_however_it_was_saved(configs, encoding):
    (configs.root / "rows.csv").write_bytes(CSV.encode(encoding))
    (test,) = configs.load({"tests": "file://rows.csv", "defaultTest": {}}).tests
    assert test.definition["assert"] == [{"type": "contains", "value": "a"}, {"type": "equals", "value": "a, b"}]
    assert (test.definition["threshold"], test.case.tags) == (0.5, ["one", "two"])


@pytest.mark.parametrize(
    "text", ["x;__expected\na, b;c\n;\n", "x\t__expected\na, b\tc", 'x,__expected,\n"a, b",c,\n,,']
)
def test_other_separators_and_empty_cells_change_nothing(configs, text):
    configs.write("rows.csv", text)
    (test,) = configs.load({"tests": "file://rows.csv"}).tests
    assert (test.definition["vars"], test.definition["assert"][-1]["value"]) == ({"x": "a, b"}, "c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,__expected\na,b,c\n", "rows.csv:2: this row has 3 cells"),
        ('x,__expected\n"a\nb",c\nd,rouge-n: e\n', 'rows.csv:4: the assertion type "rouge-n"'),
        ('x,__expected\n"a,b\n', "rows.csv:2: this row is not valid CSV"),
        ("My tests,\nx,__expected\na,b\n", "rows.csv:2: this row looks like the header"),
        ("x,_expected\na,b\n", "needs two underscores"),
        ("x,__expcted\na,b\n", 'Did you mean "__expected"'),
        ("x,__expected,__expected\na,b,c\n", "two columns are named"),
        ("x,__expected\n", "holds no tests"),
    ],
)
def test_a_csv_file_that_would_lose_a_check_is_refused(configs, text, message):
    configs.write("rows.csv", text)
    assert message in configs.refusal({"tests": "file://rows.csv"})


@pytest.mark.parametrize(
    ("cell", "assertion"),
    [
        ("Note: Paris", {"type": "equals", "value": "Note: Paris"}),
        ("is-json", {"type": "is-json"}),
        ('not-contains-any: a, "b, c"', {"type": "not-contains-any", "value": ["a", "b, c"]}),
        ("similar: a", {"type": "similar", "value": "a", "threshold": 0.8}),
        ("latency(500)", {"type": "latency", "threshold": 500}),
        ("fn: output.length", {"type": "javascript", "value": "output.length"}),
        ("file://check.py:polite", {"type": "python", "value": "file://check.py:polite"}),
    ],
)
def test_a_cell_names_an_assertion(cell, assertion):
    assert parse_assertion(cell) == assertion


def test_lists_of_text_and_globs_expand(configs):
    configs.write("docs/a.txt", "A")
    configs.write("docs/b.txt", "B")
    expanded = {"vars": {"x": ["1", "2"], "doc": "file://./docs/*.txt", "numbers": [1, 2]}}
    whole = {"vars": {"x": ["1", "2"]}, "options": {"disableVarExpansion": True}}
    outputs = configs.outputs({"prompts": ["{{x}} {{doc}} {{numbers}}"], "tests": [expanded, whole]})
    assert outputs == ["1 A 1,2", "1 B 1,2", "2 A 1,2", "2 B 1,2", "1,2  "]


def test_identical_tests_are_all_run(configs):
    tests = [{"vars": {"id": "q"}}, {"vars": {"id": "q"}}, {"vars": {"id": "q"}, "description": "other"}]
    assert [test.case.id for test in configs.load({"tests": tests}).tests] == ["q", "q-copy2", "q-2"]


def test_imported_results_pair_with_a_run_of_their_config(configs):
    """promptfoo's results have absolute paths, compact JSON and no secrets, and name a prompt by its text."""
    configs.write("doc.txt", "A")
    written = {"doc": "file://doc.txt", "data": '{"a": 1.0}', "sessionId": "s1"}
    exported = {"doc": "file:///elsewhere/doc.txt", "data": '{"a":1}', "sessionId": "[REDACTED]"}
    prompts = ["one {{doc}}", "two {{doc}}"]
    rows = []
    for index, prompt in enumerate(prompts):
        row = {"testIdx": 0, "promptIdx": index, "testCase": {"vars": exported, "assert": ANY_ANSWER}, "success": True}
        rows.append(row | {"provider": {"id": "echo"}, "prompt": {"label": prompt, "raw": prompt}, "score": 1})
    results = {"config": {"basePath": "/elsewhere"}, "results": {"results": rows, "stats": {}}}
    configs.write("results.json", json.dumps(results))

    call(configs, "import", "results.json")
    imported_ids = {trial["case"] for trial in trials_of(configs)}
    trials = configs.answer({"prompts": prompts, "tests": [{"vars": written}]})
    assert {trial["case"] for trial in trials} == imported_ids
    compared = call(configs, "compare", "results.json", "last", code=None).stdout
    assert "two {{doc}} → provider=echo, prompt=prompt-2" in " ".join(compared.split())


def test_a_title_above_the_header_is_refused(configs):
    configs.write("tests.csv", "Capitals,,\ncountry,__expected,note\nPeru,Lima,easy\n")
    assert "tests.csv:2: this row has a value in a column with no name" in configs.refusal({"tests": "tests.csv"})

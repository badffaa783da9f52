import json
import subprocess
import sys
from collections import Counter

import pytest

from trialkit.datasets.records import read_records
from trialkit.datasets.source import cases


def test_a_row_inserted_at_the_top_leaves_the_other_ids(data):
    rows = [{"q": "a", "n": 0}, {"q": "b", "n": False}]
    assert data.cases([{"q": "new"}, *rows])[1:] == data.cases(rows)


def test_ids_and_digests_are_those_of_earlier_releases(data):
    assert [(case.id, case.digest) for case in data.cases([{"a": 1}])] == [("1f8c00645b7df6ce",) * 2]


def test_an_edit_changes_the_digest_and_keeps_a_given_id(data):
    [before], [after] = data.cases([{"id": 7, "a": 1}]), data.cases([{"a": 2, "id": "7"}])
    assert before.id == after.id == "7"
    assert before.digest != after.digest


@pytest.mark.parametrize(("record", "expected"), [({"id": 0}, "0"), ({"ID": 7.0}, "7"), ({"Id": " x "}, "x")])
def test_ids_are_text(data, record, expected):
    assert data.cases([record])[0].id == expected


def test_a_blank_id_is_derived_unless_the_field_was_named(data):
    assert data.cases("c.csv", "id,q\n,a\n")[0].id == data.cases([{"q": "a"}])[0].id
    assert "c.csv:2" in data.error("c.csv", id="id")
    assert 'Did you mean "task_id"' in data.error([{"task_id": 1}], id="taskid")


@pytest.mark.parametrize("second", ['{"id": "7", "q": 2}', '{"id": 7, "q": 1}'])
def test_one_id_twice_names_both_lines(data, second):
    message = data.error("c.jsonl", f'{{"id": 7, "q": 1}}\n\n{second}')
    assert "c.jsonl:1" in message and "c.jsonl:3" in message


def test_identical_rows_get_suffixes_and_one_warning(data):
    first, second, third = data.cases("c.csv", "q\na\na\na\n")
    assert (second.id, third.id) == (f"{first.id}-2", f"{first.id}-3")
    [warning] = data.warnings
    assert "c.csv:3 is identical to c.csv:2" in warning and "2 repeated rows" in warning


def test_meta_stays_in_the_record_and_out_of_the_digest(data):
    [case], [bare] = data.cases([{"q": 1, "notes": "x"}], meta="notes"), data.cases([{"q": 1}])
    assert (case.id, case.digest, case.fields) == (bare.id, bare.digest, {"q": 1, "notes": "x"})


@pytest.mark.parametrize("names", [("Key", "Note"), ("key", "note")])
def test_id_and_meta_take_either_side_of_a_rename(data, names):
    rename = {"Key": "key", "Note": "note", "output": "expected"}
    [case] = data.cases([{"Key": "k", "Note": "n", "output": 1}], rename=rename, id=names[0], meta=[names[1]])
    assert (case.id, case.fields) == ("k", {"key": "k", "note": "n", "expected": 1})
    assert not data.warnings
    assert case.digest == data.cases([{"expected": 1}])[0].digest


def test_slips_in_options_are_named(data):
    data.cases([{"notes": 1}], meta=["note"])
    assert 'Did you mean "notes"' in data.warnings[0]
    assert '"a" and "b" would share a name' in data.error([{"a": 1, "b": 2}], rename={"a": "b"})
    assert "sheet= does not apply" in data.error("c.csv", "q\na\n", sheet="x")
    assert "not an encoding" in data.error("c.csv", encoding="utf-9")
    assert "different name for each" in data.error("c.csv", columns=["a", "a"])
    assert "takes a dict" in data.error("c.csv", rename=["a"])
    assert 'Did you mean "c.csv"' in data.error("cc.csv")
    assert "cannot tell the format" in data.error("c.xls", "x")
    assert "one call" in data.error(cases("c.csv"), id="q")


@pytest.mark.parametrize(
    ("name", "content"),
    [("c.csv", "q,a\n"), ("c.csv", ""), ("c.jsonl", "\n"), ("c.json", "[]"), ("c.yaml", "# none\n"), ([], None)],
)
def test_no_rows_is_an_error(data, name, content):
    assert "no rows" in data.error(name, content)


def test_no_source_is_one_empty_case(data):
    assert data.fields(None) == [{}]
    source = cases("c.csv")
    assert cases(source) is source
    assert (source.path(data.folder), cases([]).path(data.folder)) == (data.folder / "c.csv", None)


def test_raw_records_may_repeat_an_id(data):
    source = cases(data.write("c.csv", "id,output,Case\n1,a,b\n1,a,b\n"))
    record = {"id": "1", "output": "a", "Case": "b"}
    assert list(read_records(source, data.folder)) == [("c.csv:2", record), ("c.csv:3", record)]


def test_json_lines_import_no_other_format(data):
    data.write("c.jsonl", '{"q": 1}')
    script = """
import pathlib, sys
from trialkit.datasets import read, source
for origin in ("c.jsonl", [{"q": 1}]):
    assert list(read.read_cases(source.cases(origin), pathlib.Path(), print))
assert not {"csv", "gzip", "openpyxl", "pyarrow", "ruamel.yaml"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=data.folder, check=True)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("dataset-formats/truthfulqa/TruthfulQA.csv", 817),
        ("dataset-formats/openai-evals/test_fuzzy_match.samples.jsonl", 3),
        ("dataset-formats/openai-evals/logic.samples.jsonl", 10),
        ("dataset-formats/promptfoo/csv-metadata.tests.csv", 3),
        ("dataset-formats/promptfoo/simple-test.tests.csv", 3),
        ("gsm8k/test.jsonl", 1319),
        ("gsm8k/example_model_solutions.jsonl", 1319),
        ("humaneval/HumanEval.jsonl.gz", 164),
        ("tau-bench/gpt-4o-airline-rewards.csv", 200),
        ("tau-bench/trajectories.json", 5),
    ],
)
def test_public_datasets(data, shared, name, count):
    assert len(data.cases(shared / "data" / name)) == count
    assert not data.warnings


def test_mmlu_has_no_header(data, shared):
    path = shared / "data/dataset-formats/mmlu/college_computer_science_test.csv"
    records = data.fields(path, columns=["question", "a", "b", "c", "d", "answer"])
    assert Counter(record["answer"] for record in records) == {"A": 26, "B": 15, "C": 26, "D": 33}
    data.cases(path)
    assert "columns=" in data.warnings[0]


def test_csv_spectrum(data, shared):
    folder = shared / "data/dataset-formats/csv-spectrum"
    found = {path.stem: data.fields(path) for path in folder.glob("csvs/*.csv")}
    assert len(found) == 11
    assert found == {path.stem: json.loads(path.read_bytes()) for path in folder.glob("json/*.json")}

import json

import pytest

from trialkit.datasets.append import append_cases, read_existing_cases
from trialkit.datasets.source import cases

EVAL = """
@tk.eval(cases="{file}")
def support(question):
    raise AssertionError("the app must not run")

@support.score
def names_the_parcel(output, question):
    return question.split()[-1] in output
"""


def import_traces(project):
    exchanges = [
        ("Where is A1", "Lost", 0),
        ("Where is B2", "B2 is here", 1),
        ("Where is  A1", "No", 0),
        ("And C3", "C3?", 0),
    ]
    records = [
        {
            "id": f"t{number}",
            "user_id": "private",
            "feedback": feedback,
            "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}],
        }
        for number, (question, answer, feedback) in enumerate(exchanges)
    ]
    project.write("chats.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    project.cli("import", "chats.jsonl", code=0)


def test_failed_traces_become_cases_once_and_without_user_ids(project):
    project.eval(EVAL.format(file="cases.jsonl"))
    import_traces(project)
    arguments = ("add", "support", "--from", "last", "--status", "failed")
    assert "Skipped 1 duplicate." in project.cli(*arguments, code=0).stdout
    assert "Added 0 cases" in project.cli(*arguments, code=0).stdout
    added = [json.loads(line) for line in (project.root / "cases.jsonl").read_text().splitlines()]
    assert added == [{"question": "Where is A1", "trace_id": "t0"}, {"question": "And C3", "trace_id": "t3"}]


def test_a_table_keeps_its_columns_and_a_missing_field_is_explained(project):
    project.eval(
        EVAL.format(file="cases.csv") + "\n@support.score\ndef same(output, answer):\n    return output == answer\n"
    )
    project.write("cases.csv", "id,Question,answer\n1,Where is A1,Leeds\n")
    import_traces(project)
    assert "--output-as" in project.cli("add", "support", "--from", "last", code=2).stderr
    project.cli("add", "support", "--from", "last", "--output-as", "answer", "--limit", "1", code=0)
    assert (project.root / "cases.csv").read_text().splitlines()[1:] == [
        "1,Where is A1,Leeds",
        "t1,Where is B2,B2 is here",
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '[\n  {"q": "a"}\n]\n'),
        ("b.json", '[{"q": "a"}]'),
        ("a.yaml", "- q: a\n"),
        ("b.yaml", "[{q: a}]\n"),
        ("a.csv", "q\na\n"),
    ],
)
def test_many_cases_are_appended_to_each_format(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    append_cases(cases(name), tmp_path, [{"q": "b"}, {"q": "c"}])
    assert [parsed.case.fields["q"] for parsed in read_existing_cases(cases(name), tmp_path)] == ["a", "b", "c"]

import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trialkit.datasets.append import append_case
from trialkit.datasets.source import cases
from trialkit.errors import UsageError

NEW = {"q": "é", "a": "007"}
JSON = '{"q": "é", "a": "007"}'


@pytest.mark.parametrize(
    ("name", "before", "after", "options"),
    [
        ("c.jsonl", '{"q":1}', f'{{"q":1}}\n{JSON}\n', {}),
        ("c.csv", "\ufeffa;n;q\r\n1;2;3", "\ufeffa;n;q\r\n1;2;3\r\n007;;é\r\n", {}),
        ("c.csv", "sep=;\nMy cases\nq;a;\nx;y;\n", "sep=;\nMy cases\nq;a;\nx;y;\né;007;\n", {}),
        ("c.csv", "q,a\n", "q,a\né,007\n", {"encoding": "cp1252"}),
        ("c.tsv", "q\ta\r\n", "q\ta\r\né\t007\r\n", {"encoding": "utf-16"}),
        ("c.csv", "x,y\n", "x,y\né,007\n", {"columns": ["q", "a"]}),
        ("c.csv", "Q,Best\n", "Q,Best\né,007\n", {"rename": {"Best": "a"}}),
        ("c.json", '[{"q": 1.10}]', f'[{{"q": 1.10}}, {JSON}]', {}),
        ("c.json", '{"k": [], "z": 1}', f'{{"k": [{JSON}], "z": 1}}', {"key": "k"}),
        (
            "c.json",
            '[\r\n\t{\r\n\t\t"q": 1\r\n\t}\r\n]',
            '[\r\n\t{\r\n\t\t"q": 1\r\n\t},\r\n\t{\r\n\t\t"q": "é",\r\n\t\t"a": "007"\r\n\t}\r\n]',
            {},
        ),
        ("c.yaml", "# top\r\n- q: x  # why", "# top\r\n- q: x  # why\r\n- q: é\r\n  a: '007'\r\n", {}),
        (
            "c.yaml",
            "k:\n  - q: x\n\n# about z\nz: 1\n",
            "k:\n  - q: x\n  - q: é\n    a: '007'\n\n# about z\nz: 1\n",
            {"key": "k"},
        ),
        ("c.yaml", "k:\n- q: x\nz: 1\n", "k:\n- q: x\n- q: é\n  a: '007'\nz: 1\n", {"key": "k"}),
        ("c.yaml", "[]\n", f"[{JSON}]\n", {}),
        ("c.yaml", "q: x\n---\nq: y\n", "q: x\n---\nq: y\n---\nq: é\na: '007'\n", {}),
    ],
)
def test_the_file_keeps_its_style(data, name, before, after, options):
    encoding = options.get("encoding", "utf-8")
    case = append_case(cases(data.write(name, before.encode(encoding)), **options), data.folder, NEW)
    assert (data.folder / name).read_bytes() == after.encode(encoding)
    assert data.cases(name, **options)[-1] == case


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.sampled_from(["c.jsonl", "c.json", "c.csv", "c.tsv", "c.yaml", "c.jsonl.gz"]),
    st.lists(
        st.text("x0 ,;:#-\t\"'\n\r\\é\u2028\x00") | st.sampled_from(["no", "null", "1e3"]), min_size=2, max_size=3
    ),
)
@pytest.mark.slow
def test_any_text_survives_from_a_missing_file_on(data, name, texts):
    (data.folder / "new" / name).unlink(missing_ok=True)
    records = [{"id": str(number), "q": text, "n": f"n{number}"} for number, text in enumerate(texts)]
    for record in records:
        append_case(cases(f"new/{name}"), data.folder, record)
    assert data.fields(f"new/{name}") == records


@pytest.mark.parametrize(
    ("name", "content", "fields", "expected"),
    [
        ("c.csv", "id,q\n7,a\n", {"id": 7, "q": "b"}, 'c.csv:2: already has the id "7"'),
        ("c.csv", "id,q\n7,1\n", {"q": 1}, "c.csv:2: already holds an identical case"),
        ("c.csv", "question\na\n", {"questoin": "b"}, 'Did you mean "question"'),
        ("c.csv", "q\na\n", {"q": ""}, "is empty"),
        ("c.jsonl", '{"q": \n', {"q": 1}, "c.jsonl:1: not valid JSON"),
        ("c.yaml", "- q: |\n    no final newline", {"q": 1}, "unchanged"),
        ("c.xlsx", "x", {"q": 1}, "can be added to JSON Lines"),
    ],
)
def test_a_refusal_leaves_the_folder_as_it_was(data, name, content, fields, expected):
    with pytest.raises(UsageError) as raised:
        append_case(cases(data.write(name, content)), data.folder, fields)
    assert expected in str(raised.value)
    assert {path.name: path.read_text() for path in data.folder.iterdir()} == {name: content}


def test_cases_in_code_are_refused(data):
    with pytest.raises(UsageError, match="no file of cases"):
        append_case(cases([NEW]), data.folder, NEW)


def test_a_link_and_a_mode_survive(data):
    real = data.folder / data.write("real.gz", gzip.compress(b"q,a\n"))
    real.chmod(0o640)
    (data.folder / "c.csv.gz").symlink_to(real)
    append_case(cases("c.csv.gz"), data.folder, NEW)
    assert gzip.decompress(real.read_bytes()).decode() == "q,a\né,007\n"
    assert real.stat().st_mode & 0o777 == 0o640


def test_additions_at_once_are_all_kept(data):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: append_case(cases("c.jsonl"), data.folder, {"n": n}), range(16)))
    assert sorted(record["n"] for record in data.fields("c.jsonl")) == list(range(16))

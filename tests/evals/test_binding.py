"""Parameters bind by name, and a wrong name is found before any trial starts."""

import pytest
from support.in_process import trials_of

import trialkit as tk


def test_fields_axes_fixtures_and_our_own_names_bind(project):
    project.write("cases.csv", 'Best Answer,code,count,items\nyes,007,007,"[1, 2]"\n')
    project.eval("""
        @tk.fixture
        def tool(count: int): return count + 1

        @tk.eval(cases="cases.csv", matrix={"size": [2]})
        async def demo(best_answer, code, count: int, items: list[int], size, tool, case, trial, absent="default"):
            return [best_answer, code, count, items, size, tool, case["Best Answer"], trial.repeat, absent]
        demo.score(lambda: True, name="any")
    """)
    project.run()
    assert trials_of(project)[0]["output"] == ["yes", "007", 7, [1, 2], 2, 8, "yes", 0, "default"]


@pytest.mark.parametrize(
    ("options", "function", "rest", "message"),
    [
        ("", "", "demo.score(lambda anwser: 1, name='correct')", 'scorer "correct" asks for "anwser"; the cases have'),
        ("matrix={'answer': [1]}", "answer", "", 'both the field "answer" and an axis'),
        ("", "", "demo.score(lambda output: 1, name='s')", 'rename={"output"'),
        ("", "case", "", 'rename={"Case"'),
        ("", "rare", "", 'case "b" has only'),
        ("", "answer: int", "", 'in case "b", "answer" is annotated as int, and is \'many\''),
        ("", "sandbox", "", "sandbox=True"),
        ("grading={'judge': ['a']}", "judge", "", "only scorers get"),
        ("cluster='topic'", "", "", 'cluster="topic"'),
        ("", "db", "@tk.fixture(scope='run')\ndef db(answer): pass", 'scope="trial"'),
        ("", "db", "@tk.fixture\ndef db(db): pass", "needs itself"),
        ("repeats=0", "", "", "repeats is 0"),
        ("fail_under=80", "", "", "from 0 to 1"),
        ("", "", "demo.score(lambda: 1)", "name="),
        ("", "", "demo.score(lambda: 1, name='pass_rate')", "another name"),
        ("", "", "@tk.eval()\ndef demo(): pass", "has the name of the eval at"),
        ("", "", "@tk.eval()\ndef lazy(): yield", "would never run"),
    ],
)
def test_a_slip_is_refused_with_its_place_before_anything_runs(project, monkeypatch, options, function, rest, message):
    cases = '[{"id": "a", "answer": "1", "output": 1, "Case": 1, "rare": 1}, {"id": "b", "answer": "many"}]'
    project.eval(f"@tk.eval(cases={cases}, {options})\ndef demo({function}): open('ran', 'w')\n{rest}")
    monkeypatch.chdir(project.root)
    with pytest.raises(tk.UsageError, match=r"^demo_eval\.py:") as raised:
        tk.run("demo_eval.py")
    assert message in str(raised.value)
    assert not (project.root / "ran").exists()


def test_what_one_trial_changes_in_place_no_other_sees(project):
    project.eval("""
        @tk.eval(cases=[{"items": [1]}], matrix={"shots": {"few": [{"n": 1}]}}, repeats=3)
        def demo(items, shots, case):
            seen = [list(items), shots[0]["n"], list(case["items"])]
            items.append(2), case["items"].append(3), shots[0].update(n=2)
            return seen

        @demo.score
        def first(output, items):
            output.clear(), items.clear()
            return True

        @demo.score
        def second(output, items):
            return output == [[1], 1, [1]] and items == [1]
    """)
    project.run("-j", "1")


def test_fixtures_are_made_once_in_their_scope_and_cleaned_up_in_reverse(project):
    project.write("common.py", """
        import sqlite3
        import trialkit as tk
        def note(text): print(text, file=open("notes", "a"))

        @tk.fixture(scope="run")
        async def server():
            note("server up"); yield "server"; note("server down")

        @tk.fixture(scope="variant")
        def client(server, model):
            note(f"client {model} up"); yield model; note(f"client {model} down")

        @tk.fixture
        def db():
            connection = sqlite3.connect(":memory:")
            yield connection
            connection.close(); note("db closed")
    """)  # fmt: skip
    project.eval("""
        from common import client, db

        @tk.eval(matrix={"model": ["a", "b"]}, repeats=2)
        def demo(client, db, model):
            db.execute("CREATE TABLE made (n)")
            assert client == model

        @demo.score
        def same_db(db): return db.execute("SELECT count(*) FROM made").fetchone() == (0,)
    """)
    project.run("-j", "1")
    notes = (project.root / "notes").read_text().splitlines()
    assert notes.count("db closed") == 4
    assert [note for note in notes if note != "db closed"] == [
        *("server up", "client a up", "client b up", "client b down", "client a down", "server down")
    ]
    assert 'inspects "db"' in project.cli("rescore", code=2).stderr


def test_a_fixture_that_raises_skips_or_fails_a_check_decides_its_trials(project):
    project.eval("""
        @tk.fixture(scope="run")
        def broken(): raise OSError("no server")
        @tk.fixture(scope="run")
        def gpu(): tk.skip("no GPU")
        @tk.fixture
        def leaky():
            yield
            raise OSError("left a mess")
        @tk.fixture
        def watchful():
            yield
            tk.check(False, "nothing was sent")

        @tk.eval()
        def a(broken): pass
        @tk.eval()
        def b(gpu): pass
        @tk.eval()
        def c(leaky): pass
        @tk.eval()
        def d(watchful): pass
    """)
    project.run(code=1)
    assert [(trial["status"], trial["error"]) for trial in trials_of(project)] == [
        ("errored", "fixture: OSError: no server"),
        ("skipped", None),
        ("errored", "fixture: OSError: left a mess"),
        ("failed", None),
    ]


def test_evals_are_found_in_loops_and_packages_and_neighbours_are_not_mixed_up(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/app.py", "NAMES = ['one', 'two']")
    project.eval("from .app import NAMES\nfor name in NAMES: tk.eval(lambda: None, name=name)", "pkg/loop_eval.py")
    project.write("other_eval.py", "raise SystemExit('not ours')")
    project.eval("raise SystemExit('a dependency')", ".venv/lib/x_eval.py")
    assert [result["eval"] for result in project.run()["results"]] == ["one", "two"]
    assert [result["eval"] for result in project.run("pkg/loop_eval.py::two")["results"]] == ["two"]
    for folder in "ab":
        project.write(f"{folder}/app.py", "")
        project.eval(f"import app\ntk.eval(lambda: None, name='{folder}')", f"{folder}/x_eval.py")
    assert 'both import as "app"' in project.cli("run", code=2).stderr

import pytest
from support.in_process import call, query

from trialkit.store.database import Store

METHOD = """
import os

def make(path):
    with open("downloads", "a") as log:
        log.write("x")
    path.write_text("data")

@tk.eval(cases=[{"n": n} for n in range(8)])
def qa(n):
    assert tk.cached_file("corpus", make).read_text() == "data"
    assert n < int(os.environ["SKILL"])
"""


def write_method(project, name, skill):
    project.write(f"methods/{name}/trialkit.toml", f"fail_under = 0\nenv = {{ SKILL = '{skill}' }}")
    project.eval(METHOD, f"methods/{name}/qa_eval.py")


def test_a_glob_of_folders_runs_each_under_its_own_config_and_ranks_them(project):
    write_method(project, "bad", 0)
    write_method(project, "good", 8)
    project.write("methods/README.md", "Notes")
    (ranking,) = project.run("methods/*")["rankings"]
    assert [(entry["rank"], entry["label"]) for entry in ranking["entrants"]] == [
        (1, "methods/good"),
        (2, "methods/bad"),
    ]
    assert (project.root / "downloads").read_text() == "x"

    runs = query(project, "runs", "methods/*", "--format", "json")
    assert [(run["project"], run["stale"]) for run in runs] == [("methods/good", []), ("methods/bad", [])]
    assert query(project, "compare", "methods/*/", "--json")["rankings"][0]["entrants"][0]["label"] == "methods/good"
    assert project.run("methods/good/qa_eval.py")["results"][0]["pass_rate"]["mean"] == 1
    assert project.run("--failed", runs[1]["id"])["results"][0]["counts"]["failed"] == 8


def test_a_project_that_does_not_load_is_in_the_history_and_can_be_skipped(project):
    write_method(project, "good", 8)
    project.write("methods/bad/trialkit.toml", "repeats = [")
    assert "--skip-broken" in project.cli("run", "methods/*", code=2).stderr
    (failure,) = query(project, "runs", "--format", "json")
    assert (failure["project"], failure["status"]) == ("methods/bad", "failed")
    assert "trialkit.toml" in failure["error"]
    assert "did not load" in project.cli("run", "--resume", code=2).stderr
    assert "did not load" in call(project, "show", code=None).stdout
    call(project, "report", "-o", "broken.html")

    summary = project.run("methods/*", "--skip-broken", "--junit", "out.xml", code=1)
    assert [result["project"] for result in summary["results"]] == ["methods/good"]
    assert "methods/bad did not load" in (project.root / "out.xml").read_text()
    assert project.run("--resume", code=1)["runs"] == summary["runs"]
    assert len(query(project, "runs", "--error", "trialkit.toml", "--format", "json")) == 2


def test_a_plugin_adds_projects_and_the_cell_guard_counts_them_together(project):
    project.write("trialkit.toml", "plugins = ['hooks.py:add']")
    project.write(
        "hooks.py",
        """
        def add(config):
            for name in "ab":
                config["projects"][name] = {"matrix": {"k": list(range(60))}}
        """,
    )
    project.eval("@tk.eval()\ndef demo(k): pass")
    assert "--max-cells 120" in project.cli("run", code=2).stderr
    assert project.run("--project", "b", "--dry-run")["trials"] == 60
    assert query(project, "runs", "--format", "json") == []


@pytest.mark.parametrize(("cells", "code"), [(20, 2), (1, 0)])
def test_the_cell_guard_counts_the_matrices_of_all_selected_evals(project, cells, code):
    evals = [f"@tk.eval(matrix={{'k': list(range({cells}))}})\ndef e{n}(k): pass" for n in range(101)]
    project.eval("\n".join(evals))
    assert ("--max-cells 2020" in project.cli("run", "--dry-run", code=code).stderr) == bool(code)


def test_a_bare_resume_continues_every_project_and_runs_that_share_a_budget_never_overlap(project):
    project.write("trialkit.toml", "[projects.a]\ninclude = ['a_eval.py']\n[projects.b]\ninclude = ['b_eval.py']")
    project.eval(
        """
        import os, signal, time

        @tk.eval(cases=[{"n": 0}, {"n": 1}])
        def first(n):
            if not os.path.exists("interrupted"):
                open("interrupted", "w").close()
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.5)
        """,
        "a_eval.py",
    )
    project.eval("@tk.eval()\ndef second(): pass", "b_eval.py")
    project.cli("run", "-j", 1, "--budget", 1, "--label", "k=v", code=130)
    with Store(project.root / ".trialkit") as store:
        (other,) = store.runs.get("last").shares_budget_with
        with store.runs.claim(other):
            assert "shares its budget" in project.cli("run", "--resume", "--project", "a", code=2).stderr

    results = project.run("--resume")["results"]
    assert [(result["project"], result["counts"]["passed"]) for result in results] == [("a", 2), ("b", 1)]
    assert [run["labels"] for run in query(project, "runs", "--format", "json")] == [{"k": "v"}] * 2

from xml.etree import ElementTree

import pytest
from support.in_process import call, query
from support.provider import Say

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


def test_reports_tell_the_projects_apart_and_a_bare_failed_reruns_all_of_them(project):
    for name, skill in {"a": 1, "b": 7, "c": 8}.items():
        write_method(project, name, skill)
    project.run("methods/*", "--markdown", "out.md", "--junit", "out.xml")
    markdown = (project.root / "out.md").read_text()
    assert "### Ranking: qa" in markdown
    assert "| methods/a: qa | pass rate | 12.5%" in markdown
    suites = ElementTree.parse(project.root / "out.xml").getroot()
    assert [(suite.get("name"), len(suite)) for suite in suites] == [(f"methods/{name}: qa", 8) for name in "abc"]

    rerun = project.run("--failed")
    assert [(result["project"], result["trials"]) for result in rerun["results"]] == [
        ("methods/a", 7),
        ("methods/b", 1),
    ]
    assert "rankings" not in rerun


def test_failed_with_a_path_uses_the_last_run_of_that_project_and_a_plugins_files_are_not_reported(project):
    project.write("trialkit.toml", "plugins = ['hooks.py:add']\n[projects.a]\ninclude = ['a_eval.py']")
    project.write("hooks.py", "def add(config): config['projects']['b'] = {'include': ['b_eval.py']}")
    project.eval("@tk.eval()\ndef first(): assert False", "a_eval.py")
    project.eval("@tk.eval()\ndef second(): pass", "b_eval.py")
    assert "was skipped" not in project.cli("run", code=1).stdout
    assert [result["eval"] for result in project.run("a_eval.py", "--failed", code=1)["results"]] == ["first"]


SPENDER = """
@tk.eval(cases=[{"n": n} for n in range(8)])
async def spend(n):
    await tk.model("paid").chat("Hello")
"""


def test_folders_stay_within_the_budget_of_the_config_above_them_and_within_their_own(project, provider):
    provider.answer = lambda seen: Say("Hi", input=1)
    project.write("trialkit.toml", "budget = 6")
    for name, budget in {"a": "budget = 2", "b": "budget = 2", "c": "budget = 100", "d": ""}.items():
        a_dollar_for_each_call = f"[models.paid]\nmodel = 'openai/{name}'\nprices = {{ input = 1e6, output = 0 }}"
        project.write(f"methods/{name}/trialkit.toml", f"{budget}\n{a_dollar_for_each_call}")
        project.eval(SPENDER, f"methods/{name}/spend_eval.py")
    project.run("methods/*", "-j", 1, code=3)
    assert [seen.body["model"] for seen in provider.requests] == ["a", "a", "b", "b", "c", "c"]


def test_a_folder_whose_config_is_not_used_gets_a_warning_and_a_clash_suggests_a_glob(project):
    write_method(project, "a", 8)
    assert "trialkit run methods/a" in project.cli("run", "methods", "--dry-run").stdout
    assert "own config" not in project.cli("run", "methods/a", "--dry-run").stdout
    write_method(project, "b", 8)
    assert "trialkit run 'methods/*'" in project.cli("run", "methods", code=2).stderr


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

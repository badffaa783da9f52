from support.benchmarks import bench, greeting
from support.in_process import call, query

GRADED = """
@tk.eval(cases=[{"n": 1}, {"n": 2}], grading={"judge": ["kind", "strict"]})
def demo(n):
    return n

@demo.score
def fair(output, judge):
    return judge == "kind" or output == 2
"""


def rows(project, *args):
    return query(project, *args, "--format", "json")


def test_stores_and_bundles_are_one_history_that_a_grading_axis_filters_and_groups(project):
    project.eval(GRADED)
    first = project.run(code=1, env={"TRIALKIT_STORE": "results/one"})["run"]
    second = project.run(code=1)["run"]
    call(project, "export", "results/one", "-o", "results/copy.zip")
    call(project, "export", "last", "-o", "results/two.zip")

    for paths in (["results"], ["results/*"], ["results/one", "results/two.zip"]):
        assert [run["id"] for run in rows(project, "runs", *paths)] == [second, first]
        assert len(rows(project, "trials", *paths)) == 4
    assert "holds no results" in call(project, "runs", "nowhere/*", code=2).stderr

    groups = rows(project, "trials", "results", "--group-by", "judge")
    assert [(group["judge"], group["pass_rate"], group["scores"]) for group in groups] == [
        ("kind", 1, {"fair": 1}),
        ("strict", 0.5, {"fair": 0.5}),
    ]
    assert rows(project, "trials", "--axis", "judge=kind", "--status", "failed") == []
    (failed,) = rows(project, "trials", "--axis", "judge=strict", "--status", "failed")
    assert failed["scores"] == {"fair[judge=strict]": 0}
    assert rows(project, "runs", "results", "--axis", "judge=other") == []
    groups = rows(project, "runs", "results", "--axis", "judge=strict", "--group-by", "judge")
    assert [(group["runs"], group["mean"]) for group in groups if group["judge"]] == [(2, 0.5)]


def test_several_benchmark_runs_make_one_leaderboard(project):
    greeting(project.root / "tasks/a", {"tests/test.sh": None, "solution/solve.sh": None})
    flags = ["tasks", "--agent", "nop", "--sandbox", "folder", "--output", "out"]
    runs = [bench(project, *flags, code=3)["run"] for _ in range(2)]
    for references in (runs, ["out"]):
        path = call(project, "report", *references).stdout.strip()
        page = (project.root / path).read_text()
        assert "Leaderboard of 2 runs" in page
        assert all(f"{run}: agent=nop" in page for run in runs)
    call(project, "report", "out", "--site", "site")
    assert "Leaderboard of 2 runs" in (project.root / "site/index.html").read_text()

"""A commit that was run and shared in parts has one baseline."""

import json

from support.branches import start, write_app
from support.in_process import call
from support.servers import ask, serve

EVALS = """
    import app

    @tk.eval(cases=[{"id": f"c{n}", "n": n, "tags": ["odd" if n % 2 else "even"]} for n in range(16)])
    def small(n):
        tk.attach("note.txt", f"case {n}".encode())
        assert app.double(n) == 2 * n

    @tk.eval(cases=[{"n": n} for n in range(30)])
    def big(n):
        assert n >= 0

    @big.aggregate
    def total(n):
        return sum(n)
"""


def share_main_in_parts(project, *parts):
    project.eval(EVALS, "parts_eval.py")
    start(project)
    runs = [project.run(*flags)["run"] for flags in parts]
    address = serve(project)
    call(project, "share", "--all")
    call(project, "fetch", "main", "-o", "../base.zip")
    return address, runs


def test_the_baseline_has_each_eval_from_the_part_that_ran_it(project):
    address, runs = share_main_in_parts(project, ["-k", "small"], ["-k", "big"])
    commit = project.git("rev-parse", "main").strip()
    page = ask(f"{address}repos/project/commits/{commit}").body.decode()
    assert all(run in page for run in runs) and f"/commits/{commit}/bundle" in page

    assert project.run("-k", "small or big", "--base", "../base.zip", "--gate", "total")["compare"]["new_evals"] == []
    assert "doubling: base never ran" in project.run("--base", "../base.zip", code=3)["reasons"][0]

    write_app(project, range(16))
    compared = project.run("-k", "small or big", "--base", "../base.zip", code=1)["compare"]
    assert (compared["verdict"], compared["new_evals"]) == ("worse", [])
    assert json.loads(call(project, "compare", "../base.zip", "last", "--json", code=1).stdout)["verdict"] == "worse"


def test_the_cases_of_one_eval_are_joined_from_its_parts(project):
    share_main_in_parts(project, ["-k", "small", "--tag", "odd"], ["-k", "small", "--tag", "even"])
    write_app(project, range(1, 16, 2))
    (rate,) = project.run("-k", "small", "--base", "../base.zip", code=1)["compare"]["comparisons"]
    assert (rate["n"], rate["cases"]["regressed"]) == (16, 8)

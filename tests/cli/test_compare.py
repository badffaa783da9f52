import json
from itertools import permutations

from support.comparing import Lab
from support.in_process import in_process  # noqa: F401
from support.published import tau_rewards

EVAL = """
import os

@tk.eval(cases=[{{"id": f"c{{n}}", "n": n}} for n in range(20)], matrix={{"prompt": {{"short": {prompt!r}}}}})
def demo(n, prompt):
    return "\\x1b[2Jwrong" if n < {broken} else os.environ.get("ANSWER", "right")

@demo.score
def correct(output):
    return output == {expected}
"""


def write_eval(project, broken=0, prompt="Be brief", expected='"right"'):
    project.eval(EVAL.format(broken=broken, prompt=prompt, expected=expected))


def test_a_regression_from_the_command_line(project):
    write_eval(project)
    commit = project.commit()
    project.run()
    write_eval(project, 8, "Be terse", '"right" or False')
    project.run("--timeout", "30", code=1)
    (summary := project.root / "job.md").write_text("earlier\n")
    done = project.cli(
        "compare", "last~1", "last", "--markdown", "out/c.md", code=1, env={"GITHUB_STEP_SUMMARY": str(summary)}
    )
    assert done.stdout.startswith("FAILED  head is worse") and "\x1b" not in done.stdout
    for part in (
        "8 regressed, 12 unchanged",
        r"\x1b[2Jwrong",
        f"git: {commit[:8]} on main → {commit[:8]} on main with uncommitted changes",
        "demo: the function changed",
        'demo: scorer "correct" changed',
        "the value of prompt=short changed",
        "setting timeout: the default → 30",
    ):
        assert part in done.stdout
    comment = (project.root / "out/c.md").read_text()
    assert "head is worse" in comment and summary.read_text() == f"earlier\n{comment}\n"

    found = json.loads(project.cli("compare", "last", "last~1", "--json", "--margin", "0.05", code=0).stdout)
    first = found["comparisons"][0]
    assert (found["verdict"], first["measure"], first["diff"], first["gated"]) == ("better", "pass_rate", 0.4, True)
    assert " ".join(first["cases"]) == "regressed fixed unchanged new removed changed not_comparable confirmed flaky"
    assert "fail_on is worse" in project.cli("compare", "last", "last", "--fail-on", "bad", code=2).stderr


def test_projects_are_ranked(project):
    write_eval(project)
    answers = {"one": "right", "two": "wrong", "three": "right"}
    project.write("trialkit.toml", "".join(f'[projects.{n}]\nenv.ANSWER = "{a}"\n' for n, a in answers.items()))
    project.cli("run", code=1)
    lines = project.cli("compare", *(f"--project={name}" for name in answers), code=0).stdout.splitlines()
    assert [line.split()[:2] for line in lines[4:7]] == [["=1", "one:"], ["=1", "three:"], ["3", "two:"]]


def test_the_twelve_tau_bench_pairs_raise_no_alarm(tmp_path, shared):
    lab = Lab(tmp_path)
    runs = [lab.run("".join("FP"[reward] for reward in trial)) for trial in zip(*tau_rewards(shared), strict=True)]
    alarms = {
        rule: sum(lab.compare(*pair, fail_on=rule).exit_code != 0 for pair in permutations(runs, 2))
        for rule in ("worse", "drop=0.02", "regression")
    }
    assert alarms == {"worse": 0, "drop=0.02": 5, "regression": 12}


def test_imported_tables_with_uneven_repeats(project):
    project.write("trialkit.toml", "")
    project.write("a.csv", "task,try,model,reward\n1,0,x,1\n1,1,x,1\n2,0,x,1\n3,0,x,1\n1,0,y,1\n1,1,y,0\n2,0,y,1\n")
    project.cli("import", "a.csv", "--case", "task", "--repeat", "try", "--axis", "model", "--score", "reward", code=0)
    rate = json.loads(project.cli("compare", "--by", "model", "--json", code=0).stdout)["comparisons"][0]
    assert (rate["n"], rate["diff"], rate["cases"]["removed"], rate["cases"]["not_comparable"]) == (2, -0.25, 1, 0)


def test_a_plain_run_as_markdown(project):
    write_eval(project, broken=2)
    (summary := project.root / "job.md").write_text("earlier\n")
    project.cli("run", "--markdown", summary, code=1, env={"GITHUB_STEP_SUMMARY": str(summary)})
    written = summary.read_text()
    assert written.startswith("earlier\n## ❌ FAILED: 18 passed, 2 failed") and written.count("FAILED") == 1
    assert "| demo (prompt=short) | pass rate | 90.0% |" in written and "score failed: correct" in written

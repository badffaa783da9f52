from support.in_process import in_process  # noqa: F401

EVAL = """
@tk.eval(cases="cases.jsonl")
def demo(n):
    print("x", file=open("ran", "a"))
    return 10 // n
demo.score(lambda output: output > {}, name="big")
"""


def test_todays_scorers_grade_the_stored_outputs_as_a_new_run(project):
    project.write("cases.jsonl", '{"id": 1, "n": 1}\n{"id": 2, "n": 5}\n{"id": 3, "n": 0}\n')
    project.eval(EVAL.format(5))
    first = project.run(code=1)["run"]
    project.eval(EVAL.format(1))
    project.write("cases.jsonl", '{"id": 1, "n": 2}\n')
    shown = project.cli("rescore", code=3).stdout
    assert f"a rescore of {first}" in shown
    assert "3 cases changed since the run" in shown
    assert [trial["status"] for trial in project.trials()] == ["passed", "passed", "errored"]
    assert [trial["status"] for trial in project.trials("last~1")] == ["passed", "failed", "errored"]
    assert (project.root / "ran").read_text() == "x\n" * 3

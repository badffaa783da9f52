"""A resume keeps what people have said about a trial."""

# The output has a secret, which is not stored, so a resume must call the function again to score it.
EVAL = """
from pathlib import Path

@tk.eval(cases=[{"id": "a"}])
def answers():
    if Path("outage").exists():
        raise ConnectionError("the database is down")
    return "sk-" + "a1" * 20

@answers.score
def polite(output):
    return True

@answers.score
def correct(output):
    raise ConnectionError("the judge is down")
"""


def test_a_rerun_that_errors_before_it_is_scored_keeps_the_reviews(project):
    project.eval(EVAL)
    summary = project.run(code=3)
    trial = summary["results"][0]["causes"][0]["examples"][0]["trial"]
    project.cli("grade", trial, "polite=pass", "--note", "kind enough", code=0)
    (project.root / "outage").touch()
    project.run("--retry-errors", code=3)
    shown = project.cli("show", trial, code=0).stdout
    assert "the database is down" in shown
    assert "kind enough" in shown and "of an earlier output" in shown

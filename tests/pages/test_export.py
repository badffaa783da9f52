"""What a report holds, and what it says that it leaves out."""

from support.in_process import call

from trialkit.pages import export

EVAL = """
@tk.eval(cases=[{"id": n, "question": f"What is {n} plus one?"} for n in range(100)])
def demo(id): return f"It is {id + 1}."
demo.score(lambda id: id < 95, name="correct")
"""


def test_a_report_is_small_says_what_it_lacks_and_replaces_nobodys_page(project, monkeypatch):
    project.eval(EVAL)
    failed = project.run(code=1)["results"][0]["causes"][0]["examples"][0]["trial"]
    file = project.root / call(project, "report").stdout.strip()
    assert file.stat().st_size < 200_000  # A tenth of the 2 MB that 1,000 may take.
    assert "This report includes" not in file.read_text()

    monkeypatch.setattr(export, "MAX_TRIALS_PER_RUN", 10)
    call(project, "report", "-o", file)
    assert "This report includes 10 of 100 trials" in file.read_text()
    assert f'href="#/trials/{failed}"' in file.read_text()

    project.write("www/index.html", "mine")
    assert "Name another folder" in call(project, "report", "--site", "www", code=2).stderr
    assert (project.root / "www/index.html").read_text() == "mine"

"""What a report holds, and what it says that it leaves out."""

EVAL = """
@tk.eval(cases=[{{"id": n, "question": f"What is {{n}} plus one?"}} for n in range({count})])
def demo(id): return f"It is {{id + 1}}."
demo.score(lambda id: id < {count} - 5, name="correct")
"""


def test_a_report_on_a_thousand_short_trials_is_small_and_a_larger_one_says_what_it_lacks(project):
    project.eval(EVAL.format(count=1000))
    project.run(code=1)
    file = project.root / project.cli("report", code=0).stdout.strip()
    assert file.stat().st_size < 2_000_000
    assert "This copy holds" not in file.read_text()
    project.eval(EVAL.format(count=2010))
    failed = project.run(code=1)["results"][0]["causes"][0]["examples"][0]["trial"]
    project.cli("report", "-o", file, code=0)
    assert "This copy holds 2,000 of 2,010 trials" in file.read_text()
    assert f'href="#/trials/{failed}"' in file.read_text()


def test_a_site_does_not_replace_someone_elses_page(project):
    project.eval(EVAL.format(count=6))
    project.run(code=1)
    project.write("www/index.html", "mine")
    assert "Name another folder" in project.cli("report", "--site", "www", code=2).stderr
    assert (project.root / "www/index.html").read_text() == "mine"

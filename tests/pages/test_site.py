"""What pages say of runs that are killed, errored, uneven, graded or compared with a base. No browser is needed."""

import html
import re
from itertools import product
from urllib.parse import parse_qsl, urlsplit

import pytest
from support.project import Project

from trialkit.api.grades import Mark, grade
from trialkit.core.errors import UsageError
from trialkit.pages.rendering import content
from trialkit.pages.routes import page_at
from trialkit.pages.site import ServedLinks, Site
from trialkit.store.database import Store

EVALS = """
import os, pathlib, time
from trialkit.store.database import Store

def stored():
    with Store(pathlib.Path(".trialkit")) as store:
        return list(store.trials.briefs(store.runs.get("last").id))

@tk.eval(repeats=3)
def killed():
    if os.path.exists("once"):
        while not stored():
            time.sleep(0.02)
        os._exit(9)
    open("once", "w").close()

@tk.eval(cases=[{"id": n} for n in range(3)])
def broken(id): raise ConnectionError("no route")

@tk.eval(cases=[{"id": n} for n in range(3)], grading={"judge": ["kind", "harsh"]}, matrix={"m": ["aaa", "bbb"]})
def graded(id): return id

@graded.score
def fine(output, judge):
    tk.record("thoughts", "the-judge-thinks")
    if judge == "harsh" and output == 2:
        raise ValueError("no opinion")
    return tk.Score(judge == "kind" or output > 0, "the-judge-says")

@tk.eval(cases=[{"id": n} for n in range(8)], fail_under=0)
def based(): return os.path.exists("good")
based.score(lambda output: output, name="ok")
"""


class Reader:
    def __init__(self, project):
        self.root = project.root
        project.eval(EVALS)
        project.write("trialkit.toml", "")
        project.write("uneven.csv", "id,m,r,score\na,x,0,1\na,x,1,1\nb,x,0,1\na,y,0,0\nc,y,0,1")
        project.cli("import", "uneven.csv", "--axis", "m", "--repeat", "r", code=0)
        project.write("good", "")
        self.good = project.run("-k", "based")["run"]
        (self.root / "good").unlink()
        self.worse = project.run("-k", "based", "--base", self.good, code=1)["run"]
        self.mixed = project.run("-k", "graded or broken", code=1)["run"]
        project.cli("run", "-k", "killed", "--concurrency", "1", code=9)

    def html(self, address):
        parts = urlsplit(address)
        with Store(self.root / ".trialkit") as store:
            site = Site(store, ServedLinks(), editable=True)
            return str(content(site, page_at(site, parts.path, dict(parse_qsl(parts.query)))))

    def text(self, address):
        return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", self.html(address))).split())

    def grade_next(self, run, score, verdict):
        trial = re.search(r'name="trial" value="(\w+)"', self.html(f"/runs/{run}/review?score={score}"))[1]
        grade([Mark(verdict, score, trial=trial)], run, self.root / "trialkit.toml")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(Project(tmp_path_factory.mktemp("odd")))


def test_repeats_that_never_finished_are_not_shown_as_a_pass(reader):
    assert "○ 1/3" in reader.text("/runs/last/cases")
    assert "mark passed" not in reader.html("/runs/last/cases")
    assert "2 trials did not finish" in reader.text("/runs/last/trials")
    assert "interrupted" in reader.text("/evals")
    trial = re.search(r"/trials/\w+", reader.html("/runs/last/trials"))[0]
    assert reader.html(trial).count("mark cancelled") == 2
    assert "cancelled" not in reader.html("/runs/last~4/cases")  # An uneven import planned no more than it has.


def test_a_blind_review_of_a_grading_matrix_tells_nothing_and_counts_each_cell_apart(reader):
    kind, harsh = (f"/runs/{reader.mixed}/review?score=fine[judge={judge}]" for judge in ("kind", "harsh"))
    secrets = "the-judge-thinks|the-judge-says|aaa|bbb"
    assert re.findall(secrets, reader.html(kind)) == []
    assert len(set(re.findall(secrets, reader.html(f"{kind}&blind=no")))) == 3
    reader.grade_next(reader.mixed, "fine[judge=kind]", "pass")
    assert "1 of 6 graded" in reader.text(kind)
    assert "0 of 6 graded" in reader.text(harsh)
    assert "fine 0.5 2 100.0% 1 of 1" in reader.text("/judges")


def test_a_comparison_follows_a_grade(reader):
    fresh, stored = f"/compare?base={reader.good}&head={reader.worse}", f"/compare?head={reader.worse}"
    assert "✕ failed" in reader.text(f"/runs/{reader.worse}").partition("Overview")[0]
    assert "meets" not in reader.text(f"/runs/{reader.worse}")
    assert "8 regressed" in reader.text(fresh)
    reader.grade_next(reader.worse, "ok", "pass")
    assert "7 regressed" in reader.text(fresh)
    assert "7 regressed" in reader.text(stored)


def test_every_tab_of_every_run_is_drawn_and_an_odd_query_gets_a_page_or_a_message(reader):
    tabs = ["", "/cases", "/trials", "/judges", "/review"]
    for back, tab in product(range(5), tabs):
        assert "<h1>" in reader.html(f"/runs/last~{back}{tab}")
    keys = "page eval only rows measure status result cause sort text score at from back by base"
    paths = ["/?", f"/compare?head={reader.mixed}&", *(f"/runs/{reader.mixed}{tab}?" for tab in tabs)]
    for path, value in product(paths, ["-1", "999999999", "9" * 30, "score:%5C", "%00", "9.9", "%22", "é"]):
        try:
            assert "<h1>" in reader.html(path + "&".join(f"{key}={value}" for key in keys.split()))
        except UsageError:
            assert path.startswith("/compare")

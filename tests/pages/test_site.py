"""What pages say of runs that are killed, errored, uneven, graded or compared with a base. No browser is needed."""

import html
import re
from itertools import product
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from msgspec.structs import replace
from support.project import Project

from trialkit.analysis import sampling
from trialkit.api.grades import GradeInput, grade
from trialkit.errors import UsageError
from trialkit.pages import compared_sides, trends
from trialkit.pages.charts import Chart
from trialkit.pages.links import ServerLinks
from trialkit.pages.rendering import render_content
from trialkit.pages.routes import build_page
from trialkit.pages.site import Site
from trialkit.records.runs import Selection
from trialkit.store.database import Store

EVALS = """
import os, pathlib, time
from trialkit.store.database import Store

def stored():
    with Store(pathlib.Path(".trialkit")) as store:
        return list(store.trials.iter_summaries(store.runs.get("last").id))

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
def based(id):
    tk.record("sure", 0.256, label="Confidence", format="percent", align="right")
    tk.record("took", 125, format="duration"), tk.record("rating", 4, format="stars")
    tk.record("chart", b"GIF89a", format="image"), tk.record("blank", "", hide="empty")
    tk.record("aside", "kept-back" if id else "shown-once", hide="always" if id else "never")
    return os.path.exists("good")
based.score(lambda output: output, name="ok")
"""


class Reader:
    def __init__(self, project):
        self.root = project.root
        project.eval(EVALS)
        project.write("trialkit.toml", "")
        project.write("uneven.csv", "id,m,r,score\na,x,0,1\na,x,1,1\nb,x,0,1\na,y,0,0\nc,y,0,1")
        self.ungated = project.run("-k", "graded", "--fail-under", 0, "--max-errors", 9, "--temporary")["run"]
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
            site = Site(store, ServerLinks(), editable=True)
            site.reviewer = "Ann"
            return str(render_content(site, build_page(site, parts.path, dict(parse_qsl(parts.query)))))

    def text(self, address):
        return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", self.html(address))).split())

    def grade_next(self, run, score, verdict):
        trial = re.search(r'name="trial" value="(\w+)"', self.html(f"/runs/{run}/review?score={score}"))[1]
        grade([GradeInput(verdict, score, trial=trial)], run, self.root / "trialkit.toml", reviewer="Ann")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(Project(tmp_path_factory.mktemp("odd")))


@pytest.mark.slow
def test_repeats_that_never_finished_are_not_shown_as_a_pass(reader):
    assert "○ 1/3" in reader.text("/runs/last/cases")
    assert re.findall(r"mark (\w+)", reader.html("/runs/last/cases"))[0] == "cancelled"
    assert "2 trials did not finish" in reader.text("/runs/last/trials")
    assert "interrupted" in reader.text("/evals")
    trial = re.search(r"/trials/\w+", reader.html("/runs/last/trials"))[0]
    assert reader.html(trial).count("mark cancelled") == 2
    assert "cancelled" not in reader.html("/runs/last~4/cases")  # An uneven import planned no more than it has.


@pytest.mark.slow
def test_failures_that_no_threshold_judged_are_not_shown_as_a_pass(reader):
    assert "✓ passed" in reader.text(f"/runs/{reader.good}")
    ungated = reader.text(f"/runs/{reader.ungated}")
    assert "■ finished" in ungated and "✓ passed" not in ungated


@pytest.mark.slow
def test_a_run_can_be_narrowed_to_one_value_of_an_axis(reader):
    assert f'/runs/{reader.mixed}?only=m%3Dbbb"' in reader.html(f"/runs/{reader.mixed}")
    board = reader.text(f"/runs/{reader.mixed}?only=m%3Dbbb").partition("Coverage")[2]
    assert "m=bbb" in board and "m=aaa" not in board


@pytest.mark.slow
def test_a_blind_review_of_a_grading_matrix_tells_nothing_and_counts_each_cell_apart(reader):
    kind, harsh = (f"/runs/{reader.mixed}/review?score=fine[judge={judge}]" for judge in ("kind", "harsh"))
    secrets = "the-judge-thinks|the-judge-says|aaa|bbb"
    assert re.findall(secrets, reader.html(kind)) == []
    assert len(set(re.findall(secrets, reader.html(f"{kind}&blind=no")))) == 3
    reader.grade_next(reader.mixed, "fine[judge=kind]", "pass")
    assert "1 of 6 trials graded" in reader.text(kind)
    assert "0 of 6 trials graded" in reader.text(harsh)
    assert "fine 0.5 2 100.0% 1 of 1" in reader.text("/judges")


@pytest.mark.slow
def test_a_comparison_follows_a_grade(reader):
    fresh, stored = f"/compare?base={reader.good}&head={reader.worse}", f"/compare?head={reader.worse}"
    assert "✕ failed" in reader.text(f"/runs/{reader.worse}").partition("Overview")[0]
    assert "meets" not in reader.text(f"/runs/{reader.worse}")
    assert "8 regressed" in reader.text(fresh)
    reader.grade_next(reader.worse, "ok", "pass")
    assert "7 regressed" in reader.text(fresh)
    assert "7 regressed" in reader.text(stored)


@pytest.mark.slow
def test_the_queue_reads_only_the_trials_that_it_comes_to_and_offers_the_skipped_again(reader, monkeypatch):
    queue, read = f"/runs/{reader.good}/review", mock.Mock(wraps=sampling.get_summary_at)
    monkeypatch.setattr(sampling, "get_summary_at", read)
    assert "0 of 8 trials graded" in reader.text(queue)
    assert read.call_count == 1
    assert len({re.search(r'name="trial" value="(\w+)"', reader.html(f"{queue}?from={n}"))[1] for n in range(8)}) == 8
    assert "those that you skipped" in reader.text(f"{queue}?from=8")


@pytest.mark.slow
def test_outputs_are_shown_as_they_were_declared(reader):
    table = f"/runs/{reader.good}/trials"
    first, second = re.findall(r"/trials/\w+(?=\")", reader.html(table))[:2]
    assert "Confidence took rating chart aside ok" in reader.text(table)
    assert "25.6% 2 min 05 s ★★★★☆ shown-once" in reader.text(table)
    assert (reader.html(table).count("text-align:right"), reader.html(table).count("<img")) == (9, 8)
    assert "Confidence 25.6% took 2 min 05 s rating ★★★★☆ chart aside shown-once" in reader.text(first)
    assert re.findall("kept-back|blank", reader.text(table) + reader.text(second)) == []


@pytest.mark.slow
def test_a_search_finds_words_in_errors_outputs_and_reasons(reader):
    def rows(text):
        return reader.html(f"/runs/{reader.mixed}/trials?text={text}").count('href="/trials/')

    texts = (
        "ConnectionError: NO ROUTE",
        "judge-thinks",
        "judge-says",
        "no opinion",
        "returned",
        "route no",
        '"route no"',
    )
    assert list(map(rows, texts)) == [3, 6, 6, 2, 0, 3, 0]


@pytest.mark.slow
def test_a_comparison_past_the_limit_names_the_command(reader, monkeypatch):
    monkeypatch.setattr(compared_sides, "MAX_COMPARED_TRIALS", 15)
    with pytest.raises(UsageError, match=f"these are 16. Use `trialkit compare {reader.good} {reader.worse}`"):
        reader.html(f"/compare?base={reader.good}&head={reader.worse}")
    assert "regressed" in reader.text(f"/compare?head={reader.worse}")


@pytest.mark.slow
def test_a_trend_is_of_runs_that_chose_the_same_cases(reader, monkeypatch):
    monkeypatch.setattr(
        trends, "draw_line_chart", lambda title, points, *_: Chart(title, [each.x for each in points], [])
    )

    def charted(*choices, dataset=None):
        with Store(reader.root / ".trialkit") as store:
            run = store.runs.get(reader.good)
            runs = [replace(run, started=at, selection=Selection(**each)) for at, each in enumerate(choices)]
            runs[0] = replace(runs[0], evals=[replace(info, dataset=dataset or info.dataset) for info in run.evals])
            return [
                chart[:2]
                for chart in trends.draw_trend_charts(Site(store, ServerLinks()), runs, "based", ["pass_rate"])
            ][:1]

    assert charted({"limit": 2}, {}, {"limit": 2}, {"limit": 2}, {"sample": 2}, {}) == [("Pass rate", [1, 5])]
    assert charted({"limit": 2}, {}, {"limit": 2}) == [("Pass rate, with --limit 2", [0, 2])]
    assert charted({}, {}, dataset="edited") == [("Pass rate (the cases differ)", [0, 1])]
    assert charted({"sample": 2}, {"sample": 2, "seed": 1}, {"case": ["1"]}, {"case": ["1"]}) == []


@pytest.mark.slow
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

"""Values arrive from flags, files and the cache, and are shown, as the user wrote them."""

import json

import pytest
from support.in_process import in_process as in_process

from trialkit.api.share_settings import default_destination, headers_for
from trialkit.errors import UsageError

SIMPLE = """
@tk.eval(cases=[{"q": "x"}], matrix={"m": ["a", "b"], "k": [1]})
def demo(q, m, k, prompt="short"):
    tk.check(q)
    return [q, prompt]
"""


def test_long_flag_values_are_not_taken_for_paths(project):
    project.eval(SIMPLE)
    long = "word" * 100
    flags = ["--set", f"prompt={long}", "--input", json.dumps({"q": long}), "--label", f"note={long}"]
    project.run(*flags)
    assert project.trials("--label", f"note={long}")[0]["output"] == [long, long]
    assert "too long to be the name of a file" in project.cli("run", long, code=2).stderr


def test_joined_axes_say_what_to_type_and_force_color_0_is_plain(project):
    project.eval(SIMPLE)
    assert "\x1b" not in project.cli("run", env={"FORCE_COLOR": "0"}, code=0).stdout
    assert "\x1b" not in project.cli("show", "--help", env={"FORCE_COLOR": "0"}, code=0).stdout
    assert "\x1b" in project.cli("show", env={"FORCE_COLOR": "1"}).stdout
    assert "--axis m=a --axis k=1" in project.cli("runs", "--axis", "m=a,k=1", code=2).stderr


def test_a_spreadsheets_cells_reach_evals_and_aggregates(project):
    project.write("bills.csv", "due;total\n31.01.2024;1250,5\n")
    project.eval("""
        from datetime import date

        @tk.eval(cases="bills.csv")
        def bills(due: date, total: float):
            assert (due, total) == (date(2024, 1, 31), 1250.5)

        @bills.aggregate
        def owed(total: list[float]):
            return sum(total)
    """)
    project.run("--fail-under", "owed=1250.5")
    project.write("bills.csv", "due;total\n03/04/2024;5\n")
    assert "2024-03-04 (4 March) or 2024-04-03 (3 April)" in project.cli("run", code=2).stderr


def test_cached_replays_nested_types_without_an_annotation(project):
    project.eval("""
        from datetime import date, datetime, timedelta
        from decimal import Decimal
        from zoneinfo import ZoneInfo

        @tk.cached
        def look_up():
            when = datetime(2024, 1, 31, 9, tzinfo=ZoneInfo("Europe/Paris"))
            return {"on": date(2024, 1, 31), "sum": Decimal("1.50"), 7: [{(1, 2.0)}, when, timedelta(1), b"x", ["set"]]}

        @tk.eval
        def demo():
            assert repr(look_up()) == repr(look_up.__wrapped__())
    """)
    project.run("--cache", "use")
    project.run("--cache", "only")


def test_a_reporter_that_fails_at_import_is_a_warning(project):
    project.eval(SIMPLE)
    project.write("hooks.py", "import not_installed")
    (warning,) = project.run("--reporter", "hooks.py:report")["warnings"]
    assert "hooks.py:report" in warning and "not_installed" in warning


def test_weighted_names_the_grading_axis_that_its_scorer_lacks(project):
    source = """
        @tk.eval(grading={"judge": ["a", "b"]})
        def demo():
            return 1

        @demo.score
        def tone(judge):
            return True

        @demo.score
        def overall(trial):
            return tk.scorers.weighted(trial.scores, tone=1)
    """
    project.eval(source)
    project.run(code=3)
    assert "def overall(trial, judge)" in project.trials()[0]["error"]
    project.eval(source.replace("overall(trial)", "overall(trial, judge)"))
    project.run()


def test_outputs_and_grades_show_currencies_units_and_stars(project):
    project.write("trialkit.toml", '[outputs.wait]\nunit = "ms"')
    project.eval("""
        from decimal import Decimal

        @tk.eval(outputs={"fee": {"format": "currency", "unit": "EUR"}})
        def demo():
            tk.record("price", 1250.5, format="currency")
            tk.record("tiny", 0.00042, format="currency")
            tk.record("fee", Decimal("-3.1"))
            tk.record("wait", 12)
            tk.record("rating", 2, format="stars", scale=3)
            return "done"

        demo.manual("style", kind="stars")
        demo.manual("depth", kind="stars", scale=10)
    """)
    project.run(code=3)
    trial = project.trials()[0]["id"]
    assert "1 to 10 stars" in project.cli("grade", trial, "depth=11", code=2).stderr
    project.cli("grade", trial, "style=4", "depth=7", code=0)
    shown = project.cli("show", trial).stdout
    for expected in ("$1,250.50", "$0.00042", "-€3.10", "12 ms", " ★★☆\n", " ★★★★☆\n", " ★★★★★★★☆☆☆"):
        assert expected in shown
    assert "style=★★★★☆" in project.cli("trials").stdout
    assert project.trials()[0]["scores"] == {"style": 0.75, "depth": 6 / 9}
    project.cli("report", "--site", "www", code=0)
    report = "".join(page.read_text() for page in project.root.glob("www/**/*.html"))
    assert "★★★★★★★☆☆☆" in report and "12 ms" in report


def test_the_trials_table_shows_cost_and_cache_hits(project, provider):
    project.eval("""
        @tk.eval
        async def demo():
            tk.check(await tk.model("openai/gpt-4o").chat("Hello"))
    """)
    project.run("--cache", "use")
    assert "~$0.0" in project.cli("trials").stdout
    project.run("--cache", "use")
    header, row = project.cli("trials").stdout.splitlines()
    assert row[header.index("cache hits") :].split()[0] == "1"


@pytest.mark.parametrize("store", ["project/.trialkit", "elsewhere"])
def test_staleness_is_the_same_from_another_folder(project, store):
    folder = project.root.parent / store
    project.eval(SIMPLE)
    project.run(env={"TRIALKIT_STORE": str(folder)})

    def stale():
        listed = project.cli("runs", folder, "--format", "json", cwd=project.root.parent, code=0)
        return json.loads(listed.stdout)[0]["stale"]

    assert stale() == []
    project.eval(SIMPLE + "# Edited")
    assert stale() == ["eval"]


def test_the_config_sets_the_attachment_limit_and_keeps_share_headers_out_of_runs(project):
    project.write("trialkit.toml", 'max_attachment_mb = 0.5\nshare_headers = { X-Key = "opensesame" }')
    project.eval("tk.eval(lambda: tk.attach('big', bytes(600_000)), name='demo')")
    project.run(code=3)
    assert "0.5 MB. To allow more, set max_attachment_mb" in project.trials()[0]["error"]
    assert not any(b"opensesame" in file.read_bytes() for file in project.root.glob(".trialkit/trialkit.db*"))


def test_share_uses_the_configs_url_and_headers(project, provider):
    project.write("trialkit.toml", f'share_to = "{provider.url}"\nshare_headers = {{ X-Key = "${{GATE}}" }}')
    project.eval(SIMPLE)
    project.run()
    project.cli("fetch", "abcdef1", "-o", "base.zip", env={"GATE": "open", "TRIALKIT_TOKEN": "t" * 32})
    assert {name.lower(): value for name, value in provider.requests[0].headers.items()}["x-key"] == "open"

    config = str(project.root / "trialkit.toml")
    assert default_destination(config) == provider.url
    assert headers_for(provider.url, {"x-key": "flag"}, config) == {"x-key": "flag"}
    assert headers_for(provider.url + "/other", {}, config) == {}
    with pytest.raises(UsageError, match="GATE"):
        headers_for(provider.url, {}, config)

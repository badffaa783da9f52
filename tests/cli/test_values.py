"""Values arrive from flags, files and the cache, and are shown, as the user wrote them."""

import json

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

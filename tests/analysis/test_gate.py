"""Exit codes and the figures behind them."""

import pytest
from support.comparing import Lab
from support.in_process import in_process  # noqa: F401

OUTCOMES = """
@tk.eval(cases=[{{"id": n, "kind": kind}} for n, kind in enumerate({kinds!r})], {options})
def demo(kind):
    if kind == "e":
        raise ConnectionError("the database is down")
    if kind == "s":
        tk.skip("not today")
    return kind

@demo.score
def good(output):
    return output == "p"
"""


def outcomes(project, kinds, options=""):
    project.eval(OUTCOMES.format(kinds=kinds, options=options))


def test_errors_count_against_the_pass_rate_and_are_missing_from_the_score(project):
    outcomes(project, "ppppppfeee")
    summary = project.run(code=1)
    (result,) = summary["results"]
    assert summary["status"] == "failed"
    assert result["counts"] == {"passed": 6, "failed": 1, "errored": 3, "unscored": 0, "skipped": 0, "cancelled": 0}
    assert result["pass_rate"]["mean"] == 0.6
    assert (result["scores"]["good"]["mean"], result["scores"]["good"]["missing"]) == (pytest.approx(6 / 7), 3)


def test_one_error_among_passes_is_no_verdict_and_is_named(project):
    outcomes(project, "pppppppppe")
    shown = project.cli("run", code=3).stdout
    assert shown.startswith("NO VERDICT")
    assert "ConnectionError at demo_eval.py:6" in shown
    assert "the database is down" in shown


@pytest.mark.parametrize(
    ("ends", "options", "code"),
    [
        ("P" * 8 + "FF", {"fail_under": 0.8}, 0),
        ("P" * 9 + "X", {"fail_under": 0.5}, 3),
        ("P" * 9 + "X", {"fail_under": 0.5, "max_errors": 1}, 0),
        ("P" * 9 + "X", {"fail_under": 0.95, "max_errors": 0.5}, 3),
        ("P" * 49 + "X", {"fail_under": 0.9}, 0),
        ("P" * 49 + "X", {"fail_under": 0.9, "max_errors": 0}, 3),
        ("PS", {}, 0),
        ("SS", {"fail_under": 0}, 3),
    ],
)
def test_the_gate_is_judged_both_ways(tmp_path, ends, options, code):
    assert Lab(tmp_path).run(ends, **options).exit_code == code


@pytest.mark.parametrize(
    ("kinds", "flags", "code"),
    [
        ("p" * 8 + "ff", ["--fail-under", "81%"], 1),
        ("p" * 9 + "e", ["--fail-under", "0.5", "--max-errors", "10%"], 0),
        ("p", ["--fail-under", "80"], 2),
        ("p", ["--fail-under", "nan"], 2),
        ("p", ["--max-errors", "some"], 2),
    ],
)
def test_thresholds_as_they_are_typed(project, kinds, flags, code):
    outcomes(project, kinds)
    project.cli("run", *flags, code=code)


def test_a_flag_outranks_the_environment_which_outranks_the_eval_which_outranks_the_file(project):
    project.write("trialkit.toml", "fail_under = 0.9")
    outcomes(project, "pf", "fail_under=0.5")
    project.run(code=0)
    project.run(code=1, env={"TRIALKIT_FAIL_UNDER": "0.6"})
    project.run("--fail-under", "0.4", code=0, env={"TRIALKIT_FAIL_UNDER": "0.6"})


def test_an_output_that_nothing_required_scores_does_not_pass(project):
    project.eval("""
        @tk.eval()
        def bare(): return "anything"

        @tk.eval()
        def optional(): return "anything"
        optional.score(lambda: True, name="nice", required=False)

        @tk.eval()
        def skipped(): return "anything"
        skipped.score(lambda: tk.skip("no reference"), name="nice")

        @tk.eval()
        def due(): return "anything"
        due.score(lambda: True, name="nice")
        due.manual("helpful")

        @tk.eval()
        def plain_test(): assert 1 + 1 == 2
    """)
    project.run(code=3)
    assert [trial["status"] for trial in project.trials()] == ["unscored"] * 4 + ["passed"]


def test_a_threshold_on_a_score_is_not_met_by_the_trials_that_lack_it(project):
    project.eval("""
        @tk.eval(cases=[{"n": n} for n in range(10)], fail_under={"faithful": 0.9})
        def demo(n):
            assert n < 5
            return n
        demo.score(lambda: 0.95, name="faithful")
    """)
    (result,) = project.run(code=3)["results"]
    assert result["gates"] == [
        {
            "measure": "faithful",
            "least": 0.9,
            "worst": pytest.approx(0.475),
            "best": pytest.approx(0.975),
            "holds": None,
        }
    ]
    project.run("--fail-under", "faithful=0.4", code=0)
    project.run("--fail-under", "faithful=0.4", "--fail-under", "0.6", code=1)
    assert 'Did you mean "faithful"?' in project.cli("run", "--fail-under", "faithfull=0.1", code=3).stdout


def test_a_failing_run_fails_in_every_format(project):
    outcomes(project, "pf")
    project.cli("run", "--json", "--junit", "out/report.xml", code=1)
    assert 'failures="1"' in (project.root / "out/report.xml").read_text()


def test_a_broken_file_stops_the_run_or_on_request_fails_it(project):
    outcomes(project, "p")
    project.eval("import missing_module", "broken_eval.py")
    error = project.cli("run", code=2).stderr
    assert "broken_eval.py does not import" in error
    assert "missing_module" in error
    assert "loading.py" not in error
    summary = project.run("--skip-broken", code=1)
    assert summary["results"][0]["counts"]["passed"] == 1


@pytest.mark.parametrize("flags", [["-k", "nope"], ["--tag", "nope"], ["--case", "nope"], ["nope.py"], ["--nope"]])
def test_a_request_for_nothing_is_wrong(project, flags):
    outcomes(project, "p")
    assert "nope" in project.cli("run", *flags, code=2).stderr


def test_no_evals_no_rows_and_no_asserts_are_refused(project):
    assert "trialkit init" in project.cli("run", code=2).stderr
    outcomes(project, "")
    project.cli("run", code=2)
    outcomes(project, "p")
    assert "asserts" in project.cli("run", code=2, env={"PYTHONOPTIMIZE": "1"}).stderr

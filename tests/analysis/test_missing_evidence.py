"""The gate does not take a missing score, or a hidden error, for a good one."""

from support.benchmarks import bench, greeting
from support.comparing import Lab, scripted

import trialkit as tk


def with_scores(scores, name="demo", **options):
    made = tk.eval(lambda n: n, name=name, cases=[{"n": n} for n in range(100)], **options)
    made.score(lambda: True, name="answered")
    made.score(lambda n: scores(n), name="judges")
    return made


def test_a_key_that_one_trial_has_does_not_meet_a_threshold(tmp_path):
    made = with_scores(lambda n: {"short": True} if n else {"faithful": True}, fail_under={"faithful": 0.9})
    run = Lab(tmp_path).run(made)
    assert run.exit_code == 3
    assert "between 1% and 100% (missing from 99 trials" in run.reasons[0]


def test_a_key_may_be_skipped_alone_or_with_its_whole_dict(tmp_path):
    def scores(n):
        return [{"faithful": True}, {"faithful": tk.Score(1.0)}, None][n % 3] or tk.skip("no context")

    lab, gate = Lab(tmp_path), {"faithful": 0.9}
    assert lab.run(with_scores(scores, fail_under=gate)).exit_code == 0
    assert lab.run(with_scores(lambda n: {"faithful": tk.skip() if n else True}, fail_under=gate)).exit_code == 0


def test_an_evals_own_threshold_is_not_met_by_another_eval(tmp_path):
    def evals(**options):
        has = with_scores(lambda n: {"faithful": True}, "has", **options)
        return has, with_scores(lambda n: {"short": True}, "lacks", **options)

    assert Lab(tmp_path).run(*evals(fail_under={"faithful": 0.9})).exit_code == 3
    assert Lab(tmp_path).run(*evals(), fail_under={"faithful": 0.9}).exit_code == 0


def test_a_failed_score_does_not_hide_another_scorers_error(tmp_path):
    made = scripted("PP")
    made.score(lambda: False, name="polite")
    made.score(lambda: 1 / 0, name="judge")
    lab = Lab(tmp_path)

    run = lab.run(made, fail_under={"correct": 1}, max_errors=0)

    assert run.exit_code == 3
    assert run.reasons == ["a scorer raised in 2 failed trials, which is over --max-errors 0"]
    assert "scorer judge raised ZeroDivisionError" in [cause.cause for cause in run.results[0].causes]
    assert lab.run(made, fail_under={"correct": 1}, max_errors=2).exit_code == 0


def test_a_run_that_scored_nothing_does_not_pass(tmp_path):
    made = tk.eval(lambda: "anything", name="demo")
    assert Lab(tmp_path).run(made, fail_under=0).exit_code == 3


def test_a_benchmark_whose_tasks_have_no_tests_does_not_pass(project):
    greeting(project.root / "untested", {"tests/test.sh": None})
    summary = bench(project, "untested", "--agent", "nop", code=3)
    assert summary["status"] == "incomplete"
    assert "no trial was scored" in summary["reasons"][0]

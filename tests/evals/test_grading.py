"""What scorers return, and the statuses that follow."""

import pytest
from support.in_process import trials_of


def test_what_is_not_a_score_is_a_scorer_error_and_moves_no_mean(project):
    project.eval("""
        import numpy
        GOOD = [True, 1, numpy.bool_(True), numpy.float32(1), tk.Score(1.0, reason="fine")]
        BAD = [5, -1, float("nan"), float("inf"), None, "yes", {}, [1], tk.Score(2), {"s": None}, 10**400]

        @tk.eval(cases=[{"n": n} for n in range(len(GOOD + BAD))])
        def demo(n): return n

        @demo.score
        def s(output): return (GOOD + BAD)[output]
    """)
    score = project.run(code=3)["results"][0]["scores"]["s"]
    assert (score["mean"], score["n"], score["missing"]) == (1, 5, 11)
    trials = trials_of(project)
    assert [trial["status"] for trial in trials] == ["passed"] * 5 + ["errored"] * 11
    assert all(trial["error_source"] == "scorer" and trial["scores"] == {} for trial in trials[5:])


def test_thresholds_dicts_skips_and_a_headline(project):
    project.eval("""
        @tk.eval(cases=[{"value": 0.7}, {"value": 0.69}])
        def demo(value): return value

        @demo.score(pass_at=0.7)
        def close(output): return output

        @demo.score(required=False)
        def style(): return {"brief": False, "polite": tk.skip("no text")}

        @demo.score(required=False)
        def broken(): raise KeyError("x")

        @demo.score
        def headline(trial): return tk.scorers.weighted(trial.scores, close=3, brief=1)
    """)
    assert project.run(code=1)["results"][0]["scores"]["broken"]["errors"] == 2
    first, second = trials_of(project)
    assert (first["status"], second["status"]) == ("passed", "failed")
    assert first["scores"] == {"close": 0.7, "brief": 0, "headline": pytest.approx(0.525)}
    assert "0.69 is under 0.7" in second["reason"]


def test_asserts_checks_and_named_exceptions_fail_and_the_rest_error(project):
    project.eval("""
        def swallowing(work):
            try: work()
            except Exception: pass

        @tk.eval()
        def asserts(): assert 1 == 2
        @tk.eval()
        def checks():
            tk.check(tk.scorers.exact("a", "b"), "same letter")
            return "went on"
        @tk.eval()
        def requires():
            swallowing(lambda: tk.require(False, "ready"))
            return "went on"
        @tk.eval(failures=[KeyError])
        def named(): {}["x"]
        @tk.eval(failures=[KeyError])
        def other(): [][0]
        @tk.eval()
        def in_scorer(): return 1
        @in_scorer.score
        def s(output): assert output == 2, "not two"
        @tk.eval(skip="later")
        def skipped(): assert False
    """)
    project.run(code=1)
    trials = {trial["eval"]: trial for trial in trials_of(project)}
    assert [trial["status"] for trial in trials.values()] == ["failed"] * 4 + ["errored", "failed", "skipped"]
    assert "assert 1 == 2" in trials["asserts"]["reason"]
    assert (trials["checks"]["output"], trials["requires"]["output"]) == ("went on", None)
    assert "not two" in trials["in_scorer"]["reason"]


def test_a_scorer_that_raises_runs_once_more_and_the_function_does_not(project):
    project.eval("""
        calls = []
        @tk.eval()
        def demo():
            calls.append("function")
            return 1
        @demo.score
        def flaky():
            calls.append("scorer")
            if calls == ["function", "scorer"]:
                raise TimeoutError("busy")
            return calls == ["function", "scorer", "scorer"]
    """)
    project.run()
    assert trials_of(project)[0]["tries"] == ["scorer: TimeoutError: busy"]
    project.run("--retries", "0", code=3)


def test_a_scorer_gets_the_stored_output_and_an_annotation_rebuilds_it(project):
    project.eval("""
        import datetime, pydantic
        class Order(pydantic.BaseModel):
            when: datetime.date
            order_id: int = pydantic.Field(alias="orderId")

        @tk.eval()
        def demo(): return Order(when="2026-01-02", orderId=7)
        @demo.score
        def decoded(output): return output == {"when": "2026-01-02", "order_id": 7}
        @demo.score
        def rebuilt(output: Order): return (output.when.year, output.order_id) == (2026, 7)
    """)
    project.run()
    project.cli("rescore", code=0)


def test_the_grading_matrix_runs_the_system_once(project):
    project.eval("""
        @tk.eval(grading={"bar": [1, 5]})
        def demo():
            print("x", file=open("calls", "a"))
            return 3
        demo.score(lambda output, bar: output > bar, name="over")
        demo.score(lambda: True, name="once")
    """)
    project.run(code=1)
    assert trials_of(project)[0]["scores"] == {"over[bar=1]": 1, "over[bar=5]": 0, "once": 1}
    project.cli("rescore", "--set", "bar=2", code=0)
    assert (project.root / "calls").read_text() == "x\n"

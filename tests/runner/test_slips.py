"""Slips in an eval that must not pass, or spoil what is stored."""

import os
import threading
from decimal import Decimal

import pytest

import trialkit as tk


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


@pytest.mark.parametrize("after", [lambda: True, lambda: None, lambda: 1 / 0, lambda: {"a": True}])
def test_a_skip_that_a_scorer_does_not_return_is_an_error_that_says_so(after):
    answers = tk.eval(lambda: "text", name="answers")

    @answers.score
    def slips():
        tk.skip("no reference")
        return after()

    [trial] = tk.run(answers).trials()
    assert trial["status"] == "errored" and "return tk.skip" in str(trial["error"])


def test_a_skip_may_be_returned_in_a_dict_or_raised():
    answers = tk.eval(lambda: "text", name="answers")
    answers.score(lambda: {"a": True, "b": tk.skip("no reference")}, name="both")

    @answers.score
    def raises():
        raise tk.skip("no reference")

    assert tk.run(answers).status == "passed"


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (("is short", False), "condition first"),
        (((each for each in [False]),), "all(...)"),
        (("text".isdigit,), "call it"),
        ((lambda: False,), "call it"),
    ],
)
def test_a_check_that_could_never_fail_is_an_error(arguments, fix):
    @tk.eval
    def checks():
        tk.check(*arguments)

    [trial] = tk.run(checks).trials()
    assert trial["status"] == "errored" and fix in str(trial["error"])


def test_a_check_takes_a_reason_and_an_aggregate_a_name():
    @tk.eval
    def checks():
        tk.check(False, "is short", reason="it has 90 characters")

    checks.aggregate(name="count")(lambda trials: sum(t["status"] == t.status for t in trials))
    [result] = tk.run(checks).results
    assert (result.causes[0].examples[0].detail, result.aggregates["count"].mean) == ("it has 90 characters", 1)


def test_names_with_lone_surrogates_are_stored_as_escapes(project):
    project.eval(r"""
        @tk.eval(name="a\ud800", tags=["\ud800"], suite="\ud800", matrix={"m\ud800": [1]}, cases=[{"id": "\ud800"}])
        def odd(): pass
        odd.score(lambda: True, name="s\ud800")
    """)
    [result] = project.run("--label", "a=\udcff")["results"]
    assert (result["eval"], result["variant"], list(result["scores"])) == (r"a\ud800", {r"m\ud800": 1}, [r"s\ud800"])


def test_a_rescore_does_not_repeat_a_fixtures_checks(project):
    project.eval("""
        @tk.fixture(scope="run")
        def reference():
            tk.check(False, "is loaded")

        @tk.eval
        def answers(): return 1

        @answers.score
        def correct(reference): return True
    """)
    project.run(code=1)
    project.cli("rescore", code=1)
    shown = project.cli("show", "last", project.trials()[0]["id"], "--json").stdout
    assert shown.count('"name": "is loaded"') == 1


def test_keys_in_an_alias_are_not_stored(project):
    project.write(
        "trialkit.toml",
        """
        [models.own]
        model = "openai/m"
        base_url = "http://me:hidden-1111@127.0.0.1:9/v1?key=hidden-2222"
        headers = { authorization = "Bearer hidden-3333" }
        """,
    )
    project.eval("@tk.eval\ndef nothing(): pass")
    project.run()
    assert not [
        file for file in project.root.glob(".trialkit/**/*") if file.is_file() and b"hidden-" in file.read_bytes()
    ]


def test_a_generator_that_was_never_read_is_not_an_output():
    streams = tk.eval(lambda: (word for word in ["sorry"]), name="streams")
    streams.score(lambda output: tk.scorers.contains_none(output, ["sorry"]), name="polite")
    [trial] = tk.run(streams).trials()
    assert trial["status"] == "errored" and "generator" in trial["error"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_assert_fails_the_trial_from_a_thread_too():
    def wrong():
        assert 1 == 2

    @tk.eval
    def threaded():
        thread = threading.Thread(target=wrong)
        thread.start()
        thread.join()

    assert tk.run(threaded).status == "failed"


def test_pytests_own_outcomes_and_a_decimal_score_are_understood():
    @tk.eval(cases=[{"id": "skip"}, {"id": "raises"}, {"id": "fine"}])
    def ported(id):
        if id == "skip":
            pytest.skip("not today")
        with pytest.raises(ValueError, match="invalid literal"):
            int("1" if id == "raises" else "x")

    ported.score(lambda: Decimal("0.75"), name="share")
    assert [trial["status"] for trial in tk.run(ported).trials()] == ["skipped", "failed", "passed"]


@pytest.mark.parametrize(("given", "fix"), [("", "empty value"), ("a,", "empty value"), ("[a", "JSON"), ("[]", "JSON")])
def test_a_set_that_lost_its_value_is_refused(given, fix):
    with pytest.raises(tk.UsageError, match=fix):
        tk.run(tk.eval(lambda model: None, name="asks", matrix={"model": ["a"]}), set={"model": given})


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("tool = 3", 'no setting "tool"'),
        ("tool.trialkit = 3", "as a table"),
        ("plugins = 3", "FILE.py:NAME"),
        ("timeout = inf", "For no limit, give 0"),
        ("cache = true", "one of use, refresh"),
        ("fail_under = '80%'", "a number, such as 0.8"),
        ("env = {'A=B' = '1'}", "cannot be set"),
        ("[models.a]\napi_key_env = 'K'\nheaders = {auth = 'hidden'}", 'Did you mean "key_env"'),
        ("[models.a]\nretries = 'x'\nheaders = {auth = 'hidden'}", "[models.a]: retries is 'x'"),
        ("[models.gpt-4.1]\nretries = 1", "Quote a name"),
    ],
)
def test_a_slip_in_the_config_is_named_and_shows_no_header(project, config, said):
    project.write("trialkit.toml", config)
    with pytest.raises(tk.UsageError) as refused:
        tk.run()
    assert said in str(refused.value) and "hidden" not in str(refused.value)


def test_labels_and_variables_may_be_written_as_numbers_and_bools(project):
    project.write("trialkit.toml", "env = {PORT = 80, DEBUG = true}")

    @tk.eval
    def reads():
        assert (os.environ["PORT"], os.environ["DEBUG"]) == ("80", "true")

    run = tk.run(reads, labels={"attempt": 2})
    assert (run.status, run.labels) == ("passed", {"attempt": "2"})


def test_a_line_of_dot_env_that_is_left_out_is_named_once(project, capsys):
    project.write(".env", "A=1\nB: 2\n")
    tk.run(tk.eval(lambda: None, name="nothing"))
    [warning] = capsys.readouterr().err.splitlines()
    assert str(project.root / ".env") in warning and "line 2" in warning


def test_a_check_that_fails_as_a_shared_fixture_cleans_up_bars_a_pass():
    @tk.fixture(scope="run")
    def server():
        yield
        tk.check(False, "left nothing open")

    @tk.eval
    def asks(server):
        pass

    run = tk.run(asks)
    assert run.exit_code == 3 and "left nothing open" in run.reasons[0]


def test_a_cached_functions_namespace_may_come_first(project):
    double = tk.cached("sums")(lambda n: n * 2)
    assert tk.run(tk.eval(lambda: tk.require(double(2) == 4), name="doubles"), cache="use").status == "passed"
    assert (project.root / ".trialkit/cache/sums").is_dir()

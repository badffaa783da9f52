import json

import pytest

import trialkit as tk
from trialkit.api.importing import import_run


def conversation(question, answer, **fields):
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return json.dumps({"messages": [message for message in messages if message["content"]], **fields}) + "\n"


@pytest.fixture
def traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIALKIT_STORE", str(tmp_path / "store"))
    path = tmp_path / "chats.jsonl"
    path.write_text(
        conversation("A1", "A1 is here", id="good", feedback=0)
        + conversation("B2", "Lost", id="bad", feedback=1)
        + conversation("C3", None, id="no answer")
        + conversation(None, "Hello", id="no question")
    )
    return import_run(path).run.id


def make_eval(scorer):
    @tk.eval(cases=[{"ticket": "x", "expected": "y"}])
    def support(ticket):
        raise AssertionError("the app must not run")

    if scorer:
        support.score(scorer)
    return support


def repeats_the_ticket(output, ticket):
    return ticket in output


def needs_an_answer(output, expected):
    return output == expected


@pytest.mark.slow
def test_an_evals_scorers_grade_traces_and_feedback_no_longer_decides(traces):
    trials = {trial["case"]: trial for trial in tk.rescore(traces, with_eval=make_eval(repeats_the_ticket)).trials()}
    statuses = {case: trial["status"] for case, trial in trials.items()}
    assert statuses == {"good": "passed", "bad": "failed", "no answer": "errored", "no question": "errored"}
    assert trials["good"]["scores"] == {"repeats_the_ticket": 1, "feedback": 0}


@pytest.mark.parametrize(
    ("scorer", "options", "message"),
    [
        (None, {}, "has no scorers"),
        (needs_an_answer, {}, r'(?s)asks for "expected".*--map'),
        (repeats_the_ticket, {"map": {"ticket": "inptu"}}, 'no field "inptu"'),
    ],
)
def test_what_cannot_be_graded_is_refused(traces, scorer, options, message):
    with pytest.raises(tk.UsageError, match=message):
        tk.rescore(traces, with_eval=make_eval(scorer), **options)

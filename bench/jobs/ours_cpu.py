"""Pure Python, which holds the interpreter for the whole of each trial."""

import trialkit as tk


@tk.eval(cases="cases.jsonl", fail_under=0)
def busy(question, answer):
    total = 0
    for number in range(800_000):
        total += number * number
    assert question.upper() == answer

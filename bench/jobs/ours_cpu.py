"""Pure Python, which holds the interpreter for the whole of each trial."""

import trialkit as tk


@tk.eval(cases="cases.jsonl", fail_under=0)
def busy(question, answer, turns: int = 1):
    total = 0
    for number in range(turns):
        total += number * number
    assert question.upper() == answer

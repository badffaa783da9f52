"""An eval loader for `.quiz` files, written as a contributor would write one.

The first line of a quiz names a method of `str`, which is the system under test. Each other line is `QUESTION ANSWER`.
"""

import os
import signal
from functools import partial

from trialkit.datasets.source import cases
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.evals.parameters import UserFunction


def load_quiz(file):
    method, *lines = file.read_text().splitlines()
    if not hasattr(str, method):
        raise UsageError(f"{file.name}:1: there is no method {method}")
    rows = []
    for line in lines:
        question, answer = line.split()
        rows.append({"id": question, "question": question, "answer": answer})
    call = UserFunction(partial(apply, method=method), "eval", file.stem)
    quiz = Eval(name=file.stem, call=call, file=file, cases=cases(rows))
    quiz.score(correct)
    return [quiz]


def apply(question, method):
    if question == os.environ.get("DIE_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    return getattr(question, method)()


def correct(output, answer):
    return output == answer

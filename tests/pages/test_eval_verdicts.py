"""The Evals page gives each eval its own verdict."""

import re
import urllib.request

EVALS = """
@tk.eval
def good():
    assert True

@tk.eval
def bad():
    assert False

@tk.eval
def broken():
    raise ConnectionError("down")
"""


def test_an_eval_that_passed_is_not_failed_by_another_in_its_run(project):
    project.eval(EVALS)
    project.run(code=1)
    url = project.start("view", "--port", "0").stdout.readline().strip()
    page = urllib.request.urlopen(url + "evals").read().decode()
    verdicts = re.findall(r'>(good|bad|broken)</a>.*?class="status (\w+)"', page, re.DOTALL)
    assert dict(verdicts) == {"good": "passed", "bad": "failed", "broken": "incomplete"}

    trials = urllib.request.urlopen(url + "runs/last/trials").read().decode()
    assert trials.count(">(no case)</a>") == 3

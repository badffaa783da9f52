import subprocess
import sys

TESTS = """
def test_returns(): return tk.scorers.exact("a", "b")

def test_forgets():
    tk.scorers.exact("a", "b")

class TestClass:
    def test_forgets_too(self, tmp_path):
        tk.scorers.exact("a", "b")

def test_honest(tmp_path):
    assert not tk.scorers.exact("a", "b")
"""


def test_an_ordinary_test_cannot_pass_on_a_failing_score(project):
    project.eval(TESTS, "test_app.py")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=project.root, capture_output=True, text=True)
    assert "3 failed, 1 passed" in done.stdout
    assert 'the test returned a failing score: expected "b", got "a"' in done.stdout
    assert "test_app.py:6: the score that tk.scorers.exact(...) gives is never used" in done.stdout

import subprocess
import sys


def test_pytest_finds_the_same_files_as_run_and_names_the_rest(project):
    project.write("common.py", "import trialkit as kit")
    project.write("c_eval.py", "from common import kit\n@kit.eval\ndef fails(): assert False")
    project.write("train_eval.py", "open('imported', 'w')")
    project.write("test_eval.py", "def test_plain(): ...")
    project.eval("", "empty_eval.py")

    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=project.root, capture_output=True, text=True)

    assert "1 failed, 1 passed" in done.stdout
    assert "warning: train_eval.py was skipped" in done.stdout
    assert "warning: empty_eval.py defines no eval" in done.stdout
    assert "warning: test_eval.py" not in done.stdout
    assert not (project.root / "imported").exists()

import shutil
import subprocess
from pathlib import Path

import pytest


def test_the_starter_workflow_passes_actionlint(project):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    project.cli("init", code=0)
    done = subprocess.run(["actionlint", ".github/workflows/evals.yml"], cwd=project.root, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_this_repositorys_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    workflow = Path(__file__).parents[2] / ".github/workflows/tests.yml"
    done = subprocess.run(["actionlint", workflow], capture_output=True)
    assert done.returncode == 0, done.stdout

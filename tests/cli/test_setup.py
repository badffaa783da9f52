"""`init`, `add`, `doctor` and `completion`, and installing the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.in_process import printed, trials_of

CHECKOUT = Path(__file__).parents[2]


def test_init_overwrites_nothing_and_its_eval_passes(project):
    project.write("pyproject.toml", "[tool.trialkit]\nrepeats = 2")
    project.write("evals/starter_cases.jsonl", '{"message": "Refund me", "team": "billing"}')
    printed(project, "init")
    assert not (project.root / "trialkit.toml").exists()
    assert project.run()["results"][0]["trials"] == 2


def test_cases_are_added_from_flags_standard_input_and_a_trial(project):
    printed(project, "init")
    project.run()
    project.cli("add", "triage", "--field", "message=a=b", "--field", "team=support", "--field", "n:=3", code=0)
    project.cli("add", "triage", input='{\n "id": "x", "message": "Locked", "team": "account"\n}', code=0)
    project.cli("add", "triage", "--trial", trials_of(project)[0]["id"][:8], "--output-as", "seen", code=0)
    before = (project.root / "evals/starter_cases.jsonl").read_text()
    assert [json.loads(line) for line in before.splitlines()[-3:]] == [
        {"message": "a=b", "team": "support", "n": 3},
        {"id": "x", "message": "Locked", "team": "account"},
        {"message": "I was charged twice this month.", "team": "billing", "seen": "billing"},
    ]
    assert 'asks for "team"' in project.cli("add", "triage", "--field", "message=hi", code=2).stderr
    assert "standard input" in project.cli("add", "triage", input="{oops", code=2).stderr
    assert 'Did you mean "triage"?' in project.cli("add", "triag", "--field", "a=b", code=2).stderr
    assert (project.root / "evals/starter_cases.jsonl").read_text() == before
    assert project.run("--dry-run")["trials"] == 9


def test_doctor_finds_a_broken_eval_and_shows_no_key(project):
    project.env |= {"OPENAI_API_KEY": "sk-1234567890", "PATH": "/nonexistent"}
    shown = project.cli("doctor", code=0).stdout
    assert "OPENAI_API_KEY" in shown
    assert "1234567890" not in shown
    project.eval("tk.eval(lambda nothing: None, name='demo')")
    assert 'asks for "nothing"' in project.cli("doctor", code=2).stdout


def test_bash_completes_flags(project):
    script = project.cli("completion", "bash", code=0).stdout
    ask = 'COMP_WORDS=(trialkit run --fail-u); COMP_CWORD=2; _trialkit; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True).stdout.split() == [
        "--fail-under"
    ]


def test_a_wheel_and_a_git_url_work_outside_the_checkout(project, tmp_path):
    uv, venv = Path(sys.executable).with_name("uv"), tmp_path / "venv"
    if not uv.exists():
        pytest.skip("needs uv, which `make setup` installs")
    shutil.copytree(CHECKOUT / "src", project.root / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, project.root)
    project.commit()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run([uv, "build", "-q", "--python", sys.executable], cwd=project.root, check=True)
    for at, package in enumerate([*project.root.glob("dist/*.whl"), f"git+{project.root.as_uri()}"]):
        options = ["-p", venv, "-c", CHECKOUT / "requirements.lock", "--reinstall-package", "trialkit"]
        subprocess.run([uv, "pip", "install", "-q", *options, package], check=True)
        (elsewhere := tmp_path / f"elsewhere-{at}").mkdir()
        for command in ("init", "run"):
            done = subprocess.run(
                [venv / "bin/trialkit", command], cwd=elsewhere, capture_output=True, text=True, check=True
            )
        assert done.stdout.startswith("PASSED  6 passed")
    assert at == 1

"""A new eval loader is one file and one registration. These tests add one to a copy of the package."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import trialkit

QUIZ = "upper\n" + "".join(f"{letter} {letter.upper()}\n" for letter in "abcdefgh")
REGISTRATION = """
EVAL_LOADERS.append(
    EvalLoader("trialkit.toy_loader:load_quiz", ("*.quiz",), prefix="quiz", folder=Path(__file__).parents[1] / "quiz")
)
"""


@pytest.fixture(scope="module")
def patched_package(tmp_path_factory):
    package = tmp_path_factory.mktemp("patched") / "trialkit"
    shutil.copytree(Path(trialkit.__file__).parent, package)
    shutil.copy(Path(__file__).parents[1] / "support" / "toy_loader.py", package)
    with (package / "config" / "eval_loaders.py").open("a") as registry:
        registry.write(REGISTRATION)
    (package / "quiz").mkdir()
    (package / "quiz" / "capitals.quiz").write_text(QUIZ)
    return package


@pytest.fixture
def project(project, patched_package):
    project.env["PYTHONPATH"] = str(patched_package.parent)
    project.write("letters.quiz", QUIZ)
    return project


def passed(project):
    return sorted(trial["case"] for trial in project.trials() if trial["status"] == "passed")


@pytest.mark.parametrize("path", ["letters.quiz", "quiz:capitals"])
def test_it_resumes_on_workers_and_rescores(project, path):
    project.cli("run", path, "-j", 1, env={"DIE_AT": "e"}, code=-signal.SIGKILL)

    resumed = project.run("--resume", "--workers", 1)
    rescored = json.loads(project.cli("rescore", resumed["run"], "--json", code=0).stdout)

    assert rescored["run"] != resumed["run"]
    assert passed(project) == list("abcdefgh")


def test_a_file_in_include_is_found_and_base_runs_its_own_version(project):
    project.write("trialkit.toml", 'include = ["*.quiz"]')
    project.commit()
    project.write("letters.quiz", QUIZ.replace("upper", "lower"))

    done = project.cli("run", "--base", "main", code=1)

    assert "worse" in done.stdout.lower()


def test_an_alias_runs_at_base_too(project):
    project.commit()

    comparison = project.run("quiz:capitals", "--base", "main")["compare"]

    assert comparison["comparisons"]
    assert not comparison["new_evals"]


def test_failed_cases_run_again_from_a_file_that_was_named(project):
    project.write("letters.quiz", QUIZ.replace("b B", "b X"))
    project.run("letters.quiz", "quiz:capitals", code=1)
    project.write("letters.quiz", QUIZ)

    project.run("--failed")

    assert passed(project) == ["b"]


def test_errors_name_the_cause(project):
    project.write("letters.quiz", "shout\n")
    assert "letters.quiz:1: there is no method shout" in project.cli("run", "letters.quiz", code=2).stderr
    assert '"quiz:capitals"' in project.cli("run", "quiz:", code=2).stderr

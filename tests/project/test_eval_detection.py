"""Which files are evals' files, and what is said about the rest."""

import pytest

from trialkit.project.eval_detection import may_define_evals

FAILS = "from common import tk\n@tk.eval\ndef fails(): assert False"


@pytest.mark.parametrize(
    ("common", "script", "expected"),
    [
        ("import trialkit as tk", "from common import tk\n@tk.eval\ndef f(): ...", True),
        ("", "from installed_elsewhere import tk\n@tk.eval\ndef f(): ...", True),
        ("import trialkit as kit", "from common import *\n@kit.eval\ndef f(): ...", True),
        ("from trialkit import eval as case", "import common as c\n@c.case\ndef f(): ...", True),
        ("import trialkit\nkit = trialkit", "from common import kit as k\n@k.eval\ndef f(): ...", True),
        ("import trialkit\ndef make(f): return trialkit.eval(f)", "from common import make\nmake(print)", True),
        ("import trialkit\nusual = trialkit.eval(repeats=2)", "from .common import usual\n@usual\ndef f(): ...", True),
        ("import trialkit\nmodel = load()", "from common import model\nmodel.eval()", False),
        ("import trialkit as t\n@t.eval\ndef f(): ...", "from common import f\nf()", False),
        ("from c_eval import other", "from common import thing\nthing()", False),
        ("import trialkit", "print 'Python 2'", False),
    ],
)
def test_a_use_of_trialkit_is_followed_through_imports(project, common, script, expected):
    project.write("common.py", common)
    assert may_define_evals(project.write("c_eval.py", script), project.root) is expected


def test_an_eval_that_gets_tk_from_another_module_runs_and_other_files_are_named(project):
    project.write("common.py", "import trialkit as tk")
    project.write("c_eval.py", FAILS)
    project.write("train_eval.py", "import common\nopen('imported', 'w')")
    project.eval("def forgot_the_decorator(): ...", "empty_eval.py")

    summary = project.run(code=1)

    assert [result["eval"] for result in summary["results"]] == ["fails"]
    skipped, empty = summary["warnings"]
    assert skipped.startswith("train_eval.py was skipped")
    assert empty.startswith("empty_eval.py defines no eval")
    assert not (project.root / "imported").exists()

    project.write("trialkit.toml", "exclude = ['train_eval.py', 'empty_eval.py']")
    assert project.run(code=1)["warnings"] == []


def test_a_skipped_file_is_named_when_nothing_else_runs(project):
    project.write("train_eval.py", "print('training')")
    assert "train_eval.py was skipped" in project.run(code=2)["error"]


def test_a_file_that_no_project_includes_is_named(project):
    project.write("trialkit.toml", "[projects.a]\ninclude = ['a/*']\n[projects.b]\ninclude = ['b/*']")
    for folder in "abc":
        project.eval("@tk.eval\ndef demo(): ...", f"{folder}/{folder}_eval.py")
    (warning,) = project.run("--project", "a")["warnings"]
    assert warning.startswith("c/c_eval.py was skipped: no `include`")


HELPER = "import trialkit\ndef my_eval(function):\n    return trialkit.eval(function)\n"
EVAL_FILE = "from common import (\n    my_eval,\n)\n@my_eval\ndef works(): pass\n"


@pytest.mark.parametrize(
    ("helper", "source", "expected"),
    [
        (HELPER, EVAL_FILE + "def broken(:", True),
        (HELPER + "def broken(:", EVAL_FILE, True),
        (HELPER, "import os\nprint 'an old script'", False),
    ],
)
def test_a_syntax_error_does_not_hide_an_eval_that_is_defined_through_a_helper(tmp_path, helper, source, expected):
    (tmp_path / "common.py").write_text(helper)
    (tmp_path / "x_eval.py").write_text(source)
    assert may_define_evals(tmp_path / "x_eval.py", tmp_path) is expected

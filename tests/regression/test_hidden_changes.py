"""Changes that git or the pairing of evals would not show must not hide a regression."""

import pytest
from support.branches import against_main, calls, start, write_app
from support.in_process import in_process  # noqa: F401

from trialkit.project.git import read_git_state


def test_a_renamed_eval_that_fails_has_no_verdict(project):
    source = "@tk.eval(cases='cases.jsonl'{})\ndef {}(n):\n    assert {} == 3 * n\n"
    project.eval(source.format("", "old", "3 * n"), "other_eval.py")
    start(project, cases=3)
    before = project.run()["run"]

    project.eval(source.format("", "new", "-1"), "other_eval.py")
    summary = against_main(project, code=3)
    assert 'head removed "old"' in summary["reasons"][0]
    project.cli("compare", before, summary["run"], code=3)

    project.eval(source.format(", fail_under=0", "new", "-1"), "other_eval.py")
    against_main(project)
    project.eval(source.format("", "new", "3 * n"), "other_eval.py")
    against_main(project)


def test_a_variant_that_replaces_another_and_fails_has_no_verdict(project):
    source = "@tk.eval(cases='cases.jsonl', matrix=dict(model={}))\ndef models(n, model):\n    assert model != 'broken'"
    project.eval(source.format("['kept', 'old']"), "other_eval.py")
    start(project, cases=3)
    before = project.run()["run"]

    project.eval(source.format("['kept', 'broken']"), "other_eval.py")
    summary = against_main(project, code=3)
    assert "head removed model=old" in summary["reasons"][0]
    project.cli("compare", before, summary["run"], code=3)

    project.eval(source.format("['kept', 'new']"), "other_eval.py")
    against_main(project)
    chosen = project.run("--set", "model=kept,broken", code=1)["run"]
    project.cli("compare", before, chosen, code=0)


@pytest.mark.parametrize(
    ("file", "cases", "exit_code"),
    [
        ("old_eval.py", "[{'id': 'b'}]", 3),
        ("new_eval.py", "[{'id': 'a'}, {'id': 'b'}]", 3),
        ("new_eval.py", "[{'id': 'b'}]", 0),
    ],
)
def test_a_new_eval_may_be_a_rename_only_with_the_same_file_or_a_shared_case_id(project, file, cases, exit_code):
    project.eval("@tk.eval(cases=[{'id': 'a'}])\ndef old():\n    pass\n", "old_eval.py")
    start(project, cases=3)
    before = project.run()["run"]

    (project.root / "old_eval.py").unlink()
    project.eval(f"@tk.eval(cases={cases})\ndef new():\n    assert False\n", file)
    summary = against_main(project, code=exit_code)
    project.cli("compare", before, summary["run"], code=exit_code)
    project.cli("run", "--base", before, code=exit_code)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_status_leaves_out_makes_the_tree_dirty(project, flag):
    start(project)
    project.git("update-index", flag, "app.py")
    assert not read_git_state(project.root).dirty

    write_app(project, broken=[1])
    state = read_git_state(project.root)
    assert state.dirty
    assert list(state.changes) == ["app.py"]

    (project.root / "app.py").unlink()
    assert read_git_state(project.root).dirty


def test_a_sparse_checkout_and_the_files_of_tools_leave_the_tree_clean(project):
    project.write("other/notes.txt", "notes")
    start(project)
    project.git("sparse-checkout", "set", "src")
    project.write(".env", "A=1")
    project.write("__pycache__/app.pyc", "")
    project.write("build/pyvenv.cfg", "")
    state = read_git_state(project.root)
    assert not (project.root / "other").exists()
    assert (state.dirty, state.ignored_files) == (False, [])


def test_a_run_that_may_have_read_an_ignored_file_is_not_reused(project):
    start(project, cases=3)
    project.write("generated_prompt.txt", "a local prompt")
    project.run()
    calls(project)
    against_main(project)
    assert calls(project) == (3, 3)
    against_main(project)
    assert calls(project) == (0, 3)

"""Names and files that a run would otherwise drop without a word."""

import pytest
from support.comparing import Lab, scripted

import trialkit as tk


def tagged():
    return scripted("PP", tags=["smoke"], fields=lambda n: {"tags": ["slow"] if n else []})


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"tag": "not slwo"}, '--tag names "slwo", and no selected eval or case has that tag. Did you mean "slow"?'),
        ({"keyword": "demo or maht"}, '-k names "maht"'),
        ({"case": ["c0", "c1"], "tag": "slow"}, "--case c0 is not run"),
    ],
)
def test_a_name_that_selects_nothing_is_a_warning(tmp_path, options, warning):
    (given,) = Lab(tmp_path).run(tagged(), **options).warnings
    assert given.startswith(warning)


def test_names_that_match_give_no_warning(tmp_path):
    assert Lab(tmp_path).run(tagged(), tag="smoke and not slow", keyword="DEM", case="c0").warnings == []


def test_an_axis_that_no_eval_takes_is_a_warning(project):
    project.write("trialkit.toml", "[matrix]\nmodle = ['a', 'b']\n[matrices.wide.axes]\nprompt = ['x']")
    project.eval("@tk.eval\ndef demo(model='a'): ...")
    named, shared = project.run("--matrix", "wide")["warnings"]
    assert named.startswith('--matrix wide has the axis "prompt"')
    assert shared.endswith('Did you mean "model"?')


def test_settings_outside_the_table_are_refused(project):
    config = project.write("trialkit.toml", "fail_under = 0.9\n[tool.trialkit]\nrepeats = 2")
    with pytest.raises(tk.UsageError, match='"fail_under" would be ignored'):
        tk.run(tagged(), config=config)


def test_a_project_is_not_dropped_for_being_empty_or_broken(project):
    project.write("trialkit.toml", "[projects.a]\ninclude = ['a/*']\n[projects.b]\ninclude = ['b/*']")
    project.eval("@tk.eval\ndef wanted(): ...", "a/one_eval.py")
    assert 'project "b"' in project.run("--limit", 1, code=2)["error"]

    project.eval("@tk.eval\ndef other(): ...", "b/two_eval.py")
    project.eval("import missing_module", "b/three_eval.py")
    assert "three_eval.py does not import" in project.run("-k", "wanted", "--skip-broken", code=2)["error"]


def test_a_rescore_does_not_forget_a_file_that_did_not_load(project):
    project.eval("@tk.eval\ndef demo(): ...")
    project.eval("import missing_module", "broken_eval.py")
    project.run("--skip-broken", code=1)
    assert "broken_eval.py did not load" in project.cli("rescore", code=1).stdout

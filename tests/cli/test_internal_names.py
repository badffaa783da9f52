"""Names that mean something only to trialkit are stored, and are not shown to people."""

from trialkit.records.cases import EMPTY_CASE_ID
from trialkit.records.failures import Failure

EVAL = """
from trialkit.errors import OutsideError

@tk.eval
def answers():
    raise OutsideError("provider", "503 overloaded")
"""


def test_an_eval_without_cases_shows_no_digest_and_an_outage_no_class_name(project):
    project.eval(EVAL)
    for shown in (project.cli("run", code=3).stdout, project.cli("trials", code=0).stdout):
        assert "overloaded" in shown
        assert EMPTY_CASE_ID[:8] not in shown and "OutsideError" not in shown
    assert project.trials()[0]["case"] == EMPTY_CASE_ID


def test_only_the_general_class_name_is_left_out():
    assert str(Failure("provider", "OutsideError", "503")) == "provider: 503"
    assert str(Failure("provider", "CacheMiss", "not recorded")) == "provider: CacheMiss: not recorded"


def test_a_benchmarks_dry_run_names_no_temporary_file(project):
    shown = project.cli("bench", "Say hello.", "--agent", "nop", "--sandbox", "folder", "--dry-run", code=0).stdout
    assert "1 trial would run" in shown and ".benchmark.json" not in shown

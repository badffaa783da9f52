from itertools import product

import pytest
from msgspec.structs import replace
from support.comparing import Lab, entry

import trialkit as tk


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def test_a_raise_in_the_app_is_a_regression(lab):
    found = lab.compare("P" * 20, "X" * 8 + "P" * 12)
    assert (found.exit_code, entry(found).cases.regressed) == (1, 8)
    assert "KeyError" in found.changed_cases[0].head.reason
    assert lab.compare("P" * 20, "X" + "P" * 19).exit_code == 3


@pytest.mark.parametrize("cases", [20, 100])
def test_an_outage_is_neither_worse_nor_a_pass(lab, cases):
    out = cases * 15 // 100
    found = lab.compare("P" * cases, "O" * out + "P" * (cases - out))
    assert (found.exit_code, found.verdict) == (3, "inconclusive")
    assert (entry(found).cases.not_comparable, entry(found).cases.regressed, entry(found).diff) == (out, 0, 0)
    assert "503 overloaded" in found.reasons[0]
    assert lab.compare("O" * out + "P" * (cases - out), "P" * cases).exit_code == 3


def test_unknown_trials_matter_only_where_the_gate_turns_on_them(lab):
    base = lab.run("P" * 100)
    exits = [lab.compare(base, "O" + "F" * broken + "P" * (99 - broken)).exit_code for broken in (4, 5, 6)]
    assert exits == [0, 3, 1]


@pytest.mark.parametrize(
    ("base", "head"), [("PPPPPPOP", "FFFFFOPP"), ("XPPPPPPP", "FFFFFFPP"), ("PPPPPPPX", "FFFFFFSF")]
)
def test_an_exit_code_holds_however_the_unknown_trials_had_ended(lab, base, head):
    def endings(ends):
        return [lab.run("".join(each)) for each in product(*("PF" if end in "OXS" else end for end in ends))]

    exits = {lab.compare(*sides).exit_code for sides in product(endings(base), endings(head))}
    assert lab.compare(base, head, max_errors="100%").exit_code == (exits.pop() if len(exits) == 1 else 3)


def test_a_base_that_cannot_start_never_makes_head_better(lab):
    found = lab.compare("X" * 20, "P" * 20)
    assert (found.exit_code, found.verdict, entry(found).cases.fixed) == (3, "inconclusive", 0)
    assert "KeyError" in found.reasons[0]
    mended = lab.compare("X" * 8 + "P" * 12, "P" * 20)
    assert (mended.exit_code, mended.verdict) == (0, "better")


def test_too_many_errors_at_base_are_put_down_to_those_that_count(lab):
    reason = lab.compare("XXXO" + "P" * 16, "P" * 20).reasons[-1]
    assert reason.startswith("base: 1 trial errored") and "503" in reason and "KeyError" not in reason


def test_skipping_or_deleting_cases_is_never_a_silent_pass(lab):
    base = lab.run("P" * 20)
    skipped = lab.compare(base, "S" * 8 + "P" * 12)
    assert skipped.exit_code == 3
    assert skipped.lost == ['demo: 8 cases newly skipped: "c0", "c1", "c2", "c3", "c4" and 3 more']
    deleted = lab.run("-" * 8 + "P" * 12)
    assert "8 cases removed" in lab.compare(base, deleted).lost[0]
    assert [lab.compare(base, deleted, fail_on=rule).exit_code for rule in ("worse", "lost")] == [0, 1]
    both = lab.compare("SSSSSSSP", "SSSSSSSP", fail_on="lost")
    assert (both.exit_code, both.lost) == (0, [])


def test_fail_on(lab):
    base, slight, grave = lab.run("P" * 50), lab.run("FF" + "P" * 48), lab.run("F" * 8 + "P" * 42)
    rules = ["worse", "inconclusive", "regression", "lost", "drop=0.04", "drop=5%", "drop=0.2", "drop=0.2, worse"]
    assert [lab.compare(base, slight, fail_on=rule).exit_code for rule in rules] == [0, 1, 1, 0, 1, 0, 0, 0]
    assert [lab.compare(base, grave, fail_on=rule).exit_code for rule in rules] == [1, 1, 1, 1, 1, 1, 0, 1]
    for wrong in ("wrose", "drop", "drop=", "drop=nan", "drop=-1", "drop=5"):
        with pytest.raises(tk.UsageError, match="drop="):
            lab.compare(base, slight, fail_on=wrong)
    with pytest.raises(tk.UsageError, match="margin is a share"):
        lab.compare(base, slight, margin=2)


def test_an_unfinished_run_gives_no_pass(lab):
    base, head = lab.run("P" * 20), lab.run("P" * 20)
    with head.open_store() as store:
        store.db.execute("DELETE FROM trials WHERE seq = (SELECT max(seq) FROM trials)")
        store.runs.save(replace(head.record, state="interrupted"))
    for found in (lab.compare(base, head), lab.compare(head, base)):
        assert (found.exit_code, entry(found).n) == (3, 19) and "did not finish" in found.reasons[0]


def test_a_run_that_stopped_early_is_no_baseline(lab):
    base = lab.run("PP")
    with base.open_store() as store:
        store.runs.save(replace(base.record, stopped_early=True))
    found = lab.compare(base, "PP")
    assert found.exit_code == 3 and "cannot be a baseline" in found.reasons[0]

import msgspec
import pytest
from support.comparing import Lab, entry, scripted

import trialkit as tk
from trialkit.analysis.baseline_evidence import BaselineEvidence
from trialkit.analysis.comparison import compare_runs, find_suspected_regressions
from trialkit.records.comparisons import CaseCounts, Comparison, GateOptions
from trialkit.stats.paired import paired_difference, paired_test


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def graded(values, required=True, repeats=1, **options):
    @tk.eval(cases=[{"id": n, "n": n, "doc": n // 3} for n in range(len(values))], repeats=repeats, **options)
    async def essay(n, trial):
        return values[n] if repeats == 1 else values[n][trial.repeat]

    @essay.score(pass_at=0.1, required=required)
    async def quality(output):
        return output

    return essay


def timed(seconds, better="lower"):
    @tk.eval(cases=[{"id": n, "n": n} for n in range(len(seconds))])
    async def service(n):
        if seconds[n] is not None:
            tk.metric("latency", seconds[n], unit="s", better=better)

    return service


def classifier(wrong, cases=60):
    @tk.eval(cases=[{"id": n, "n": n, "label": "ab"[n % 2]} for n in range(cases)])
    async def classify(n, label):
        return "c" if n in wrong else label

    @classify.aggregate
    def accuracy(output, label):
        return sum(given == right for given, right in zip(output, label, strict=True)) / len(label)

    @classify.score
    async def answered(output):
        return bool(output)

    return classify


def test_eight_of_a_hundred_breaking_is_worse(lab):
    found = lab.compare("P" * 100, "F" * 8 + "P" * 92)
    rate = entry(found)
    assert (found.verdict, found.exit_code, bool(found)) == ("worse", 1, False)
    assert (rate.n, rate.base, rate.head, rate.diff) == (100, 1, 0.92, -0.08)
    assert rate.p == rate.p_adjusted == pytest.approx(0.0078125)
    assert rate.cases == CaseCounts(regressed=8, unchanged=92)
    assert [each.gated for each in found.comparisons] == [True, False]
    assert [(case.case, case.base.output, case.head.output) for case in found.changed_cases] == [
        (f"c{n}", "P", "F") for n in range(8)
    ]
    assert msgspec.json.decode(msgspec.json.encode(found), type=Comparison) == found


def test_inconclusive_says_what_would_settle_it(lab):
    found = lab.compare("P" * 8 + "F" * 7 + "P" * 85, "F" * 8 + "P" * 92)
    rate = entry(found)
    assert (found.verdict, found.exit_code, rate.cases.fixed) == ("inconclusive", 0, 7)
    assert rate.more_cases > 1000 and 0.1 < rate.detectable_drop < 0.2 and rate.more_repeats is None
    assert [case.change for case in found.changed_cases] == ["regressed"] * 8 + ["fixed"] * 7


def test_more_repeats_are_offered_where_cases_are_noisy(lab):
    rate = entry(lab.compare(["PPF", "PFP", "PPP", "PFF"] * 5, ["PFF", "PPP", "PPF", "FFP"] * 5))
    assert rate.verdict == "inconclusive" and rate.more_repeats >= 1


def test_same_needs_the_same_outputs_or_a_narrow_interval(lab):
    ends = "P" * 8 + "FF"
    base, reworded = lab.run(ends), lab.run(scripted(ends, salt="!"))
    assert lab.compare(base, ends).verdict == "same"
    assert lab.compare(base, reworded).verdict == "inconclusive"
    assert lab.compare(base, reworded, margin=0.4).verdict == "same"


@pytest.mark.parametrize("output", [None, "done"])
def test_equal_outputs_do_not_hide_checks_that_broke(lab, output):
    def checked(broken):
        @tk.eval(cases=[{"id": n, "n": n} for n in range(10)])
        async def agent(n):
            tk.check(n >= broken, name="booked")
            return output

        return agent

    assert lab.compare(checked(0), checked(3)).verdict == "inconclusive"


@pytest.mark.parametrize("trace", ["span", "record", "attachment", None])
def test_equal_outputs_are_the_same_only_if_the_steps_that_a_scorer_can_see_are(lab, trace):
    def agent(broken):
        @tk.eval(cases=[{"id": n, "n": n} for n in range(10)])
        async def booking(n):
            step = "book" if n >= broken else "cancel"
            if trace == "span":
                with tk.span(step):
                    pass
            elif trace == "record":
                tk.record("step", step)
            elif trace == "attachment":
                tk.attach("step.txt", step.encode())
            return "done"

        @booking.score
        async def booked(n):
            return n >= broken

        return booking

    assert lab.compare(agent(0), agent(3)).verdict == ("inconclusive" if trace else "same")


def test_notes_name_a_run_set_against_itself_and_crashes_at_base(lab):
    run = lab.run("XXPP")
    assert "base raised in 2 trials" in lab.compare(run, "PPPP").notes[0]
    assert "Base and head are the same run." in lab.compare(run, run).notes


def test_one_case_has_an_honest_interval(lab):
    rate = entry(lab.compare("P", "F"))
    assert (rate.low, rate.high, rate.stderr, rate.verdict, rate.detectable_drop) == (-1, 1, None, "inconclusive", None)


def test_clusters_and_repeats_give_the_reference_figures(lab):
    base = [[(n * 7 + r * 3) % 10 / 10 for r in range(2)] for n in range(20)]
    head = [[(n * 3 + r) % 8 / 10 for r in range(2)] for n in range(20)]
    moves = [(sum(after) - sum(before)) / 2 for before, after in zip(base, head, strict=True)]
    units = [(sum(moves[at : at + 3]), len(moves[at : at + 3])) for at in range(0, 20, 3)]
    score = entry(lab.compare(*(graded(each, repeats=2, cluster="doc") for each in (base, head))), "quality")
    assert (score.diff, score.low, score.high, score.stderr, score.n) == pytest.approx(paired_difference(units))
    assert score.p == pytest.approx(paired_test(units))


def test_required_graded_scores_are_gated_under_holm(lab):
    base, head = lab.run(graded([0.9] * 10)), lab.run(graded([0.6] * 10))
    found = lab.compare(base, head)
    assert (found.exit_code, entry(found).gated, entry(found, "quality").p_adjusted) == (
        1,
        True,
        pytest.approx(2 / 512),
    )
    assert lab.compare(base, head, gate="pass_rate").exit_code == 0
    assert not entry(lab.compare(graded([0.9] * 10, False), graded([0.6] * 10, False)), "quality").gated
    with pytest.raises(tk.UsageError, match='Did you mean "quality"'):
        lab.compare(base, head, gate="qualty")


def test_unequal_repeats_need_the_interval_too(lab):
    rate = entry(lab.compare("P" * 7, ["PPPPF"] * 7))
    assert rate.p < 0.05 and rate.verdict == "inconclusive"


def test_a_metric_follows_its_direction_and_scale(lab):
    quick = [0.001 + n / 1e5 for n in range(30)]
    base, slow = lab.run(timed(quick)), lab.run(timed([2 * each for each in quick]))
    assert lab.compare(base, slow).exit_code == 0
    latency = entry(found := lab.compare(base, slow, gate="latency"), "latency")
    assert (found.exit_code, latency.verdict, latency.cases.regressed) == (1, "worse", 30)
    assert 0 < latency.low < latency.diff < latency.high
    assert lab.compare(slow, base, gate="latency").verdict == "better"
    jumpy = timed([each * (1.9 if n % 2 else 0.2) for n, each in enumerate(quick)])
    assert lab.compare(base, jumpy, gate="latency").verdict == "inconclusive"
    assert lab.compare(timed([1, 1]), timed([1.001, 1.002]), gate="latency").verdict == "inconclusive"
    lacking = lab.compare(base, timed([None] * 30), gate="latency")
    assert lacking.exit_code == 3 and "head lacks it" in lacking.reasons[0]


@pytest.mark.slow
def test_aggregates_pair_through_their_replicates(lab):
    base = lab.run(classifier(range(20)))
    found = lab.compare(base, classifier(range(30)), gate="accuracy")
    accuracy, plain = entry(found, "accuracy"), paired_difference([(-1, 1)] * 10 + [(0, 1)] * 50)
    assert (found.exit_code, accuracy.diff) == (1, pytest.approx(-1 / 6))
    assert accuracy.stderr == pytest.approx(plain.stderr, rel=0.1)
    assert lab.compare(base, classifier(range(20)), gate="accuracy").verdict == "same"
    assert lab.compare(classifier([]), classifier(range(60)), gate="accuracy").exit_code == 1
    fewer = lab.compare(base, classifier(range(20), cases=59), gate="accuracy")
    assert fewer.exit_code == 3 and "the very same cases" in fewer.reasons[0]


def test_edited_new_and_removed_cases_are_left_out(lab):
    base = scripted("PPPP-", fields=lambda n: {"answer": 1})
    head = scripted("P-PFP", fields=lambda n: {"answer": 2 if n == 3 else 1})
    found = lab.compare(base, head)
    assert entry(found).cases == CaseCounts(unchanged=2, new=1, removed=1, changed=1)
    assert (entry(found).diff, found.lost) == (0, ['demo: 1 case removed: "c1"'])
    assert '"c3"' in found.notes[0]


@pytest.mark.parametrize(
    "head",
    [scripted("--PP"), scripted("PP", name="other"), scripted("PP", fields=lambda n: {"x": 1}), {"a": "PP", "b": "PP"}],
)
def test_no_case_in_common_is_no_verdict(lab, head):
    found = lab.compare("PP", head)
    assert (found.exit_code, found.verdict) == (3, "inconclusive") and "no case in common" in found.reasons[0]


def test_equal_variants_pair_and_the_rest_are_listed(lab):
    found = lab.compare({"a": "PP", "b": "PF"}, {"c": "FF", "b": "PP"})
    assert (entry(found).head_variant, entry(found).diff) == ({"model": "b"}, 0.5)
    assert [(each.side, each.variant["model"]) for each in found.unpaired] == [("base", "a"), ("head", "c")]
    assert found.lost == ["demo (model=a): only base has it, with 2 cases"]
    sole = lab.compare({"a": "PP"}, {"z": "PF"})
    assert entry(sole).diff == -0.5 and "demo: axis model: a → z" in sole.differed


def test_slices_and_suites(lab):
    def side(ends):
        def fields(n):
            return {"Topic Name": "hard" if n < 8 else "easy", "tags": ["all", "even"] if n % 2 == 0 else ["all"]}

        return lab.run(scripted(ends, fields=fields, suite="core"), scripted("PPPP", name="other", suite="core"))

    base, head = side("P" * 16), side("F" * 8 + "P" * 8)
    found = lab.compare(base, head, slice=["topic_name", "tags"])
    figures = {each.value: [(d.n, d.diff) for d in each.comparisons] for each in found.slices}
    assert figures == {"easy": [(8, 0)], "hard": [(8, -1)], "all": [(16, -0.5)], "even": [(8, -0.5)]}
    (suite,) = found.suites
    assert (suite.suite, suite.n, suite.base, suite.head, suite.cases.regressed) == ("core", 20, 1, 0.6, 8)
    with pytest.raises(tk.UsageError, match='Did you mean "tags"'):
        lab.compare(base, head, slice="tgas")


def test_confirmed_cases_fail_the_gate_and_flaky_ones_do_not(lab):
    with lab.stored("P" * 20, "FF" + "P" * 18) as sides:
        (first, second), _ = find_suspected_regressions(*sides)
        assert first == ("demo", "{}", "c0")

        def shown(*verdicts):
            return BaselineEvidence(confirmations=list(zip((first, second), verdicts, strict=False)))

        found = compare_runs(*sides, GateOptions(), evidence=shown("flaky", "confirmed"))
        assert (found.exit_code, entry(found).cases.confirmed, entry(found).cases.flaky) == (1, 1, 1)
        assert '"c1"' in found.reasons[0] and found.changed_cases[0].case == "c1"
        strict = GateOptions(fail_on=["regression"])
        assert compare_runs(*sides, strict, evidence=shown("flaky", "flaky")).exit_code == 0
        assert compare_runs(*sides, strict, evidence=shown("flaky")).exit_code == 1


def test_the_caller_gives_lost_cases_and_an_early_verdict(lab):
    with lab.stored("PPPP", lab.run("FFPP", scripted("P", name="fresh"))) as sides:
        found = compare_runs(
            *sides,
            GateOptions(fail_on=["lost"]),
            evidence=BaselineEvidence(lost_cases={"demo": ["old"], "gone": ["a", "b"]}),
        )
        assert (found.exit_code, entry(found).cases.removed, len(found.lost), found.new_evals) == (1, 1, 2, ["fresh"])
        early = compare_runs(
            *sides, GateOptions(), evidence=BaselineEvidence(early_verdicts=[(("demo", "{}", "pass_rate"), "worse")])
        )
        assert (early.exit_code, early.verdict) == (1, "worse") and "overstated" in early.notes[0]

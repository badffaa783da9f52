"""Runs the original text and the best candidate on the held-out cases, and decides whether the gain is real."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.paired.differences import PairedTest, Scenario
from trialkit.analysis.paired.gate import adjust_p_values, build_tests
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.sides import load_sides
from trialkit.analysis.paired.unknown_results import explain_unknown_results
from trialkit.analysis.ranking import compare_variants
from trialkit.errors import UsageError
from trialkit.optimization.scoring import Progress, follow_run
from trialkit.optimization.target import Target
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions
from trialkit.records.runs import Run
from trialkit.runs.planning import plan_evals
from trialkit.runs.project import Project
from trialkit.runs.resume import resume
from trialkit.runs.session import RunSession, all_jobs, new_run
from trialkit.store.database import Store

_GATE = GateOptions()
_NO_CASES = DisplayOptions(limit=0)  # Whoever writes the next fix should not have read the held-out cases.


class Proof(NamedTuple):
    """What the held-out cases say about a candidate."""

    status: Literal["passed", "failed", "incomplete"]
    reasons: list[str]
    """Why the gain is not proven."""
    comparison: Comparison


def run_held_out(
    project: Project, store: Store, target: Target, candidate: str, run_id: str, progress: Progress
) -> Run:
    """Run both texts on the held-out cases, or finish the run that an earlier command began."""
    listeners = [follow_run(progress, "Testing both texts on the held-out cases")]
    texts = {target.axis: {"original": target.original, "candidate": candidate}}
    earlier = store.runs.find(run_id)
    if earlier is not None:
        if earlier.selection.texts != store.secrets.masked(texts):  # Another version of gepa may search differently.
            raise UsageError(f"run {run_id} tested another text than the search now finds. Start a new search.")
        is_complete = earlier.state == "finished" and not earlier.stopped
        # Once there is a verdict, nothing runs again: a second try would be a second chance of a false gain.
        if is_complete and judge_candidate(store, earlier).status != "incomplete":
            return earlier
        return resume(project, earlier, [target.eval], retry_errors=is_complete, listeners=listeners)

    selection = replace(target.selection, part="held-out", texts=texts)
    plans = plan_evals(project, [target.eval], selection, warn=lambda _: None)
    session = RunSession(project, store, new_run(project, plans, selection, run_id), plans)
    session.run_jobs(all_jobs(run_id, plans), listeners)
    return session.run


def judge_candidate(store: Store, run: Run) -> Proof:
    """A gain is proven if a gated measure is significantly better and none is worse, whatever the errors hide."""
    comparison = compare_variants((store, run), None, _GATE, _NO_CASES, rank=False)
    comparison = replace(comparison, parts=[])  # Every case is held out, so these would repeat the other figures.
    if comparison.status != "passed":
        return Proof("failed" if comparison.status == "failed" else "incomplete", comparison.reasons, comparison)

    original, candidate = load_sides(store, run)
    original.label = "the original"
    candidate.label = "the candidate"
    pair = Pair(original, candidate)
    tests = build_tests([pair], _GATE)
    gains = [_shows_gain(tests, scenario) for scenario in Scenario]
    if all(gains):
        return Proof("passed", [], comparison)
    if any(gains):
        reason = f"the verdict depends on held-out cases with an unknown result{explain_unknown_results(pair)}"
        return Proof("incomplete", [reason], comparison)
    return Proof("failed", ["the candidate is not significantly better on the held-out cases"], comparison)


def _shows_gain(tests: list[PairedTest], scenario: Scenario) -> bool:
    p_values = adjust_p_values(tests, scenario)
    return any(test.verdict(scenario, p_adjusted, _GATE.margin) == "better" for test, p_adjusted in p_values.items())

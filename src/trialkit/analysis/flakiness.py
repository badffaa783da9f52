"""Cases that both pass and fail with nothing changed: among a run's repeats, and over runs of the same code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from trialkit.analysis.manual_grades import get_computed_grades
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.cases import Variant
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial
from trialkit.store.database import Store
from trialkit.values.jsonable import canonical_json
from trialkit.values.record import Record


class Flaky(Record, omit_defaults=False):
    eval: str
    variant: Variant
    case: str
    passed: int
    failed: int
    runs: int
    passing: str
    """The id of a trial that passed."""
    failing: str


def flaky_cases(store: Store, run: Run, others: Iterable[Run] = ()) -> Iterator[Flaky]:
    """Of one run, by its own trials and those of the `others` that ran the same code on the same case."""
    # A rescore repeats another run's outputs, so it is no new evidence.
    alike = [each for each in others if each.id not in (run.id, run.rescored) and not each.rescored]
    alike = [each for each in alike if _same_project(run, each)]
    for index, info in enumerate(run.evals):
        peers = [(run, index)]
        peers += [(each, at) for each in alike for at, other in enumerate(each.evals) if _same_eval(info, other)]
        if len(peers) > 1 or info.repeats > 1:
            for variant in info.variants:
                yield from _of_variant(store, info, variant, peers)


def _same_project(run: Run, other: Run) -> bool:
    def state(each: Run) -> Any:
        return each.project, each.git and (each.git.commit, each.git.changes), each.settings.get("models")

    # Runs of different selections import different files. With no files at all, nothing is known of the code.
    shared = run.sources.keys() & other.sources.keys()
    return bool(shared) and state(run) == state(other) and all(run.sources[f] == other.sources[f] for f in shared)


def _same_eval(info: EvalInfo, other: EvalInfo) -> bool:
    fields = ("name", "file", "digest", "scorers", "grading", "timeout", "sandbox")
    values = info.values.keys() & other.values.keys()
    return all(getattr(info, f) == getattr(other, f) for f in fields) and all(
        info.values[label] == other.values[label] for label in values
    )


def _of_variant(store: Store, info: EvalInfo, variant: Variant, peers: list[tuple[Run, int]]) -> Iterator[Flaky]:
    digests = dict(store.cases.digests(info.dataset))
    seen: defaultdict[str, list[tuple[str, str, bool]]] = defaultdict(list)
    for run, index in peers:
        theirs = run.evals[index]
        same = {id for id, digest in store.cases.digests(theirs.dataset) if digests.get(id) == digest}
        for at in (at for at, each in enumerate(theirs.variants) if canonical_json(each) == canonical_json(variant)):
            for case, briefs in store.trials.by_case(run, index, at):
                seen[case] += [(run.id, b.id, b.status == "passed") for b in briefs if case in same and _tells(b)]
    for case, trials in seen.items():
        if len({passed for *_, passed in trials}) > 1:
            statuses = {id: _without_overrides(store, id) for _, id, _ in trials}
            passing = [id for id, status in statuses.items() if status == "passed"]
            failing = [id for id, status in statuses.items() if status == "failed"]
            if passing and failing:
                runs = len({run for run, *_ in trials})
                yield Flaky(info.name, variant, case, len(passing), len(failing), runs, passing[0], failing[0])


def _tells(brief: TrialSummary) -> bool:
    """An outage says nothing of the case."""
    return brief.status in ("passed", "failed") or brief.error in APP_ERROR_SOURCES


def _without_overrides(store: Store, id: str) -> str:
    """A trial's status as its scorers left it, since an override in one run is not a change of behaviour."""
    stored = store.trials.get(id)
    assert stored
    result = GradedTrial(stored.trial, tuple((stored.effective_grades | get_computed_grades(stored)).values()))
    return "failed" if result.error and result.error.source in APP_ERROR_SOURCES else result.status

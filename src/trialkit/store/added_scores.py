"""Manual scores that reviewers added to a run after it ended.

Each is stored as a derived result of its own, so that merging two copies of the run keeps the scores of both. They
stay out of the run's record, which describes the project's code and decides whether the run can be a baseline.
"""

from msgspec.structs import replace

from trialkit.records.runs import Run, ScorerInfo
from trialkit.store.database import Store
from trialkit.store.decoding import row_decoder
from trialkit.store.runs import RUN_SEQ

ADDED_SCORE_PREFIX = "added-score:"

_decode_scorer = row_decoder(ScorerInfo, "an added score")


def save_added_score(store: Store, run_id: str, scorer: ScorerInfo) -> None:
    store.runs.save_derived(run_id, ADDED_SCORE_PREFIX + scorer.name, scorer)


def list_added_scores(store: Store, run_id: str) -> list[ScorerInfo]:
    query = f"SELECT record FROM findings WHERE run = {RUN_SEQ} AND name GLOB ? ORDER BY name"
    return [_decode_scorer(record) for (record,) in store.db.execute(query, (run_id, f"{ADDED_SCORE_PREFIX}*"))]


def with_added_scores(store: Store, run: Run) -> Run:
    """Return the run as if every eval had declared the added scores. The result is for reading: never save it."""
    added = list_added_scores(store, run.id)
    evals = []
    for info in run.evals:
        declared = {scorer.name for scorer in info.scorers}
        undeclared = [scorer for scorer in added if scorer.name not in declared]
        evals.append(replace(info, scorers=[*info.scorers, *undeclared]))
    return replace(run, evals=evals)

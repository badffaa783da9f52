"""Queries that filter and count a run's trials in SQLite, in memory that does not grow with the run."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator

import msgspec

from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import trial_id
from trialkit.store.decoding import DamagedStore, row_decoder
from trialkit.store.runs import RUN_SEQ
from trialkit.store.trials import TrialKey

IS_PLANNED_TRIAL_OF_RUN = f"run = {RUN_SEQ} AND purpose = 'system'"
"""An SQL condition on the `trials` table. Its one parameter is the run's id."""

# This condition holds if a trial's record, scores or case may contain the word that `has_word` looks for. A record of
# type text is the key of a blob, which could contain anything. Its parameters are the word, three times,
# and a JSON list of each eval's dataset key. `has_word` is defined in connection.py.
_MAY_CONTAIN_WORD = """(
    EXISTS (SELECT 1 FROM records WHERE trial = trials.seq AND (typeof(record) = 'text' OR has_word(record, ?)))
    OR EXISTS (SELECT 1 FROM scores WHERE trial = trials.seq AND has_word(record, ?))
    OR EXISTS (
        SELECT 1 FROM cases WHERE position = trials.position AND has_word(fields, ?)
        AND dataset = (SELECT seq FROM datasets WHERE key = json_extract(?, '$[' || trials.eval || ']'))
    )
)"""

_decode_summary = row_decoder(TrialSummary, "a trial")


def get_summary_at(db: sqlite3.Connection, run_id: str, place: TrialKey, repeat: int) -> TrialSummary | None:
    """Return the summary of the trial at a place in a run, or None if it is not stored."""
    row = db.execute(
        f"""
        SELECT brief FROM trials
        WHERE {IS_PLANNED_TRIAL_OF_RUN} AND eval = ? AND variant = ? AND position = ? AND repeat = ?
        """,
        (run_id, place.eval, place.variant, place.position, repeat),
    ).fetchone()
    return _decode_summary(row[0]) if row else None


def get_case_id(db: sqlite3.Connection, dataset: str, position: int) -> str:
    """Return the id of a dataset's case, without reading its fields."""
    query = "SELECT id FROM cases WHERE dataset = (SELECT seq FROM datasets WHERE key = ?) AND position = ?"
    row = db.execute(query, (dataset, position)).fetchone()
    if row is None:
        raise DamagedStore(f"case number {position + 1}", "its row is missing")
    case_id: str = row[0]
    return case_id


def iter_unstored_trials(
    db: sqlite3.Connection, run: Run, eval: int, variant: int
) -> Iterator[tuple[TrialKey, str, TrialSummary]]:
    """Yield a variant's planned trials that were never stored, as cancelled and with their case ids, in run order."""
    info = run.evals[eval]
    if info.uneven_trial_count:  # An imported run has no plan: it has only the trials that are stored.
        return
    rows = db.execute(
        f"""
        SELECT cases.position, cases.id, repeats.value FROM cases CROSS JOIN json_each(?) AS repeats
        WHERE dataset = (SELECT seq FROM datasets WHERE key = ?) AND NOT EXISTS (
            SELECT 1 FROM trials WHERE {IS_PLANNED_TRIAL_OF_RUN} AND eval = ? AND variant = ?
            AND trials.position = cases.position AND repeat = repeats.value
        )
        ORDER BY cases.position, repeats.value
        """,
        (str(list(range(info.repeats))), info.dataset, run.id, eval, variant),
    )
    for position, case_id, repeat in rows:
        id = trial_id(run.id, info.name, case_id, info.variants[variant], repeat)
        yield TrialKey(eval, variant, position), case_id, TrialSummary(id, repeat)


def count_by_status(db: sqlite3.Connection, run: Run) -> Counter[str]:
    """Count a run's planned trials by status. Those that are not stored count as cancelled."""
    rows = db.execute(f"SELECT status, count(*) FROM trials WHERE {IS_PLANNED_TRIAL_OF_RUN} GROUP BY status", (run.id,))
    counts = Counter(dict(rows))
    counts["cancelled"] += max(0, run.trials - counts.total())
    return counts


def query_summaries(
    db: sqlite3.Connection,
    run: Run,
    *,
    status: str = "",
    eval: int | None = None,
    variant: int | None = None,
    positions: range | None = None,
    may_contain: str = "",
    offset: int = 0,
    limit: int | None = None,
) -> Iterator[tuple[TrialKey, TrialSummary]]:
    """Yield the stored trials of a run that match every filter, in the run's order.

    `may_contain` skips trials that certainly lack that text. The caller must still check the rest.
    That option reads every trial. The others use an index.
    """
    index, conditions, parameters = build_conditions(run, status, eval, variant, may_contain)
    if positions is not None:
        conditions.append("position >= ? AND position < ?")
        parameters.extend([positions.start, positions.stop])
    parameters.append(-1 if limit is None else limit)  # In SQLite, a negative limit means no limit.
    parameters.append(offset)

    query = f"""
        SELECT eval, variant, position, brief FROM trials INDEXED BY {index}
        WHERE {" AND ".join(conditions)}
        ORDER BY eval, variant, position, repeat
        LIMIT ? OFFSET ?
    """
    for eval_index, variant_index, position, summary in db.execute(query, parameters):
        yield TrialKey(eval_index, variant_index, position), _decode_summary(summary)


def build_conditions(
    run: Run, status: str, eval: int | None, variant: int | None, may_contain: str
) -> tuple[str, list[str], list[object]]:
    """Return the best index of the `trials` table for these filters, their SQL conditions and those parameters."""
    conditions = [IS_PLANNED_TRIAL_OF_RUN]
    parameters: list[object] = [run.id]
    index = "trials_by_place"

    if status:
        conditions.append("status = ?")
        parameters.append(status)
        if status != "passed":
            # SQLite uses a partial index only if the query repeats the index's condition.
            index = "trials_not_passed"
            conditions.append("status != 'passed'")
    if eval is not None:
        conditions.append("eval = ?")
        parameters.append(eval)
    if variant is not None:
        conditions.append("variant = ?")
        parameters.append(variant)

    # The stored JSON is searched for the text's longest word, because JSON never escapes part of a word.
    word = max(re.findall(r"\w+", may_contain.casefold()), key=len, default="")
    if word:
        parameters.extend([word, word, word])
        conditions.append(_MAY_CONTAIN_WORD)
        parameters.append(msgspec.json.encode([info.dataset for info in run.evals]).decode())
    return index, conditions, parameters

"""A filtered and sorted list of a run's trials, which can be counted, paged, and walked from any trial in it."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.store.decoding import row_decoder
from trialkit.store.trial_queries import build_conditions, get_case_id
from trialkit.store.trials import TrialKey

_PLACE = ("eval", "variant", "position", "repeat")
_SUMMARY = "CAST(brief AS TEXT)"
_INPUT_TOKENS = f"json_extract({_SUMMARY}, '$.spend.system.usage.input_tokens')"
_OUTPUT_TOKENS = f"json_extract({_SUMMARY}, '$.spend.system.usage.output_tokens')"

# A name may have characters that a JSON path cannot, so it is compared as a value, which is the parameter.
_NAMED_SORT_VALUES = {
    "score": f"(SELECT value FROM json_each({_SUMMARY}, '$.scores') WHERE key = ?)",
    "metric": f"(SELECT json_extract(value, '$.value') FROM json_each({_SUMMARY}, '$.metrics') WHERE key = ?)",
}
_SORT_VALUES = {
    "duration": f"json_extract({_SUMMARY}, '$.duration')",
    "cost": f"json_extract({_SUMMARY}, '$.spend.system.first_cost.usd')",
    "tokens": f"nullif({_INPUT_TOKENS} + {_OUTPUT_TOKENS}, 0)",
    "reason": f"json_extract({_SUMMARY}, '$.faults[0][0]') || ': ' || json_extract({_SUMMARY}, '$.faults[0][1]')",
}
SORT_KEYS = (*_SORT_VALUES, *_NAMED_SORT_VALUES)

_decode_summary = row_decoder(TrialSummary, "a trial")


class TrialList(NamedTuple):
    """The filters and the order of a list. A trial must match every filter that is set."""

    status: str = ""
    eval: int | None = None
    variant: int | None = None
    variants: tuple[tuple[int, int], ...] | None = None
    """Pairs of the indexes of an eval and a variant, of which the trial must have one."""
    case: str = ""
    cause: str = ""
    ids: tuple[str, ...] | None = None
    """The ids of trials, of which the trial must have one."""
    may_contain: str = ""
    """As in `query_summaries`: the caller must still check the trials that this leaves."""
    sort: str = ""
    """One of `SORT_KEYS`, with `:NAME` after `score` and `metric`. Trials that have no such value come last."""
    descending: bool = False


def count_listed_trials(db: sqlite3.Connection, run: Run, trial_list: TrialList) -> int:
    source, parameters = _build_source(run, trial_list)
    count: int = db.execute(f"SELECT count(*) FROM {source}", parameters).fetchone()[0]
    return count


def iter_listed_trials(
    db: sqlite3.Connection,
    run: Run,
    trial_list: TrialList,
    *,
    start_id: str | None = None,
    backwards: bool = False,
    offset: int = 0,
    limit: int | None = None,
) -> Iterator[tuple[TrialKey, str, TrialSummary]]:
    """Yield each trial's key, case id and summary. `start_id` starts the walk just past that trial."""
    source, source_parameters = _build_source(run, trial_list)
    sort_value, sort_parameters = _build_sort_value(trial_list.sort)
    parameters = [*sort_parameters, *source_parameters]
    descending = trial_list.descending != backwards

    if start_id is not None:
        query = f"SELECT {sort_value}, {', '.join(_PLACE)} FROM trials WHERE id = ?"
        start_value, *start_place = db.execute(query, [*sort_parameters, start_id]).fetchone()
        is_further = f"({', '.join(_PLACE)}) {'<' if backwards else '>'} (?, ?, ?, ?)"
        if not trial_list.sort:
            source += f" AND {is_further}"
        elif start_value is None:
            source += f" AND CASE WHEN sort_value IS NULL THEN {is_further} ELSE {backwards} END"
        else:
            source += f"""
                AND CASE WHEN sort_value IS NULL THEN {not backwards}
                WHEN sort_value != ? THEN sort_value {"<" if descending else ">"} ? ELSE {is_further} END
            """
            parameters.extend([start_value, start_value])
        parameters.extend(start_place)

    order = [f"{column} DESC" if backwards else column for column in _PLACE]
    if trial_list.sort:
        order.insert(0, f"sort_value {'DESC' if descending else 'ASC'} NULLS {'FIRST' if backwards else 'LAST'}")
    parameters.extend([-1 if limit is None else limit, offset])  # In SQLite, a negative limit means no limit.
    query = f"""
        SELECT eval, variant, position, brief, {sort_value} AS sort_value FROM {source}
        ORDER BY {", ".join(order)} LIMIT ? OFFSET ?
    """
    for eval_index, variant_index, position, summary, _ in db.execute(query, parameters):
        case_id = get_case_id(db, run.evals[eval_index].dataset, position)
        yield TrialKey(eval_index, variant_index, position), case_id, _decode_summary(summary)


def _build_source(run: Run, trial_list: TrialList) -> tuple[str, list[object]]:
    """Return what follows FROM, up to the end of the WHERE clause, and its parameters."""
    index, conditions, parameters = build_conditions(
        run, trial_list.status, trial_list.eval, trial_list.variant, trial_list.may_contain
    )
    # A run that stopped early may have stored trials past its last case, and no count includes those.
    case_counts = " ".join(f"WHEN {eval_index} THEN {info.cases:d}" for eval_index, info in enumerate(run.evals))
    if case_counts:
        conditions.append(f"position < CASE eval {case_counts} END")
    if trial_list.variants is not None:
        conditions.append("json_array(eval, variant) IN (SELECT value FROM json_each(?))")
        parameters.append(_to_json(trial_list.variants))
    if trial_list.case:
        conditions.append(
            """(+eval, +position) IN (
                SELECT evals.key, cases.position FROM json_each(?) AS evals
                JOIN datasets ON datasets.key = evals.value JOIN cases ON dataset = datasets.seq WHERE cases.id = ?
            )"""
        )
        parameters.extend([_to_json([info.dataset for info in run.evals]), trial_list.case])
    if trial_list.ids is not None:
        conditions.append("+trials.id IN (SELECT value FROM json_each(?))")
        parameters.append(_to_json(trial_list.ids))
    if trial_list.cause:
        conditions.append(f"? IN (SELECT json_extract(value, '$[0]') FROM json_each({_SUMMARY}, '$.faults'))")
        parameters.append(trial_list.cause)
    return f"trials INDEXED BY {index} WHERE {' AND '.join(conditions)}", parameters


def _build_sort_value(sort: str) -> tuple[str, list[object]]:
    """Return the SQL expression to sort by, and its parameters."""
    key, _, name = sort.partition(":")
    if key in _NAMED_SORT_VALUES:
        return _NAMED_SORT_VALUES[key], [name]
    return _SORT_VALUES.get(key, "NULL"), []


def _to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()

"""Reading a whole run out of a store, and merging one into a store."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import islice

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.formats.portable_run import PortableRun
from trialkit.records.cases import Case
from trialkit.records.review_merging import merge_copies, with_reviews
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial, pack_result, unpack_result
from trialkit.store.database import Store
from trialkit.store.decoding import row_decoder
from trialkit.store.runs import RUN_SEQ, decode_run
from trialkit.store.trials import TrialKey
from trialkit.tracing.clock import now

_TRIALS_PER_COMMIT = 200


def read_from_store(store: Store, run: Run) -> PortableRun:
    """Return a stored run with its data. The data is read on demand, so the store must stay open."""

    def read_cases(eval_index: int) -> Iterable[Case]:
        return store.cases.iter_cases(run.evals[eval_index].dataset)

    def read_results() -> Iterator[tuple[TrialKey, GradedTrial]]:
        query = (
            f"SELECT eval, variant, position, id FROM trials WHERE run = {RUN_SEQ} "
            "ORDER BY purpose, eval, variant, position, repeat"
        )
        for eval_index, variant_index, position, trial_id in store.db.execute(query, (run.id,)):
            # A run that was stopped early is cut down to fewer cases than it started.
            if position >= run.evals[eval_index].cases:
                continue
            result = store.trials.get(trial_id)
            if result is not None:
                yield TrialKey(eval_index, variant_index, position), result

    rows = store.db.execute(f"SELECT name, record FROM findings WHERE run = {RUN_SEQ} ORDER BY name", (run.id,))
    decode_finding = row_decoder(object, f"a result of run {run.id}")
    findings = {name: decode_finding(record) for name, record in rows}

    # At its destination the run is meant to be kept, and no process is running it.
    exported = replace(run, temporary=False)
    if run.state == "running":
        exported = replace(exported, state="interrupted")

    base = None
    if run.base:
        base_run = _find_run(store, run.base.run)
        if base_run is not None and not base_run.base:
            base = read_from_store(store, base_run)

    return PortableRun(
        run=exported,
        read_cases=read_cases,
        read_results=read_results,
        findings=findings,
        read_blob=store.blobs.get,
        base=base,
    )


def merge_into_store(incoming: PortableRun, store: Store, overwrite: bool = False) -> bool:
    """Add a run to the store, and return whether the store changed.

    If the store already has the run, the copy that finished later wins, and the reviews of both are kept.
    With `overwrite`, the incoming copy also wins a tie, and its grades that have no reviewer count as the newest.
    """
    run = incoming.run
    existing = _find_existing_copy(store, run)
    is_new = existing is None
    if existing is not None and _finish_time(run) < _finish_time(existing):
        overwrite = False
    incoming_wins = overwrite or _supersedes(run, existing)

    with store.runs.claim(run.id):
        if incoming_wins:
            run = _save_datasets(incoming, store)
        if is_new:
            # If this process dies, the run shows as interrupted, and the next import completes it.
            store.runs.save(replace(run, state="running", finished=None))
        try:
            if is_new:
                results = incoming.read_results()
            else:
                results = _find_changed_results(incoming, store, incoming_wins, overwrite)
            trials_changed = _save_results(incoming, store, results)
            base_changed = incoming.base is not None and merge_into_store(incoming.base, store, overwrite)
            for name, finding in incoming.findings.items():
                if incoming_wins or store.runs.get_derived(run.id, name, object) is None:
                    store.runs.save_derived(run.id, name, finding)
        except BaseException:
            if is_new:
                store.runs.delete(run.id)
            raise
        if incoming_wins:
            store.runs.save(run)

    record_changed = incoming_wins and run != existing
    return record_changed or trials_changed or base_changed


def _find_run(store: Store, run_id: str) -> Run | None:
    row = store.db.execute("SELECT record FROM runs WHERE id = ?", (run_id,)).fetchone()
    if row is None:
        return None
    return decode_run(row[0])


def _find_existing_copy(store: Store, run: Run) -> Run | None:
    """Return the store's copy of the run, if it has one. Raises UsageError if a different run has the same id."""
    existing = _find_run(store, run.id)
    if existing is not None and not _is_same_run(existing, run):
        raise UsageError(f"this store has another run with the id {run.id}. Set TRIALKIT_STORE to another folder.")
    return existing


def _is_same_run(first: Run, second: Run) -> bool:
    if first.imported or second.imported:
        # An imported run "starts" when it is imported, so two imports of one file have different start times.
        return first.imported == second.imported and first.trials == second.trials
    return first.started == second.started


def _finish_time(run: Run) -> float:
    return run.finished or 0


def _supersedes(incoming: Run, existing: Run | None) -> bool:
    """Return whether the incoming copy of a run is more up to date than the stored one."""
    if existing is None or existing.finished is None:
        return True
    if incoming.imported:
        # Its finish time is only the time of the import, so it says nothing about the content.
        return False
    return _finish_time(incoming) > _finish_time(existing)


def _save_datasets(incoming: PortableRun, store: Store) -> Run:
    """Save each eval's cases, and return the run with the keys that they were saved under.

    Runs share a dataset by its key, so the key is computed from the cases and never taken on trust.
    """
    evals = []
    for eval_index, info in enumerate(incoming.run.evals):
        hasher = blake2b(digest_size=16)
        for case in incoming.read_cases(eval_index):
            hasher.update(msgspec.json.encode(case) + b"\n")
        key = hasher.hexdigest()
        store.cases.save(key, incoming.read_cases(eval_index))
        evals.append(replace(info, dataset=key))
    return replace(incoming.run, evals=evals)


def _find_changed_results(
    incoming: PortableRun, store: Store, incoming_wins: bool, overwrite: bool
) -> Iterator[tuple[TrialKey, GradedTrial]]:
    """Merge each incoming result with the stored one, and yield those that the store does not have yet."""
    for place, result in incoming.read_results():
        stored = store.trials.get(result.trial.id)
        if stored is None:
            yield place, result
            continue
        # The stored result has its secrets masked, so the two are comparable only once this one has too.
        masked = unpack_result(store.secrets.masked(pack_result(result)))
        merged = _merge_results(stored, masked, incoming_wins, overwrite)
        if merged != stored:
            yield place, merged


def _merge_results(stored: GradedTrial, incoming: GradedTrial, incoming_wins: bool, overwrite: bool) -> GradedTrial:
    """Combine two copies of a trial, keeping the reviews of both."""
    if overwrite:
        incoming = _date_undated_corrections(incoming, stored)
    if incoming_wins:
        return merge_copies(incoming, stored)
    return merge_copies(stored, incoming)


def _date_undated_corrections(incoming: GradedTrial, stored: GradedTrial) -> GradedTrial:
    """An older release records no reviewer or time, so its corrections are dated now, to make them the latest."""
    stored_values = {grade.measure: grade.value for grade in stored.manual_grades}
    grades = []
    for grade in incoming.grades:
        is_correction = stored_values.get(grade.measure, grade.value) != grade.value
        # For an older release's manual grade, `reviews` is empty and `all_reviews` makes one up from the grade itself.
        is_from_older_release = bool(grade.all_reviews) and not grade.reviews
        if is_correction and is_from_older_release:
            grade = with_reviews(grade, [replace(review, time=now()) for review in grade.all_reviews])
        grades.append(grade)
    return replace(incoming, grades=tuple(grades))


def _save_results(incoming: PortableRun, store: Store, results: Iterable[tuple[TrialKey, GradedTrial]]) -> bool:
    """Save results and their attachments in batches, and return whether any were saved."""
    remaining = iter(results)
    saved = False
    while True:
        batch = []
        for place, result in islice(remaining, _TRIALS_PER_COMMIT):
            _check_trial_id_is_free(store, result.trial.id, incoming.run.id)
            batch.append((place, _save_attachments(incoming, store, result)))
        if not batch:
            return saved
        if store.trials.commit(incoming.run.id, batch):
            saved = True


def _check_trial_id_is_free(store: Store, trial_id: str, run_id: str) -> None:
    query = f"SELECT 1 FROM trials WHERE id = ? AND run != {RUN_SEQ}"
    if store.db.execute(query, (trial_id, run_id)).fetchone():
        raise UsageError(f"the trial {trial_id} of run {run_id} belongs to another run in this store")


def _save_attachments(incoming: PortableRun, store: Store, result: GradedTrial) -> GradedTrial:
    """Copy a trial's attachments into the store, and return the result that refers to the copies."""
    keys = {attachment.blob for attachment in result.trial.attachments.values()}
    for key in keys:
        content = incoming.read_blob(key)
        if content is not None:
            result = store.trials.save_attachments(result, {key: content})
    return result

"""The stored trials and their scores."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError, quote_names
from trialkit.masking.reversible import MASK_BYTES, Mask, Masker
from trialkit.records.packed_spans import MissingMessage
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.spans import Purpose
from trialkit.records.trial_summaries import TrialSummary, summarize_trial
from trialkit.records.trials import (
    SCORED_FIELDS,
    GradedTrial,
    Trial,
    pack_result,
    trial_id,
    unpack_result,
    unpack_trial,
)
from trialkit.store.blobs import Blobs
from trialkit.store.connection import insert_rows, transaction
from trialkit.store.decoding import DamagedStore, row_decoder
from trialkit.store.runs import RUN_SEQ
from trialkit.values.jsonable import canonical_json

_MAX_INLINE_RECORD_BYTES = 64 * 1024  # A larger record is stored as a blob, and its row holds the blob's key.

_encode = msgspec.json.Encoder().encode
_decode_summary = row_decoder(TrialSummary, "a trial")
_decode_trial = row_decoder(Trial, "a trial")
_decode_grade = row_decoder(Grade, "a score")


class TrialKey(NamedTuple):
    """A trial's location in its run: the indexes of its eval, its variant and its case. Repeats share a place."""

    eval: int
    variant: int
    position: int


class TrialMatch(NamedTuple):
    """The trial that an id prefix refers to."""

    run_id: str
    place: TrialKey
    trial_id: str


class Trials:
    """The `trials`, `records` and `scores` tables."""

    def __init__(self, db: sqlite3.Connection, blobs: Blobs, masker: Masker) -> None:
        self._db = db
        self._blobs = blobs
        self._masker = masker
        self._secrets = masker.secrets

    def save_attachments(self, result: GradedTrial, blobs: Mapping[str, bytes]) -> GradedTrial:
        """Store the content of a trial's attachments, and return the result to commit.

        Masking a secret changes a blob's key and size, so the returned result has its attachments updated.
        """
        key_and_size_by_old_key = {}
        for old_key, content in blobs.items():
            masked = self._secrets.mask_bytes(content)
            key_and_size_by_old_key[old_key] = (self._blobs.put(masked), len(masked))

        attachments = dict(result.trial.attachments)
        for name, attachment in result.trial.attachments.items():
            if attachment.blob in key_and_size_by_old_key:
                key, size = key_and_size_by_old_key[attachment.blob]
                attachments[name] = replace(attachment, blob=key, size=size)
        return replace(result, trial=replace(result.trial, attachments=attachments))

    def commit(
        self, run: str, results: Iterable[tuple[TrialKey, GradedTrial]], unmasked: bool = False
    ) -> list[tuple[GradedTrial, TrialSummary]]:
        """Store results in one transaction, and return them masked. A trial that is already stored is replaced.

        `unmasked` says that they come straight from a run, so what is masked in them can be noted for a rescore.
        """
        # If a trial appears more than once, its last result is the one to store.
        latest = {result.trial.id: (place, result) for place, result in results}.values()
        packed_results = self._secrets.mask_records([pack_result(result) for _, result in latest])
        masked_results = [unpack_result(result) for result in packed_results]
        summaries = [summarize_trial(result) for result in masked_results]

        # Each list holds one table's rows, one after another.
        trial_values: list[object] = []
        record_values: list[object] = []
        score_values: list[object] = []
        db = self._db
        with transaction(db):
            # The run's saved summary is about to be out of date.
            (run_seq,) = db.execute("UPDATE runs SET summary = NULL WHERE id = ? RETURNING seq", (run,)).fetchone()
            # Primary keys are assigned here, so that records and scores can refer to them before any row is inserted.
            (seq,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'trials'").fetchone()

            for (place, original), result, summary in zip(latest, packed_results, summaries, strict=True):
                seq += 1
                trial = result.trial
                record = _encode(trial)
                if unmasked and MASK_BYTES in record:
                    record = _encode(replace(trial, masks=self._find_masks(original.trial)))
                stored_record = record if len(record) <= _MAX_INLINE_RECORD_BYTES else self._blobs.put(record)

                trial_values.extend(
                    (seq, trial.id, run_seq, trial.purpose, *place, trial.repeat, summary.status, _encode(summary))
                )
                record_values.extend((seq, stored_record))
                for grade in result.grades:
                    grading = canonical_json(grade.grading) if grade.grading else "{}"
                    score_values.extend(
                        (seq, grade.name, grade.scorer, grading, grade.source, grade.value, _encode(grade))
                    )

            # Replacing a trial also deletes its old record and scores, through their foreign keys.
            insert_rows(db, "INSERT OR REPLACE INTO trials", trial_values, columns=10)
            insert_rows(db, "INSERT INTO records", record_values, columns=2)
            insert_rows(db, "INSERT OR REPLACE INTO scores", score_values, columns=7)
        return list(zip(masked_results, summaries, strict=True))

    def _find_masks(self, trial: Trial) -> dict[str, tuple[Mask, ...]]:
        """Return what gets masked in each of the fields that scorers read."""
        masks = {}
        for name in SCORED_FIELDS:
            # A long trace would be too large to encode at once.
            parts = trial.spans if name == "spans" else [getattr(trial, name)]
            field_masks: list[Mask] = []
            for part in parts:
                _, part_masks = self._masker.mask(_encode(part))
                field_masks.extend(part_masks)
            if field_masks:
                masks[name] = tuple(field_masks)
        # A field that already has an entry comes from the store, and was never restored.
        return masks | trial.masks

    def by_case(self, run: Run, eval: int, variant: int) -> Iterator[tuple[str, list[TrialSummary]]]:
        """Yield each case's id with all its repeats, in the dataset's order. A repeat never stored is cancelled."""
        info = run.evals[eval]
        rows = self._db.execute(
            f"""
            SELECT cases.id, brief FROM cases
            LEFT JOIN trials ON run = {RUN_SEQ} AND purpose = 'system' AND eval = ? AND variant = ?
                AND trials.position = cases.position
            WHERE dataset = (SELECT seq FROM datasets WHERE key = ?)
            ORDER BY cases.position
            """,
            (run.id, eval, variant, info.dataset),
        )
        for case_id, case_rows in groupby(rows, key=itemgetter(0)):
            summaries = [_decode_summary(summary) for _, summary in case_rows if summary is not None]
            if len(summaries) < info.repeats and not info.uneven_trial_count:
                by_repeat = {summary.repeat: summary for summary in summaries}
                for repeat in range(info.repeats):
                    if repeat not in by_repeat:
                        id = trial_id(run.id, info.name, case_id, info.variants[variant], repeat)
                        by_repeat[repeat] = TrialSummary(id, repeat)
                summaries = [by_repeat[repeat] for repeat in range(info.repeats)]
            yield case_id, summaries

    def iter_summaries(self, run: str, purpose: Purpose = "system") -> Iterator[tuple[TrialKey, TrialSummary]]:
        """Yield the place and summary of each of a run's stored trials."""
        query = f"SELECT eval, variant, position, brief FROM trials WHERE run = {RUN_SEQ} AND purpose = ?"
        for eval, variant, position, summary in self._db.execute(query, (run, purpose)):
            yield TrialKey(eval, variant, position), _decode_summary(summary)

    def get_summary(self, id: str) -> TrialSummary | None:
        """Return a trial's summary, or None if the trial is not stored."""
        row = self._db.execute("SELECT brief FROM trials WHERE id = ?", (id,)).fetchone()
        return _decode_summary(row[0]) if row else None

    def get(self, id: str) -> GradedTrial | None:
        """Return a trial with its grades, or None if it is not stored. Raise `DamagedStore` if part is missing."""
        query = "SELECT seq, record, status FROM trials LEFT JOIN records ON trial = seq WHERE id = ?"
        row = self._db.execute(query, (id,)).fetchone()
        if row is None:
            return None
        seq, record, stored_status = row
        if record is None:
            raise DamagedStore(f"trial {id}", "its record is missing")
        if isinstance(record, str):
            blob_key = record
            record = self._blobs.get(blob_key)
            if not record:
                raise DamagedStore(f"trial {id}", f"{self._blobs.path(blob_key)} is missing or damaged")

        try:
            trial = unpack_trial(_decode_trial(record))
        except MissingMessage as error:
            raise DamagedStore(f"trial {id}", error) from None
        grade_rows = self._db.execute("SELECT record FROM scores WHERE trial = ? ORDER BY rowid", (seq,))
        result = GradedTrial(trial, tuple(_decode_grade(grade) for (grade,) in grade_rows))
        # Losing the row of a failed score must not turn the trial into a pass.
        if stored_status in ("failed", "errored") and result.status in ("passed", "unscored"):
            raise DamagedStore(f"trial {id}", "one of its scores is missing")
        return result

    def get_at(self, run: str, place: TrialKey, repeat: int) -> GradedTrial | None:
        """Return the trial at a place. Its id cannot be recomputed if a secret was masked in its case or variant."""
        row = self._db.execute(
            f"""
            SELECT id FROM trials
            WHERE run = {RUN_SEQ} AND purpose = 'system' AND (eval, variant, position, repeat) = (?, ?, ?, ?)
            """,
            (run, place.eval, place.variant, place.position, repeat),
        ).fetchone()
        return self.get(row[0]) if row else None

    def find(self, prefix: str, run: str | None = None) -> TrialMatch | None:
        """Return the trial whose id starts with `prefix`, in one run or in any. Raise `UsageError` if several do."""
        # The range matches a prefix and can use the index. "~" sorts after every character of an id.
        rows = self._db.execute(
            """
            SELECT runs.id, eval, variant, position, trials.id FROM trials CROSS JOIN runs ON run = runs.seq
            WHERE trials.id >= ?1 AND trials.id < ?1 || '~' AND ?1 != '' AND runs.id = coalesce(?2, runs.id)
            LIMIT 6
            """,
            (prefix, run),
        )
        matches = [
            TrialMatch(run_id, TrialKey(eval, variant, position), id) for run_id, eval, variant, position, id in rows
        ]
        if len(matches) > 1:
            candidates = quote_names(match.trial_id for match in matches)
            raise UsageError(f'"{prefix}" could be the trials {candidates}: give more of the id')
        return matches[0] if matches else None

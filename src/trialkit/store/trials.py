"""Trials and their scores."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.core.briefs import Brief, brief_of
from trialkit.core.errors import UsageError, listing
from trialkit.core.masking import MASK_BYTES, Mask, Masker
from trialkit.core.outputs import Attachment
from trialkit.core.runs import Run
from trialkit.core.scores import Grade
from trialkit.core.spans import Purpose
from trialkit.core.trials import SCORED_FIELDS, Result, Trial, trial_id
from trialkit.core.values import canonical
from trialkit.store.blobs import Blobs
from trialkit.store.connection import insert, transaction
from trialkit.store.decoding import DamagedStore, row_decoder
from trialkit.store.runs import RUN_SEQ

_INLINE = 64 * 1024  # A larger record becomes a blob.
_encode = msgspec.json.Encoder().encode
_decode_brief = row_decoder(Brief, "a trial")
_decode_trial = row_decoder(Trial, "a trial")
_decode_grade = row_decoder(Grade, "a score")


class Place(NamedTuple):
    """Where a trial stands in its run: the indexes of its eval, variant and case."""

    eval: int
    variant: int
    position: int


class Trials:
    def __init__(self, db: sqlite3.Connection, blobs: Blobs, masker: Masker) -> None:
        self._db = db
        self._blobs = blobs
        self._masker = masker
        self._secrets = masker.secrets

    def keep_blobs(self, result: Result, blobs: Mapping[str, bytes]) -> Result:
        """Store a trial's attachments. Masking may change a blob's key, so the result to commit is returned."""
        stored = {}
        for key, content in blobs.items():
            masked = self._secrets.mask_bytes(content)
            stored[key] = (self._blobs.put(masked), len(masked))

        def moved(old: Attachment) -> Attachment:
            return replace(old, blob=stored[old.blob][0], size=stored[old.blob][1]) if old.blob in stored else old

        attachments = {name: moved(attachment) for name, attachment in result.trial.attachments.items()}
        return replace(result, trial=replace(result.trial, attachments=attachments))

    def commit(
        self, run: str, results: Iterable[tuple[Place, Result]], unmasked: bool = False
    ) -> list[tuple[Result, Brief]]:
        """Store results, all or none, and return them masked. One that is already stored is replaced.

        `unmasked` says that they come straight from a run, so what is masked in them can be noted for a rescore.
        """
        latest = {each[1].trial.id: each for each in results}.values()
        clean = self._secrets.each_masked([result for _, result in latest])
        db, briefs = self._db, list(map(brief_of, clean))
        trials: list[object] = []
        records: list[object] = []
        scores: list[object] = []
        with transaction(db):
            (run_seq,) = db.execute("UPDATE runs SET summary = NULL WHERE id = ? RETURNING seq", (run,)).fetchone()
            (seq,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'trials'").fetchone()
            for (place, original), result, brief in zip(latest, clean, briefs, strict=True):
                trial, record = result.trial, _encode(result.trial)
                if unmasked and MASK_BYTES in record:
                    record = _encode(replace(trial, masks=self._masks_of(original.trial)))
                seq += 1
                trials += (seq, trial.id, run_seq, trial.purpose, *place, trial.repeat, brief.status, _encode(brief))
                records += (seq, record if len(record) <= _INLINE else self._blobs.put(record))
                for g in result.grades:
                    grading = canonical(g.grading) if g.grading else "{}"
                    scores += (seq, g.name, g.scorer, grading, g.source, g.value, _encode(g))
            insert(db, "INSERT OR REPLACE INTO trials", 10, trials)
            insert(db, "INSERT INTO records", 2, records)
            insert(db, "INSERT OR REPLACE INTO scores", 7, scores)
        return list(zip(clean, briefs, strict=True))

    def _masks_of(self, trial: Trial) -> dict[str, tuple[Mask, ...]]:
        masks = {}
        for name in SCORED_FIELDS:
            _, found = self._masker.mask(_encode(getattr(trial, name)))
            if found:
                masks[name] = found
        # A field that already has an entry comes from the store, and was never restored.
        return masks | trial.masks

    def by_case(self, run: Run, eval: int, variant: int) -> Iterator[tuple[str, list[Brief]]]:
        """Each case's id with all its repeats, in the dataset's order. One that was never stored is cancelled."""
        info = run.evals[eval]
        rows = self._db.execute(
            f"SELECT cases.id, brief FROM cases LEFT JOIN trials ON run = {RUN_SEQ} AND purpose = 'system' "
            "AND eval = ? AND variant = ? AND trials.position = cases.position "
            "WHERE dataset = (SELECT seq FROM datasets WHERE key = ?) ORDER BY cases.position",
            (run.id, eval, variant, info.dataset),
        )
        for case, group in groupby(rows, itemgetter(0)):
            briefs = [_decode_brief(brief) for _, brief in group if brief is not None]
            if len(briefs) < info.repeats and not info.uneven:
                stored = {brief.repeat: brief for brief in briefs}
                briefs = [
                    stored.get(repeat)
                    or Brief(trial_id(run.id, info.name, case, info.variants[variant], repeat), repeat)
                    for repeat in range(info.repeats)
                ]
            yield case, briefs

    def briefs(self, run: str, purpose: Purpose = "system") -> Iterator[tuple[Place, Brief]]:
        """Those that are stored."""
        query = f"SELECT eval, variant, position, brief FROM trials WHERE run = {RUN_SEQ} AND purpose = ?"
        for *place, brief in self._db.execute(query, (run, purpose)):
            yield Place(*place), _decode_brief(brief)

    def brief(self, id: str) -> Brief | None:
        row = self._db.execute("SELECT brief FROM trials WHERE id = ?", (id,)).fetchone()
        return _decode_brief(row[0]) if row else None

    def get(self, id: str) -> Result | None:
        query = "SELECT seq, record, status FROM trials LEFT JOIN records ON trial = seq WHERE id = ?"
        if not (row := self._db.execute(query, (id,)).fetchone()):
            return None
        seq, record, status = row
        if record is None:
            raise DamagedStore(f"trial {id}", "its record is missing")
        if isinstance(record, str) and not (record := self._blobs.get(record)):
            raise DamagedStore(f"trial {id}", f"{self._blobs.path(row[1])} is missing or damaged")
        grades = self._db.execute("SELECT record FROM scores WHERE trial = ? ORDER BY rowid", (seq,))
        result = Result(_decode_trial(record), tuple(_decode_grade(grade) for (grade,) in grades))
        if status in ("failed", "errored") and result.status in ("passed", "unscored"):
            raise DamagedStore(f"trial {id}", "one of its scores is missing")
        return result

    def at(self, run: str, place: Place, repeat: int) -> Result | None:
        """By place, for an id cannot be worked out again from a case or a variant that was masked."""
        where = f"run = {RUN_SEQ} AND purpose = 'system' AND (eval, variant, position, repeat) = (?, ?, ?, ?)"
        row = self._db.execute(f"SELECT id FROM trials WHERE {where}", (run, *place, repeat)).fetchone()
        return self.get(row[0]) if row else None

    def find(self, prefix: str, run: str | None = None) -> tuple[str, Place, str] | None:
        """The run, place and id of the trial whose id starts so."""
        rows = self._db.execute(
            "SELECT runs.id, eval, variant, position, trials.id FROM trials CROSS JOIN runs ON run = runs.seq "
            "WHERE trials.id >= ?1 AND trials.id < ?1 || '~' AND ?1 != '' AND runs.id = coalesce(?2, runs.id) LIMIT 6",
            (prefix, run),
        ).fetchall()
        if len(rows) > 1:
            raise UsageError(f'"{prefix}" could be the trials {listing(row[4] for row in rows)}: give more of the id')
        return (rows[0][0], Place(*rows[0][1:4]), rows[0][4]) if rows else None

"""A whole run on its way into or out of a store."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.core.cases import Case
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.core.trials import Result
from trialkit.store.database import Store
from trialkit.store.decoding import row_decoder
from trialkit.store.runs import RUN_SEQ, decode_run
from trialkit.store.trials import Place

_BATCH = 200


class Parcel(NamedTuple):
    """What is large is read on demand, any number of times."""

    run: Run
    cases: Callable[[int], Iterable[Case]]
    """Those of the eval with this index."""
    results: Callable[[], Iterable[tuple[Place, Result]]]
    """Of every purpose."""
    findings: Mapping[str, Any] = {}
    blob: Callable[[str], bytes | None] = lambda key: None
    base: "Parcel | None" = None
    """The base's side of a run with `--base`."""


def packed(store: Store, run: Run) -> Parcel:
    def results() -> Iterator[tuple[Place, Result]]:
        query = (
            f"SELECT eval, variant, position, id FROM trials WHERE run = {RUN_SEQ} "
            "ORDER BY purpose, eval, variant, position, repeat"
        )
        for *place, id in store.db.execute(query, (run.id,)):
            # A run that was stopped early is cut to fewer cases than it began.
            if place[2] < run.evals[place[0]].cases and (result := store.trials.get(id)):
                yield Place(*place), result

    rows = store.db.execute(f"SELECT name, record FROM findings WHERE run = {RUN_SEQ} ORDER BY name", (run.id,))
    decode_finding = row_decoder(object, f"a result of run {run.id}")
    findings = {name: decode_finding(record) for name, record in rows}
    # Wherever it arrives, nothing is running it, and it is meant to stay.
    sent = replace(run, state="interrupted" if run.state == "running" else run.state, temporary=False)
    other = _stored(store, run.base.run) if run.base else None
    base = packed(store, other) if other and not other.base else None
    return Parcel(sent, lambda eval: store.cases.of(run.evals[eval].dataset), results, findings, store.blobs.get, base)


def unpack(parcel: Parcel, store: Store, overrule: bool = False) -> bool:
    """Add the run to the store, and say whether that changed anything. If the store has it, the later state stands.

    With `overrule`, a parcel that is as late as the store's run stands too, with its manual grades alone.
    """
    run = parcel.run
    here = _namesake(store, run)
    later = not here or (not run.imported and (run.finished or 0) > (here.finished or 0)) or here.finished is None
    overrule = overrule and (not here or (run.finished or 0) >= (here.finished or 0))
    later = later or overrule
    with store.runs.claim(run.id):
        if later:
            run = replace(
                run, evals=[replace(e, dataset=_keep_cases(parcel, at, store)) for at, e in enumerate(run.evals)]
            )
        if not here:  # If this process dies, the run reads as interrupted, and the next import completes it.
            store.runs.save(replace(run, state="running", finished=None))
        try:
            changed = _commit(parcel, store, _changes(parcel, store, later, overrule) if here else parcel.results())
            changed |= bool(parcel.base and unpack(parcel.base, store, overrule))
            for name, finding in parcel.findings.items():
                if later or store.runs.finding(run.id, name, object) is None:
                    store.runs.save_finding(run.id, name, finding)
        except BaseException:
            if not here:
                store.runs.delete(run.id)
            raise
        if later:
            store.runs.save(run)
    return changed or not here or (later and run != here)


def _stored(store: Store, id: str) -> Run | None:
    row = store.db.execute("SELECT record FROM runs WHERE id = ?", (id,)).fetchone()
    return decode_run(row[0]) if row else None


def _namesake(store: Store, run: Run) -> Run | None:
    here = _stored(store, run.id)

    def identity(each: Run) -> object:
        return (each.imported, each.trials) if each.imported else each.started

    if here and identity(here) != identity(run):
        raise UsageError(f"this store has another run with the id {run.id}. Set TRIALKIT_STORE to another folder.")
    return here


def _keep_cases(parcel: Parcel, eval: int, store: Store) -> str:
    """Runs share a dataset by its key, so the key is worked out from the cases and never taken on trust."""
    whole = blake2b(digest_size=16)
    for case in parcel.cases(eval):
        whole.update(msgspec.json.encode(case) + b"\n")
    store.cases.save(whole.hexdigest(), parcel.cases(eval))
    return whole.hexdigest()


def _changes(parcel: Parcel, store: Store, later: bool, overrule: bool) -> Iterator[tuple[Place, Result]]:
    for place, theirs in parcel.results():
        ours = store.trials.get(theirs.trial.id)
        if (merged := _merged(ours, store.secrets.masked(theirs), later, overrule) if ours else theirs) != ours:
            yield place, merged


def _merged(ours: Result, theirs: Result, later: bool, overrule: bool) -> Result:
    """Manual grades of the same output are pooled. Where both sides gave one, ours stands."""
    kept = theirs if later else ours
    if overrule or (ours.trial.started, ours.trial.output) != (theirs.trial.started, theirs.trial.output):
        return kept
    given = {g.measure: g for g in (*theirs.grades, *ours.grades) if g.source == "manual" and g.value is not None}
    grades = [given.pop(g.measure, g) if g.source == "manual" else g for g in kept.grades]
    return replace(kept, grades=(*grades, *given.values()))


def _commit(parcel: Parcel, store: Store, results: Iterable[tuple[Place, Result]]) -> bool:
    def whole(result: Result) -> Result:
        elsewhere = f"SELECT 1 FROM trials WHERE id = ? AND run != {RUN_SEQ}"
        if store.db.execute(elsewhere, (result.trial.id, parcel.run.id)).fetchone():
            raise UsageError(f"the trial {result.trial.id} of run {parcel.run.id} belongs to another run in this store")
        for key in {attachment.blob for attachment in result.trial.attachments.values()}:
            if (content := parcel.blob(key)) is not None:
                result = store.trials.keep_blobs(result, {key: content})
        return result

    pending, any_ = iter(results), False
    while batch := [(place, whole(result)) for place, result in islice(pending, _BATCH)]:
        any_ = bool(store.trials.commit(parcel.run.id, batch))
    return any_

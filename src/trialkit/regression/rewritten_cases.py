"""Detects a baseline that fails only because head rewrote the cases, as when expected answers get a new format."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from trialkit.errors import quote_names
from trialkit.records.cases import Case
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.values.jsonable import digest
from trialkit.values.record import Record
from trialkit.values.text import pluralize


class CaseDigests(Record):
    """Enough of an eval's cases to tell how another version of them differs."""

    by_id: dict[str, str] = {}
    by_field: dict[str, set[str]] = {}
    """The digests of the values that each field takes."""


def digest_cases(cases: Iterable[Case]) -> CaseDigests:
    by_id = {}
    by_field = defaultdict[str, set[str]](set)
    for case in cases:
        by_id[case.id] = case.digest
        for field, value in case.fields.items():
            if field != "id":
                by_field[field].add(digest([value]))
    return CaseDigests(by_id, dict(by_field))


def rewritten_cases(base: CaseDigests, cases: Iterable[Case], has_lost_cases: bool) -> set[str]:
    """Return the ids of head's cases that take the place of base's own, if they are at least half of head's.

    `has_lost_cases` says whether base has case ids that head lacks.
    """
    head = digest_cases(cases)
    if all(values <= head.by_field.get(field, set()) for field, values in base.by_field.items()):
        return set()  # At most, head added cases or fields, or changed ids.
    ids = set()
    for id, content in head.by_id.items():
        if id in base.by_id:
            if base.by_id[id] != content:
                ids.add(id)
        elif has_lost_cases:  # A case without an id of its own gets a new one when it is edited.
            ids.add(id)
    if 2 * len(ids) < len(head.by_id):
        return set()
    return ids


def rewritten_cases_gap(store: Store, base: Run, head: Run, eval: str, rewritten: Collection[str]) -> str | None:
    """Return a reason for no verdict if base fails every rewritten case, and head fails some of them too.

    Base runs on head's cases, so it may well have passed its own versions of those that head fails.
    """
    base_passed, base_failed = _passed_and_failed(store, base, eval, rewritten)
    if base_passed or not base_failed:
        return None
    head_passed, head_failed = _passed_and_failed(store, head, eval, rewritten)
    if not head_passed or not head_failed:
        return None
    return (
        f"{eval}: head rewrote {pluralize(len(rewritten), 'case')}, and base passes none of them, so it cannot show "
        f"whether these regressed: {quote_names(head_failed, 5)}. "
        "Fix those, or merge the change to the cases by itself."
    )


def _passed_and_failed(store: Store, run: Run, eval: str, cases: Collection[str]) -> tuple[list[str], list[str]]:
    """The ids of the cases that passed a trial, and of those that did not pass one."""
    index = [info.name for info in run.evals].index(eval)
    passed: dict[str, None] = {}
    failed: dict[str, None] = {}
    for variant in range(len(run.evals[index].variants)):
        for case, summaries in store.trials.by_case(run, index, variant):
            if case not in cases:
                continue
            statuses = {summary.status for summary in summaries}
            if "passed" in statuses:
                passed[case] = None
            if statuses & {"failed", "errored"}:
                failed[case] = None
    return list(passed), list(failed)

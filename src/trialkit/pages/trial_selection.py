"""Which of a run's trials a list shows, and in what order. The table, its count and a trial's neighbours all use it."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.trial_text import has_all_words, split_search
from trialkit.pages.groups import find_group_members
from trialkit.pages.memo import memoize
from trialkit.pages.query import Query, get_int
from trialkit.pages.site import Site
from trialkit.records.cases import Variant
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.store.trial_lists import SORT_KEYS, TrialList, count_listed_trials, iter_listed_trials
from trialkit.values.jsonable import to_text


class TrialSelection(NamedTuple):
    """The parameters of a list of trials, as they are in its URL. An empty one selects everything."""

    text: str = ""
    """Words that a trial must all have."""
    status: str = ""
    result: str = ""
    """The index of an eval, such as `0`, or the indexes of an eval and a variant, such as `0.2`."""
    only: str = ""
    """An `AXIS=VALUE` that the variant must have."""
    case: str = ""
    """A case's id."""
    cause: str = ""
    """One of the trial's failure causes."""
    group: str = ""
    """The name of a group from pages/groups.py."""
    sort: str = ""
    """A key such as `cost` or `score:NAME`, with a leading "-" for descending order."""

    @classmethod
    def from_query(cls, query: Query, run: Run) -> "TrialSelection":
        """Read the parameters. A value that no control of the list could show is left out, so it filters nothing."""
        selection = cls(*(query.get(name, "") for name in cls._fields))
        if selection.status not in TRIAL_STATUSES:
            selection = selection._replace(status="")
        if selection.result not in dict(iter_result_options(run)):
            selection = selection._replace(result="")
        if selection.sort.removeprefix("-").partition(":")[0] not in SORT_KEYS:
            selection = selection._replace(sort="")
        return selection


class Neighbours(NamedTuple):
    """The trials before and after one in a list. Either is None at an end of the list."""

    previous: FoundTrial | None
    next: FoundTrial | None


def iter_result_options(run: Run) -> Iterator[tuple[str, tuple[int, int | None]]]:
    """Yield each value that `result` can have, with the indexes of its eval and variant."""
    for eval_index, info in enumerate(run.evals):
        yield str(eval_index), (eval_index, None)
        for variant_index in range(len(info.variants)):
            yield f"{eval_index}.{variant_index}", (eval_index, variant_index)


def list_axis_values(variant: Variant) -> list[str]:
    """Return the variant as `AXIS=VALUE` strings."""
    return [f"{axis}={to_text(value)}" for axis, value in variant.items() if value is not None]


def read_page(site: Site, run: Run, selection: TrialSelection, offset: int, limit: int) -> tuple[list[FoundTrial], int]:
    """Return up to `limit` of the selected trials after skipping `offset`, and how many are selected in all."""
    trial_list = _to_trial_list(site, run, selection)
    if not split_search(selection.text):
        trials = list(_iter_trials(site, run, selection, offset=offset, limit=limit))
        count = partial(count_listed_trials, site.store.db, run, trial_list)
        return trials, memoize(site.store, ("count", trial_list), count, [run])

    trials = []
    total = 0
    for found in _iter_trials(site, run, selection):
        if offset <= total < offset + limit:
            trials.append(found)
        total += 1
    return trials, total


def find_neighbours(site: Site, found: FoundTrial, selection: TrialSelection) -> Neighbours:
    """The trial itself need not be selected: a grade may have just taken it out of a list of failures."""
    if site.is_static:
        return _find_exported_neighbours(site, found)
    before = _iter_trials(site, found.run, selection, start_id=found.summary.id, backwards=True)
    previous = next(before, None)
    after = _iter_trials(site, found.run, selection, start_id=found.summary.id)
    return Neighbours(previous, next(after, None))


def _find_exported_neighbours(site: Site, found: FoundTrial) -> Neighbours:
    """An export may leave trials out. Its pages have no filters, as trial_list.js applies those."""
    trials = site.exported_trials[found.run.id]
    index = bisect_left(trials, _run_order(found), key=_run_order)
    previous = trials[index - 1] if index > 0 else None
    return Neighbours(previous, trials[index + 1] if index + 1 < len(trials) else None)


def _run_order(found: FoundTrial) -> tuple[int, ...]:
    return (*found.key, found.summary.repeat)


def _iter_trials(
    site: Site,
    run: Run,
    selection: TrialSelection,
    *,
    start_id: str | None = None,
    backwards: bool = False,
    offset: int = 0,
    limit: int | None = None,
) -> Iterator[FoundTrial]:
    """The options are those of `iter_listed_trials`. `offset` and `limit` apply before the search for words does."""
    words = split_search(selection.text)
    trial_list = _to_trial_list(site, run, selection)
    candidates = iter_listed_trials(
        site.store.db, run, trial_list, start_id=start_id, backwards=backwards, offset=offset, limit=limit
    )
    for key, case_id, summary in candidates:
        found = FoundTrial(site.store, run, key, case_id, summary)
        if not words or has_all_words(found.case(), found.result(), words):
            yield found


def _to_trial_list(site: Site, run: Run, selection: TrialSelection) -> TrialList:
    indexes = dict(zip(("eval", "variant"), selection.result.split("."), strict=False))
    variants = None
    if selection.only:
        variants = tuple(
            (eval_index, variant_index)
            for eval_index, info in enumerate(run.evals)
            for variant_index, variant in enumerate(info.variants)
            if selection.only in list_axis_values(variant)
        )
    ids = None
    if selection.group:
        ids = tuple(find_group_members(site, run).get(selection.group, ()))
    return TrialList(
        status=selection.status,
        eval=get_int(indexes, "eval"),
        variant=get_int(indexes, "variant"),
        variants=variants,
        case=selection.case,
        cause=selection.cause,
        ids=ids,
        may_contain=selection.text,
        sort=selection.sort.removeprefix("-"),
        descending=selection.sort.startswith("-"),
    )

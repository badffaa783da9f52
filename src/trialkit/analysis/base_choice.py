"""Chooses the runs to compare: a base for a run, or the run that a commit, a branch or a date stands for."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from trialkit.errors import UsageError
from trialkit.project.git import git, resolve_commit
from trialkit.records.runs import EvalInfo, Run

_USUAL_MAIN_BRANCHES = ("main", "master", "trunk")
_DATED_REFERENCE = re.compile(r"(?:(?P<name>.+)@)?(?P<date>\d{4}-\d\d-\d\d)")
_MIN_COMMIT_PREFIX = 4


class _Quality(IntEnum):
    """How good a base a run is, by its place in the history."""

    UNSUITABLE = 0
    EARLIER = 1
    GOOD = 2
    BEST = 3


class ChosenBase(NamedTuple):
    """A run to compare with."""

    run: Run
    reason: str
    """Why it was chosen, such as "the last full run of the parent commit"."""


def is_full_run(run: Run) -> bool:
    """Whether a run ran to its end, and no flag left out any of its evals' cases."""
    selection = run.selection
    filters = (selection.tag, selection.case, selection.input, selection.failed, selection.part)
    return _ran_to_its_end(run) and not any(filters) and not (selection.limit or selection.sample)


def _ran_to_its_end(run: Run) -> bool:
    return run.state == "finished" and not run.stopped and not run.stopped_early


def choose_base(head: Run, history: Iterable[Run], repository: Path | None) -> ChosenBase | None:
    """Choose a run of the main branch or the parent commit, or else any earlier run, that covers the most of `head`.

    On the main branch, the parent commit is preferred to the last run of the branch. On any other, it is the reverse.
    Return None if no run covers any of head's evals.
    """
    branch = head.git.branch if head.git else None
    main_branches = _list_main_branches(repository)
    parent = _find_parent_commit(head, repository)

    def rank(run: Run) -> tuple[_Quality, str]:
        """Return how good a base the run is, and what it is the last run of."""
        is_earlier = run.started < head.started
        if run.git and not run.git.dirty and not run.rescored:
            if parent and run.git.commit == parent:
                return (_Quality.BEST if branch in main_branches else _Quality.GOOD), " of the parent commit"
            if run.git.branch in main_branches and branch not in main_branches:
                return _Quality.BEST, f" of {run.git.branch}"
            if run.git.branch in main_branches and is_earlier:
                return _Quality.GOOD, f" of {run.git.branch}"
        return (_Quality.EARLIER if is_earlier else _Quality.UNSUITABLE), " before this one"

    def preference(run: Run) -> tuple[bool, int, int, bool, bool, float]:
        quality, _ = rank(run)
        is_of_main_or_parent = quality > _Quality.EARLIER
        coverage = _count_covered_variants(run, head)
        return is_of_main_or_parent, coverage, quality, is_full_run(run), run.started < head.started, run.started

    candidates = []
    for run in history:
        if run.id == head.rescored:
            return ChosenBase(run, "the run that this one rescored")
        is_comparable = run.id != head.id and run.project == head.project and _count_covered_variants(run, head) > 0
        quality, _ = rank(run)
        if is_comparable and quality != _Quality.UNSUITABLE:
            candidates.append(run)
    if not candidates:
        return None
    base = max(candidates, key=preference)
    _, scope = rank(base)
    if is_full_run(base):
        return ChosenBase(base, f"the last full run{scope}")
    return ChosenBase(base, f"the last run{scope} with the same cases")


def _count_covered_variants(base: Run, head: Run) -> int:
    """Count the variants of head's evals that base ran, either in full or on exactly head's cases."""
    if not _ran_to_its_end(base):
        return 0
    base_evals = {info.name: info for info in base.evals}
    count = 0
    for info in head.evals:
        base_info = base_evals.get(info.name)
        if base_info and (is_full_run(base) or base_info.dataset == info.dataset):
            count += _count_paired_variants(base_info, info)
    return count


def _count_paired_variants(base: EvalInfo, head: EvalInfo) -> int:
    if len(base.variants) == len(head.variants) == 1:  # These are compared whatever their values.
        return 1
    return sum(variant in base.variants for variant in head.variants)


def _list_main_branches(repository: Path | None) -> tuple[str, ...]:
    if repository is None:
        return _USUAL_MAIN_BRANCHES
    return (*_USUAL_MAIN_BRANCHES, *_read_default_branch(repository))


@lru_cache(8)
def _read_default_branch(repository: Path) -> list[str]:
    """Return the name of the remote's default branch in a list, which is empty if there is none."""
    reference = git(repository, "symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD") or ""
    return reference.removeprefix("origin/").split()


def _find_parent_commit(run: Run, repository: Path | None) -> str | None:
    """The parent of uncommitted changes is the commit that they were made on."""
    if run.git is None or run.git.commit is None:
        return None
    if run.git.dirty:
        return run.git.commit
    return resolve_commit(repository, f"{run.git.commit}^")


def find_run_by_reference(reference: str, history: Iterable[Run], repository: Path | None, other: Run | None) -> Run:
    """Return the run that a commit, a branch, a date or `BRANCH@DATE` stands for. A date means on or before that day.

    This is the last full run, preferably of a clean working tree and with the evals of `other`, the other side.
    """
    name, last_day = _split_reference(reference)
    runs = [run for run in history if last_day is None or local_date(run) <= last_day]
    if name:
        runs = _select_by_git_name(name, runs, repository)
    if not runs:
        raise UsageError(
            f'there is no run of "{reference}". Give a run id, a commit, a branch, a date such as 2025-06-30, '
            "or a branch and a date, such as main@2025-06-30."
        )

    def preference(run: Run) -> tuple[bool, bool, bool, float]:
        is_comparable = other is not None and run.project == other.project and _share_an_eval(run, other)
        # Uncommitted changes are no part of a commit or a branch, but they are part of what ran on a date.
        is_of_named_commit = bool(name and run.git and not run.git.dirty)
        return is_comparable, is_full_run(run), is_of_named_commit, run.started

    return max(runs, key=preference)


def local_date(run: Run) -> date:
    return datetime.fromtimestamp(run.started).astimezone().date()


def _split_reference(reference: str) -> tuple[str, date | None]:
    match = _DATED_REFERENCE.fullmatch(reference)
    if match:
        with suppress(ValueError):  # There is no such day, so this may be the name of a branch.
            return match["name"] or "", date.fromisoformat(match["date"])
    return reference, None


def _select_by_git_name(name: str, runs: list[Run], repository: Path | None) -> list[Run]:
    """Return the runs of a branch, or else those of the commit that a hash, a tag or `HEAD~3` names."""
    of_branch = [run for run in runs if run.git and run.git.branch == name]
    if of_branch:
        return of_branch

    prefix = name.lower()
    if name.isprintable():
        prefix = resolve_commit(repository, name) or prefix
    if len(prefix) < _MIN_COMMIT_PREFIX:
        return []
    of_commit = [run for run in runs if run.git and (run.git.commit or "").startswith(prefix)]
    if len({run.git.commit for run in of_commit if run.git}) > 1:
        raise UsageError(f'"{name}" could be several commits: give more of the hash')
    return of_commit


def _share_an_eval(first: Run, second: Run) -> bool:
    return not {info.name for info in first.evals}.isdisjoint(info.name for info in second.evals)

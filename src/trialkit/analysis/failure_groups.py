"""Groups a run's failures with no model: by what failed, and then by the similarity of the reasons."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trialkit.analysis.holdout import flag_held_out
from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials, join_failure_causes
from trialkit.analysis.reason_clusters import OTHER_REASONS, ReasonKinds, ReasonSample
from trialkit.records.failure_groups import Group, Label
from trialkit.records.runs import Run
from trialkit.store.database import Store

_MAX_EXAMPLES = 3
_CHECK_FAILED = "check failed"
_FIXED_CAUSE = re.compile(r"(score failed|scorer|raised|assert failed|timed out|\w+ error(:| at |$)|\w+ at \S+:\d+$)")
"""The causes that trialkit words itself. Any other is free text, such as the reason in an imported log."""


class SelectedTrials(NamedTuple):
    """The trials that an analysis may read, and the number that it may not."""

    trials: list[FoundTrial]
    held_out: int


class _SplitReason(NamedTuple):
    """Why a trial did not pass. Trials can share a group only if they have the same `heading`."""

    heading: str
    text: str


def select_development_trials(store: Store, run: Run, wanted: TrialFilter) -> SelectedTrials:
    """Return the trials that match a filter, without those of held-out cases."""
    held_out_flags = [flag_held_out(store, info) for info in run.evals]
    trials = []
    held_out_count = 0
    for found in find_trials(store, run, wanted):
        if held_out_flags[found.key.eval][found.key.position]:
            held_out_count += 1
        else:
            trials.append(found)
    return SelectedTrials(trials, held_out_count)


def group_by_similarity(failures: Sequence[FoundTrial]) -> list[Group]:
    """Return groups that together have each failure once, largest first."""
    has_several_evals = len({found.key.eval for found in failures}) > 1
    by_heading: defaultdict[str, list[tuple[FoundTrial, str]]] = defaultdict(list)
    for found in failures:
        heading, text = _split_reason(found.summary.failure_causes)
        if has_several_evals:
            heading = f"{found.eval}: {heading}"
        by_heading[heading].append((found, text))

    labels_by_name: defaultdict[str, list[Label]] = defaultdict(list)
    for heading, members in by_heading.items():
        for name, label in _name_members(heading, members):
            labels_by_name[name].append(label)
    return build_groups(labels_by_name)


def build_groups(labels_by_name: Mapping[str, list[Label]]) -> list[Group]:
    """Return a group for each name that has labels, largest first."""
    total = sum(len(labels) for labels in labels_by_name.values())
    groups = []
    for name, labels in labels_by_name.items():
        if labels:
            trial_ids = [label.trial for label in labels]
            groups.append(Group(name, len(labels), len(labels) / total, trial_ids, _choose_examples(labels)))
    return sorted(groups, key=lambda group: -group.count)


def _split_reason(causes: Iterable[tuple[str, str]]) -> _SplitReason:
    headings = []
    texts = []
    for cause, detail in causes:
        if cause.startswith(_CHECK_FAILED):  # A check's name may be made from the case's values.
            headings.append(_CHECK_FAILED)
            texts.append(join_failure_causes([(cause.removeprefix(f"{_CHECK_FAILED}: "), detail)]))
        elif _FIXED_CAUSE.match(cause):
            headings.append(cause)
            texts.append(detail)
        else:
            texts.append(join_failure_causes([(cause, detail)]))
    return _SplitReason("; ".join(dict.fromkeys(headings)) or "failed", "; ".join(filter(None, texts)))


def _name_members(heading: str, members: list[tuple[FoundTrial, str]]) -> Iterator[tuple[str, Label]]:
    """Yield the name of each member's group, with the member's label."""
    sample = ReasonSample()
    for _, text in members:
        sample.add(text)
    kinds = ReasonKinds(sample.reasons)
    member_kinds = [kinds.classify(text) for _, text in members]
    has_kinds = set(member_kinds) != {OTHER_REASONS}

    for (found, text), kind in zip(members, member_kinds, strict=True):
        name = f"{heading}: {kind}" if has_kinds else heading
        yield name, Label(found.summary.id, found.case_id, text)


def _choose_examples(labels: list[Label]) -> list[Label]:
    """Prefer different cases to the repeats of one."""
    first_of_case: dict[str, Label] = {}
    for label in labels:
        first_of_case.setdefault(label.case, label)
        if len(first_of_case) == _MAX_EXAMPLES:
            break
    return list(first_of_case.values())

"""Labels many trials, and keeps apart those that got no label, so that none is counted in a group by default."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from trialkit.analysis.failure_groups import build_groups
from trialkit.analysis.queries import FoundTrial
from trialkit.errors import Halted, OutsideError
from trialkit.labelling.reader import Choice, TrialReader
from trialkit.labelling.trial_text import TrialText
from trialkit.records.failure_groups import Group, Label

UNLABELLED = "unlabelled"
"""The group of the trials for which the model gave no usable label. The reason in each one's `Label` says why."""


def label_trials(
    reader: TrialReader, trials: Sequence[FoundTrial], task: str, choices: Sequence[str], *, with_reasons: bool
) -> Iterator[Choice]:
    """Yield a choice for each trial, in order. It is one of `choices`, or `UNLABELLED`."""
    texts = (TrialText(found, with_reasons=with_reasons) for found in trials)
    return reader.session.map(partial(_label_trial, reader, task, choices), texts)


def _label_trial(reader: TrialReader, task: str, choices: Sequence[str], trial: TrialText) -> Choice:
    try:
        return reader.choose(trial, task, choices)
    except (Halted, OutsideError) as error:
        return Choice(UNLABELLED, Label(trial.trial_id, trial.case_id, str(error)))


def group_choices(choices: Iterable[Choice], descriptions: Mapping[str, str]) -> list[Group]:
    """Return a group for each name that was chosen, largest first."""
    labels_by_name: dict[str, list[Label]] = {}
    for name, label in choices:
        labels_by_name.setdefault(name, []).append(label)
    return [
        replace(group, description=descriptions.get(group.name, ""), labels=labels_by_name[group.name])
        for group in build_groups(labels_by_name)
    ]

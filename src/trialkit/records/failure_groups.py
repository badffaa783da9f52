"""The result of `trialkit analyze`. Encoded as JSON, an `Analysis` is what it prints with `--json`."""

from typing import Literal

from trialkit.records.usage import Spend
from trialkit.values.record import Record

ANALYSES = "analyses"
"""The name under which a run's model-made analyses are stored, as a list."""


class Label(Record, omit_defaults=False):
    """One trial in a group, and why it is there. `trial` and `case` are ids."""

    trial: str
    case: str
    reason: str
    quote: str = ""
    """If a model gave the label, its evidence. It has been found in the trial's transcript."""


class Group(Record, omit_defaults=False):
    """Trials that failed in the same way, or that got the same answer to a question."""

    name: str
    count: int
    share: float
    """Of all the trials that were analysed."""
    trials: list[str]
    """The ids of all its trials."""
    examples: list[Label]
    description: str = ""
    labels: list[Label] = []
    """If a model made the group, the label of each of its trials."""


class Analysis(Record, omit_defaults=False):
    """A run's trials in groups, largest first. Each trial that was analysed is in exactly one."""

    run: str
    """The run's id."""
    method: Literal["similarity", "model", "question"]
    total: int
    groups: list[Group]
    held_out: int = 0
    """The number of trials that were not read, because their cases are held out."""
    unlabelled: int = 0
    """The number of trials for which the model gave no usable label. They have a group of their own."""
    model: str = ""
    question: str = ""
    score: str = ""
    """The name of the score that holds the answers to `question`."""
    spend: Spend = Spend()
    warnings: list[str] = []

"""Prepares a comparison's changed cases for its page, with diffs of their outputs and their prompts."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from trialkit.pages.folding import format_messages, format_trial_output, is_message_list
from trialkit.pages.side_names import SideNames, name_sides
from trialkit.pages.site import Site
from trialkit.pages.text_diff import TextDiff, diff_words
from trialkit.records.cases import Case, Variant
from trialkit.records.comparisons import ChangedCase
from trialkit.records.runs import Run
from trialkit.records.spans import is_embedding
from trialkit.records.trials import Trial
from trialkit.values.jsonable import to_text
from trialkit.views.variant_names import shorten_variant

_MAX_PROMPT_EXAMPLES = 20
_MIN_PROMPT_AXIS_WORDS = 5
"""The value of an axis is taken for a prompt if it has this many words."""


class PromptChange(NamedTuple):
    """How the prompt for one case differs between the sides."""

    eval: str
    case_id: str
    names: SideNames
    diff: TextDiff


class ChangedCaseView(NamedTuple):
    """A case that regressed or was fixed."""

    change: ChangedCase
    case: Case | None
    """None if head's trial is no longer stored."""
    names: SideNames
    shared_axes: str
    """The part of the variant that is the same on both sides, and so is not in their names."""
    output_diff: TextDiff
    prompt_diff: TextDiff | None
    """None unless the prompt changed in some way that the top of the page does not show."""


class ChangeDescriber:
    """Describes the changes between two runs, or between the variants of one."""

    def __init__(self, site: Site, base: Run | None, head: Run, example_trials: Iterable[tuple[str, str]]) -> None:
        """`example_trials` has the ids of base's and head's trials of one case, for each pair of variants."""
        self._site = site
        self._base = base
        self._head = head
        self._prompt_changes: dict[tuple[str, ...], PromptChange] = {}
        for base_id, head_id in islice(example_trials, _MAX_PROMPT_EXAMPLES):
            self._add_prompt_change(self._read_trial(base_id), self._read_trial(head_id))

    @property
    def prompt_changes(self) -> list[PromptChange]:
        """One example of each way in which the prompt changed."""
        return list(self._prompt_changes.values())

    def describe(self, change: ChangedCase) -> ChangedCaseView:
        base = self._read_trial(change.base.trial)
        head = self._read_trial(change.head.trial)
        # The outputs in `change` are shortened, so they are used only if the trials are gone.
        if base and head:
            output_diff = diff_words(format_trial_output(base.output), format_trial_output(head.output))
        else:
            output_diff = diff_words(change.base.output or "", change.head.output or "")

        prompt_diff = _diff_prompts(base, head)
        if prompt_diff and prompt_diff.changes in self._prompt_changes:
            prompt_diff = None
        case = self._site.get_trial(head.id).case() if head else None
        names = name_sides(self._base, self._head, change.base_variant, change.head_variant)
        return ChangedCaseView(change, case, names, self._describe_shared_axes(change), output_diff, prompt_diff)

    def _describe_shared_axes(self, change: ChangedCase) -> str:
        shared = [axis for axis, label in change.head_variant.items() if change.base_variant.get(axis) == label]

        def keep_shared(variant: Variant) -> Variant:
            return {axis: variant[axis] for axis in shared if axis in variant}

        others = (keep_shared(variant) for info in self._head.evals for variant in info.variants)
        return shorten_variant(keep_shared(change.head_variant), others, 60)

    def _read_trial(self, trial_id: str) -> Trial | None:
        result = self._site.store.trials.get(trial_id)
        return result.trial if result else None

    def _add_prompt_change(self, base: Trial | None, head: Trial | None) -> None:
        diff = _diff_prompts(base, head)
        if base and head and diff:
            names = name_sides(self._base, self._head, base.variant, head.variant)
            self._prompt_changes.setdefault(diff.changes, PromptChange(head.eval, head.case, names, diff))


def _diff_prompts(base: Trial | None, head: Trial | None) -> TextDiff | None:
    """Return None if the prompts are the same, or if either is unknown."""
    if base is None or head is None:
        return None
    for read_prompt in (_read_sent_prompt, _read_prompt_axes):
        base_prompt = read_prompt(base)
        head_prompt = read_prompt(head)
        if base_prompt and head_prompt and base_prompt != head_prompt:
            return diff_words(base_prompt, head_prompt, mark_unrelated=True)
    return None


def _read_sent_prompt(trial: Trial) -> str:
    """Return the messages of the app's first model call, and the other system prompts of its later calls.

    The rest of a later call depends on the model's replies, so it differs even if the app has not changed.
    """
    parts: list[str] = []
    for span in trial.spans:
        is_apps_call = span.kind == "model" and span.purpose == "system" and span.attempt == trial.attempt
        if not is_apps_call or not span.input or is_embedding(span):
            continue
        if not is_message_list(span.input):
            parts = parts or [to_text(span.input)]
            continue
        messages = span.input
        if parts:
            messages = [message for message in messages if message["role"] in ("system", "developer")]
        parts.extend(format_messages([message]) for message in messages)
    return "\n\n".join(dict.fromkeys(parts))


def _read_prompt_axes(trial: Trial) -> str:
    """Return the values of the trial's variant that look like prompts. They serve if no model call was recorded."""
    texts = [value for value in trial.variant.values() if isinstance(value, str)]
    return "\n\n".join(text for text in texts if len(text.split()) >= _MIN_PROMPT_AXIS_WORDS)

"""Has a model read one trial, however long, and answer in JSON. These prompts are in cache keys: do not reword them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from trialkit.errors import OutsideError
from trialkit.labelling.trial_text import TrialText
from trialkit.models.material import build_material_prompt, list_schema, object_schema, text_schema
from trialkit.records.failure_groups import Label
from trialkit.runs.model_session import ModelSession, PromptTooLong
from trialkit.values.json_data import Json
from trialkit.values.text import truncate

T = TypeVar("T")

DEFAULT_PART_SIZE = 60_000
MIN_PART_SIZE = 1000
_OVERLAP = 200
"""The characters that one part repeats from the one before, so that a sentence at the boundary is read whole."""

_ROLE = "You are reviewing the transcript of one trial of an AI system."
_LABEL_REPLY = (
    '"quote", a short passage that is your evidence, copied word for word from the transcript (if what matters is '
    'that something never happened, quote the closest thing that did); "reason", one sentence; and "label", which is '
    "one of {choices}"
)
_NOTES_TASK = (
    "{role} It is too long to read at once, and this is part {number} of {count}. Take brief notes on this part for a "
    "reader who will see only the notes, and whose task is this:\n\n{task}"
)
_NOTES_REPLY = '"notes", a few sentences, and "quotes", a list of up to three short passages, copied word for word'
_FROM_NOTES = "The transcript was long, so you have notes on each of its parts. Quote only what the notes quote."


class TooLongToRead(OutsideError):
    """A transcript could not be brought down to a size that the model takes."""


class Choice(NamedTuple):
    """What a model chose for a trial, with its reason and its evidence."""

    name: str
    label: Label


class TrialReader:
    """Asks a model about trials. Nothing is cut: a long trial is read in parts, and the answer comes from the notes."""

    def __init__(self, session: ModelSession, part_size: int) -> None:
        """`part_size` is the most characters of a trial to send at once. It is halved if the model rejects it."""
        self.session = session
        self.trials_read_in_parts: set[str] = set()
        self._part_size = part_size

    def choose(self, trial: TrialText, task: str, choices: Sequence[str]) -> Choice:
        """Return one of `choices`. Raises UnusableReply unless the model's quote is in the trial."""

        def read(reply: Json) -> Choice:
            if not trial.contains(reply["quote"]):
                raise ValueError(f'its quote is not in the transcript: "{truncate(reply["quote"], 80)}"')
            return Choice(reply["label"], Label(trial.trial_id, trial.case_id, reply["reason"], reply["quote"]))

        schema = object_schema(quote=text_schema(), reason=text_schema(), label={"enum": list(choices)})
        reply_format = _LABEL_REPLY.format(choices=", ".join(f'"{choice}"' for choice in choices))
        return self.ask(trial, task, reply_format, schema, read)

    def ask(self, trial: TrialText, task: str, reply_format: str, schema: Json, read: Callable[[Json], T]) -> T:
        """Return what `read` makes of the model's reply, as `ModelSession.ask_for_json` does."""
        part_size = self._part_size
        while True:
            try:
                if len(trial.text) <= part_size:
                    request = build_material_prompt(f"{_ROLE} {task}", {"transcript": trial.text}, reply_format)
                else:
                    notes = self._condense(trial, task, part_size)
                    request = build_material_prompt(f"{_ROLE} {_FROM_NOTES} {task}", {"notes": notes}, reply_format)
                return self.session.ask_for_json(*request, schema, read)
            except PromptTooLong as error:
                part_size = min(part_size, len(trial.text)) // 2
                if part_size < MIN_PART_SIZE:
                    raise TooLongToRead("provider", f"the model's context is too small: {error}") from None

    def _condense(self, trial: TrialText, task: str, part_size: int) -> str:
        """Return notes on every part of a trial. If those are too long in turn, return notes on the notes."""
        self.trials_read_in_parts.add(trial.trial_id)
        text = trial.text
        while len(text) > part_size:
            parts = list(_split(text, part_size))
            notes = []
            for number, part in enumerate(parts, 1):
                notes_task = _NOTES_TASK.format(role=_ROLE, number=number, count=len(parts), task=task)
                notes.append(f"Part {number}: {self._take_notes(trial, notes_task, part)}")
            condensed = "\n\n".join(notes)
            if len(condensed) > max(part_size, len(text) // 2):
                raise TooLongToRead("provider", "the model's notes on a long transcript were too long to read")
            text = condensed
        return text

    def _take_notes(self, trial: TrialText, task: str, part: str) -> str:
        def read(reply: Json) -> str:
            quotes = [f"Quote: {quote}" for quote in reply["quotes"] if trial.contains(quote)]
            return "\n".join([reply["notes"], *quotes])

        request = build_material_prompt(task, {"part": part}, _NOTES_REPLY)
        schema = object_schema(notes=text_schema(), quotes=list_schema(text_schema()))
        return self.session.ask_for_json(*request, schema, read)


def _split(text: str, size: int) -> Iterator[str]:
    for start in range(0, len(text) - _OVERLAP, size - _OVERLAP):
        yield text[start : start + size]

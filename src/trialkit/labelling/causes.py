"""Has a model propose a few causes for a run's failures, and assign each failure to one."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, zip_longest
from random import Random

from trialkit.analysis.failure_groups import group_by_similarity
from trialkit.analysis.queries import FoundTrial
from trialkit.labelling.batch import UNLABELLED, group_choices, label_trials
from trialkit.labelling.reader import TooLongToRead, TrialReader
from trialkit.labelling.trial_text import TrialText
from trialkit.models.material import build_material_prompt, list_schema, object_schema, text_schema
from trialkit.records.failure_groups import Group
from trialkit.runs.model_session import ModelSession, ProgressCallback, UnusableReply, with_progress
from trialkit.values.json_data import Json
from trialkit.values.text import truncate

OTHER = "other"
SAMPLE_SIZE = 30
MAX_CAUSES = 8

_DESCRIBE_TASK = "This trial did not pass. Find the first thing that went wrong in it."
_DESCRIBE_REPLY = '"problem", one sentence that says what went wrong, without the particulars of this case'
_PROPOSE_TASK = (
    "You are given what went wrong in each of several failed trials of an AI system. Propose a few distinct causes, "
    f"at most {MAX_CAUSES}, that cover most of them. Each should be specific enough to suggest a fix."
)
_PROPOSE_REPLY = '"causes", a list of objects, each with a "name" of a few words and a one-sentence "description"'
_ASSIGN_TASK = 'This trial did not pass. Choose the main cause, or "other" if none of these fits:\n\n{causes}'


def group_by_cause(reader: TrialReader, failures: Sequence[FoundTrial], progress: ProgressCallback) -> list[Group]:
    """Return a group for each cause. Raises Halted or OutsideError if no causes could be proposed."""
    sample = _draw_varied_sample(failures)
    texts = (TrialText(found, with_reasons=True) for found in sample)
    described = reader.session.map(partial(_describe_problem, reader), texts)
    problems = [problem for problem in with_progress(described, "Reading failures", len(sample), progress) if problem]
    if not problems:
        raise UnusableReply("provider", "the model could not describe any of the failures")
    causes = _propose_causes(reader.session, problems)

    task = _ASSIGN_TASK.format(causes="\n".join(f"- {name}: {description}" for name, description in causes.items()))
    choices = label_trials(reader, failures, task, [*causes, OTHER], with_reasons=True)
    return group_choices(with_progress(choices, "Assigning causes", len(failures), progress), causes)


def _draw_varied_sample(failures: Sequence[FoundTrial]) -> list[FoundTrial]:
    """Draw from each group of similar reasons in turn, so that a common failure cannot crowd out a rare one."""
    by_id = {found.summary.id: found for found in failures}
    random = Random(0)
    shuffled_groups = [random.sample(group.trials, group.count) for group in group_by_similarity(failures)]
    in_turn = filter(None, chain.from_iterable(zip_longest(*shuffled_groups)))
    return [by_id[trial_id] for trial_id in islice(in_turn, SAMPLE_SIZE)]


def _describe_problem(reader: TrialReader, trial: TrialText) -> str:
    """Return what went wrong in a trial, or "" if the model could not say. The trial is still assigned later."""
    schema = object_schema(problem=text_schema())
    with suppress(UnusableReply, TooLongToRead):
        return reader.ask(trial, _DESCRIBE_TASK, _DESCRIBE_REPLY, schema, lambda reply: truncate(reply["problem"], 400))
    return ""


def _propose_causes(session: ModelSession, problems: list[str]) -> dict[str, str]:
    """Return the description of each cause, by its name."""
    material = {"problems": "\n".join(f"- {problem}" for problem in problems)}
    request = build_material_prompt(_PROPOSE_TASK, material, _PROPOSE_REPLY)
    schema = object_schema(causes=list_schema(object_schema(name=text_schema(), description=text_schema())))
    return session.ask_for_json(*request, schema, _read_causes)


def _read_causes(reply: Json) -> dict[str, str]:
    causes = {}
    taken_names = {"", OTHER, UNLABELLED}
    for cause in reply["causes"]:
        name = truncate(cause["name"], 80)
        if name.casefold() not in taken_names:
            taken_names.add(name.casefold())
            causes[name] = truncate(cause["description"], 300)
    if not causes:
        raise ValueError("it names no cause")
    return dict(islice(causes.items(), MAX_CAUSES))

"""Asks a yes-or-no question of each trial, and stores the answers as an optional score."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from trialkit.analysis.queries import FoundTrial
from trialkit.errors import UsageError
from trialkit.labelling.batch import UNLABELLED, group_choices, label_trials
from trialkit.labelling.reader import Choice, TrialReader
from trialkit.records.failure_groups import Analysis, Group
from trialkit.records.failures import Failure
from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.runs.model_session import ProgressCallback, with_progress
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

_MAX_DERIVED_NAME_LENGTH = 60
_TASK = "Answer this question about it, with yes or no: {question}"


class Question(Record):
    """A question, and the name of the score that holds its answers."""

    text: str
    score: str


def parse_question(text: str, name: str | None) -> Question:
    """Without a `name`, the score is named after the question, so that asking it of two runs gives one measure."""
    text = " ".join(text.split())
    words = re.findall(r"\w+", text.lower())
    if not words:
        raise UsageError('--ask needs a question, as in --ask "Did the agent look for the tests?"')
    if name is None:
        name = "_".join(words)
        if len(name) > _MAX_DERIVED_NAME_LENGTH:  # Two long questions may start alike.
            name = f"{name[: _MAX_DERIVED_NAME_LENGTH - 7]}_{digest(words)[:6]}"
    elif not re.fullmatch(r"[\w-]+", name):
        raise UsageError(f'--name "{name}": a score\'s name has only letters, digits, "_" and "-"')
    return Question(text, name)


def check_score_is_free(question: Question, run: Run, summary: RunSummary, analyses: Sequence[Analysis]) -> None:
    """Raise UsageError if the answers would be mixed with another measure's values."""
    for analysis in analyses:
        if analysis.score == question.score:
            if analysis.question.casefold() == question.text.casefold():
                return
            raise UsageError(
                f'run {run.id} already has the score "{question.score}", for the question "{analysis.question}". '
                "Choose another with --name."
            )

    taken = {"pass_rate"}
    for info in run.evals:
        taken.update(scorer.name for scorer in info.scorers)
    for result in summary.results:
        taken.update(result.scores, result.metrics, result.aggregates)
    if question.score in taken:
        raise UsageError(f'run {run.id} already has a measure "{question.score}". Choose another with --name.')


def answer_question(
    reader: TrialReader, trials: Sequence[FoundTrial], question: Question, progress: ProgressCallback
) -> list[Group]:
    """Store each answer as it arrives, and return the trials by answer. The caller must hold the run's lock."""
    task = _TASK.format(question=question.text)
    answers = label_trials(reader, trials, task, ["yes", "no"], with_reasons=False)
    stored = []
    for found, answer in zip(trials, with_progress(answers, "Asking", len(trials), progress), strict=True):
        _store_answer(found, _to_grade(question, answer))
        stored.append(answer)
    return group_choices(stored, descriptions={})


def _to_grade(question: Question, answer: Choice) -> Grade:
    grade = Grade(question.score, required=False, scorer=digest(question.text.casefold()), source="judge")
    label = answer.label
    if answer.name == UNLABELLED:
        return replace(grade, error=Failure("scorer", "NoAnswer", label.reason))
    is_yes = answer.name == "yes"
    return replace(grade, value=float(is_yes), passed=is_yes, reason=f'{label.reason} Evidence: "{label.quote}"')


def _store_answer(found: FoundTrial, grade: Grade) -> None:
    """Replace the model's earlier answer, if any. Manual grades are kept, and so is an answer that this one lacks."""
    # `found.result()` may leave grades out, under a filter on a grading axis.
    result = found.store.trials.get(found.summary.id)
    assert result is not None
    kept = []
    for other in result.grades:
        if other.name != grade.name or other.source == "manual":
            kept.append(other)
        elif grade.value is None and other.value is not None:
            return
    found.store.trials.commit(found.run.id, [(found.key, replace(result, grades=(*kept, grade)))])

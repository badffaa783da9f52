"""`trialkit analyze`: group a run's failures, with or without a model, or ask a question of each of its trials."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.comparison import update_stored_comparison
from trialkit.analysis.failure_groups import SelectedTrials, group_by_similarity, select_development_trials
from trialkit.analysis.queries import TrialFilter
from trialkit.analysis.saved_analyses import load_analyses, save_analysis
from trialkit.analysis.summary import load_summary, summarise
from trialkit.api.run_result import check_filter_names, check_score_names
from trialkit.api.stored import ensure_in_project_store, open_run
from trialkit.errors import UsageError
from trialkit.labelling.batch import UNLABELLED
from trialkit.labelling.causes import group_by_cause
from trialkit.labelling.questions import Question, answer_question, check_score_is_free
from trialkit.labelling.reader import TrialReader
from trialkit.project.config import find_config
from trialkit.records.failure_groups import Analysis, Group
from trialkit.records.runs import Run
from trialkit.records.trials import TrialStatus
from trialkit.runs.model_session import ProgressCallback, open_model_session
from trialkit.runs.project import collect_secrets, open_project
from trialkit.store.database import Store
from trialkit.values.text import pluralize

_FAILURES: list[TrialStatus] = ["failed", "errored"]
_FINISHED: list[TrialStatus] = ["passed", "failed", "errored", "unscored"]


class AnalysisRequest(NamedTuple):
    """Which trials to analyse."""

    run: str
    trial_filter: TrialFilter
    config: str | None


class ModelOptions(NamedTuple):
    """How to call the model."""

    name: str
    part_size: int
    flags: dict[str, Any]
    """The settings that were given as flags."""
    progress: ProgressCallback


class _ModelContext(NamedTuple):
    """A run in the project's store, and a reader for its trials."""

    store: Store
    run: Run
    reader: TrialReader


def group_failures(request: AnalysisRequest) -> Analysis:
    """Group the failures by the similarity of their reasons. Nothing is stored."""
    with open_run(request.run, request.config) as (store, run):
        failures = _select(store, run, request.trial_filter, _FAILURES)
        groups = group_by_similarity(failures.trials)
        warnings = _warn_of_unfinished_trials(store, run)
        return Analysis(run.id, "similarity", len(failures.trials), groups, failures.held_out, warnings=warnings)


def find_causes(request: AnalysisRequest, model: ModelOptions) -> Analysis:
    """Have a model group the failures by cause, and store the groups with the run."""
    with _open_with_model(request, model) as context:
        failures = _select(context.store, context.run, request.trial_filter, _FAILURES)
        groups = group_by_cause(context.reader, failures.trials, model.progress) if failures.trials else []
        analysis = _describe_labels(context, model, failures, groups)
        _save_if_labelled(context.store, analysis)
        return analysis


def ask_question(request: AnalysisRequest, model: ModelOptions, question: Question) -> Analysis:
    """Have a model answer a question about each trial, and store the answers as an optional score."""
    with _open_with_model(request, model) as context, ExitStack() as stack:
        store, run, reader = context
        earlier = load_analyses(store, run.id)
        check_score_is_free(question, run, load_summary(store, run), earlier)
        selected = _select(store, run, request.trial_filter, _FINISHED)
        if not selected.trials:
            raise UsageError(f"run {run.id} has no finished trial to ask about. `trialkit trials` lists its trials.")

        if run.base_of:
            stack.enter_context(store.runs.claim(run.base_of))
        stack.callback(_update_summaries, store, run)  # Even after Ctrl+C, since some answers may have been stored.
        if not any(analysis.score == question.score for analysis in earlier):
            # The question is recorded first, so that an interrupted command can be run again under the same name.
            save_analysis(store, Analysis(run.id, "question", 0, [], question=question.text, score=question.score))

        groups = answer_question(reader, selected.trials, question, model.progress)
        labelled = _describe_labels(context, model, selected, groups)
        analysis = replace(labelled, method="question", question=question.text, score=question.score)
        _save_if_labelled(store, analysis)
        return analysis


@contextmanager
def _open_with_model(request: AnalysisRequest, model: ModelOptions) -> Iterator[_ModelContext]:
    """Lock the run, and open a model session under the settings of the run's project."""
    reference = ensure_in_project_store(request.run, request.config)
    config = find_config(request.config)
    with Store(config.store) as store:
        run = store.runs.get(reference)
    is_known_project = run.project in config.projects or (config.root / run.project).is_dir()

    with (
        open_project(config, run.project if is_known_project else "", model.flags) as project,
        open_model_session(project, model.name) as session,
        Store(config.store, secrets=collect_secrets(project)) as store,
        store.runs.claim(run.id),
    ):
        yield _ModelContext(store, run, TrialReader(session, model.part_size))


def _select(store: Store, run: Run, trial_filter: TrialFilter, statuses: list[TrialStatus]) -> SelectedTrials:
    check_filter_names(trial_filter, run)
    check_score_names(trial_filter, load_summary(store, run))
    for status in trial_filter.status:
        if status not in statuses:
            raise UsageError(f"--status {status}: this analysis reads only trials that are {' or '.join(statuses)}")
    return select_development_trials(store, run, replace(trial_filter, status=trial_filter.status or statuses))


def _describe_labels(
    context: _ModelContext, model: ModelOptions, selected: SelectedTrials, groups: list[Group]
) -> Analysis:
    store, run, reader = context
    warnings = _warn_of_unfinished_trials(store, run)
    if reader.trials_read_in_parts:
        transcripts = pluralize(len(reader.trials_read_in_parts), "long transcript")
        warnings.append(f"the model read {transcripts} in parts, and decided from its notes on every part")
    analysis = Analysis(
        run=run.id,
        method="model",
        total=len(selected.trials),
        groups=groups,
        held_out=selected.held_out,
        unlabelled=sum(group.count for group in groups if group.name == UNLABELLED),
        model=model.name,
        spend=reader.session.spend,
        warnings=warnings,
    )
    return store.secrets.masked(analysis)


def _save_if_labelled(store: Store, analysis: Analysis) -> None:
    """An analysis that has no labels, as after an outage, must not replace an earlier one."""
    if analysis.unlabelled < analysis.total:
        save_analysis(store, analysis)


def _warn_of_unfinished_trials(store: Store, run: Run) -> list[str]:
    unfinished = load_summary(store, run).count("cancelled")
    if not unfinished:
        return []
    return [f"the run has {pluralize(unfinished, 'unfinished trial')}, which this analysis leaves out"]


def _update_summaries(store: Store, run: Run) -> None:
    """Save the run's summary again and, if it is one side of a `--base` run, the comparison that the head holds."""
    runs = [run]
    if run.base_of:
        runs.append(store.runs.get(run.base_of))
    for each in runs:
        update_stored_comparison(store, each)
        store.runs.save(each, store.secrets.masked(summarise(store, each)))

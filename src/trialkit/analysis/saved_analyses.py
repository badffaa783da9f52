"""Keeps a run's model-made analyses, so that the dashboard can show them."""

from trialkit.records.failure_groups import ANALYSES, Analysis
from trialkit.store.database import Store


def load_analyses(store: Store, run_id: str) -> list[Analysis]:
    return store.runs.get_derived(run_id, ANALYSES, list[Analysis]) or []


def save_analysis(store: Store, analysis: Analysis) -> None:
    """A run keeps its latest analysis of causes, and the latest for each question's score."""
    others = [other for other in load_analyses(store, analysis.run) if other.score != analysis.score]
    store.runs.save_derived(analysis.run, ANALYSES, [*others, analysis])

"""What the catalog pages learn from trials' spans: workspace files, and the rubrics and models of judges."""

from collections.abc import Iterator
from typing import NamedTuple

from trialkit.pages.site import Site
from trialkit.records.runs import Run
from trialkit.records.spans import Span
from trialkit.store.trial_queries import query_summaries
from trialkit.store.trials import TrialKey
from trialkit.tracing.queries import Spans

SAMPLED_TRIALS = 10
"""How many of an eval's trials of each status are read to describe its judges."""


class WorkspaceFiles(NamedTuple):
    """The files that a case's sandbox started with."""

    paths: list[str]
    unlisted: int
    """How many more there were."""


class JudgeFacts(NamedTuple):
    """The distinct models and rubrics that one scorer used. A rubric may differ from case to case."""

    models: list[str]
    rubrics: list[str]


def read_workspace_files(site: Site, run: Run, eval_index: int, position: int) -> WorkspaceFiles | None:
    """Return the files of a case's first trial, or None if it had none."""
    result = site.store.trials.get_at(run.id, TrialKey(eval_index, 0, position), 0)
    if result is None:
        return None
    for span in result.trial.spans:
        if span.name == "sandbox" and "file_count" in span.attributes:
            paths = span.attributes["paths"]
            return WorkspaceFiles(paths, span.attributes["file_count"] - len(paths))
    return None


def read_judge_facts(site: Site, run: Run, eval_index: int) -> dict[str, JudgeFacts]:
    """Describe each scorer that called a model in the eval's first trials, by the scorer's name."""
    facts: dict[str, JudgeFacts] = {}
    for scorer_name, span in _iter_spans_of_scorers(site, run, eval_index):
        models, rubrics = facts.setdefault(scorer_name, JudgeFacts([], []))
        if span.call and span.call.model not in models:
            models.append(span.call.model)
        rubric = span.attributes.get("rubric") if span.kind == "judge" else None
        if rubric and rubric not in rubrics:
            rubrics.append(rubric)
    return facts


def _iter_spans_of_scorers(site: Site, run: Run, eval_index: int) -> Iterator[tuple[str, Span]]:
    for status in ("passed", "failed", "errored", "unscored"):
        for _, summary in query_summaries(site.store.db, run, status=status, eval=eval_index, limit=SAMPLED_TRIALS):
            result = site.store.trials.get(summary.id)
            spans = Spans(result.trial.spans if result else ())
            for scorer_span in spans.where(kind="scorer"):
                scorer_name, _, _ = scorer_span.name.partition("[")
                for span in spans.descendants(scorer_span):
                    yield scorer_name, span

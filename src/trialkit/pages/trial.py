"""The page for one trial: its case, output, scores, conversation, trace, files and related trials."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.review_queue import Criterion, list_criteria
from trialkit.pages.call_charts import build_call_charts
from trialkit.pages.ctrf import read_ctrf_reports
from trialkit.pages.heatmap import fill_missing_repeats
from trialkit.pages.media import is_media
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site
from trialkit.pages.timeline import build_timeline
from trialkit.pages.trial_selection import TrialSelection, find_neighbours
from trialkit.records.outputs import Attachment
from trialkit.records.runs import Run
from trialkit.records.span_transcripts import build_transcript
from trialkit.records.spans import Span
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, Trial, trial_id
from trialkit.store.added_scores import with_added_scores
from trialkit.store.trial_queries import query_summaries
from trialkit.values.text import truncate_middle

FIRST_ITEMS = 100
"""How many spans of each trace, messages, checks and files the page shows until the reader asks for all."""

_FIRST_LOGS = 2000
_MAX_PREVIEW_CHARACTERS = 100_000
_MAX_PREVIEWED_FILE_BYTES = 2_000_000
_MAX_VARIANTS = 24
_MAX_REPEATS = 50
_MAX_EARLIER_RUNS = 8
_MAX_EARLIER_REPEATS = 10


class _AttachedFile(NamedTuple):
    """An attachment, as the page shows it."""

    name: str
    attachment: Attachment
    href: str | None
    """None if an export left the file out."""
    text: str | None
    """A preview, if the file is text and is not too large."""


def build_trial_page(site: Site, query: Query, id_prefix: str) -> Page:
    """Show the start of each long part of a trial. The query is that of the list that the reader came from."""
    return _build_page(site, query, id_prefix, whole=False)


def build_whole_trial_page(site: Site, query: Query, id_prefix: str) -> Page:
    """Show every span, message, check, file and line of logs."""
    return _build_page(site, query, id_prefix, whole=True)


def _build_page(site: Site, query: Query, id_prefix: str, whole: bool) -> Page:
    found = site.get_trial(id_prefix)
    selection = TrialSelection.from_query(query, found.run)
    context = build_trial_context(site, found, whole)
    trial: Trial = context["trial"]
    limit = None if whole else FIRST_ITEMS

    app_spans, scorer_spans = _split_off_scorer_spans(trial.spans)
    last_attempt = _select_last_attempt(trial, app_spans)
    traces = {"Commands": [span for span in last_attempt if span.kind == "command"], "Trace": app_spans}
    traces |= {f"Trace of the scorer {name}": spans for name, spans in scorer_spans.items()}
    model_calls = [span.call for span in last_attempt if span.call and span.call.usage.calls]

    def whole_url(part: str) -> str | None:
        return site.url(f"/trials/{trial.id}/all", part=part, **selection._asdict())

    context |= {
        "limit": limit,
        "first_items": FIRST_ITEMS,
        "whole_url": whole_url,
        "timelines": {title: build_timeline(spans, limit) for title, spans in traces.items()},
        "test_reports": read_ctrf_reports(site, trial),
        "call_charts": build_call_charts(model_calls),
        "logs": trial.logs if whole else trial.logs[:_FIRST_LOGS],
        "list_query": selection._asdict(),
        "neighbours": find_neighbours(site, found, selection),
        "criteria": _list_criteria(site, found, context["result"]),
        "repeats_by_variant": list(_find_repeats_by_variant(site, found)),
        "repeats_in_earlier_runs": list(_find_repeats_in_earlier_runs(site, found)),
    }
    return Page("trial.html", f"{found.eval} · {found.case_id}", context)


def build_trial_context(site: Site, found: FoundTrial, whole: bool = False) -> dict[str, Any]:
    """Return the template variables that this page and the review queue share."""
    result = found.result()
    trial = result.trial
    app_spans, _ = _split_off_scorer_spans(trial.spans)
    return {
        "found": found,
        "run": found.run,
        "case": found.case(),
        "result": result,
        "trial": trial,
        "transcript": build_transcript(_select_last_attempt(trial, app_spans)),
        "files": _load_files(site, trial, None if whole else FIRST_ITEMS),
    }


def _list_criteria(site: Site, found: FoundTrial, result: GradedTrial) -> list[Criterion]:
    if not site.reviewer:
        return []
    info = with_added_scores(site.store, found.run).evals[found.key.eval]
    return list_criteria(info, result, site.reviewer)


def _select_last_attempt(trial: Trial, spans: Sequence[Span]) -> list[Span]:
    """Return what the app under test did in the attempt that gave the trial's result."""
    return [span for span in spans if span.attempt == trial.attempt and span.purpose == "system"]


def _split_off_scorer_spans(spans: Sequence[Span]) -> tuple[list[Span], dict[str, list[Span]]]:
    """Return the spans outside any scorer, and the spans under each scorer by its name. Parents must come first."""
    app_spans = []
    scorer_spans = defaultdict(list)
    scorer_by_span_id: dict[int | None, str] = {}
    for span in spans:
        if span.kind == "scorer":
            scorer_by_span_id[span.id] = span.name
        elif span.parent in scorer_by_span_id:
            scorer = scorer_by_span_id[span.parent]
            scorer_by_span_id[span.id] = scorer
            scorer_spans[scorer].append(span)
        else:
            app_spans.append(span)
    return app_spans, scorer_spans


def _load_files(site: Site, trial: Trial, limit: int | None) -> dict[str, _AttachedFile]:
    files = {}
    for name, attachment in islice(trial.attachments.items(), limit):
        href = site.links.attachment_url(trial.id, name, attachment)
        files[name] = _AttachedFile(name, attachment, href, _read_preview(site, attachment))
    return files


def _read_preview(site: Site, attachment: Attachment) -> str | None:
    if is_media(attachment) or attachment.size > _MAX_PREVIEWED_FILE_BYTES:
        return None
    content = site.store.blobs.get(attachment.blob)
    if not content or b"\0" in content:  # A NUL byte marks a binary file.
        return None
    return truncate_middle(content.decode(errors="replace"), _MAX_PREVIEW_CHARACTERS)


def _find_repeats_by_variant(site: Site, found: FoundTrial) -> Iterator[tuple[dict[str, Any], list[TrialSummary]]]:
    """Yield each variant with its repeats of this trial's case. The trial's own variant is always included."""
    key = found.key
    info = found.run.evals[key.eval]
    this_case = range(key.position, key.position + 1)
    variant_indexes = set(range(min(len(info.variants), _MAX_VARIANTS)))
    variant_indexes.add(key.variant)
    for variant in sorted(variant_indexes):
        stored = query_summaries(site.store.db, found.run, eval=key.eval, variant=variant, positions=this_case)
        repeats = fill_missing_repeats(info, [summary for _, summary in stored])
        yield info.variants[variant], repeats[:_MAX_REPEATS]


def _find_repeats_in_earlier_runs(site: Site, found: FoundTrial) -> Iterator[tuple[Run, list[TrialSummary]]]:
    """Yield each earlier run that has this trial's case and variant, with its repeats."""
    for run in islice(site.earlier_runs(found.run, found.eval), _MAX_EARLIER_RUNS):
        info = next(info for info in run.evals if info.name == found.eval)
        # A run with a single variant is comparable even if that variant is different.
        variant = info.variants[0] if len(info.variants) == 1 else found.variant
        stored = []
        for repeat in range(min(info.repeats, _MAX_EARLIER_REPEATS)):
            summary = site.store.trials.get_summary(trial_id(run.id, info.name, found.case_id, variant, repeat))
            if summary:
                stored.append(summary)
        if stored:
            yield run, fill_missing_repeats(info, stored)[:_MAX_EARLIER_REPEATS]

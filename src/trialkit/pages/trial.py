"""One trial, in full."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.queries import Found
from trialkit.core.outputs import Attachment
from trialkit.core.span_transcripts import transcript_of
from trialkit.core.spans import Span
from trialkit.core.text import clip_middle
from trialkit.core.trials import Trial, trial_id
from trialkit.pages.listing import as_planned
from trialkit.pages.site import Page, Query, Site, is_media
from trialkit.store.browsing import stored_briefs

MOST_SPANS, MOST_FILES, MOST_PREVIEWED = 500, 200, 100_000
_EARLIER_RUNS, _MOST_VARIANTS = 8, 24


class Bar(NamedTuple):
    """A span's row in a waterfall. `left` and `width` are percentages of the whole."""

    span: Span
    depth: int
    left: float
    width: float


class File(NamedTuple):
    name: str
    attachment: Attachment
    href: str | None
    text: str | None


def trial(site: Site, query: Query, id: str) -> Page:
    found = site.trial(id)
    context = contents(site, found) | {"siblings": list(_siblings(site, found)), "earlier": list(_earlier(site, found))}
    return Page("trial.html", f"{found.eval} · {found.case_id}", context)


def contents(site: Site, found: Found) -> dict[str, Any]:
    """What both this page and the review queue show."""
    result = found.result()
    own, scorers = _apart(result.trial.spans)
    last_try = [span for span in own if span.attempt == result.trial.attempt and span.purpose == "system"]
    return {
        "found": found,
        "run": found.run,
        "case": found.case(),
        "result": result,
        "trial": result.trial,
        "transcript": transcript_of(last_try),
        "waterfall": waterfall(own),
        "spans": len(own),
        "traces": {name: waterfall(spans) for name, spans in scorers.items()},
        "commands": waterfall([span for span in last_try if span.kind == "command"]),
        "steps": [span.call for span in last_try if span.call and span.call.usage.calls][:MOST_SPANS],
        "files": {file.name: file for file in islice(_files(site, result.trial), MOST_FILES)},
    }


def _apart(spans: Sequence[Span]) -> tuple[list[Span], dict[str, list[Span]]]:
    """The trial's own spans, and those under each scorer."""
    own, scorers, owner = [], defaultdict(list), dict[int | None, str]()
    for span in spans:
        if span.kind == "scorer":
            owner[span.id] = span.name
        elif span.parent in owner:
            owner[span.id] = owner[span.parent]
            scorers[owner[span.id]].append(span)
        else:
            own.append(span)
    return own, scorers


def waterfall(spans: Sequence[Span]) -> list[Bar]:
    if not spans:
        return []
    start = min(span.start for span in spans)
    whole = max(span.start + (span.duration or 0) for span in spans) - start or 1e-9
    ids, children = {span.id for span in spans}, defaultdict(list)
    for span in spans:
        children[span.parent if span.parent in ids else None].append(span)
    bars, pending = list[Bar](), [(span, 0) for span in reversed(children[None])]
    while pending and len(bars) < MOST_SPANS:
        span, depth = pending.pop()
        left = 100 * (span.start - start) / whole
        bars.append(Bar(span, depth, left, 100 - left if span.duration is None else 100 * span.duration / whole))
        pending += [(child, depth + 1) for child in reversed(children[span.id])]
    return bars


def _files(site: Site, trial: Trial) -> Iterator[File]:
    for name, attachment in trial.attachments.items():
        unread = is_media(attachment) or attachment.size > 20 * MOST_PREVIEWED
        content = None if unread else site.store.blobs.get(attachment.blob)
        text = (
            clip_middle(content.decode(errors="replace"), MOST_PREVIEWED) if content and b"\0" not in content else None
        )
        yield File(name, attachment, site.links.file(trial.id, name, attachment), text)


def _siblings(site: Site, found: Found) -> Iterator[tuple[dict[str, Any], list[Any]]]:
    """This case's repeats, in this variant and the others."""
    eval, own, position = found.place
    variants = found.run.evals[eval].variants
    for at in sorted({own, *range(min(len(variants), _MOST_VARIANTS))}):
        stored = stored_briefs(site.store.db, found.run, eval=eval, variant=at, positions=range(position, position + 1))
        yield variants[at], as_planned(found.run.evals[eval], [brief for _, brief in stored])[:50]


def _earlier(site: Site, found: Found) -> Iterator[tuple[Any, list[Any]]]:
    for run in islice(site.earlier(found.run, found.eval), _EARLIER_RUNS):
        info = next(info for info in run.evals if info.name == found.eval)
        variant = info.variants[0] if len(info.variants) == 1 else found.variant
        ids = (trial_id(run.id, info.name, found.case_id, variant, repeat) for repeat in range(min(info.repeats, 10)))
        if briefs := [brief for id in ids if (brief := site.store.trials.brief(id))]:
            yield run, as_planned(info, briefs)[:10]

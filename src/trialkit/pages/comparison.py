"""A comparison of two runs, or of one run's variants."""

import re
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz.distance import Indel

from trialkit.analysis.comparison import compare_runs
from trialkit.analysis.ranking import compare_variants
from trialkit.core.comparisons import Comparison, Detail, Difference, GateOptions
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.formats import report
from trialkit.pages.site import Page, Query, Site

_DETAIL = Detail(limit=100)
_MOST_WORDS = 5000
MOST_COMPARED = 250_000
"""Trials on both sides. A comparison holds them all in memory."""


class Diff(NamedTuple):
    """Each side's text in pieces, with whether the other side lacks the piece."""

    base: list[tuple[str, bool]]
    head: list[tuple[str, bool]]


def comparison(site: Site, query: Query) -> Page:
    head, by = site.run(query.get("head", "last")), query.get("by")
    stored = None if "base" in query or by is not None else site.summary(head).comparison
    base = site.run(query["base"]) if "base" in query else None
    made = _compared(site, base, head, by) if stored is None else stored
    drawn = {each.title for each in made.comparisons}
    rankings = Counter(ranking.eval for ranking in made.rankings if made.ranked)
    context = {
        "made": made,
        "run": head,
        "headline": report.headline(made),
        "pairs": [] if made.ranked else [(t, list(each)) for t, each in groupby(made.comparisons, lambda d: d.title)],
        "sections": [
            (s, *s.filled())
            for s in report.sections(replace(made, changed_cases=[]))
            if made.ranked or s.title not in drawn
        ],
        "notes": {section.title: section.lines for section in report.sections(made) if section.title in drawn},
        "changed": [(case, diff(case.base.output or "", case.head.output or "")) for case in made.changed_cases],
        "reach": _reach,
        "by": by,
        "warnings": [] if stored is None else head.warnings,
        "entrants": {r.eval: r.entrants for r in made.rankings if r.kind != "metric" and rankings[r.eval] == 1},
        "axes": list(dict.fromkeys(axis for info in head.evals for axis in info.variants[0])) if "by" in query else [],
    }
    return Page("comparison.html", "Comparison", context)


def _compared(site: Site, base: Run | None, head: Run, by: str | None) -> Comparison:
    store, axis = site.store, None if by == "*" else by or None
    if (trials := head.trials + (base.trials if base else 0)) > MOST_COMPARED:
        words = f"{base.id} {head.id}" if base else f"{head.id} --by {axis or 'AXIS'}"
        raise UsageError(
            f"a page compares up to {MOST_COMPARED:,} trials, and these are {trials:,}. Use `trialkit compare {words}`."
        )
    if base:
        return site.kept(
            "comparison", lambda: compare_runs((store, base), (store, head), GateOptions(), detail=_DETAIL), base, head
        )
    return site.kept(("by", axis), lambda: compare_variants((store, head), axis, GateOptions(), _DETAIL, False), head)


def _reach(each: Difference, among: list[Difference]) -> float:
    """Half the width of a difference's scale. Rates and scores share one."""
    peers = [each] if each.kind == "metric" else [other for other in among if other.kind != "metric"]
    return 1.1 * max(abs(end or 0) for peer in peers for end in (peer.low, peer.high, peer.diff)) or 1


def diff(base: str, head: str) -> Diff:
    old, new = (re.findall(r"\w+|\s+|\W", text) for text in (base, head))
    # Marks on two long texts that have little in common only make them harder to read.
    unrelated = (
        len(old) > 30 and Indel.normalized_similarity(base.split()[:_MOST_WORDS], head.split()[:_MOST_WORDS]) < 0.4
    )
    if unrelated or max(len(old), len(new)) > _MOST_WORDS:
        return Diff([(base, False)], [(head, False)])
    made = Diff([], [])
    for step in Indel.opcodes(old, new):
        made.base.append(("".join(old[step.src_start : step.src_end]), step.tag != "equal"))
        made.head.append(("".join(new[step.dest_start : step.dest_end]), step.tag != "equal"))
    return made

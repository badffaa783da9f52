"""What two sides do not share, apart from their results: cases, measures, code and settings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from trialkit.analysis.baseline_evidence import BaselineEvidence
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.side_arrays import CRASHED, Side
from trialkit.errors import quote_names
from trialkit.records.cases import format_variant
from trialkit.records.runs import EvalInfo, GitState, Run
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize, truncate

_NAMED = 5
_NO_EFFECT = {"given", "labels", "temporary", "reporters", "repeat_view", "repeats", "outputs", "pdb"}


def lost_sides(gone: Sequence[Side], grounds: BaselineEvidence, compared: Collection[str]) -> Iterator[str]:
    for name, ids in grounds.lost.items():
        if name not in compared:
            yield f"{name}: only base has it, with {pluralize(len(ids), 'case')}"
    yield from (f"{each.eval} ({format_variant(each.variant)}): only base has it" for each in grounds.unrun)
    yield from (f"{name}: no longer scored on {quote_names(scorers)}" for name, scorers in grounds.unscored.items())
    for side in gone:
        variant = f" ({format_variant(side.variant)})" if side.variant else ""
        yield f"{side.info.name}{variant}: only base has it, with {pluralize(side.info.cases, 'case')}"


def lost_cases(pair: Pair, ranked: bool = False) -> Iterator[str]:
    if ranked:
        yield from _uneven(pair)
        return
    if pair.removed:
        yield f"{pair.title}: {pluralize(len(pair.removed), 'case')} removed: {quote_names(pair.removed, _NAMED)}"
    if skipped := [pair.case_id(index) for index in pair.newly_skipped]:
        yield f"{pair.title}: {pluralize(len(skipped), 'case')} newly skipped: {quote_names(skipped, _NAMED)}"
    if dropped := [name for name in pair.base.tally.scores if name not in pair.head.measures]:
        yield f"{pair.title}: no longer scored on {quote_names(dropped)}"


def _uneven(pair: Pair) -> Iterator[str]:
    if pair.removed or pair.new or pair.base.tally.counts["skipped"] != pair.head.tally.counts["skipped"]:
        yield f"{pair.eval}: not all ran the same cases. Ranks rest on the cases that each two share, and means do not"


def left_out(pair: Pair) -> Iterator[str]:
    if pair.changed:
        edited = f"{pluralize(len(pair.changed), 'case')} edited between the runs, and left out"
        yield f"{pair.eval}: {edited}: {quote_names(pair.changed, _NAMED)}"
    if (crashes := int(pair.base.ended(CRASHED).sum())) and not pair.base.never_started:
        raised = f"{pair.base.label or 'base'} raised in {pluralize(crashes, 'trial')}"
        yield f"{pair.eval}: {raised}. Each counts as a fail, so check that the cause is in its code."
    if added := [name for name in pair.head.measures if name not in pair.measures]:
        yield f"{pair.eval}: {pair.base.label or 'base'} has no {quote_names(added)} to compare with"


def differed(base: Run, head: Run, pairs: Sequence[Pair], in_git: Sequence[str]) -> Iterator[str]:
    if base.imported or head.imported:
        yield from _changes("", *({"source": run.imported or "trialkit"} for run in (base, head)))
        return
    yield from _changes("", {"git": _git(base.git)}, {"git": _git(head.git)})
    edited = [run.git.changes if run.git else {} for run in (base, head)]
    files = [*in_git, *_unequal(*edited)] + [
        name for name in _unequal(base.sources, head.sources) if name in base.sources and name in head.sources
    ]
    if files:
        yield f"files: {quote_names(dict.fromkeys(files))}"
    for pair in pairs:
        yield from _in_eval(pair.base.info, pair.head.info)
        yield from _changes(f"{pair.eval}: axis ", pair.base.variant, pair.head.variant)
    settings = [{name: value for name, value in run.settings.items() if name not in _NO_EFFECT} for run in (base, head)]
    yield from _changes("setting ", *settings, absent="the default")
    yield from _changes("label ", base.labels, head.labels)
    yield from _changes("", *({"project": run.project, "trialkit": run.version} for run in (base, head)))


def _git(git: GitState | None) -> str:
    if not git or not git.commit:
        return "none"
    return git.commit[:8] + f" on {git.branch}" * bool(git.branch) + " with uncommitted changes" * git.dirty


def _in_eval(base: EvalInfo, head: EvalInfo) -> Iterator[str]:
    if base.digest != head.digest:
        yield f"{head.name}: the function changed"
    before, after = ({s.name: (s.digest, s.required, s.pass_at) for s in info.scorers} for info in (base, head))
    for name in _unequal(before, after):
        how = "was added" if name not in before else "changed" if name in after else "was removed"
        yield f'{head.name}: scorer "{name}" {how}'
    for label in _unequal(base.values, head.values):
        if label in base.values and label in head.values:
            yield f"{head.name}: the value of {label} changed"
    fields = ("repeats", "sandbox", "timeout", "cluster", "grading")
    yield from _changes(f"{head.name}: ", *({field: getattr(info, field) for field in fields} for info in (base, head)))
    yield from _changes(f"{head.name}: ", base.conditions, head.conditions, absent="the default")


def _unequal(base: Mapping[str, Any], head: Mapping[str, Any]) -> list[str]:
    return [key for key in {**base, **head} if key not in base or key not in head or base[key] != head[key]]


def _changes(prefix: str, *sides: Mapping[str, Any], absent: str = "none") -> Iterator[str]:
    for key in _unequal(*sides):
        before, after = (to_text(side.get(key, absent)) or absent for side in sides)
        shown = f": {before} → {after}"
        yield prefix + key + (shown if truncate(shown, 160) == shown.strip() else " changed")

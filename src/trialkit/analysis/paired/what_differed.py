"""Describes what two sides do not share, apart from their results: cases, measures, code and settings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from trialkit.analysis.baseline_evidence import BaselineEvidence
from trialkit.analysis.paired.computed_files import describe_computed_file_changes
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.sides import Side
from trialkit.errors import quote_names
from trialkit.records.cases import format_variant
from trialkit.records.runs import EvalInfo, GitState, Run
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize, truncate
from trialkit.views.run_summary import format_result_title

_MAX_NAMED_CASES = 5
_MAX_CHANGE_CHARACTERS = 160
# These settings do not affect results, or are reported in another way.
_IGNORED_SETTINGS = {"given", "labels", "temporary", "reporters", "repeat_view", "repeats", "outputs", "pdb"}
_EVAL_OPTIONS = ("version", "repeats", "sandbox", "timeout", "cluster", "holdout", "grading")


def describe_lost_evals(
    only_at_base: Sequence[Side], evidence: BaselineEvidence, evals_at_base: Collection[str]
) -> Iterator[str]:
    """Yield the evals, variants and scorers that head has dropped. `evals_at_base` are those that base's run has."""
    for name, case_ids in evidence.lost_cases.items():
        if name not in evals_at_base:
            yield f"{name}: only base has it, with {pluralize(len(case_ids), 'case')}"
    for lost in evidence.lost_variants:
        yield f"{lost.eval} ({format_variant(lost.variant)}): only base has it"
    for name, scorers in evidence.lost_scorers.items():
        yield f"{name}: no longer scored on {quote_names(scorers)}"
    for side in only_at_base:
        yield f"{format_result_title(side.summary)}: only base has it, with {pluralize(side.info.cases, 'case')}"


def describe_lost_cases(pair: Pair) -> Iterator[str]:
    """Yield the cases and scores of a pair that base covers and head does not."""
    skipped_ids = [pair.case_id(index) for index in pair.newly_skipped]
    for case_ids, change in ((pair.removed_ids, "removed"), (skipped_ids, "newly skipped")):
        if case_ids:
            names = quote_names(case_ids, _MAX_NAMED_CASES)
            yield f"{pair.title}: {pluralize(len(case_ids), 'case')} {change}: {names}"
    dropped_scores = [name for name in pair.base.summary.scores if name not in pair.head.measures]
    if dropped_scores:
        yield f"{pair.title}: no longer scored on {quote_names(dropped_scores)}"


def describe_unequal_cases(pair: Pair) -> Iterator[str]:
    """Yield a warning if two ranked sides ran different cases. In a ranking, neither of them is the base."""
    skipped_differently = pair.base.summary.counts["skipped"] != pair.head.summary.counts["skipped"]
    if pair.removed_ids or pair.new_count or skipped_differently:
        yield (
            f"{pair.eval}: not all ran the same cases. Ranks compare each two entrants on the cases that they share, "
            "but each mean covers all of that entrant's cases"
        )


def describe_caveats(pair: Pair) -> Iterator[str]:
    """Yield notes on edited cases, on crashes at base, and on measures that only head has."""
    base_name = pair.base.label or "base"
    if pair.edited_ids:
        cases = pluralize(len(pair.edited_ids), "case")
        names = quote_names(pair.edited_ids, _MAX_NAMED_CASES)
        yield f"{pair.eval}: {cases} edited between the runs, and left out: {names}"
    if pair.base.crash_count and not pair.base.only_crashed:
        yield (
            f"{pair.eval}: {base_name} raised in {pluralize(pair.base.crash_count, 'trial')}. "
            "Each counts as a failure, so check that the cause is in its code."
        )
    new_measures = [name for name in pair.head.measures if name not in pair.measures]
    if new_measures:
        yield f"{pair.eval}: {base_name} has no {quote_names(new_measures)} to compare with"


def describe_run_changes(base: Run, head: Run, pairs: Sequence[Pair], changed_in_git: Sequence[str]) -> Iterator[str]:
    """Yield how the code, evals and settings differ between two runs."""
    if base.imported or head.imported:
        yield from _describe_changes({"source": base.imported or "trialkit"}, {"source": head.imported or "trialkit"})
        return
    yield from _describe_changes({"git": _describe_git(base.git)}, {"git": _describe_git(head.git)})

    base_uncommitted = base.git.changes if base.git else {}
    head_uncommitted = head.git.changes if head.git else {}
    files = [
        *changed_in_git,
        *_find_differing_keys(base_uncommitted, head_uncommitted),
        *_find_changed_values(base.sources, head.sources),
    ]
    if files:
        yield f"files: {quote_names(dict.fromkeys(files))}"

    for pair in pairs:
        yield from _describe_eval_changes(pair.base.info, pair.head.info)
        yield from describe_computed_file_changes(pair)
        yield from _describe_changes(pair.base.variant, pair.head.variant, prefix=f"{pair.eval}: axis ")
    yield from _describe_changes(_get_settings(base), _get_settings(head), prefix="setting ", absent="the default")
    yield from _describe_changes(base.labels, head.labels, prefix="label ")
    yield from _describe_changes({"project": base.project}, {"project": head.project})
    yield from _describe_changes({"trialkit": base.version}, {"trialkit": head.version})


def _get_settings(run: Run) -> dict[str, Any]:
    return {name: value for name, value in run.settings.items() if name not in _IGNORED_SETTINGS}


def _describe_git(git: GitState | None) -> str:
    if not git or not git.commit:
        return "none"
    description = git.commit[:8]
    if git.branch:
        description += f" on {git.branch}"
    if git.dirty:
        description += " with uncommitted changes"
    return description


def _describe_eval_changes(base: EvalInfo, head: EvalInfo) -> Iterator[str]:
    prefix = f"{head.name}: "
    if base.digest != head.digest:
        yield f"{prefix}the function changed"

    base_scorers = _get_scorer_definitions(base)
    head_scorers = _get_scorer_definitions(head)
    for name in _find_differing_keys(base_scorers, head_scorers):
        if name not in base_scorers:
            yield f'{prefix}scorer "{name}" was added'
        elif name not in head_scorers:
            yield f'{prefix}scorer "{name}" was removed'
        else:
            yield f'{prefix}scorer "{name}" changed'

    for label in _find_changed_values(base.values, head.values):
        yield f"{prefix}the value of {label} changed"
    for option in _EVAL_OPTIONS:
        yield from _describe_changes({option: getattr(base, option)}, {option: getattr(head, option)}, prefix)
    yield from _describe_changes(base.conditions, head.conditions, prefix, absent="the default")


def _get_scorer_definitions(info: EvalInfo) -> dict[str, tuple[object, ...]]:
    return {scorer.name: (scorer.digest, scorer.required, scorer.pass_at) for scorer in info.scorers}


def _find_differing_keys(base: Mapping[str, Any], head: Mapping[str, Any]) -> list[str]:
    """Return the keys that were added, removed or changed."""
    return [key for key in {**base, **head} if key not in base or key not in head or base[key] != head[key]]


def _find_changed_values(base: Mapping[str, Any], head: Mapping[str, Any]) -> list[str]:
    """Return the keys that both sides have, with different values."""
    return [key for key in base if key in head and base[key] != head[key]]


def _describe_changes(
    base: Mapping[str, Any], head: Mapping[str, Any], prefix: str = "", absent: str = "none"
) -> Iterator[str]:
    """Yield `key: before → after` for each key that differs. `absent` stands for a missing or empty value."""
    for key in _find_differing_keys(base, head):
        before = to_text(base.get(key, absent)) or absent
        after = to_text(head.get(key, absent)) or absent
        change = f": {before} → {after}"
        fits_on_one_line = truncate(change, _MAX_CHANGE_CHARACTERS) == change.strip()
        yield f"{prefix}{key}{change}" if fits_on_one_line else f"{prefix}{key} changed"

"""Works out which sides a comparison's URL asks for, and compares them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence
from trialkit.analysis.comparison import compare_runs
from trialkit.analysis.paired.change_index import ChangeIndex
from trialkit.analysis.paired.sides import Side, SideCache, locate_side
from trialkit.analysis.ranking import compare_two_variants, compare_variants
from trialkit.errors import UsageError
from trialkit.pages.memo import memoize
from trialkit.pages.query import Query, get_int
from trialkit.pages.run_picker import pick_run
from trialkit.pages.site import Site
from trialkit.records.cases import Variant, format_variant
from trialkit.records.comparisons import Comparison, Difference, DisplayOptions, GateOptions
from trialkit.records.runs import Run
from trialkit.values.jsonable import digest

MAX_COMPARED_TRIALS = 250_000
"""The limit for both sides together. A comparison holds all of their trials in memory."""

NO_CHANGED_CASES = DisplayOptions(limit=0)
"""Pages read changed cases from a `ChangeIndex`, so the comparison need not describe any."""

_ALL_AXES = "*"


class NoBaseError(UsageError):
    """No run is suitable to compare a run with."""


class ComparedSides(NamedTuple):
    """A comparison, and what a page needs in order to list its cases."""

    base: Run | None
    """None if the base of a `--base` run is not in the store."""
    head: Run
    query: dict[str, str]
    """The parameters of the page that shows exactly this comparison."""
    comparison: Comparison
    changes: ChangeIndex | None
    """None if only the changed cases that the comparison itself describes are available."""
    explanation: str = ""
    warnings: tuple[str, ...] = ()


def compare_sides(site: Site, query: Query) -> ComparedSides:
    """Compare the run `head` with the run `base`, or compare its variants along the axis `by`.

    With neither, the base is the one that gave a `--base` run its verdict, or else the one that `choose_base` finds.
    `base_variant` and `head_variant`, such as `0.2` for the first eval's third variant, compare just those two.
    """
    head = pick_run(site, query.get("head", "").strip() or "last")
    if "by" in query:
        return _compare_along_axis(site, head, query["by"])

    base_reference = query.get("base", "").strip()
    if "head_variant" in query:
        base = pick_run(site, base_reference, head) if base_reference else head
        return _compare_two_variants(site, base, head, query.get("base_variant", ""), query["head_variant"])

    saved = site.summary(head).comparison
    if head.base and saved is not None and base_reference in ("", head.base.run):
        return _load_saved_comparison(site, head, saved)
    if base_reference:
        return _compare_two_runs(site, pick_run(site, base_reference, head), head)

    chosen = site.choose_base(head)
    if chosen is None:
        raise NoBaseError(f"No earlier full run has the evals of run {head.id}. Pick a run to compare it with.")
    return _compare_two_runs(site, chosen.run, head)._replace(explanation=f"The base is {chosen.reason}.")


def build_pair_query(runs: dict[str, Run], difference: Difference) -> dict[str, str]:
    """Return the parameters of the page that compares just the two variants of a difference. `runs` is keyed by id."""
    base = locate_side(runs[difference.base_run], difference.eval, difference.base_variant)
    head = locate_side(runs[difference.head_run], difference.eval, difference.head_variant)
    return {
        "base": difference.base_run,
        "head": difference.head_run,
        "base_variant": ".".join(map(str, base)),
        "head_variant": ".".join(map(str, head)),
    }


def check_size(trials: int, command: str) -> None:
    if trials > MAX_COMPARED_TRIALS:
        raise UsageError(
            f"a page compares up to {MAX_COMPARED_TRIALS:,} trials, and these are {trials:,}. Use `{command}`."
        )


def _compare_two_runs(site: Site, base: Run, head: Run) -> ComparedSides:
    check_size(base.trials + head.trials, f"trialkit compare {base.id} {head.id}")

    def compare(sides: SideCache) -> Comparison:
        store = site.store
        return compare_runs((store, base), (store, head), GateOptions(), detail=NO_CHANGED_CASES, load=sides.load)

    comparison, changes = _compare_and_index(site, "runs", base, head, compare)
    query = {"base": base.id, "head": head.id}
    return ComparedSides(base, head, query, comparison, changes, warnings=_describe_unpaired_cases(comparison))


def _describe_unpaired_cases(comparison: Comparison) -> tuple[str, ...]:
    """A verdict on a few of head's cases must not be taken for a verdict on all of them."""
    missing = [
        f"{difference.cases.new:,} of the cases of {difference.title}"
        for difference in comparison.comparisons
        if difference.measure == "pass_rate" and difference.cases.new
    ]
    for unpaired in comparison.unpaired:
        if unpaired.side == "head":
            missing.append(f"{unpaired.eval} {format_variant(unpaired.variant)}".strip())
    return tuple(f"Not compared: base did not run {part}." for part in missing)


def _compare_along_axis(site: Site, run: Run, by: str) -> ComparedSides:
    axis = by if by and by != _ALL_AXES else None
    check_size(run.trials, f"trialkit compare {run.id} --by {axis or 'AXIS'}")

    def compare(sides: SideCache) -> Comparison:
        return compare_variants((site.store, run), axis, GateOptions(), NO_CHANGED_CASES, False, load=sides.load)

    comparison, changes = _compare_and_index(site, ("by", axis), run, run, compare)
    return ComparedSides(run, run, {"head": run.id, "by": by}, comparison, changes)


def _compare_two_variants(site: Site, base: Run, head: Run, base_variant: str, head_variant: str) -> ComparedSides:
    def compare(sides: SideCache) -> Comparison:
        base_side = _open_side(site, sides, base, base_variant)
        head_side = _open_side(site, sides, head, head_variant)
        trials = sum(side.info.cases * side.info.repeats for side in (base_side, head_side))
        check_size(trials, f"trialkit compare {head.id}")
        return compare_two_variants(base_side, head_side, GateOptions(), NO_CHANGED_CASES)

    comparison, changes = _compare_and_index(site, (base_variant, head_variant), base, head, compare)
    query = {"base": base.id, "head": head.id, "base_variant": base_variant, "head_variant": head_variant}
    explanation = "This pair is tested by itself. A ranking adjusts its p-values for the number of pairs."
    return ComparedSides(base, head, query, comparison, changes, explanation)


def _open_side(site: Site, sides: SideCache, run: Run, address: str) -> Side:
    """Return the side at an address such as `0.2`, which is the index of its eval and that of its variant."""
    indexes = dict(zip(("eval", "variant"), address.split("."), strict=False))
    eval_index = get_int(indexes, "eval", below=len(run.evals))
    if eval_index is not None:
        info = run.evals[eval_index]
        variant_index = get_int(indexes, "variant", below=len(info.variants))
        if variant_index is not None:
            return sides.find(site.store, run, info.name, info.variants[variant_index])
    raise UsageError(f'run {run.id} has no variant "{address}"')


def _load_saved_comparison(site: Site, head: Run, saved: Comparison) -> ComparedSides:
    """Return the comparison that gave a `--base` run its verdict. Its cases are listed from its base's trials."""
    assert head.base
    explanation = "This comparison gave the run its verdict."
    without_base = ComparedSides(None, head, {"head": head.id}, saved, None, explanation, tuple(head.warnings))
    base = site.store.runs.find(head.base.run)
    if base is None:  # The run was shared without its base, or the base was deleted.
        return without_base
    if base.trials + head.trials > MAX_COMPARED_TRIALS:
        return without_base._replace(base=base)
    _, changes = _compare_and_index(site, ("saved", digest(saved.to_dict())), base, head, lambda _: saved)
    return without_base._replace(base=base, changes=changes)


def _compare_and_index(
    site: Site, name: Hashable, base: Run, head: Run, compare: Callable[[SideCache], Comparison]
) -> tuple[Comparison, ChangeIndex | None]:
    """Call `compare` and index its changed cases, reading each trial once for both. A ranking has no index."""
    store = site.store
    runs = {base.id: base, head.id: head}
    sides = SideCache()

    def find_side(run_id: str, eval_name: str, variant: Variant) -> Side:
        return sides.find(store, runs[run_id], eval_name, variant)

    def compute() -> tuple[Comparison, ChangeIndex | None]:
        comparison = compare(sides)
        if comparison.ranked:
            return comparison, None
        evidence = None
        if head.base and head.base.run == base.id:
            evidence = store.runs.get_derived(head.id, BASELINE_EVIDENCE, BaselineEvidence)
        confirmations = dict(evidence.confirmations) if evidence else {}
        return comparison, ChangeIndex(comparison, find_side, confirmations)

    return memoize(store, ("comparison", name), compute, [base, head])

"""A comparison as a headline and sections of plain text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from trialkit.config.output_options import format_duration
from trialkit.records.cases import Variant, format_variant
from trialkit.records.comparisons import CaseCounts, ChangedCase, Comparison, Difference, Ranking, RankingEntry, Slice
from trialkit.records.usage import Cost
from trialkit.stats.verdicts import ALPHA
from trialkit.values.text import format_score, pluralize, truncate
from trialkit.views.case_names import shorten_case_ids
from trialkit.views.numbers import NO_VALUE, format_change, format_interval, format_measure_name, format_number
from trialkit.views.parts import PARTS_TITLE
from trialkit.views.sections import Section, limit_lines

_VERDICT_PHRASES = {
    "worse": "{head} is worse",
    "better": "{head} is better",
    "same": "no change",
    "inconclusive": "inconclusive",
}
_DIFFERENCE_HEADERS = ("base", "head", "change", "95% interval", "p", "verdict")
_RESOURCE_HEADERS = ("cost", "tokens", "duration", "unbeaten on")
_OUTPUT_END_CHARACTERS = 100


def format_headline(comparison: Comparison, head_name: str = "head") -> str:
    """Return the words that follow the status on the first line."""
    has_confirmed_regression = any(difference.cases.confirmed for difference in comparison.comparisons)
    if has_confirmed_regression and comparison.verdict != "worse":
        phrase = f"{head_name} broke some cases"
    elif comparison.ranked:
        phrase = "a ranking"
    elif comparison.verdict == "inconclusive" and _has_development_gain_only(comparison):
        phrase = "a gain on the development cases is not confirmed on the held-out ones"
    else:
        phrase = _VERDICT_PHRASES[comparison.verdict].format(head=head_name)
    if comparison.rises:
        phrase = _mention_rises(phrase, comparison)
    if comparison.lost and not comparison.ranked:
        return f"coverage was lost; on the rest, {phrase}"
    return phrase


def _has_development_gain_only(comparison: Comparison) -> bool:
    verdicts = [(parts.development.verdict, parts.held_out.verdict) for parts in comparison.parts]
    return any(development == "better" and held_out != "better" for development, held_out in verdicts)


def _mention_rises(phrase: str, comparison: Comparison) -> str:
    """Add each resource's largest rise to a headline."""
    largest: dict[str, Difference] = {}
    for rise in comparison.rises:
        largest[rise.measure] = max(rise, largest.get(rise.measure, rise), key=_rise_factor)
    has_several_pairs = len({difference.title for difference in comparison.comparisons}) > 1
    mentions = []
    for rise in largest.values():
        factor = _rise_factor(rise)
        amount = "from 0" if math.isinf(factor) else f"{round(factor, 1):,g}x"
        place = f" in {rise.title}" if has_several_pairs else ""
        mentions.append(f"{rise.measure} rose {amount}{place}")

    if comparison.verdict == "worse":
        return f"{phrase}; {', '.join(mentions)}"
    if phrase == _VERDICT_PHRASES["same"]:
        gates_metric = any(difference.gated and difference.kind == "metric" for difference in comparison.comparisons)
        phrase = "the gated measures held" if gates_metric else "same quality"
    return f"{phrase}, but {', '.join(mentions)}"


def _rise_factor(rise: Difference) -> float:
    if not rise.base:
        return math.inf
    return (rise.head or 0) / rise.base


def format_compared_runs(comparison: Comparison) -> str:
    separator = ", " if comparison.ranked else " → "
    return separator.join(comparison.runs)


def build_sections(comparison: Comparison) -> list[Section]:
    """Return the sections that have something to show, the most important first."""
    sections = [
        Section("Lost coverage", limit_lines(comparison.lost)),
        Section("Why", limit_lines(comparison.reasons)),
        Section("Warnings", limit_lines(comparison.warnings)),
        _rises_section(comparison),
        _scorer_changes_section(comparison),
        _pooled_section(comparison),
    ]
    if comparison.ranked:
        sections.extend(_ranking_section(ranking) for ranking in comparison.rankings)
        sections.append(_all_pairs_section(comparison.comparisons))
    else:
        differences_by_pair = defaultdict(list)
        for difference in comparison.comparisons:
            differences_by_pair[difference.title].append(difference)
        sections.extend(_pair_section(title, differences) for title, differences in differences_by_pair.items())
        sections.append(_parts_section(comparison))
        sections.append(_suites_section(comparison))
        sections.append(_resources_section(comparison.rankings))
    sections.append(Section("What differed", limit_lines(comparison.differed)))
    sections.append(Section("Notes", limit_lines(_collect_notes(comparison))))
    sections.extend(_slice_sections(comparison.slices))
    sections.append(_changed_cases_section(comparison))
    return [section for section in sections if not section.is_empty]


def _collect_notes(comparison: Comparison) -> list[str]:
    notes = list(comparison.notes)
    notes.extend(f"{name} is new: base has nothing to compare it with" for name in comparison.new_evals)
    for unpaired in comparison.unpaired:
        if unpaired.side == "head" and unpaired.eval not in comparison.new_evals:
            variant = format_variant(unpaired.variant) or "no variant"
            notes.append(f"{unpaired.eval} ({variant}): only head has it")
    return notes


def difference_cells(difference: Difference) -> list[str]:
    """Return the cells under `_DIFFERENCE_HEADERS`."""
    kind = difference.kind
    change = format_change(difference.diff, kind)
    if kind == "rate" and difference.diff:
        change += " pts"
    interval = ""
    if difference.low is not None:
        interval = f"{format_change(difference.low, kind)} to {format_change(difference.high, kind)}"
    p_value = f"{difference.p_adjusted:.2g}" if difference.n else ""
    verdict: str = difference.verdict
    if difference.better is None:  # This metric does not say which direction is good.
        verdict = {"worse": "lower", "better": "higher"}.get(verdict, verdict)
    base = format_number(difference.base, kind)
    head = format_number(difference.head, kind)
    return [base, head, change, interval, p_value, verdict]


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _format_case_counts(cases: CaseCounts) -> str:
    reruns = _format_counts({"confirmed": cases.confirmed, "flaky": cases.flaky})
    regressed_label = f"regressed ({reruns})" if reruns else "regressed"
    counts = {
        regressed_label: cases.regressed,
        "fixed": cases.fixed,
        "unchanged": cases.unchanged,
        "new": cases.new,
        "removed": cases.removed,
        "edited": cases.changed,
        "not comparable": cases.not_comparable,
    }
    return _format_counts(counts)


def _pair_section(title: str, differences: list[Difference]) -> Section:
    case_counts_differ = len({difference.n for difference in differences}) > 1
    rows = []
    for difference in differences:
        name = format_measure_name(difference.measure, difference.unit)
        cases = f"{difference.n:,}" if case_counts_differ else ""
        rows.append([name, cases, *difference_cells(difference)])

    case_counts = _format_case_counts(differences[0].cases) or "none"
    gated = ", ".join(format_measure_name(difference.measure) for difference in differences if difference.gated)
    lines = [f"Cases: {case_counts}. Gated: {gated or 'nothing'}."]
    lines.extend(_describe_power(difference) for difference in differences if _needs_more_data(difference))
    return Section(title, lines, ["measure", "cases", *_DIFFERENCE_HEADERS], rows)


def _needs_more_data(difference: Difference) -> bool:
    """Return whether a gated rate or score is inconclusive because the sample is too small."""
    if not difference.gated or difference.kind not in ("rate", "score"):
        return False
    if difference.n == 0 or difference.verdict != "inconclusive" or difference.cases.confirmed:
        return False
    return difference.p_adjusted >= ALPHA or bool(difference.more_cases)


def _describe_power(difference: Difference) -> str:
    """Say how large a drop the cases could have detected, and how much more data would give a verdict."""
    drop = difference.detectable_drop
    if drop is None:
        power = "cannot prove any drop, however large"
    elif difference.kind == "rate":
        points = float(f"{drop * 100:.2g}")  # Formatting it again writes 100, and not 1e+02.
        power = f"could have shown a drop of about {points:g} points"
    else:
        power = f"could have shown a drop of about {drop:.2g}"

    remedies = []
    if difference.more_cases:
        remedies.append(pluralize(difference.more_cases, "more case"))
    if difference.more_repeats:
        remedies.append(pluralize(difference.more_repeats, "more repeat"))
    advice = f"About {', or '.join(remedies)} would settle it." if remedies else "It needs more cases."
    return f"For {format_measure_name(difference.measure)}, {pluralize(difference.n, 'case')} {power}. {advice}"


def _resource_cells(entry: RankingEntry) -> list[str]:
    """Return the cells under `_RESOURCE_HEADERS`."""
    tokens = "n/a" if entry.tokens is None else f"{entry.tokens:,.0f}"
    duration = "n/a" if entry.seconds is None else format_duration(entry.seconds)
    return [_format_trial_cost(entry.cost), tokens, duration, ", ".join(entry.unbeaten)]


def _format_trial_cost(cost: Cost) -> str:
    """One trial often costs under a cent, and then needs more digits than a total does."""
    if not cost.usd or cost.usd >= 0.01:
        return str(cost)
    estimate_mark = "" if cost.source == "reported" else "~"
    return f"{estimate_mark}${cost.usd:.6f}"


def _ranking_section(ranking: Ranking) -> Section:
    rank_by_label = {entry.label: entry.rank or 0 for entry in ranking.entrants}
    entries_at_rank = Counter(rank_by_label.values())
    rows = []
    ties = []
    for entry in ranking.entrants:
        if not entry.rank:
            rank = NO_VALUE
        elif entries_at_rank[entry.rank] > 1:
            rank = f"={entry.rank}"
        else:
            rank = str(entry.rank)
        mean = format_number(entry.mean, ranking.kind)
        interval = format_interval(entry.low, entry.high, ranking.kind)
        rows.append([rank, entry.label, mean, interval, f"{entry.n:,}", *_resource_cells(entry)])

        tied_above = [label for label in entry.tied_with if rank_by_label[label] < (entry.rank or 0)]
        if tied_above:
            ties.append(f"The data cannot tell {entry.label} from {', '.join(tied_above)}.")

    headers = ["rank", "name", format_measure_name(ranking.measure), "95% interval", "cases", *_RESOURCE_HEADERS]
    legend = "An entry ranks below only those that are significantly better. Cost, tokens and duration are per trial."
    return Section(ranking.eval, [*limit_lines(ties), legend], headers, rows)


def _resources_section(rankings: list[Ranking]) -> Section:
    rows = []
    for ranking in rankings:
        if not any(_used_resources(entry) for entry in ranking.entrants):
            continue
        title = ranking.title if len(rankings) > 1 else ranking.eval
        for entry in sorted(ranking.entrants, key=lambda entry: entry.label):
            rows.append([title, entry.label, format_number(entry.mean, ranking.kind), *_resource_cells(entry)])
    return Section("For one trial", headers=["eval", "side", "quality", *_RESOURCE_HEADERS], rows=rows)


def _used_resources(entry: RankingEntry) -> bool:
    took_measurable_time = (entry.seconds or 0) >= 0.001
    return bool(entry.cost.usd or entry.tokens or took_measurable_time)


def _all_pairs_section(differences: Iterable[Difference]) -> Section:
    rows = []
    for difference in differences:
        if difference.gated:
            name = format_measure_name(difference.measure)
            rows.append([difference.title, name, f"{difference.n:,}", *difference_cells(difference)])
    headers = ["base → head", "measure", "cases", *_DIFFERENCE_HEADERS]
    return Section("Each pair", headers=headers, rows=rows, collapsed=True)


def _format_variant_pair(base: Variant, head: Variant) -> str:
    if base == head:
        return format_variant(head)
    return f"{format_variant(base)} → {format_variant(head)}"


def _rises_section(comparison: Comparison) -> Section:
    """List the large rises that are not gated. A gated one is in its pair's table."""
    gated = {(difference.title, difference.measure) for difference in comparison.comparisons}
    rises = [rise for rise in comparison.rises if (rise.title, rise.measure) not in gated]
    if not rises:
        return Section("Large rises")
    rows = [[rise.title, format_measure_name(rise.measure, rise.unit), *difference_cells(rise)] for rise in rises]
    advice = f"These are means for one trial. To fail on such a rise, add --gate pass_rate --gate {rises[0].measure}."
    return Section("Large rises", [advice], ["eval", "measure", *_DIFFERENCE_HEADERS], rows)


def _scorer_changes_section(comparison: Comparison) -> Section:
    rows = []
    for change in comparison.scorer_changes:
        values = [format_number(value, change.kind) for value in (change.base_own, change.base, change.head)]
        rows.append([change.title, format_measure_name(change.measure), *values])
    headers = ["eval", "measure", "base, by its own scorers", "base, by head's", "head"]
    return Section("Changed scorers", headers=headers, rows=rows)


def _pooled_section(comparison: Comparison) -> Section:
    rows = [
        [
            pooled.title,
            format_measure_name(pooled.measure),
            f"{pooled.n:,}",
            format_number(pooled.base, pooled.kind),
            format_number(pooled.head, pooled.kind),
            f"{pooled.p_adjusted:.2g}",
            pooled.verdict,
        ]
        for pooled in comparison.pooled
        if pooled.diff
    ]
    return Section("Evals together", headers=["evals", "measure", "cases", "base", "head", "p", "verdict"], rows=rows)


def _parts_section(comparison: Comparison) -> Section:
    rows = []
    for parts in comparison.parts:
        for name, difference in (("development", parts.development), ("held-out", parts.held_out)):
            if not difference.n:
                continue
            measure = format_measure_name(difference.measure, difference.unit)
            rows.append([difference.title, measure, name, f"{difference.n:,}", *difference_cells(difference)])
    return Section(PARTS_TITLE, headers=["eval", "measure", "part", "cases", *_DIFFERENCE_HEADERS], rows=rows)


def _suites_section(comparison: Comparison) -> Section:
    rows = [
        [
            total.suite,
            _format_variant_pair(total.base_variant, total.head_variant),
            format_number(total.base, "rate"),
            format_number(total.head, "rate"),
            _format_case_counts(total.cases),
        ]
        for total in comparison.suites
    ]
    return Section("Suites", headers=["suite", "variant", "base", "head", "cases"], rows=rows)


def _slice_sections(slices: list[Slice]) -> list[Section]:
    """Return a table for each field, pair and measure, with a row for each of the field's values."""
    tables = defaultdict(list)
    for case_slice in slices:
        for difference in case_slice.comparisons:
            row = [case_slice.value, f"{difference.n:,}", *difference_cells(difference)]
            tables[case_slice.field, difference.title, difference.measure].append(row)

    sections = []
    for (field, pair_title, measure), rows in tables.items():
        title = f"{pair_title}: {format_measure_name(measure)} by {field}"
        sections.append(Section(title, headers=[field, "cases", *_DIFFERENCE_HEADERS], rows=rows))
    if sections:
        caution = "Slices are not gated or adjusted: of 20, expect one to look changed by chance."
        sections[-1] = sections[-1]._replace(lines=[caution])
    return sections


def _changed_cases_section(comparison: Comparison) -> Section:
    rows: list[list[str]] = []
    case_names = shorten_case_ids((case.case for case in comparison.changed_cases), 40)
    for case in comparison.changed_cases:
        rows.extend(_changed_case_rows(case, case_names[case.case]))

    gated_counts = [difference.cases for difference in comparison.comparisons if difference.gated]
    changed = max((counts.regressed + counts.fixed for counts in gated_counts), default=0)
    shown = len(comparison.changed_cases)
    lines = []
    if 0 < shown < changed:
        lines.append(f"Only {shown:,} shown. compare --limit N lists more.")
    return Section("Changed cases", lines, ["case", "part", "text"], rows, collapsed=True)


def _changed_case_rows(case: ChangedCase, case_name: str) -> Iterator[list[str]]:
    change: str = case.change
    if case.confirmation:
        change += f" ({case.confirmation})"
    description = case.eval
    variants = _format_variant_pair(case.base_variant, case.head_variant)
    if variants:
        description += f" {variants}"
    flipped_entirely = case.measure == "pass_rate" and {case.base.value, case.head.value} == {0, 1}
    if not flipped_entirely:
        values = f"{format_score(case.base.value)} → {format_score(case.head.value)}"
        description += f": {format_measure_name(case.measure)} {values}"
    yield [case_name, change, description]

    if case.input != "{}":
        yield ["", "input", truncate(case.input, 200)]
    for side, result in (("base", case.base), ("head", case.head)):
        text = _shorten_output(result.output or "")
        if result.reason:
            text += f" [{truncate(result.reason, 200)}]"
        yield ["", f"{side} {result.status}", text.lstrip()]


def _shorten_output(output: str) -> str:
    """Keep both ends of a long output, because the answer often comes last."""
    line = " ".join(output.split())
    if len(line) <= 2 * _OUTPUT_END_CHARACTERS + len(" … "):
        return line
    return f"{line[:_OUTPUT_END_CHARACTERS]} … {line[-_OUTPUT_END_CHARACTERS:]}"

"""The table of the pass rate in each slice of an eval's cases."""

from collections.abc import Iterable

from trialkit.records.run_summaries import VariantSummary
from trialkit.views.numbers import format_interval, format_number
from trialkit.views.run_summary import format_result_title
from trialkit.views.sections import Section


def build_slices_section(results: Iterable[VariantSummary]) -> Section:
    """Return a row for each slice of each variant. It is empty unless an eval has `slice=`."""
    rows = []
    for result in results:
        title = format_result_title(result)
        for summary in result.slices:
            rate = summary.pass_rate
            mean = format_number(rate.mean, "rate")
            interval = format_interval(rate.low, rate.high, "rate")
            errored = f"{summary.errored:,}" if summary.errored else ""
            rows.append([title, summary.value, f"{rate.n:,}", mean, interval, errored])
            title = ""  # Only a variant's first row names it.
    headers = ["eval", "slice", "cases", "mean", "95% interval", "errored"]
    return Section("Pass rate by slice", headers=headers, rows=rows)

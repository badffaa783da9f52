"""The terminal, Markdown and the pages show a run's summary in the same words."""

import html
import io
import re

import pytest
from msgspec.structs import replace
from rich.console import Console
from support.comparing import Lab, scripted

import trialkit as tk
from trialkit.cli.summary_view import summary_view
from trialkit.pages.links import ServerLinks
from trialkit.pages.rendering import render_content
from trialkit.pages.routes import build_page
from trialkit.pages.site import Site
from trialkit.records.usage import Usage
from trialkit.views.markdown import summary_markdown
from trialkit.views.run_summary import build_measure_rows


def render_everywhere(lab, result, summary):
    """Return the text of the summary in the terminal, in Markdown and on the run's page."""
    console = Console(file=io.StringIO(), width=200)
    with lab.stored(result) as [(store, run)]:
        for part in summary_view(run, summary):
            console.print(part)
        site = Site(store, ServerLinks())
        site.summary = lambda run: summary
        page = str(render_content(site, build_page(site, f"/runs/{run.id}", {})))
    page_text = " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())
    return console.file.getvalue(), summary_markdown(summary), page_text


@pytest.mark.parametrize(
    ("ends", "threshold", "label"),
    [("PPPPF", 0.8, "meets 80%"), ("PPF", 0.9995, "under 99.95%"), ("PPF", 0, None)],
)
def test_all_three_show_the_same_figures(tmp_path, ends, threshold, label):
    lab = Lab(tmp_path)
    result = lab.run(scripted(ends, fail_under=threshold))
    rows = build_measure_rows(result.summary.results[0])
    assert [row.label for row in rows] == ["pass rate", "correct"]
    for shown in render_everywhere(lab, result, result.summary):
        for row in rows:
            assert re.search(r"[ |]+".join(map(re.escape, [row.label, row.mean, row.interval])), shown)
        assert set(re.findall(r"(?:meets|under|needs) [\d.]+%", shown)) == ({label} if label else set())


@pytest.mark.parametrize(
    ("tokens", "uncounted", "mark"),
    [(1234, 0, None), (1234, 1, "not counting 1 call with no token counts"), (0, 3, "unknown")],
)
def test_all_three_mark_a_partial_token_sum(tmp_path, tokens, uncounted, mark):
    lab = Lab(tmp_path)
    result = lab.run(scripted("P"))
    usage = Usage(calls=3, input_tokens=tokens, output_tokens=tokens)
    variant = replace(result.summary.results[0], usage=usage, uncounted_calls=uncounted)
    for shown in render_everywhere(lab, result, replace(result.summary, results=[variant])):
        assert ("1,234" in shown) == bool(tokens)
        assert set(re.findall("not counting 1 call with no token counts|unknown", shown)) == ({mark} if mark else set())


def test_all_three_show_the_development_and_the_held_out_part(tmp_path):
    @tk.eval(cases=[{"id": f"c{number}"} for number in range(12)], holdout=0.3)
    def quiz():
        pass

    lab = Lab(tmp_path)
    result = lab.run(quiz)
    for shown in render_everywhere(lab, result, result.summary):
        for part in result.summary.results[0].parts:
            assert re.search(rf"{part.part}[ |]+{part.cases}[ |]+100", shown)
        assert "Development and held-out cases" in shown

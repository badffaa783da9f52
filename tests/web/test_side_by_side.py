"""The grid of cases, comparisons and live pages, in a real browser."""

import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import combinations

import pytest
from playwright.sync_api import expect
from support import side_by_side
from support.browser import chromium, serious_findings, watched_page
from support.in_process import call, printed
from support.project import Project, until
from support.provider import Fail, Provider
from support.side_by_side import CASES, SIZES, passes

pytestmark = pytest.mark.xdist_group("side by side")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    project, provider = Project(tmp_path_factory.mktemp("essays")), Provider()
    built = side_by_side.build(project, provider)
    built.project, built.provider = project, provider
    built.url = project.start("view", "--port", "0").stdout.readline().strip().rstrip("/")
    yield built
    for process in project.started:
        process.kill()
    provider.stop()


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


@pytest.fixture
def hold(shown):
    """Keeps the trials of `held` and the input "slow" running. The runs outlive the dashboard, so it must let go."""
    root = shown.project.root
    for file in [*root.glob("go-*"), *root.glob("began-*")]:
        file.unlink()
    (root / "hold").touch()
    yield root
    (root / "hold").unlink(missing_ok=True)


def read_all_pages(page, selector):
    texts = page.locator(selector).all_inner_texts()
    while page.locator("[rel=next]").count():
        with page.expect_navigation():
            page.locator("[rel=next]").click()
        texts += page.locator(selector).all_inner_texts()
    return texts


@pytest.mark.parametrize("exported", [False, True], ids=["served", "from disk"])
def test_the_grid_shows_outputs_and_is_filtered(shown, page, tmp_path, exported):
    if exported:
        call(shown.project, "report", shown.models, "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri() if exported else f"{shown.url}/runs/{shown.models}")
    page.get_by_role("link", name="Cases", exact=True).click()
    status = page.get_by_role("status")
    expect(status).to_have_text(f"{CASES} of {CASES} cases")
    for size, heading in zip(SIZES, page.locator(".grid thead .strong").all_inner_texts(), strict=True):
        assert size in heading and "…" in heading
    cells = page.locator(".grid tbody tr").nth(2).locator("td")
    expect(cells.nth(0)).to_contain_text(re.compile(r"correct 0\s+tiny says 3"))
    expect(cells.nth(1)).to_contain_text(re.compile(r"correct 1\s+small says 2"))

    def choose(label, value, expected):
        page.wait_for_load_state()
        page.get_by_label(label).select_option(value)
        expect(status).to_have_text(f"{len(expected)} of {CASES} cases")
        page.wait_for_load_state()
        assert read_all_pages(page, ".grid tbody tr:visible > th > code") == [str(case) for case in expected]

    choose("Show", "disagree", [case for case in range(CASES) if len({passes(size, case) for size in SIZES}) > 1])
    choose("Passed in", "3", [n for n in range(CASES) if passes("large", n) and not all(passes(s, n) for s in SIZES)])
    only_large = [case for case in range(CASES) if passes("large", case) and not passes("small", case)]
    choose("Failed or errored in", "1", only_large)

    page.locator(".grid tbody tr:visible a.mark").first.click()
    expect(page.locator(".grid")).to_have_count(0)
    page.go_back()
    expect(status).to_have_text(f"{len(only_large)} of {CASES} cases")
    expect(page.get_by_label("Passed in")).to_have_value("3")


def test_every_pair_of_a_ranking_links_to_its_own_comparison(shown, page):
    page.goto(f"{shown.url}/compare?head={shown.models}&by=*")
    links = page.get_by_role("group", name="Each pair").get_by_role("link")
    targets = [link.get_attribute("href") for link in links.all()]
    pairs = list(zip(combinations(SIZES, 2), targets, strict=True))
    for (first, second), target in (pairs[0], pairs[-1]):
        page.goto(shown.url + target)
        regressed = sum(passes(first, case) and not passes(second, case) for case in range(CASES))
        expect(page.locator("#regressed .changed")).to_have_count(regressed)
        names = page.locator(".changed").first.locator(".sides .strong").all_inner_texts()
        assert first in names[0] and second in names[1]


def test_a_comparison_pages_through_every_changed_case_of_a_base_run(shown, page):
    page.goto(shown.url)
    page.get_by_role("link", name=f"Compare {shown.gated}").click()
    expect(page.locator("h1")).to_contain_text("gate: failed")
    expect(page.locator("#fixed h2")).to_contain_text("1 to 50 of 55")
    expect(page.locator("#regressed .changed h3").first).to_contain_text("confirmed")
    for link, expected in (("60 regressed", range(60)), ("55 fixed", range(70, 125))):
        with page.expect_navigation():
            page.get_by_role("link", name=link).click()
        assert sorted(map(int, read_all_pages(page, ".changed h3 .id"))) == list(expected)


def test_compare_skips_a_partial_run_and_shows_what_changed_in_long_outputs_and_the_prompt(shown, page):
    page.goto(f"{shown.url}/runs/{shown.hasty}")
    page.get_by_role("link", name="Compare with another run").click()
    expect(page.locator(".meta")).to_contain_text("The base is the last full run of the parent commit.")
    expect(page.get_by_label("Base", exact=True)).to_have_value(shown.main)
    expect(page.locator(".prompt del")).to_have_text("careful")
    expect(page.locator(".prompt ins")).to_have_text("hasty")

    case = page.locator(".changed").first
    expect(case.locator(".sides .strong")).to_have_text([f"main {shown.main_commit[:7]}", re.compile("^hasty ")])
    expect(case.locator("del")).to_have_text("right")
    expect(case.locator("ins")).to_be_visible()
    assert "word100 " not in case.inner_text()
    case.get_by_text("unchanged characters").first.click()
    assert "word100 " in case.inner_text()


def test_runs_are_picked_by_commit_branch_and_date_or_from_a_list(shown, page):
    today = datetime.now().astimezone().date()
    for reference in (shown.main_commit[:9], "main", f"main@{today}", "HEAD~1"):
        page.goto(f"{shown.url}/compare/pick?head={shown.hasty}")
        page.get_by_role("textbox", name="Base").fill(reference)
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_role("textbox", name="Base")).to_have_value(shown.main)

    page.get_by_role("link", name="Choose from all runs").click()
    page.get_by_label("Search runs").fill(f"hasty {today}")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_role("link", name=f"Use {shown.limited} as base").click()
    expect(page.locator("main")).to_contain_text("base did not run 127 of the cases")


def test_the_pages_are_accessible_and_fit_a_phone(shown, page):
    page.set_viewport_size({"width": 375, "height": 800})
    page.emulate_media(color_scheme="dark")
    ranking = f"/compare?head={shown.models}&by=*"
    for path in (f"/runs/{shown.models}/cases", ranking, f"/compare?head={shown.hasty}", "/compare/pick"):
        page.goto(shown.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert serious_findings(page) == [], path


def test_long_names_differ_in_the_terminal_and_on_the_overview(shown, page):
    for words in (("show", shown.models), ("trials", shown.models, "--case", "1")):
        output = printed(shown.project, *words)
        assert all(re.search(rf"model=\S*…\S*{size}", output) for size in SIZES), output
    page.goto(f"{shown.url}/runs/{shown.models}")
    assert len(set(page.locator("th.variant").all_inner_texts())) == len(SIZES)


def test_a_double_click_starts_one_run(shown, page):
    def start(_):
        return urllib.request.urlopen(f"{shown.url}/start", b"eval=shout&label=clicks%3D2").url

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, range(2))
    assert first == second

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.goto(f"{shown.url}/start?eval=shout")
    page.get_by_role("button", name="Start").dblclick()
    expect(page.get_by_role("navigation", name="Views of the run")).to_be_visible()
    assert len(posts) == 1
    assert until(lambda: printed(shown.project, "runs", "--format", "jsonl").count('"clicks"')) == 1


def test_a_live_page_survives_failed_polls_and_says_that_it_is_stopping(shown, browser, hold):
    page = browser.new_page()  # The failed polls are console errors, so this page is not watched.
    page.goto(f"{shown.url}/start?eval=held")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("status")).to_have_text("0 of 2 trials finished")
    page.route("**/changes", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("cannot be updated")
    (hold / "go-0").touch()
    page.unroute("**/changes")
    expect(page.get_by_role("status")).to_have_text("1 of 2 trials finished")
    expect(page.get_by_role("alert")).to_have_count(0)

    until((hold / "began-1").exists)
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("Stopping")
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("h1")).to_contain_text("interrupted")
    page.close()


def try_input(shown, page, word):
    page.goto(f"{shown.url}/try?eval=shout")
    page.get_by_label("word").fill(word)
    page.get_by_role("button", name="Run it").click()


def test_a_tried_input_shows_every_variant(shown, page):
    try_input(shown, page, "good day")
    expect(page.locator(".grid td .segments")).to_have_text(["GOOD DAY", "Good Day"])
    page.get_by_role("link", name="Edit the input").click()
    expect(page.get_by_label("word")).to_have_value("good day")


def test_a_tried_input_shows_a_refused_key(shown, page, monkeypatch):
    monkeypatch.setattr(shown.provider, "answer", lambda seen: Fail(401, "Incorrect API key"))
    try_input(shown, page, "locked")
    expect(page.locator("h1")).to_contain_text("Tried shout")
    expect(page.locator("main")).to_contain_text("401", use_inner_text=True)


def test_a_tried_input_can_be_stopped(shown, page, hold):
    try_input(shown, page, "slow")
    expect(page.locator("h1")).to_contain_text("Trying shout")
    page.get_by_role("button", name="Stop", exact=True).click()
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("h1")).to_contain_text("interrupted")

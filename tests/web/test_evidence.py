"""Traces, the table of trials and the links between pages, in a real browser."""

import re

import pytest
from playwright.sync_api import expect
from support import evidence
from support.browser import chromium, serious_findings, watched_page
from support.in_process import call
from support.links import walk
from support.project import Project
from support.provider import Provider

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=60_000)

everywhere = pytest.mark.parametrize("kind", ["dashboard", "report", "site"])


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    project, provider = Project(tmp_path_factory.mktemp("shop")), Provider()
    shown = evidence.build(project, provider)
    provider.stop()
    server = project.start("view", "--port", "0")
    exports = tmp_path_factory.mktemp("exports")
    call(project, "report", shown.shop, "-o", exports / "report.html")
    call(project, "report", "--site", exports / "site")
    shown.url = server.stdout.readline().strip().rstrip("/")
    shown.research = project.trials(shown.shop, "--eval", "research")[0]["id"]
    shown.starts = {
        "dashboard": f"{shown.url}/",
        "report": (exports / "report.html").as_uri(),
        "site": (exports / "site/index.html").as_uri(),
    }

    def address(kind, path, query=""):
        query = f"?{query}" if query else ""
        if kind == "dashboard":
            return shown.url + path + query
        if kind == "report":
            return f"{shown.starts['report']}#{path}{query}"
        return (exports / "site" / f"{path[1:].replace('/', '-')}.html").as_uri() + query

    shown.address = address
    shown.list = lambda kind, query="": address(kind, f"/runs/{shown.shop}/trials", query)
    yield shown
    server.kill()


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


def case_ids(page):
    return page.locator("tbody tr td:first-child")


@everywhere
def test_every_link_leads_to_a_page_and_each_count_equals_its_list(shown, page, kind):
    walked = walk(page, shown.starts[kind])
    titles = {title.removesuffix(" · trialkit") for title in walked.titles.values()}
    assert {"Agents", "Judges", "Evals", "Datasets", "shop: orders", "Cases of orders"} <= titles
    # Two evals fail this score, and each counts only its own trials.
    assert "✕1 failed score failed: right" in walked.counts
    assert {"!3 errored", "!1 errored"} <= {text.partition(" raised")[0] for text in walked.counts}
    assert "6 cases" in walked.counts


@everywhere
def test_a_model_call_reads_as_a_chat_with_its_history_folded(shown, page, kind):
    page.goto(shown.address(kind, f"/trials/{shown.research}"))
    trace = page.locator("section", has=page.get_by_role("heading", name=re.compile(r"^\s*Trace 111 spans")))
    rows = trace.locator(".timeline > details")
    expect(rows).to_have_count(100)
    expect(rows.first.locator("> summary")).to_contain_text(re.compile(r"investigate\s+154,000 → 1,100\s+~\$0.1562"))

    trace.get_by_role("link", name="Show all 111 spans").click()
    expect(rows).to_have_count(111)
    expect(rows.nth(100)).to_be_in_viewport()
    last_call = rows.nth(109)
    expect(last_call.locator("> summary")).to_contain_text(re.compile(r"→ read_file\s+5,500 → 20\s+~\$0.0055"))
    last_call.locator("> summary").click()
    messages = last_call.locator("li:not(.fold):visible")
    expect(messages).to_have_text(
        [re.compile(r"read_file\s+# module_54.py"), re.compile(r"calls read_file.*module_55", re.S)]
    )
    last_call.get_by_text("109 earlier messages").click()
    expect(messages).to_have_count(111)
    expect(messages.first).to_contain_text("You fix bugs.")
    expect(messages.nth(108)).to_contain_text("module_54.py")


def test_a_judges_prompt_and_a_long_output_can_be_read_in_full(shown, page):
    page.goto(f"{shown.url}/trials/{shown.research}")
    judge = page.locator("section", has_text="Trace of the scorer sound")
    judge.get_by_role("button", name="Expand all").click()
    prompt = judge.locator("li.user")
    assert "applied twice" not in prompt.inner_text()
    prompt.get_by_text("more characters").click()
    assert "Notes. The discount is applied twice. Notes." in prompt.inner_text()
    assert prompt.inner_text().count("Notes.") == 3000
    page.evaluate(
        "findAll(':is(.timeline > details, .conversation > li):nth-of-type(n+5)').forEach((each) => each.remove())"
    )
    assert serious_findings(page) == []

    page.goto(shown.list("dashboard", "result=1"))
    page.get_by_role("link", name="11", exact=True).click()
    page.get_by_text("more characters").click()
    assert "the-hidden-middle" in page.locator("main").inner_text()


@everywhere
def test_next_and_previous_keep_the_lists_filters_and_order(shown, page, kind):
    page.goto(shown.list(kind, "status=failed&result=0.0&sort=metric:lookups"))
    expect(case_ids(page)).to_have_text(["3", "2", "1"])
    case_ids(page).first.get_by_role("link").click()
    for case_id in ("2", "1"):
        expect(page.locator("[rel=next]")).to_have_attribute("href", re.compile("status=failed"))
        page.wait_for_load_state()
        page.keyboard.press("j")
        expect(page.locator("h1 .id")).to_have_text(case_id)
    expect(page.locator("[rel=prev]")).to_have_attribute("href", re.compile("status=failed"))
    assert page.locator("[rel=next]").get_attribute("href") is None
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("h1 .id")).to_have_text("2")
    page.get_by_role("link", name="Trials", exact=True).click()
    expect(case_ids(page)).to_have_text(["3", "2", "1"])


@everywhere
def test_the_table_is_counted_sorted_and_searched(shown, page, kind):
    page.goto(shown.list(kind, "result=0.0"))
    expect(page.get_by_role("status")).to_have_text("6 trials")
    for column, order in [("Tokens", "314256"), ("Tokens", "524136"), ("Cost", "314256"), ("Reason", "612345")]:
        page.get_by_role("link", name=column).click()
        expect(case_ids(page)).to_have_text(list(order))
    expect(page.locator("tbody tr").nth(1)).to_contain_text(re.compile(r"right: all but right\s+0.9996"))

    searches = {"way WARM 4?": 1, "tone=curt": 6, '"its way" dry': 5, '"way its"': 0, shown.research[:8]: 1}
    for text, count in searches.items():
        page.goto(shown.list(kind, f"text={text}"))
        expect(page.locator("[data-total]")).to_have_attribute("data-total", str(count))
        expect(case_ids(page)).to_have_count(count)


@everywhere
def test_after_back_the_controls_match_the_table(shown, page, kind):
    page.goto(shown.list(kind, "status=errored"))
    page.get_by_label("Search trials").fill("misplaced")
    page.get_by_label("Status").select_option("failed")
    expect(page.get_by_role("status")).to_have_text("4 trials")
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("3 trials")
    expect(page.get_by_label("Status")).to_have_value("errored")
    expect(page.get_by_label("Search trials")).to_have_value("")


def test_a_cases_link_lists_only_that_case_of_that_eval(shown, page):
    page.goto(f"{shown.url}/eval?name=refunds")
    page.get_by_role("link", name="2 cases").click()
    page.get_by_role("link", name="1", exact=True).click()
    expect(case_ids(page)).to_have_text(["1"])
    page.get_by_role("link", name="case: 1").click()
    expect(case_ids(page)).to_have_text(["1", "11"])


def test_evals_of_one_name_in_two_projects_have_their_own_pages_and_trends(shown, page):
    page.goto(f"{shown.url}/runs/{shown.shop}")
    page.get_by_role("link", name="orders", exact=True).click()
    expect(page.locator("tbody td:first-child")).to_have_text([shown.shop])
    expect(page.locator("figure")).to_have_count(0)
    page.goto(shown.url)
    expect(page.locator("figure").first).to_contain_text("Pass rate")
    assert "tone=" not in page.locator(".charts").inner_text()
    page.get_by_role("heading").get_by_role("link", name="bank: orders").click()
    expect(page.locator("tbody td:first-child")).to_have_text([shown.bank, shown.first_bank])


def test_the_agents_page_remembers_earlier_runs(shown, page):
    page.goto(f"{shown.url}/agents")
    rows = [re.compile(f"version 2.*{shown.bank}", re.S), re.compile(f"version 1.*{shown.first_bank}", re.S)]
    expect(page.locator("tbody tr")).to_have_text(rows)


def test_a_traceback_has_a_fixed_width_font(shown, page):
    page.goto(shown.list("dashboard", "status=errored"))
    case_ids(page).first.get_by_role("link").click()
    expect(page.get_by_text("raise KeyError")).to_have_css("font-family", re.compile("monospace"))

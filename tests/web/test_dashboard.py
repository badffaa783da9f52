"""The dashboard, the single file and the static site, in a real browser."""

import re
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from support import showcase
from support.browser import chromium, serious_findings, watched_page
from support.in_process import call
from support.project import Project, until
from support.provider import Provider

from trialkit.pages import export

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    project, provider = Project(tmp_path_factory.mktemp("helpdesk")), Provider()
    others, base, head = showcase.build(project, provider)
    server = project.start("view", "--port", "0")
    url = server.stdout.readline().strip().rstrip("/")
    hostile, _, booking = (trial["id"] for trial in project.trials(others)[:3])
    yield SimpleNamespace(
        project=project, url=url, others=others, base=base, head=head, hostile=hostile, booking=booking
    )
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


def fetch(url, data=None, **headers):
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, headers))
    except urllib.error.HTTPError as error:
        response = error
    return response.status, response.headers, response.read().decode()


def test_a_reviewer_sees_what_got_worse_reads_why_and_grades_twenty_by_keyboard(shown, page):
    page.goto(shown.url)
    expect(page.get_by_role("row", name=re.compile(f"^{shown.base}"))).to_contain_text("stale")
    page.get_by_role("link", name=f"Compare {shown.head}").click()
    expect(page.locator("h1")).to_contain_text(re.compile(r"main \w{7} is worse"))
    expect(page.locator(".changed ins").first).to_have_text("about 90")
    page.get_by_role("link", name="Read the trial").nth(1).click()
    expect(page.locator("main")).to_contain_text("Guess if unsure.")
    expect(page.locator("main")).to_contain_text("Trace of the scorer polite")
    expect(page.locator("main")).to_contain_text(re.compile(r"by kind\s*input \$0.0+\d+ ·\s+cache read \$"))
    expect(page.get_by_role("group", name="Earlier runs")).to_contain_text(shown.base)

    page.goto(f"{shown.url}/runs/{shown.head}/review?score=polite")
    assert "It is civil" not in page.content()
    with page.expect_navigation():
        page.keyboard.press("v")
    expect(page.locator("main")).to_contain_text("It is civil")
    page.keyboard.press("n")
    page.keyboard.type("far too pushy\n")
    for done, key in enumerate("fff" + "p" * 17):
        expect(page.get_by_role("status")).to_have_text(f"{done} of 120 trials graded")
        with page.expect_navigation():
            page.keyboard.press(key)
    page.goto(f"{shown.url}/runs/{shown.head}/judges")
    agreed = [re.findall(r"\d+", each) for each in page.locator(".figures > div:first-child small").all_text_contents()]
    assert [sum(int(each[at]) for each in agreed) for at in (0, 1)] == [17, 20]
    expect(page.locator("main")).to_contain_text("far too pushy")
    assert "not a random sample" not in page.content()
    assert serious_findings(page) == []


def test_stars_settle_a_trial_whose_manual_score_was_due(shown, page):
    page.goto(f"{shown.url}/runs/{shown.others}/review?score=helpful")
    expect(page.locator("main")).to_contain_text("book_table")
    expect(page.get_by_role("img", name="plan")).to_have_js_property("naturalWidth", 1)
    with page.expect_navigation():
        page.keyboard.press("5")
    (trial,) = shown.project.trials(shown.others, "--eval", "booking")
    assert (trial["status"], trial["scores"]["helpful"]) == ("passed", 1)


def test_every_page_is_accessible_and_fits_a_phone(shown, page):
    run = f"/runs/{shown.head}"
    trial, dataset = (
        re.search(rf"/{kind}/\w+", fetch(shown.url + path)[2])[0]
        for kind, path in (("trials", run), ("datasets", "/datasets"))
    )
    colourful = ["/", run, f"{run}/cases", f"{run}/review", trial, f"/compare?base={shown.base}&head={shown.head}"]
    others = ["/evals", "/eval?name=support", "/datasets", dataset, "/agents", "/judges", "/cache", "/start"]
    others += ["/try?eval=support", f"{run}/trials", f"/trials/{shown.booking}", f"/compare?head={shown.head}&by=*"]
    for path in colourful + others:
        page.set_viewport_size({"width": 375, "height": 800})
        page.emulate_media(color_scheme="dark")
        page.goto(shown.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert path not in colourful or serious_findings(page) == [], path
        page.set_viewport_size({"width": 1280, "height": 800})
        page.emulate_media(color_scheme="light")
        assert (serious_findings(page), page.evaluate("document.documentElement.scrollWidth")) == ([], 1280), path


def test_hostile_text_stays_text_and_attachments_never_run(shown, page):
    run = f"/runs/{shown.others}"
    for path in (
        run,
        f"{run}/trials",
        f"{run}/cases",
        f"/compare?head={shown.others}&by=axis",
        f"/trials/{shown.hostile}",
    ):
        page.goto(shown.url + path)
        assert "<script>window" in page.locator("main").text_content()
        assert page.locator("main script, main think, main [onerror], [href^=javascript]").count() == 0
    assert page.locator(".markdown strong").first.text_content() == "bold"
    assert page.locator("main img").count() == 1
    for name in ("page.html", "picture.svg"):
        _, headers, _ = fetch(f"{shown.url}/trials/{shown.hostile}/file?name={name}")
        assert headers["Content-Disposition"].startswith("attachment")
        assert headers["Content-Security-Policy"].startswith("sandbox")


@pytest.mark.slow
def test_other_origins_and_hosts_are_refused(shown):
    assert fetch(shown.url, Host="rebound.example")[0] == 403
    assert fetch(f"{shown.url}/start", b"", Origin="http://elsewhere.example")[0] == 403
    assert fetch(f"{shown.url}/start", b"", Origin="http://127.0.0.1:1")[0] == 403
    assert fetch(f"{shown.url}/start", b"", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert fetch(shown.url.replace("127.0.0.1", "localhost"))[0] == 200
    assert fetch(f"{shown.url}/runs/nope")[0] == fetch(f"{shown.url}/../trialkit.toml")[0] == 404


@pytest.mark.parametrize("fixed", [False, True], ids=["served", "from disk"])
def test_trials_are_searched_filtered_and_sorted(shown, page, tmp_path, fixed):
    if fixed:
        shown.project.cli("report", shown.base, "-o", tmp_path / "report.html", code=0)
    page.goto((tmp_path / "report.html").as_uri() if fixed else f"{shown.url}/runs/{shown.base}")
    rows = page.locator("tbody tr:visible")
    page.get_by_role("link", name="score failed: right_days").click()
    expect(rows).to_have_count(18)
    page.wait_for_load_state()
    page.get_by_label("Eval and variant").select_option("0.2")
    expect(rows).to_have_count(2)
    page.get_by_role("link", name="Clear").click()
    expect(page.get_by_label("Eval and variant")).to_have_value("")
    page.get_by_label("Search trials").fill("order #8?")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(4)
    page.get_by_role("link", name="right_days").click()
    expect(page.locator("[aria-sort=ascending]")).to_be_visible()
    page.get_by_role("link", name="right_days").click()
    expect(rows.first).to_contain_text("passed")
    rows.first.get_by_role("link").click()
    expect(page.locator("main")).to_contain_text("retrieved 1 policy")
    page.reload()
    expect(page.locator("h1")).to_contain_text("q8")
    assert serious_findings(page) == []


def test_the_single_file_holds_one_run_and_keeps_hostile_text_inert(shown, page, tmp_path):
    call(shown.project, "report", shown.others, "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert serious_findings(page) == []
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#/trials/{shown.hostile}")
    expect(page.locator("main")).to_contain_text("picture.svg")
    assert page.locator("main script, main [onerror]").count() == 0
    assert page.evaluate("window.ran") is None
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#/trials/{shown.booking}")
    expect(page.get_by_role("img", name="plan")).to_have_js_property("naturalWidth", 1)
    page.get_by_role("link", name="Evals").click()
    expect(page.locator("h1")).to_have_text("Evals")
    assert "support" not in page.locator("main").text_content()


def test_the_static_site_opens_from_disk_and_every_link_leads_somewhere(shown, page, tmp_path, monkeypatch):
    (tmp_path / "CNAME").write_text("kept")
    monkeypatch.setattr(export, "MAX_TRIALS_PER_RUN", 20)
    call(shown.project, "report", "--site", tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    links = {
        link
        for path in tmp_path.glob("*.html")
        for link in re.findall(r' href="(?!data:|http:|#)([^"?]+)', path.read_text())
    }
    assert links - names == set()
    page.goto((tmp_path / "index.html").as_uri())
    page.get_by_role("link", name=f"Compare {shown.head}").click()
    expect(page.locator("h1")).to_contain_text(re.compile(r"main \w{7} is worse"))
    call(shown.project, "report", shown.others, "--site", tmp_path)
    assert [(tmp_path / name).exists() for name in ("CNAME", f"runs-{shown.head}.html")] == [True, False]


def test_a_run_is_started_watched_stopped_and_resumed(shown, page, request):
    root = shown.project.root
    (root / "hold").touch()
    request.addfinalizer(lambda: (root / "hold").unlink(missing_ok=True))  # The run outlives the dashboard.
    page.goto(f"{shown.url}/start?eval=gated")
    page.get_by_label("Keep it out of history").check()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("status")).to_have_text("0 of 4 trials finished")
    (root / "go-0").touch()
    expect(page.get_by_role("status")).to_have_text("1 of 4 trials finished")
    with page.expect_navigation():
        page.get_by_role("button", name="Stop").click()
    # Two signals that arrive before the run next has the processor count as one, so it may take a third.
    stop = f"run={page.url.rpartition('/')[2]}".encode()
    until(lambda: "data-live" not in fetch(f"{shown.url}/stop", stop)[2] or time.sleep(1))
    expect(page.locator("h1")).to_contain_text("interrupted")
    (root / "hold").unlink()
    page.get_by_role("button", name="Run the unfinished").click()
    expect(page.locator("h1")).to_contain_text("passed")


def test_a_run_from_a_terminal_appears_and_an_input_can_be_tried(project, page):
    url = project.start("view", "--port", "0").stdout.readline().strip()
    page.goto(url)
    expect(page.locator("main")).to_contain_text("No runs yet")
    project.cli("init")
    project.run()
    page.get_by_role("link", name=project.trials()[0]["run"], exact=True).click()
    page.get_by_role("link", name="triage").first.click()
    page.get_by_role("link", name="Try an input").click()
    page.get_by_label("message").fill("--help, I am locked out")
    page.get_by_role("button", name="Run it").click()
    expect(page.locator("h1")).to_contain_text("Tried triage")
    expect(page.locator(".grid td .segments")).to_contain_text("account")
    project.eval("syntax error", "broken_eval.py")
    page.goto(f"{url}start")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("main")).to_contain_text("broken_eval.py does not import")
    assert project.cli("runs", "--format", "jsonl").stdout.count("\n") == 1

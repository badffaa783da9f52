"""Reviewing together, in the dashboard and on a team server. The tests share both servers and one browser."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from support import in_process
from support.browser import chromium, serious_findings, watched_page
from support.in_process import query
from support.project import Project, until
from support.provider import Provider
from support.servers import TOKEN, ask, serve

from trialkit.api.stored import load_trial
from trialkit.project.git import read_git_state

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("grading")]
expect.set_options(timeout=60_000)

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SHEET_NUMBERS = count()
EVAL = """
    @tk.eval(cases="cases.jsonl")
    def support(question):
        return f"We will look into it: {question}"

    @support.score
    async def tone(output):
        "Is the reply warm?"
        return await tk.scorers.rubric(output, "It is warm.", model="openai/gpt-4o-mini", scale=7)

    @support.score
    def short(output):
        return len(output) < 100

    support.manual("correct", "Is it right?")
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team") / "shop")
    project.write("cases.jsonl", "".join(f'{{"id": "q{n}", "question": "Where is order {n}?"}}\n' for n in range(4)))
    project.eval(EVAL)
    project.commit()
    project.git("config", "user.name", "Ann")
    project.git("remote", "add", "origin", "git@example.com:acme/shop.git")
    provider = Provider()
    provider.answer = lambda _: json.dumps({"reason": "It is warm.", "verdict": "6"})
    project.env |= provider.env
    server = serve(project)
    dashboard = project.start("view", "--port", "0")
    run = project.run(code=3)["run"]
    yield SimpleNamespace(project=project, server=server, url=dashboard.stdout.readline().strip(), run=run)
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
def sheet_run(team):
    """A new run of four replies that wait for grades, from a sheet that has neither ids nor scores."""
    number = next(SHEET_NUMBERS)
    rows = "".join(f"Question {n} of sheet {number},Reply {n}\n" for n in range(4))
    path = team.project.write("../replies.csv", f"question,reply\n{rows}")
    return query(team.project, "import", path, "--output", "reply", "--json")["run"]


def call(*args, **options):
    """Playwright keeps an event loop running on this thread, and `share` needs one of its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(in_process.call, *args, **options).result()


def folder_beside(team, name):
    project = Project(team.project.root.parent / name)
    project.root.mkdir(parents=True)
    project.env = team.project.env
    return project


def grades_of(project, run):
    call(project, "export", run, "-o", "../grades.csv")
    with (project.root.parent / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def shown_case(page):
    return page.locator(".review-bar .id").inner_text().removeprefix("case ")


def expect_progress(page, graded):
    expect(page.get_by_role("status")).to_have_text(f"{graded} of 4 trials graded")


def test_two_people_share_and_correct_their_grades_and_nothing_is_lost(team, sheet_run):
    ann, bob = team.project, folder_beside(team, "review")
    call(ann, "export", sheet_run, "-o", bob.root / "run.zip")
    call(bob, "import", "run.zip")
    call(bob, "grade", "--case", "1", "fail", "--note", "Too curt.", "--reviewer", "Bob")
    call(bob, "grade", "--case", "2", "pass", "--reviewer", "Bob")
    link = call(bob, "share").stdout.strip()
    assert link == f"{team.server}repos/shop/runs/{sheet_run}"

    for case in "12":
        call(ann, "grade", "--run", sheet_run, "--case", case, "pass", "--note", f"Fine {case}.")
    assert "reviewers disagree on 1 score" in call(ann, "share", sheet_run).stderr
    call(bob, "import", f"{link}/trials?status=failed")
    (between,) = query(bob, "agreement", "--json")["reviewers"]
    assert [(pair["reviewers"], pair["agreed"], pair["n"]) for pair in between["pairs"]] == [(["Ann", "Bob"], 1, 2)]
    assert re.search(r"Ann: pass, Fine 1\.\s+Bob: fail, Too curt\.", call(bob, "agreement").stdout)
    assert grades_of(bob, sheet_run)["1"]["status"] == "failed"

    call(bob, "grade", "--case", "1", "pass", "--reviewer", "Bob")
    call(bob, "share", "--replace-grades")
    call(ann, "import", link)
    row = grades_of(ann, sheet_run)["1"]
    assert (row["status"], row["note.quality.Ann"], row["note.quality.Bob"]) == ("passed", "Fine 1.", "Too curt.")
    assert "Bob: fail, Too curt." in call(ann, "show", sheet_run, "1").stdout
    assert 'no run "none"' in call(ann, "import", f"{team.server}repos/shop/runs/none", code=2).stderr
    assert "not a link to a run" in call(ann, "import", team.server, code=2).stderr


def test_repositories_with_one_name_and_different_owners_stay_apart(team, sheet_run):
    assert "/repos/shop/" in call(team.project, "share", sheet_run).stdout
    other = folder_beside(team, "other/shop")
    other.write("replies.csv", "output\nHello\n")
    commit = other.commit()
    call(other, "import", "replies.csv")
    other.git("remote", "add", "origin", "https://example.com/otherteam/shop")
    assert "/repos/otherteam-shop/" in call(other, "share").stdout

    call(team.project, "share", team.run)
    acme_commit = team.project.git("rev-parse", "HEAD")
    assert acme_commit != commit
    call(other, "fetch", acme_commit, "-o", "../base.zip", code=3)
    other.git("remote", "set-url", "origin", "https://user:password@example.com:8443/Acme/Shop.git/")
    call(other, "fetch", acme_commit, "-o", "../base.zip")


def test_a_note_survives_every_way_of_leaving_it(team, sheet_run, page):
    page.goto(f"{team.url}runs/{sheet_run}/review")
    first, note = shown_case(page), page.get_by_label("Note on quality")
    page.keyboard.type("nneeds proof\nv")
    expect(page.get_by_role("link", name="Hide the verdict")).to_be_visible()
    expect(note).to_have_value("needs proof")
    note.fill("needs more proof")
    page.get_by_role("link", name="Skip J").click()
    expect(note).to_have_value("")
    second = shown_case(page)
    note.fill("typed, then closed")
    page.goto("about:blank")
    until(lambda: grades_of(team.project, sheet_run)[second].get("note.quality.Ann") == "typed, then closed")

    trial = grades_of(team.project, sheet_run)[first]["trial"].removeprefix("t-")
    page.goto(f"{team.url}trials/{trial}")
    for verdict, status in (("Pass", "passed"), ("Fail", "failed")):
        page.get_by_role("button", name=verdict).click()
        expect(page.locator("h1")).to_contain_text(status)
    assert grades_of(team.project, sheet_run)[first]["note.quality.Ann"] == "needs more proof"


def test_quick_keys_grade_one_trial_each_and_the_queue_leads_back_to_them(team, sheet_run, page):
    page.goto(f"{team.url}runs/{sheet_run}/review")
    first = shown_case(page)
    page.keyboard.type("pfnpoor proof\nf")
    expect_progress(page, 3)
    rows = grades_of(team.project, sheet_run)
    assert rows[first]["status"] == "passed"
    found = sorted((row["status"], row["note.quality.Ann"]) for row in rows.values())
    assert found == [("failed", ""), ("failed", "poor proof"), ("passed", ""), ("unscored", "")]

    page.get_by_role("link", name="Queue").click()
    expect(page.locator("tbody tr")).to_have_count(4)
    for choice, rows_shown in (("With a note", 1), ("Graded by me", 3), ("For me to grade", 1), ("All trials", 4)):
        page.get_by_label("Progress").select_option(label=choice)
        expect(page.locator("tbody tr")).to_have_count(rows_shown)
    assert serious_findings(page) == []
    page.get_by_role("link", name=first, exact=True).click()
    expect(page.get_by_role("button", name="Pass")).to_have_attribute("aria-pressed", "true")


def test_a_second_tab_does_not_overwrite_a_grade_unnoticed(team, sheet_run, browser):
    # The refusal is an error in the browser's console, so these pages are not watched.
    with browser.new_context() as context:
        tabs = [context.new_page(), context.new_page()]
        for tab in tabs:
            tab.goto(f"{team.url}runs/{sheet_run}/review")
        case = shown_case(tabs[0])
        tabs[0].keyboard.press("f")
        expect_progress(tabs[0], 1)
        tabs[1].keyboard.press("p")
        expect(tabs[1].get_by_role("alert")).to_contain_text('already graded "quality" as fail')
        assert grades_of(team.project, sheet_run)[case]["status"] == "failed"
        tabs[1].keyboard.press("p")
        until(lambda: grades_of(team.project, sheet_run)[case]["status"] == "passed")


def test_all_criteria_are_on_one_screen_with_the_judges_scale_and_a_new_score(team, page):
    page.goto(f"{team.url}runs/{team.run}/review")
    page.get_by_text("Add a score").click()
    page.get_by_label("Name").fill("clarity")
    page.get_by_label("Scale").select_option("3")
    page.get_by_role("button", name="Add the score").click()
    expect(page.locator(".criterion h3")).to_contain_text(["tone", "correct", "clarity", "short"])
    expect(page.get_by_role("group", name="tone").locator(".rating button")).to_have_count(7)
    assert "It is warm" not in page.content()
    assert serious_findings(page) == []

    case = shown_case(page)
    page.keyboard.type("4p3")
    expect_progress(page, 1)
    row = grades_of(team.project, team.run)[case]
    columns = ("human.tone", "human.correct", "human.clarity", "judge.short", "status")
    assert [row[column] for column in columns] == ["0.5", "1.0", "1.0", "1.0", "passed"]
    assert float(row["judge.tone"]) == 5 / 6
    refusal = call(team.project, "grade", "--run", team.run, "--case", case, "tone=1", code=2)
    assert "lowest or the highest" in refusal.stderr

    rescored = json.loads(team.project.cli("rescore", team.run, "--json", code=3).stdout)["run"]
    call(team.project, "grade", "--run", rescored, "--case", case, "clarity=1", "--reviewer", "Bob")
    assert grades_of(team.project, rescored)[case]["human.clarity.Ann"] == "1.0"


def test_a_trial_is_added_to_a_dataset_with_a_corrected_answer(team, sheet_run, page):
    for run, file in ((team.run, "cases.jsonl"), (sheet_run, "new.csv")):
        page.goto(f"{team.url}runs/{run}/review")
        page.get_by_role("link", name="Add to a dataset").click()
        page.get_by_label("Corrected answer").fill("It ships today.")
        if run == sheet_run:
            page.get_by_label("Dataset").fill("../outside.csv")
            page.get_by_role("button", name="Add the case").click()
            expect(page.get_by_role("alert")).to_contain_text("outside the project")
            page.get_by_label("Dataset").fill(file)
        page.get_by_role("button", name="Add the case").click()
        expect(page.get_by_role("status")).to_contain_text(file)
        assert "It ships today." in (team.project.root / file).read_text().splitlines()[-1]


def test_a_signed_in_colleague_grades_on_the_server_and_sees_the_disagreement(team, sheet_run, page):
    for case in "1234":
        call(team.project, "grade", "--run", sheet_run, "--case", case, "pass", "--note", "Ann likes it.")
    link = call(team.project, "share", sheet_run).stdout.strip()
    page.goto(link)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Review").click()
    page.get_by_label("Your name").fill("Zoë")
    page.keyboard.press("Enter")
    expect_progress(page, 0)
    assert "Ann likes it" not in page.content()
    page.keyboard.type("nNo source.\nfp")
    expect_progress(page, 2)
    page.get_by_role("link", name="Agreement").click()
    expect(page.get_by_role("row", name="Ann and Zoë")).to_contain_text("50.0%")
    for note in ("No source.", "Ann likes it."):
        expect(page.locator(".reviews")).to_contain_text(note)
    assert serious_findings(page) == []


def test_only_the_servers_own_pages_can_grade_and_signing_out_ends_the_session(team, sheet_run):
    link = call(team.project, "share", sheet_run).stdout.strip()

    def sign_in():
        response = ask(f"{team.server}sign-in", "POST", urlencode({"token": TOKEN, "reviewer": "Cy"}), FORM)
        return {"Cookie": "; ".join(each.partition(";")[0] for each in response.headers.get_all("Set-Cookie"))}

    def grade(headers):
        trial = load_trial("1", str(team.project.root))[0].result.trial.id
        body = urlencode({"trial": trial, "grade": "pass"})
        return ask(f"{team.server}repos/shop/grade", "POST", body, FORM | headers).status

    cookie, other_cookie = sign_in(), sign_in()
    own = {"Origin": team.server.rstrip("/")}
    for foreign in ({}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, own | {"Sec-Fetch-Site": "same-site"}):
        assert grade(cookie | foreign) == 403
    assert (grade(own), grade(cookie | own)) == (401, 303)

    ask(f"{team.server}sign-out", "POST", "", cookie)
    assert (ask(link, headers=cookie).status, grade(cookie | own)) == (401, 401)
    assert ask(link, headers=other_cookie).status == 200


def test_a_report_leaves_the_project_clean_and_share_names_what_does_not(project):
    project.eval("@tk.eval\ndef fine(): pass")
    project.commit()
    project.run()
    for flags in ([], ["-o", "out/report.html"], ["--site", "public"]):
        call(project, "report", *flags)
    assert not read_git_state(project.root).dirty
    project.write("page.html", "<title>My own</title>")
    project.run()
    refusal = call(project, "share", "-o", "../out", code=2).stderr
    assert "page.html (untracked)" in refusal and "report.html" not in refusal

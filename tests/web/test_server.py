import io
import json
import re
import socket
import zipfile
from pathlib import Path
from urllib.parse import urlencode, urljoin, urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from support.browser import chromium, serious_findings, watched_page
from support.in_process import call
from support.servers import BEARER, TOKEN, WITH_FILES, ask, free_ports, serve

from trialkit.web import auth

NOBODY_SIGNED_OUT = Path(__file__).with_name("no-such-folder")
HTML = {"Accept": "text/html"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def committed(project, factor=2):
    project.eval(WITH_FILES.replace("FACTOR", str(factor)))
    return project.commit()


def served(project, link, key):
    (file := project.root.parent / "served.zip").write_bytes(ask(f"{link}/bundle").body)
    return [each[key] for each in json.loads(call(project, "trials", file, "--format", "json").stdout)]


def test_a_shared_run_opens_under_a_base_path_after_one_sign_in(project):
    commit, id = committed(project), project.run()["run"]
    address = serve(project, "--base-path", "team/evals/")
    link = call(project, "share").stdout.strip()
    assert link == f"{address}repos/project/runs/{id}" and address.endswith("/team/evals/")
    project.git("remote", "add", "origin", "git@example.com:acme/Other.git")
    assert "/repos/other/" in call(project, "share").stdout

    for path in ("", "repos", "repos/project/", f"repos/project/runs/{id}/bundle", "repos/project/changes", "none"):
        assert ask(address + path, headers={}).status == 401
    form = urljoin(address, ask(link, headers=HTML).headers["Location"])
    assert b'type="password"' in ask(form, headers=HTML).body
    wrong = ask(form, "POST", "token=wrong", FORM)
    assert wrong.status == 403 and "Set-Cookie" not in wrong.headers
    right = ask(form, "POST", urlencode({"token": TOKEN}), FORM)
    assert urljoin(address, right.headers["Location"]) == link
    cookie = right.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    browser = {"Cookie": cookie.partition(";")[0]}
    assert ask(f"{address}repos/project/runs", "POST", b"", browser).status == 401
    away = ask(f"{address}sign-in?next=//example.com/", "POST", urlencode({"token": TOKEN}), FORM)
    assert away.headers["Location"] == "/team/evals/"

    seen = set()
    for page in ("repos", "repos/project/commits", f"repos/project/commits/{commit[:7]}", f"repos/project/runs/{id}"):
        seen.update(re.findall(r'(?:href|src)="(/[^"?#]*)"', ask(address + page, headers=browser).body.decode()))
    expected = ("repos", "repos/other/", "repos/project/commits", f"repos/project/commits/{commit}", "app.css")
    assert {f"/team/evals/{path}" for path in expected} <= seen
    assert {
        path: status for path in seen if (status := ask(urljoin(address, path), headers=browser).status) != 200
    } == {}
    assert ask(f"{address}repos/project/start").status == 404


def test_an_upload_brings_a_run_up_to_date_and_loses_nobodys_grade(project):
    project.eval("""
        import os

        @tk.eval(cases=[{"id": "a"}, {"id": "b"}])
        def flaky():
            return os.environ["ANSWER"]

        @flaky.score
        def good(output):
            return True
    """)
    project.run(code=3)
    call(project, "export", "-o", "old.zip")
    serve(project)
    link = call(project, "share").stdout.strip()
    assert "already has" in call(project, "share").stderr
    project.cli("run", "--resume", "--retry-errors", env={"ANSWER": "yes"}, code=0)
    call(project, "share")
    assert "already has" in call(project, "share", "old.zip").stderr
    assert served(project, link, "output") == ["yes", "yes"]

    colleague = {"TRIALKIT_STORE": str(project.root / "theirs")}
    call(project, "import", "../served.zip", env=colleague)
    for case, grade, reviewer, env, statuses, warned in (
        ("a", "fail", "Bob", colleague, ["failed", "passed"], False),
        ("b", "fail", "Ann", {}, ["failed", "failed"], False),
        ("a", "pass", "Ann", {}, ["failed", "failed"], True),
    ):
        call(project, "grade", "--case", case, f"good={grade}", "--reviewer", reviewer, env=env)
        assert ("reviewers disagree on 1 score" in call(project, "share", env=env).stderr) == warned
        assert served(project, link, "status") == statuses
    call(project, "grade", "--case", "b", "good=clear", "--reviewer", "Ann")
    call(project, "share", "--replace-grades")
    assert served(project, link, "status") == ["failed", "passed"]


def test_ci_fetches_the_baseline_of_the_merge_base(project):
    commit, whole = committed(project), project.run()["run"]
    project.run("--limit", 2)
    project.git("switch", "-c", "topic")
    project.eval(WITH_FILES.replace("FACTOR", "3"))
    dirty = project.run(code=1)["run"]
    address = serve(project)
    assert "--allow-dirty" in call(project, "share", code=2).stderr
    assert "nothing has been shared" in call(project, "fetch", "main", "-o", "../base.zip", code=3).stderr
    done = call(project, "share", "--all")
    assert len(done.stdout.split()) == 2 and f"left out: run {dirty}" in done.stderr
    call(project, "share", "--allow-dirty")
    project.commit()
    assert commit[:12] in call(project, "fetch", "main", "-o", "../base.zip").stderr
    assert json.loads(call(project, "show", "../base.zip", "--json").stdout)["run"] == whole
    assert project.run("--base", "../base.zip", code=1)["compare"]["verdict"] == "worse"
    link = call(project, "share").stdout.strip()
    assert b"worse" in ask(link).body.lower()
    assert "no baseline" in call(project, "fetch", "main", "--project", "x", "-o", "../x.zip", code=3).stderr
    for wrong in (f"{address}evals", f"{address}repos/project"):
        assert "not the server's address" in call(project, "share", "--to", wrong, code=2).stderr
        assert "base path" in call(project, "fetch", "main", "--from", wrong, "-o", "../x.zip", code=2).stderr
    assert not (project.root.parent / "x.zip").exists()


def test_bad_uploads_are_refused_whole_and_no_token_is_logged(project):
    committed(project)
    project.run()
    call(project, "export", "-o", "../run.zip")
    sound = (project.root.parent / "run.zip").read_bytes()
    address = serve(project, "--max-upload", 1, "--repo", "project")
    server, runs = project.started[-1], f"{address}repos/project/runs"

    def with_member(name, content):
        with zipfile.ZipFile(file := io.BytesIO(sound), "a", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr(name, content)
        return file.getvalue()

    for body, status, words in (
        (sound[:-40], 400, "the upload is truncated"),
        (with_member("../outside", "x"), 400, "unexpected path"),
        (with_member("blobs/" + "0" * 64, bytes(17_000_000)), 400, "unpacks to"),
        (bytes(1_000_001), 413, "--max-upload"),
        (iter([bytes(600_000)] * 2), 413, "--max-upload"),
    ):
        refusal = ask(runs, "POST", body)
        assert (refusal.status, words in refusal.body.decode()) == (status, True)
    head = f"POST /repos/project/runs HTTP/1.1\r\nHost: x\r\nAuthorization: {BEARER['Authorization']}"
    for request in (f"{head}\r\nContent-Length: 500\r\n\r\nshort", f"{head}\x00\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as connection:
            connection.sendall(request.encode())
    assert (
        "missing or wrong" in call(project, "share", env={"TRIALKIT_TOKEN": "not-the-token-0123456789"}, code=2).stderr
    )
    assert 'only "project"' in call(project, "share", "--repo", "other", code=2).stderr
    guesses = [ask(runs, headers={"Trialkit-Token": f"guess-{n}", "X-Forwarded-For": "other"}) for n in range(21)]
    assert (guesses[0].status, 429 in [each.status for each in guesses]) == (401, True)
    assert list((project.root.parent / "served").iterdir()) == []

    assert ask(runs, "POST", sound).status == 200
    assert ask(address).headers["Location"] == "/repos/project/"
    server.terminate()
    logged = "".join(server.communicate())
    assert TOKEN not in logged and "Traceback" not in logged
    assert "cannot be reached" in call(project, "share", "--retries", 0, code=3).stderr


def test_it_does_not_start_without_a_token(project):
    assert "TRIALKIT_TOKEN" in project.cli("serve", "--port", free_ports(1)[0], code=2).stderr
    assert list(project.root.iterdir()) == []


def test_a_cookie_lapses_with_time_and_with_the_token(monkeypatch):
    authenticator, response = auth.Authenticator(TOKEN, "", NOBODY_SIGNED_OUT), web.Response()
    authenticator.sign_in(make_mocked_request("POST", "/", {"X-Forwarded-Proto": "https"}), response)
    (cookie,) = response.cookies.values()

    def bearing(value):
        return make_mocked_request("GET", "/", {"Cookie": f"{cookie.key}={value}"})

    assert (
        cookie["secure"]
        and authenticator.is_authorized(bearing(cookie.value))
        and not authenticator.is_authorized(bearing(f"9{cookie.value}"))
    )
    assert not auth.Authenticator(f"new-{TOKEN}", "", NOBODY_SIGNED_OUT).is_authorized(bearing(cookie.value))
    later = auth.now() + 31 * 86_400
    monkeypatch.setattr(auth, "now", lambda: later)
    assert not authenticator.is_authorized(bearing(cookie.value))


def test_guesses_are_limited_for_each_client_and_for_all(monkeypatch):
    authenticator, moment = auth.Authenticator(TOKEN, "", NOBODY_SIGNED_OUT), auth.now()
    monkeypatch.setattr(auth, "now", lambda: moment)
    monkeypatch.setattr(auth, "_MAX_FAILURES_TOTAL", 15)

    def admits(client, **headers):
        return authenticator.is_authorized(
            make_mocked_request("GET", "/", {"X-Forwarded-For": f"forged, {client}"} | headers)
        )

    assert not any(admits("a", Authorization="Bearer an-old-token") for _ in range(12))
    assert admits("a", **BEARER)
    assert not any(admits("a", Cookie=f"trialkit-session=1.{n}") for n in range(9))
    with pytest.raises(web.HTTPTooManyRequests):
        admits("a", **BEARER)
    assert admits("b", **BEARER)
    assert not any(admits(n, Authorization="Bearer guess") for n in range(5))
    with pytest.raises(web.HTTPTooManyRequests):
        admits("b", **BEARER)
    moment += 60
    assert admits("a", **BEARER)


def test_a_colleague_follows_a_link_in_a_browser(project):
    with chromium() as browser, watched_page(browser) as page:
        committed(project)
        project.run()
        serve(project, "--base-path", "/evals")
        page.goto(link := project.cli("share", code=0).stdout.strip())
        assert serious_findings(page) == []
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.wait_for_url(link)
        for target, path in (("nav >> text=Commits", "commits"), ("main a.id", "commits/*"), ("text=Repos", "repos")):
            page.click(target)
            page.wait_for_url(f"**/{path}")
            assert serious_findings(page) == []
        page.click("text=Sign out")
        page.wait_for_url("**/sign-in")
        page.goto(link)
        assert "/sign-in" in page.url

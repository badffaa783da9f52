"""Real Chromium, which fails a test on any console error or request to elsewhere."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

AXE = Path(__file__).parents[2] / ".tools/npm/node_modules/axe-core/axe.min.js"
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_RUN_AXE = "axe.run(document, {preload: false, resultTypes: ['violations']}).then((result) => result.violations)"
# axe's time goes by the element, and the rows of a table or a list come from one template.
_SHORTEN = "document.querySelectorAll(':is(tbody > tr, .changed):nth-of-type(n+9)').forEach((each) => each.remove())"


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    # The headless shell has no user interface to start, so it opens a page in half the time.
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not program or not AXE.exists():
        pytest.skip("needs chromium, and axe-core in .tools/npm, which .ci/run installs")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, **options):
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options)
    page, problems = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    own = ("http://127.0.0.1", "file:", "data:", "blob:")
    page.on("request", lambda sent: (":9/" in sent.url or not sent.url.startswith(own)) and problems.append(sent.url))
    yield page
    context.close()
    assert problems == [], problems


def serious_findings(page):
    """It shortens the page's tables."""
    page.evaluate(_SHORTEN)
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    found = page.evaluate(_RUN_AXE)
    return [(v["id"], v["nodes"][0]["html"][:200]) for v in found if v["impact"] in ("serious", "critical")]

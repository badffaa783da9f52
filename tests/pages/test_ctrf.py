import html
import json
import re

from support.sandboxes import engines as engines
from support.sandboxes import lay_out

from trialkit.pages.links import ServerLinks
from trialkit.pages.rendering import render_content
from trialkit.pages.routes import build_page
from trialkit.pages.site import Site
from trialkit.store.database import Store

TESTS = [
    {"name": "test_adds", "status": "passed", "duration": 1500},
    {"name": "test_<b>divides", "status": "failed", "duration": 2, "message": "3 != 4", "trace": "line 7"},
    {"name": "test_later", "status": "skipped"},
    {"name": "test_old", "status": "failed", "duration": 2.5, "start": 1.7e9}
    | {"message": "The test failed in the call phase", "trace": "> f()\nE   KeyError: 7"},
]


def test_a_trials_page_lists_each_test_of_a_ctrf_report(project):
    files = {"instruction.md": "Go.", "tests/ctrf.json": json.dumps({"results": {"tests": TESTS}})}
    files["tests/test.sh"] = "cd /logs/verifier; cp /tests/ctrf.json .; echo [ >other.json; echo 0 >reward.txt"
    lay_out(project.root / "task", files)
    project.cli("bench", "task", "--agent", "nop")
    [trial] = project.trials()

    with Store(project.root / ".trialkit") as store:
        site = Site(store, ServerLinks(), editable=True)
        page = str(render_content(site, build_page(site, f"/trials/{trial['id']}", {})))
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())
    assert "Tests 2 failed, 1 skipped, 1 passed in logs/verifier/ctrf.json" in text
    assert re.search(r"test_<b>divides \S+ failed .*3 != 4 Trace line 7 .*test_adds \S+ passed 1\.5", text)
    assert re.search(r"test_old \S+ failed 2\.50? s KeyError: 7", text)
    assert "logs/verifier/other.json" in text

"""Several commands on one store at once."""

import json
import signal
from urllib.request import ProxyHandler, build_opener

from support.ledger import EXIT, FEW, Ledger, audit, left_by
from support.project import until


def ended(process):
    out, err = process.communicate(timeout=200)
    assert process.returncode == EXIT and "locked" not in err, f"exit {process.returncode}\n{err}"
    return json.loads(out)


def test_two_runs_and_a_viewer_on_a_new_store_disturb_none(project, tmp_path, calm):
    ledger, store = Ledger(project, tmp_path / "board", FEW), project.root / ".trialkit"
    ledger.hold(FEW - 1)
    viewer = project.start("view", "--port", "0")
    address, _, key = viewer.stdout.readline().strip().partition("/?")
    browser, seen = build_opener(ProxyHandler({})), set()
    runs = [project.start("run", "--json", "-j", "2") for _ in range(2)]

    def look():
        """Any status but 200 raises."""
        front = browser.open(f"{address.rstrip('/')}/?{key}", timeout=60).read().decode()
        for run in (folder.name for folder in store.glob("runs/*") if folder.name in front):
            for page in ("", "/trials", "/cases"):
                browser.open(f"{address.rstrip('/')}/runs/{run}{page}", timeout=60).read()
            seen.add(run)
        return len(seen) == 2

    until(lambda: look() and len(ledger.held()) == 2, 200)
    ledger.release()
    until(lambda: look() and all(run.poll() is not None for run in runs), 200)
    assert [audit(left_by(store, ended(run)), calm) for run in runs] == [[], []]
    viewer.send_signal(signal.SIGINT)
    assert "Traceback" not in viewer.communicate(timeout=60)[1]


def test_of_two_resumes_at_once_one_is_refused(project, tmp_path, calm):
    ledger = Ledger(project, tmp_path / "board", FEW)
    ledger.hold(FEW - 1)
    first = project.start("run")
    until(ledger.held)
    first.kill()
    first.wait()
    since = len(ledger.notes())
    resumes = [project.start("run", "--resume", "--json") for _ in range(2)]
    refused = until(lambda: next((each for each in resumes if each.poll() is not None), None))
    assert (refused.returncode, "still running" in refused.stderr.read()) == (2, True)
    ledger.release()
    resumes.remove(refused)
    assert audit(left_by(project.root / ".trialkit", ended(resumes[0])), calm) == []
    assert {note.pid for note in ledger.notes("began", since)} == {resumes[0].pid}

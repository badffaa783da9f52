"""Reporters, and the files that a run leaves."""

import json

REPORTERS = """
import json, sys
class ToFile:
    def __init__(self, path): self.path = path
    def __call__(self, event): print(json.dumps(event), file=open(self.path, "a"))
def broken(event):
    event.clear()
    sys.exit(1)
"""


def test_reporters_get_every_event_and_a_broken_one_stops_nothing(project):
    project.write("reporters.py", REPORTERS)
    project.write("trialkit.toml", """
        reporters = ["reporters.py:broken", {use = "reporters.py:ToFile", options = {path = "events"}}]
    """)  # fmt: skip
    project.eval("tk.eval(lambda: tk.log('retrieved', documents=3), name='demo')")
    summary = project.run()
    assert summary["warnings"] == ["the reporter reporters.py:broken raised SystemExit: 1"]
    events = [json.loads(line) for line in (project.root / "events").read_text().splitlines()]
    assert [event["type"] for event in events] == [
        *("run_started", "eval_started", "trial_started", "step"),
        *("log", "trial_finished", "eval_finished", "run_finished"),
    ]
    assert (events[4]["event"], events[4]["data"]) == ("retrieved", {"documents": 3})
    folder = project.root / ".trialkit/runs" / summary["run"]
    assert json.loads((folder / "summary.json").read_text()) == summary
    logged = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    assert logged == [event for event in events if event["type"] not in ("trial_started", "step")]
    assert len(project.trials("--text", "retrieved")) == 1


def test_a_reporter_that_does_not_load_is_a_wrong_request(project):
    project.eval("tk.eval(lambda: None, name='demo')")
    assert "nowhere.py" in project.cli("run", "--reporter", "nowhere.py:report", code=2).stderr

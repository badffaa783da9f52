import json

from msgspec.structs import replace
from support.in_process import printed

from trialkit.store.database import Store

HOUR = 3600


def test_a_resumed_run_counts_only_the_time_that_it_ran(project):
    project.write("trialkit.toml", "")
    project.eval("@tk.eval()\ndef broken(): raise ConnectionError('no route')")
    run_id = project.run(code=None)["run"]
    with Store(project.root / ".trialkit") as store:
        run = store.runs.get(run_id)
        # It ran for an hour, and then waited for four.
        store.runs.save(replace(run, started=run.started - 5 * HOUR, finished=run.started - 4 * HOUR))
    project.run("--resume", run_id, "--retry-errors", code=None)
    assert HOUR < json.loads(printed(project, "runs", "--format", "jsonl"))["duration"] < 1.5 * HOUR

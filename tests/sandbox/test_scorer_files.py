"""What a scorer writes into a sandbox is not the agent's work."""

import pytest

from trialkit.store.database import Store


@pytest.mark.parametrize("agent_uses_sandbox", [True, False])
def test_an_answer_key_is_in_neither_the_snapshot_nor_the_kept_workspace(project, agent_uses_sandbox):
    project.eval(f"""
        @tk.eval(sandbox={{"backend": "folder", "snapshot": True, "files": {{"task.txt": "add"}}}})
        async def solves({"sandbox" if agent_uses_sandbox else ""}):
            {'await sandbox.write("answer.txt", "4")' if agent_uses_sandbox else "pass"}

        @solves.score
        async def correct(sandbox):
            await sandbox.write("key.txt", "4")
            return await sandbox.read("key.txt") == "4"
    """)
    project.run("--keep-sandboxes", "all")
    files = ["answer.txt", "task.txt"] if agent_uses_sandbox else ["task.txt"]
    with Store(project.root / ".trialkit") as store:
        trial = store.trials.get(project.trials()[0]["id"]).trial
    attached = [name for name in trial.attachments if name.startswith("workspace/")]
    assert sorted(attached) == [f"workspace/{name}" for name in files]
    assert sorted(path.name for path in project.root.glob(".trialkit/runs/*/sandboxes/*/*")) == files

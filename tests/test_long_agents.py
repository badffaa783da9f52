"""A long conversation, from a run through the store and a bundle."""

import json
import sqlite3
import zipfile
from contextlib import closing

import zstandard
from support.in_process import call

AGENT = """
import os

@tk.eval(cases=[{"id": "long"}])
async def agent():
    messages = [{"role": "system", "content": "The key is " + os.environ["APP_TOKEN"]}]
    for turn in range(20):
        messages.append({"role": "user", "content": f"page {turn}: " + "words " * 200})
        messages.append((await tk.model("openai/m").chat(messages)).message)
    return "done"

@agent.score
def saw_everything(trial):
    lengths = [len(call.input) for call in trial.calls]
    has_key = all(os.environ["APP_TOKEN"] in call.input[0]["content"] for call in trial.calls)
    return lengths == list(range(2, 42, 2)) and has_key
"""
SECRET = "a-secret-0123456789abcdef"


def test_each_message_is_stored_once_and_every_call_reads_back_whole(project, provider, tmp_path):
    project.env = provider.env | {"APP_TOKEN": SECRET}
    project.eval(AGENT)
    project.run("--workers", 1, "--cache", "use")
    project.cli("rescore", "--workers", 1, code=0)

    shown = json.loads(call(project, "show", "last", "long", "--json").stdout)
    sent = json.dumps([request.body["messages"] for request in provider.requests]).replace(SECRET, "[masked]")
    assert [span["input"] for span in shown["spans"]] == json.loads(sent)

    call(project, "export", "-o", "run.zip")
    with zipfile.ZipFile(project.root / "run.zip") as bundle:
        members = {name: bundle.read(name) for name in bundle.namelist()}
    assert (members["trials.jsonl"].count(b"page 3: "), json.loads(members["trialkit.json"])["version"]) == (1, 2)
    elsewhere = {"TRIALKIT_STORE": str(tmp_path / "elsewhere")}
    call(project, "import", "run.zip", env=elsewhere)
    assert json.loads(call(project, "show", "last", "long", "--json", env=elsewhere).stdout)["spans"] == shown["spans"]

    for path in (project.root / ".trialkit").rglob("*"):
        if path.is_file():
            content = zstandard.decompress(path.read_bytes()) if "blobs" in path.parts else path.read_bytes()
            assert SECRET.encode() not in content

    line = json.loads(members["trials.jsonl"])
    line["trial"]["packed_spans"]["messages"].pop(3)
    with zipfile.ZipFile(project.root / "damaged.zip", "w") as bundle:
        for name, content in (members | {"trials.jsonl": json.dumps(line)}).items():
            bundle.writestr(name, content)
    assert "a message of span" in call(project, "import", "damaged.zip", code=2).stderr

    with closing(sqlite3.connect(project.root / ".trialkit/trialkit.db")) as db, db:
        db.execute("UPDATE records SET record = ?", (json.dumps(line["trial"]).encode(),))
    assert "the store is damaged" in call(project, "show", "last", "long", code=2).stderr

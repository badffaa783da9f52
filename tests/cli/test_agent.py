import json
import signal
from pathlib import Path

from support.benchmarks import MODEL, SOLVE, SUBMIT, bash, greeting, solver
from support.project import until
from support.provider import Fail
from support.sandboxes import engines as engines
from support.sandboxes import sleeper


def chat(project, lines, *args, code=0):
    return project.cli("agent", *args, input="".join(f"{line}\n" for line in lines), code=code).stdout


def test_unattended_it_solves_a_task_in_a_copy_and_the_session_goes_on(project, provider):
    greeting(project.root / "a")
    provider.answer = solver()
    result = json.loads(chat(project, [], "a", "--model", MODEL, "--yes", "--json"))
    assert (result["stop"], result["reward"], result["commands"]) == ("submitted", 1, 1)
    assert [path.name for path in sorted(Path(result["workspace"]).iterdir())] == ["greeting.txt", "instruction.md"]
    assert not (project.root / "a/greeting.txt").exists()
    provider.answer = solver("cat greeting.txt; ls /tests")
    assert "+hello" in chat(project, ["Show it.", "/diff"], "--resume", "-y")
    assert "hello\nls: cannot access" in provider.requests[-1].text
    assert "Write hello" in provider.requests[-1].body["messages"][1]["content"]
    (listed,) = json.loads(chat(project, [], "--list", "--json"))
    assert (listed["id"], listed["steps"]) == (result["session"], 4)


def test_exit_codes_of_a_task(project, provider):
    greeting(project.root / "a")
    provider.answer = solver("true")
    assert "submitted" in chat(project, [], "a", "--model", MODEL, "-y", code=1)
    chat(project, [], "Do a small thing", "--model", MODEL, "-y", code=0)
    assert "--yes" in project.cli("agent", "a", "--model", MODEL, code=2).stderr
    provider.answer = lambda seen: Fail(503)
    assert "provider error" in project.cli("agent", "a", "--model", MODEL, "-y", code=3).stderr


def test_it_asks_before_each_command(project, provider):
    provider.script(*(bash(f"touch {name} # \x1b[2J") for name in "abcde"), bash("ls"), "Anything else?")
    printed = chat(project, ["Go.", "n", "use another name", "", "y", "always"], "--model", MODEL)
    assert [seen.text for seen in provider.requests[1:3]] == [
        "The user refused this command.",
        "The user refused this command, and said: use another name",
    ]
    assert provider.requests[-1].text == "[exit code 0]\nc\nd\ne"
    assert "Anything else?" in printed and "\x1b" not in printed


def test_apply_loses_nothing_of_the_users(project, provider):
    files = {
        ".gitignore": "build/",
        ".env": "A=1",
        "build/out": "kept",
        "old/a": "",
        "old/.env": "",
        "both": "1",
        "mine": "1",
    }
    for name, text in files.items():
        project.write(name, text)
    change = "ls -A; rm -r old; echo 2 | tee both mine build .env; mkdir new; touch new/b; ln -s /etc link"
    provider.script(bash(change), SUBMIT)
    chat(project, ["Go."], "--model", MODEL, "-y")
    assert provider.requests[1].text.split("\n")[1:5] == [".gitignore", "both", "mine", "old"]
    assert (project.root / "mine").read_text() == "1"
    project.write("both", "3")
    printed = chat(project, ["/apply", "/apply"], "--resume")
    found = {
        str(p.relative_to(project.root)): p.read_text()
        for p in project.root.glob("**/*")
        if p.is_file() and ".trialkit" not in p.parts
    }
    del files["old/a"]
    assert found == files | {"both": "3", "mine": "2\n", "new/b": ""}
    assert "3 files changed" in printed and "0 files changed" in printed and ": both" in printed


def test_ctrl_c_stops_the_turn_and_not_the_session(project, provider):
    sleep, sleeping = sleeper()
    provider.script(bash(f"{SOLVE}; {sleep}"), bash("cat greeting.txt"), SUBMIT)
    process = project.start("agent", "--model", MODEL, "-y")
    print("Go.", file=process.stdin, flush=True)
    until(sleeping)
    process.send_signal(signal.SIGINT)
    until(lambda: not sleeping())
    printed, _ = process.communicate("Show it.\n", timeout=100)
    assert (process.returncode, provider.requests[-1].text) == (0, "[exit code 0]\nhello")
    assert "Stopped." in printed


def test_it_starts_a_benchmark_on_its_model(project, provider):
    greeting(project.root / "a")
    provider.answer = solver()
    assert "PASSED" in chat(project, ["/bench a"], "--model", MODEL)
    assert [(trial["variant"]["model"], trial["status"]) for trial in project.trials()] == [(MODEL, "passed")]

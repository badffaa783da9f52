"""Whatever an eval returns stays text, and the terminal gets what suits it."""

import csv
import io
import os
import pty
import subprocess
from xml.etree import ElementTree

from support.project import COMMAND, until

NASTY = r"""
cycle = []
cycle.append(cycle)
OUTPUTS = ["\x1b[2J\x9b\x07[bold red]x[/]", "\ud800\x00\u2028", "=1+1", "<script>]]>&", b"\xff", {3}, cycle, object()]

@tk.eval(cases=[{"id": f"{n}\x1b[0m"} for n in range(len(OUTPUTS))])
def demo(id): return OUTPUTS[int(id[0])]
demo.score(lambda output: tk.Score(False, str(output)), name="s")
"""


def test_odd_outputs_are_stored_and_inert_everywhere(project):
    project.eval(NASTY)
    run = project.cli("run", "-v", "--junit", "junit.xml", code=1)
    trials = project.trials()
    assert [trial["status"] for trial in trials] == ["failed"] * 8
    assert trials[0]["output"].startswith("\x1b[2J")
    table = project.cli("trials", "--format", "csv").stdout
    shown = [
        run.stdout,
        run.stderr,
        table,
        project.cli("trials").stdout,
        project.cli("trials", "--format", "json").stdout,
    ]
    shown += [project.cli("show", "last", trial["id"][:8], code=0).stdout for trial in trials[:2]]
    assert not set("".join(shown)) & set("\x1b\x9b\x07\x00")
    assert "[bold red]x[/]" in run.stdout
    assert list(csv.DictReader(io.StringIO(table)))[2]["output"] == "'=1+1"
    assert "<script>]]>&" in ElementTree.parse(project.root / "junit.xml").findall(".//failure")[3].text


def test_colour_follows_the_environment(project):
    project.eval("tk.eval(lambda: None, name='demo')")
    assert "\x1b" not in project.cli("run", code=0).stdout
    assert "\x1b[1;32mPASSED" in project.cli("show", env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert "\x1b" not in project.cli("show", env={"FORCE_COLOR": "1", "NO_COLOR": "1"}).stdout
    assert "PASSED" in project.cli("show", env={"PYTHONIOENCODING": "ascii"}, code=0).stdout


def test_a_terminal_shows_counts_time_left_and_each_trials_step(project):
    project.eval("""
        import os, time
        @tk.eval(cases=[{"id": "quick"}, {"id": "slow"}])
        def demo(id):
            while id == "slow" and not os.path.exists("go"): time.sleep(0.01)
    """)
    ours, theirs = pty.openpty()
    run = project.start("run", stderr=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
    seen = bytearray()
    until(
        lambda: (
            seen.extend(os.read(ours, 65536))
            or all(part in seen for part in (b"1 passed", b"left", b"demo slow  function"))
        )
    )
    (project.root / "go").touch()
    assert run.stdout.readline().startswith("PASSED")
    os.close(ours), os.close(theirs)


def test_a_closed_pipe_is_no_traceback(project):
    project.eval("tk.eval(lambda: None, name='demo', cases=[{'n': n} for n in range(2000)])")
    project.run()
    done = subprocess.run(
        f"{COMMAND} trials --format jsonl | head -1", shell=True, cwd=project.root, capture_output=True
    )
    assert (done.stdout.count(b"\n"), done.stderr) == (1, b"")

"""`run --base`: whose code runs, and what is left behind."""

import os
import signal
import site
import subprocess
import sys

import pytest
from support.branches import against_main, branch_off, pass_rate, start, write_app, write_cases, write_eval
from support.project import Project, until

PYPROJECT = """
    [project]
    name = "app"
    version = "1"
    [tool.setuptools]
    packages = ["app"]
    package-dir = {{{}}}
"""


@pytest.mark.parametrize(
    ("folder", "mapping", "flags"),
    [("src/app", '"" = "src"', ["-e"]), ("src/app", '"" = "src"', []), ("code/v2", 'app = "code/v2"', ["-e"])],
    ids=["editable", "copied", "editable through a finder"],
)
def test_an_installed_app(project, folder, mapping, flags):
    write_app(project, name=f"{folder}/__init__.py")
    write_eval(project, name="evals/demo_eval.py")
    write_cases(project, range(20), "evals/cases.jsonl")
    project.write("pyproject.toml", PYPROJECT.format(mapping))
    branch_off(project)
    # An environment inside the project, which borrows trialkit and setuptools from this one.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    (packages,) = (project.root / ".venv").glob("lib/*/site-packages")
    (packages / "0.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")

    def check_branch():
        project.commit()
        uv = [sys.executable, "-m", "uv", "pip", "install", "-q", "--offline", "--no-cache", "--no-build-isolation"]
        subprocess.run([*uv, "--reinstall", "-p", ".venv", *flags, "."], cwd=project.root, check=True)
        command = [".venv/bin/python", "-P", "-m", "trialkit", "run", "--base", "main"]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True)

    project.write("README.md", "Words.")
    done = check_branch()
    assert done.returncode == 0, done.stdout + done.stderr

    write_app(project, [3, 17], f"{folder}/__init__.py")
    project.write("trialkit.toml", "baseline_max_age = 0")
    done = check_branch()
    assert done.returncode == 1, done.stdout + done.stderr
    assert 'stayed broken when run again: "c3" and "c17"' in done.stdout


def test_a_project_in_a_subfolder_whose_app_is_a_subprocess(project):
    project.write("lib/app.py", "print('right')")
    project.write("service/trialkit.toml", "")
    source = """
        import subprocess, sys

        @tk.eval(cases=[{"n": n} for n in range(7)])
        def program(n):
            assert subprocess.check_output([sys.executable, "-m", "app"], text=True) == "right\\n"
    """
    project.eval(source, "service/demo_eval.py")
    branch_off(project)
    project.write("lib/app.py", "print('wrong!')")
    summary = against_main(project, code=1, cwd=project.root / "service", env={"PYTHONPATH": str(project.root / "lib")})
    assert pass_rate(summary)["base"] == 1


@pytest.mark.parametrize("load", ["runpy.run_path(FILE)['X']", "open(FILE).read()"])
def test_heads_file_loaded_by_its_full_path_gives_no_verdict(project, load):
    file = project.write("app.py", "X = 1")
    project.eval(f"import runpy\nFILE = {str(file)!r}\n@tk.eval\ndef loads():\n    assert '1' in str({load})\n")
    branch_off(project)
    project.write("app.py", "X = 2")
    for _ in "first", "and its trials are not reused":
        assert 'base loaded head\'s "app.py"' in against_main(project, code=3)["reasons"][0]


def test_base_setup_makes_what_git_does_not_track(project):
    project.write("generated.py", "X = 1")
    project.eval("import generated\n@tk.eval\ndef loads():\n    assert generated.X\n")
    branch_off(project)
    summary = against_main(project, code=3)
    assert "No module named 'generated'" in summary["reasons"][0]
    assert summary["results"][0]["counts"]["passed"] == 1
    project.write("trialkit.toml", 'base_setup = "exit 7"')
    assert "code 7" in against_main(project, code=3)["reasons"][0]
    project.write("trialkit.toml", """base_setup = 'cp "$TRIALKIT_HEAD/generated.py" .'""")
    project.write("requirements.txt", "rich")
    project.commit()
    assert 'dependencies differ, in "requirements.txt"' in against_main(project)["warnings"][0]


def test_a_missing_base_says_how_to_fetch_it(project, tmp_path):
    project.eval("@tk.eval\ndef fine():\n    pass\n")
    assert "not in a git repository" in against_main(project, code=3)["reasons"][0]
    branch_off(project)
    project.commit()
    project.git("clone", "--depth=1", "--branch=change", f"file://{project.root}", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.git("switch", "--detach")
    summary = against_main(clone, code=3)
    assert summary["results"][0]["counts"]["passed"] == 1
    clone.git(*summary["reasons"][0].split("`")[1].split()[1:])
    assert pass_rate(against_main(clone))["n"] == 1


def test_a_submodule_is_at_the_commit_that_base_pins(project, tmp_path):
    library = Project(tmp_path / "library")
    write_app(library)
    library.commit()
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "library")
    write_eval(project)
    write_cases(project, range(8))
    branch_off(project)
    write_app(project, range(8), "library/app.py")
    against_main(project, code=1, env={"PYTHONPATH": "library"})


def snapshot(root):
    files = (path for path in root.rglob("*") if path.is_file() and not {".trialkit", "__pycache__"} & {*path.parts})
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind_and_a_resume_compares(project, tmp_path, ending):
    slow = "import os, time\ndef double(n):\n    time.sleep(0.2 * ('SLOW' in os.environ))\n    return 2 * n\n"
    start(project, cases=40)
    project.write("app.py", slow)
    project.write("staged.txt", "x")
    project.git("add", "staged.txt")
    (scratch := tmp_path / "scratch").mkdir()
    before, log = snapshot(project.root), tmp_path / "calls"
    as_in_a_hook = {"GIT_INDEX_FILE": str(project.root / ".git/index"), "GIT_DIR": str(project.root / ".git")}
    process = project.start("run", "--base", "main", "-j", 1, env={"TMPDIR": str(scratch), "SLOW": "1"} | as_in_a_hook)
    until(lambda: log.exists() and log.read_text().count("head") > 2)
    os.kill(process.pid, ending)
    process.communicate()
    assert process.returncode == (130 if ending == signal.SIGINT else -signal.SIGKILL)
    until(lambda: not any(scratch.iterdir()))
    assert snapshot(project.root) == before
    assert "INTERRUPTED" in project.cli("show").stdout
    assert pass_rate(project.run("--resume"))["n"] == 40

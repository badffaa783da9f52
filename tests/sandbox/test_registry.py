"""A new backend needs one file and one entry in the registry. Everything else follows from those."""

import shutil
from pathlib import Path

import pytest

import trialkit

TOY_BACKEND = Path(__file__).parents[1] / "support" / "toy_backend.py"


@pytest.fixture
def toy_project(project, tmp_path_factory):
    """A project whose command runs a copy of trialkit's source, to which the toy backend has been added."""
    source = tmp_path_factory.mktemp("source")
    package = shutil.copytree(Path(trialkit.__file__).parent, source / "trialkit")
    shutil.copy(TOY_BACKEND, package / "sandbox/backends/toy.py")
    registry = package / "config/sandbox_backends.py"
    entry = '    "toy": "trialkit.sandbox.backends.toy:ToyBackend",\n'
    registry.write_text(registry.read_text().replace("\n}\n", f"\n{entry}}}\n"))
    project.env["PYTHONPATH"] = str(source)
    return project


def test_an_eval_runs_in_a_new_backend(toy_project):
    toy_project.eval("""
        @tk.eval(sandbox={"image": "plastic:1", "files": {"given.txt": "made of"}})
        async def material(sandbox):
            await sandbox.run('echo "$(cat given.txt) $TOY" > out.txt')

        @material.score
        async def ran_in_the_toy(sandbox):
            return await sandbox.read("out.txt") == "made of plastic:1\\n"
    """)
    # The flag accepts it, and it is selected automatically as the only working backend that runs images.
    for flags in (["--sandbox", "toy"], []):
        assert toy_project.run(*flags)["results"][0]["counts"]["passed"] == 1
    toy_project.run("--sandbox", "bubblewrap", code=1)


def test_doctor_lists_a_new_backend(toy_project):
    lines = toy_project.cli("doctor").stdout.splitlines()
    assert any("toy" in line.split() and "can run sandboxes" in line for line in lines)


def test_a_task_runs_in_a_new_backend(toy_project):
    toy_project.write(
        "task/bench.toml",
        """
        instruction = "Create the file done."
        solution = "solution"
        verify = 'test -f done && test -n "$TOY"'
        """,
    )
    toy_project.write("task/solution/solve.sh", "#!/bin/sh\ntouch done\n")
    toy_project.cli("bench", "task", "--agent", "oracle", "--sandbox", "toy", code=0)
    (trial,) = toy_project.trials()
    assert trial["output"]["reward"] == 1

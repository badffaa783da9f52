"""Packing a project and unpacking it on a node. These tests do not need Ray."""

import os
import sys
from types import ModuleType

import pytest

from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.records.runs import Selection
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.ray import file_selection, local_code, packing, unpacking
from trialkit.runner.ray.missing_files import explain_missing_file

NODE = {"PATH": "/node/bin", "HOME": "/node", "MODE": "the node's", "OWN": "kept"}


@pytest.fixture(autouse=True)
def no_modules_of_the_tests(monkeypatch, tmp_path):
    def of_the_project():
        return {file: top for file, top in local_code.find_local_modules().items() if file.is_relative_to(tmp_path)}

    monkeypatch.setattr(packing, "find_local_modules", of_the_project)


def setup_of(root, env=None, **settings):
    store = root / "results"
    path = [str(root), *sys.path]
    return WorkerSetup(
        "r", {}, Settings(**settings), Selection(), f"{store}/runs/r", str(store), str(root), path, env or {}
    )


def arrived(project, needs=None, **options):
    (node := project.root.with_name("node")).mkdir()
    there = unpacking.unpack_project(
        packing.pack_project(setup_of(project.root, **options), project.root, needs or {}).data, node, NODE
    )
    root = node / project.root.relative_to("/")
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}, there


def imported(monkeypatch, name, file):
    monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    module.__file__ = str(file)


@pytest.mark.parametrize("in_git", [True, False])
def test_ignored_files_keys_stores_and_environments_stay(project, in_git):
    project.write(".gitignore", "data/\n*.log")
    staying = [".env", "keys.txt", "data/big", "a.log", "results/db", ".trialkit/db", "env/pyvenv.cfg", "cases.csv"]
    going = ["app.py", "sub/prömpt 1.txt", "data/small.db"]
    for name in (*staying, *going):
        project.write(name, name)
    if in_git:
        project.commit()
    project.write("new.sh", "").chmod(0o755)
    files, there = arrived(project, ray_files=["data/*.db", "!cases.csv"], env_files=["keys.txt"])
    assert files == {".gitignore", "new.sh", *going}
    assert os.access(f"{there.cwd}/new.sh", os.X_OK)


def test_a_project_that_an_outer_repository_ignores_travels(project):
    project.write(".gitignore", "scratch/")
    project.commit()
    project.write("scratch/deep/app.py", "")
    packed = packing.pack_project(setup_of(root := project.root / "scratch/deep"), root, {})
    assert root / "app.py" in packed.paths


def test_what_a_sandbox_starts_with_travels_even_if_ignored_and_a_link_brings_its_file(project, tmp_path):
    project.write(".gitignore", "repo/")
    project.write("repo/main.c", ""), project.write("repo/main.o", "")
    (tmp_path / "outside").write_text("shared")
    (project.root / "link").symlink_to(tmp_path / "outside")
    files, there = arrived(project, {project.root / "repo": ("*.o",)})
    assert files == {".gitignore", "repo/main.c", "link"}
    assert not os.path.islink(f"{there.cwd}/link")  # noqa: PTH114


def test_an_imported_package_beside_the_project_travels_and_is_on_the_path(project, tmp_path, monkeypatch):
    imported(monkeypatch, "ours.core", project.write("../libs/ours/core.py", ""))
    project.write("../libs/ours/lazy.py", "")
    _, there = arrived(project)
    assert there.path[-1] == f"{tmp_path}/node{tmp_path}/libs"
    assert (tmp_path / there.path[-1] / "ours/lazy.py").is_file()


def test_variables_travel_except_those_of_the_machine(project):
    prompt = project.write("prompt.txt", "")
    ours = {"PATH": "/mine", "HOME": "/me", "CUDA_VISIBLE_DEVICES": "3", "MODE": "fast", "PROMPT": str(prompt)}
    _, there = arrived(project, env=ours | {"PYTHONPATH": f"{project.root}:/opt/mine"})
    assert there.env.items() >= (NODE | {"MODE": "fast", "PROMPT": f"{there.cwd}/prompt.txt"}).items()
    assert (there.env["PYTHONPATH"], there.env.get("CUDA_VISIBLE_DEVICES")) == (there.cwd, None)


def test_what_cannot_travel_is_refused_with_the_remedy(project, monkeypatch):
    def refusal(**settings):
        with pytest.raises(UsageError) as raised:
            packing.pack_project(setup_of(project.root, **settings), project.root, {})
        return str(raised.value)

    project.write(".gitignore", "local.py")
    imported(monkeypatch, "local", project.write("local.py", ""))
    assert 'ray_files = ["local.py"]' in refusal()
    assert "matches nothing" in refusal(ray_files=["locale.py"])
    assert "is relative to the project" in refusal(ray_files=["/etc"])
    os.truncate(project.write("weights/model.bin", ""), (file_selection.MAX_MEGABYTES + 1) << 20)
    assert "limit is 250 MB" in (message := refusal(ray_files=["local.py"]))
    assert "weights" in message


def test_an_error_is_explained_only_if_the_node_is_its_cause(project):
    project.write(".gitignore", "data/\nlazy.py")
    project.write("data/a b.db", ""), project.write("lazy.py", ""), project.write("here.txt", "")
    packed = packing.pack_project(setup := setup_of(project.root), project.root, {})
    missing = "FileNotFoundError: [Errno 2] No such file or directory: '{}'".format

    assert 'ray_files = ["data/a b.db"]' in explain_missing_file(missing("data/a b.db"), setup, packed)
    assert 'ray_files = ["data"]' in explain_missing_file(f"OSError: {project.root}/data does not exist", setup, packed)
    assert "another folder" in explain_missing_file(missing(project.root / "here.txt"), setup, packed)
    assert "outside the project" in explain_missing_file(missing(project.write("../far.txt", "")), setup, packed)
    assert 'ray_files = ["lazy.py"]' in explain_missing_file("No module named 'lazy'", setup, packed)
    assert "Install it on every node" in explain_missing_file("No module named 'numpy'", setup, packed)
    for own in (
        missing("nowhere"),
        missing("here.txt"),
        missing("x" * 999),
        "No module named 'nil'",
        "KeyError: 'data'",
    ):
        assert explain_missing_file(own, setup, packed) is None

import os
from pathlib import Path

import pytest
from support.sandboxes import lay_out

from trialkit.errors import UsageError
from trialkit.sandbox.initial_files import fixed_file_digests
from trialkit.sandbox.selection import choose_sandbox


def test_bubblewrap_is_the_default_and_an_image_prefers_an_engine_that_answers(engines):
    engines.pretend_running("podman")
    assert str(choose_sandbox(True)) == "bubblewrap (the host's system)"
    assert str(choose_sandbox({"image": "alpine:3"})) == "podman (alpine:3)"
    assert str(choose_sandbox({"dockerfile": Path("Dockerfile")})) == "podman (Dockerfile)"
    assert choose_sandbox({"image": "alpine:3", "backend": "podman"}, "bubblewrap").backend == "bubblewrap"
    assert choose_sandbox("folder").backend == "folder"


async def test_without_an_engine_it_says_that_the_image_was_not_used(opened):
    assert (await opened(None, image="alpine:3")).notes == ("the image alpine:3 was not used",)


def test_a_missing_sandbox_says_how_to_get_one_and_is_never_a_folder(engines, monkeypatch):
    monkeypatch.setenv("PATH", str(engines.folder))
    with pytest.raises(UsageError, match=r"(?s)bubblewrap: it is not installed.*docker: no daemon.*apt install"):
        choose_sandbox(True)


def test_a_bubblewrap_that_may_not_start_gives_its_reason(engines):
    engines.script("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    with pytest.raises(UsageError, match="uid map"):
        choose_sandbox("bubblewrap")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("dokcer", 'Did you mean "docker"'),
        ({"file": {}}, 'Did you mean "files"'),
        ({"memory_mb": "2G"}, "memory_mb"),
        ({"workdir": "app"}, "workdir"),
        ({"env": {"A B": "1"}}, "not a valid variable name"),
        ({"binds": {"opt": "."}}, "absolute path"),
        ({"files": ["a"]}, "a folder, a dict"),
        ({"files": {"a": Path("absent")}}, "absent, which does not exist"),
        ({"backend": "folder", "dockerfile": "Dockerfile"}, "plain folder"),
        (3, "True, a backend's name or a dict"),
    ],
)
def test_wrong_options_are_refused_while_planning(option, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        choose_sandbox(option, None, tmp_path)


async def test_files_are_fixed_or_computed(opened, tmp_path):
    lay_out(tmp_path, {"repo/a.py": "a", "repo/.env": "KEY=1", "repo/.git/HEAD": "later", "one.txt": "one"})

    async def later(case):
        return case["n"] * "z"

    files = {"src": Path("repo"), "b": Path("one.txt"), "/data/c": lambda case: str(case["n"]), "d": later}
    sandbox = await opened(files=files, case={"n": 2})
    assert (await sandbox.run("cat src/a.py b /data/c d; ls -A src")).output == "aone2zza.py\n"
    assert await (await opened(files=lambda case: case["folder"], case={"folder": "repo"})).read("a.py") == "a"
    with pytest.raises(TypeError, match='file "a" must be text, bytes or a Path, not int'):
        await opened(files={"a": 1})


def test_fixed_files_have_a_digest_that_follows_their_content(tmp_path):
    def digests():
        given = ("repo", {"a": Path("repo/a"), "b": lambda case: 1 / 0}, lambda case: 1 / 0)
        return [fixed_file_digests(choose_sandbox({"files": files}), tmp_path) for files in given]

    lay_out(tmp_path, {"repo/a": "old"})
    before = digests()
    lay_out(tmp_path, {"repo/.env": "KEY=1"})
    assert digests() == before
    lay_out(tmp_path, {"repo/a": "new"})
    assert [old != new for old, new in zip(before, digests(), strict=True)] == [True, True, False]


async def test_a_folder_is_removed(opened):
    sandbox = await opened("folder")
    assert Path(sandbox.workdir).is_dir()
    await sandbox.close()
    assert not os.path.lexists(sandbox.workdir)

import pytest
from support.engines import podman_service as podman_service
from support.engines import real_engine as real_engine
from support.sandboxes import engines as engines
from support.sandboxes import opened as opened

from trialkit.agents.tools.editor import editor_tool
from trialkit.records.spans import ToolCall


async def edit(sandbox, command, path="a.txt", **arguments):
    call = ToolCall("editor", {"command": command, "path": path, **arguments})
    return (await editor_tool(sandbox).run(call)).text


@pytest.mark.parametrize("backend", ["bubblewrap", "podman"])
async def test_it_creates_edits_and_views_without_python(opened, backend, request):
    if backend == "podman":
        request.getfixturevalue("real_engine")
    sandbox = await opened(backend, image="debian:bookworm")
    await edit(sandbox, "create", "new/run.sh", file_text="echo one\necho '$two'")
    await sandbox.run("chmod +x new/run.sh")
    await edit(sandbox, "str_replace", "new/run.sh", old_str="one", new_str="één")
    await edit(sandbox, "insert", "new/run.sh", insert_line=2, new_str="echo three")
    assert (await sandbox.run("new/run.sh")).output == "één\n$two\nthree\n"
    assert await edit(sandbox, "view", "new/run.sh", view_range=[2, -1]) == "2\techo '$two'\n3\techo three"


async def test_the_rest_of_a_file_keeps_its_bytes(opened):
    sandbox = await opened()
    await sandbox.write("a.txt", b"caf\xe9\r\none\r\ntwo\r\n")
    await edit(sandbox, "str_replace", old_str="one\ntwo", new_str="1\n2")
    await edit(sandbox, "insert", insert_line=0, new_str="top")
    assert await sandbox.read_bytes("a.txt") == b"top\r\ncaf\xe9\r\n1\r\n2\r\n"


async def test_a_mistake_is_explained_and_changes_nothing(opened):
    sandbox = await opened()
    await sandbox.write("a.txt", "aaa\n")
    await sandbox.write("binary", b"\0")
    assert "more than once" in await edit(sandbox, "str_replace", old_str="aa", new_str="b")
    assert "not found" in await edit(sandbox, "str_replace", old_str="b", new_str="c")
    assert "needs `old_str` and `new_str`" in await edit(sandbox, "str_replace", old_str="aaa")
    assert "needs `file_text`" in await edit(sandbox, "create")
    assert "from 0 to 1" in await edit(sandbox, "insert", insert_line=5, new_str="b")
    assert "lines 1 to 1" in await edit(sandbox, "view", view_range=[3, 4])
    assert "No such file" in await edit(sandbox, "view", "missing")
    assert "Error" in await edit(sandbox, "view", ".")
    assert "not a text file" in await edit(sandbox, "view", "binary")
    assert await sandbox.read("a.txt") == "aaa\n"
    assert "wrong" in editor_tool(sandbox).check_arguments({"command": "view", "path": "a\0"})

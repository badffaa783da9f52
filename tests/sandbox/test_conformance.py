"""What every backend must do. `docker` here is the docker command on Podman's socket."""

import asyncio
import tempfile
import tracemalloc
from functools import partial

import pytest
from support.project import until
from support.sandboxes import LONGER, attached, lay_out, sleeper
from support.stepping import step

from trialkit.errors import OutsideError
from trialkit.sandbox.sandbox import CommandResult
from trialkit.sandbox.tree import TreeEntry


@pytest.fixture(params=["bubblewrap", "podman", "docker", "folder"])
def new(request, opened):
    if request.param in ("podman", "docker"):
        request.getfixturevalue("real_engine")
    return partial(opened, request.param)


async def test_a_command_gives_its_code_and_both_streams(new):
    sandbox = await new()
    assert await sandbox.run("echo out; echo err >&2; exit 3") == CommandResult(3, "out\nerr\n")
    assert (await sandbox.run("no-such-program")).exit_code == 127
    assert (await sandbox.run("echo 'unclosed")).exit_code == 2
    assert (await sandbox.run("kill -9 $$")).exit_code == 137
    assert await sandbox.run("python -c 'print(1)' && python3 -c 'print(2)'") == CommandResult(0, "1\n2\n")


async def test_text_reaches_the_command_as_it_is(new):
    value = 'it\'s $HOME `x` \\ "é"\n日本'
    sandbox = await new(env={"A": value, "B": "x"})
    assert (await sandbox.run('printf %s "$A$B"', env={"B": " y"})).output == value + " y"
    assert (await sandbox.run(f"cat <<'END'\n{value}\nEND")).output == value + "\n"
    assert (await sandbox.run("echo \0")).exit_code == (await sandbox.run("#" * 200_000)).exit_code == 126


async def test_files_last_and_the_shell_does_not(new):
    sandbox = await new()
    await sandbox.write("deep/a b.txt", "é\r\n")
    await sandbox.write("raw", b"\xff\0")
    await sandbox.run("cd deep; X=1; cp 'a b.txt' c")
    assert (await sandbox.run('echo "$PWD $X"')).output == f"{sandbox.workdir} \n"
    assert (await sandbox.run("ls", cwd="deep")).output == "a b.txt\nc\n"
    assert await sandbox.read("deep/c") == await sandbox.read("/app/deep/c") == "é\r\n"
    assert await sandbox.read_bytes("raw") == b"\xff\0"
    await sandbox.remove("deep", "never-there")
    assert (await sandbox.run("ls")).output == "raw\n"
    assert (await (await new()).run("ls")).output == ""


async def test_what_is_no_file_raises_as_on_the_host(new):
    sandbox = await new()
    await sandbox.run("mkdir folder; mkfifo pipe")
    with pytest.raises(FileNotFoundError, match=r"missing\.txt"):
        await sandbox.read("missing.txt")
    with pytest.raises(IsADirectoryError):
        await sandbox.read("folder")
    with pytest.raises(OSError, match="pipe"):
        await sandbox.read("pipe")
    with pytest.raises(OSError, match="pipe"):
        await sandbox.write("pipe", "x")


async def test_input_is_closed_and_any_byte_may_be_printed(new):
    assert await (await new()).run(r"cat; read line; printf 'a\377b'") == CommandResult(0, "a\ufffdb")


async def test_a_gigabyte_is_cut_in_the_middle_in_bounded_memory(new):
    sandbox = await new(max_output=1000)
    size = 10**9 if sandbox.spec.backend == "bubblewrap" else 10**8
    tracemalloc.start()
    ran = await sandbox.run(f"echo first; head -c {size} /dev/zero; echo last", timeout=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ran.output.startswith("first\n") and ran.output.endswith("last\n")
    assert ran.truncated and f"{size - 989:,} bytes left out" in ran.output
    assert peak < 10_000_000


async def test_a_timeout_kills_the_command_and_closing_kills_the_rest(new):
    (child, child_runs), (escaped, escaped_runs) = sleeper(), sleeper()
    sandbox = await new()
    await sandbox.run(f"setsid {escaped} &")
    until(escaped_runs)
    for seconds in LONGER:
        if (ran := await sandbox.run(f"echo began; {child}; echo never", timeout=seconds)).output:
            break
    assert ran == CommandResult(124, "began\n", timed_out=True)
    until(lambda: not child_runs())
    assert escaped_runs() and await sandbox.run("true")
    await sandbox.close()
    until(lambda: not escaped_runs())
    with pytest.raises(OutsideError, match="closed"):
        await sandbox.run("true")


async def test_a_cancelled_command_is_killed(new):
    command, runs = sleeper()
    running = asyncio.create_task((await new()).run(f"{command}; true"))
    await asyncio.to_thread(until, runs)
    running.cancel()
    await asyncio.wait([running])
    until(lambda: not runs())


async def test_a_background_process_lives_on_however_much_it_prints(new):
    sandbox = await new()
    await sandbox.run("(until [ -e go ]; do sleep 0.02; done; head -c 1000000 /dev/zero && touch done) &")
    assert await sandbox.run("touch go; until [ -e done ]; do sleep 0.02; done") == CommandResult(0, "")


async def test_commands_run_side_by_side_and_from_another_loop(new):
    sandbox = await new()
    waiting = sandbox.run("until [ -e go ]; do sleep 0.02; done; echo first")
    other = asyncio.to_thread(asyncio.run, sandbox.run("touch go; echo second"))
    assert [ran.output for ran in await asyncio.gather(waiting, other)] == ["first\n", "second\n"]


async def test_the_hosts_variables_are_not_there(new, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    assert "sk-made-up" not in (await (await new()).run("env")).output


async def test_a_snapshot_neither_follows_a_link_nor_blocks_on_a_pipe(new, tmp_path):
    lay_out(tmp_path, {"host/secret": "private"})
    sandbox = await new()
    made = f"ln -s {tmp_path}/host/secret file; ln -s {tmp_path}/host folder; mkfifo pipe; ln -s loop loop"
    await sandbox.run(f"{made}; echo x >a; chmod 4755 a; ln a b; mkdir out; touch out/c d.log")
    tree = (await sandbox.snapshot(exclude=["out/", "*.log"])).complete_tree()
    assert set(tree) == {"a", "b", "file", "folder", "loop"}
    assert tree["file"] == TreeEntry("link", f"{tmp_path}/host/secret".encode())
    assert (tree["b"].data, tree["b"].mode) == (b"x\n", 0o755)
    for path in ("file", "folder/secret", "loop"):
        with pytest.raises(OSError):
            await sandbox.read(path)
    await sandbox.close(tmp_path / "kept")
    assert {path.name for path in (tmp_path / "kept").iterdir()} == {"a", "b", "d.log", "loop", "out"}


async def test_a_snapshot_past_its_limit_says_so(new):
    sandbox = await new(snapshot_mb=1)
    await sandbox.run("truncate -s 2M big; touch small")
    taken = await sandbox.snapshot()
    assert (list(taken.tree), taken.over_limit) == (["small"], ["big"])
    with pytest.raises(OSError, match=r"over 1 MB.*at big"):
        taken.complete_tree()
    assert (await sandbox.snapshot("missing")).tree == {}


async def test_commands_are_spans_and_the_changes_are_attached(new):
    with step() as running:
        sandbox = await new(snapshot=True, exclude=["*.log"], files={"a.txt": "one\n", "b.txt": "gone\n"})
        await sandbox.run("echo two >a.txt; rm b.txt; printf '\\0' >c.bin; touch d.log; echo ok; false")
    await sandbox.close()
    [span] = [span for span in running.spans.values() if span.kind == "command"]
    assert span.input.startswith("echo two") and (span.output, span.attributes) == ("ok\n", {"exit_code": 1})
    assert set(running.attachments) == {"workspace.diff", "workspace/a.txt", "workspace/c.bin"}
    diff = attached(running, "workspace.diff")
    assert "-one\n+two\n" in diff and "-gone\n" in diff and "/dev/null and b/c.bin differ" in diff


async def test_a_bound_socket_is_offered_on_a_loopback_port(new):
    async def shout(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    with tempfile.TemporaryDirectory() as short:
        async with await asyncio.start_unix_server(shout, f"{short}/s"):
            sandbox = await new(binds={"/run/s": f"{short}/s"})
            port = await sandbox.forward("/run/s")
            client = f"s = socket.create_connection(('127.0.0.1', {port})); s.send(b'hi'); s.shutdown(1)"
            assert (await sandbox.run(f'python3 -c "import socket; {client}; print(s.recv(9))"')).output == "b'HI'\n"

"""Connections from the host to a process or a server inside a sandbox."""

import asyncio

import pytest
from support.project import until
from support.sandboxes import sleeper

from trialkit.errors import OutsideError
from trialkit.sandbox import relay_setup, streams
from trialkit.sandbox.host_python import ProbeError
from trialkit.sandbox.streams import open_process, reach_address

# Debian's base image has Perl, and no Python.
SHOUTING_SERVER = """
use IO::Socket; my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8123", Listen => 5);
while (my $client = $server->accept) { print $client uc while <$client>; close $client }
"""


@pytest.mark.parametrize("backend", ["bubblewrap", "podman", "docker"])
async def test_a_process_and_a_server_are_reached_without_python_root_or_a_network(opened, backend, request):
    if backend != "bubblewrap":
        request.getfixturevalue("real_engine")
    sandbox = await opened(backend, gateway=True, image="debian:bookworm", env={"WHO": "me", "PYTHONHOME": "/none"})
    sleep, is_running = sleeper()
    with sandbox.as_user("nobody"):
        async with open_process(sandbox, f'echo oops >&2; read -r line; echo "$line $WHO $PWD"; {sleep}') as process:
            process.writer.write(b"x" * 100_000 + b"\n")
            assert await process.reader.readline() == b"x" * 100_000 + b" me /app\n"
            await asyncio.to_thread(until, is_running)
            assert process.error_output() == "oops\n"
        until(lambda: not is_running())

        await sandbox.run(f"(sleep 0.3; perl -e '{SHOUTING_SERVER}') &")
        async with reach_address(sandbox, "localhost", 8123) as socket_path:
            for word in (b"one", b"two"):
                reader, writer = await asyncio.open_unix_connection(socket_path)
                writer.write(word)
                writer.write_eof()
                assert await reader.read() == word.upper()
                writer.close()


async def test_an_address_that_nothing_serves_is_an_error(opened, monkeypatch):
    monkeypatch.setattr(streams, "CONNECT_SECONDS", 0.1)
    with pytest.raises(OutsideError, match=r"127.0.0.1:8123 cannot be reached from the sandbox: .*refused"):
        async with reach_address(await opened(gateway=True), "127.0.0.1", 8123):
            pass


async def test_the_images_python_is_used_if_the_hosts_cannot_run(opened, monkeypatch):
    def fail(destination):
        raise ProbeError("it is broken")

    monkeypatch.setattr(relay_setup, "_install", fail)
    async with open_process(await opened(gateway=True), "echo hello") as process:
        assert await process.reader.read() == b"hello\n"
    with pytest.raises(OutsideError, match=r"it is broken.*python3: .*not found.*Install python3 in the image"):
        async with open_process(await opened(gateway=True, env={"PATH": "/none"}), "echo hello"):
            pass

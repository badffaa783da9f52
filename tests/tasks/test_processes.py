"""Which processes count as left by the agent."""

import pytest
from support.sandboxes import opened as opened

from trialkit.tasks.processes import ProcessWatcher


@pytest.fixture(params=["bubblewrap", "podman"])
async def sandbox(request, opened):
    if request.param == "podman":
        request.getfixturevalue("real_engine")
    return await opened(request.param, gateway=True)


async def watch(sandbox):
    watcher = ProcessWatcher(sandbox)
    await watcher.start()
    return watcher


async def leave(sandbox, command, name):
    """Returns once the process has taken its name."""
    script = f'(exec -a "{name}" {command}) & until grep -q "^{name}" /proc/$!/cmdline; do sleep .01; done; echo $!'
    return (await sandbox.run(script)).output.strip()


async def test_ended_commands_and_relays_are_not_listed(sandbox):
    watcher = await watch(sandbox)
    await sandbox.forward(sandbox.socket_paths()[1])
    for _ in range(5):
        await sandbox.run("echo done | cat")
        assert await watcher.list_new_commands() == []


async def test_a_process_is_new_whatever_its_command_line(sandbox):
    service_id = await leave(sandbox, "sleep 99", "service")
    await leave(sandbox, "sleep 99", "worker")
    await leave(sandbox, "sleep 99", "untouched")
    watcher = await watch(sandbox)

    await sandbox.run(f"kill {service_id}")
    for name in ("service", "worker", "/.trialkit/agent/python"):
        await leave(sandbox, "sleep 99", name)
    assert await watcher.list_new_commands() == ["/.trialkit/agent/python 99", "service 99", "worker 99"]


async def test_a_service_may_replace_its_workers(sandbox):
    find_worker = "until [ -s worker ] && grep -q ^sleep /proc/$(cat worker)/cmdline; do sleep .01; done"
    await sandbox.run(f"(while :; do sleep 99 & echo $! >worker; wait; done) & {find_worker}")
    watcher = await watch(sandbox)
    await sandbox.run(f"old=$(cat worker); rm worker; kill $old; {find_worker}")
    assert await watcher.list_new_commands() == []


@pytest.mark.parametrize(
    ("name", "value"),
    [("_TIMEOUT_SECONDS", 0), ("_MAX_OUTPUT_BYTES", 100), ("_LIST_PROCESSES", "echo $$; echo $$ 1 ''")],
)
@pytest.mark.parametrize("fails_at_start", [True, False])
async def test_an_incomplete_list_is_not_taken_for_an_empty_one(opened, monkeypatch, name, value, fails_at_start):
    watcher = ProcessWatcher(await opened())
    with monkeypatch.context() as patch:
        if fails_at_start:
            patch.setattr(f"trialkit.tasks.processes.{name}", value)
        await watcher.start()
    if not fails_at_start:
        monkeypatch.setattr(f"trialkit.tasks.processes.{name}", value)
    assert await watcher.list_new_commands() is None

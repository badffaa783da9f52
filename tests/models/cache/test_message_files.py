import os

import pytest

import trialkit as tk
from trialkit.errors import OutsideError
from trialkit.models.cache.disk_cache import DiskCache
from trialkit.tracing.host import CacheAddress


def page(number):
    return f"page {number}: " + "words " * 400


async def converse(run, turns, changed_turn=None):
    messages = []
    with run.trial():
        for turn in range(turns):
            messages.append({"role": "user", "content": page(turn) + ("changed" if turn == changed_turn else "")})
            messages.append((await tk.model("openai/m").chat(messages)).message)
    return messages


def files_with(folder, text):
    return [path for path in folder.rglob("*.json") if text in path.read_text()]


def record(cache, turns, history=range):
    keys = {}
    for turn in range(1, turns + 1):
        address = CacheAddress("calls", f"{turn:024x}")
        messages = [{"role": "user", "content": page(number)} for number in history(turn)]
        keys[address] = {"url": "u", "body": {"system": "rules " * 1000, "messages": messages, "model": "m"}}
        cache.put(address, keys[address], "reply")
        os.utime(cache.paths(address)[0], (turn, turn))
    return keys


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.json"))


async def test_each_message_is_in_one_readable_file_and_the_conversation_replays(provider, new_run):
    run = new_run(cache="use")
    recorded = await converse(run, 12)
    assert len(files_with(run.store.root / "cache", page(5))) == 1
    for path in (run.store.root / "cache").rglob("*.json"):  # As git may do on Windows.
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert (await converse(new_run(cache="only"), 12), len(provider.requests)) == (recorded, 12)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text(path.read_text().replace("words", "x"))])
async def test_a_damaged_message_is_a_miss_that_names_it_and_recording_again_mends_it(provider, new_run, damage):
    run = new_run(cache="use")
    await converse(run, 6)
    (path,) = files_with(run.store.root / "cache", page(3))
    damage(path)
    with pytest.raises(OutsideError, match=f"calls/messages/{path.name} is missing or damaged"):
        await converse(new_run(cache="only"), 6)
    await converse(new_run(cache="use"), 6)
    assert len(await converse(new_run(cache="only"), 6)) == 12


async def test_a_miss_late_in_a_conversation_names_the_message_that_changed(provider, new_run):
    await converse(new_run(cache="use"), 25)
    with pytest.raises(OutsideError, match=r"\), messages\[40\].content was [^;]*changed\"\. Record"):
        await converse(new_run(cache="only"), 25, changed_turn=20)


@pytest.mark.parametrize("history", [range, lambda turn: range(turn // 2, turn), lambda turn: [-turn, *range(turn)]])
def test_keys_come_back_whole_from_files_that_grow_in_proportion(tmp_path, history):
    record(DiskCache(tmp_path / "short"), 10, history)
    keys = record(DiskCache(tmp_path / "long"), 60, history)
    assert size_of(tmp_path / "long") < 7.2 * size_of(tmp_path / "short")
    cache = DiskCache(tmp_path / "long")
    address, key = keys.popitem()
    assert cache.read_whole_key("calls", cache.get(address)) == key


def test_a_cap_counts_the_messages_and_frees_those_that_no_entry_uses(tmp_path):
    record(DiskCache(tmp_path), 20, lambda turn: range(10 * turn, 10 * turn + 4))
    assert DiskCache(tmp_path).prune("calls", 100, 50_000) == 16
    assert size_of(tmp_path) <= 50_000
    cache = DiskCache(tmp_path)
    assert [bool(cache.read(entry.path)) for entry in cache.entries("calls")] == [True] * 4

import tracemalloc

from trialkit.sandbox.diff import diff_trees
from trialkit.sandbox.tar import pack_tar, unpack_tar
from trialkit.sandbox.tree import MB, Snapshot, TreeEntry


async def test_a_large_workspace_is_copied_and_compared_in_little_memory(opened, tmp_path):
    source, destination = await opened(), await opened()
    await source.run("head -c 20000001 /dev/urandom >large; split -b 500000 large; echo one >z.txt")
    tracemalloc.start()
    before = (await source.snapshot()).complete_tree()
    await source.run("echo two >z.txt; printf changed | dd of=large bs=1 seek=9000000 conv=notrunc")
    after = (await source.snapshot()).complete_tree()
    unpacked = Snapshot(100)
    with (tmp_path / "archive").open("w+b") as archive:
        pack_tar(after, archive)
        archive.seek(0)
        unpack_tar(archive, unpacked)
    await destination.write_tree(unpacked.tree)
    diff = diff_trees(before, after)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 15 * MB
    assert await destination.run("md5sum *") == await source.run("md5sum *")
    assert diff.count("diff --git") == 2 and "a/large and b/large differ" in diff and "-one\n+two\n" in diff
    # A task's digest must not depend on whether a file was kept in memory.
    assert after["large"].digest == TreeEntry("file", after["large"].data).digest

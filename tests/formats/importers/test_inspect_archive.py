import zipfile

import zstandard
from support.exchanging import SAMPLES

from trialkit.formats.importers.inspect_archive import ZIP_ZSTANDARD, open_compressed_bytes


def test_zipfile_still_hands_over_compressed_bytes_when_the_crc_is_none():
    """This guards undocumented behaviour of zipfile, without which no Inspect `.eval` log can be read."""
    with zipfile.ZipFile(SAMPLES / "capitals.eval") as archive:
        member = archive.getinfo("header.json")
        assert member.compress_type == ZIP_ZSTANDARD
        with open_compressed_bytes(archive, member) as file:
            compressed = file.read()
    assert len(compressed) == member.compress_size
    assert compressed.startswith(zstandard.FRAME_HEADER)

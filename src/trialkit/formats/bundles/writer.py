"""Writing a run as a bundle."""

import zipfile
from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from trialkit.formats.bundles.layout import (
    BASE_FOLDER,
    FORMAT_VERSION,
    MANIFEST_FILE,
    TRIALS_FILE,
    UNPACKED_FORMAT_VERSION,
    Manifest,
    TrialLine,
)
from trialkit.formats.portable_run import PortableRun
from trialkit.masking.secrets import Secrets
from trialkit.records.trials import pack_trial
from trialkit.values.record import Record

# ZIP keeps a Unix file mode in the upper 16 bits of a member's attributes. This is a regular file with rw-r--r--.
_REGULAR_FILE_ATTRIBUTES = 0o100644 << 16


def write_bundle(portable: PortableRun, file: IO[bytes], secrets: Secrets) -> list[str]:
    """Write a run to `file`, and return the keys of the attachments that could not be read.

    The same run always gives the same bytes.
    """
    with zipfile.ZipFile(file, "w") as archive:
        if portable.base is None:
            return _write_run(portable, archive, "", secrets, UNPACKED_FORMAT_VERSION).missing_blobs
        base = _write_run(portable.base, archive, BASE_FOLDER, secrets, UNPACKED_FORMAT_VERSION)
        # Readers check only the top-level manifest's version, so it must cover the base too.
        head = _write_run(portable, archive, "", secrets, base.version)
        return base.missing_blobs + head.missing_blobs


def _write_run(
    portable: PortableRun, archive: zipfile.ZipFile, folder: str, secrets: Secrets, min_version: int
) -> Manifest:
    """Write one run into a folder of the archive, and return its manifest."""
    version = min_version
    blob_keys: set[str] = set()

    def read_trial_lines() -> Iterator[TrialLine]:
        nonlocal version
        for place, result in portable.read_results():
            blob_keys.update(attachment.blob for attachment in result.trial.attachments.values())
            trial = pack_trial(result.trial)
            if trial.packed_spans:
                version = FORMAT_VERSION
            yield TrialLine(place, trial, result.grades)

    for eval_index in range(len(portable.run.evals)):
        _write_records(archive, f"{folder}cases/{eval_index}.jsonl", portable.read_cases(eval_index), secrets)
    trial_count = _write_records(archive, folder + TRIALS_FILE, read_trial_lines(), secrets)

    missing_blobs = []
    for key in sorted(blob_keys):
        content = portable.read_blob(key)
        if content is None:
            missing_blobs.append(key)
            continue
        with _create_member(archive, f"{folder}blobs/{key}") as member:
            member.write(content)

    manifest = Manifest(
        version=version,
        run=portable.run,
        trials=trial_count,
        findings=dict(portable.findings),
        missing_blobs=missing_blobs,
    )
    _write_records(archive, folder + MANIFEST_FILE, [manifest], secrets)
    return manifest


def _write_records(archive: zipfile.ZipFile, name: str, records: Iterable[Record], secrets: Secrets) -> int:
    """Write records as JSON Lines with their secrets masked, and return how many there were."""
    count = 0
    with _create_member(archive, name) as member:
        for record in records:
            line = secrets.mask_bytes(msgspec.json.encode(record))
            member.write(line + b"\n")
            count += 1
    return count


def _create_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # ZipInfo's default timestamp is a constant, which keeps the archive reproducible.
    info = zipfile.ZipInfo(name)
    info.compress_type = zipfile.ZIP_DEFLATED
    info.external_attr = _REGULAR_FILE_ATTRIBUTES
    return archive.open(info, "w", force_zip64=True)

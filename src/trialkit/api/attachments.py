"""`trialkit show RUN TRIAL --attachments DIR`."""

import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from trialkit.api.stored import PathLike, WholeTrial, opened_run, store_folder
from trialkit.errors import UsageError
from trialkit.records.outputs import Attachment
from trialkit.store.blobs import Blobs

_LONGEST = 200
"""Bytes in a name, which leaves room for a number under the usual limit of 255."""
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def save_attachments(
    trials: list[WholeTrial], run: str | None, folder: Path, config: PathLike | None = None
) -> Iterator[Path]:
    """Write each one, and give its path. Several trials get a folder each."""
    if run is None:
        blobs = Blobs(store_folder(config) / "blobs")
    else:
        with opened_run(run, config) as (store, _):
            blobs = store.blobs
    for _, _, result in trials:
        trial = result.trial
        for name, attachment in trial.attachments.items():
            if (content := blobs.get(attachment.blob)) is None:
                raise UsageError(f'the attachment "{name}" of trial {trial.id} is missing from the store, or damaged')
            try:
                yield _write(folder / trial.id if len(trials) > 1 else folder, _file_name(name, attachment), content)
            except OSError as error:
                raise UsageError(f"{folder} cannot be written: {error.strerror}") from None


def _file_name(name: str, attachment: Attachment) -> PurePosixPath:
    """An agent may have chosen the name, so it leads to no other folder, hides no file, and passes for no flag."""
    safe = re.sub(r"[^\w.+ -]+", "_", name).lstrip("._ -").rstrip(". ") or "attachment"
    safe = safe.encode()[-_LONGEST:].decode(errors="ignore").lstrip(". -")
    known = attachment.media_type != "application/octet-stream" and "." not in safe
    suffix = mimetypes.guess_extension(attachment.media_type) if known else None
    return PurePosixPath("_" * bool(_DEVICES.match(safe)) + safe + (suffix or ""))


def _write(folder: Path, name: PurePosixPath, content: bytes) -> Path:
    """Never over another file, nor through a link. A file that already has this content is left as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    path, copy = folder / name, 1
    while path.is_symlink() or path.exists():
        if not path.is_symlink() and path.is_file() and path.read_bytes() == content:
            return path
        copy += 1
        path = folder / f"{name.stem}-{copy}{name.suffix}"
    with path.open("xb") as file:
        file.write(content)
    return path

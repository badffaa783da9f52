"""`trialkit show RUN TRIAL --attachments DIR`: copy a trial's attachments out of the store."""

import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from trialkit.api.stored import TrialDetails, open_run
from trialkit.api.stored_run import PathLike, store_folder
from trialkit.errors import UsageError
from trialkit.records.outputs import Attachment
from trialkit.store.blobs import Blobs

_MAX_NAME_BYTES = 200
"""This leaves room for a number and an extension under the usual limit of 255."""
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def save_attachments(
    trials: list[TrialDetails], run: str | None, folder: Path, config: PathLike | None = None
) -> Iterator[Path]:
    """Write each attachment into `folder`, and yield its path. Several trials get a subfolder each."""
    if run is None:
        blobs = Blobs(store_folder(config) / "blobs")
    else:
        with open_run(run, config) as (store, _):
            blobs = store.blobs
    for _, _, result in trials:
        trial = result.trial
        destination = folder / trial.id if len(trials) > 1 else folder
        for name, attachment in trial.attachments.items():
            content = blobs.get(attachment.blob)
            if content is None:
                raise UsageError(f'the attachment "{name}" of trial {trial.id} is missing from the store, or damaged')
            try:
                yield _write_new_file(destination, _safe_file_name(name, attachment), content)
            except OSError as error:
                raise UsageError(f"{folder} cannot be written: {error.strerror}") from None


def _safe_file_name(name: str, attachment: Attachment) -> PurePosixPath:
    """An agent may have chosen the name, so it must not lead to another folder, be hidden, or look like a flag."""
    safe = re.sub(r"[^\w.+ -]+", "_", name)
    safe = safe.lstrip("._ -").rstrip(". ") or "attachment"
    # Keep the end of a long name, since it has the extension.
    safe = safe.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    safe = safe.lstrip(". -")
    if _WINDOWS_DEVICE_NAME.match(safe):
        safe = f"_{safe}"
    if "." not in safe and attachment.media_type != "application/octet-stream":
        safe += mimetypes.guess_extension(attachment.media_type) or ""
    return PurePosixPath(safe)


def _write_new_file(folder: Path, name: PurePosixPath, content: bytes) -> Path:
    """Write under the first free name, never over a file or through a link. An identical file is reused."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / name
    number = 1
    while path.is_symlink() or path.exists():
        if not path.is_symlink() and path.is_file() and path.read_bytes() == content:
            return path
        number += 1
        path = folder / f"{name.stem}-{number}{name.suffix}"
    with path.open("xb") as file:
        file.write(content)
    return path

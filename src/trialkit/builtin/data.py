"""Reads a benchmark's files, from `TRIALKIT_DATA_DIR` or else from the user's folder of downloads."""

import codecs
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from trialkit.builtin.sources import Source, find_source
from trialkit.errors import UsageError, quote_names


def load_data(benchmark: str, warn: Callable[[str], None] | None = None) -> dict[str, bytes]:
    """Return the content of each of a benchmark's published files, by its path. They are downloaded on first use.

    If `TRIALKIT_DATA_DIR` lacks some of the benchmark's subtasks, that is an error unless you give `warn`. It is then
    called with a message, and the files of those subtasks are left out.
    """
    source = find_source(benchmark)
    data_folder = os.environ.get("TRIALKIT_DATA_DIR")
    if not data_folder:
        from trialkit.builtin.downloads import download_once  # This imports an HTTP client, which is slow.

        return download_once(benchmark, source)

    folder = Path(data_folder).expanduser().absolute() / benchmark
    return {file: _read_checked(folder, file, source) for file in _list_usable_files(folder, source, warn)}


def _list_usable_files(folder: Path, source: Source, warn: Callable[[str], None] | None) -> list[str]:
    """Return the files of the subtasks that a folder has in full."""
    missing = [file for file in source.sha256 if not (folder / file).exists()]
    if not missing:
        return list(source.sha256)

    lacking_subtasks = sorted({_get_subtask(file) for file in missing})
    usable = [file for file in source.sha256 if _get_subtask(file) not in lacking_subtasks]
    if warn is None or not usable:
        raise UsageError(
            f"TRIALKIT_DATA_DIR is set, so nothing is downloaded, but {folder} lacks {quote_names(missing, 3)}. "
            f"Copy the data there from commit {source.commit} of {source.repository}, or unset TRIALKIT_DATA_DIR."
        )
    subtask_count = len({_get_subtask(file) for file in source.sha256})
    warn(
        f"these results are not for the whole benchmark: {folder} lacks {len(lacking_subtasks)} of its "
        f"{subtask_count} subtasks, {quote_names(lacking_subtasks, 5)}. Add their files, or unset TRIALKIT_DATA_DIR."
    )
    return usable


def _get_subtask(file: str) -> str:
    """A subtask's files share its name, as `bbh/snarks.json` and `cot-prompts/snarks.txt` do."""
    return PurePosixPath(file).stem


def _read_checked(folder: Path, file: str, source: Source) -> bytes:
    path = folder / file
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    if path.suffix != ".gz":
        # Git and editors on Windows add these. The published text files have neither.
        content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if not source.is_published_content(file, content):
        raise UsageError(
            f"{path} is not the published file: its SHA-256 digest is not {source.sha256[file]}. Replace it from "
            f"commit {source.commit} of {source.repository}, or unset TRIALKIT_DATA_DIR. To run fewer cases, use "
            "--sample. To run other cases, copy the benchmark's eval file and change its cases."
        )
    return content

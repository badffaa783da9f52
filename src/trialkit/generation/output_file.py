"""Chooses the file for drafted cases, and writes it. An existing file is never changed."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import msgspec
from ruamel.yaml import YAML

from trialkit.datasets.files import FORMATS
from trialkit.datasets.source import CaseSource
from trialkit.disk.files import explain_full_disk
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.values.json_data import Json

_WRITABLE_FORMATS = ("jsonl", "json", "yaml")


def choose_output(eval: Eval, given: Path | None) -> Path:
    """Return the file to write, or raise UsageError. Call this before paying for any case.

    The default is the eval's own dataset if that does not exist yet, and otherwise a new file beside the eval.
    """
    path = given.absolute() if given else _choose_default(eval)
    if os.path.lexists(path):
        raise UsageError(f"{given} already exists, and generate never overwrites a file. Choose another with -o.")
    if not _has_writable_format(path):
        raise UsageError(f"-o {given}: cases are written as .jsonl, .json or .yaml")
    existing_folder = next(folder for folder in path.parents if folder.exists())
    if not existing_folder.is_dir() or not os.access(existing_folder, os.W_OK):
        raise UsageError(f"{path} cannot be written, since {existing_folder} is not a writable folder")
    return path


def write_new_file(path: Path, records: Sequence[Json]) -> Path:
    """Write the cases and return their file. If `path` has appeared meanwhile, they go in a numbered file beside it."""
    content = _encode(records, FORMATS[path.suffix.lower()])
    path.parent.mkdir(parents=True, exist_ok=True)
    candidates = _iter_numbered_paths(path)
    while True:
        candidate = next(candidates)
        try:
            with explain_full_disk(candidate), candidate.open("xb") as file:
                file.write(content)
        except FileExistsError:
            continue
        return candidate


def _choose_default(eval: Eval) -> Path:
    dataset = eval.cases.path(eval.folder)
    has_reading_options = eval.cases != CaseSource(eval.cases.origin, id=eval.cases.id, meta=eval.cases.meta)
    if dataset and _has_writable_format(dataset) and not has_reading_options and not os.path.lexists(dataset):
        return dataset
    stem = re.sub(r"[^\w-]+", "_", eval.name)
    candidates = _iter_numbered_paths(eval.folder / f"{stem}_generated.jsonl")
    return next(path for path in candidates if not os.path.lexists(path))


def _has_writable_format(path: Path) -> bool:
    return FORMATS.get(path.suffix.lower()) in _WRITABLE_FORMATS


def _iter_numbered_paths(path: Path) -> Iterator[Path]:
    yield path
    for number in count(2):
        yield path.with_stem(f"{path.stem}_{number}")


def _encode(records: Sequence[Json], file_format: str) -> bytes:
    if file_format == "jsonl":
        return msgspec.json.Encoder().encode_lines(records)
    if file_format == "json":
        return msgspec.json.format(msgspec.json.encode(records)) + b"\n"
    buffer = io.BytesIO()
    YAML().dump(list(records), buffer)
    return buffer.getvalue()

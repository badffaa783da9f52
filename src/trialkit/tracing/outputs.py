"""`tk.record` and `tk.attach`."""

import threading
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec.structs import replace

from trialkit.config.output_options import declared_option
from trialkit.errors import quote_names
from trialkit.records.outputs import FILE_FORMATS, Align, Attachment, Format, Hide, Output, blob_key
from trialkit.tracing.state import EFFECT_LOGS, Step, TrialState, current_step
from trialkit.values.jsonable import copy_jsonable, to_jsonable, to_text

MAX_NAMES = 1_000
MAX_ITEMS = 100_000
MAX_ATTACHED_BYTES = 100_000_000

Mode = Literal["set", "append", "increment", "merge"]
_CHOICES = {"mode": get_args(Mode), "format": get_args(Format), "hide": get_args(Hide), "align": get_args(Align)}
_lock = threading.Lock()


def record(
    name: str,
    value: Any,
    *,
    mode: Mode = "set",
    label: str = "",
    format: Format = "",
    hide: Hide = "",
    align: Align = "",
    digits: int | None = None,
) -> None:
    """Keep a named value with the running trial, for people to read. Outside a trial it does nothing.

    `mode` appends it to a list, adds it to a number, or merges it into a dict. With the format "image", "audio",
    "video" or "file", the value is bytes, a path, a URL or the name of an attachment.
    """
    if not (step := current_step()):
        return
    name, outputs = to_text(to_jsonable(name)), step.running.outputs
    looks = {"label": to_text(to_jsonable(label)), "format": format, "hide": hide, "align": align, "digits": digits}
    _check_options(name, mode=mode, **looks)
    earlier = _so_far(step, name)
    layers = (step.running.columns, step.running.settings.outputs)
    if (format or earlier.format or (any(layers) and declared_option(name, "format", layers))) in FILE_FORMATS:
        count = len(earlier.value) if isinstance(earlier.value, list) else 0
        value = _file_reference(step.running, f"{name}-{count + 1}" if mode == "append" else name, value)
    value = to_jsonable(value)
    for journal in EFFECT_LOGS.get():
        journal.append(("record", name, copy_jsonable(value), {"mode": mode, **looks}))
    with _lock:
        output = _so_far(step, name)
        given = {field: look for field, look in looks.items() if look not in ("", None)}
        outputs[name] = replace(output, value=_combined(name, mode, output.value, value), **given)


def _check_options(name: str, **options: Any) -> None:
    for option, choices in _CHOICES.items():
        if options[option] not in choices:
            known = quote_names(filter(None, choices))
            raise ValueError(f'output "{name}" has {option}={options[option]!r}: the choices are {known}')
    if (digits := options["digits"]) is not None and (type(digits) is not int or not 0 <= digits <= 20):
        raise ValueError(f'output "{name}" has digits={digits!r}: give a whole number from 0 to 20')


def _so_far(step: Step, name: str) -> Output:
    outputs, stored = step.running.outputs, step.running.job.previous
    output = outputs.get(name)
    if output is None and len(outputs) >= MAX_NAMES:
        raise ValueError(f'output "{name}" is over the limit of {MAX_NAMES:,} in a trial: gather them in a dict')
    if output and step.scoring and not output.derived:
        raise ValueError(f'a scorer cannot change the output "{name}", which the eval recorded: use another name')
    # Scoring a stored trial again starts afresh, or else it would add to what the last scoring recorded.
    if output is None or (stored and output is stored.outputs.get(name)):
        return Output(None, derived=step.scoring)
    return output


def _combined(name: str, mode: Mode, old: Any, new: Any) -> Any:
    """Lists and dicts are our own copies, so they grow in place."""
    if mode == "set":
        return new
    if mode == "increment" and type(new) in (int, float, bool) and (old is None or type(old) in (int, float)):
        return to_jsonable((old or 0) + new)
    if isinstance(old, list | dict) and len(old) >= MAX_ITEMS:
        raise ValueError(f'output "{name}" is over the limit of {MAX_ITEMS:,} items: use tk.attach for bulk data')
    if mode == "append" and isinstance(old := [] if old is None else old, list):
        old.append(new)
        return old
    if mode == "merge" and isinstance(new, dict) and isinstance(old := {} if old is None else old, dict):
        old.update(new)
        return old
    needs = {"append": "a list", "increment": "numbers", "merge": "dicts"}[mode]
    held = "" if old is None else f" and holds {type(old).__name__}"
    raise TypeError(f'output "{name}" was given {type(new).__name__}{held}: mode="{mode}" needs {needs}')


def _file_reference(running: TrialState, name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_file_reference(running, f"{name}-{number}", item) for number, item in enumerate(value, 1)]
    if value is None or (
        isinstance(value, str) and (value in running.attachments or "://" in value or value.startswith("data:"))
    ):
        return value
    attach(name, Path(value) if isinstance(value, str) else value)
    return name


def attach(
    name: str | PathLike[str], content: bytes | str | PathLike[str] | None = None, *, media_type: str = ""
) -> None:
    """Keep a file with the running trial: `attach("a.png", data)`, `attach("a.txt", text)` or `attach(path)`.

    A `str` is the file's text and a `Path` is read at once. Outside a trial it does nothing.
    """
    if not (step := current_step()):
        return
    from mimetypes import guess_type

    if content is None:
        name, content = Path(name).name, Path(name)
    name, running = to_text(to_jsonable(name)), step.running
    if name not in running.attachments and len(running.attachments) >= MAX_NAMES:
        raise ValueError(f'attachment "{name}" is over the limit of {MAX_NAMES:,} in a trial')
    room = MAX_ATTACHED_BYTES - sum(map(len, list(running.blobs.values())))
    data = _content(name, content, room + 1)
    if len(data) > room:
        raise ValueError(f'attachment "{name}" takes the trial over its limit of {MAX_ATTACHED_BYTES // 10**6} MB')
    source = Path(content).name if isinstance(content, PathLike) else ""
    fallback = "text/plain" if isinstance(content, str) else "application/octet-stream"
    media_type = to_jsonable(str(media_type)) or guess_type(name)[0] or guess_type(source)[0] or fallback
    running.blobs[key := blob_key(data)] = data
    running.attachments[name] = Attachment(key, len(data), media_type)
    for journal in EFFECT_LOGS.get():
        journal.append(("attach", name, data, {"media_type": media_type}))


def _content(name: str, content: object, most: int) -> bytes:
    if isinstance(content, str):
        return content.encode("utf-8", "backslashreplace")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if not isinstance(content, PathLike):
        raise TypeError(f'attachment "{name}" is {type(content).__name__}: give bytes, text or a Path')
    if not (path := Path(content)).is_file():  # Reading a pipe would block.
        raise FileNotFoundError(f'attachment "{name}": {path.absolute()} is not a file')
    with path.open("rb") as file:
        return file.read(min(most, path.stat().st_size))

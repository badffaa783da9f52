"""`tk.record` and `tk.attach`: keep named values and files with the running trial."""

import threading
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec.structs import replace

from trialkit.config.output_options import declared_option
from trialkit.errors import quote_names
from trialkit.records.outputs import FILE_FORMATS, Align, Attachment, Format, Hide, Output, blob_key
from trialkit.records.stars import SCALE_ADVICE, is_valid_scale
from trialkit.tracing.state import EFFECT_LOGS, Step, TrialState, current_step
from trialkit.values.jsonable import copy_jsonable, to_jsonable, to_text

MAX_NAMES = 1_000
MAX_ITEMS = 100_000

Mode = Literal["set", "append", "increment", "merge"]
_CHOICES = {"mode": get_args(Mode), "format": get_args(Format), "hide": get_args(Hide), "align": get_args(Align)}
_lock = threading.Lock()  # Several threads of one trial may update the same output.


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
    unit: str = "",
    scale: int | None = None,
) -> None:
    """Keep a named value with the running trial, for people to read. Outside a trial it does nothing.

    `mode` appends it to a list, adds it to a number, or merges it into a dict. With the format "image", "audio",
    "video" or "file", the value is bytes, a path, a URL or the name of an attachment. `unit` is shown beside a number,
    or names its currency. `scale` is the highest number of stars.
    """
    step = current_step()
    if step is None:
        return
    state = step.trial_state
    name = to_text(to_jsonable(name))
    display = {
        "label": to_text(to_jsonable(label)),
        "format": format,
        "hide": hide,
        "align": align,
        "digits": digits,
        "unit": to_text(to_jsonable(unit)),
        "scale": scale,
    }
    _check_options(name, mode=mode, **display)

    existing = _existing_output(step, name)
    effective_format = format or existing.format or _declared_format(state, name)
    if effective_format in FILE_FORMATS:
        attachment_name = name
        if mode == "append":
            item_count = len(existing.value) if isinstance(existing.value, list) else 0
            attachment_name = f"{name}-{item_count + 1}"
        value = _to_file_reference(state, attachment_name, value)
    value = to_jsonable(value)

    for effect_log in EFFECT_LOGS.get():
        effect_log.append(("record", name, copy_jsonable(value), {"mode": mode, **display}))
    given_options = {option: setting for option, setting in display.items() if setting not in ("", None)}
    with _lock:
        existing = _existing_output(step, name)  # Another thread may have changed it since it was read above.
        combined = _combine(name, mode, existing.value, value)
        state.outputs[name] = replace(existing, value=combined, **given_options)


def _check_options(name: str, **options: Any) -> None:
    for option, choices in _CHOICES.items():
        if options[option] not in choices:
            known = quote_names(choice for choice in choices if choice)
            raise ValueError(f'output "{name}" has {option}={options[option]!r}: the choices are {known}')
    scale = options["scale"]
    if scale is not None and not is_valid_scale(scale):
        raise ValueError(f'output "{name}" has scale={scale!r}: {SCALE_ADVICE}')
    digits = options["digits"]
    if digits is None:
        return
    if type(digits) is not int or not 0 <= digits <= 20:
        raise ValueError(f'output "{name}" has digits={digits!r}: give a whole number from 0 to 20')


def _declared_format(state: TrialState, name: str) -> Any:
    """Return the format that the eval or the settings declare for an output, if any."""
    layers = (state.output_options, state.settings.outputs)
    if not any(layers):
        return None
    return declared_option(name, "format", layers)


def _existing_output(step: Step, name: str) -> Output:
    """Return the output to update, which is empty if it is new. Raises ValueError if the step may not write it."""
    outputs = step.trial_state.outputs
    output = outputs.get(name)
    if output is None:
        if len(outputs) >= MAX_NAMES:
            raise ValueError(f'output "{name}" is over the limit of {MAX_NAMES:,} in a trial: gather them in a dict')
        return Output(None, derived=step.scoring)
    if step.scoring and not output.derived:
        raise ValueError(f'a scorer cannot change the output "{name}", which the eval recorded: use another name')
    # Rescoring starts from an empty output. Otherwise it would add to what the last scoring recorded.
    previous = step.trial_state.job.previous
    if previous and output is previous.outputs.get(name):
        return Output(None, derived=step.scoring)
    return output


def _combine(name: str, mode: Mode, old: Any, new: Any) -> Any:
    """Return an output's value after an update. Lists and dicts are our own copies, so they are changed in place."""
    if mode == "set":
        return new
    if isinstance(old, list | dict) and len(old) >= MAX_ITEMS:
        raise ValueError(f'output "{name}" is over the limit of {MAX_ITEMS:,} items: use tk.attach for bulk data')

    if mode == "increment":
        needed = "numbers"
        total = 0 if old is None else old
        if type(total) in (int, float) and type(new) in (int, float, bool):
            return to_jsonable(total + new)
    elif mode == "append":
        needed = "a list"
        items = [] if old is None else old
        if isinstance(items, list):
            items.append(new)
            return items
    else:
        needed = "dicts"
        merged = {} if old is None else old
        if isinstance(merged, dict) and isinstance(new, dict):
            merged.update(new)
            return merged

    problem = f'output "{name}" was given {type(new).__name__}'
    if old is not None:
        problem += f" and holds {type(old).__name__}"
    raise TypeError(f'{problem}: mode="{mode}" needs {needed}')


def _to_file_reference(state: TrialState, name: str, value: Any) -> Any:
    """Attach bytes or a path, and return the attachment's name. A URL or an attachment's name is returned as it is."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_to_file_reference(state, f"{name}-{number}", item) for number, item in enumerate(value, 1)]
    if isinstance(value, str):
        is_url = "://" in value or value.startswith("data:")
        if is_url or value in state.attachments:
            return value
        value = Path(value)
    attach(name, value)
    return name


def attach(
    name: str | PathLike[str], content: bytes | str | PathLike[str] | None = None, *, media_type: str = ""
) -> None:
    """Keep a file with the running trial: `attach("a.png", data)`, `attach("a.txt", text)` or `attach(path)`.

    A `str` is the file's text and a `Path` is read at once. Outside a trial it does nothing.
    """
    step = current_step()
    if step is None:
        return
    state = step.trial_state
    if content is None:
        content = Path(name)
        name = content.name
    name = to_text(to_jsonable(name))
    if name not in state.attachments and len(state.attachments) >= MAX_NAMES:
        raise ValueError(f'attachment "{name}" is over the limit of {MAX_NAMES:,} in a trial')

    blobs = list(state.blobs.values())  # This is a copy, because another thread may be attaching a file.
    limit_mb = state.settings.max_attachment_mb
    bytes_left = round(limit_mb * 10**6) - sum(len(blob) for blob in blobs)
    data = _read_content(name, content, max_bytes=max(bytes_left, 0) + 1)
    if len(data) > bytes_left:
        raise ValueError(
            f'attachment "{name}" takes the trial over its limit of {limit_mb:g} MB. '
            "To allow more, set max_attachment_mb in the config"
        )

    media_type = to_jsonable(str(media_type)) or _guess_media_type(name, content)
    key = blob_key(data)
    state.blobs[key] = data
    state.attachments[name] = Attachment(key, len(data), media_type)
    for effect_log in EFFECT_LOGS.get():
        effect_log.append(("attach", name, data, {"media_type": media_type}))


def _guess_media_type(name: str, content: object) -> str:
    from mimetypes import guess_type

    media_type, _ = guess_type(name)
    if not media_type and isinstance(content, PathLike):
        media_type, _ = guess_type(Path(content).name)
    if media_type:
        return media_type
    return "text/plain" if isinstance(content, str) else "application/octet-stream"


def _read_content(name: str, content: object, max_bytes: int) -> bytes:
    """Return an attachment's bytes. No more than `max_bytes` are read from a file."""
    if isinstance(content, str):
        return content.encode("utf-8", "backslashreplace")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if not isinstance(content, PathLike):
        raise TypeError(f'attachment "{name}" is {type(content).__name__}: give bytes, text or a Path')
    path = Path(content)
    if not path.is_file():  # Reading a pipe would block.
        raise FileNotFoundError(f'attachment "{name}": {path.absolute()} is not a file')
    with path.open("rb") as file:
        return file.read(min(max_bytes, path.stat().st_size))

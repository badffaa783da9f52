"""Assemble the tool calls whose arguments Vertex AI streams in pieces, if `streamFunctionCallArguments` asks it to."""

import re
from copy import deepcopy
from itertools import pairwise
from typing import Any

from trialkit.values.json_data import Json

_PATH_STEP = re.compile(r"""\[(?P<index>\d+)\]|\[['"](?P<quoted>.*?)['"]\]|\.(?P<name>[^.\[]+)""")


def join_partial_calls(parts: list[Json]) -> list[Json]:
    """Return the parts with each call whole. A piece that names a tool starts a call, and the others continue it."""
    joined: list[Json] = []
    arguments: Json = {}
    for part in parts:
        call = part.get("functionCall")
        if call is None:
            joined.append(part)
            continue
        if call.get("name"):
            arguments = deepcopy(call.get("args") or {})
            whole_call = {name: call[name] for name in ("name", "id") if name in call}
            joined.append(part | {"functionCall": whole_call | {"args": arguments}})
        for piece in call.get("partialArgs") or ():
            _add_piece(arguments, piece)
    return joined


def _add_piece(arguments: Json, piece: Json) -> None:
    """Set the value at a JSON path such as `$.stops[0].city`. The pieces of one string are joined."""
    steps = [_read_step(match) for match in _PATH_STEP.finditer(piece["jsonPath"])]
    holder: Any = arguments
    for step, next_step in pairwise(steps):
        holder = _set_default(holder, step, [] if isinstance(next_step, int) else {})

    so_far = _set_default(holder, steps[-1], None)
    if "stringValue" in piece:
        holder[steps[-1]] = (so_far or "") + piece["stringValue"]
    else:
        holder[steps[-1]] = piece.get("numberValue", piece.get("boolValue", so_far))


def _read_step(match: re.Match[str]) -> int | str:
    if match["index"]:
        return int(match["index"])
    return match["name"] or match["quoted"]


def _set_default(holder: Any, step: int | str, default: Any) -> Any:
    """Do what `dict.setdefault` does, for a list's next item too."""
    if isinstance(holder, dict):
        return holder.setdefault(step, default)
    if step == len(holder):
        holder.append(default)
    return holder[step]

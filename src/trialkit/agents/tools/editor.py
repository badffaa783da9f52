"""A tool that views and edits files in a sandbox. The editing is done on the host, so the image needs no program."""

from typing import Annotated, Any, Literal

import msgspec

from trialkit.agents.tools.tool import Tool, ToolResult, tool_span
from trialkit.records.spans import ToolCall
from trialkit.sandbox.sandbox import Sandbox
from trialkit.values.record import Record

_DEFINITION = {
    "name": "editor",
    "description": (
        "View, create or edit a text file. A relative path starts in the workspace.\n"
        "view: show the file with line numbers, or only `view_range`.\n"
        "create: write `file_text`, replacing the file if it exists.\n"
        "str_replace: replace `old_str`, which must occur exactly once, with `new_str`.\n"
        "insert: add `new_str` after the line `insert_line`, where 0 is the start."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert"]},
            "path": {"type": "string"},
            "view_range": {
                "type": "array",
                "items": {"type": "integer"},
                "description": "The first and the last line, counting from 1. A last line of -1 is the end.",
            },
            "file_text": {"type": "string"},
            "old_str": {"type": "string"},
            "new_str": {"type": "string"},
            "insert_line": {"type": "integer"},
        },
        "required": ["command", "path"],
    },
}


class _Request(Record):
    """The arguments of one call."""

    command: Literal["view", "create", "str_replace", "insert"]
    path: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]+$")]
    view_range: tuple[int, int] | None = None
    file_text: str | None = None
    old_str: str | None = None
    new_str: str | None = None
    insert_line: int | None = None


class _EditError(Exception):
    """The request cannot be carried out. The message is for the model."""


def editor_tool(sandbox: Sandbox) -> Tool:
    async def run(call: ToolCall) -> ToolResult:
        request = _parse_request(call.arguments)
        with tool_span("editor", call) as span:
            try:
                text = await _carry_out(request, sandbox)
            except (_EditError, OSError) as error:
                problem = error.strerror if isinstance(error, OSError) else error
                text = f"Error: {request.path}: {problem}"
                span.update(error=text)
            span.set(text)
        return ToolResult(text)

    return Tool(_DEFINITION, run, _check_arguments)


def _parse_request(arguments: Any) -> _Request:
    return msgspec.convert(arguments, _Request, strict=False)


def _check_arguments(arguments: Any) -> str | None:
    try:
        _parse_request(arguments)
    except msgspec.ValidationError as error:
        return f"The arguments of `editor` are wrong: {error}."
    return None


async def _carry_out(request: _Request, sandbox: Sandbox) -> str:
    if request.command == "create":
        if request.file_text is None:
            raise _EditError("`create` needs `file_text`")
        await sandbox.write(request.path, request.file_text)
        return f"Wrote {request.path}."

    content = await sandbox.read_bytes(request.path)
    if b"\0" in content:
        raise _EditError("this is not a text file")
    if request.command == "view":
        return _view(content, request.view_range)
    # Editing bytes leaves the rest of the file exactly as it was, whatever its encoding.
    edit = _replace if request.command == "str_replace" else _insert
    await sandbox.write(request.path, edit(content, request))
    return f"Edited {request.path}."


def _view(content: bytes, view_range: tuple[int, int] | None) -> str:
    lines = content.splitlines()
    if not lines:
        return "The file is empty."
    first, last = view_range or (1, -1)
    if last == -1:
        last = len(lines)
    if not 1 <= first <= min(last, len(lines)):
        raise _EditError(f"`view_range` must be within lines 1 to {len(lines)}")
    numbered = enumerate(lines[first - 1 : last], first)
    return "\n".join(f"{number}\t{line.decode(errors='replace')}" for number, line in numbered)


def _replace(content: bytes, request: _Request) -> bytes:
    if not request.old_str or request.new_str is None:
        raise _EditError("`str_replace` needs `old_str` and `new_str`")
    old = _encode_like(content, request.old_str)
    start = content.find(old)
    if start == -1:
        raise _EditError("`old_str` was not found. It must match exactly, spaces included")
    if content.find(old, start + 1) != -1:
        raise _EditError("`old_str` occurs more than once. Include more of the text around it")
    return content.replace(old, _encode_like(content, request.new_str))


def _insert(content: bytes, request: _Request) -> bytes:
    if request.new_str is None or request.insert_line is None:
        raise _EditError("`insert` needs `insert_line` and `new_str`")
    lines = content.splitlines(keepends=True)
    if not 0 <= request.insert_line <= len(lines):
        raise _EditError(f"`insert_line` must be from 0 to {len(lines)}")
    before = b"".join(lines[: request.insert_line])
    after = b"".join(lines[request.insert_line :])
    text = request.new_str.removesuffix("\n") + "\n"
    if before and not before.endswith((b"\n", b"\r")):
        text = "\n" + text
    return before + _encode_like(content, text) + after


def _encode_like(content: bytes, text: str) -> bytes:
    """Encode text with Windows line endings if all of the file's lines have them, since the model cannot see those."""
    windows_endings = content.count(b"\r\n")
    if windows_endings and windows_endings == content.count(b"\n"):
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    return text.encode(errors="backslashreplace")

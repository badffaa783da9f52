"""Parse the subset of Dockerfile syntax that can be applied without a container engine, and reject the rest."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trialkit.errors import UsageError
from trialkit.values.record import Record

_SUPPORTED_INSTRUCTIONS = {"FROM", "COPY", "ADD", "RUN", "ENV", "ARG", "WORKDIR", "SHELL"}
_IGNORED_INSTRUCTIONS = {"LABEL", "MAINTAINER", "EXPOSE", "CMD", "VOLUME", "STOPSIGNAL", "HEALTHCHECK"}
_LEADING_FLAG = re.compile(r"(--\S+)\s*")
_SUPPORTED_FLAG = re.compile(
    r"--(platform=.*|link(=.*)?|chmod=[0-7]{3,4}|chown=(root|0)(:(root|0))?|mount=type=cache,.*)"
)
_URL_OR_ARCHIVE = re.compile(r"://|git@|\.(tar|tgz|tbz2?|txz)\b")
_SYSTEM_INSTALL = re.compile(
    r"(?:^|[;&\n])\s*(?:sudo |\w+=\S* )*(?P<program>apt-get|apt|apk|dnf|microdnf|yum|zypper) "
    r"(?:-\S+ )*(?:install|add|update|upgrade)\b"
)
_CONDITIONAL = re.compile(r"\|\||\bif\b")
_HEREDOC_START = re.compile(r"""(?<![<\w(])<<(?P<strip_tabs>-?)(?P<quote>["']?)(?P<delimiter>[A-Za-z_]\w*)(?P=quote)""")
_VARIABLE_OR_ESCAPED_DOLLAR = re.compile(
    r"\\\$|\$(?:(?P<name>\w+)|\{(?P<braced_name>\w+)(?::?(?P<operator>[-+])(?P<operand>[^}]*))?\})"
)
_ESCAPED_OR_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_LITERAL_DOLLAR = "\0"  # Stands in for a `$` that must not be expanded.


class Instruction(Record):
    """One Dockerfile instruction, such as RUN or COPY."""

    location: str
    """The file and line, for error messages."""
    name: str
    arguments: str
    """The text after the name and the flags."""
    flags: dict[str, str] = {}
    heredoc: str | None = None
    """The lines of its here-documents, including the closing delimiter."""


class _Statement(NamedTuple):
    """The source text of one instruction, with its continuation lines joined."""

    line_number: int
    text: str
    heredoc: str | None


def read_dockerfile(path: Path) -> list[Instruction]:
    """Return the instructions that affect a sandbox. Raise UsageError at the first one that needs an engine."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 text: {error}") from None

    instructions: list[Instruction] = []
    for statement in _split_statements(path, lines):
        instruction = _parse_statement(path, statement)
        if instruction is None:
            continue
        if instruction.name == "FROM" and any(earlier.name == "FROM" for earlier in instructions):
            raise _unsupported(instruction.location, "a second FROM")
        instructions.append(instruction)
    return instructions


def _parse_statement(path: Path, statement: _Statement) -> Instruction | None:
    """Return the statement's instruction, or None if it has no effect on a sandbox."""
    location = f"{path}:{statement.line_number}"
    keyword, *rest = statement.text.split(maxsplit=1)
    name = keyword.upper()
    arguments = rest[0] if rest else ""
    if name in _IGNORED_INSTRUCTIONS:
        return None
    if name == "USER" and arguments.split(":")[0] in ("root", "0"):
        return None  # Commands already run as root.

    flags = {}
    while match := _LEADING_FLAG.match(arguments):
        flag = match[1]
        if not _SUPPORTED_FLAG.fullmatch(flag):
            raise _unsupported(location, f"{name} {flag}")
        flag_name, _, flag_value = flag.partition("=")
        flags[flag_name] = flag_value
        arguments = arguments[match.end() :]

    if name not in _SUPPORTED_INSTRUCTIONS:
        raise _unsupported(location, f"{name} {arguments}")
    if name == "ADD" and _URL_OR_ARCHIVE.search(arguments):
        raise _unsupported(location, "ADD of a URL or an archive")
    if name == "RUN":
        _check_needs_no_package_manager(location, f"{arguments}\n{statement.heredoc or ''}")
    return Instruction(location, name, arguments, flags, statement.heredoc)


def _check_needs_no_package_manager(location: str, script: str) -> None:
    """A sandbox has no package database. A conditional install may not be needed, so it is left to the build."""
    install = _SYSTEM_INSTALL.search(script)
    if install and not _CONDITIONAL.search(script):
        raise _unsupported(location, f"RUN {install['program']}")


def _unsupported(location: str, feature: str) -> UsageError:
    return UsageError(
        f"{location}: {feature} is not supported on bubblewrap. Remove it, or use --sandbox docker or podman"
    )


def _split_statements(path: Path, lines: list[str]) -> Iterator[_Statement]:
    numbered_lines = enumerate(lines, 1)
    text = ""
    first_line = 0
    for number, line in numbered_lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not text:
            first_line = number
        if line.rstrip().endswith("\\"):
            text += line.rstrip()[:-1]
            continue
        text = (text + line).strip()
        heredoc = _read_heredocs(text, numbered_lines, f"{path}:{first_line}")
        yield _Statement(first_line, text, heredoc)
        text = ""
    if text.strip():  # The file ends with a continuation line.
        yield _Statement(first_line, text.strip(), None)


def _read_heredocs(text: str, numbered_lines: Iterator[tuple[int, str]], location: str) -> str | None:
    """Consume and return the lines of the here-documents that the statement `text` opens, if it opens any."""
    body = []
    for start in _HEREDOC_START.finditer(text):
        if _is_inside_quotes(text, start.start()):
            continue
        delimiter = start["delimiter"]
        for _, line in numbered_lines:
            if start["strip_tabs"]:
                line = line.lstrip("\t")
            if line.rstrip() == delimiter:
                body.append(delimiter)
                break
            body.append(line)
        else:
            # Accepting this would silently swallow all the instructions that follow.
            raise UsageError(f"{location}: {start[0]} is never ended: add a line that is just {delimiter}")
    return "\n".join(body) if body else None


def _is_inside_quotes(text: str, position: int) -> bool:
    before = text[:position]
    return before.count('"') % 2 == 1 or before.count("'") % 2 == 1


def parse_exec_form(text: str) -> list[str] | None:
    """Return the words of a JSON array such as `["a", "b"]`, or None if `text` is not in that form."""
    try:
        parsed = json.loads(text)
    except ValueError:
        return None
    if isinstance(parsed, list) and all(isinstance(word, str) for word in parsed):
        return parsed
    return None


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """Substitute `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+alternative}`."""

    def substitute(match: re.Match[str]) -> str:
        if match[0] == "\\$":
            return "$"
        value = variables.get(match["name"] or match["braced_name"], "")
        if match["operator"] == "-" and not value:
            return expand_variables(match["operand"], variables)
        if match["operator"] == "+" and value:
            return expand_variables(match["operand"], variables)
        return value

    return _VARIABLE_OR_ESCAPED_DOLLAR.sub(substitute, text)


def split_words(text: str, variables: Mapping[str, str]) -> list[str]:
    """Split and expand arguments as Docker does: a variable's value is never split, and single quotes protect a `$`."""
    exec_form = parse_exec_form(text)
    if exec_form is not None:
        return [expand_variables(word, variables) for word in exec_form]

    # shlex removes quotes and backslashes, so the dollar signs that they protect must be marked first.
    marked = _ESCAPED_OR_QUOTED.sub(_mark_literal_dollars, text)
    expanded = [expand_variables(word, variables) for word in shlex.split(marked)]
    return [word.replace(_LITERAL_DOLLAR, "$") for word in expanded]


def _mark_literal_dollars(match: re.Match[str]) -> str:
    text = match[0]
    if text.startswith("'"):
        return text.replace("$", _LITERAL_DOLLAR)
    return text.replace("\\$", _LITERAL_DOLLAR)

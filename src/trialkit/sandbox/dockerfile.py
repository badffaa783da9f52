"""Reads the part of a Dockerfile that can be applied without an engine, and refuses the rest by name."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from trialkit.core.errors import UsageError
from trialkit.core.record import Record

_APPLIED = {"FROM", "COPY", "ADD", "RUN", "ENV", "ARG", "WORKDIR", "SHELL"}
_INERT = {"LABEL", "MAINTAINER", "EXPOSE", "CMD", "VOLUME", "STOPSIGNAL", "HEALTHCHECK"}
_HARMLESS_FLAGS = r"--(platform=.*|link(=.*)?|chmod=[0-7]{3,4}|chown=(root|0)(:(root|0))?|mount=type=cache,.*)"
_NEEDS_ENGINE = r"://|git@|\.(tar|tgz|tbz2?|txz)\b"
_HEREDOC = re.compile(r"""(?<![<\w(])<<(-?)(["']?)([A-Za-z_]\w*)\2""")
_VARIABLE = r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})"


class Instruction(Record):
    where: str
    name: str
    text: str
    flags: dict[str, str] = {}
    heredoc: str | None = None
    """The lines that follow, with the one that ends them."""


def read_dockerfile(path: Path) -> list[Instruction]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 text: {error}") from None
    kept: list[Instruction] = []
    for number, line, heredoc in _statements(path, lines):
        where, (name, text) = f"{path}:{number}", [*line.split(None, 1), ""][:2]
        if (name := name.upper()) in _INERT or (name == "USER" and text.split(":")[0] in ("root", "0")):
            continue
        flags = {}
        while flag := re.match(r"(--\S+)\s*", text):
            if not re.fullmatch(_HARMLESS_FLAGS, flag[1]):
                raise _refusal(where, f"{name} {flag[1]}")
            flags[flag[1].partition("=")[0]], text = flag[1].partition("=")[2], text[flag.end() :]
        if name not in _APPLIED:
            raise _refusal(where, f"{name} {text}")
        if name == "FROM" and any(earlier.name == "FROM" for earlier in kept):
            raise _refusal(where, "a second FROM")
        if name == "ADD" and re.search(_NEEDS_ENGINE, text):
            raise _refusal(where, "ADD of a URL or an archive")
        kept.append(Instruction(where, name, text, flags, heredoc))
    return kept


def _refusal(where: str, what: str) -> UsageError:
    return UsageError(f"{where}: {what} cannot be honoured on bubblewrap. Remove it, or use --sandbox docker or podman")


def _statements(path: Path, lines: list[str]) -> Iterator[tuple[int, str, str | None]]:
    numbered, text, first = enumerate(lines, 1), "", 0
    for number, line in numbered:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if text else number
        if line.rstrip().endswith("\\"):
            text += line.rstrip()[:-1]
            continue
        text, body = (text + line).strip(), []
        for mark in _HEREDOC.finditer(text):
            if text.count('"', 0, mark.start()) % 2 or text.count("'", 0, mark.start()) % 2:
                continue
            for _, inner in numbered:
                body.append(inner.lstrip("\t") if mark[1] else inner)
                if body[-1].rstrip() == mark[3]:
                    body[-1] = mark[3]
                    break
            else:  # It would swallow the instructions that follow.
                raise UsageError(f"{path}:{first}: {mark[0]} is never ended: add a line that is just {mark[3]}")
        yield first, text, "\n".join(body) if body else None
        text = ""
    if text.strip():
        yield first, text.strip(), None


def exec_form(text: str) -> list[str] | None:
    """The words of `["a", "b"]`."""
    with suppress(ValueError):
        if isinstance(parsed := json.loads(text), list) and all(isinstance(word, str) for word in parsed):
            return parsed
    return None


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fill in `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`."""

    def value(found: re.Match[str]) -> str:
        if found[0] == "\\$":
            return "$"
        known = variables.get(found[1] or found[2], "")
        other = expand(found[4] or "", variables)
        return known or other if found[3] == "-" else known and other if found[3] == "+" else known

    return re.sub(rf"\\\$|{_VARIABLE}", value, text)


def words(text: str, variables: Mapping[str, str]) -> list[str]:
    """Split as Docker does: a variable's value is never split, and single quotes keep a `$`."""
    if (listed := exec_form(text)) is not None:
        return [expand(word, variables) for word in listed]
    kept = re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", _keep_literal_dollars, text)
    return [expand(word, variables).replace("\0", "$") for word in shlex.split(kept)]


def _keep_literal_dollars(quoted: re.Match[str]) -> str:
    return quoted[0].replace("$" if quoted[0][0] == "'" else "\\$", "\0")

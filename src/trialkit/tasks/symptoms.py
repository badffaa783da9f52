"""Read a verifier's output for signs that the tests could not run, such as `pytest: command not found`.

A symptom does not say whose fault it is. `broken_tests.py` decides that.
"""

import re
from typing import Literal

from trialkit.values.record import Record
from trialkit.values.text import truncate

SymptomKind = Literal["command", "module", "install", "test file"]

TEST_RUNNERS = {"pytest", "py.test", "tox", "nose2", "uvx", "jest", "vitest", "mocha", "bats", "rspec", "phpunit"}
_OTHER_TOOLS = """
    python pip uv poetry conda node npm npx yarn pnpm bun deno tsc go cargo rustc java javac mvn gradle ruby bundle
    perl php Rscript julia lua dotnet gcc g++ cc clang make cmake bash zsh curl wget git jq bc sqlite3 psql
"""
_COMMON_TOOLS = {*TEST_RUNNERS, *_OTHER_TOOLS.split()}
_VERSION_SUFFIX = re.compile(r"(?<=python)[\d.]+$|(?<=pip)[\d.]+$")

_MAX_LINE_LENGTH = 500
_MAX_SYMPTOMS = 20
_NAME = r"(?P<name>[\w.+-]+)"
_TEST_FILE = r"(?P<name>/tests/[\w./+-]+)"
_INSTALL_FAILURES = (
    r"Could not find a version that satisfies|No matching distribution found|externally-managed-environment",
    r"Could not install packages|Failed to (?:fetch|download|build)|No solution found when resolving",
    r"Unable to locate package|has no installation candidate|Could not open lock file|unable to select packages",
    r"Temporary failure resolving|^E: |^npm (?:ERR!|error) (?:code E[A-Z0-9]+$|network)",
    r"^curl: \(6\)|^wget: unable to resolve",
)
_PATTERNS: list[tuple[SymptomKind, str]] = [
    ("test file", rf"{_TEST_FILE}: (?:No such file|not found|Permission denied|cannot execute|\S+ bad interpreter)"),
    ("test file", rf"{_TEST_FILE}: (?:line )?\d+: [Ss]yntax error"),
    ("test file", rf"(?:can't open file '|file or directory not found: |Cannot find module '){_TEST_FILE}"),
    ("command", rf"(?<!\S){_NAME}: command not found"),
    ("command", rf"(?:\d|sh|type|exec): {_NAME}: not found"),
    ("command", rf"\b(?:env|timeout|xargs): (?:can't execute |failed to run command )?\W?{_NAME}\W?: No such file"),
    ("command", rf"/{_NAME}: bad interpreter"),
    ("command", rf"error while loading shared libraries: {_NAME}"),
    ("module", r"(?:Error|python[\d.]*): No module named '?(?P<name>[\w.]+)"),
    ("module", r"Cannot find (?:module|package) '(?P<name>[@\w][\w@./-]*)'"),
    ("module", r"cannot load such file -- (?P<name>\w[\w/-]*)"),
    ("module", r"Can't locate (?P<name>[\w/]+)\.pm in @INC"),
    ("module", r"(?:pytest|__main__\.py): error: unrecognized arguments: (?P<name>--?[\w-]+)"),
    ("install", "|".join(_INSTALL_FAILURES)),
]
# These messages are the same for a file of data, so they count only if they name a common tool.
_MISSING_PATH = re.compile(
    r"/(?P<in_shell>[\w.+-]+): (?:No such file or directory|not found|cannot execute)"
    r"|No such file or directory: '(?:[^']*/)?(?P<in_python>[\w.+-]+)'"
)
_TESTS_RAN = re.compile(r"\b[1-9]\d* (?:passed|failed|failing)\b|^Ran [1-9]|^--- FAIL|^not ok |AssertionError", re.M)
_PYTEST_ERROR_PREFIX = "E  "
_HIDES_ERRORS = re.compile(r"[2&]>")
_IGNORES_FAILURE = re.compile(r"\|\|\s*(?:true|:)")
_COMMAND_START = re.compile(
    r"(?:^|[;&|(]|\b(?:if|then|else|do)\s)\s*(?:!\s+)?(?P<command>[\w.+-]+)(?: -m (?P<module>\w+))?"
)


class Symptom(Record):
    """One sign that the tests lacked something."""

    kind: SymptomKind
    name: str
    """What is missing or broken. It is empty for an install, and is a flag for a plugin of pytest."""
    line: str
    """The line of output that shows it."""

    def is_among(self, others: "list[Symptom]") -> bool:
        return any((other.kind, other.name) == (self.kind, self.name) for other in others)


def is_common_tool(name: str) -> bool:
    """Whether this is a well-known test runner, interpreter, compiler or utility."""
    return without_version(name) in _COMMON_TOOLS


def without_version(name: str) -> str:
    return _VERSION_SUFFIX.sub("", name)


def find_symptoms(output: str) -> list[Symptom]:
    """Return the distinct symptoms in what the tests printed, in order."""
    tests_ran = _TESTS_RAN.search(output) is not None
    symptoms: list[Symptom] = []
    for line in output.splitlines():
        symptom = _read_line(line[:_MAX_LINE_LENGTH])
        if symptom is None or symptom.is_among(symptoms):
            continue
        # If a test runner reported results, then an install or a command that failed before it did not stop it.
        if tests_ran and symptom.kind != "module" and not line.startswith(_PYTEST_ERROR_PREFIX):
            continue
        symptoms.append(symptom)
        if len(symptoms) == _MAX_SYMPTOMS:
            break
    return symptoms


def list_silenced_tools(script: str) -> list[Symptom]:
    """Return the symptoms that a script would hide, because it redirects the errors of a common tool."""
    symptoms = []
    for line in script.splitlines():
        line = line[:_MAX_LINE_LENGTH].strip()
        if line.startswith("#") or not _HIDES_ERRORS.search(line) or _IGNORES_FAILURE.search(line):
            continue
        for start in _COMMAND_START.finditer(line):
            command = start["command"]
            if is_common_tool(command):
                symptoms.append(Symptom("command", command, f"{command}: command not found"))
            if start["module"] in TEST_RUNNERS:
                symptoms.append(Symptom("module", start["module"], f"No module named {start['module']}"))
    return symptoms


def _read_line(line: str) -> Symptom | None:
    quoted_line = truncate(line.strip(), 200)
    for kind, pattern in _PATTERNS:
        match = re.search(pattern, line)
        if match:
            return Symptom(kind, match.groupdict().get("name", ""), quoted_line)
    match = _MISSING_PATH.search(line)
    if match:
        name = match["in_shell"] or match["in_python"]
        if is_common_tool(name):
            return Symptom("command", name, quoted_line)
    return None

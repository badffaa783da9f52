"""Convert between a command line and its words, by the rules of this system's shell."""

import shlex
import subprocess
import sys


def split_command(command: str) -> list[str]:
    """Split a command line into words. Raises ValueError if a quotation mark is not closed."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""  # A backslash separates folders.
    return list(lexer)


def join_command(words: list[str]) -> str:
    """Return a command line that the user can paste into a shell."""
    if sys.platform == "win32":
        return subprocess.list2cmdline(words)
    return shlex.join(words)

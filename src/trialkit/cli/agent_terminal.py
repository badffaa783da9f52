"""What the shell agent shows at the terminal, and asks there."""

import sys
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TextIO

from rich.padding import Padding

from trialkit.api.agent import AgentObserver
from trialkit.cli.terminal import console, show, text
from trialkit.errors import OutsideError
from trialkit.values.text import truncate_middle

_QUESTION = "Run it? [y]es, [n]o, [a]lways, or say what to do instead: "
_SHOWN_OUTPUT = 2000
_RECALLED = 6


class Terminal(AgentObserver):
    def __init__(self, asks: bool, file: TextIO) -> None:
        self._asks = asks
        self._out = console(file)
        self._interactive = sys.stdin.isatty() and file.isatty()

    def on_text(self, words: str) -> None:
        if words:
            show(self._out, text(words))

    def review_command(self, command: str) -> str | None:
        show(self._out, text(f"$ {command}", "bold cyan"))
        answer = "y"
        while self._asks and not (answer := self._answer()):
            pass  # A stray Enter approves nothing.
        self._asks &= answer.lower() not in ("a", "always")
        if answer.lower() in ("y", "yes", "a", "always"):
            return None
        return "The user refused this command" + ("." if answer.lower() in ("n", "no") else f", and said: {answer}")

    def on_observation(self, observation: str) -> None:
        shown = truncate_middle(observation.removeprefix("[exit code 0]").strip("\n"), _SHOWN_OUTPUT)
        show(self._out, *([Padding.indent(text(shown, "dim"), 2)] if shown else []))

    def note(self, words: str) -> None:
        show(self._out, text(words, "dim"))

    def failed(self, error: Exception) -> None:
        source = f"{error.source} " if isinstance(error, OutsideError) else ""
        show(self._out, text(f"{source}error: {error}", "red"))

    def diff(self, changes: str) -> None:
        styles = {"+": "green", "-": "red", "@": "cyan"}
        show(self._out, *(text(line, styles.get(line[:1], "")) for line in changes.splitlines() or ["No changes."]))

    def recall(self, messages: list[dict[str, Any]]) -> None:
        """The end of a resumed conversation."""
        for message in [each for each in messages if each["role"] != "tool" and each["content"]][-_RECALLED:]:
            self.note("> " * (message["role"] == "user") + truncate_middle(message["content"], _SHOWN_OUTPUT))

    def message(self, commands: Iterable[str]) -> str:
        """The user's next message. Raises EOFError when there will be no more."""
        if not self._interactive:
            return self._line("> ")
        from prompt_toolkit.completion import WordCompleter

        completer = WordCompleter(list(commands), sentence=True)
        try:
            return str(self._prompts.prompt("> ", completer=completer, in_thread=True)).strip()
        except KeyboardInterrupt:
            return ""

    @cached_property
    def _prompts(self) -> Any:
        from prompt_toolkit import PromptSession

        return PromptSession(complete_while_typing=False)

    def _answer(self) -> str:
        if not self._interactive:
            return self._line(_QUESTION)
        import termios

        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the command was shown is no answer.
        asking: PromptSession[str] = PromptSession(output=create_output(self._out.file))  # type: ignore[arg-type]
        return asking.prompt(_QUESTION, in_thread=True).strip()

    def _line(self, prompt: str) -> str:
        print(prompt, end="", file=self._out.file, flush=True)
        line = sys.stdin.readline()
        print(file=self._out.file)
        if not line:
            raise EOFError
        return line.strip()

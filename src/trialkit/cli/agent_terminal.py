"""The terminal interface of `trialkit agent`: it shows what the agent does, and reads the user's input."""

import sys
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TextIO

from rich.padding import Padding

from trialkit.api.agent import AgentObserver
from trialkit.cli.terminal import console, show, text
from trialkit.errors import OutsideError
from trialkit.records.chat_messages import ChatMessage, content_text
from trialkit.values.text import truncate_middle

_APPROVAL_PROMPT = "Run it? [y]es, [n]o, [a]lways, or say what to do instead: "
_MAX_SHOWN_CHARACTERS = 2000
_RECENT_MESSAGES = 6
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class AgentTerminal(AgentObserver):
    """Prints the agent's text, commands and their output to `file`, and asks the user to approve each command.

    On a real terminal, input has line editing from prompt_toolkit. Otherwise it is read from stdin, line by line.
    """

    def __init__(self, needs_approval: bool, file: TextIO) -> None:
        self._needs_approval = needs_approval
        self._out = console(file)
        self._interactive = sys.stdin.isatty() and file.isatty()

    def on_text(self, words: str) -> None:
        if words:
            show(self._out, text(words))

    def review_command(self, command: str) -> str | None:
        """Return None to let the command run, or else the refusal that the agent is to read."""
        show(self._out, text(f"$ {command}", "bold cyan"))
        if not self._needs_approval:
            return None
        answer = ""
        while not answer:  # An accidental Enter must not approve anything.
            answer = self._ask_for_approval()
        match answer.lower():
            case "y" | "yes":
                return None
            case "a" | "always":
                self._needs_approval = False
                return None
            case "n" | "no":
                return "The user refused this command."
            case _:
                return f"The user refused this command, and said: {answer}"

    def on_observation(self, observation: str) -> None:
        output = observation.removeprefix("[exit code 0]").strip("\n")
        if output:
            shortened = truncate_middle(output, _MAX_SHOWN_CHARACTERS)
            show(self._out, Padding.indent(text(shortened, "dim"), 2))

    def note(self, words: str) -> None:
        """Print a remark of trialkit's own, dimmed to set it apart from the agent's text."""
        show(self._out, text(words, "dim"))

    def show_error(self, error: Exception) -> None:
        source = f"{error.source} " if isinstance(error, OutsideError) else ""
        show(self._out, text(f"{source}error: {error}", "red"))

    def show_diff(self, diff: str) -> None:
        lines = diff.splitlines() or ["No changes."]
        show(self._out, *(text(line, _DIFF_STYLES.get(line[:1], "")) for line in lines))

    def show_recent_messages(self, messages: list[ChatMessage]) -> None:
        """Show the end of a resumed conversation, without the output of tools."""
        spoken = [message for message in messages if message["role"] != "tool" and message["content"]]
        for message in spoken[-_RECENT_MESSAGES:]:
            prefix = "> " if message["role"] == "user" else ""
            self.note(prefix + truncate_middle(content_text(message["content"]), _MAX_SHOWN_CHARACTERS))

    def read_message(self, commands: Iterable[str]) -> str:
        """Read the user's next message, with tab completion of `commands`. Raise EOFError at the end of the input."""
        if not self._interactive:
            return self._read_plain_line("> ")
        from prompt_toolkit.completion import WordCompleter

        completer = WordCompleter(list(commands), sentence=True)
        try:
            line: str = self._message_prompt.prompt("> ", completer=completer, in_thread=True)
        except KeyboardInterrupt:
            return ""
        return line.strip()

    @cached_property
    def _message_prompt(self) -> Any:
        """One prompt serves the whole chat, so that it remembers earlier messages."""
        from prompt_toolkit import PromptSession

        return PromptSession(complete_while_typing=False)

    def _ask_for_approval(self) -> str:
        if not self._interactive:
            return self._read_plain_line(_APPROVAL_PROMPT)
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        _discard_typed_input()  # What was typed before the command was shown must not approve it.
        session: PromptSession[str] = PromptSession(output=create_output(self._out.file))  # type: ignore[arg-type]
        return session.prompt(_APPROVAL_PROMPT, in_thread=True).strip()

    def _read_plain_line(self, prompt: str) -> str:
        print(prompt, end="", file=self._out.file, flush=True)
        line = sys.stdin.readline()
        print(file=self._out.file)
        if not line:
            raise EOFError
        return line.strip()


def _discard_typed_input() -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)

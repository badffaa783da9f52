"""`trialkit agent`: give the shell agent one task, or chat with it."""

import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.agent import AgentRequest, AgentSession, AttemptResult, list_sessions, open_session
from trialkit.api.bench import BenchOptions
from trialkit.cli.agent_terminal import AgentTerminal
from trialkit.cli.flags import GROUPS, ConfigFlag, decode_flags, flags_of, switch
from trialkit.cli.terminal import console, print_json, show, table, text
from trialkit.config.settings import Settings
from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.models.provider_errors import RequestError
from trialkit.system.command_lines import split_command
from trialkit.system.environment import copy_environment
from trialkit.values.text import pluralize, truncate, truncate_middle

_LIMITS = ("max_steps", "max_cost", "max_tokens", "timeout", "command_timeout", "max_output")

_CHAT_COMMANDS = {
    "/diff": "show what has changed in the workspace",
    "/apply": "make those changes in the original folder",
    "/bench": "run `trialkit bench` with these arguments, by default on this model",
    "/sessions": "list the saved sessions",
    "/exit": "quit, as Ctrl+D does. Ctrl+C only stops the agent",
}
_MAX_TEST_LOG = 2000


@flags_of(Settings, only=["sandbox"])
@flags_of(BenchOptions, only=("model", "effort", *_LIMITS, "network", "python"))
def agent(
    task: Annotated[str | None, Parameter(help="The task: a sentence, a file or a folder. Omit it to chat.")] = None,
    /,
    *,
    agent: Annotated[
        str | None,
        Parameter(group=GROUPS["What"], metavar="NAME", help="shell, with any of +editor, +caching and +compaction."),
    ] = None,
    workspace: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="DIR", help="Work on a copy of this folder.")
    ] = None,
    resume: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="[SESSION]", help="Resume a session, by default the last.")
    ] = None,
    listing: Annotated[bool, switch("What", "List the saved sessions.", "--list")] = False,
    yes: Annotated[bool, switch("How", "Run commands without asking for approval.", "--yes", "-y")] = False,
    json: Annotated[bool, switch("Output", "Print a task's result, or the list, as JSON.")] = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Work with the shell agent in a sandbox. With a task, exits with 0 (solved), 1 (not solved) or 3 (an error)."""
    if listing:
        _print_sessions(config, json)
        return 0
    options = decode_flags(BenchOptions, flags)
    request = AgentRequest(
        options=options,
        agent=agent,
        task=task,
        workspace=workspace,
        resume=resume,
        sandbox=flags.get("sandbox"),
        config=config,
    )
    timeout = options.timeout
    if not yes and timeout is None:
        timeout = 0  # Turn off the task's own time limit, which would count the time that a person takes to answer.
    terminal = AgentTerminal(needs_approval=not yes, file=sys.stdout if task is None else sys.stderr)
    with open_session(request, terminal) as session:
        terminal.note(f"{session.saved.model} in {session.plan.spec}, session {session.saved.id}")
        for note in session.notes:
            terminal.note(note)
        try:
            if task is None:
                _chat(session, terminal, config)
                return 0
            return _solve(session, timeout, json)
        except EOFError:
            raise UsageError("there is no input from which to approve commands: give --yes to run them all") from None
        except Halted as error:
            raise UsageError(str(error)) from None
        except (OutsideError, RequestError) as error:
            terminal.show_error(error)
            return 3
        finally:
            if session.saved.updated:
                terminal.note(f"Saved. To continue: trialkit agent --resume {session.saved.id}")


def _solve(session: AgentSession, timeout: float | None, json: bool) -> int:
    """Attempt the task, print the result, and return the exit code."""
    stop_reason, result = session.solve(timeout)
    has_tests = result.reward is not None
    passed_tests = result.complete and result.reward == 1
    solved = passed_tests if has_tests else stop_reason == "submitted"
    if json:
        _print_attempt_json(session, stop_reason, result)
    else:
        _print_attempt(session, stop_reason, result, solved)
    return 0 if solved else 1


def _print_attempt_json(session: AgentSession, stop_reason: str, result: AttemptResult) -> None:
    shell = session.agent
    print_json(
        {
            "session": session.saved.id,
            "stop": stop_reason,
            "reward": result.reward,
            "steps": shell.steps,
            "commands": shell.commands,
            "failed_commands": shell.failed_commands,
            "format_errors": shell.format_errors,
            "usage": shell.spend.usage,
            "cost": shell.spend.cost,
            "workspace": str(session.workspace),
            "tampered": result.tampered,
            "notes": result.notes,
        }
    )


def _print_attempt(session: AgentSession, stop_reason: str, result: AttemptResult, solved: bool) -> None:
    shell = session.agent
    details = {
        "stopped": f"{stop_reason}, after {pluralize(shell.steps, 'step')} and {pluralize(shell.commands, 'command')}",
        "reward": "none, since the task has no tests" if result.reward is None else f"{result.reward:g}",
        "tests": "" if solved else truncate_middle(result.steps[-1].log.strip(), _MAX_TEST_LOG),
        "tampered": ", ".join(result.tampered),
        "not honoured": "\n".join(result.notes),
        "cost": shell.spend.cost,
        "workspace": session.workspace,
    }
    rows = table("", "")
    for name, value in details.items():
        if value:
            rows.add_row(text(name, "dim"), text(value))
    show(console(), rows)


def _chat(session: AgentSession, terminal: AgentTerminal, config: str | None) -> None:
    """Read messages and commands until the user quits, or the input ends."""
    terminal.note(f"It works on a copy of {session.saved.origin or 'the task'}. /help lists the commands.")
    terminal.show_recent_messages(session.agent.messages)
    with suppress(EOFError):
        while True:
            line = terminal.read_message(_CHAT_COMMANDS)
            if line in ("/exit", "/quit"):
                return
            try:
                if _is_chat_command(line):
                    _run_chat_command(line, session, terminal, config)
                elif line:
                    _send_message(line, session, terminal)
            except KeyboardInterrupt:
                terminal.note("Stopped.")
            except (OutsideError, RequestError, UsageError, OSError) as error:
                terminal.show_error(error)


def _is_chat_command(line: str) -> bool:
    """A line that starts with a path, such as /etc/hosts, is a message."""
    if not line.startswith("/"):
        return False
    first_word = line.split()[0]
    return first_word.removeprefix("/").isalpha()


def _send_message(message: str, session: AgentSession, terminal: AgentTerminal) -> None:
    stop_reason = session.tell(message)
    note = f"{pluralize(session.agent.steps, 'step')}, cost so far {session.agent.spend.cost}"
    if stop_reason != "submitted":
        note = f"Stopped: {stop_reason}. {note}"
    terminal.note(note)


def _run_chat_command(line: str, session: AgentSession, terminal: AgentTerminal, config: str | None) -> None:
    name, _, arguments = line.partition(" ")
    if name == "/diff":
        terminal.show_diff(session.diff())
    elif name == "/apply":
        written, skipped = session.apply()
        terminal.note(f"{pluralize(len(written), 'file')} changed in {session.saved.origin}")
        for path in skipped:
            terminal.note(f"not applied, as it has changed there too, or is a link or replaces a folder: {path}")
    elif name == "/sessions":
        _print_sessions(config, json=False)
    elif name == "/bench":
        _run_bench(arguments, session.saved.model, config)
    else:  # This is /help, or an unknown command.
        terminal.note("\n".join(f"{command:10} {description}" for command, description in _CHAT_COMMANDS.items()))


def _run_bench(arguments: str, model: str, config: str | None) -> None:
    try:
        words = split_command(arguments)
    except ValueError as error:
        raise UsageError(f"the arguments cannot be read: {error}") from None
    has_model = any(word.startswith(("--model", "--resume")) for word in words)
    if not has_model:
        words += ["--model", model]
    if config:
        words += ["--config", config]
    command = [sys.executable, "-m", "trialkit", "bench", *words]
    with subprocess.Popen(command, env=copy_environment(), stdin=subprocess.DEVNULL) as child:
        while child.returncode is None:
            with suppress(KeyboardInterrupt):  # The child gets the signal too, and needs time to end its run.
                child.wait()


def _print_sessions(config: str | None, json: bool) -> None:
    rows = [
        {
            "id": saved.id,
            "updated": datetime.fromtimestamp(saved.updated).isoformat(" ", "minutes"),
            "model": saved.model,
            "steps": saved.spend.usage.calls,
            "cost": str(saved.spend.cost),
            "about": truncate(saved.messages[0]["content"], 60),
        }
        for saved in list_sessions(config)
    ]
    if json:
        print_json(rows)
    elif not rows:
        show(console(), "There are no sessions yet.")
    else:
        sessions = table(*rows[0].keys())
        for row in rows:
            sessions.add_row(*map(text, row.values()))
        show(console(), sessions)

"""`trialkit agent`."""

import shlex
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.agent import AgentRequest, AgentSession, list_sessions, open_session
from trialkit.api.bench import BenchOptions
from trialkit.cli.agent_terminal import Terminal
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, given, switch
from trialkit.cli.terminal import console, print_json, show, table, text
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.models.provider_errors import RequestError
from trialkit.values.text import pluralize, truncate, truncate_middle

_LIMITS = ("max_steps", "max_cost", "timeout", "command_timeout", "max_output")
_COMMANDS = {
    "/diff": "show what has changed in the workspace",
    "/apply": "make those changes in the folder that was copied",
    "/bench": "run `trialkit bench` with these arguments, by default on this model",
    "/sessions": "list the saved sessions",
    "/exit": "leave, as does Ctrl+D. Ctrl+C stops the agent",
}


@flags_of(Settings, only=["sandbox"])
@flags_of(BenchOptions, only=("model", "effort", *_LIMITS, "network", "python"))
def agent(
    task: Annotated[str | None, Parameter(help="A sentence, a file or a folder. With none, it is a chat.")] = None,
    /,
    *,
    workspace: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="DIR", help="The folder that a chat works on a copy of.")
    ] = None,
    resume: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="[SESSION]", help="Carry on a session (the last).")
    ] = None,
    listing: Annotated[bool, switch("What", "List the saved sessions.", "--list")] = False,
    yes: Annotated[bool, switch("How", "Run commands without asking.", "--yes", "-y")] = False,
    json: Annotated[bool, switch("Output", "Print a task's result, or the list, as JSON.")] = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Work with the shell agent, in a sandbox. With a task, it exits with 0 (solved), 1 (not) or 3 (an error)."""
    if listing:
        _list(config, json)
        return 0
    options = decode_options(given(BenchOptions, flags), BenchOptions)
    request = AgentRequest(
        options=options, task=task, workspace=workspace, resume=resume, sandbox=flags.get("sandbox"), config=config
    )
    terminal = Terminal(asks=not yes, file=sys.stdout if task is None else sys.stderr)
    with open_session(request, terminal) as session:
        terminal.note(f"{session.saved.model} in {session.plan.spec}, session {session.saved.id}")
        try:
            if task is None:
                return _chat(session, terminal, config)
            # The time that a person takes to answer is not the agent's.
            return _solve(session, options.timeout if yes else options.timeout or 0, json)
        except EOFError:
            raise UsageError("nobody is there to approve commands: give --yes to run them unasked") from None
        except Halted as error:
            raise UsageError(str(error)) from None
        except (OutsideError, RequestError) as error:
            terminal.failed(error)
            return 3
        finally:
            if session.saved.updated:
                terminal.note(f"Saved. To carry on: trialkit agent --resume {session.saved.id}")


def _solve(session: AgentSession, timeout: float | None, json: bool) -> int:
    (stop, outcome), shell = session.solve(timeout), session.agent
    passed = stop == "submitted" if outcome.reward is None else outcome.complete and outcome.reward == 1
    if json:
        counts = {name: getattr(shell, name) for name in ("steps", "commands", "failed_commands", "format_errors")}
        print_json(
            {"session": session.saved.id, "stop": stop, "reward": outcome.reward, **counts}
            | {"usage": shell.spend.usage, "cost": shell.spend.cost, "workspace": str(session.workspace)}
            | {"tampered": outcome.tampered, "notes": outcome.notes}
        )
        return int(not passed)
    rows = table("", "")
    found = {
        "stopped": f"{stop}, after {pluralize(shell.steps, 'step')} and {pluralize(shell.commands, 'command')}",
        "reward": "none, since the task has no tests" if outcome.reward is None else f"{outcome.reward:g}",
        "tests": "" if passed else truncate_middle(outcome.steps[-1].log.strip(), 2000),
        "tampered": ", ".join(outcome.tampered),
        "not honoured": "\n".join(outcome.notes),
        "cost": shell.spend.cost,
        "workspace": session.workspace,
    }
    for name, value in found.items():
        if value:
            rows.add_row(text(name, "dim"), text(value))
    show(console(), rows)
    return int(not passed)


def _chat(session: AgentSession, terminal: Terminal, config: str | None) -> int:
    terminal.note(f"It works on a copy of {session.saved.origin or 'the task'}. /help lists the commands.")
    terminal.recall(session.agent.messages)
    with suppress(EOFError):
        while (line := terminal.message(_COMMANDS)) not in ("/exit", "/quit"):
            try:
                if line.startswith("/") and line.split()[0][1:].isalpha():
                    _command(line, session, terminal, config)
                elif line:
                    stop, shell = session.tell(line), session.agent
                    ending = "" if stop == "submitted" else f"Stopped: {stop}. "
                    terminal.note(f"{ending}{pluralize(shell.steps, 'step')}, cost so far {shell.spend.cost}")
            except KeyboardInterrupt:
                terminal.note("Stopped.")
            except (OutsideError, RequestError, UsageError, OSError) as error:
                terminal.failed(error)
    return 0


def _command(line: str, session: AgentSession, terminal: Terminal, config: str | None) -> None:
    name, _, rest = line.partition(" ")
    if name == "/diff":
        terminal.diff(session.diff())
    elif name == "/apply":
        written, passed_over = session.apply()
        terminal.note(f"{pluralize(len(written), 'file')} changed in {session.saved.origin}")
        for path in passed_over:
            terminal.note(f"not applied, as it has changed there too, or is a link or replaces a folder: {path}")
    elif name == "/sessions":
        _list(config, json=False)
    elif name == "/bench":
        _bench(rest, session.saved.model, config)
    else:
        terminal.note("\n".join(f"{each:10} {what}" for each, what in _COMMANDS.items()))


def _bench(arguments: str, model: str, config: str | None) -> None:
    try:
        words = shlex.split(arguments)
    except ValueError as error:
        raise UsageError(f"the arguments cannot be read: {error}") from None
    chosen = any(word.startswith(("--model", "--resume")) for word in words)
    words += ["--model", model] * (not chosen) + (["--config", config] if config else [])
    with subprocess.Popen([sys.executable, "-m", "trialkit", "bench", *words], stdin=subprocess.DEVNULL) as child:
        while child.returncode is None:
            with suppress(KeyboardInterrupt):  # It gets the signal too, and needs time to end its run.
                child.wait()


def _list(config: str | None, json: bool) -> None:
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
        return print_json(rows)
    made = table(*(rows[0] if rows else ()))
    for row in rows:
        made.add_row(*map(text, row.values()))
    return show(console(), made if rows else "There are no sessions yet.")

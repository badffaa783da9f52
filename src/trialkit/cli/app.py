"""The `trialkit` command."""

import atexit
import gc
import os
import re
import signal
import sqlite3
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from trialkit.cli import flags
from trialkit.disk.files import explain_full_disk
from trialkit.errors import UsageError
from trialkit.instrument.exit_guard import awaiting_verdict, exit_now, record_exit_code
from trialkit.masking.secrets import Secrets
from trialkit.values.text import escape_control_codes
from trialkit.version import VERSION

# A command's module loads only when the command is used.
_COMMANDS = {
    "init": ("setup:init", "Write a starter eval, a config, a CI workflow and a skill file."),
    "run": ("run:run", "Run evals, and say whether they pass."),
    "rescore": ("run:rescore", "Grade a run's stored outputs with today's scorers, as a new run."),
    "compare": ("compare:compare", "Say whether a run or a variant is worse or better than another, or rank many."),
    "bench": ("bench:bench", "Benchmark agents and models on tasks, in sandboxes."),
    "agent": ("agent:agent", "Work with the shell agent at the terminal."),
    "show": ("show:show", "Show a run's summary, or one trial in full."),
    "runs": ("history:runs", "List runs, or sum up their attempts."),
    "trials": ("history:trials", "List and search trials."),
    "grade": ("review:grade", "Give manual grades, typed or from a sheet, or draw trials to grade."),
    "agreement": ("review:agreement", "Measure judges against manual grades, and correct their pass rates."),
    "add": ("add:add", "Append a case to an eval's file."),
    "export": ("exchange:export", "Write a run as a bundle, OTLP traces or ATIF trajectories."),
    "import": ("exchange:import_", "Read a bundle, a table of results or another tool's log."),
    "cache": ("cache:app", "List, show, clear and repair recordings."),
    "view": ("view:view", "Open the dashboard."),
    "report": ("view:report", "Write a run as one HTML file, or a static site."),
    "share": ("share:share", "Upload runs to a team server or to S3, and print links."),
    "fetch": ("share:fetch", "Download a commit's run from a team server, as a baseline."),
    "serve": ("serve:serve", "Start the team server."),
    "tidy": ("tidy:app", "Archive, restore and prune runs, remove kept sandboxes, or upgrade the store."),
    "doctor": ("setup:doctor", "Say what this machine can do, and check the project."),
    "completion": ("setup:completion", "Print a shell's completion script."),
}
_OF_THE_LAST_RUN = ("--resume", "--failed")
_ADDRESS = r"auto|local|off|\w+://.*|([\w.-]+|\[.*\]):\d+"


def build() -> App:
    app = App(
        name="trialkit",
        help="Run LLM apps and agents over cases, score them, and learn whether a change made them better or worse.",
        help_format="plaintext",
        version=VERSION,
        default_parameter=Parameter(negative_iterable=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"trialkit.cli.{target}", name=name, help=summary, sort_key=order)
    app.command("trialkit.cli.projects:child", name="_child", show=False)
    return app


def _with_defaults(words: list[str]) -> list[str]:
    """`--resume` and `--failed` may stand without their RUN, and `--ray` without its address, also before a path."""
    filled = list(words)
    for at, word in enumerate(words):
        after = words[at + 1] if at + 1 < len(words) else "-"
        is_path = after.partition("::")[0].endswith(".py") or Path(after).is_dir()
        if word in _OF_THE_LAST_RUN and (after.startswith("-") or is_path):
            filled[at] += "=last"
        elif word == "--ray" and not re.fullmatch(_ADDRESS, after):
            filled[at] += "=auto"
        elif word == "--ray" and Path(after).exists():
            raise UsageError(f"{after} could be an address or a path: write --ray={after}, or --ray ./{after}")
    return filled


def _dispatch(words: list[str]) -> int:
    try:
        with explain_full_disk("the output"):  # The store, the cache and the spool name themselves.
            code = build()(_with_defaults(words), print_error=False, exit_on_error=False) or 0
            sys.stdout.flush()
        return code
    except CycloptsError as error:
        command = f"{words[0]} " if words and words[0] in _COMMANDS else ""
        return _complain(words, f"{error} See `trialkit {command}--help`.", 2)
    except UsageError as error:
        return _complain(words, str(error), 2)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (sqlite3.Error, OSError) as error:
        advice = "What was stored before this is safe; `trialkit run --resume` carries a run on."
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
            advice = "The store is damaged. Restore it from a backup, or move it away and run again."
        return _complain(words, f"{error}. {advice}", 3)
    except SystemExit as error:
        if isinstance(error.__context__, BrokenPipeError):  # rich exits when its pipe is closed.
            return 141
        return _complain(words, f"the project's code called sys.exit({error.code!r}), so there is no verdict.", 3)
    except Exception:  # Python would exit with 1, which says that the evals failed.
        import traceback

        return _complain(words, f"trialkit itself failed, so there is no verdict.\n{traceback.format_exc()}", 3)


def _complain(words: list[str], message: str, code: int) -> int:
    message = escape_control_codes(Secrets(os.environ).mask(message))
    print(f"error: {message}", file=sys.stderr)
    # The words are searched, because the error may be that they could not be parsed.
    if "--json" in words or "--json=true" in words:
        import json

        with suppress(OSError):  # The error may be that stdout is full.
            print(json.dumps({"status": "error", "error": message, "exit_code": code}, indent=2), flush=True)
    return code


def main() -> NoReturn:
    gc.set_threshold(20_000)  # At Python's 700, the objects of trials in flight are scanned over and over.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    flags.command_line = None if "completion" in sys.argv else sys.argv[1:]
    with awaiting_verdict():
        code = _dispatch(sys.argv[1:])
        record_exit_code(code, final=True)
    _leave(code)


def _leave(code: int) -> NoReturn:
    """End the process, whatever the user's threads are doing."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # A closed pipe or a full disk, which Python would meet again as it shuts down.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if any(thread.name in ("trialkit-step", "trialkit-worker") for thread in threading.enumerate()):
        if code != 130:  # Python aborts if it shuts down while an abandoned thread holds a stream's lock.
            atexit._run_exitfuncs()
            sys.stdout.flush()
        exit_now(code)
    # Python waits for pools' threads before it runs exit handlers, of which this one runs first.
    deadline = threading.Timer(1, exit_now, [code])
    deadline.daemon = True
    deadline.start()
    atexit.register(deadline.cancel)
    sys.exit(code)

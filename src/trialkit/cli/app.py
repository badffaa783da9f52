"""The entry point of the `trialkit` command: it lists the commands, runs one, and turns errors into exit codes."""

import atexit
import errno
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
from trialkit.cli.colour import colour_is_off
from trialkit.disk.files import explain_full_disk
from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.instrument.exit_guard import awaiting_verdict, exit_now, record_exit_code
from trialkit.masking.secrets import Secrets
from trialkit.project.plugin_results import remember_plugin_results
from trialkit.values.text import escape_control_codes, truncate_middle
from trialkit.version import VERSION

# Each command's "module:function" in this package, and its line in the help. A module is imported only when it is used.
_COMMANDS = {
    "init": ("setup:init", "Write a starter eval, a config file, a CI workflow and a skill file."),
    "run": ("run:run", "Run evals, and report whether they pass."),
    "rescore": ("run:rescore", "Grade a run's stored outputs with the current scorers, as a new run."),
    "compare": ("compare:compare", "Compare two runs or variants to find regressions, or rank many."),
    "bench": ("bench:bench", "Benchmark agents and models on tasks, in sandboxes."),
    "agent": ("agent:agent", "Give the shell agent a task, or chat with it, in a sandbox."),
    "show": ("show:show", "Show a run's summary, or one trial in full."),
    "runs": ("history:runs", "List, filter and group past runs."),
    "trials": ("history:trials", "List and search trials, or find flaky cases."),
    "analyze": ("analyze:analyze", "Group a run's failures by kind, or ask a question of every trial."),
    "grade": ("review:grade", "Grade trials manually, or sample trials for human review."),
    "agreement": ("review:agreement", "Check LLM judges against manual grades, and correct their pass rates."),
    "add": ("add:add", "Append a case to an eval's dataset file."),
    "optimize": ("optimize:optimize", "Search for a better prompt, and test it on held-out cases."),
    "generate": ("generate:generate", "Draft cases for an eval with a model."),
    "export": ("exchange:export", "Export a run as a bundle, OpenTelemetry traces or ATIF trajectories."),
    "import": ("exchange:import_", "Import a bundle, a table of results or another tool's log."),
    "cache": ("cache:app", "List, show, clear and repair cached model calls and files."),
    "view": ("view:view", "Open the dashboard in a browser."),
    "report": ("view:report", "Write a run as one HTML file, or as a static site."),
    "share": ("share:share", "Upload runs to a team server or to S3, and print links."),
    "fetch": ("share:fetch", "Download a commit's run from a team server, as a baseline."),
    "serve": ("serve:serve", "Start the team server."),
    "tidy": ("tidy:app", "Archive, restore and prune runs, remove kept sandboxes, or upgrade the store."),
    "doctor": ("setup:doctor", "Check this machine and the project for problems."),
    "completion": ("setup:completion", "Print a shell's tab-completion script."),
}
_FLAGS_DEFAULTING_TO_LAST_RUN = ("--resume", "--failed")
_RAY_ADDRESS = r"auto|local|off|\w+://.*|([\w.-]+|\[.*\]):\d+"
_USER_CODE_THREADS = ("trialkit-step", "trialkit-worker")

_EXIT_USAGE_ERROR = 2
_EXIT_NO_VERDICT = 3
_EXIT_INTERRUPTED = 128 + signal.SIGINT.value
_EXIT_BROKEN_PIPE = 141  # A shell reports SIGPIPE this way. Windows has no such signal.


def main() -> NoReturn:
    gc.set_threshold(20_000)  # At Python's default of 700, the objects of running trials are scanned over and over.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)  # Both raise KeyboardInterrupt.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A completion script must list every flag, and not just those on this command line.
    flags.command_line = None if "completion" in sys.argv else sys.argv[1:]
    with awaiting_verdict():
        code = _dispatch(sys.argv[1:])
        record_exit_code(code, final=True)
    _exit(code)


def build() -> App:
    """Create the cyclopts application, with every command registered."""
    app = App(
        name="trialkit",
        help="Run LLM apps and agents over cases, score them, and learn whether a change made them better or worse.",
        help_format="plaintext",
        version=VERSION,
        default_parameter=Parameter(negative_iterable=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    if colour_is_off():
        from rich.console import Console

        app.console = Console(color_system=None)  # For the help.
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"trialkit.cli.{target}", name=name, help=summary, sort_key=order)
    app.command("trialkit.cli.projects:child", name="_child", show=False)
    return app


def _dispatch(arguments: list[str]) -> int:
    """Run a command, and return its exit code. No error may escape: Python would exit with 1, which means "failed"."""
    try:
        # The store, the cache and the spool report a full disk themselves, so what is left is the output.
        with explain_full_disk("the output"), remember_plugin_results():
            app = build()
            code = app(_fill_optional_values(arguments), print_error=False, exit_on_error=False)
            sys.stdout.flush()
        return code or 0
    except CycloptsError as error:
        help_command = "trialkit --help"
        if arguments and arguments[0] in _COMMANDS:
            help_command = f"trialkit {arguments[0]} --help"
        return _report_error(arguments, f"{error} See `{help_command}`.", _EXIT_USAGE_ERROR)
    except UsageError as error:
        return _report_error(arguments, str(error), _EXIT_USAGE_ERROR)
    except (Halted, OutsideError) as error:  # From a model call that a command made outside a run.
        return _report_error(arguments, str(error), _EXIT_NO_VERDICT)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
            message = f'"{truncate_middle(str(error.filename), 120)}" is too long to be the name of a file or folder.'
            return _report_error(arguments, message, _EXIT_USAGE_ERROR)
        advice = "What was stored before this is safe; `trialkit run --resume` continues a run."
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
            advice = "The store is damaged. Restore it from a backup, or move it away and run again."
        return _report_error(arguments, f"{error}. {advice}", _EXIT_NO_VERDICT)
    except SystemExit as error:
        if isinstance(error.__context__, BrokenPipeError):  # rich exits when its pipe is closed.
            return _EXIT_BROKEN_PIPE
        message = f"the project's code called sys.exit({error.code!r}), so there is no verdict."
        return _report_error(arguments, message, _EXIT_NO_VERDICT)
    except Exception:
        import traceback

        message = f"trialkit itself failed, so there is no verdict.\n{traceback.format_exc()}"
        return _report_error(arguments, message, _EXIT_NO_VERDICT)


def _fill_optional_values(arguments: list[str]) -> list[str]:
    """Supply the value that `--resume`, `--failed` and `--ray` may omit, since cyclopts has no optional values."""
    filled = list(arguments)
    for index, argument in enumerate(arguments):
        is_last = index == len(arguments) - 1
        following = "" if is_last else arguments[index + 1]
        if argument in _FLAGS_DEFAULTING_TO_LAST_RUN:
            if is_last or following.startswith("-") or _is_eval_path(following):
                filled[index] += "=last"
        elif argument == "--ray":
            if not re.fullmatch(_RAY_ADDRESS, following):
                filled[index] += "=auto"
            elif os.path.exists(following):  # noqa: PTH110 (Path's raises for a name that is too long)
                raise UsageError(
                    f"{following} could be an address or a path: write --ray={following}, or --ray ./{following}"
                )
    return filled


def _is_eval_path(argument: str) -> bool:
    from trialkit.config.eval_loaders import find_loader, is_alias

    file = Path(argument.partition("::")[0])
    is_folder = os.path.isdir(argument)  # noqa: PTH112 (Path's raises for a name that is too long)
    return is_alias(argument) or find_loader(file.name) is not None or is_folder


def _report_error(arguments: list[str], message: str, code: int) -> int:
    """Print an error with its secrets masked, also as JSON if that was asked for. Return `code`."""
    message = escape_control_codes(Secrets(os.environ).mask(message))
    print(f"error: {message}", file=sys.stderr)
    # The raw arguments are searched, because the error may be that they could not be parsed.
    if "--json" in arguments or "--json=true" in arguments:
        import json

        with suppress(OSError):  # The error may be that stdout is full.
            print(json.dumps({"status": "error", "error": message, "exit_code": code}, indent=2), flush=True)
    return code


def _exit(code: int) -> NoReturn:
    """End the process promptly, even if the user's code has left threads running."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # A closed pipe or a full disk, which Python would meet again as it shuts down.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    # Python aborts if it shuts down while an abandoned thread holds a stream's lock, so skip the normal shutdown.
    has_abandoned_threads = any(thread.name in _USER_CODE_THREADS for thread in threading.enumerate())
    if has_abandoned_threads:
        if code != _EXIT_INTERRUPTED:
            atexit._run_exitfuncs()
            sys.stdout.flush()
        exit_now(code)

    # Python waits for thread pools before it runs exit handlers. Allow a second for that wait, and no limit for the
    # handlers: the one that cancels the timer is registered last, and so runs first.
    deadline = threading.Timer(1, exit_now, [code])
    deadline.daemon = True
    deadline.start()
    atexit.register(deadline.cancel)
    sys.exit(code)

"""`trialkit bench`: prepare a benchmark's file, and pass it to `trialkit run`, whose flags it also accepts."""

import inspect
import sys
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.bench import BenchOptions, BenchRequest, benchmark_file
from trialkit.api.run import RunRequest
from trialkit.cli.flags import decode_flags, flags_of, read_given_flags, set_parameters
from trialkit.cli.run import run
from trialkit.cli.terminal import console, text
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.records.runs import Selection

_UNSUPPORTED_RUN_FLAGS = ("input", "matrix")


@flags_of(BenchOptions)
def bench(
    *tasks: Annotated[str, Parameter(help="Task folders, folders of them, files, or sentences in quotes.")],
    **flags: Any,
) -> int:
    """Benchmark agents on tasks, in sandboxes. Flags and exit codes are those of `run`, with --fail-under 0."""
    options = decode_flags(BenchOptions, flags)
    run_flags = {name: value for name, value in flags.items() if name not in BenchOptions.__struct_fields__}
    request = BenchRequest(
        tasks=tasks,
        options=options,
        run=_make_run_request(run_flags),
        base=run_flags.get("base"),
        dry_run=bool(run_flags.get("dry_run")),
    )
    # Here --timeout limits only the agent. The runner's limit on the whole trial would cut grading short.
    run_flags["timeout"] = "0"

    def say(line: str) -> None:
        if not run_flags.get("quiet"):
            _print_to_stderr(line)

    with benchmark_file(request, say=say, warn=_print_to_stderr) as file:
        return run(str(file), **run_flags)


def _make_run_request(flags: dict[str, Any]) -> RunRequest:
    projects = flags.get("project") or [""]
    if len(projects) > 1:
        raise UsageError("a benchmark runs with the settings of one project: give --project once")
    return RunRequest(
        selection=decode_flags(Selection, flags),
        flags=read_given_flags(Settings, flags),
        config=flags.get("config"),
        project=projects[0],
        resume=flags.get("resume"),
        retry_errors=bool(flags.get("retry_errors")),
    )


def _print_to_stderr(line: str) -> None:
    console(sys.stderr).print(text(line), soft_wrap=True)


def _inherit_run_flags() -> None:
    """Add the flags of `run` to the signature of `bench`. Where both have a flag, that of `bench` is kept."""
    parameters = dict(inspect.signature(bench).parameters)
    for name, parameter in inspect.signature(run).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and name not in _UNSUPPORTED_RUN_FLAGS:
            parameters.setdefault(name, parameter)
    set_parameters(bench, list(parameters.values()))


_inherit_run_flags()

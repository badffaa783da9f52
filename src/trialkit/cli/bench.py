"""`trialkit bench`."""

import inspect
import sys
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.bench import BenchOptions, BenchRequest, benchmark_file
from trialkit.api.run import RunRequest
from trialkit.cli.flags import flags_of, given
from trialkit.cli.run import run
from trialkit.cli.terminal import console, text
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.records.runs import Selection

_FOR_EVALS_ALONE = ("input", "matrix", "skip_broken")


@flags_of(BenchOptions)
def bench(
    *tasks: Annotated[str, Parameter(help="Task folders, folders of them, files, or sentences in quotes.")],
    **flags: Any,
) -> int:
    """Benchmark agents on tasks, in sandboxes. It takes run's flags and exits as run does, with --fail-under 0."""
    options = decode_options(given(BenchOptions, flags), BenchOptions)
    flags = {name: value for name, value in flags.items() if name not in BenchOptions.__struct_fields__}
    if len(projects := flags.get("project") or [""]) > 1:
        raise UsageError("a benchmark runs with the settings of one project: give --project once")
    asked = RunRequest(
        selection=decode_options(given(Selection, flags), Selection),
        flags=given(Settings, flags),
        config=flags.get("config"),
        project=projects[0],
        resume=flags.get("resume"),
        retry_errors=bool(flags.get("retry_errors")),
    )
    request = BenchRequest(tasks, options, asked, flags.get("base"), bool(flags.get("dry_run")))
    flags["timeout"] = "0"  # The runner's own limit would cut grading short.

    def say(line: str) -> None:
        console(sys.stderr).print(text(line), soft_wrap=True)

    with benchmark_file(request, (lambda _: None) if flags.get("quiet") else say, warn=say) as file:
        return run(str(file), **flags)


def _with_flags_of_run() -> None:
    own = inspect.signature(bench).parameters
    theirs = [p for p in inspect.signature(run).parameters.values() if p.kind is p.KEYWORD_ONLY]
    more = [p for p in theirs if p.name not in (*own, *_FOR_EVALS_ALONE)]
    bench.__signature__ = inspect.Signature([*own.values(), *more])  # type: ignore[attr-defined]
    bench.__annotations__ |= {p.name: p.annotation for p in more}


_with_flags_of_run()

"""`trialkit run` and `trialkit rescore`."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich.text import Text

from trialkit.api import run as api
from trialkit.api.report_files import merge_comparisons, prepare_report_file, render_markdown, save_junit
from trialkit.api.stored_run import StoredRun
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, given, switch
from trialkit.cli.progress import Progress
from trialkit.cli.projects import each_project, projects_to_run
from trialkit.cli.show import print_summary
from trialkit.cli.summary_view import format_eval_size
from trialkit.cli.terminal import console, print_json, show, stdout_kept_for_data, text
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import GateOptions
from trialkit.records.run_summaries import EXIT_CODES, STATUSES_BY_SEVERITY
from trialkit.records.runs import Run, Selection
from trialkit.values.text import pluralize

Json = Annotated[bool, switch("Output", "Print the summary as JSON.")]
Junit = Annotated[Path | None, Parameter(group=GROUPS["Output"], metavar="FILE", help="Write JUnit XML.")]
Markdown = Annotated[
    Path | None, Parameter(group=GROUPS["Output"], metavar="FILE", help="Write Markdown, for a pull request.")
]
Verbose = Annotated[bool, switch("Output", "Print each trial as it ends.", "--verbose", "-v")]
Quiet = Annotated[bool, switch("Output", "Show no progress.", "--quiet", "-q")]


@flags_of(Selection, Settings, GateOptions)
def run(
    *paths: Annotated[str, Parameter(help="Files, folders or FILE::EVAL. With none, the whole project.")],
    project: Annotated[list[str] | None, Parameter(group=GROUPS["What"], help="Only this project. Repeatable.")] = None,
    resume: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="[RUN]", help="Finish a run (the last).")
    ] = None,
    retry_errors: Annotated[bool, switch("What", "In a resume, also run the errored trials again.")] = False,
    dry_run: Annotated[bool, switch("What", "Check and list what would run.")] = False,
    base: Annotated[
        str | None,
        Parameter(group=GROUPS["Gate"], metavar="REF", help="Gate on a comparison with a git ref, a run or a bundle."),
    ] = None,
    no_confirm: Annotated[bool, switch("Gate", "With --base, do not run regressed cases again.")] = False,
    until_decided: Annotated[bool, switch("Gate", "With --base, stop as soon as the verdict is clear.")] = False,
    json: Json = False,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
    quiet: Quiet = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Run evals. Exits with 0 (passed), 1 (failed), 2 (a wrong request), 3 (no verdict) or 130 (interrupted)."""
    selection = decode_options(given(Selection, flags) | {"paths": list(paths)}, Selection)
    request = api.RunRequest(
        selection=selection,
        flags=given(Settings, flags),
        config=config,
        resume=resume,
        retry_errors=retry_errors,
        base=api.against(base, given(GateOptions, flags), not no_confirm, until_decided),
    )
    gc.freeze()  # What has been imported so far lasts, and need not be scanned again, nor at exit.
    requests = projects_to_run(request, project or [])
    if dry_run:
        with stdout_kept_for_data():
            plans = [api.dry_run(requests[0])] if len(requests) == 1 else each_project(requests, None)
        return _print_plans(plans, json)

    def start(progress: Progress) -> list[StoredRun]:
        if len(requests) == 1:
            return [api.start(requests[0], (), [progress])]
        return each_project(requests, verbose - quiet)

    return _conduct(start, Progress(verbose - quiet, live=not flags.get("pdb")), json, junit, markdown)


@flags_of(Selection, Settings, without={*Selection.__struct_fields__, "repeats", "skip_broken"} - {"set"})
def rescore(
    run: Annotated[str, Parameter(help="An id, its start, last or last~N.")] = "last",
    /,
    *,
    json: Json = False,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
    quiet: Quiet = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Grade a run's stored outputs with today's scorers, as a new run."""
    request = api.RunRequest(
        selection=Selection(**given(Selection, flags)), flags=given(Settings, flags), config=config
    )
    progress = Progress(verbose - quiet, live=not flags.get("pdb"))
    return _conduct(lambda progress: [api.rescore(run, request, [progress])], progress, json, junit, markdown)


def _conduct(
    start: Callable[[Progress], list[StoredRun]],
    progress: Progress,
    json: bool,
    junit: Path | None,
    markdown: Path | None,
) -> int:
    junit, markdown = (path and path.absolute() for path in (junit, markdown))  # The user's code may change folder.
    if markdown:
        from trialkit.api.markdown_file import prepare_markdown_file, save_markdown

        prepare_markdown_file(markdown)
    if junit:
        prepare_report_file(junit)
    with stdout_kept_for_data(), progress:
        runs = start(progress)
    status = min((run.status for run in runs), key=STATUSES_BY_SEVERITY.index)
    if junit:
        save_junit(junit, runs)
    if markdown:
        save_markdown(markdown, render_markdown(runs))
    if json and len(runs) == 1:
        print_json(runs[0].to_dict())
    elif json:
        results = [{"project": r.record.project, "run": r.id} | each for r in runs for each in r.to_dict()["results"]]
        compared = {} if (joint := merge_comparisons(runs)) is None else {"compare": joint.to_dict()}
        print_json({"run": runs[-1].id, "status": status, "results": results, "runs": [r.id for r in runs]} | compared)
    for at, run in enumerate([] if json else runs):
        print(end="\n" * (2 * bool(at)))
        print_summary(run)
    return EXIT_CODES[status]


def _print_plans(plans: list[Run], json: bool) -> int:
    trials = sum(plan.trials for plan in plans)
    if json:
        fields = ("file", "cases", "variants", "repeats", "trials")
        evals = [
            {"eval": i.name, "project": p.project or None} | {f: getattr(i, f) for f in fields}
            for p in plans
            for i in p.evals
        ]
        print_json({"trials": trials, "evals": evals})
        return 0
    lines: list[Any] = []
    for plan in plans:
        for info in plan.evals:
            name = text(f"{plan.project}: {info.name}" if plan.project else info.name, "bold")
            lines.append(Text.assemble(name, text(f"  {format_eval_size(info)}"), text(f"  {info.file}", "dim")))
            lines += [text(f"  {format_variant(variant)}") for variant in info.variants if variant]
            lines += [text(f"  graded with {format_variant(variant)}") for variant in info.grading]
        lines += [text(f"warning: {warning}", "yellow") for warning in plan.warnings]
    show(console(), *lines, f"\n{pluralize(trials, 'trial')} would run.")
    return 0

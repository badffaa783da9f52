"""`trialkit run` and `trialkit rescore`: their flags, and the reports that both write when a run ends."""

import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich.text import Text

from trialkit.api import run as api
from trialkit.api.projects import rank_projects, split_request
from trialkit.api.report_files import merge_comparisons, prepare_report_file, render_markdown, save_junit
from trialkit.api.stored_run import StoredRun
from trialkit.cli.comparison_view import ranking_view
from trialkit.cli.field_map import MapFlag, parse_field_map
from trialkit.cli.flags import GROUPS, ConfigFlag, decode_flags, flags_of, read_given_flags, switch
from trialkit.cli.progress import Progress
from trialkit.cli.projects import describe_load_errors, plan_projects, resume_projects, run_projects
from trialkit.cli.show import print_summary
from trialkit.cli.summary_view import format_eval_size
from trialkit.cli.terminal import console, print_json, redirect_user_output, show, text
from trialkit.config.eval_loaders import BUILTIN_PREFIX, find_loader
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import GateOptions
from trialkit.records.run_status import EXIT_CODES, STATUSES_BY_SEVERITY
from trialkit.records.runs import Run, Selection
from trialkit.runs.foreign_trials import GradingEval
from trialkit.values.text import pluralize

Json = Annotated[bool, switch("Output", "Print the summary as JSON.")]

Junit = Annotated[Path | None, Parameter(group=GROUPS["Output"], metavar="FILE", help="Write a JUnit XML report.")]
Markdown = Annotated[
    Path | None, Parameter(group=GROUPS["Output"], metavar="FILE", help="Write a Markdown report for a pull request.")
]
Verbose = Annotated[bool, switch("Output", "Print each trial as it ends.", "--verbose", "-v")]

Quiet = Annotated[bool, switch("Output", "Do not show progress.", "--quiet", "-q")]


@flags_of(Selection, Settings, GateOptions)
def run(
    *paths: Annotated[
        str, Parameter(help="Files, folders, globs, FILE::EVAL or builtin:NAME. By default, the whole project.")
    ],
    project: Annotated[list[str] | None, Parameter(group=GROUPS["What"], help="Only this project. Repeatable.")] = None,
    resume: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="[RUN]", help="Resume a run, by default the last.")
    ] = None,
    retry_errors: Annotated[bool, switch("What", "When resuming, also retry the trials that errored.")] = False,
    dry_run: Annotated[bool, switch("What", "Validate the evals and list what would run, without running it.")] = False,
    base: Annotated[
        str | None,
        Parameter(group=GROUPS["Gate"], metavar="REF", help="Test for regressions against a git ref, run or bundle."),
    ] = None,
    no_confirm: Annotated[bool, switch("Gate", "With --base, do not rerun regressed cases to confirm them.")] = False,
    until_decided: Annotated[bool, switch("Gate", "With --base, stop as soon as the verdict is clear.")] = False,
    json: Json = False,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
    quiet: Quiet = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Run evals. Exits with 0 (passed), 1 (failed), 2 (usage error), 3 (no verdict) or 130 (interrupted)."""
    if paths == (f"{BUILTIN_PREFIX}:",):
        from trialkit.cli.builtin_list import print_builtin_evals

        print_builtin_evals(json)
        return 0

    request = api.RunRequest(
        selection=decode_flags(Selection, flags, paths=list(paths)),
        flags=read_given_flags(Settings, flags),
        config=config,
        resume=resume,
        retry_errors=retry_errors,
        base=api.make_baseline_spec(
            base, read_given_flags(GateOptions, flags), confirm=not no_confirm, until_decided=until_decided
        ),
    )
    gc.freeze()  # What has been imported so far is never garbage, so the collector need not scan it, even at exit.
    if dry_run and (resume or retry_errors):
        raise UsageError("--dry-run plans a new run, so it cannot be used with --resume")
    if dry_run:
        _print_dry_run(request, project or [], json)
        return 0

    def start(progress: Progress) -> list[StoredRun]:
        requests = split_request(request, project or [])
        if len(requests) == 1:
            return [api.start(requests[0], listeners=[progress])]
        if resume or retry_errors:
            return resume_projects(requests, progress.verbosity)
        return run_projects(requests, progress.verbosity)

    return _run_and_report(start, _make_progress(verbose, quiet, flags), json=json, junit=junit, markdown=markdown)


# A rescore keeps the run's cases and repeats. Of the selection flags it takes only --set, for the scorers' axes.
_FLAGS_NOT_FOR_RESCORE = {*Selection.__struct_fields__, "repeats", "skip_broken"} - {"set"}


@flags_of(Selection, Settings, without=_FLAGS_NOT_FOR_RESCORE)
def rescore(
    run: Annotated[str, Parameter(help="A run id or id prefix, last or last~N.")] = "last",
    /,
    *,
    with_eval: Annotated[
        str | None,
        Parameter(
            name="--with", metavar="EVAL", help="Grade any run, such as imported traces, with this eval's scorers."
        ),
    ] = None,
    map: MapFlag = None,
    verify: Annotated[bool, switch("What", "Run a benchmark's current tests on the workspaces that it kept.")] = False,
    json: Json = False,
    junit: Junit = None,
    markdown: Markdown = None,
    verbose: Verbose = False,
    quiet: Quiet = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Grade a run's stored outputs with the current scorers, as a new run."""
    grading_eval = None
    if with_eval is not None:
        grading_eval = GradingEval(with_eval, parse_field_map(map))
    elif map:
        raise UsageError("--map names the fields for another eval's scorers: name that eval with --with")
    request = api.RunRequest(
        selection=Selection(**read_given_flags(Selection, flags)),
        flags=read_given_flags(Settings, flags),
        config=config,
    )

    def start(progress: Progress) -> list[StoredRun]:
        return [api.rescore(run, request, [progress], grading_eval=grading_eval, verify=verify)]

    return _run_and_report(start, _make_progress(verbose, quiet, flags), json=json, junit=junit, markdown=markdown)


def _make_progress(verbose: bool, quiet: bool, flags: dict[str, Any]) -> Progress:
    verbosity = int(verbose) - int(quiet)  # The two flags cancel each other out.
    return Progress(verbosity, live=not flags.get("pdb"))  # A live view would draw over the debugger's prompt.


def _run_and_report(
    start: Callable[[Progress], list[StoredRun]],
    progress: Progress,
    *,
    json: bool,
    junit: Path | None,
    markdown: Path | None,
) -> int:
    """Call `start`, write the reports of the runs that it returns, and return the exit code."""
    # The paths are made absolute now, because the user's code may change the working folder.
    if markdown:
        from trialkit.api.markdown_file import prepare_markdown_file, save_markdown

        markdown = markdown.absolute()
        prepare_markdown_file(markdown)
    if junit:
        junit = junit.absolute()
        prepare_report_file(junit)

    with redirect_user_output(), progress:
        runs = start(progress)
    worst_status = min((run.status for run in runs), key=STATUSES_BY_SEVERITY.index)

    if junit:
        save_junit(junit, runs)
    if markdown:
        save_markdown(markdown, render_markdown(runs))
    if not json:
        _print_summaries(runs)
    elif len(runs) == 1:
        print_json(runs[0].to_dict())
    else:
        print_json(_combined_json(runs, worst_status))
    return EXIT_CODES[worst_status]


def _print_summaries(runs: list[StoredRun]) -> None:
    for index, run in enumerate(runs):
        if index > 0:
            print("\n")
        print_summary(run)
    ranking = rank_projects(runs)
    if ranking is not None:
        show(console(), *ranking_view(ranking))


def _combined_json(runs: list[StoredRun], status: str) -> dict[str, Any]:
    """Return the `--json` output for the runs of several projects."""
    results = []
    for run in runs:
        for result in run.to_dict()["results"]:
            results.append({"project": run.record.project, "run": run.id} | result)
    output: dict[str, Any] = {
        "run": runs[-1].id,
        "status": status,
        "results": results,
        "runs": [run.id for run in runs],
    }
    comparison = merge_comparisons(runs)
    if comparison is not None:
        output["compare"] = comparison.to_dict()
    ranking = rank_projects(runs)
    if ranking is not None:
        output["rankings"] = ranking.to_dict()["rankings"]
    return output


def _print_dry_run(request: api.RunRequest, projects: list[str], json: bool) -> None:
    with redirect_user_output():
        plans = _plan(split_request(request, projects))
    trials = sum(plan.trials for plan in plans)
    if json:
        evals = [row for plan in plans for row in _plan_rows(plan)]
        print_json({"trials": trials, "evals": evals})
    else:
        lines = [line for plan in plans for line in _plan_lines(plan)]
        show(console(), *lines, f"\n{pluralize(trials, 'trial')} would run.")


def _plan(requests: list[api.RunRequest]) -> list[Run]:
    if len(requests) == 1:
        return [api.dry_run(requests[0])]
    plans, load_errors = plan_projects(requests)
    if load_errors:
        raise UsageError(describe_load_errors(load_errors))
    return [plan for _, plan in plans]


def _plan_rows(plan: Run) -> Iterator[dict[str, Any]]:
    for info in plan.evals:
        yield {
            "eval": info.name,
            "project": plan.project or None,
            "file": "" if _is_generated(info.file) else info.file,
            "cases": info.cases,
            "variants": info.variants,
            "repeats": info.repeats,
            "trials": info.trials,
        }


def _is_generated(file: str) -> bool:
    """Whether trialkit wrote an eval's file itself, as it does for a benchmark. A dry run does not keep that file."""
    loader = find_loader(Path(file).name)
    return loader is not None and loader.generated


def _plan_lines(plan: Run) -> Iterator[Text]:
    for info in plan.evals:
        name = f"{plan.project}: {info.name}" if plan.project else info.name
        heading = Text.assemble(text(name, "bold"), text(f"  {format_eval_size(info)}"))
        if not _is_generated(info.file):
            heading.append_text(text(f"  {info.file}", "dim"))
        yield heading
        for variant in info.variants:
            if variant:
                yield text(f"  {format_variant(variant)}")
        for variant in info.grading:
            yield text(f"  graded with {format_variant(variant)}")
    for warning in plan.warnings:
        yield text(f"warning: {warning}", "yellow")

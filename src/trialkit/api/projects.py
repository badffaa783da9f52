"""Rules for a command that runs several projects: which they are, what they share, and how they are ranked."""

from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from trialkit.api.run import RunRequest, flags_to_inherit
from trialkit.api.stored_run import StoredRun
from trialkit.config.eval_loaders import find_loader
from trialkit.errors import LoadError, UsageError, quote_names
from trialkit.project.config import Config, find_config
from trialkit.project.discovery import find_eval_files
from trialkit.project.folders import expand_glob, group_paths_by_project
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions
from trialkit.records.runs import CommandPart, Run
from trialkit.runs.planning import check_cell_count
from trialkit.runs.project import add_plugin_projects, open_project, read_shared_settings, read_top_level_budget
from trialkit.store.database import Store

PlannedRun = tuple[RunRequest, Run]


def split_request(request: RunRequest, named: list[str]) -> list[RunRequest]:
    """Return a request for each project that a command covers. Without projects there is one."""
    if request.resume or request.retry_errors:
        return _split_resume(request, named)
    paths = request.selection.paths
    if request.selection.failed and not named and not paths:
        return _split_rerun(request)

    config = add_plugin_projects(find_config(request.config))
    if named or request.config:  # These say which settings to use, whatever configs the folders have.
        paths_by_project = {"": [path for argument in paths for path in expand_glob(argument)]}
    else:
        paths_by_project = group_paths_by_project(config, paths) or {"": []}

    requests: list[RunRequest] = []
    for folder_name, own_paths in paths_by_project.items():
        names = [folder_name]
        # With `--failed RUN`, the paths belong to the project of that run.
        if not folder_name and (named or (config.projects and request.selection.failed in (None, "last"))):
            names = list(dict.fromkeys(named or config.projects))
            _check_paths_belong_to_projects(config, names, own_paths)
        selection = replace(request.selection, paths=own_paths)
        requests.extend(replace(request, project=name, selection=selection) for name in names)
    return requests


def _split_rerun(request: RunRequest) -> list[RunRequest]:
    """A bare `--failed` covers every project of the last command. `--failed RUN` covers that run's project."""
    if request.selection.failed != "last":
        return [request]
    requests = []
    with Store(find_config(request.config).store) as store:
        for part in store.runs.get("last").command:
            if store.runs.find(part.run) is None:
                continue
            # Without its paths, a run that was in no project would also find the evals of the folder projects.
            paths = [] if part.project else part.paths
            selection = replace(request.selection, failed=part.run, paths=paths)
            requests.append(replace(request, project=part.project, selection=selection))
    return requests or [request]


def _check_paths_belong_to_projects(config: Config, projects: list[str], paths: list[str]) -> None:
    """Each project ignores files that it does not include, so a file that none includes would be silently skipped."""
    unclaimed = [path for path in paths if find_loader(Path(path.partition("::")[0]).name)]
    for name in projects:
        if not unclaimed:
            return
        with suppress(LoadError), open_project(config, name) as project:  # Planning reports a broken project.
            find_files = partial(find_eval_files, config.root, settings=project.settings, only_included=True)
            unclaimed = [path for path in unclaimed if not find_files([path])]
    if unclaimed:
        raise UsageError(
            f"{unclaimed[0]} is in none of the projects {quote_names(projects)}. Add it to a project's include."
        )


def _split_resume(request: RunRequest, named: list[str]) -> list[RunRequest]:
    """A resume that names no run continues every project of the last command. One that never began is started."""
    if request.resume not in (None, "last"):
        if len(set(named)) > 1:
            raise UsageError("--resume RUN resumes one project's run. Leave out RUN, or give --project once.")
        return [replace(request, project=named[0] if named else "")]

    with Store(find_config(request.config).store) as store:
        last = store.runs.get("last")
        requests = []
        is_after_last = False
        for part in last.command:
            is_wanted = not named or part.project in named
            if is_wanted and store.runs.find(part.run) is not None:
                requests.append(replace(request, project=part.project, resume=part.run))
            elif is_wanted and is_after_last:  # An earlier run that is not stored has been deleted.
                requests.append(_request_to_start(part, last, request))
            is_after_last = is_after_last or part.run == last.id
    # For any other project that is named, "last" means that project's last run.
    covered = {each.project for each in requests}
    requests.extend(replace(request, project=name) for name in dict.fromkeys(named) if name not in covered)
    return requests or [request]


def _request_to_start(part: CommandPart, last: Run, request: RunRequest) -> RunRequest:
    """Rebuild the request of a project that never began, from the last run that the same command started."""
    return RunRequest(
        selection=replace(last.selection, paths=part.paths, failed="last" if last.selection.failed else None),
        flags=flags_to_inherit(last) | request.flags,
        config=request.config,
        project=part.project,
        base=replace(last.base, commit=None, run="", datasets={}) if last.base else None,
        id=part.run,
        shares_budget_with=part.shares_budget_with,
        command=last.command,
    )


def check_total_cells(plans: list[PlannedRun]) -> None:
    """Apply `--max-cells` to all the projects together. The highest limit that any of them sets is used."""
    request, _ = plans[0]
    limits = [read_shared_settings(find_config(request.config), request.flags).max_cells]
    limits.extend(run.settings["max_cells"] for _, run in plans if "max_cells" in run.settings)
    check_cell_count([info for _, run in plans for info in run.evals], max(limits))


def link_runs(plans: list[PlannedRun], load_failures: list[StoredRun]) -> list[RunRequest]:
    """Give each request its run's id, the command's other runs, and those whose spending counts against its budget."""
    config = add_plugin_projects(find_config(plans[0][0].config))
    sharing = [run.id for _, run in plans if not _has_own_budget(config, run)]
    requests = []
    command = [CommandPart(failure.id, failure.record.project) for failure in load_failures]
    for request, run in plans:
        others = []
        if run.id in sharing:
            others = [run_id for run_id in sharing if run_id != run.id]
        requests.append(replace(request, id=run.id, shares_budget_with=others))
        command.append(CommandPart(run.id, run.project, request.selection.paths, others))
    return [replace(request, command=command) for request in requests]


def _has_own_budget(config: Config, run: Run) -> bool:
    """Whether the run's budget is for its project alone. Any other covers the whole command."""
    if "budget" in run.settings.get("given", []):
        return False
    if run.folder:
        return "budget" in run.settings and read_top_level_budget(config) is None
    return "budget" in config.table.get("projects", {}).get(run.project, {})


def rank_projects(runs: list[StoredRun]) -> Comparison | None:
    """Rank the projects that ran an eval of the same name, or return None if no two did."""
    run_counts = Counter(info.name for run in runs for info in run.record.evals)
    entrants = [run for run in runs if any(run_counts[info.name] > 1 for info in run.record.evals)]
    if not entrants or any(run.record.base for run in entrants):
        return None
    if any(run.record.selection.failed for run in entrants):  # Each ran only the cases that it is worst at.
        return None
    from trialkit.analysis.ranking import MAX_RANKED, rank_runs

    variant_counts: Counter[str] = Counter()
    for run in entrants:
        variant_counts.update({info.name: len(info.variants) for info in run.record.evals})
    if max(variant_counts.values()) > MAX_RANKED:
        return None
    with ExitStack() as stack:
        by_name = {run.record.project or ".": (stack.enter_context(run.open_store()), run.record) for run in entrants}
        ranking = rank_runs(by_name, GateOptions(), DisplayOptions())
    # The projects of a monorepo may have unrelated evals that only happen to share a name.
    have_common_cases = any(difference.n for difference in ranking.comparisons)
    if have_common_cases or any(run.record.folder for run in entrants):
        return ranking
    return None

"""Rules for a command that runs several projects: which share a budget, and that every named file belongs to one."""

from pathlib import Path

from trialkit.config.eval_loaders import find_loader
from trialkit.errors import UsageError, quote_names
from trialkit.project.config import Config
from trialkit.project.discovery import find_eval_files
from trialkit.records.runs import Run
from trialkit.runs.project import open_project


def has_own_budget(config: Config, run: Run) -> bool:
    """Whether the run's budget comes from its `[projects.NAME]` table. Any other budget covers the whole command."""
    overridden = "budget" in run.settings.get("given", [])
    return "budget" in config.table["projects"][run.project] and not overridden


def check_paths_belong_to_projects(config: Config, projects: list[str], paths: list[str]) -> None:
    """Each project ignores files that it does not include, so a file that none includes would be silently skipped."""
    unclaimed = [path for path in paths if find_loader(Path(path.partition("::")[0]).name)]
    for name in projects:
        if not unclaimed:
            return
        with open_project(config, name) as project:
            unclaimed = [path for path in unclaimed if not find_eval_files(config.root, [path], project.settings, True)]
    if unclaimed:
        raise UsageError(
            f"{unclaimed[0]} is in none of the projects {quote_names(projects)}. Add it to a project's include."
        )

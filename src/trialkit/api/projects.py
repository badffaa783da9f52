"""What holds over all the projects that one command runs."""

from trialkit.errors import UsageError, quote_names
from trialkit.project.config import Config
from trialkit.project.discovery import find_eval_files
from trialkit.records.runs import Run
from trialkit.runs.project import open_project


def has_own_budget(config: Config, run: Run) -> bool:
    """Whether the run's budget comes from its `[projects.NAME]` table. Any other budget covers the whole command."""
    overridden = "budget" in run.settings.get("given", [])
    return "budget" in config.table["projects"][run.project] and not overridden


def refuse_strays(config: Config, projects: list[str], paths: list[str]) -> None:
    """Each project passes over the files that are not its own, so one that none includes would go unrun and unseen."""
    strays = [path for path in paths if path.partition("::")[0].endswith(".py")]
    for name in projects:
        if strays:
            with open_project(config, name) as project:
                strays = [path for path in strays if not find_eval_files(config.root, [path], project.settings, True)]
    if strays:
        raise UsageError(
            f"{strays[0]} is in none of the projects {quote_names(projects)}. Add it to a project's include."
        )

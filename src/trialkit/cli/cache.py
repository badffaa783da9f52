"""`trialkit cache`."""

from typing import Annotated

from cyclopts import App, Parameter

from trialkit.api.cache import ProjectCache
from trialkit.cli.flags import ConfigFlag, switch
from trialkit.cli.history import Format, print_rows
from trialkit.cli.terminal import console, print_json, text
from trialkit.errors import UsageError
from trialkit.values.text import pluralize

Namespace = Annotated[str | None, Parameter(help='"calls" for model calls, or that of a tk.cached function.')]
Project = Annotated[str | None, Parameter(help="Use this project's cache_dir.")]
Files = Annotated[bool, switch("What", "The files of tk.cached_file instead.")]

app = App(name="cache", help="List, show, clear and repair recorded calls and cached files.")


@app.default
def _namespaces(*, project: Project = None, config: ConfigFlag = None) -> None:
    list_entries(project=project, config=config)


@app.command(name="list")
def list_entries(
    namespace: Namespace = None,
    /,
    *,
    files: Files = False,
    format: Format = "table",
    project: Project = None,
    config: ConfigFlag = None,
) -> None:
    """List the namespaces, or the entries of one."""
    cache = ProjectCache(config, project)
    rows = cache.files() if files else cache.namespaces() if namespace is None else cache.entries(namespace)
    print_rows(rows, format, lambda row: {name: text(value) for name, value in row.items()}, None, "Nothing is cached.")


@app.command
def show(
    key: Annotated[str, Parameter(help="An entry's key, or its start.")],
    /,
    *,
    namespace: Namespace = None,
    project: Project = None,
    config: ConfigFlag = None,
) -> None:
    """Print entries as JSON, with all that their keys were made from."""
    print_json(ProjectCache(config, project).show(key, namespace))


@app.command
def clear(
    namespace: Namespace = None,
    /,
    *,
    key: Annotated[str, Parameter(help="Only entries whose keys start so.")] = "",
    all: Annotated[bool, switch("What", "Every namespace or, with --files, every file.")] = False,
    files: Files = False,
    project: Project = None,
    config: ConfigFlag = None,
) -> None:
    """Remove entries by namespace or key or, with --files, a cached file by its name."""
    if bool(namespace or key) == all or (files and key):
        raise UsageError("say what to clear: NAMESPACE, --key KEY or --all; or --files with a NAME or --all")
    cache = ProjectCache(config, project)
    removed = cache.clear_files(namespace) if files else cache.clear(namespace, key)
    print(f"Removed {pluralize(removed, 'file' if files else 'recording')}.")


@app.command
def repair(*, project: Project = None, config: ConfigFlag = None) -> None:
    """Check every entry, remove the damaged ones, and apply the caps."""
    damaged, over = ProjectCache(config, project).repair()
    for path in damaged:
        console().print(text(f"damaged: {path}"))
    print(f"Removed {pluralize(len(damaged), 'damaged file')} and {pluralize(over, 'recording')} over a cap.")

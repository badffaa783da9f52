"""`trialkit cache` and its subcommands: list, show, clear and repair."""

from typing import Annotated, Any

from cyclopts import App, Parameter
from rich.text import Text

from trialkit.api.cache import ProjectCache
from trialkit.cli.flags import ConfigFlag, switch
from trialkit.cli.listing import Format, print_rows
from trialkit.cli.terminal import console, print_json, text
from trialkit.errors import UsageError
from trialkit.values.text import pluralize

Namespace = Annotated[str | None, Parameter(help='"calls" for model calls, or the namespace of a tk.cached function.')]
Project = Annotated[str | None, Parameter(help="Use this project's cache_dir.")]

Files = Annotated[bool, switch("What", "Act on the files of tk.cached_file, instead of on entries.")]

app = App(name="cache", help="List, show, clear and repair cached model calls and files.")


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
    """List the cache's namespaces, or the entries in one namespace."""
    cache = ProjectCache(config, project)
    if files:
        rows = cache.files()
    elif namespace is None:
        rows = cache.namespaces()
    else:
        rows = cache.entries(namespace)
    print_rows(rows, format, _cells, limit=None, if_empty="Nothing is cached.")


def _cells(row: dict[str, Any]) -> dict[str, Text]:
    return {name: text(value) for name, value in row.items()}


@app.command
def show(
    key: Annotated[str, Parameter(help="An entry's key, or its start.")],
    /,
    *,
    namespace: Namespace = None,
    project: Project = None,
    config: ConfigFlag = None,
) -> None:
    """Print entries as JSON, with the data that each key was computed from."""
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
    """Delete entries by namespace or key. With --files, delete a cached file by its name."""
    names_a_target = bool(namespace or key)
    has_exactly_one_target = names_a_target != all  # Either a name or --all, and not both.
    if not has_exactly_one_target or (files and key):
        raise UsageError("say what to clear: NAMESPACE, --key KEY or --all; or --files with a NAME or --all")
    cache = ProjectCache(config, project)
    if files:
        removed = pluralize(cache.clear_files(namespace), "file")
    else:
        removed = pluralize(cache.clear(namespace, key), "recording")
    print(f"Removed {removed}.")


@app.command
def repair(*, project: Project = None, config: ConfigFlag = None) -> None:
    """Check every entry, delete the damaged ones, and enforce the cache's size limits."""
    damaged, evicted = ProjectCache(config, project).repair()
    for path in damaged:
        console().print(text(f"damaged: {path}"))
    print(
        f"Removed {pluralize(len(damaged), 'damaged file')} and {pluralize(evicted, 'recording')} over the size limit."
    )

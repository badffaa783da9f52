"""`trialkit report`: save runs as one HTML file, or as a static site."""

from itertools import islice
from pathlib import Path

from trialkit.api.report_files import open_report_file
from trialkit.api.stored import open_run
from trialkit.api.stored_run import PathLike
from trialkit.errors import UsageError
from trialkit.pages.export import render_single_file, render_static_site
from trialkit.pages.site import RECENT_RUNS

_MANIFEST = ".trialkit-site"
"""The file that lists what trialkit wrote into a site's folder. Only those files are ever replaced or deleted."""


def save_report(run: str, path: Path | None, config: PathLike | None = None) -> Path:
    """Write a run as one HTML file, and return its path."""
    with open_run(run, config) as (store, record):
        page = render_single_file(store, record)
    path = path or Path(f"trialkit-{record.id}.html")
    with open_report_file(path) as file:
        file.write(page)
    return path


def save_site(run: str | None, folder: Path, config: PathLike | None = None) -> Path:
    """Write a site of one run, or of the recent runs, and return the path of its index page.

    An earlier site in the folder is replaced. Other files are left alone.
    """
    manifest = folder / _MANIFEST
    previous = set(manifest.read_text().split()) if manifest.is_file() else set()
    for name in ("index.html", "app.css", "app.js"):
        path = folder / name
        if name not in previous and path.exists():
            raise UsageError(f"{path} is not from an earlier report, and would be replaced. Name another folder.")

    written = set()
    with open_run(run or "last", config) as (store, record):
        runs = [record] if run else list(islice(store.runs.history(), RECENT_RUNS))
        try:
            for name, text in render_static_site(store, runs):
                with open_report_file(folder / name) as file:
                    written.add(name)
                    file.write(text)
            outdated = previous - written
            for path in folder.iterdir():
                if path.name in outdated:
                    path.unlink()
        finally:
            # Record the files even after a failure, so that the next attempt may replace them.
            if written:
                present = [name for name in previous | written if (folder / name).exists()]
                manifest.write_text("\n".join(sorted(present)))
    return folder / "index.html"

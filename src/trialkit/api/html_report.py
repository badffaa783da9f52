"""`trialkit report`."""

from itertools import islice
from pathlib import Path

from trialkit.api.report_files import writing
from trialkit.api.stored import PathLike, opened_run
from trialkit.errors import UsageError
from trialkit.pages.export import render_single_file, render_static_site
from trialkit.pages.site import RECENT_RUNS

_MANIFEST = ".trialkit-site"


def save_report(run: str, path: Path | None, config: PathLike | None = None) -> Path:
    with opened_run(run, config) as (store, record):
        page, path = render_single_file(store, record), path or Path(f"trialkit-{record.id}.html")
    with writing(path) as file:
        file.write(page)
    return path


def save_site(run: str | None, folder: Path, config: PathLike | None = None) -> Path:
    """Of one run, or of the recent ones. An earlier site in the folder is replaced, and other files are left alone."""
    manifest = folder / _MANIFEST
    ours = set(manifest.read_text().split()) if manifest.is_file() else set()
    if taken := next(
        (name for name in ("index.html", "app.css", "app.js") if name not in ours and (folder / name).exists()), None
    ):
        raise UsageError(f"{folder / taken} is not from an earlier report, and would be replaced. Name another folder.")
    written = set()
    with opened_run(run or "last", config) as (store, record):
        try:
            for name, text in render_static_site(
                store, [record] if run else list(islice(store.runs.history(), RECENT_RUNS))
            ):
                with writing(folder / name) as file:
                    written.add(name)
                    file.write(text)
            for stale in (path for path in folder.iterdir() if path.name in ours - written):
                stale.unlink()
        finally:
            if written:
                manifest.write_text("\n".join(sorted(name for name in ours | written if (folder / name).exists())))
    return folder / "index.html"

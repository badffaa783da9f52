"""`trialkit report`: save runs as one HTML file, or as a static site."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from trialkit.api.importing import add_to_store
from trialkit.api.report_files import open_report_file
from trialkit.api.result_sources import find_sources, iter_runs, names_many_runs
from trialkit.api.stored import open_run
from trialkit.api.stored_run import PathLike
from trialkit.errors import UsageError
from trialkit.formats.store_transfer import read_from_store
from trialkit.pages.export import LEADERBOARD_PATH, render_single_file, render_static_site
from trialkit.pages.site import RECENT_RUNS
from trialkit.project.generated_reports import SITE_MANIFEST
from trialkit.records.runs import Run
from trialkit.store.database import Store


def save_report(references: str | Sequence[str], path: Path | None, config: PathLike | None = None) -> Path:
    """Write one HTML file of a run, or of several with a leaderboard, and return its path."""
    if isinstance(references, str):
        references = [references]
    with _open_runs(references, config) as (store, runs):
        page = render_single_file(store, *runs)
    name = runs[0].id if len(runs) == 1 else "leaderboard"
    path = path or Path(f"trialkit-{name}.html")
    with open_report_file(path) as file:
        file.write(page)
    return path


def save_site(references: Sequence[str], folder: Path, config: PathLike | None = None) -> Path:
    """Write a site of the named runs, or of the recent runs, and return the path of its index page.

    An earlier site in the folder is replaced. Other files are left alone.
    """
    manifest = folder / SITE_MANIFEST
    previous = set(manifest.read_text().split()) if manifest.is_file() else set()
    for name in ("index.html", "app.css", "app.js"):
        path = folder / name
        if name not in previous and path.exists():
            raise UsageError(f"{path} is not from an earlier report, and would be replaced. Name another folder.")

    written = set()
    with _open_runs(references, config) as (store, runs):
        start_path = LEADERBOARD_PATH if len(runs) > 1 else "/"
        if not references:
            runs = list(islice(store.runs.history(), RECENT_RUNS))
        try:
            for name, text in render_static_site(store, runs, start_path):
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


@contextmanager
def _open_runs(references: Sequence[str], config: PathLike | None) -> Iterator[tuple[Store, list[Run]]]:
    """Yield the named runs, newest first, or else the last. Pages read one store, so several are copied into one."""
    if len(references) <= 1 and not any(map(names_many_runs, references)):
        with open_run(references[0] if references else "last", config) as (store, run):
            yield store, [run]
        return
    with TemporaryDirectory(prefix="trialkit-") as folder:
        copies = {}
        for source, run in _iter_named_runs(references, config):
            copies[run.id] = add_to_store(read_from_store(source, run), Path(folder)).run.record
        if not copies:
            raise UsageError(f"there are no runs in {' or '.join(references)}")
        with Store(Path(folder)) as store:
            yield store, sorted(copies.values(), key=lambda run: run.started, reverse=True)


def _iter_named_runs(references: Sequence[str], config: PathLike | None) -> Iterator[tuple[Store, Run]]:
    for reference in references:
        if names_many_runs(reference):
            yield from iter_runs(find_sources([reference], config))
        else:
            with open_run(reference, config) as stored:
                yield stored

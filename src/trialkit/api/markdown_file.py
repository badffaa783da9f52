"""`--markdown FILE`: write the text of a pull request comment, and add it to GitHub Actions' job summary."""

import os
from pathlib import Path

from trialkit.api.report_files import open_report_file, prepare_report_file
from trialkit.errors import UsageError


def _job_summary_path() -> Path | None:
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    return Path(name).resolve() if name else None


def prepare_markdown_file(path: Path) -> None:
    """Check and remove the file before a run, unless it is the job summary, which earlier commands also write to."""
    if path.resolve() != _job_summary_path():
        prepare_report_file(path)


def save_markdown(path: Path, markdown: str) -> None:
    """Write the file. In GitHub Actions, also append the text to the job summary."""
    job_summary = _job_summary_path()
    if path.resolve() != job_summary:
        with open_report_file(path) as file:
            file.write(markdown)
    if job_summary:
        try:
            with job_summary.open("a", encoding="utf-8") as file:
                file.write(markdown + "\n")
        except OSError as error:
            raise UsageError(f"$GITHUB_STEP_SUMMARY, {job_summary}, cannot be written: {error.strerror}") from None

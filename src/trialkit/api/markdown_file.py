"""`--markdown`: the file for a pull request's comment, and the job's summary."""

import os
from pathlib import Path

from trialkit.api.report_files import make_way, writing
from trialkit.errors import UsageError


def _job_summary() -> Path | None:
    return Path(name).resolve() if (name := os.environ.get("GITHUB_STEP_SUMMARY")) else None


def make_way_for_markdown(path: Path) -> None:
    if path.resolve() != _job_summary():
        make_way(path)


def save_markdown(path: Path, markdown: str) -> None:
    """In GitHub Actions, it is also added to the job's summary, which keeps what earlier commands put there."""
    if path.resolve() != (summary := _job_summary()):
        with writing(path) as file:
            file.write(markdown)
    if summary:
        try:
            with summary.open("a", encoding="utf-8") as file:
                file.write(markdown + "\n")
        except OSError as error:
            raise UsageError(f"$GITHUB_STEP_SUMMARY, {summary}, cannot be written: {error.strerror}") from None

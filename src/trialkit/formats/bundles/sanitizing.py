"""Making someone else's run safe to rescore or resume.

Rescoring and resuming load the files that a run names, and reuse the flags that it was given. A run from a bundle must
not be able to point at code outside the project, or to turn off the sandbox.
"""

from pathlib import PurePosixPath

from msgspec.structs import replace

from trialkit.records.runs import Run

_SAFE_FLAGS = ("repeats", "timeout", "retries", "fail_under", "max_errors", "labels", "repeat_view")


def sanitize_run(run: Run) -> Run:
    """Return the run without paths that lead outside the project, and without flags that are unsafe to reuse."""
    settings = run.settings
    if "given" in settings:
        settings = settings | {"given": _keep_safe_flags(settings["given"])}

    evals = []
    for info in run.evals:
        file = info.file if _is_inside_project(info.file) else ""
        evals.append(replace(info, file=file, case_files=_keep_project_files(info.case_files)))

    return replace(run, temporary=False, settings=settings, evals=evals, sources=_keep_project_files(run.sources))


def _keep_safe_flags(given: object) -> list[str]:
    if not isinstance(given, list):
        return []
    return [name for name in given if name in _SAFE_FLAGS]


def _keep_project_files(digests: dict[str, str]) -> dict[str, str]:
    return {file: digest for file, digest in digests.items() if _is_inside_project(file)}


def _is_inside_project(file: str) -> bool:
    path = PurePosixPath(file)
    return not path.is_absolute() and ".." not in path.parts

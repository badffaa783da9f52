"""Finds the files of a git checkout that were edited during a run."""

from collections.abc import Sequence
from pathlib import Path

from trialkit.project.git import files_changed_since, git, repository_root
from trialkit.records.runs import GitState
from trialkit.values.jsonable import to_jsonable


def edited_during_run(root: Path, state: GitState, started: float, ignored: Sequence[Path]) -> list[str]:
    """Return the files that may not have held the commit's content throughout a run that began on a clean tree.

    `ignored` are the folders that trialkit itself writes to.
    """
    repository = repository_root(root.resolve())
    if repository is None:
        return []
    tracked = _list_files(repository, "--cached", "--recurse-submodules")
    edited = set(files_changed_since(repository, state))
    edited.update(file for file in tracked if _written_since(repository / file, started))

    # A new file beside tracked files of its type, such as one more prompt, may have been read with them.
    # Any other new file is taken for the app's own output.
    tracked_types = {_folder_and_type(file) for file in tracked}
    untracked = _list_files(repository, "--others", "--exclude-standard")
    edited.update(file for file in untracked if _folder_and_type(file) in tracked_types)

    own_folders = [folder.resolve() for folder in ignored]
    reported = []
    for file in edited:
        is_own_output = any((repository / file).is_relative_to(folder) for folder in own_folders)
        if not is_own_output and "__pycache__/" not in file:
            reported.append(to_jsonable(file))  # A name that is not valid UTF-8 could not be stored as it is.
    return sorted(reported)


def _list_files(repository: Path, *options: str) -> list[str]:
    output = git(repository, "ls-files", "-z", *options) or ""
    return [file for file in output.split("\0") if file]


def _written_since(path: Path, timestamp: float) -> bool:
    """The time of the last change also shows an edit that has since been undone."""
    try:
        return path.lstat().st_ctime > timestamp
    except OSError:
        return False  # Git reports a deleted file, and a sparse checkout lacks files on purpose.


def _folder_and_type(file: str) -> tuple[Path, str]:
    path = Path(file)
    return path.parent, path.suffix

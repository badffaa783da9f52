"""Recognises the files that `trialkit report` writes, so that they do not count as changes to the project."""

from contextlib import suppress
from pathlib import Path

SITE_MANIFEST = ".trialkit-site"
"""The file that lists what trialkit wrote into a site's folder."""

_TITLE_ENDING = " · trialkit</title>".encode()
_HEAD_BYTES = 4096


class GeneratedReports:
    """Use one for many files, since it reads each site's manifest only once."""

    def __init__(self) -> None:
        self._site_files: dict[Path, set[str]] = {}

    def includes(self, path: Path) -> bool:
        if path.name == SITE_MANIFEST or path.name in self._list_site_files(path.parent):
            return True
        if path.suffix.lower() not in (".html", ".htm") or not path.is_file():
            return False
        with suppress(OSError), path.open("rb") as file:
            return _TITLE_ENDING in file.read(_HEAD_BYTES)
        return False

    def _list_site_files(self, folder: Path) -> set[str]:
        if folder not in self._site_files:
            self._site_files[folder] = set()
            with suppress(OSError):
                self._site_files[folder].update((folder / SITE_MANIFEST).read_text(errors="replace").split())
        return self._site_files[folder]

"""The folder that `--mount-agent` names: what is mounted of it, and the digest that shows when it has changed."""

import sys
import tempfile
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from trialkit.agents.program_command import AgentFolder
from trialkit.errors import UsageError
from trialkit.sandbox.confined import ConfinedFolder
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.tree import FileTree
from trialkit.tasks.files import read_source_folder, scan_source_folder
from trialkit.tasks.task import SourceFolder

_VIRTUAL_ENVIRONMENT = ".venv"


def read_agent_folder(path: Path) -> AgentFolder:
    """Return the folder as it is now, or raise UsageError."""
    if not path.is_dir():
        raise UsageError(f"--mount-agent needs the folder that holds your agent, and {path} is not a folder")
    source = scan_source_folder(path, PRIVATE_PATTERNS)
    if not source.file_digests:
        raise UsageError(f"--mount-agent needs the folder that holds your agent, and {path} has no files")
    environment = path / _VIRTUAL_ENVIRONMENT
    python = str(environment / "bin/python") if environment.is_dir() else sys.executable
    packages = sorted(folder.name for folder in environment.glob("lib/*/site-packages/*.dist-info"))
    return AgentFolder(path, _copy_to_scratch(path, source.digest), source.digest, python, tuple(packages))


@lru_cache(16)
def _copy_to_scratch(path: Path, content_digest: str) -> Path:
    """Copy the folder once for each content that it has."""
    tree = read_source_folder(SourceFolder(str(path), content_digest, PRIVATE_PATTERNS))
    copy = Path(tempfile.mkdtemp(dir=scratch_dir()))
    copy.chmod(0o755)
    ConfinedFolder(copy).write_tree("/", _readable_by_all(tree))
    return copy


def _readable_by_all(tree: FileTree) -> FileTree:
    """The sandbox's user may be anybody."""
    readable = {}
    for name, entry in tree.items():
        mode = 0o755 if entry.is_executable else 0o644
        readable[name] = replace(entry, mode=mode)
    return readable

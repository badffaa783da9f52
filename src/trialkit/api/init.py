"""`trialkit init`: write the starter files of a new project."""

from importlib.resources import files
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.system.installation import remote_source

WORKFLOW_FILE = ".github/workflows/evals.yml"
_SOURCE_PLACEHOLDER = b"<SOURCE>"

# Each file to create, and the name of its template in project/starter/.
_STARTER = {
    "trialkit.toml": "config",
    "evals/starter_eval.py": "eval",
    "evals/starter_cases.jsonl": "cases",
    WORKFLOW_FILE: "workflow",
    ".claude/skills/trialkit/SKILL.md": "skill",
    ".agents/skills/trialkit/SKILL.md": "skill",
}


def init(folder: Path) -> dict[Path, bool]:
    """Write the starter files that do not exist yet. Map each path to whether it was written."""
    was_written = {}
    pyproject = folder / "pyproject.toml"
    for name, template in _STARTER.items():
        path = folder / name
        if template == "config" and pyproject.is_file() and find_config(pyproject).table:
            path = pyproject  # It already configures trialkit, so no trialkit.toml is needed.
        was_written[path] = not path.exists()
        if was_written[path]:
            _copy_template(template, path)
    return was_written


def _copy_template(template: str, path: Path) -> None:
    content = (files("trialkit.project") / "starter" / f"{template}.txt").read_bytes()
    content = content.replace(_SOURCE_PLACEHOLDER, (remote_source() or "").encode())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None

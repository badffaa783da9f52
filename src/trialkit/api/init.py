"""`trialkit init`."""

from importlib.resources import files
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.project.config import find_config

_STARTER = {
    "trialkit.toml": "config",
    "evals/starter_eval.py": "eval",
    "evals/starter_cases.jsonl": "cases",
    ".github/workflows/evals.yml": "workflow",
    ".claude/skills/trialkit/SKILL.md": "skill",
    ".agents/skills/trialkit/SKILL.md": "skill",
}


def init(folder: Path) -> dict[Path, bool]:
    """Write the starter files that are not there yet. Returns each with whether it was written."""
    written = {}
    for name, template in _STARTER.items():
        path, pyproject = folder / name, folder / "pyproject.toml"
        if template == "config" and pyproject.is_file() and find_config(pyproject).table:
            path = pyproject
        written[path] = not path.exists()
        try:
            if written[path]:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes((files("trialkit.project") / "starter" / f"{template}.txt").read_bytes())
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}") from None
    return written

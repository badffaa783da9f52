"""`trialkit init`: write the starter files of a new project."""

from importlib.resources import files
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.system.installation import remote_source

WORKFLOW_FILE = ".github/workflows/evals.yml"
YAML_FILE = "promptfooconfig.yaml"
_SOURCE_PLACEHOLDER = b"<SOURCE>"
_DEFAULT_INCLUDE = b'include = ["*_eval.py"]'

# Each file to create, and the name of its template in project/starter/.
_PYTHON_EVAL = {"evals/starter_eval.py": "eval", "evals/starter_cases.jsonl": "cases"}
_YAML_EVAL = {YAML_FILE: "yaml"}
_AUTOMATION = {
    WORKFLOW_FILE: "workflow",
    ".claude/skills/trialkit/SKILL.md": "skill",
    ".agents/skills/trialkit/SKILL.md": "skill",
}


def init(folder: Path, *, yaml: bool = False) -> dict[Path, bool]:
    """Write the starter files that do not exist yet. Map each path to whether it was written.

    With `yaml`, the starter eval is a promptfoo config, and not a Python file.
    """
    templates = {"trialkit.toml": "config"} | (_YAML_EVAL if yaml else _PYTHON_EVAL) | _AUTOMATION
    was_written = {}
    pyproject = folder / "pyproject.toml"
    for name, template in templates.items():
        path = folder / name
        if template == "config" and pyproject.is_file() and find_config(pyproject).table:
            path = pyproject  # It already configures trialkit, so no trialkit.toml is needed.
        was_written[path] = not path.exists()
        if was_written[path]:
            _copy_template(template, path, yaml)
    return was_written


def _copy_template(template: str, path: Path, yaml: bool) -> None:
    content = (files("trialkit.project") / "starter" / f"{template}.txt").read_bytes()
    content = content.replace(_SOURCE_PLACEHOLDER, (remote_source() or "").encode())
    if yaml:
        content = content.replace(_DEFAULT_INCLUDE, f'include = ["*_eval.py", "{YAML_FILE}"]'.encode())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None

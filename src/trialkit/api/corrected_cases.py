"""Add a reviewed case to a dataset for the dashboard, which never imports the user's code itself."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec

from trialkit.datasets.append import append_case
from trialkit.datasets.source import CaseSource
from trialkit.errors import UsageError
from trialkit.masking.secrets import MASK, Secrets
from trialkit.project.config import Config
from trialkit.system.environment import copy_environment

_DATASET_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".yaml", ".yml")
_TIMEOUT_SECONDS = 300


def add_to_dataset(config: Config, dataset: str, fields: dict[str, Any], project: str) -> str:
    """Append a case to a file, or to the dataset of the eval with that name. Return a message that says where."""
    encoded = msgspec.json.encode(fields)
    if MASK.encode() in encoded:
        raise UsageError(f"a secret in this case was stored as {MASK}. Replace that text before you add it.")
    if dataset.lower().endswith(_DATASET_SUFFIXES):
        return _add_to_file(config.root, dataset, fields)
    return _add_to_eval(config, dataset, encoded, project)


def _add_to_file(root: Path, name: str, fields: dict[str, Any]) -> str:
    if not (root / name).resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{name} is outside the project. Name a file in {root}.")
    case = append_case(CaseSource(Path(name)), root, fields)
    return f"Added case {case.id} to {name}"


def _add_to_eval(config: Config, eval_name: str, case_json: bytes, project: str) -> str:
    """Only the eval's code knows its dataset, so `trialkit add` runs in a child process."""
    command = [sys.executable, "-P", "-m", "trialkit", "add"]
    if project:
        command.append(f"--project={project}")
    if config.file:
        command.append(f"--config={config.file}")
    command += ["--", eval_name]
    try:
        process = subprocess.run(
            command,
            cwd=config.root,
            env=copy_environment(),
            input=case_json,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (subprocess.TimeoutExpired, ValueError) as error:
        raise UsageError(f"the case could not be added: {error}") from None

    output = process.stdout if process.returncode == 0 else process.stderr
    message = Secrets(os.environ).mask(output.decode(errors="replace")).strip()
    if process.returncode != 0:
        raise UsageError(message)
    return message

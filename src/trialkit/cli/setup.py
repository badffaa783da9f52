"""`trialkit init`, `trialkit doctor` and `trialkit completion`: the commands that set up a project or a shell."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from trialkit.cli.flags import ConfigFlag, switch
from trialkit.cli.terminal import console, print_json, redirect_user_output, show, table, text

_STATE_STYLES = {"ok": "green", "absent": "dim", "broken": "red"}


def init(
    folder: Annotated[Path, Parameter(help="The project's root folder. [default: the current folder]")] = Path(),
    /,
    *,
    yaml: Annotated[
        bool, Parameter(negative=(), help="Write the eval as a promptfoo config, which needs no Python.")
    ] = False,
) -> None:
    """Write a starter eval, a config file, a CI workflow and a skill file for coding agents."""
    from trialkit.api.init import WORKFLOW_FILE, YAML_FILE
    from trialkit.api.init import init as write_starter_files
    from trialkit.system.installation import remote_source

    files = table("", "")
    written = write_starter_files(folder, yaml=yaml)
    for path, was_written in written.items():
        action = text("created", "green") if was_written else text("kept", "dim")
        files.add_row(action, text(path))
    next_command = f"trialkit run {YAML_FILE}" if yaml else "trialkit run"
    if folder != Path():
        next_command = f"cd {folder} && {next_command}"
    show(console(), files)
    if written[folder / WORKFLOW_FILE] and remote_source() is None:
        note = f"Fill in TRIALKIT_SOURCE in {WORKFLOW_FILE}: CI needs a git URL and a commit to install trialkit from."
        show(console(), "", text(note, "yellow"))
    show(console(), "\nNext", text(f"  {next_command}", "cyan"))


def doctor(
    *, json: Annotated[bool, switch("Output", "Print the checks as JSON.")] = False, config: ConfigFlag = None
) -> int:
    """Check this machine and the project for problems. Exits with 2 if something is broken."""
    from trialkit.api.doctor import diagnose

    with redirect_user_output():
        diagnoses = list(diagnose(config))
    if json:
        print_json([diagnosis._asdict() for diagnosis in diagnoses])
    else:
        checks = table("", "", "")
        for subject, state, detail in diagnoses:
            checks.add_row(text(state, _STATE_STYLES[state]), text(subject), text(detail))
        show(console(), checks)
    is_broken = any(diagnosis.state == "broken" for diagnosis in diagnoses)
    return 2 if is_broken else 0


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's tab-completion script. To load it: source <(trialkit completion bash)"""
    from trialkit.cli.app import build

    print(build().generate_completion(shell=shell))

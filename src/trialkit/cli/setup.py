"""`trialkit init`, `doctor` and `completion`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from trialkit.cli.flags import ConfigFlag, switch
from trialkit.cli.terminal import console, print_json, show, stdout_kept_for_data, table, text


def init(folder: Annotated[Path, Parameter(help="The project's root. [default: here]")] = Path(), /) -> None:
    """Write a starter eval, a config, a CI workflow and a skill file for coding agents."""
    from trialkit.api.init import init as write_starter

    made = table("", "")
    for path, written in write_starter(folder).items():
        made.add_row(text("created", "green") if written else text("kept", "dim"), text(path))
    show(console(), made, "\nNext", text(f"  {f'cd {folder} && ' * (folder != Path())}trialkit run", "cyan"))


def doctor(*, json: Annotated[bool, switch("Output", "As JSON.")] = False, config: ConfigFlag = None) -> int:
    """Say what this machine can do, and check the project. Exits with 2 if something in it is broken."""
    from trialkit.api.doctor import examine

    with stdout_kept_for_data():
        findings = list(examine(config))
    made = table("", "", "")
    for subject, state, detail in findings:
        made.add_row(text(state, {"ok": "green", "absent": "dim", "broken": "red"}[state]), text(subject), text(detail))
    print_json([finding._asdict() for finding in findings]) if json else show(console(), made)
    return 2 if any(finding.state == "broken" for finding in findings) else 0


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script, as for: source <(trialkit completion bash)"""
    from trialkit.cli.app import build

    print(build().generate_completion(shell=shell))

"""The steps that Claude Code and Codex have in common: find the program, check its model, and give it skills."""

import platform
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from trialkit.agents.program_setup import SetupCommand
from trialkit.errors import UsageError
from trialkit.models.providers import Endpoint

_ELF_MAGIC = b"\x7fELF"


def model_flag(endpoint: Endpoint | None) -> str:
    """Without a model, a program uses its own default."""
    return '--model "$MODEL"' if endpoint else ""


def require_api(endpoint: Endpoint | None, *, agent: str, api: str, provider: str) -> None:
    """Raise UsageError if the model's provider is known not to serve the API that the agent uses."""
    # OpenRouter serves several APIs, and so do local servers such as Ollama and llama.cpp.
    if endpoint and endpoint.hosted and endpoint.provider.name not in (provider, "openrouter"):
        raise UsageError(
            f"{agent} speaks {api}, which {endpoint.provider.name} does not serve, and the gateway does not translate: "
            f'give it a model such as "{provider}/NAME"'
        )


def copy_skills(skills_dir: str, configure: str, config_variable: str) -> SetupCommand:
    """Copy the skills into a program's settings folder. The command `configure` sets `config_variable` to it."""
    destination = f'"${config_variable}"/skills'
    folder = shlex.quote(skills_dir)
    copy = f"ls {folder}/*/SKILL.md && mkdir -p {destination} && cp -Rf {folder}/. {destination}"
    # The next step of a task copies them again.
    return SetupCommand(
        f"{configure} && {copy} && chmod -R u+w {destination}",
        f"the task's skills_dir {skills_dir} has no skill that can be copied",
    )


def platform_package(npm_package: str) -> str:
    """Return the name of the npm package that holds a program's build for Linux on this processor."""
    architecture = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    return f"{npm_package}-linux-{architecture}"


def find_linux_executable(command: str, npm_package: str, path_in_package: str, search_path: str | None) -> Path:
    """Return a program's native Linux executable, so that the sandbox does not need Node."""
    install_hint = f"On Linux, install it with `npm install --global {npm_package}`"
    found = shutil.which(command, path=search_path)
    if not found:
        raise UsageError(f"`{command}` is not on the PATH. {install_hint}")
    launcher = Path(found).resolve()
    for candidate in (launcher, *find_npm_files(launcher, f"{platform_package(npm_package)}/{path_in_package}")):
        with candidate.open("rb") as file:
            if file.read(len(_ELF_MAGIC)) == _ELF_MAGIC:
                return candidate.resolve()
    raise UsageError(f"{found} is not a build for Linux. {install_hint}")


def find_npm_files(neighbour: Path, pattern: str) -> Iterator[Path]:
    """Yield the files that match `PACKAGE/PATH` in the packages that npm has installed near the file `neighbour`."""
    for folder in neighbour.parents:
        if "node_modules" in folder.parts:
            yield from folder.glob(pattern)
            yield from folder.glob(f"node_modules/{pattern}")

"""The `exec:` provider, which runs a program for each prompt and takes what it prints as the answer."""

import asyncio
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.provider_protocol import ProviderCall, ProviderResponse
from trialkit.promptfoo.providers.definition import ProviderDefinition
from trialkit.promptfoo.providers.scripts import ProviderFailed, describe_call
from trialkit.promptfoo.providers.timing import Stopwatch
from trialkit.promptfoo.scripts.loading import add_script_files, is_script_reference
from trialkit.system.environment import copy_environment
from trialkit.system.processes import OWN_PROCESS_GROUP, kill_process_tree
from trialkit.values.json_data import Json

_WORD = re.compile(r"""([^\s"']+)|"([^"]*)"|'([^']*)'""")
_TERMINAL_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[@-Z\\-_])")
_ERROR_CHARACTERS_SHOWN = 500


class CommandProvider:
    """The command gets three more arguments: the prompt, the provider's options as JSON, and the context as JSON.

    No shell is involved, so a prompt is never read as a command.
    """

    def __init__(self, definition: ProviderDefinition) -> None:
        context = definition.context
        self.id = definition.id
        self.label = definition.label
        self.config: Json = definition.config
        self._context = context
        self._options = {"id": self.id, "config": {"basePath": str(context.folder), **self.config}}
        self._command = ["".join(parts) for parts in _WORD.findall(definition.path.removeprefix("exec:"))] or [""]

        for file in _find_named_files(self._command, context.folder):
            if is_script_reference(file.name):
                add_script_files(file, context)
            else:
                context.files.add(file)

        name = self._command[0]
        is_path = Path(name).name != name
        program = shutil.which(context.folder / name if is_path else name, path=context.env.get("PATH"))
        if program is None:
            context.problems.add(definition.position, f'the program "{name}" was not found, or is not executable')
        else:
            self._command[0] = program

    async def call(self, call: ProviderCall) -> ProviderResponse:
        stopwatch = Stopwatch()
        status, output, errors = await self._run(call.prompt, stringify(self._options), stringify(describe_call(call)))
        if status != 0 or (errors and not output):
            outcome = f"ended with status {status}" if status else "printed only an error"
            raise ProviderFailed(f"{self.label or self.id} {outcome}: {(errors or output)[-_ERROR_CHARACTERS_SHOWN:]}")
        return ProviderResponse(output, latency_ms=stopwatch.read_milliseconds())

    async def _run(self, *arguments: str) -> tuple[int | None, str, str]:
        """Return the exit status, the standard output and the standard error."""
        try:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                *arguments,
                cwd=self._context.folder,
                env=copy_environment() | self._context.configured_env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                **OWN_PROCESS_GROUP,
            )
        except (OSError, ValueError) as error:
            raise ProviderFailed(f"{self.label or self.id} could not be started: {error}") from None
        try:
            output, errors = await process.communicate()
        except BaseException:  # The trial timed out, or the run was stopped.
            kill_process_tree(process.pid)
            raise
        return process.returncode, _to_plain_text(output), _to_plain_text(errors)


def _find_named_files(command: list[str], folder: Path) -> Iterator[Path]:
    """Yield the scripts that a command names. A link or an absolute path is usually an interpreter, and is left out."""
    for word in command:
        path = folder / word
        with suppress(OSError):  # A word may be too long for a path.
            if path.is_file() and not path.is_symlink() and not Path(word).is_absolute():
                yield path.resolve()


def _to_plain_text(printed: bytes) -> str:
    return _TERMINAL_ESCAPE.sub("", printed.decode(errors="replace").strip())

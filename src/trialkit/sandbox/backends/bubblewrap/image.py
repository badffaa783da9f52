"""Build an image for bubblewrap by applying a Dockerfile to the host's system. The base image is not used."""

import os
import posixpath
import re
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.bubblewrap import host_system
from trialkit.sandbox.backends.bubblewrap.command_line import READ_ONLY_USR, find_bwrap, probe_bwrap
from trialkit.sandbox.backends.bubblewrap.dockerfile import (
    Instruction,
    expand_variables,
    parse_exec_form,
    read_dockerfile,
    split_words,
)
from trialkit.sandbox.backends.bubblewrap.instance import BubblewrapInstance
from trialkit.sandbox.confined import read_folder
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.tree import FileTree, PathMatcher, Snapshot, TreeEntry, gitignore_matcher, path_for_matching
from trialkit.values.record import Record
from trialkit.values.text import truncate_middle

_NO_OVERLAY_NOTE = "/usr is read-only: an overlay needs bubblewrap 0.11 and Linux 5.11, or later"


class Image(Record):
    """The result of a build, from which any number of sandboxes can start."""

    usr_mount: list[str]
    """bwrap's arguments for /usr, which include whatever the build installed there."""
    files: FileTree
    """Every file outside the host's mounts."""
    env: dict[str, str]
    workdir: str | None
    notes: tuple[str, ...]


class _UsrMounts(NamedTuple):
    """bwrap's arguments for /usr, during a build and in the sandboxes that start from it."""

    for_build: list[str]
    for_sandboxes: list[str]
    notes: tuple[str, ...] = ()


class _CopySources(NamedTuple):
    """What a COPY instruction copies: the files that it names, and the content of the folders that it names."""

    files: FileTree
    folder_contents: FileTree


async def build_image(spec: SandboxSpec, dockerfile: Path) -> Image:
    """Run a Dockerfile's instructions in a temporary sandbox, and capture the result."""
    instructions = read_dockerfile(dockerfile)
    usr = _prepare_usr()
    spec = spec.with_options(workdir="/", env={}, binds={}, timeout=0)
    instance = BubblewrapInstance(spec)
    await instance.start(usr.for_build)
    async with Sandbox(spec, instance) as sandbox:
        builder = _Builder(sandbox, dockerfile.parent)
        for instruction in instructions:
            try:
                await builder.apply(instruction)
            except (OSError, ValueError) as error:
                caveats = ["It ran on the host's system, not its base image", *usr.notes]
                if not spec.options.network:
                    caveats.append("there is no network")
                message = f"{instruction.location}: {instruction.name} failed: {error}\n{'; '.join(caveats)}."
                raise OutsideError("task", message) from None

        mounts = ["/proc", "/dev", *host_system.mounted_paths(spec)]
        exclude = [f"{path}/" if Path(path).is_dir() else path for path in mounts]
        snapshot = await sandbox.snapshot("/", exclude)
        files = snapshot.complete_tree()
    note = f"the base image {builder.base_image} was not used: its Dockerfile was applied to the host's system"
    return Image(usr.for_sandboxes, files, builder.env, builder.workdir, (note, *usr.notes))


def _prepare_usr() -> _UsrMounts:
    """Create an overlay layer that receives what the build installs in /usr, if this machine supports overlays."""
    overlay_error = probe_bwrap(find_bwrap() or "bwrap", overlay=True)
    if overlay_error:
        return _UsrMounts(READ_ONLY_USR, READ_ONLY_USR, (_NO_OVERLAY_NOTE,))

    folder = Path(tempfile.mkdtemp(dir=scratch_dir()))
    layer = folder / "usr"
    work = folder / "work"
    layer.mkdir()
    work.mkdir()
    if os.geteuid() != 0:
        _mirror_install_folders(layer)
    return _UsrMounts(
        for_build=["--overlay-src", "/usr", "--overlay", str(layer), str(work), "/usr"],
        for_sandboxes=["--overlay-src", "/usr", "--overlay-src", str(layer), "--tmp-overlay", "/usr"],
    )


def _mirror_install_folders(layer: Path) -> None:
    """Let a user who is not root install into /usr: a folder in an overlay has the owner of its topmost copy."""
    for pattern in ("*/", "local/*/", "local/lib/python*/*/"):
        for folder in Path("/usr").glob(pattern):
            if folder.is_dir() and folder.resolve() == folder:
                (layer / folder.relative_to("/usr")).mkdir(parents=True, exist_ok=True)


class _Builder:
    """Applies instructions to a sandbox, and keeps the state that FROM, ENV, ARG, WORKDIR and SHELL set."""

    def __init__(self, sandbox: Sandbox, context: Path) -> None:
        self.base_image = ""
        self.env: dict[str, str] = {}
        self.workdir: str | None = None
        self._sandbox = sandbox
        self._context = context
        self._build_args: dict[str, str] = {}
        self._shell = ["/bin/sh", "-c"]

    @property
    def _variables(self) -> dict[str, str]:
        return host_system.default_env(self._sandbox.spec) | self._build_args | self.env

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir or "/", path))

    async def apply(self, instruction: Instruction) -> None:
        """Apply one instruction. A failure raises OSError or ValueError."""
        arguments = instruction.arguments
        match instruction.name:
            case "RUN":
                await self._run(instruction)
            case "COPY" | "ADD":
                await self._copy(instruction)
            case "SHELL":
                self._shell = parse_exec_form(arguments) or self._shell
            case "FROM":
                self.base_image = expand_variables(arguments, self._variables).split(" ")[0]
            case "WORKDIR":
                words = split_words(arguments, self._variables)
                self.workdir = self._absolute(" ".join(words))
                await self._sandbox.write_tree({}, self.workdir)
            case "ENV":
                self.env.update(self._parse_assignments(instruction))
            case "ARG":
                self._build_args.update(self._parse_assignments(instruction))

    def _parse_assignments(self, instruction: Instruction) -> dict[str, str]:
        first, *rest = split_words(instruction.arguments, self._variables)
        if instruction.name == "ENV" and "=" not in first:
            return {first: " ".join(rest)}  # This is the old form, `ENV NAME value`.
        return dict(word.split("=", 1) for word in (first, *rest) if "=" in word)

    async def _run(self, instruction: Instruction) -> None:
        script = instruction.arguments
        if instruction.heredoc is not None:
            if re.fullmatch(r"<<\S+", script):  # In `RUN <<EOF`, the here-document is the script itself.
                script = _without_delimiter(instruction.heredoc)
            else:
                script = f"{script}\n{instruction.heredoc}"

        if script.startswith("#!"):
            await self._sandbox.write_tree({"run": TreeEntry("file", script.encode(), 0o755)}, "/.trialkit")
            argv = ["/.trialkit/run"]
        else:
            argv = parse_exec_form(script) or [*self._shell, script]
        result = await self._sandbox.run(shlex.join(argv), cwd=self.workdir or "/", env=self._variables)
        if result.exit_code != 0:
            raise ValueError(f"it exited with {result.exit_code}\n{truncate_middle(result.output, 2000).rstrip()}")

    async def _copy(self, instruction: Instruction) -> None:
        *patterns, destination = split_words(instruction.arguments, self._variables)
        if instruction.heredoc is None:
            sources = self._read_sources(patterns)
        else:
            content = _without_delimiter(instruction.heredoc) + "\n"
            delimiter_is_quoted = re.match(r"""<<-?["']""", instruction.arguments)
            if not delimiter_is_quoted:
                content = expand_variables(content, self._variables)
            name = patterns[0].lstrip("<-")
            sources = _CopySources({name: TreeEntry("file", content.encode())}, {})

        target = self._absolute(destination)
        target_is_folder = destination.endswith("/") or await self._is_folder(target)
        tree = sources.folder_contents | sources.files
        is_single_file = len(sources.files) == 1 and not sources.folder_contents
        if is_single_file and not target_is_folder:
            # The destination is the file's new name.
            (entry,) = sources.files.values()
            target, new_name = posixpath.split(target)
            tree = {new_name: entry}

        if "--chmod" in instruction.flags:
            mode = int(instruction.flags["--chmod"], 8) & 0o777
            tree = {path: replace(entry, mode=mode) for path, entry in tree.items()}
        await self._sandbox.write_tree(tree, target)

    async def _is_folder(self, path: str) -> bool:
        result = await self._sandbox.run(f"test -d {shlex.quote(path)}")
        return result.exit_code == 0

    def _read_sources(self, patterns: list[str]) -> _CopySources:
        context = self._context.resolve()
        is_ignored = _read_dockerignore(context)
        sources = _CopySources({}, {})
        for pattern in patterns:
            for path in self._find_in_context(pattern, is_ignored):
                if not path.is_dir():
                    sources.files[path.name] = TreeEntry("file", path.read_bytes(), path.stat().st_mode & 0o777)
                    continue
                tree = read_folder(path, Snapshot(self._sandbox.spec.options.snapshot_mb))
                for name, entry in tree.items():
                    path_in_context = str(path.relative_to(context) / name)
                    if not is_ignored(path_for_matching(path_in_context, entry)):
                        sources.folder_contents[name] = entry
        return sources

    def _find_in_context(self, pattern: str, is_ignored: PathMatcher) -> list[Path]:
        """Return the paths in the build context that one source of a COPY matches."""
        context = self._context.resolve()
        relative_pattern = posixpath.normpath(f"/{pattern}").lstrip("/")
        if not relative_pattern:
            return [context]

        matches = sorted(context.glob(relative_pattern))
        paths = [path for path in matches if path == context or not is_ignored(str(path.relative_to(context)))]
        has_wildcard = re.search(r"[*?\[]", pattern)
        if not paths and not has_wildcard:
            raise ValueError(f"{pattern} is not in {self._context}")
        for path in paths:
            if not path.resolve().is_relative_to(context):
                raise ValueError(f"{pattern} is a link that leaves {self._context}")
        return paths


def _without_delimiter(heredoc: str) -> str:
    return heredoc.rpartition("\n")[0]


def _read_dockerignore(context: Path) -> PathMatcher:
    file = context / ".dockerignore"
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.is_file() else []
    patterns = []
    for line in lines:
        if line.strip() and not line.startswith("#"):
            # Docker anchors every pattern at the context's root. In gitignore syntax, that takes a leading slash.
            patterns.append(re.sub(r"^(!?)(\.?/)?", r"\1/", line.strip()))
    return gitignore_matcher(patterns)

"""A Dockerfile applied to the host's system, for bubblewrap. Its base image is not used."""

import os
import posixpath
import re
import shlex
import tempfile
from pathlib import Path

from msgspec.structs import replace

from trialkit.core.errors import OutsideError
from trialkit.core.record import Record
from trialkit.core.text import clip_middle
from trialkit.sandbox import bubblewrap, system
from trialkit.sandbox.dockerfile import Instruction, exec_form, expand, read_dockerfile, words
from trialkit.sandbox.root import read_folder
from trialkit.sandbox.scratch import scratch
from trialkit.sandbox.session import Sandbox
from trialkit.sandbox.spec import Spec
from trialkit.sandbox.tree import Entry, Snapshot, Tree, as_matched, matcher

_NO_OVERLAY = "/usr is read-only: an overlay needs bubblewrap 0.11 and Linux 5.11, or later"


class Image(Record):
    usr: list[str] = []
    """bubblewrap's arguments for /usr."""
    tree: Tree = {}
    """All that lies outside /usr."""
    env: dict[str, str] = {}
    workdir: str | None = None
    notes: tuple[str, ...] = ()


async def build(spec: Spec, dockerfile: Path) -> Image:
    instructions = read_dockerfile(dockerfile)
    if bubblewrap.trouble(bubblewrap.installed() or "bwrap", True):
        building, usr, notes = bubblewrap.READ_ONLY_USR, bubblewrap.READ_ONLY_USR, [_NO_OVERLAY]
    else:
        layer, work = _new_layer()
        building, notes = ["--overlay-src", "/usr", "--overlay", layer, work, "/usr"], []
        usr = ["--overlay-src", "/usr", "--overlay-src", layer, "--tmp-overlay", "/usr"]
    spec = replace(spec, options=replace(spec.options, workdir="/", env={}, binds={}, timeout=0))
    backend = bubblewrap.Bubblewrap(spec, None, {})
    await backend.start(building)
    async with Sandbox(spec, backend) as sandbox:
        stage = _Stage(sandbox, dockerfile.parent)
        for instruction in instructions:
            try:
                await stage.apply(instruction)
            except (OSError, ValueError) as error:
                limits = [*notes, *([] if spec.options.network else ["there is no network"])]
                context = "; ".join(["It ran on the host's system, not its base image", *limits])
                message = f"{instruction.where}: {instruction.name} failed: {error}\n{context}."
                raise OutsideError("task", message) from None
        mounted = [f"{path}/" if Path(path).is_dir() else path for path in ("/proc", "/dev", *system.shown(spec))]
        tree = (await sandbox.snapshot("/", mounted)).whole()
    notes.insert(0, f"the base image {stage.base} was not used: its Dockerfile was applied to the host's system")
    return Image(usr, tree, stage.env, stage.workdir, tuple(notes))


def _new_layer() -> tuple[str, str]:
    folder = tempfile.mkdtemp(dir=scratch())
    layer, work = Path(folder, "usr"), Path(folder, "work")
    work.mkdir()
    layer.mkdir()
    # An overlay's folder has the owner of its topmost copy: this lets a user who is not root install into them.
    for pattern in ("*/", "local/*/", "local/lib/python*/*/") if os.geteuid() else ():
        for inner in Path("/usr").glob(pattern):
            if inner.is_dir() and inner.resolve() == inner:
                (layer / inner.relative_to("/usr")).mkdir(parents=True, exist_ok=True)
    return str(layer), str(work)


class _Stage:
    def __init__(self, sandbox: Sandbox, context: Path) -> None:
        self.base = ""
        self.env: dict[str, str] = {}
        self.workdir: str | None = None
        self._sandbox = sandbox
        self._context = context
        self._arguments: dict[str, str] = {}
        self._shell = ["/bin/sh", "-c"]

    @property
    def _variables(self) -> dict[str, str]:
        return system.environment(self._sandbox.spec) | self._arguments | self.env

    def _inside(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir or "/", path))

    async def apply(self, instruction: Instruction) -> None:
        name, text = instruction.name, instruction.text
        if name == "RUN":
            await self._run(instruction)
        elif name in ("COPY", "ADD"):
            await self._copy(instruction)
        elif name == "SHELL":
            self._shell = exec_form(text) or self._shell
        elif name == "FROM":
            self.base = expand(text, self._variables).split(" ")[0]
        elif name == "WORKDIR":
            self.workdir = self._inside(" ".join(words(text, self._variables)))
            await self._sandbox.put({}, self.workdir)
        else:
            first, *rest = given = words(text, self._variables)
            if name == "ENV" and "=" not in first:
                given = [f"{first}={' '.join(rest)}"]
            pairs = dict(word.split("=", 1) for word in given if "=" in word)
            (self.env if name == "ENV" else self._arguments).update(pairs)

    async def _run(self, instruction: Instruction) -> None:
        script, heredoc = instruction.text, instruction.heredoc
        if heredoc is not None:
            script = heredoc.rpartition("\n")[0] if re.fullmatch(r"<<\S+", script) else f"{script}\n{heredoc}"
        line = exec_form(script) or [*self._shell, script]
        if script.startswith("#!"):
            await self._sandbox.put({"run": Entry("file", script.encode(), 0o755)}, "/.trialkit")
            line = ["/.trialkit/run"]
        ran = await self._sandbox.run(shlex.join(line), cwd=self.workdir or "/", env=self._variables)
        if ran.exit_code:
            raise ValueError(f"it exited with {ran.exit_code}\n{clip_middle(ran.output, 2000).rstrip()}")

    async def _copy(self, instruction: Instruction) -> None:
        *sources, destination = words(instruction.text, self._variables)
        target, placed = self._inside(destination), Tree()
        if instruction.heredoc is not None:
            content = instruction.heredoc.rpartition("\n")[0] + "\n"
            content = content if re.match(r"""<<-?["']""", instruction.text) else expand(content, self._variables)
            files = {sources[0].lstrip("<-"): Entry("file", content.encode())}
        else:
            files = self._gather(sources, placed)
        is_folder = destination.endswith("/") or bool(await self._sandbox.run(f"test -d {shlex.quote(target)}"))
        if len(files) == 1 and not placed and not is_folder:
            target, files = posixpath.dirname(target), {posixpath.basename(target): next(iter(files.values()))}
        placed |= files
        if mode := instruction.flags.get("--chmod"):
            placed = {path: replace(entry, mode=int(mode, 8) & 0o777) for path, entry in placed.items()}
        await self._sandbox.put(placed, target)

    def _gather(self, sources: list[str], contents: Tree) -> Tree:
        """The files that `sources` name. What their folders hold goes to `contents`."""
        ignore, context, files = self._context / ".dockerignore", self._context.resolve(), Tree()
        lines = ignore.read_text(encoding="utf-8-sig").splitlines() if ignore.is_file() else []
        patterns = (line.strip() for line in lines if line.strip() and not line.startswith("#"))
        ignored = matcher(re.sub(r"^(!?)(\.?/)?", r"\1/", pattern) for pattern in patterns)
        for source in sources:
            pattern = posixpath.normpath(f"/{source}").lstrip("/")
            found = sorted(context.glob(pattern)) if pattern else [context]
            found = [path for path in found if path == context or not ignored(str(path.relative_to(context)))]
            if not found and not re.search(r"[*?\[]", source):
                raise ValueError(f"{source} is not in {self._context}")
            for path in found:
                if not path.resolve().is_relative_to(context):
                    raise ValueError(f"{source} is a link that leaves {self._context}")
                if not path.is_dir():
                    files[path.name] = Entry("file", path.read_bytes(), path.stat().st_mode & 0o777)
                    continue
                for name, entry in read_folder(path, Snapshot(self._sandbox.spec.options.snapshot_mb)).items():
                    if not ignored(as_matched(str(path.relative_to(context) / name), entry)):
                        contents[name] = entry
        return files

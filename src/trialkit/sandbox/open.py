"""Chooses a sandbox's backend, and opens one."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, TypeVar, cast, get_args

import msgspec
from msgspec.structs import asdict, replace

from trialkit.core.errors import OutsideError, UsageError, listing, suggestion
from trialkit.sandbox import bubblewrap
from trialkit.sandbox.backend import Backend
from trialkit.sandbox.files import starting_files, tree_digest
from trialkit.sandbox.scratch import scratch
from trialkit.sandbox.session import Sandbox
from trialkit.sandbox.spec import ENGINES, SOCKETS, Name, Options, Spec
from trialkit.tracing.spans import OpenSpan

T = TypeVar("T")

_HOW = (
    "Install bubblewrap (Linux: `apt install bubblewrap`, `dnf install bubblewrap`) and allow it user namespaces, "
    "start Docker or Podman, or, for code that you trust, give --sandbox folder, which isolates nothing."
)
_builds: dict[object, Future[Any]] = {}


def choose(option: Any, backend: str | None = None, folder: Path | None = None) -> Spec:
    """The sandbox for an eval's `sandbox=`, or UsageError. `backend` is the flag, which outranks the eval.

    With `folder`, where relative paths start, the files that the options name are checked too.
    """
    options = read_options(option)
    name = backend or options.backend or "auto"
    name = "bubblewrap" if name == "bwrap" else name
    if name not in (known := ("auto", *get_args(Name))):
        raise UsageError(f'there is no sandbox "{name}": there are {listing(known)}.{suggestion(name, known)}')
    wants_image = bool(options.image or options.dockerfile)
    order = [name] if name != "auto" else [*ENGINES, "bubblewrap"] if wants_image else ["bubblewrap", *ENGINES]
    troubles = []
    for candidate in order:
        if not (why := trouble(candidate)):
            return _checked(Spec(cast(Name, candidate), options), folder)
        troubles.append(f"\n  {candidate}: {why.splitlines()[0]}")
    raise UsageError(f"no sandbox can be had:{''.join(troubles)}\n{_HOW}")


def read_options(option: Any) -> Options:
    if option is True or isinstance(option, str):
        return Options(backend=None if option is True else option)
    if not isinstance(option, Options | Mapping):
        raise UsageError(f"sandbox is True, a backend's name or a dict of options, not {option!r}")
    given = asdict(option) if isinstance(option, Options) else dict(option)
    for name in given.keys() - (known := set(Options.__struct_fields__)):
        raise UsageError(f'a sandbox has no option "{name}".{suggestion(str(name), known)}')
    files = given.pop("files", None)
    if not (files is None or callable(files) or isinstance(files, str | PurePath | Mapping)):
        raise UsageError("a sandbox's files are a folder, a dict of paths and contents, or a function of the case")
    try:
        options = msgspec.convert(msgspec.to_builtins(given, enc_hook=os.fspath), Options)
    except (msgspec.ValidationError, TypeError) as error:
        raise UsageError(f"the sandbox's options are wrong: {error}") from None
    for name in options.env:
        if not (name.isascii() and name.isidentifier()):
            raise UsageError(f'the sandbox\'s env has "{name}", which cannot name a variable')
    for inside in options.binds:
        if not inside.startswith("/"):
            raise UsageError(f'the sandbox\'s binds are keyed by an absolute path inside it, not "{inside}"')
    return replace(options, files=files)


def trouble(backend: str) -> str | None:
    """Why a backend cannot be used on this machine, if it cannot."""
    if os.name != "posix":
        return "sandboxes need Linux or macOS; on Windows, use WSL"
    if backend in ENGINES:
        from trialkit.sandbox import container

        return container.trouble(backend)
    if backend == "folder":
        return None
    if sys.platform == "linux" and (bwrap := bubblewrap.installed()):
        return bubblewrap.trouble(bwrap)
    return "it is not installed"


def _checked(spec: Spec, folder: Path | None) -> Spec:
    options = spec.options
    if spec.backend == "folder" and options.dockerfile:
        raise UsageError(f"{options.dockerfile} cannot be applied to a plain folder: use another --sandbox")
    if folder:
        files = options.files
        named = [files] if isinstance(files, str | PurePath) else []
        named += [value for value in files.values() if isinstance(value, PurePath)] if isinstance(files, dict) else []
        for path in filter(None, [*named, options.dockerfile]):
            if not (folder / path).exists():
                raise UsageError(f"the sandbox needs {folder / path}, which does not exist")
        if spec.backend == "bubblewrap" and options.dockerfile:
            from trialkit.sandbox.dockerfile import read_dockerfile

            read_dockerfile(folder / options.dockerfile)
    return spec


async def open_sandbox(spec: Spec, folder: Path, case: dict[str, Any]) -> Sandbox:
    """A fresh sandbox with its files in place, which the caller must close. Relative paths start at `folder`."""
    options = spec.options
    tree = {} if options.files is None else await starting_files(options.files, folder, case, options.snapshot_mb)
    binds = {inside: str((folder / outside).absolute()) for inside, outside in options.binds.items()}
    hidden = _private(folder, os.getcwd(), os.environ.get("TRIALKIT_STORE", ""))  # noqa: PTH109
    spec = Spec(spec.backend, replace(options, binds=binds), hidden)
    with OpenSpan("sandbox", attributes={"backend": spec.backend, "image": spec.image}) as span:
        try:
            sandbox = await _opened(spec, folder)
            try:
                for start, absolute in (("", False), ("/", True)):
                    if part := {path.lstrip("/"): e for path, e in tree.items() if path.startswith("/") == absolute}:
                        await sandbox.put(part, start)
                        span.set(files=tree_digest(tree))
                if options.snapshot:
                    await sandbox.watch()
            except BaseException:
                await sandbox.close()
                raise
        except OSError as error:
            raise OutsideError("sandbox", f"{spec.backend} could not be set up: {error}") from None
        if sandbox.notes:
            span.set(notes=sandbox.notes)
    return sandbox


@lru_cache(64)
def _private(folder: Path, current: str, store: str) -> tuple[str, ...]:
    return tuple(sorted({os.path.realpath(Path(current, path)) for path in (folder, "", store)}))


async def _opened(spec: Spec, folder: Path) -> Sandbox:
    with ExitStack() as held:
        if spec.options.gateway:
            # Any user inside may open this folder, and nobody else on the host the one around it.
            (sockets := Path(held.enter_context(tempfile.TemporaryDirectory(dir=scratch())))).chmod(0o755)
            spec = replace(spec, options=replace(spec.options, binds=spec.options.binds | {SOCKETS: str(sockets)}))
        sandbox = Sandbox(spec, *await _start(spec, folder))
        sandbox.held.push(held.pop_all())
    return sandbox


async def _start(spec: Spec, folder: Path) -> tuple[Backend, tuple[str, ...]]:
    dockerfile = (folder / spec.options.dockerfile).resolve() if spec.options.dockerfile else None
    if spec.backend in ENGINES:
        from trialkit.sandbox import container

        started = container.Container(spec)
        await started.start(await _built(container.build, spec, dockerfile) if dockerfile else None)
        return started, ()
    notes: tuple[str, ...] = (f"the image {spec.options.image} was not used",) if spec.options.image else ()
    if spec.backend == "folder":
        from trialkit.sandbox.folder import Folder

        return Folder(spec), notes
    if dockerfile is None:
        await (bare := bubblewrap.Bubblewrap(spec, None, {})).start(bubblewrap.READ_ONLY_USR)
        return bare, notes
    from trialkit.sandbox.image import build

    image = await _built(build, spec, dockerfile)
    await (backend := bubblewrap.Bubblewrap(spec, image.workdir, image.env)).start(image.usr)
    try:
        await backend.files.put("/", image.tree)
    except BaseException:
        await backend.stop()
        raise
    return backend, image.notes


async def _built(build: Callable[[Spec, Path], Awaitable[T]], spec: Spec, dockerfile: Path) -> T:
    """Build once in this process for all the trials that ask, and again only if the context has changed."""
    from trialkit.tracing.bridge import side_loop

    async def limited() -> T:
        try:
            return await asyncio.wait_for(build(spec, dockerfile), spec.options.build_timeout)
        except TimeoutError:
            raise OutsideError("task", f"{dockerfile} took over {spec.options.build_timeout:g} s to build") from None

    options = spec.options
    stamp = await asyncio.to_thread(_stamp, dockerfile.parent)
    key = (spec.backend, bubblewrap.installed(), dockerfile, options.network, options.python, stamp)
    if key not in _builds:
        from contextvars import Context

        # It belongs to no trial: one that is cancelled must not take it from the others.
        _builds[key] = Context().run(asyncio.run_coroutine_threadsafe, limited(), side_loop())
    try:
        return cast(T, await asyncio.shield(asyncio.wrap_future(_builds[key])))
    except Exception:
        _builds.pop(key, None)
        raise


def _stamp(context: Path) -> int:
    """Changes when a file of the context does. A run's own store and caches may lie there, and do not count."""
    seen = []
    for parent, folders, names in os.walk(context):
        folders[:] = sorted(set(folders) - {".git", ".trialkit", ".venv", "__pycache__"})
        seen += [(parent, name, Path(parent, name).lstat().st_mtime_ns) for name in sorted(names)]
    return hash(tuple(seen))

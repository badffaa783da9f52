"""Choose a backend from the registry, and validate a sandbox's options before any trial starts."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from trialkit.config.sandbox_backends import SANDBOX_BACKENDS
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.sandbox.backend import Backend
from trialkit.sandbox.spec import SandboxSpec, parse_options
from trialkit.system.processes import HAS_PROCESS_GROUPS

_ALIASES = {"bwrap": "bubblewrap"}
_NEEDS_UNIX = "sandboxes need Linux or macOS; on Windows, use WSL"
_INSTALL_HINT = (
    "Install bubblewrap (Linux: `apt install bubblewrap`, `dnf install bubblewrap`) and allow it user namespaces, "
    "or start Docker or Podman. For code that you trust, you can use --sandbox folder, which isolates nothing."
)


@cache
def load_backend(name: str) -> Backend:
    """Import and return the backend that is registered as `name`."""
    backend_class = pkgutil.resolve_name(SANDBOX_BACKENDS[name])
    backend: Backend = backend_class()
    return backend


def isolated_backends() -> Iterator[str]:
    """Yield the names of the backends that isolate commands. Each is imported only when the iteration reaches it."""
    for name in SANDBOX_BACKENDS:
        if load_backend(name).capabilities.isolated:
            yield name


def unavailable_reason(name: str) -> str | None:
    """Return why a backend cannot be used on this machine, or None if it can."""
    if not HAS_PROCESS_GROUPS:
        return _NEEDS_UNIX
    return load_backend(name).unavailable_reason()


def choose_sandbox(
    argument: Any, backend: str | None = None, folder: Path | None = None, *, prefer_engine: bool = False
) -> SandboxSpec:
    """Return the spec for an eval's `sandbox=` argument, or raise UsageError if it is invalid or cannot run here.

    `backend` is the value of `--sandbox`, which overrides the eval's own choice. Relative paths in the options start at
    `folder`. If `folder` is given, the files that the options name are checked too. With `prefer_engine`, `auto`
    tries the container engines first, as it does when the options name an image.
    """
    options = parse_options(argument)
    if not HAS_PROCESS_GROUPS:
        raise UsageError(_NEEDS_UNIX)
    requested = backend or options.backend or "auto"
    prefer_engine = prefer_engine or bool(options.image or options.dockerfile)
    name = _first_available(_candidates(requested, prefer_engine))
    spec = SandboxSpec(name, options, capabilities=load_backend(name).capabilities)
    if options.dockerfile and not spec.capabilities.isolated:
        raise UsageError(f"{options.dockerfile} cannot be applied to a plain folder: use another --sandbox")
    if folder is not None:
        _check_files(spec, folder)
    return spec


def _candidates(requested: str, prefer_engine: bool) -> Iterator[str]:
    """Yield the names of the backends to try, best first."""
    requested = _ALIASES.get(requested, requested)
    if requested in SANDBOX_BACKENDS:
        yield requested
    elif requested != "auto":
        known = ("auto", *SANDBOX_BACKENDS)
        raise UsageError(
            f'unknown sandbox "{requested}": the choices are {quote_names(known)}.{did_you_mean(requested, known)}'
        )
    elif prefer_engine:
        # Backends that can run the image come first. The sort is stable, so the registry's order breaks ties.
        yield from sorted(isolated_backends(), key=lambda name: not load_backend(name).capabilities.runs_images)
    else:
        yield from isolated_backends()


def _first_available(names: Iterator[str]) -> str:
    problems = []
    for name in names:
        reason = unavailable_reason(name)
        if not reason:
            return name
        problems.append(f"  {name}: {reason.splitlines()[0]}")
    raise UsageError("\n".join(["no sandbox is available:", *problems, _INSTALL_HINT]))


def _check_files(spec: SandboxSpec, folder: Path) -> None:
    options = spec.options
    paths: list[str | PurePath | None] = []
    if isinstance(options.files, str | PurePath):
        paths.append(options.files)
    elif isinstance(options.files, dict):
        paths.extend(value for value in options.files.values() if isinstance(value, PurePath))
    paths.append(options.dockerfile)

    for path in paths:
        if path and not (folder / path).exists():
            raise UsageError(f"the sandbox needs {folder / path}, which does not exist")
    if options.dockerfile:
        load_backend(spec.backend).check_dockerfile(folder / options.dockerfile)

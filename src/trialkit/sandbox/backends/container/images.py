"""Find, pull and build images. A build is shared by all attempts, processes and later runs."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import AsyncFileLock

from trialkit.errors import OutsideError
from trialkit.sandbox.build_cache import build_once
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.process import run_process
from trialkit.sandbox.spec import SandboxSpec
from trialkit.system.environment import copy_environment
from trialkit.values.jsonable import digest

# A run's own store and caches may be inside the build context. A change to them must not cause a rebuild.
_IGNORED_FOLDERS = {".trialkit", "__pycache__"}
# These can be large and are rarely copied into an image, so the sizes and times of their files stand for the content.
_UNREAD_FOLDERS = {".git", ".venv", "node_modules"}


class ImageBuild(NamedTuple):
    """What an image is built from."""

    dockerfile: Path
    context: Path
    flags: tuple[str, ...] = ()
    """More flags for the engine's `build` command."""


async def build_image(engine: str, spec: SandboxSpec, build: ImageBuild) -> str:
    """Return the tag of the image, which is built unless the engine already has it."""
    key = (shutil.which(engine), build)
    return await build_once(partial(_build_if_missing, engine, build), spec, build.dockerfile, key, build.context)


async def pull_image(engine: str, spec: SandboxSpec, name: str, fallback_dockerfile: Path) -> str | None:
    """Return None if the engine has the image or can pull it, and otherwise the reason why it cannot.

    The answer is remembered, so that all the attempts of a process agree on whether to use the Dockerfile.
    """
    key = (shutil.which(engine), name)
    return await build_once(partial(_pull_if_missing, engine, name), spec, fallback_dockerfile, key)


async def _has_image(engine: str, name: str) -> bool:
    return await run_process([engine, "image", "inspect", "--", name], OutputBuffer(0)) == 0


async def _pull_if_missing(engine: str, name: str) -> str | None:
    if await _has_image(engine, name):
        return None
    output = OutputBuffer(2000)
    if await run_process([engine, "pull", "--quiet", "--", name], output) == 0:
        return None
    return output.text().strip().rpartition("\n")[2]


async def _build_if_missing(engine: str, build: ImageBuild) -> str:
    """Return the image's tag, which is a digest of the build's inputs. Build it only if the engine lacks that tag."""
    tag = await asyncio.to_thread(_image_tag, build)
    # Other workers and runs wait here, and then find the image.
    async with AsyncFileLock(Path(tempfile.gettempdir(), f"{tag}-{os.getuid()}.lock")):
        if await _has_image(engine, tag):
            return tag
        argv = [engine, "build", "--tag", tag, "--file", str(build.dockerfile), *build.flags, str(build.context)]
        output = OutputBuffer(4000)
        # Podman's default image format ignores a Dockerfile's SHELL and HEALTHCHECK.
        exit_code = await run_process(argv, output, env=copy_environment() | {"BUILDAH_FORMAT": "docker"})
    if exit_code != 0:
        raise OutsideError("task", f"{build.dockerfile} did not build:\n{output.text()}")
    return tag


def _image_tag(build: ImageBuild) -> str:
    """Return a tag that changes with the Dockerfile, the flags or a file in the context, but not with their place."""
    files = []
    for parent, folders, names in os.walk(build.context):
        folders[:] = sorted(set(folders) - _IGNORED_FOLDERS)
        for name in sorted([*folders, *names]):
            files.append(_describe_file(Path(parent, name), build.context))
    return f"trialkit-{digest([digest(build.dockerfile.read_bytes()), build.flags, files])}"


def _describe_file(path: Path, context: Path) -> str:
    relative_path = path.relative_to(context)
    status = path.lstat()
    content = ""
    if path.is_symlink():
        content = str(path.readlink())
    elif path.is_file():
        if _UNREAD_FOLDERS.intersection(relative_path.parts) or not os.access(path, os.R_OK):
            content = f"{status.st_size} {status.st_mtime_ns}"
        else:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
    return ascii((str(relative_path), status.st_mode, content))

"""The entry point of the bubblewrap backend."""

import sys
from pathlib import Path

from trialkit.sandbox.backends.bubblewrap.command_line import READ_ONLY_USR, find_bwrap, probe_bwrap
from trialkit.sandbox.backends.bubblewrap.instance import BubblewrapInstance
from trialkit.sandbox.spec import Capabilities, SandboxSpec


class BubblewrapBackend:
    """Creates sandboxes with `bwrap`. The Dockerfile code is imported only for a sandbox that has a Dockerfile."""

    capabilities = Capabilities()

    def unavailable_reason(self) -> str | None:
        if sys.platform != "linux":
            return "it needs Linux"
        bwrap = find_bwrap()
        if bwrap is None:
            return "it is not installed"
        return probe_bwrap(bwrap)

    def check_dockerfile(self, dockerfile: Path) -> None:
        from trialkit.sandbox.backends.bubblewrap.dockerfile import read_dockerfile

        read_dockerfile(dockerfile)

    async def start(self, spec: SandboxSpec, dockerfile: Path | None) -> BubblewrapInstance:
        if dockerfile is not None:
            return await _start_from_dockerfile(spec, dockerfile)
        instance = BubblewrapInstance(spec, notes=spec.unused_image_notes())
        await instance.start(READ_ONLY_USR)
        return instance


async def _start_from_dockerfile(spec: SandboxSpec, dockerfile: Path) -> BubblewrapInstance:
    from trialkit.sandbox.backends.bubblewrap.image import build_image
    from trialkit.sandbox.build_cache import build_once

    image = await build_once(lambda: build_image(spec, dockerfile), spec, dockerfile, find_bwrap())
    instance = BubblewrapInstance(spec, image_workdir=image.workdir, image_env=image.env, notes=image.notes)
    await instance.start(image.usr_mount)
    try:
        await instance.files.write_tree("/", image.files)
    except BaseException:
        await instance.stop()
        raise
    return instance

"""The part of the host's system that bubblewrap shows: its programs, and nobody's files."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from trialkit.sandbox.spec import Spec
from trialkit.sandbox.tree import FOLDER, Entry, Tree

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OWN_BIN = "/.trialkit/bin"
_TOP = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
# /etc holds secrets, so only these parts of it are shown. A mount costs more than a small file's copy.
_ETC_SHOWN = ("alternatives", "java-*")
_ETC_COPIED = ("ld.so.cache", "os-release", "protocols", "services")
_ETC_FOR_NETWORK = ("resolv.conf", "ssl/certs", "pki/ca-trust", "pki/tls/certs")
_ETC_MADE = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


@cache
def program(name: str) -> str | None:
    """One of the system's programs, by a path that holds inside too."""
    found = shutil.which(name, path=SYSTEM_PATH)
    return found if found and os.path.realpath(found).startswith(("/usr/", "/bin/", "/sbin/")) else None


@cache
def _python(which: str) -> tuple[str, tuple[str, ...]]:
    """The interpreter, and the folders that it needs beside the system's."""
    if which == "system" and (found := program("python3")):
        return found, ()
    folders = [sys.base_prefix, os.path.realpath(sys.base_prefix), *[sys.prefix] * (which == "current")]
    # Python keeps the `..` of the path that started it, through folders that a sandbox lacks.
    needed = tuple(sorted({*map(os.path.normpath, folders)} - {"/usr", "/usr/local"}))
    return (os.path.normpath if which == "current" else os.path.realpath)(sys.executable), needed


def environment(spec: Spec) -> dict[str, str]:
    first = f"{Path(_python('current')[0]).parent}:" if spec.options.python == "current" else ""
    return {"PATH": f"{first}{SYSTEM_PATH}:{_OWN_BIN}", "HOME": "/root", "USER": "root", "LANG": "C.UTF-8"}


@cache
def _fixed(network: bool, python: str) -> tuple[list[str], list[str]]:
    """The host's paths to show, and the arguments that make its links again."""
    shown, links = [*_python(python)[1]], []
    for top in (Path("/", name) for name in _TOP):
        if top.is_symlink():
            links += ["--symlink", str(top.readlink()), str(top)]
        elif top.is_dir():
            shown.append(str(top))
    for pattern in _ETC_SHOWN + (_ETC_FOR_NETWORK if network else ()):
        shown += [str(path) for path in Path("/etc").glob(pattern) if path.exists()]
    return shown, links


def shown(spec: Spec) -> list[str]:
    """Every path inside that is a view of the host."""
    return ["/usr", *_fixed(spec.options.network, spec.options.python)[0], *spec.options.binds]


def mounts(spec: Spec, usr: list[str]) -> list[str]:
    """bubblewrap's arguments for the file system. `usr` are those that make /usr."""
    own, links = _fixed(spec.options.network, spec.options.python)
    arguments = ["--size", str(spec.options.disk_mb << 20), "--tmpfs", "/", *usr, *links]
    visible = tuple(f"{folder}/" for folder in ("/usr", *own))
    masked = {path for path in spec.hidden if path.startswith(visible) and Path(path).is_dir()} - _NEEDED
    for path in sorted({*own, *masked}):  # Outer folders first: a hidden project may hold the interpreter.
        arguments += ["--ro-bind", path, path] if path in own else ["--tmpfs", path]
    for inside, outside in spec.options.binds.items():
        arguments += ["--ro-bind", outside, inside]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--dir", "/tmp"]
    # Root owns the files of /proc, and some of them act on the host with no capability needed.
    return arguments + (["--remount-ro", "/proc"] if os.geteuid() == 0 else [])


_NEEDED = {"/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local", "/usr/local/bin", "/usr/sbin", "/usr/share"}


@cache
def first_files(python: str) -> Tree:
    tree = {"root": FOLDER, "var/tmp": FOLDER}
    tree |= {f"etc/{name}": Entry("file", text.encode()) for name, text in _ETC_MADE.items()}
    copied = (Path("/etc", name) for name in _ETC_COPIED)
    tree |= {f"etc/{path.name}": Entry("file", path.read_bytes()) for path in copied if path.is_file()}
    interpreter = Entry("link", os.fsencode(_python(python)[0]))
    return tree | {f"{_OWN_BIN[1:]}/{name}": interpreter for name in ("python", "python3")}

"""Find the `bwrap` executable, build its command line, and test whether it works on this machine."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from trialkit.sandbox.backends.bubblewrap import host_system
from trialkit.sandbox.spec import SandboxSpec

READ_ONLY_USR = ["--ro-bind", "/usr", "/usr"]
_OVERLAY_USR = ["--overlay-src", "/usr", "--tmp-overlay", "/usr"]
_ISOLATION_ARGUMENTS = [
    *("--unshare-all", "--unshare-user"),
    *("--uid", "0"),
    *("--gid", "0"),
    *("--hostname", "sandbox"),
    *("--cap-drop", "ALL"),
    *("--new-session", "--die-with-parent", "--as-pid-1"),
]
# bwrap prints one of these when AppArmor lets it create a user namespace, but denies it every capability inside.
_APPARMOR_SYMPTOMS = ("setting up uid map: Permission denied", "Failed RTM_NEWADDR: Operation not permitted")
_APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_HINT = (
    "On Ubuntu 24.04 and later, AppArmor blocks the user namespaces that bubblewrap needs. To allow them for every "
    "program until the next restart, run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`. For a "
    "lasting fix, give bwrap an AppArmor profile: see docs/sandbox.md."
)


def find_bwrap() -> str | None:
    """Return the path of `bwrap` on the current PATH, or None if it is not installed."""
    return _find_on_path(os.environ.get("PATH"))


@cache
def _find_on_path(search_path: str | None) -> str | None:
    return shutil.which("bwrap", path=search_path)


def bwrap_arguments(spec: SandboxSpec, usr_mount: list[str]) -> list[str]:
    """Return the arguments that isolate a sandbox and mount its files. `usr_mount` holds those for /usr."""
    arguments = list(_ISOLATION_ARGUMENTS)
    if spec.options.network:
        arguments.append("--share-net")
    return arguments + host_system.mount_arguments(spec, usr_mount)


@cache
def probe_bwrap(bwrap: str, overlay: bool = False) -> str | None:
    """Start an empty sandbox, and return the error if that fails. With `overlay`, test overlay mounts too."""
    bash = host_system.find_system_program("bash")
    if bash is None:
        return "the system has no bash"
    usr_mount = _OVERLAY_USR if overlay else READ_ONLY_USR
    argv = [bwrap, *bwrap_arguments(SandboxSpec("bubblewrap"), usr_mount), bash, "-c", ":"]
    result = subprocess.run(argv, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return None
    error = result.stderr.strip() or f"it exited with {result.returncode}"
    if _is_blocked_by_apparmor(error):
        return f"{error.splitlines()[-1].rstrip('.')}. {_APPARMOR_HINT}"
    return error


def _is_blocked_by_apparmor(error: str) -> bool:
    if any(symptom in error for symptom in _APPARMOR_SYMPTOMS):
        return True
    is_restricted = _APPARMOR_SETTING.exists() and _APPARMOR_SETTING.read_text().strip() == "1"
    return is_restricted and "namespace" in error

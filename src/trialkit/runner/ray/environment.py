"""Decides which environment variables are sent to the nodes: all except those that describe this machine."""

import re
from collections.abc import Mapping

_MACHINE_VARIABLE = re.compile(
    # The user, the shell and the locale
    r"PATH|HOME|USER|LOGNAME|SHELL|HOSTNAME|PWD|OLDPWD|SHLVL|_|MAIL|DISPLAY|TERM|TMPDIR|TMP|TEMP|LANG|LANGUAGE"
    # The Python installation
    r"|VIRTUAL_ENV|PYTHON(PATH|HOME|USERBASE|STARTUP|PYCACHEPREFIX)"
    # Proxies and certificates
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)|\w+_(CA_BUNDLE|CA_CERTS)"
    # Installed tools and hardware
    r"|\w+_(HOME|VISIBLE_DEVICES|NUM_THREADS)|DOCKER_HOST|CONTAINER_HOST"
    # The git checkout
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX)"
    # Whole families of variables, except for API keys such as NVIDIA_API_KEY
    r"|(RAY|LD|DYLD|LC|XDG|SSH|DBUS|CONDA|PYENV|CUDA|NVIDIA|KUBERNETES)_(?!API_KEY)\w+"
)


def select_machine_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that describe this machine, and so stay here."""
    return {name: value for name, value in environ.items() if _MACHINE_VARIABLE.fullmatch(name)}


def select_portable_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are sent to the nodes."""
    return {name: value for name, value in environ.items() if not _MACHINE_VARIABLE.fullmatch(name)}

"""Which environment variables travel to the nodes: all but those that describe a machine."""

import re
from collections.abc import Mapping

_OF_A_MACHINE = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|HOSTNAME|PWD|OLDPWD|SHLVL|_|MAIL|DISPLAY|TERM|TMPDIR|TMP|TEMP|LANG|LANGUAGE"
    r"|VIRTUAL_ENV|PYTHON(PATH|HOME|USERBASE|STARTUP|PYCACHEPREFIX)|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)"
    r"|\w+_(HOME|CA_BUNDLE|CA_CERTS|VISIBLE_DEVICES|NUM_THREADS)|DOCKER_HOST|CONTAINER_HOST"
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX)"
    r"|(RAY|LD|DYLD|LC|XDG|SSH|DBUS|CONDA|PYENV|CUDA|NVIDIA|KUBERNETES)_(?!API_KEY)\w+"
)


def of_the_machine(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if _OF_A_MACHINE.fullmatch(name)}


def of_the_run(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _OF_A_MACHINE.fullmatch(name)}

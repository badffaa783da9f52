"""Read the environment variables while other threads, such as those of trials, may be changing them."""

import os


def copy_environment() -> dict[str, str]:
    """Return the current variables. Pass this as `env` to a child process that should inherit them.

    Without `env`, the child reads the C library's own list, and fails to start with "Bad address" if another thread
    changes that list at the same moment. `os.environ.copy()` raises KeyError if another thread removes a variable.
    """
    variables = {}
    for name in os.environ:
        value = os.environ.get(name)
        if value is not None:
            variables[name] = value
    return variables


def copy_environment_for_workers() -> dict[str, str]:
    """Leave out variables that could hold undecodable bytes, because a worker is sent its variables as JSON."""
    variables = copy_environment()
    return {name: value for name, value in variables.items() if (name + value).isprintable() or value.isascii()}

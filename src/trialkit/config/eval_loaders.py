"""The registry of eval loaders. A loader turns one kind of file into evals.

To add a loader, write one module with a function that fits `trialkit.evals.loading.LoadFunction`, and list it in
`EVAL_LOADERS`. Discovery, workers, Ray, resume, rescore and `--base` all follow from this table, because each of them
loads an eval again from its file.

Entries hold import paths, so that a loader is imported only when one of its files is run.
"""

from fnmatch import fnmatchcase
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from trialkit.errors import UsageError, did_you_mean, quote_names


class EvalLoader(NamedTuple):
    """One entry of the registry."""

    function: str
    """The `module:function` that loads a file."""
    patterns: tuple[str, ...]
    """The names of the files that it loads, such as "*.yaml"."""
    prefix: str = ""
    """With `folder`, this lets users run the files in that folder by an alias: `PREFIX:NAME` is the file NAME.*."""
    folder: Path | None = None
    generated: bool = False
    """Whether a command writes its files. They run in any project, whatever its `include` says."""
    recognizer: str = ""
    """If other files have such names too, the `module:function` that tells from a file's path whether it is an eval.

    It is asked about the files that a pattern or a folder matches. A file that is named in full is always loaded.
    """


BUILTIN_PREFIX = "builtin"
"""The standard benchmarks run as `builtin:NAME`."""

EVAL_LOADERS: list[EvalLoader] = [
    EvalLoader(
        "trialkit.evals.python_files:load_python_file",
        ("*.py",),
        prefix=BUILTIN_PREFIX,
        folder=Path(__file__).parents[1] / "builtin" / "evals",
    ),
    EvalLoader("trialkit.bench.loader:load_benchmark_file", ("*.benchmark.json",), generated=True),
    EvalLoader(
        "trialkit.promptfoo.loader:load_config_file",
        ("*.yaml", "*.yml", "*.json"),
        recognizer="trialkit.project.eval_detection:is_promptfoo_config",
    ),
]
"""The first entry that matches a file's name loads it."""


def find_loader(file_name: str) -> EvalLoader | None:
    """Return the loader for a file with this name, if there is one."""
    for loader in EVAL_LOADERS:
        if any(fnmatchcase(file_name, pattern) for pattern in loader.patterns):
            return loader
    return None


def is_recognized(file: Path) -> bool:
    """Return whether a file that was found by a search has a loader, and is not just data with such a name."""
    loader = find_loader(file.name)
    if loader is None or not loader.recognizer:
        return loader is not None
    return bool(resolve_name(loader.recognizer)(file))


def is_alias(text: str) -> bool:
    """Return whether a path that a user typed, or that a run stored, has the form `PREFIX:NAME`."""
    return any(loader.prefix and text.startswith(f"{loader.prefix}:") for loader in EVAL_LOADERS)


def resolve_alias(alias: str) -> Path:
    """Return the file that `PREFIX:NAME` stands for. If there is none, the error lists the aliases that exist."""
    files = files_by_alias()
    if alias not in files:
        raise UsageError(f'there is no eval "{alias}"; there are {quote_names(files)}.{did_you_mean(alias, files)}')
    return files[alias]


def find_alias(file: Path) -> str | None:
    """Return a file's alias, if it has one. Runs store the alias, because the file's path depends on the machine."""
    for alias, aliased_file in files_by_alias().items():
        if aliased_file == file:
            return alias
    return None


def files_by_alias() -> dict[str, Path]:
    """Return every file that has an alias."""
    files = {}
    for loader in EVAL_LOADERS:
        if loader.folder is None:
            continue
        for file in sorted(loader.folder.iterdir()):
            if find_loader(file.name) and not file.name.startswith("_"):
                name = file.name.partition(".")[0]
                files[f"{loader.prefix}:{name}"] = file.resolve()
    return files

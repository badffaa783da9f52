"""Imports an eval's file."""

import sys
import traceback
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.evals.definition import MODULE_EVALS, Eval
from trialkit.evals.parameters import shown_path
from trialkit.evals.tracebacks import user_frames
from trialkit.values.jsonable import digest


def load_evals(file: Path) -> list[Eval]:
    """Run the file afresh, with its folder (or the folder above its package) on the import path."""
    home, name = _module_place(file)
    if str(home) not in sys.path:
        sys.path.insert(0, str(home))
    taken = sys.modules.get(name)
    if name in sys.stdlib_module_names or (taken and getattr(taken, "__file__", None) != str(file)):
        name += "_" + digest(bytes(file))
    spec = spec_from_file_location(name, file)
    assert spec
    module = module_from_spec(spec)
    evals: list[Eval] = []
    try:
        if package := name.rpartition(".")[0]:
            import_module(package)
        sys.modules[name] = module
        vars(module).update({MODULE_EVALS: evals, "__trialkit_loading__": True})
        # Compiled here because Python's cached bytecode misses an edit of the same size within the same second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:
        lines = traceback.format_list(user_frames(error)) + traceback.format_exception_only(error)
        raise UsageError(f"{shown_path(file)} does not import:\n{''.join(lines).rstrip()}") from error
    finally:
        vars(module).pop("__trialkit_loading__", None)
    return [each for each in evals if each.file == file]


def _module_place(file: Path) -> tuple[Path, str]:
    home, parts = file.parent, [file.stem.replace(".", "_")]
    while (home / "__init__.py").is_file() and home.name.isidentifier():
        home, parts = home.parent, [home.name, *parts]
    return home, ".".join(parts)


def check_module_name_clashes(files: list[Path]) -> None:
    """Python imports a name once, so of two folders that each hold an `app.py`, one would get the other's."""
    owners: dict[str, Path] = {}
    for home in sorted({_module_place(file)[0] for file in files}):
        for path in home.iterdir():
            is_module = path.suffix == ".py" or (path / "__init__.py").is_file()
            imported = path not in files and path.stem in sys.modules and not path.stem.startswith("__")
            if is_module and imported and (other := owners.setdefault(path.stem, path)) != path:
                raise UsageError(
                    f'{shown_path(other)} and {shown_path(path)} both import as "{path.stem}", so one eval would '
                    "get the other's. Rename one, or make each folder a project: [projects.NAME] in the config."
                )

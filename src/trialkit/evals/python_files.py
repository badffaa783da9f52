"""The eval loader for Python files: it imports the file, and collects the evals that `@tk.eval` made."""

import sys
import traceback
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.evals.definition import MODULE_EVALS, MODULE_IS_LOADING, Eval
from trialkit.evals.parameters import format_path
from trialkit.evals.tracebacks import user_frames
from trialkit.values.jsonable import digest


def load_python_file(file: Path) -> list[Eval]:
    """Run the file afresh, with its folder (or the folder above its package) on the import path."""
    import_root, name = _locate_module(file)
    if str(import_root) not in sys.path:
        sys.path.insert(0, str(import_root))
    if _is_name_taken(name, file):
        name += "_" + digest(bytes(file))

    spec = spec_from_file_location(name, file)
    assert spec
    module = module_from_spec(spec)
    namespace = vars(module)
    evals: list[Eval] = []
    try:
        package = name.rpartition(".")[0]
        if package:
            import_module(package)
        sys.modules[name] = module
        namespace[MODULE_EVALS] = evals
        namespace[MODULE_IS_LOADING] = True
        # Compiled here because Python's cached bytecode misses an edit of the same size within the same second.
        code = compile(file.read_bytes(), file, "exec", dont_inherit=True)
        exec(code, namespace)
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:
        lines = traceback.format_list(user_frames(error)) + traceback.format_exception_only(error)
        raise UsageError(f"{format_path(file)} does not import:\n{''.join(lines).rstrip()}") from error
    finally:
        namespace.pop(MODULE_IS_LOADING, None)
    return [eval for eval in evals if eval.file == file]


def check_module_name_clashes(eval_files: list[Path]) -> None:
    """Raise UsageError if the folders of two eval files each have a module of the same name, and it was imported.

    Python imports a name only once, so of two folders that each hold an `app.py`, one would get the other's.
    """
    import_roots = {_locate_module(file)[0] for file in eval_files if file.suffix == ".py"}
    paths_by_name: dict[str, Path] = {}
    for import_root in sorted(import_roots):
        for path in import_root.iterdir():
            if path in eval_files or not _is_imported_module(path):
                continue
            first = paths_by_name.setdefault(path.stem, path)
            if first != path:
                raise UsageError(
                    f'{format_path(first)} and {format_path(path)} both import as "{path.stem}", so one eval would '
                    "get the other's. Rename one, or make each folder a project: with [projects.NAME] in the config, "
                    "or with a glob, as in: trialkit run 'methods/*'"
                )


def _locate_module(file: Path) -> tuple[Path, str]:
    """Return the folder to import a file from, and the file's dotted module name."""
    folder = file.parent
    parts = [file.stem.replace(".", "_")]
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        parts.insert(0, folder.name)
        folder = folder.parent
    return folder, ".".join(parts)


def _is_name_taken(name: str, file: Path) -> bool:
    if name in sys.stdlib_module_names:
        return True
    module = sys.modules.get(name)
    return module is not None and getattr(module, "__file__", None) != str(file)


def _is_imported_module(path: Path) -> bool:
    if path.stem not in sys.modules or path.stem.startswith("__"):
        return False
    return path.suffix == ".py" or (path / "__init__.py").is_file()

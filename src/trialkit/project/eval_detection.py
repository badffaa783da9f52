"""Tells an eval's file from an unrelated script of a similar name, without running either."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MAX_IMPORT_DEPTH = 10
_CONFIG_SECTIONS = (rb"providers|targets", rb"prompts", rb"tests|defaultTest|scenarios|redteam")


def may_define_evals(file: Path, root: Path) -> bool:
    """Whether the file mentions trialkit, or uses `tk.eval` through a module of the project. Raises OSError."""
    # Without its NULs a UTF-16 file matches too, so it gets an error when it is loaded and is not skipped.
    source = file.read_bytes().replace(b"\0", b"")
    if b"trialkit" in source or re.search(rb"\btk\.eval\b", source):
        return True

    finder = _DecoratorFinder(_import_path_of(file, root))
    decorators = finder.in_file(file)
    if finder.reached_trialkit and finder.met_unparsable_file:
        return True  # The broken code may define evals. Loading the file reports the error.
    return _uses_any(_parse(file) or _parse_imports(file), decorators)


def is_promptfoo_config(file: Path) -> bool:
    """Tell a config from a dataset: it has the usual name, or it is YAML with two of a config's three main sections."""
    if "promptfooconfig" in file.name:
        return True
    if file.suffix == ".json":  # promptfoo's exported results have those sections too.
        return False
    try:
        text = file.read_bytes().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return True  # Loading it reports the error.
    found = [re.search(rb"^[\"']?(%s)[\"']? *:" % keys, text, re.MULTILINE) for keys in _CONFIG_SECTIONS]
    return sum(map(bool, found)) >= 2


def parse_with_decorators(file: Path, root: Path) -> tuple[ast.Module, set[str]]:
    """Return a file's syntax tree, and the names by which it can define an eval, such as "tk.eval"."""
    decorators = _DecoratorFinder(_import_path_of(file, root)).in_file(file)
    return _parse(file) or _parse_imports(file), decorators


def _import_path_of(file: Path, root: Path) -> list[Path]:
    """Return the import path that the file would be loaded with."""
    import_path = [file.parent, root]
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            import_path.append(folder)
            break
    return import_path


class _DecoratorFinder:
    """Follows imports to find the decorators that define an eval: `tk.eval`, its aliases and its wrappers."""

    def __init__(self, import_path: list[Path]) -> None:
        self._import_path = import_path
        self._found: dict[Path, set[str]] = {}
        self._depth = 0
        self.reached_trialkit = False
        self.met_unparsable_file = False

    def in_file(self, file: Path) -> set[str]:
        """Return the names, such as "tk.eval" or "my_eval", by which this file can define an eval."""
        if file in self._found or self._depth > _MAX_IMPORT_DEPTH:
            return self._found.get(file, set())
        names: set[str] = set()
        self._found[file] = names  # Stored before it is filled, because imports may form a cycle.
        module = _parse(file)
        if module is None:
            self.met_unparsable_file = True
            module = _parse_imports(file)

        self._depth += 1
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    decorators = self._in_module(alias.name, self._import_path)
                    names.update(f"{alias.asname or alias.name}.{decorator}" for decorator in decorators)
            elif isinstance(node, ast.ImportFrom):
                names.update(self._imported_from(node, file))
        self._depth -= 1

        for statement in module.body:
            names.update(list(_defined_by(statement, names)))
        return names

    def _imported_from(self, node: ast.ImportFrom, file: Path) -> Iterator[str]:
        folders = self._import_path
        if node.level:  # A relative import. The slice is empty if it has too many dots.
            folders = list(file.parents[node.level - 1 : node.level])
        module = node.module or ""
        decorators = self._in_module(module, folders)
        for alias in node.names:
            if alias.name == "*":
                yield from decorators
                continue
            local_name = alias.asname or alias.name
            yield from _renamed(decorators, alias.name, local_name)
            # The imported name may also be a submodule.
            for decorator in self._in_module(f"{module}.{alias.name}", folders):
                yield f"{local_name}.{decorator}"

    def _in_module(self, module: str, folders: list[Path]) -> set[str]:
        if module == "trialkit":
            self.reached_trialkit = True
            return {"eval"}
        for folder in folders:
            path = folder.joinpath(*module.split("."))
            for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
                if file.is_file():
                    return set(self.in_file(file))
        return set()


def _defined_by(statement: ast.stmt, decorators: set[str]) -> Iterator[str]:
    """Yield the decorators that a statement defines, as `tk = trialkit` or a function that calls `tk.eval` does."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        if any(_uses_any(inner, decorators) for inner in statement.body):
            yield statement.name
    elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        target = statement.targets[0]
        yield from _renamed(decorators, dotted_name(statement.value), target.id)
        if _uses_any(statement.value, decorators):
            yield target.id


def _renamed(decorators: set[str], old: str, new: str) -> Iterator[str]:
    """Yield the names that the decorators have once `old` is also called `new`."""
    for decorator in decorators:
        if decorator == old or decorator.startswith(f"{old}."):
            yield new + decorator.removeprefix(old)


def _uses_any(tree: ast.AST, decorators: set[str]) -> bool:
    return bool(decorators) and any(dotted_name(node) in decorators for node in ast.walk(tree))


def dotted_name(node: ast.AST) -> str:
    """Return "a.b.c" for such an expression, and "" for any other."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        if owner:
            return f"{owner}.{node.attr}"
    return ""


def _parse(file: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _parse_imports(file: Path) -> ast.Module:
    """Return the import statements of a file that does not parse as a whole."""
    statements: list[ast.stmt] = []
    with suppress(OSError):
        for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            if not line.lstrip().startswith(("import ", "from ")):
                continue
            # A list of names in brackets may continue on later lines, so it is read as all names.
            statement = re.sub(r"\(.*", "*", line.strip())
            with suppress(SyntaxError, ValueError):
                statements.extend(ast.parse(statement).body)
    return ast.Module(statements, [])

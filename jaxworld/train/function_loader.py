"""Imports a user's function or class by a name such as "module:name" or "file.py:name". This runs the user's code."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from jaxworld.config.files import find_file
from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.train.digests import DIGEST_LENGTH


class _ImportedFile(NamedTuple):
    module: ModuleType
    source: bytes  # as it was when the module ran


_imported_files: dict[Path, _ImportedFile] = {}


def resolve_code_name(name: str, folder: Path, where: str = "") -> str:
    """Returns a name that leads to the same code from any folder, without importing it.

    A file gets its absolute path, and so does a module that is a file in `folder`.
    """
    source, attribute = _split_name(name, where)
    if source.isidentifier() and (folder / f"{source}.py").is_file():
        source += ".py"
    return f"{_find_python_file(source, folder, where) or source}:{attribute}"


def load_function(name: str, folder: Path = Path(), where: str = "") -> Any:
    """Imports the function, class or other callable that a name gives.

    A module is run only once in a process, and a file only once until `forget_changed_files` finds it changed.

    Args:
        name: "module:name" or "file.py:name".
        folder: The folder that a file's path is relative to, and in which a module is also looked for.
        where: The place that gave the name, for error messages.

    Raises:
        JaxworldError: If the name is malformed, the import fails, or the module has no such callable.
    """
    prefix = f"{where}: " if where else ""
    source, function_name = _split_name(name, where)
    path = _find_python_file(source, folder, where)

    # As when Python runs a script, the modules beside it can be imported.
    import_folder = str(folder if path is None else path.parent)
    if import_folder not in sys.path:
        sys.path.append(import_folder)
    try:
        module = importlib.import_module(source) if path is None else _import_file(path)
    except (Exception, SystemExit) as error:
        raise JaxworldValueError(
            f"{prefix}importing {source} failed{_describe_line(error, path)}: {type(error).__name__}: {error}"
        ) from error

    function = getattr(module, function_name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise JaxworldValueError(
            f"{prefix}{source} has no function {function_name!r}. {suggest_name(function_name, known)}"
        )
    return function


def forget_changed_files() -> None:
    """Has the files that were edited since their import run again on their next use.

    Call it as a run or a sweep begins, and not within one, so that all its trials get the same code.
    """
    for path, (module, source) in list(_imported_files.items()):
        if not path.is_file() or path.read_bytes() != source:
            del _imported_files[path]
            sys.modules.pop(module.__name__, None)


def source_digest(name: str) -> str:
    """Hashes the source of a resolved name that has been loaded, with all that it uses in the same file.

    Comments, docstrings and layout do not count. Code without a source, as in a notebook, is hashed by its name.
    """
    source, attribute = _split_name(name, "")
    path = _find_python_file(source, Path(), "")
    try:
        text = inspect.getsource(sys.modules[source]) if path is None else _imported_files[path].source
    except (OSError, TypeError):
        text = ""
    statements = _WithoutDocstrings().visit(ast.parse(text)).body

    needed_names = {attribute}
    used: set[ast.stmt] = set()
    while found := [node for node in statements if node not in used and _bound_names(node) & needed_names]:
        used.update(found)
        needed_names |= {part.id for node in found for part in ast.walk(node) if isinstance(part, ast.Name)}
    code = "\n".join([attribute, *(ast.unparse(node) for node in statements if node in used)])
    return hashlib.sha256(code.encode()).hexdigest()[:DIGEST_LENGTH]


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def _bound_names(statement: ast.stmt) -> set[str]:
    """Returns the names that a module's statement defines or assigns to. Those of imports are left out."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _split_name(name: str, where: str) -> tuple[str, str]:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute.isidentifier():
        prefix = f"{where}: " if where else ""
        raise JaxworldValueError(
            f'{prefix}write the function as "file.py:function" or "module:function", not {name!r:.80}'
        )
    return source, attribute


def _find_python_file(source: str, folder: Path, where: str) -> Path | None:
    return find_file(source, folder, where).resolve() if source.lower().endswith(".py") else None


class _UncachedLoader(importlib.machinery.SourceFileLoader):
    """Ignores `__pycache__`, which misses an edit that is made within a second and keeps the file's length."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _import_file(path: Path) -> ModuleType:
    """Imports a file under its own name if that leads to it, so that the processes it starts can import it too.

    If another module has that name, the file gets a unique one.
    """
    if path in _imported_files:
        return _imported_files[path].module
    source = path.read_bytes()
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    name = path.stem if found is not None and found.origin == str(path) else "imported_" + os.fsencode(path).hex()
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path, loader=_UncachedLoader(name, str(path)))
        assert spec is not None and spec.loader is not None
        # As `import` does. Pickle and dataclasses find a class's module by its name.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    _imported_files[path] = _ImportedFile(sys.modules[name], source)
    return sys.modules[name]


def _describe_line(error: BaseException, path: Path | None) -> str:
    """Returns " at line N" for the innermost frame of the traceback that is in the file, or "" if none is."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if path is not None and frame.filename == os.fspath(path):
            return f" at line {frame.lineno}"
    return ""

"""Imports a user's function by a name such as "module:function" or "file.py:function". This runs the user's code."""

import functools
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxworld.config.files import find_file
from jaxworld.errors import JaxworldValueError, suggest_name


def load_function(name: str, folder: Path, where: str = "") -> Callable[[Any], Any]:
    """Imports the function that a name gives. A module or a file is run only once in a process.

    Args:
        name: "module:function" or "file.py:function".
        folder: The folder that a file's path is relative to, and in which a module is also looked for.
        where: The place that gave the name, for error messages.

    Raises:
        JaxworldError: If the name is malformed, the import fails, or the module has no such function.
    """
    prefix = f"{where}: " if where else ""
    source, _, function_name = name.rpartition(":")
    if not source or not function_name.isidentifier():
        raise JaxworldValueError(
            f'{prefix}write the function as "file.py:function" or "module:function", not {name!r:.80}'
        )
    path = find_file(source, folder, where).resolve() if source.lower().endswith(".py") else None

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


@functools.cache
def _import_file(path: Path) -> ModuleType:
    """Imports a file under its own name if that leads to it, so that the processes it starts can import it too.

    If another module has that name, the file gets a unique one.
    """
    spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if spec is not None and spec.origin == str(path):
        return importlib.import_module(path.stem)

    spec = importlib.util.spec_from_file_location("swept_" + os.fsencode(path).hex(), path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # as `import` does; pickle and dataclasses find a class's module by its name
    spec.loader.exec_module(module)
    return module


def _describe_line(error: BaseException, path: Path | None) -> str:
    """Returns " at line N" for the innermost frame of the traceback that is in the file, or "" if none is."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if path is not None and frame.filename == os.fspath(path):
            return f" at line {frame.lineno}"
    return ""

"""Keeps traced programs beside XLA's compiled ones, since its cache alone spares none of the tracing."""

import contextlib
import hashlib
import importlib.metadata
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxworld.core.compiling import jaxprs, seldom_collecting
from jaxworld.core.sketching import is_complete
from jaxworld.core.trees import without_key

_FOLDER = "jaxworld-traces"
_LIBRARIES = ("flax", "jax", "jaxlib", "numpy")
# Read on import, so that it is of the code that runs even if the files are then edited.
_SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()


def remembered(function: Callable[..., list[Any]], sketch: Any, leaves: Sequence[Any]) -> Callable[..., list[Any]]:
    """`function` of such `leaves`, from JAX's cache folder if there is one and its traced `sketch` identifies it."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not folder or "://" in folder or not jax.config.values["jax_enable_compilation_cache"]:
        return function
    if sketch.jaxpr.effects or not is_complete(sketch.jaxpr):
        return function
    path = Path(folder, _FOLDER, _name(sketch))
    try:
        stored = zlib.decompress(path.read_bytes())  # which checks it too
    except (OSError, zlib.error):
        try:
            with seldom_collecting():
                stored = bytes(jax.export.export(jax.jit(function))(*leaves).serialize())
        except (NotImplementedError, ValueError):  # it calls back into Python; any real fault comes again
            return function
        _store(path, zlib.compress(stored, 1))
    return jax.export.deserialize(bytearray(stored)).call


def _name(sketch: Any) -> str:
    settings = {name: value for name, value in jax.config.values.items() if "cache" not in name and "log" not in name}
    versions = [importlib.metadata.version(name) for name in _LIBRARIES]
    facts = _SOURCE, versions, jax.default_backend(), sorted(settings.items()), sketch.lower().as_text()
    digest = hashlib.sha256(repr(facts).encode())
    for constant in _constants(sketch.jaxpr):  # from jax 0.12, the text leaves out the large ones
        digest.update(np.asarray(without_key(constant)).tobytes())
    return digest.hexdigest()


def _constants(program: Any) -> Iterator[Any]:
    """Those of a jaxpr, and of all inside it."""
    for part in jaxprs(program):
        yield from getattr(part, "consts", ())
        used = (*(one for step in part.eqns for one in step.invars), *part.outvars)
        yield from (one.val for one in used if isinstance(one, Literal))


def _store(path: Path, data: bytes) -> None:
    """Without room or leave to write, the next run simply traces again."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, path.name).write_bytes(data)
            Path(scratch, path.name).replace(path)

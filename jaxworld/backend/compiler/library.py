"""The machine code that this process has, by symbol: from the cache, or from the compiler."""

import hashlib
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, wait
from pathlib import Path

import jax
import llvmlite

from jaxworld.backend import cache
from jaxworld.backend.compiler import native
from jaxworld.backend.compiler.interface import Interface
from jaxworld.backend.compiler.runtime import Program
from jaxworld.backend.compiler.workers import Workers
from jaxworld.backend.progress import PROGRESS

_POLL_SECONDS = 0.5
_KEPT_PROGRAMS = 32  # XLA may still be running a program whose last reference has gone, so the latest ones stay
_COMPILER = Path(native.__file__).read_text(encoding="utf-8")
_LOCK = threading.RLock()
_WORKERS = Workers()


class ObjectFile:
    """One kernel's own machine code, which may still be compiling."""

    def __init__(self, content: Future[bytes], unsaved_as: str | None = None) -> None:
        self.content = content
        self.unsaved_as = unsaved_as


_OBJECTS = weakref.WeakValueDictionary[str, ObjectFile]()
_PROGRAMS = weakref.WeakValueDictionary[str, Program]()
_RECENT: dict[str, Program] = {}  # the latest is last


def _entry_name(symbol: str) -> str:
    return hashlib.sha256(repr((symbol, native.host(), llvmlite.__version__, _COMPILER)).encode()).hexdigest() + ".o"


def find(symbol: str) -> ObjectFile | None:
    """Returns a symbol's object file from this process or the cache, or None."""
    with _LOCK:
        if (existing := _OBJECTS.get(symbol)) is None and (stored := cache.read(_entry_name(symbol))) is not None:
            _OBJECTS[symbol] = existing = ObjectFile(Future())
            existing.content.set_result(stored)
        return existing


def provide(symbol: str, module: str) -> ObjectFile:
    """Returns a symbol's object file, and starts to compile `module` if there is none."""
    with _LOCK:
        if (existing := find(symbol)) is None:
            _OBJECTS[symbol] = existing = ObjectFile(_WORKERS.submit(module), _entry_name(symbol))
        return existing


def load(interface: Interface, objects: Sequence[ObjectFile]) -> Program:
    """Waits for the object files of an interface's symbols, stores new ones in the cache, and links them."""
    _wait_for([object_file.content for object_file in objects])
    with _LOCK:
        for object_file in objects:
            if object_file.unsaved_as is not None:
                cache.write(object_file.unsaved_as, object_file.content.result())
                object_file.unsaved_as = None
        cache.trim()
        if (program := _PROGRAMS.get(interface.symbol)) is None:
            _PROGRAMS[interface.symbol] = program = Program(
                interface, [object_file.content.result() for object_file in objects]
            )
        _RECENT.pop(interface.symbol, None)
        _RECENT[interface.symbol] = program
        if len(_RECENT) > 2 * _KEPT_PROGRAMS:
            _hand_to_executables({symbol: _RECENT.pop(symbol) for symbol in list(_RECENT)[:-_KEPT_PROGRAMS]})
        return program


def _hand_to_executables(programs: dict[str, Program]) -> None:
    """Makes each program live as long as the executables that call it.

    A jitted function keeps its executable after JAX's bounded caches have dropped the lowering and its references.
    """
    for executable in jax.devices("cpu")[0].client.live_executables():
        text = "".join(module.to_string() for module in executable.hlo_modules())
        for symbol, program in programs.items():
            if symbol in text:
                executable.keep_alive(program)


def _wait_for(futures: list[Future[bytes]]) -> None:
    while pending := wait(futures, _POLL_SECONDS).not_done:
        PROGRESS.note(f"{len(futures) - len(pending)} of {len(futures)} are done")
    PROGRESS.finish()

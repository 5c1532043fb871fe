"""Loads machine code into the process, where the handler of runtime.ll finds it for XLA."""

import ctypes
import functools
import math
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import llvmlite.binding as llvm
import numpy as np

from jaxworld.backend.compiler import native
from jaxworld.backend.compiler.interface import KERNEL, Interface

HANDLER = Path(__file__).with_name("runtime.ll").read_text(encoding="utf-8")
MAX_ITERATIONS = 2**28  # of all the while loops of one world in one call

_LOCK = threading.RLock()  # the garbage collector may unload a program while another is being loaded


class _Entry(ctypes.Structure):
    """`%Program` in runtime.ll."""

    _fields_ = (("id", ctypes.c_int64), ("function", ctypes.c_void_p), ("next", ctypes.c_void_p))


_ENTRIES: list[_Entry] = []  # they are used again but never freed, since another thread may be walking the list


def _link(objects: Iterable[bytes], *exports: str) -> Any:
    """Links object files with a new linker. A shared one would never free all of a program."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for object_file in objects:
        library.add_object_img(object_file)
    for symbol in exports:
        library.export_symbol(symbol)
    linker = llvm.create_lljit_compiler(native.target_machine(native.host()), use_jit_link=True)
    return linker, library.link(linker, "program")


@functools.cache
def _list_head() -> ctypes.c_void_p:
    """Registers the handler with XLA, once, and returns the head of its linked list of programs."""
    linker, code = _link([native.compile_module(HANDLER, native.host())], "jaxworld_handler", "jaxworld_programs")
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(code["jaxworld_handler"])
    jax.ffi.register_ffi_target(KERNEL, jax.ffi.pycapsule(handler), platform="cpu")
    head = ctypes.c_void_p.from_address(code["jaxworld_programs"])
    code.detach()
    linker.detach()
    return head


def _program_id(interface: Interface) -> int:
    """Returns an id that is the same in every process, so that JAX's compilation cache stays valid."""
    return int(interface.symbol[-15:], 16)


class Program:
    """A kernel and all those under it, callable for as long as this object lives."""

    def __init__(self, interface: Interface, objects: Iterable[bytes]) -> None:
        with _LOCK:
            head = _list_head()
            linker, code = _link(objects, interface.symbol)
            entry = next((entry for entry in _ENTRIES if not entry.function), None)
            if entry is None:
                _ENTRIES.append(entry := _Entry(next=head.value))
                head.value = ctypes.addressof(entry)
            entry.function = code[interface.symbol]
            entry.id = _program_id(interface)
        weakref.finalize(self, _unload, entry, linker, code).atexit = False


def _unload(entry: _Entry, linker: Any, code: Any) -> None:
    with _LOCK:
        entry.id = 0
        entry.function = None
    code.close()
    linker.close()


def layout(interface: Interface, lengths: Sequence[int], arrays: Sequence[tuple[int, Sequence[bool]]]) -> np.ndarray:
    """Returns the handler's first argument, which tells it where each world's arrays are.

    Args:
        interface: the kernel's calling convention.
        lengths: of the batch axes, outermost first.
        arrays: for each pointer in the table, the bytes of one world's array and which of the batch axes it has.
    """
    strides = np.array([size for size, _ in arrays], np.int64)
    rows = [] if lengths else [1, *0 * strides]
    for axis in reversed(range(len(lengths))):
        present = np.array([flags[axis] for _, flags in arrays], bool)
        rows += [lengths[axis], *strides * present]
        strides = np.where(present, strides * lengths[axis], strides)
    scratch = -(-interface.scratch // 8) * 8  # the table follows it
    head = [_program_id(interface), scratch, len(interface.reads), len(arrays), math.prod(lengths), MAX_ITERATIONS]
    return np.array([*head, max(len(lengths), 1), *rows, *[0] * 7], np.int64)

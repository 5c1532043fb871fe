"""The options with which a whole program that steps or draws worlds is compiled."""

import contextlib
import ctypes
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

_CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cse_barrier_expander",  # keeps `arrays.computed` until XLA has chosen what to fuse
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
_WIDE = {"xla_cpu_prefer_vector_width": 512}
_BROKEN_WHEN_WIDE = ("atan", "atan2") if jax.__version_info__ < (0, 12) else ()  # they are wrong, or crash
# For a program that runs for less time than optimising it would take
QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0}
QUICK |= {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
QUICK_FLAGS = " ".join(f"--{name}={value}".lower() for name, value in QUICK.items())
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_SPARE_MAPPINGS = 20_000


class Program:
    """`jax.jit`, for a function that is called outside any other. It may be made before JAX has chosen a device."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        self._function, self._settings = function, settings
        self._plain, self._jits = jax.jit(function, **settings), dict[bool, Any]()
        self._widths: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.prepare(*arguments, **named)[0](*arguments, **named)

    def prepare(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        """The jitted function for arguments like these, which is quicker to call again, and its trace."""
        with seldom_collecting():
            traced = self._plain.trace(*arguments, **named)
        if jax.default_backend() != "cpu":
            return self._plain, traced
        if (wide := self._widths.get(traced.jaxpr)) is None:
            make_room_for_code()
            wide = self._widths[traced.jaxpr] = not any(map(_breaks_when_wide, equations(traced.jaxpr)))
        if wide not in self._jits:
            options = _CPU_OPTIONS | (_WIDE if wide else {})
            self._jits[wide] = jax.jit(self._function, compiler_options=options, **self._settings)
        return self._jits[wide], traced


def _breaks_when_wide(step: Any) -> bool:
    if "exported" in step.params:
        return any(name.encode() in step.params["exported"].mlir_module_serialized for name in _BROKEN_WHEN_WIDE)
    return step.primitive.name in _BROKEN_WHEN_WIDE


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """Tracing makes millions of objects that all stay, and looking for garbage among them takes a sixth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def make_room_for_code() -> None:
    """Drops all compiled programs if another might not fit.

    XLA maps memory for each kernel, and Linux allows a process some 65,000 mappings. Past that, it aborts.
    """
    with contextlib.suppress(OSError):
        if _MAPPINGS.read_bytes().count(b"\n") > int(_MOST_MAPPINGS.read_text()) - _SPARE_MAPPINGS:
            jax.clear_caches()
            gc.collect()


def return_freed_memory() -> None:
    """Compiling frees up to a gigabyte in small pieces, which glibc keeps and large arrays cannot use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def equations(program: Any) -> Iterator[Any]:
    """Those of a jaxpr, and of all inside it."""
    return (step for one in jaxprs(program) for step in one.eqns)


def jaxprs(program: Any) -> Iterator[Any]:
    """A jaxpr, and all inside it."""
    if isinstance(program, tuple):
        for branch in program:
            yield from jaxprs(branch)
    elif hasattr(program, "eqns"):
        yield program
        for step in program.eqns:
            yield from jaxprs(tuple(step.params.values()))

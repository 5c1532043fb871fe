"""Refuses work that would hang or abort in a forked process.

JAX and TensorStore run on threads, which a fork does not copy. Forking before a library has started is safe.
"""

import os

from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask without starting

from jaxworld.errors import JaxworldError

_STARTED: set[str] = set()  # the libraries that have threads in this process
_BROKEN: set[str] = set()  # those that had them in the process that this one was forked from


def _record_jax_started() -> None:
    if backends_are_initialized():
        _STARTED.add("JAX")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_jax_started, after_in_child=lambda: _BROKEN.update(_STARTED))


def is_forked(library: str = "JAX") -> bool:
    """Returns whether this process was forked after `library` had started its threads."""
    return library in _BROKEN


def require_threads(library: str = "JAX") -> None:
    """Raises if `library` ("JAX" or "TensorStore") cannot run here. Call it before each use of one."""
    if is_forked(library):
        raise JaxworldError(
            f"this process was forked from one that had started {library}, which cannot run in a fork. Start workers "
            'by "spawn": vector_kwargs={"context": "spawn"} for Gymnasium, multiprocessing_context="spawn" for '
            'a DataLoader, or multiprocessing.get_context("spawn"). Plain gymnasium.make_vec needs no workers.'
        )
    _STARTED.add(library)

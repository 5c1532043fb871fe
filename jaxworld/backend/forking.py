"""Refuses work in a forked process that would hang or abort there.

JAX and TensorStore run on threads, and a fork copies none of them. One that has not started in the parent is fine.
"""

import os

from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask without starting

from jaxworld.errors import JaxworldValueError

_STARTED: set[str] = set()  # the libraries that have threads in this process
_BROKEN: set[str] = set()  # those that had them in the process that this one was forked from


def _note_jax() -> None:
    if backends_are_initialized():
        _STARTED.add("JAX")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_jax, after_in_child=lambda: _BROKEN.update(_STARTED))


def is_forked(library: str = "JAX") -> bool:
    return library in _BROKEN


def require_threads(library: str = "JAX") -> None:
    """Call it before any use of "JAX" or "TensorStore"."""
    if is_forked(library):
        raise JaxworldValueError(
            f"this process was forked from one that had started {library}, which cannot run in a fork. Start workers "
            'by "spawn": vector_kwargs={"context": "spawn"} for Gymnasium, multiprocessing_context="spawn" for '
            'a DataLoader, or multiprocessing.get_context("spawn"). Plain gymnasium.make_vec needs no workers.'
        )
    _STARTED.add(library)

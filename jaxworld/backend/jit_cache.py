"""A least-recently-used cache of jitted functions, by world, which bounds the memory of compiled programs."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxworld.backend.promotion import standard_promotion

KEPT_WORLDS = 32  # each holds about ten megabytes


@functools.lru_cache(KEPT_WORLDS)
def _programs(fingerprint: str) -> dict[Callable[..., Any], Any]:
    return {}


def jit_for(fingerprint: str, function: Callable[..., Any], *static_argnums: int) -> Any:
    """Returns `jax.jit(function)` for the world with that fingerprint.

    One `jit` for all worlds would never drop a program, and a process may make thousands of worlds.
    """
    programs = _programs(fingerprint)
    if function not in programs:
        wrapped = standard_promotion()(function)  # a new function, and JAX's caches last as long as it does
        programs[function] = jax.jit(wrapped, static_argnums=static_argnums)
    return programs[function]

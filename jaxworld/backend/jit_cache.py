"""Compiled programs that are kept only for the worlds last used."""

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
    """`jax.jit(function)` for one world. A `jit` that all shared would keep its programs for thousands of them."""
    programs = _programs(fingerprint)
    if function not in programs:
        own = standard_promotion()(function)  # a new function, and JAX's caches last as long as it does
        programs[function] = jax.jit(own, static_argnums=static_argnums)
    return programs[function]

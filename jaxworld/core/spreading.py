"""Runs one function of a batch index on every core or device, a chunk at a time."""

import functools
import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxworld.core.compiling import Program, return_freed_memory
from jaxworld.core.lanes import in_lanes
from jaxworld.core.memory import require_memory, tree_bytes
from jaxworld.core.sketching import sketching
from jaxworld.core.trace_cache import remembered

T = TypeVar("T")
# A callable pytree. For one index it returns a tree for the batch axis to lead, and a tree for it to come second in.
Job = Callable[[Int[Array, ""]], tuple[Any, Any]]

# A chunk's frames should stay in a core's cache, or else fill an accelerator.
_CPU_CHUNK_PIXELS, _ACCELERATOR_CHUNK_PIXELS = 2**14, 2**24
_CPU_CHUNK_WORLDS, _ACCELERATOR_CHUNK_WORLDS = 512, 2**13
_CPU_CHUNK_BYTES, _CPU_CHUNK_DRAWN = 2**21, 2**21  # of states, and pixels
_PIECES_A_CORE = 4  # at most, so that a core with easy worlds does not sit idle


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def frames_in_chunk(resolution: tuple[int, int]) -> int:
    """How many worlds to draw at a time."""
    pixels = _CPU_CHUNK_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_PIXELS
    return max(pixels // (resolution[0] * resolution[1]), 1)


def worlds_in_chunk(state_bytes: int, pixels: int = 0) -> int:
    """How many worlds to step at a time, each with so many pixels to draw. More share the cost of each operation."""
    if jax.default_backend() != "cpu":
        return max(min(_ACCELERATOR_CHUNK_PIXELS // max(pixels, 1), _ACCELERATOR_CHUNK_WORLDS), 1)
    fitting = min(_CPU_CHUNK_BYTES // state_bytes, _CPU_CHUNK_DRAWN // max(pixels, 1), _CPU_CHUNK_WORLDS)
    return 1 << max(fitting, 1).bit_length() - 1


def in_chunks(function: Callable[..., T], size: int) -> Callable[..., T]:
    """`function`, which under `vmap` takes at most `size` of the batch at a time. Its derivative takes all at once."""
    function = jax.jit(function)  # so that it is traced once, and not again for each rule
    chunked = jax.custom_batching.custom_vmap(function)

    @chunked.def_vmap
    def over_batch(batch: int, batched: list[Any], *arguments: Any) -> tuple[T, Any]:
        chunks, chunk = _cut(batch, size, 1)

        leaves, structure = jax.tree.flatten(arguments)
        flags = jax.tree.leaves(batched)
        at_once = jax.vmap(function, jax.tree.unflatten(structure, [0 if flag else None for flag in flags]))

        def run(parts: list[Array | None]) -> T:
            return at_once(
                *jax.tree.unflatten(
                    structure, [one if part is None else part for one, part in zip(leaves, parts, strict=True)]
                )
            )

        def cut(leaf: Array) -> Array:
            padded = jnp.concatenate([leaf, leaf[: chunks * chunk - batch]])
            return padded.reshape(chunks, chunk, *leaf.shape[1:])

        if chunks == 1:
            result = at_once(*arguments)
        else:
            result = lax.map(run, [cut(leaf) if flag else None for leaf, flag in zip(leaves, flags, strict=True)])
            result = jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:batch], result)
        return result, jax.tree.map(lambda _: True, result)

    either = jax.custom_jvp(lambda *arguments: chunked(*arguments))
    either.defjvp(lambda given, tangents: jax.jvp(function, given, tangents))
    return either


def spread(job: Job, batch: int, chunk: int) -> tuple[Any, Any]:
    """`vmap(job, out_axes=(0, 1))(arange(batch))`."""
    if is_tracing():
        return run_chunks(job, batch, chunk)
    on_cpu = jax.default_backend() == "cpu"
    devices = jax.local_devices()[: 1 if on_cpu else None]
    # XLA shares one small operation badly between cores, so each core gets worlds of its own.
    workers = cores() if on_cpu else len(devices)
    turns = min(max(batch // (workers * chunk), 1), _PIECES_A_CORE if on_cpu else 1)
    chunks, chunk = _cut(batch, chunk, workers * turns)
    starts = range(0, batch, chunks * chunk)
    sizes = chunks, chunk, batch, True
    with sketching():
        sketch = _traced_piece.trace(job, np.int32(0), *sizes)
    require_memory(
        2 * len(starts) * tree_bytes(sketch.out_info),
        f"this rollout of {batch:,} worlds",
        "Use fewer worlds or steps, or record less.",
    )
    leaves, structure = jax.tree.flatten(job)
    copies = [jax.device_put(leaves, device) for device in devices]
    if sketch.jaxpr not in PROGRAMS:

        def flat(start: Int[Array, ""], *leaves: Any) -> list[Array]:
            return jax.tree.leaves(_piece(jax.tree.unflatten(structure, leaves), start, *sizes))

        given = np.int32(0), *copies[0]
        piece = Program(remembered(flat, sketch, given)).prepare(*given)[0]
        PROGRAMS[sketch.jaxpr] = [piece.lower(np.int32(0), *copy).compile() for copy in copies]
        return_freed_memory()
    programs, made = PROGRAMS[sketch.jaxpr], jax.tree.structure(sketch.out_info)
    x64 = jax.enable_x64.value  # may be set for this thread only

    def run(number: int) -> tuple[Any, Any]:
        with jax.enable_x64(x64):
            result = programs[number % len(devices)](np.int32(starts[number]), *copies[number % len(devices)])
            result = jax.tree.unflatten(made, result)
            return jax.block_until_ready(result if len(devices) == 1 else jax.device_put(result, devices[0]))

    with ThreadPoolExecutor(workers) as pool:
        return _join(list(pool.map(run, range(len(starts)))), batch)


def run_chunks(job: Job, batch: int, chunk: int, final: bool = False) -> tuple[Any, Any]:
    """As `spread`, as a part of the caller's program."""
    return _join([_traced_piece(job, 0, *_cut(batch, chunk, 1), batch, final)], batch)


def is_tracing() -> bool:
    """Whether the caller is under `jit`, `grad` or `vmap`, even if only a closure holds a tracer."""
    with jax.extend.core.take_current_trace() as trace:
        return type(trace).__name__ != "EvalTrace"


def _cut(batch: int, chunk: int, pieces: int) -> tuple[int, int]:
    """The chunks in a piece and the worlds in a chunk, with little left over."""
    size = -(-batch // pieces)
    chunks = -(-size // chunk)
    return chunks, -(-size // chunks)


def _piece(job: Job, start: Int[Array, ""], chunks: int, chunk: int, batch: int, final: bool) -> tuple[Any, Any]:
    """`final` says that nothing will transform the program."""
    run = jax.vmap(job, out_axes=(0, 1))
    indices = jnp.minimum(start + jnp.arange(chunks * chunk, dtype=jnp.int32), batch - 1).reshape(chunks, chunk)
    leading, second = lax.map(in_lanes(run, chunk) if final else run, indices)
    return (
        jax.tree.map(lambda field: lax.collapse(field, 0, 2), leading),
        jax.tree.map(lambda field: lax.collapse(field.swapaxes(0, 1), 1, 3), second),
    )


_traced_piece = jax.jit(_piece, static_argnums=(2, 3, 4, 5))
PROGRAMS: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # by sketch, for each device


@functools.partial(jax.jit, static_argnums=1)
def _join(pieces: list[tuple[Any, Any]], batch: int) -> tuple[Any, Any]:
    leading, second = zip(*pieces, strict=True)
    return (
        jax.tree.map(lambda *fields: jnp.concatenate(fields)[:batch], *leading),
        jax.tree.map(lambda *fields: jnp.concatenate(fields, axis=1)[:, :batch], *second),
    )

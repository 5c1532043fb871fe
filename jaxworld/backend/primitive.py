"""The JAX primitive that calls a kernel for every world of a batch, and its rules.

Its parameter `batched` has an entry for each enclosing `vmap`, outermost first, which says which operands have that
axis. An operand's batch axes lead, and every result has them all.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Primitive, primitives
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxworld.backend.chunks import vmap_in_chunks
from jaxworld.backend.compiler.importer import storage_type
from jaxworld.backend.compiler.interface import KERNEL
from jaxworld.backend.compiler.runtime import layout
from jaxworld.backend.dispatch import BACKEND
from jaxworld.backend.keys import is_key, unwrap_key
from jaxworld.backend.promotion import standard_promotion

if TYPE_CHECKING:
    from jaxworld.backend.kernels import Kernel

Batched = tuple[tuple[bool, ...], ...]

kernel_p = Primitive(KERNEL)
kernel_p.multiple_results = True


def bind(kernel: Kernel, leaves: Sequence[Any]) -> list[Array]:
    """Calls a kernel on one world's leaves."""
    return kernel_p.bind(*leaves, kernel=kernel, batched=())


def _batch_axes(batched: Batched) -> list[tuple[int, int]]:
    """Returns, for each batch axis, the index of an operand that has it and its position in that operand."""
    operands = [flags.index(True) for flags in batched]
    return [(at, sum(outer[at] for outer in batched[:level])) for level, at in enumerate(operands)]


def _batch_shape(operands: Sequence[Any], batched: Batched) -> tuple[int, ...]:
    return tuple(operands[at].shape[axis] for at, axis in _batch_axes(batched))


@kernel_p.def_abstract_eval
def _abstract_eval(*avals: Any, kernel: Kernel, batched: Batched) -> list[Any]:
    """Results are sharded as the batch is, and vary over the axes of a `shard_map` that any operand varies over."""
    lengths = _batch_shape(avals, batched)
    results = [
        jax.core.ShapedArray((*lengths, *item.shape), item.dtype, item.weak_type) for item in kernel.result_shapes
    ]
    mesh = next((aval.sharding.mesh for aval in avals if not aval.sharding.mesh.empty), None)
    if mesh is None:
        return results
    sharding = NamedSharding(mesh, PartitionSpec(*(avals[at].sharding.spec[axis] for at, axis in _batch_axes(batched))))
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in avals))
    manual = avals[0].manual_axis_type.update(varying=varying)
    return [result.update(sharding=sharding, manual_axis_type=manual) for result in results]


@kernel_p.def_impl
@standard_promotion()
def _eager_impl(*operands: Array, kernel: Kernel, batched: Batched) -> list[Array]:
    """Runs the plain function. This happens only with `jit` disabled, where the user wants the Python to run."""
    return _reference(kernel, batched)(*operands)


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, kernel: Kernel, batched: Batched) -> Any:
    moved = [item if axis is None else jnp.moveaxis(item, axis, 0) for item, axis in zip(operands, axes, strict=True)]
    results = kernel_p.bind(*moved, kernel=kernel, batched=(tuple(axis is not None for axis in axes), *batched))
    return results, [0] * len(results)


def _reference(kernel: Kernel, batched: Batched) -> Callable[..., list[Array]]:
    function = kernel.reference
    for flags in reversed(batched):
        function = jax.vmap(function, tuple(0 if flag else None for flag in flags))
    return function


@standard_promotion()
def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, kernel: Kernel, batched: Batched) -> Any:
    """Differentiates the plain function. `jit`'s own rule is used, since it keeps symbolic zeros."""
    call = _as_jit_call(kernel, batched, tuple(map(jax.typeof, primals)))
    return ad.primitive_jvps[primitives.jit_p](primals, tangents, **call)


@functools.lru_cache(64)
def _as_jit_call(kernel: Kernel, batched: Batched, avals: tuple[Any, ...]) -> dict[str, Any]:
    (call,) = jax.make_jaxpr(jax.jit(_reference(kernel, batched)))(*avals).eqns
    return call.params


def _drop_unused(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    equation = rest[-1]  # from jax 0.12, a list of live inputs comes before it
    kernel = equation.params["kernel"]
    needed = [any(used)] * len(equation.invars)
    if not any(used):
        return needed, None
    if all(used) or not kernel.optional_results:
        return needed, equation
    results = list(itertools.compress(equation.outvars, used))
    return needed, equation.replace(outvars=results, params=equation.params | {"kernel": kernel.only(used)})


def _lower_to_xla(context: Any, *operands: Any, kernel: Kernel, batched: Batched) -> Any:
    @standard_promotion()
    def call(*operands: Array) -> list[Array]:
        with BACKEND("accelerator"):
            if not batched or 0 in _batch_shape(operands, batched):
                return _reference(kernel, batched)(*operands)
            return vmap_in_chunks(_reference(kernel, batched[1:]), batched[0], *operands)

    return mlir.lower_fun(_on_each_device(call, context.avals_out, batched), multiple_results=True)(context, *operands)


def _lower_to_machine_code(context: Any, *operands: Any, kernel: Kernel, batched: Batched) -> Any:
    context.module_context.add_keepalive(kernel.load())
    call = functools.partial(_call_handler, kernel, batched)
    return mlir.lower_fun(_on_each_device(call, context.avals_out, batched), multiple_results=True)(context, *operands)


def _on_each_device(call: Callable[..., list[Array]], results: Sequence[Any], batched: Batched) -> Callable[..., Any]:
    """Each device of a mesh takes its own worlds.

    Left to XLA, every CPU would run the whole batch, and accelerators would synchronise at each iteration of a loop.
    """
    if not batched or not results or results[0].sharding.mesh.empty:
        return call
    mesh = results[0].sharding.mesh
    explicit = results[0].sharding.spec
    axes = explicit[0] or (() if results[0].shape[0] % mesh.size else tuple(mesh.auto_axes))
    if not axes or mesh.manual_axes or any(explicit[1:]):
        return call
    specs = tuple(PartitionSpec(axes) if flag else PartitionSpec() for flag in batched[0])
    names = {axes} if isinstance(axes, str) else set(axes)
    return jax.shard_map(
        call, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(axes), axis_names=names, check_vma=False
    )


def _call_handler(kernel: Kernel, batched: Batched, *operands: Array) -> list[Array]:
    interface = kernel.interface
    lengths = _batch_shape(operands, batched)

    def for_every_world(number: int) -> Array:
        operand = operands[number]
        rank = len(kernel.shapes[number].shape)
        places = [level for level, flags in enumerate(batched) if flags[number]]
        places += range(len(lengths), len(lengths) + rank)
        return lax.broadcast_in_dim(operand, (*lengths, *kernel.shapes[number].shape), places)

    results = {result: for_every_world(argument) for result, argument in interface.kept.items()}
    written = [kernel.result_shapes[result] for result in interface.writes]
    shapes = [jax.eval_shape(unwrap_key, item) if is_key(item) else item for item in written]
    shapes = [jax.ShapeDtypeStruct((*lengths, *item.shape), item.dtype) for item in shapes]
    if written and 0 not in lengths:
        arrays = [(_bytes(kernel.shapes[at]), [flags[at] for flags in batched]) for at in interface.reads]
        arrays += [(_bytes(item), [True] * len(lengths)) for item in written]
        inputs = [*(operands[at] for at in interface.reads), *map(for_every_world, interface.updates.values())]
        aliases = dict(enumerate(map(interface.writes.index, interface.updates), 1 + len(interface.reads)))
        call = jax.ffi.ffi_call(KERNEL, shapes, input_output_aliases=aliases)
        table = layout(interface, lengths, arrays).view("u4")
        # The handler ignores `symbol`. It shows in the executable's HLO, where library.py looks for a kernel's callers.
        arrays_out = call(table, *map(unwrap_key, inputs), symbol=interface.symbol)
    else:
        arrays_out = [jnp.zeros(item.shape, item.dtype) for item in shapes]
    for result, like, array in zip(interface.writes, written, arrays_out, strict=True):
        results[result] = jax.random.wrap_key_data(array, impl="threefry2x32") if is_key(like) else array
    return [results[number] for number in range(len(results))]


def _bytes(shape: jax.ShapeDtypeStruct) -> int:
    dtype = storage_type(shape.dtype)
    assert dtype is not None
    return shape.size * dtype.itemsize


batching.primitive_batchers[kernel_p] = _batch
partial_eval.dce_rules[kernel_p] = _drop_unused
ad.primitive_jvps[kernel_p] = _jvp
mlir.register_lowering(kernel_p, _lower_to_xla)
mlir.register_lowering(kernel_p, _lower_to_machine_code, platform="cpu")

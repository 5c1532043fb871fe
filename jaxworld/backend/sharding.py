"""Runs a batch that `jax.sharding` has spread, each shard where it is."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

T = TypeVar("T")


class Split(NamedTuple):
    """The axes of a mesh that share a batch."""

    mesh: Mesh | AbstractMesh
    axes: tuple[str, ...]

    @property
    def shards(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    @property
    def local_devices(self) -> list[Any]:
        assert isinstance(self.mesh, Mesh)
        return list(self.mesh.local_devices)

    @property
    def share_of_one_memory(self) -> float:
        """How much of the batch lies in one memory. The CPU devices of a process all use the same."""
        return (len(self.local_devices) if self.local_devices[0].platform == "cpu" else 1) / self.shards


def local_devices_of(tree: Any) -> list[Any]:
    """Where a tree's arrays were placed on purpose. A program runs there, or else on the default device."""
    placed = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array) and leaf.committed)
    return next((list(leaf.sharding.addressable_devices) for leaf in placed), [])


def split_of(tree: Any, batch: int) -> Split | None:
    """How the leading axis of a tree's arrays is spread, or None if they are on no mesh."""
    found = [_sharding(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    shardings = [one for one in found if isinstance(one, NamedSharding) and not one.mesh.empty]
    if not shardings or shardings[0].mesh.manual_axes:  # under the caller's own shard_map, this is a shard already
        return None
    # Any leaf counts, since the compiler copies a constant one to every device.
    for sharding in shardings:
        if axes := next(iter(sharding.spec), None):
            return Split(sharding.mesh, (axes,) if isinstance(axes, str) else tuple(axes))
    # Under jit, an array does not show how its Auto axes are used.
    split = Split(shardings[0].mesh, tuple(shardings[0].mesh.auto_axes))
    return split if batch % split.shards == 0 else Split(split.mesh, ())


def _sharding(leaf: jax.Array) -> Any:
    return jax.typeof(leaf).sharding if isinstance(leaf, jax.core.Tracer) else leaf.sharding


def within_reach(tree: T, split: Split) -> T:
    """jit moves an array to the mesh by itself, unless it was placed elsewhere on purpose."""
    mesh = split.mesh
    assert isinstance(mesh, Mesh)

    def moved(leaf: Any) -> Any:
        is_placed = isinstance(leaf, jax.Array) and leaf.committed
        is_elsewhere = is_placed and leaf.sharding.device_set != set(mesh.devices.flat)
        return jax.device_put(leaf, NamedSharding(mesh, PartitionSpec())) if is_elsewhere else leaf

    return jax.tree.map(moved, tree)


def on_shards(
    run: Callable[[T, Int[Array, ""] | int], tuple[Any, Any]], job: T, axes_tree: T, split: Split, batch: int
) -> tuple[Any, Any]:
    """`run(shard of the job, place of its first world)` on each device.

    Args:
        run: returns one tree whose batch axis leads, and one in which it comes second.
        axes_tree: the job's tree with the number of each leaf's batch axis, or -1 for a leaf that all share.
    """
    batch_axes = jax.tree.leaves(axes_tree)
    leaves, structure = jax.tree.flatten(job)
    size = batch // split.shards

    def spec(batch_axis: int, axes: tuple[str, ...] = split.axes) -> PartitionSpec:
        return PartitionSpec(*[None] * batch_axis, axes) if batch_axis >= 0 and axes else PartitionSpec()

    def run_shard(*leaves: Any) -> tuple[Any, Any]:
        first = lax.axis_index(split.axes) * size if split.axes else 0
        return run(jax.tree.unflatten(structure, leaves), first)

    if split.mesh.explicit_axes:  # shard_map moves nothing along these by itself
        explicit = tuple(axis for axis in split.axes if axis in split.mesh.explicit_axes)
        places = [NamedSharding(split.mesh, spec(batch_axis, explicit)) for batch_axis in batch_axes]
        leaves = jax.sharding.reshard(leaves, places)
    in_specs, out_specs = tuple(map(spec, batch_axes)), (spec(0), spec(1))
    return jax.shard_map(run_shard, mesh=split.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)(*leaves)

"""Runs a sharded batch with `shard_map`, so that each device steps its own worlds."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

T = TypeVar("T")


class BatchSharding(NamedTuple):
    """How a batch is sharded: a mesh, and those of its axes that divide the batch."""

    mesh: Mesh | AbstractMesh
    axes: tuple[str, ...]

    @property
    def shards(self) -> int:
        """The number of shards."""
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    @property
    def local_devices(self) -> list[Any]:
        """The mesh's devices in this process."""
        assert isinstance(self.mesh, Mesh)
        return list(self.mesh.local_devices)

    @property
    def share_of_one_memory(self) -> float:
        """The fraction of the batch in one device's memory. A process's CPU devices share one memory."""
        return (len(self.local_devices) if self.local_devices[0].platform == "cpu" else 1) / self.shards


def committed_devices(tree: Any) -> list[Any]:
    """Returns the devices that a tree's arrays are committed to, or an empty list."""
    placed = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array) and leaf.committed)
    return next((list(leaf.sharding.addressable_devices) for leaf in placed), [])


def batch_sharding(tree: Any, batch: int) -> BatchSharding | None:
    """Returns how the leading axis of a tree's arrays is sharded, or None if they are on no mesh."""
    candidates = [_sharding(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    shardings = [sharding for sharding in candidates if isinstance(sharding, NamedSharding) and not sharding.mesh.empty]
    if not shardings or shardings[0].mesh.manual_axes:  # under the caller's own shard_map, this is a shard already
        return None
    # Any leaf counts, since the compiler copies a constant one to every device.
    for sharding in shardings:
        if axes := next(iter(sharding.spec), None):
            return BatchSharding(sharding.mesh, (axes,) if isinstance(axes, str) else tuple(axes))
    # Under jit, an array does not show how its Auto axes are used.
    split = BatchSharding(shardings[0].mesh, tuple(shardings[0].mesh.auto_axes))
    return split if batch % split.shards == 0 else BatchSharding(split.mesh, ())


def _sharding(leaf: jax.Array) -> Any:
    return jax.typeof(leaf).sharding if isinstance(leaf, jax.core.Tracer) else leaf.sharding


def replicate_on_mesh(tree: T, split: BatchSharding) -> T:
    """Replicates on the mesh the arrays that are committed to other devices. `jit` moves the others itself."""
    mesh = split.mesh
    assert isinstance(mesh, Mesh)

    def move(leaf: Any) -> Any:
        is_placed = isinstance(leaf, jax.Array) and leaf.committed
        is_elsewhere = is_placed and leaf.sharding.device_set != set(mesh.devices.flat)
        return jax.device_put(leaf, NamedSharding(mesh, PartitionSpec())) if is_elsewhere else leaf

    return jax.tree.map(move, tree)


def map_shards(
    run: Callable[[T, Int[Array, ""] | int], tuple[Any, Any]], job: T, axes_tree: T, split: BatchSharding, batch: int
) -> tuple[Any, Any]:
    """Calls `run(shard of the job, index of its first world)` on each device, and joins the results.

    Args:
        run: returns one tree whose batch axis leads, and one in which it comes second.
        job: the arguments, as one tree.
        axes_tree: the job's tree with the position of each leaf's batch axis, or -1 for a replicated leaf.
        split: how the batch is sharded.
        batch: the number of worlds.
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
    in_specs = tuple(map(spec, batch_axes))
    out_specs = (spec(0), spec(1))
    return jax.shard_map(run_shard, mesh=split.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)(*leaves)

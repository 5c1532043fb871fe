"""What one entity senses of itself, the terrain, the nearest player and its neighbours, in its own frame."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_MONSTERS, STOPS_PROJECTILES, STOPS_SIGHT, Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.binding import Binding
from jaxworld.ops.indexing import take

# A recording of the engine shows only these apart. Any other activity counts as moving.
POSES = (Activity.IDLE, Activity.MOVE, Activity.RANGED, Activity.DEATH)
COMPASS = 8
POINT = 2 * np.pi / COMPASS
DIRECTIONS = np.stack([np.cos(np.arange(COMPASS) * POINT), np.sin(np.arange(COMPASS) * POINT)], 1).astype(np.float32)
LONGEST_POSE = 63  # ticks that are told apart
WAKING_RANGE = 1024.0  # units from a player, beyond which an idle actor is left as it is
_LEDGE = 24.0  # units; the probes take a higher step, up or down, for a wall
_EYE = 0.75  # of a body's height
_FAR = 1e12


@dataclasses.dataclass(frozen=True)
class Perception:
    neighbours: int  # the nearest slots, to which it attends
    probes: tuple[float, ...]  # the distances at which its body is tried against the terrain, at each compass point
    sight: bool  # whether a ray is sent to the nearest player


class Crowd(NamedTuple):
    """The first slots of a state, as a network may know them."""

    present: Bool[Array, " slots"]
    kind: Int[Array, " slots"]
    position: Float[Array, "slots 3"]
    velocity: Float[Array, "slots 3"]
    yaw: Float[Array, " slots"]
    pose: Int[Array, " slots"]  # among POSES
    elapsed: Int[Array, " slots"]  # ticks in that pose
    cell: Int[Array, " slots"]

    @classmethod
    def of(cls, world: World, state: State, slots: int) -> "Crowd":
        own = jax.lax.stop_gradient(state.entities.head(slots))
        newborn = (own.since == state.tick) & (state.tick > 0) & (own.activity == Activity.IDLE)
        is_player = jnp.arange(slots) < world.seats
        # A player's clip follows from its keys, and a recording of the engine has none.
        pose = jnp.where(is_player & (own.activity < Activity.DEATH), 0, pose_of(own.activity))
        elapsed = jnp.where(is_player, 0, state.tick - jnp.maximum(own.since, 0))
        present = own.active & (is_player | ~newborn)
        return cls(present, own.kind, own.position, own.velocity, own.yaw, pose, elapsed, own.cell)

    @property
    def alive(self) -> Bool[Array, " slots"]:
        return self.present & (self.pose < len(POSES) - 1)


class Percept(NamedTuple):
    kind: Int[Array, ""]  # the network's own row
    clock: Int[Array, ""]  # the pose and the ticks spent in it, as one number
    own: Float[Array, " features"]
    others: Float[Array, "neighbours relations"]
    other_kinds: Int[Array, " neighbours"]  # -1 where there is no more
    bearing: Float[Array, ""]  # of the nearest player; for acting on, not for a network to see


def pose_of(activity: Any) -> Any:
    return 1 * (activity != Activity.IDLE) + (activity == Activity.RANGED) + 2 * (activity >= Activity.DEATH)


def compass_point(angle: Any) -> Any:
    return (angle / POINT).round().astype(np.int32) % COMPASS


def angle_between(one: Any, other: Any) -> Any:
    return abs((one - other + np.pi) % (2 * np.pi) - np.pi)


def pool_of_slots(world: World, slots: int) -> Int[np.ndarray, " slots"]:
    return np.searchsorted(world.kinds.pool_ends, np.arange(slots), side="right")


def player_distance(world: World, position: Any) -> Any:
    """From each slot to the nearest player, along the farther axis."""
    xy = position[..., :2]
    return abs(xy[..., None, :] - xy[..., None, : world.seats, :]).max(axis=-1).min(axis=-1)


def rotated(vector: Any, cos: Any, sin: Any) -> Any:
    """The first two components turn counter-clockwise, and a third stays."""
    x, y, *rest = (vector[..., axis] for axis in range(vector.shape[-1]))
    return vector.__array_namespace__().stack([x * cos - y * sin, x * sin + y * cos, *rest], axis=-1)


def perceive(
    perception: Perception,
    binding: Binding,
    world: World,
    ground: Any,
    crowd: Crowd,
    slot: Int[Array, ""],
    point: Int[Array, ""],
) -> Percept:
    """Its frame faces a compass `point`: bodies are squares along the axes, so no finer turn would be a symmetry."""
    kinds, slots = world.kinds, np.arange(len(crowd.kind))
    pools = pool_of_slots(world, len(slots))
    flies = pools == Pool.PROJECTILES
    crowd = crowd._replace(velocity=jnp.where(flies[:, None], crowd.velocity, 0))
    me = Crowd(*(take(field, slot) for field in crowd))
    radius, height = take(kinds.radius, me.kind), take(kinds.height, me.kind)
    cos, sin = take(DIRECTIONS, point)
    square = (crowd.position[:, 0] - me.position[0]) ** 2 + (crowd.position[:, 1] - me.position[1]) ** 2
    rank = jnp.where((crowd.alive | (crowd.present & flies)) & (slots != slot), square, _FAR)
    nearest, exists = _least(rank, perception.neighbours)
    chosen = jnp.append(nearest, jnp.argmin(rank[: world.seats]))
    other = Crowd(*(take(field, chosen) for field in crowd))

    dx, dy, dz = (other.position - me.position).T
    vx, vy, _ = (other.velocity - me.velocity[None]).T
    distance = jnp.sqrt(dx**2 + dy**2 + 1e-6)
    ahead, left, reach = dx * cos + dy * sin, dy * cos - dx * sin, radius + take(kinds.radius, other.kind)
    other_height = take(kinds.height, other.kind)
    gaps = [jnp.maximum(abs(dx + share * vx), abs(dy + share * vy)) - reach for share in (0.0, 0.5, 1.0)]
    relations = [ahead / distance, left / distance, squash(ahead / 32), squash(left / 32), squash(dz / 32)]
    relations += [squash(gaps[0] / 32), *(squash(2 * gap) for gap in gaps), 256 / (128 + distance)]
    relations += [squash(jnp.maximum(dz - height, -dz - other_height) / 4), other.pose == len(POSES) - 1]
    table = jnp.stack(relations, axis=1)

    yaw_cos, yaw_sin = jnp.cos(me.yaw), jnp.sin(me.yaw)
    aim = (dy[-1] * yaw_cos - dx[-1] * yaw_sin) / distance[-1]
    floor, ceiling = world.terrain.span_at(ground, me.cell)
    scalars = [radius / 32, height / 64, point % 2, yaw_cos * cos + yaw_sin * sin, yaw_sin * cos - yaw_cos * sin]
    scalars += [squash((me.position[2] - floor) / 16), squash((ceiling - height - me.position[2]) / 16)]
    scalars += [(dx[-1] * yaw_cos + dy[-1] * yaw_sin) / distance[-1], aim, squash(64 * abs(aim)), distance[-1] / 1024]
    scalars += [squash(dz[-1] / distance[-1]), take(crowd.alive, chosen[-1])]
    walls = world.terrain.nearby(ground, me.position)
    scalars.append(walls.blocks(me.position + me.velocity, Body(radius, height, 0.0, STOPS_PROJECTILES)))
    if perception.sight:
        eye = me.position.at[2].add(_EYE * height)
        ray = other.position[-1].at[2].add(_EYE * other_height[-1]) - eye
        scalars.append(world.terrain.trace(ground, me.cell, eye, ray, STOPS_SIGHT) >= 1)
    own = [jnp.array(scalars, jnp.float32), table[-1], rotated(me.velocity, cos, -sin) / 8]
    if perception.probes:
        offsets = np.multiply.outer(perception.probes, np.pad(DIRECTIONS, ((0, 0), (0, 1)))).reshape(-1, 3)
        body = Body(radius, height, _LEDGE, STOPS_MONSTERS, jnp.float32(_LEDGE))
        places = me.position[None] + rotated(jnp.asarray(offsets, jnp.float32), cos, sin)
        own.append(jax.vmap(lambda place: walls.blocks(place, body))(places).astype(jnp.float32))
    return Percept(
        kind=binding.own_rows(me.kind),
        clock=me.pose * (LONGEST_POSE + 1) + jnp.clip(me.elapsed, 0, LONGEST_POSE),
        own=jnp.concatenate(own).astype(jnp.float32),
        others=table[:-1].astype(jnp.float32),
        other_kinds=jnp.where(exists, binding.own_rows(other.kind[:-1]), -1),
        bearing=jnp.arctan2(dy[-1], dx[-1]),
    )


def squash(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return value / (1 + abs(value))


def _least(rank: Float[Array, " slots"], count: int) -> tuple[Int[Array, " count"], Bool[Array, " count"]]:
    """Positive floats order as their bits do. With the slot in the low bits, each pick is one integer reduction."""
    mask = (1 << max(len(rank) - 1, 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(rank.astype(jnp.float32), jnp.int32)
    keys = (bits & ~mask) | jnp.arange(len(rank), dtype=jnp.int32)
    nothing = np.float32(_FAR).view(np.int32) & ~mask
    picks = [jnp.min(keys)]
    for _ in range(count - 1):
        picks.append(jnp.min(jnp.where(keys > picks[-1], keys, nothing)))
    return jnp.stack(picks) & mask, jnp.stack(picks) < nothing

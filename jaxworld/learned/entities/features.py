"""What one entity observes: itself, the terrain, the nearest player and its neighbours, all in its own frame.

Functions whose arguments are annotated `Any` take both JAX and NumPy arrays, because training builds its examples on
the host.
"""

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

# A pose is an index into these activities, which are the only ones that a ViZDoom recording distinguishes. Any other
# activity counts as moving.
POSES = (Activity.IDLE, Activity.MOVE, Activity.RANGED, Activity.DEATH)
IDLE_POSE, MOVING_POSE, ATTACK_POSE, DEAD_POSE = range(len(POSES))
MAX_POSE_TICKS = 63  # the time in a pose is clipped to this

# A direction is one of eight compass points, counted counter-clockwise from +x.
NUM_DIRECTIONS = 8
DIRECTION_ANGLE = 2 * np.pi / NUM_DIRECTIONS  # radians between neighbouring directions
_ANGLES = np.arange(NUM_DIRECTIONS) * DIRECTION_ANGLE
DIRECTION_VECTORS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).astype(np.float32)

WAKING_RANGE = 1024.0  # units from the nearest player, beyond which an idle actor is skipped

_MAX_STEP = 24.0  # units; the probes treat a higher step, up or down, as a wall
_EYE_HEIGHT = 0.75  # as a fraction of the body's height
_FAR = 1e12  # the squared distance of a slot that cannot be a neighbour


@dataclasses.dataclass(frozen=True)
class ObservationConfig:
    """Configures what an entity observes."""

    neighbours: int  # how many of the nearest entities it attends to
    probes: tuple[float, ...]  # units; at these distances in each direction, its body is tested against the terrain
    sight: bool  # whether it observes if it has a line of sight to the nearest player


class EntityFeatures(NamedTuple):
    """The part of the entities' state that the networks may use. In training, each field has a leading tick axis."""

    present: Bool[Array, " slots"]  # active, and not spawned earlier in this tick
    kind: Int[Array, " slots"]  # the world's kind
    position: Float[Array, "slots 3"]  # units, in the world's frame
    velocity: Float[Array, "slots 3"]  # units a tick, in the world's frame
    yaw: Float[Array, " slots"]  # radians
    pose: Int[Array, " slots"]  # an index into POSES
    pose_ticks: Int[Array, " slots"]  # the time spent in that pose
    cell: Int[Array, " slots"]  # of the terrain

    @classmethod
    def from_state(cls, world: World, state: State, slots: int) -> "EntityFeatures":
        """Reads the first `slots` entities of a state, without gradients."""
        entities = jax.lax.stop_gradient(state.entities.head(slots))
        just_spawned = (entities.since == state.tick) & (state.tick > 0) & (entities.activity == Activity.IDLE)
        is_player = jnp.arange(slots) < world.seats
        # A living player counts as idle. Its animation follows from its keys, and ViZDoom recordings do not have it.
        is_living_player = is_player & (entities.activity < Activity.DEATH)
        return cls(
            present=entities.active & (is_player | ~just_spawned),
            kind=entities.kind,
            position=entities.position,
            velocity=entities.velocity,
            yaw=entities.yaw,
            pose=jnp.where(is_living_player, IDLE_POSE, activity_to_pose(entities.activity)),
            pose_ticks=jnp.where(is_player, 0, state.tick - jnp.maximum(entities.since, 0)),
            cell=entities.cell,
        )

    @property
    def alive(self) -> Bool[Array, " slots"]:
        """Whether each entity is present and not dead."""
        return self.present & (self.pose < DEAD_POSE)

    def gather(self, slot: Int[Array, "*n"]) -> "EntityFeatures":
        """Returns the features of the given slots."""
        return EntityFeatures(*(take(field, slot) for field in self))


class EntityObservation(NamedTuple):
    """The input of a network for one entity."""

    kind: Int[Array, ""]  # a model id
    pose_clock: Int[Array, ""]  # the pose and the ticks spent in it, as one embedding index
    features: Float[Array, " features"]  # of the entity, the terrain round it and the nearest player
    neighbour_features: Float[Array, "neighbours relations"]
    neighbour_kinds: Int[Array, " neighbours"]  # model ids; -1 for padding
    # Radians in the world's frame, towards the nearest player. The stages use it to aim; the networks never see it.
    player_bearing: Float[Array, ""]


def observe_entity(
    config: ObservationConfig,
    binding: Binding,
    world: World,
    terrain_state: Any,
    entities: EntityFeatures,
    slot: Int[Array, ""],
    direction: Int[Array, ""],
) -> EntityObservation:
    """Builds the observation of the entity in `slot`, in a frame that faces the compass point `direction`.

    The frame is not rotated more finely because bodies are axis-aligned squares, so a finer rotation is not a symmetry.
    """
    is_projectile = slot_pools(world, len(entities.kind)) == Pool.PROJECTILES
    entities = entities._replace(velocity=jnp.where(is_projectile[:, None], entities.velocity, 0))
    entity = entities.gather(slot)
    radius = take(world.kinds.radius, entity.kind)
    height = take(world.kinds.height, entity.kind)
    cos, sin = take(DIRECTION_VECTORS, direction)

    # The other entities are the nearest neighbours, followed by the nearest player.
    square_distance = _square_distances(entities, entity, slot, is_projectile)
    neighbour_slots, neighbour_exists = _smallest_k(square_distance, config.neighbours)
    other_slots = jnp.append(neighbour_slots, jnp.argmin(square_distance[: world.seats]))
    others = entities.gather(other_slots)
    other_height = take(world.kinds.height, others.kind)

    # How each of the others relates to this entity
    dx, dy, dz = (others.position - entity.position).T
    vx, vy, _ = (others.velocity - entity.velocity[None]).T
    distance = jnp.sqrt(dx**2 + dy**2 + 1e-6)
    ahead = dx * cos + dy * sin
    left = dy * cos - dx * sin
    contact_distance = radius + take(world.kinds.radius, others.kind)
    gaps = [jnp.maximum(abs(dx + ticks * vx), abs(dy + ticks * vy)) - contact_distance for ticks in (0.0, 0.5, 1.0)]
    vertical_gap = jnp.maximum(dz - height, -dz - other_height)
    relations = jnp.stack(
        [
            ahead / distance,
            left / distance,
            softsign(ahead / 32),
            softsign(left / 32),
            softsign(dz / 32),
            softsign(gaps[0] / 32),
            *(softsign(2 * gap) for gap in gaps),
            256 / (128 + distance),
            softsign(vertical_gap / 4),
            others.pose == DEAD_POSE,
        ],
        axis=1,
    )

    # The entity's body, its aim at the nearest player, and the terrain round it
    yaw_cos = jnp.cos(entity.yaw)
    yaw_sin = jnp.sin(entity.yaw)
    aim_cos = (dx[-1] * yaw_cos + dy[-1] * yaw_sin) / distance[-1]
    aim_sin = (dy[-1] * yaw_cos - dx[-1] * yaw_sin) / distance[-1]
    floor, ceiling = world.terrain.span_at(terrain_state, entity.cell)
    walls = world.terrain.nearby(terrain_state, entity.position)
    scalars = [
        radius / 32,
        height / 64,
        direction % 2,  # whether the frame is diagonal
        yaw_cos * cos + yaw_sin * sin,
        yaw_sin * cos - yaw_cos * sin,
        softsign((entity.position[2] - floor) / 16),
        softsign((ceiling - height - entity.position[2]) / 16),
        aim_cos,
        aim_sin,
        softsign(64 * abs(aim_sin)),
        distance[-1] / 1024,
        softsign(dz[-1] / distance[-1]),
        take(entities.alive, other_slots[-1]),
        walls.blocks(entity.position + entity.velocity, Body(radius, height, 0.0, STOPS_PROJECTILES)),
    ]
    if config.sight:
        eye = entity.position.at[2].add(_EYE_HEIGHT * height)
        player_eye = others.position[-1].at[2].add(_EYE_HEIGHT * other_height[-1])
        scalars.append(world.terrain.trace(terrain_state, entity.cell, eye, player_eye - eye, STOPS_SIGHT) >= 1)
    features = [jnp.array(scalars, jnp.float32), relations[-1], rotate_xy(entity.velocity, cos, -sin) / 8]
    if config.probes:
        offsets = np.multiply.outer(config.probes, np.pad(DIRECTION_VECTORS, ((0, 0), (0, 1)))).reshape(-1, 3)
        probes = entity.position[None] + rotate_xy(jnp.asarray(offsets, jnp.float32), cos, sin)
        body = Body(radius, height, _MAX_STEP, STOPS_MONSTERS, jnp.float32(_MAX_STEP))
        features.append(jax.vmap(lambda probe: walls.blocks(probe, body))(probes).astype(jnp.float32))

    return EntityObservation(
        kind=binding.to_model_ids(entity.kind),
        pose_clock=entity.pose * (MAX_POSE_TICKS + 1) + jnp.clip(entity.pose_ticks, 0, MAX_POSE_TICKS),
        features=jnp.concatenate(features).astype(jnp.float32),
        neighbour_features=relations[:-1].astype(jnp.float32),
        neighbour_kinds=jnp.where(neighbour_exists, binding.to_model_ids(others.kind[:-1]), -1),
        player_bearing=jnp.arctan2(dy[-1], dx[-1]),
    )


def activity_to_pose(activity: Any) -> Any:
    """Maps activities to their indices in `POSES`."""
    return 1 * (activity != Activity.IDLE) + (activity == Activity.RANGED) + 2 * (activity >= Activity.DEATH)


def nearest_direction(angle: Any) -> Any:
    """Rounds an angle in radians to the nearest compass point."""
    return (angle / DIRECTION_ANGLE).round().astype(np.int32) % NUM_DIRECTIONS


def angle_between(first: Any, second: Any) -> Any:
    """Returns the unsigned difference of two angles, from 0 to pi."""
    return abs((first - second + np.pi) % (2 * np.pi) - np.pi)


def slot_pools(world: World, slots: int) -> Int[np.ndarray, " slots"]:
    """Returns the pool of each of the first `slots` slots."""
    return np.searchsorted(world.kinds.pool_ends, np.arange(slots), side="right")


def player_distance(world: World, position: Any) -> Any:
    """Returns the horizontal Chebyshev distance from each slot to the nearest player."""
    xy = position[..., :2]
    return abs(xy[..., None, :] - xy[..., None, : world.seats, :]).max(axis=-1).min(axis=-1)


def rotate_xy(vector: Any, cos: Any, sin: Any) -> Any:
    """Rotates 2D or 3D vectors counter-clockwise about the vertical axis."""
    x, y, *rest = (vector[..., axis] for axis in range(vector.shape[-1]))
    return vector.__array_namespace__().stack([x * cos - y * sin, x * sin + y * cos, *rest], axis=-1)


def softsign(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Squashes a value into (-1, 1)."""
    return value / (1 + abs(value))


def _square_distances(
    entities: EntityFeatures, entity: EntityFeatures, slot: Int[Array, ""], is_projectile: Bool[np.ndarray, " slots"]
) -> Float[Array, " slots"]:
    """Returns the squared horizontal distance to each other living entity and projectile, and `_FAR` for the rest."""
    dx = entities.position[:, 0] - entity.position[0]
    dy = entities.position[:, 1] - entity.position[1]
    is_candidate = (entities.alive | (entities.present & is_projectile)) & (np.arange(len(dx)) != slot)
    return jnp.where(is_candidate, dx**2 + dy**2, _FAR)


def _smallest_k(values: Float[Array, " slots"], k: int) -> tuple[Int[Array, " k"], Bool[Array, " k"]]:
    """Returns the indices of the `k` smallest values, and whether each is below `_FAR`.

    Positive floats sort as their bits do. With the index in the low bits, each pick is a single integer reduction.
    """
    index_mask = (1 << max(len(values) - 1, 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    keys = (bits & ~index_mask) | jnp.arange(len(values), dtype=jnp.int32)
    far_key = np.float32(_FAR).view(np.int32) & ~index_mask
    picks = [jnp.min(keys)]
    for _ in range(k - 1):
        picks.append(jnp.min(jnp.where(keys > picks[-1], keys, far_key)))
    smallest = jnp.stack(picks)
    return smallest & index_mask, smallest < far_key

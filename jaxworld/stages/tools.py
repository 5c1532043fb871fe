"""What a user's stage can do as the built-in stages do: spawn entities, deal damage, test sight and cast rays.

Each tool checks and broadcasts its arguments, and then calls the function that the built-in stages call. An entity is
named by its slot, and -1 stands for none. `where` masks a request, as `if` cannot under `jit`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.attributes import HEIGHT, paths
from jaxworld.core.checks import as_key
from jaxworld.core.frame import FAR
from jaxworld.core.kinds import Pool
from jaxworld.core.protocols import STOPS_SIGHT
from jaxworld.core.state import State
from jaxworld.core.step import RUNNING_STAGE
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.stages import spawning
from jaxworld.stages.attributes import HURT
from jaxworld.stages.collision import has_line_of_sight
from jaxworld.stages.combat import attacks
from jaxworld.stages.placement import PlacementRequests, find_room

__all__ = ["DAMAGE_WRITES", "READS", "SPAWN_WRITES", "cast_rays", "damage", "hitscan", "in_sight", "spawn"]

# Without "entities.cell", so that the core still derives the cell of any entity that the same stage moves.
SPAWN_WRITES = ("entities", "next_id", "overflow")
"""What a stage that calls `spawn` adds to its `writes`."""
DAMAGE_WRITES = attacks.INFLICT_WRITES
"""What a stage that calls `damage` adds to its `writes`."""
READS = paths(HEIGHT, *spawning.SPAWN_READS)
"""What a stage that calls any tool adds to its `reads`, if it declares them."""

_SPAWN_FIELDS = ("velocity", "yaw", "pitch", "health")


@standard_promotion()
def spawn(
    world: World,
    state: State,
    kind: str,
    position: ArrayLike | None = None,
    *,
    where: ArrayLike = True,
    key: PRNGKeyArray | None = None,
    **fields: ArrayLike,
) -> tuple[State, Int[Array, "*n"]]:
    """Creates entities of one kind, as a rule's `spawn` does.

    Nothing appears inside a wall, nor a solid body inside another. An entity that finds no free slot, or no random
    place, adds 1 to `state.overflow`, unless its kind is capped.

    Args:
        world: The world. Its file gives the kind room, as in `kinds.medikit.slots = 8`.
        state: One state.
        kind: One of `world.kinds.names`.
        position: x and y `[..., 2]`, to stand on the floor there, or x, y and z `[..., 3]`. By default, each entity
            gets a random free place.
        where: Which entities to create, bool `[...]`.
        key: The random key, if there is no `position`.
        **fields: Values of `velocity`, `yaw`, `pitch`, `health` or attributes, for all entities or for each. A
            projectile's `attacker` is the slot that is blamed for its hit.

    Returns:
        The new state, and the slot of each new entity, int32 `[...]`. That is -1 for one that was not created.

    Raises:
        JaxworldValueError: If the world has no such kind or no slots for it, a field is unknown, or a shape is wrong.
    """
    kind_number = _find_spawnable_kind(world, kind)
    pool = world.kinds.pools[kind_number]
    if position is None and key is None:
        raise JaxworldValueError("spawn needs a `position`, or a `key` from which to draw one")
    point = None if position is None else _as_vectors("spawn", "position", position, sizes=(2, 3))
    shape = _common_shape("spawn", where=jnp.shape(where), position=() if point is None else point.shape[:-1])
    wanted = _flatten(where, shape, bool)
    pose = {} if point is None else {axis: _flatten(value, shape, float) for axis, value in _by_axis(point).items()}
    rows = dict(_spawn_field(world, state, kind_number, shape, name, value) for name, value in fields.items())
    kinds = jnp.full(wanted.shape, kind_number, jnp.int32)
    rng = HashRng(jnp.uint32(0)) if key is None else HashRng.from_key(as_key(key))

    def place_and_spawn(unchanged: tuple[State, Array]) -> tuple[State, Array]:
        before, _ = unchanged
        requests = PlacementRequests(wanted, kinds, jnp.full_like(kinds, -1), pose)
        found, feet, _, footing = find_room(world, before, rng, requests, prefer_empty=False)
        after = spawning.spawn(world.kinds, before, pool, found, kinds, feet, footing, **rows)
        if point is None and kind_number not in dict(world.kinds.caps):
            after = after.replace(overflow=after.overflow + jnp.sum(wanted & ~found, dtype=jnp.int32))
        return after, _find_new_slots(before, after, found)

    state, slots = if_any_in_batch(wanted, place_and_spawn, (state, jnp.full_like(kinds, -1)))
    return state, slots.reshape(shape)


@standard_promotion()
def damage(
    world: World,
    state: State,
    victim: ArrayLike,
    amount: ArrayLike,
    *,
    attacker: ArrayLike | None = None,
    where: ArrayLike = True,
) -> State:
    """Hurts players and actors, as an attack does. Armour, pain, death and drops follow in the stage "damage".

    Call it in a stage that runs before that one. The arguments broadcast against each other, and hits on one victim add
    up. A hit on anything dead, or without health, does nothing.

    Args:
        world: A world with the stage "damage". A world file asks for that with `stages.damage = true`.
        state: One state.
        victim: The slot that each hit lands on, or -1.
        amount: The damage of each hit, in hit points. It has a gradient. A hit of 0 or less does nothing.
        attacker: The slot of the player or actor to blame. Its victim is pushed away and retaliates, and it is
            credited in counters, rewards and a rule's `killer()`. Any other slot blames nobody, as does the default.
        where: Which hits land.

    Returns:
        The new state.

    Raises:
        JaxworldValueError: If the world has no stage "damage", or that has already run in this tick and there is an
            attacker, or a shape is wrong.
    """
    _check_damage_follows(world, state, has_attacker=attacker is not None)
    attacker = -1 if attacker is None else attacker
    shape = _common_shape(
        "damage",
        victim=jnp.shape(victim),
        amount=jnp.shape(amount),
        attacker=jnp.shape(attacker),
        where=jnp.shape(where),
    )
    amounts = _flatten(amount, shape, float)
    victims, is_mortal = _find_slots("damage", "victim", victim, shape, attacks.shootable_boxes(world, state).present)
    actors = state.entities.active[: world.kinds.pool_ends[Pool.ACTORS]]
    attackers, is_blamed = _find_slots("damage", "attacker", attacker, shape, actors)
    hits = _flatten(where, shape, bool) & is_mortal & (amounts > 0)
    return attacks.inflict(state, hits, victims, amounts, jnp.where(is_blamed, attackers, -1))


@standard_promotion()
def in_sight(
    world: World, state: State, viewer: ArrayLike, target: ArrayLike, *, where: ArrayLike = True
) -> Bool[Array, "*n"]:
    """Tests whether the terrain leaves a free line between the eyes of two entities, whichever way they face.

    Args:
        world: The world.
        state: One state.
        viewer: Slots, which broadcast against `target`.
        target: Slots.
        where: The pairs to test. On a CPU the others cost nothing.

    Returns:
        Whether each pair is in sight, bool `[...]`. It is False outside `where`, and for a slot without an entity.

    Raises:
        JaxworldValueError: If a slot is not an integer, or the shapes do not broadcast.
    """
    shape = _common_shape("in_sight", viewer=jnp.shape(viewer), target=jnp.shape(target), where=jnp.shape(where))
    viewers, has_viewer = _find_slots("in_sight", "viewer", viewer, shape, state.entities.active)
    targets, has_target = _find_slots("in_sight", "target", target, shape, state.entities.active)
    mask = _flatten(where, shape, bool) & has_viewer & has_target
    return has_line_of_sight(world, state, viewers, targets, mask).reshape(shape)


@standard_promotion()
def cast_rays(world: World, state: State, origin: ArrayLike, ray: ArrayLike) -> Float[Array, "*n"]:
    """Casts rays against the terrain that blocks sight: walls, floors and ceilings. Entities do not stop them.

    Args:
        world: The world.
        state: One state.
        origin: Where each ray starts, `[..., 3]`. An entity's position is at its feet, so add some height to that.
        ray: From the origin to each ray's end, `[..., 3]`.

    Returns:
        The fraction of each ray that is free, from 0 to 1, float `[...]`. It has a gradient.

    Raises:
        JaxworldValueError: If a shape is wrong.
    """
    origins = _as_vectors("cast_rays", "origin", origin)
    rays = _as_vectors("cast_rays", "ray", ray)
    shape = _common_shape("cast_rays", origin=origins.shape[:-1], ray=rays.shape[:-1])
    cells = jax.vmap(lambda point: world.terrain.footing_at(state.terrain, point).cell)(origins.reshape(-1, 3))
    cells = _flatten(cells.reshape(origins.shape[:-1]), shape, jnp.int32)
    origins = jnp.broadcast_to(origins, (*shape, 3)).reshape(-1, 3)
    rays = jnp.broadcast_to(rays, (*shape, 3)).reshape(-1, 3)
    return world.terrain.trace(state.terrain, cells, origins, rays, STOPS_SIGHT).reshape(shape)


@standard_promotion()
def hitscan(
    world: World,
    state: State,
    shooter: ArrayLike,
    yaw: ArrayLike,
    *,
    slope: ArrayLike | None = None,
    reach: ArrayLike = FAR,
    where: ArrayLike = True,
) -> Int[Array, "*n"]:
    """Finds the living player or actor that a bullet would hit. It hurts nobody; pass the result to `damage` for that.

    Args:
        world: The world.
        state: One state.
        shooter: The slot from whose chest each ray starts. The arguments broadcast against each other.
        yaw: Each ray's direction, in radians counter-clockwise from +x.
        slope: Its rise over its horizontal distance. By default it aims up or down by itself, as Doom's weapons do.
        reach: Its horizontal length, in units.
        where: The rays to cast.

    Returns:
        The slot that each ray hits before the terrain stops it, or -1, int32 `[...]`.

    Raises:
        JaxworldValueError: If a slot is not an integer, or the shapes do not broadcast.
    """
    arguments = {
        "shooter": shooter,
        "yaw": yaw,
        "slope": 0.0 if slope is None else slope,
        "reach": reach,
        "where": where,
    }
    shape = _common_shape("hitscan", **{name: jnp.shape(value) for name, value in arguments.items()})
    shooters, has_shooter = _find_slots("hitscan", "shooter", shooter, shape, state.entities.active)
    mask = _flatten(where, shape, bool) & has_shooter
    yaws = _flatten(yaw, shape, float)
    slopes = None if slope is None else _flatten(slope, shape, float)
    reaches = jnp.minimum(_flatten(reach, shape, float), FAR)  # an infinite reach would count a miss as a hit
    victims, hits = attacks.hitscan(world, state, shooters, mask, yaws, slopes, reaches)
    return jnp.where(hits, victims, -1).reshape(shape)


# What a tool needs from its world


def _find_spawnable_kind(world: World, name: Any) -> int:
    if not isinstance(name, str):
        raise JaxworldValueError(f"spawn takes the name of one kind, such as 'medikit', not {name!r:.60}")
    advice = f"A world file gives a kind room, as in `kinds.{name.strip().casefold()}.slots = 8`."
    try:
        kind = world.kinds.index(name)
    except JaxworldError as error:
        raise JaxworldValueError(f"spawn in {world.label}: {error} {advice}") from None
    pool = world.kinds.pools[kind]
    if pool == Pool.PLAYERS:
        raise JaxworldValueError("spawn cannot add a player. Make the world with more `players` or `bots`.")
    if not world.kinds.slots(pool):
        raise JaxworldValueError(f"spawn in {world.label}: there are no slots for {name!r}. {advice}")
    return kind


def _check_damage_follows(world: World, state: State, has_attacker: bool) -> None:
    if "damage" not in world.stage_order or not HURT.is_in(state.entities):
        raise JaxworldValueError(
            f'damage needs the stage "damage" to apply it, and {world.label} has none. A world file asks for that '
            "with `stages.damage = true`, and needs `combat` on."
        )
    # Damage that is dealt later waits for the next tick. The event that says who struck does not.
    later_stages = world.stage_order[world.stage_order.index("damage") + 1 :]
    if has_attacker and RUNNING_STAGE.get() in later_stages:
        raise JaxworldValueError(
            'it runs after the stage "damage", so its attacker would not be blamed. '
            'Add it with world.with_stage(name, stage, before="damage").'
        )


# Arguments


def _common_shape(tool: str, **shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise JaxworldValueError(f"the arguments of {tool} do not broadcast: {listed}") from None


def _flatten(value: ArrayLike, shape: tuple[int, ...], dtype: Any) -> Array:
    return jnp.broadcast_to(jnp.asarray(value).astype(dtype), shape).ravel()


def _as_vectors(tool: str, name: str, value: ArrayLike, sizes: tuple[int, ...] = (3,)) -> Float[Array, "*n size"]:
    vectors = jnp.asarray(value, float)
    if not vectors.ndim or vectors.shape[-1] not in sizes:
        expected = " or ".join(f"[..., {size}]" for size in sizes)
        raise JaxworldValueError(f"the {name} of {tool} must have shape {expected}, not {list(vectors.shape)}")
    return vectors


def _by_axis(points: Float[Array, "*n size"]) -> dict[str, Float[Array, "*n"]]:
    return dict(zip("xyz", jnp.moveaxis(points, -1, 0), strict=False))


def _find_slots(
    tool: str, name: str, value: ArrayLike, shape: tuple[int, ...], is_allowed: Bool[Array, " slots"]
) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """Returns slots that are safe to index with, and which of those that were given `is_allowed` marks."""
    dtype = jnp.asarray(value).dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise JaxworldValueError(f"the {name} of {tool} must be integer slots, not {dtype}. A mask goes in `where`.")
    given = _flatten(value, shape, jnp.int32)
    slots = jnp.clip(given, 0, len(is_allowed) - 1)
    return slots, (slots == given) & take(is_allowed, slots)


def _spawn_field(
    world: World, state: State, kind: int, shape: tuple[int, ...], name: str, value: ArrayLike
) -> tuple[str, Array]:
    """Returns a field's exact name, and its value with a row for each request."""
    last_slot = world.kinds.pool_ends[world.kinds.pools[kind]]
    attributes = [attribute for attribute, values in state.entities.attributes.items() if len(values) >= last_slot]
    name = match_name(name, (*_SPAWN_FIELDS, *attributes), "field", f"spawn of {world.kinds.names[kind]!r}")
    row_shape = (3,) if name == "velocity" else ()
    try:
        rows = jnp.broadcast_to(jnp.asarray(value, float), (*shape, *row_shape))
    except ValueError:
        expected = [*shape, *row_shape]
        raise JaxworldValueError(
            f"the {name} of spawn must broadcast to {expected}, not {list(np.shape(value))}"
        ) from None
    return name, rows.reshape(math.prod(shape), *row_shape)


def _find_new_slots(before: State, after: State, found: Bool[Array, " n"]) -> Int[Array, " n"]:
    """Returns the slot that each request has filled, or -1. Requests take ids in order until the room runs out."""
    ids = before.next_id + jnp.cumsum(found, dtype=jnp.int32) - 1
    slots = jnp.argmax(after.entities.id[None] == ids[:, None], axis=1).astype(jnp.int32)
    return jnp.where(found & (ids < after.next_id), slots, -1)

"""Whether a lone monster finds its way to a player who stands still, here and in the engine."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.frame import Semantic
from jaxworld.core.protocols import STOPS_MONSTERS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError
from jaxworld.record.players import fits_at
from jaxworld.stages.collision import in_sight
from jaxworld.vizdoom.maps import Pose
from measures.chases import Chaser

# PlayGen2's trial: within 30 units in 200 steps of 3 ticks. Here the units are those between the two bodies.
GAP, STEPS, REPEAT = 30.0, 200, 3
APART = (128.0, 512.0)  # units, at the start
_WAIST = 25.0  # units; over every step
_DRAWS_A_TRIAL = 200


class Encounter(NamedTuple):
    """One of a level's own monsters, in its own place, faces a player whom it can see."""

    level: Int[Array, "*n"]
    slot: Int[Array, "*n"]
    kind: Int[Array, "*n"]
    monster: Float[Array, "*n 3"]  # x, y and yaw
    player: Float[Array, "*n 2"]


class Pursuit(NamedTuple):
    arrives: Bool[Array, "*n"]
    crosses: Bool[Array, "*n"]  # its centre passes through a wall before that
    path: Float[Array, "*n steps 2"]


def draw_trials(world: World, level: int, count: int, random: np.random.Generator) -> list[Encounter]:
    start = world.reset(jax.random.key(0), level)
    entities, trials = jax.device_get(start.entities), []
    monsters = np.flatnonzero(entities.active & (np.asarray(world.kinds.semantic)[entities.kind] == Semantic.MONSTER))
    for slot in random.choice(monsters, count * _DRAWS_A_TRIAL) if len(monsters) else ():
        yaw, (x, y, _) = random.uniform(-np.pi, np.pi), entities.position[slot]
        player = np.round([x, y] + random.uniform(*APART) * np.array([np.cos(yaw), np.sin(yaw)]))
        poses = np.array([x, y, yaw], np.float32), player.astype(np.float32)
        fields = np.int32(level), np.int32(slot), entities.kind[slot], *poses
        if _is_fair(world, start, trial := Encounter(*fields)):  # type: ignore[arg-type]
            trials.append(trial)
        if len(trials) == count:
            return trials
    raise JaxworldError(f"{world.name}, level {level}: too few of its monsters can see a place for a player")


def engine_path(world: World, chaser: Chaser, trial: Encounter, seed: int) -> tuple[bool, Float[np.ndarray, "steps 2"]]:
    """Whether the engine's monster arrives, and its path until then."""
    radii, path = np.asarray(world.kinds.radius), []
    reach = radii[trial.kind] + radii[world.kinds.index("player")] + GAP
    poses = Pose(*trial.monster.tolist()), Pose(*trial.player.tolist(), yaw=0.0)  # type: ignore[misc]
    places = chaser.chase(world.kinds.names[trial.kind], float(radii[trial.kind]), *poses, seed, REPEAT)
    for place in itertools.islice(places, STEPS):
        path.append(place)
        if abs(place - trial.player).max() <= reach:
            return True, np.array(path)
    return False, np.array(path).reshape(-1, 2)


def pursue(world: World, trials: Sequence[Encounter], key: PRNGKeyArray) -> Pursuit:
    """`world` should have only the stage that moves the monster, so that nothing hurts or pushes the player."""
    batch = jax.tree.map(lambda *fields: np.stack(fields), *trials)
    return jax.device_get(_pursue(world, batch, jax.random.split(key, len(trials))))


def _staged(world: World, state: State, trial: Encounter) -> State:
    entities = state.entities
    others = (world.kinds.semantic[entities.kind] == Semantic.MONSTER) & (jnp.arange(len(entities.id)) != trial.slot)
    entities = entities.replace(active=entities.active & ~others).with_slot(trial.slot, yaw=trial.monster[2])
    return world.place(state.replace(entities=entities), x=trial.player[0], y=trial.player[1], yaw=0.0)


@jax.jit
def _is_fair(world: World, start: State, trial: Encounter) -> Bool[Array, ""]:
    state = _staged(world, start, trial)
    return fits_at(world, start, trial.player[None])[0] & in_sight(
        world, state, trial.slot, jnp.int32(0), jnp.bool(True)
    )


@jax.jit
def _pursue(world: World, trials: Encounter, keys: PRNGKeyArray) -> Pursuit:
    def pursuit(given: tuple[Encounter, PRNGKeyArray]) -> Pursuit:
        trial, key = given

        def tick(state: State, _: None) -> tuple[State, tuple[Array, Array]]:
            after = world.step(state, Action())
            old, new = (one.entities.position[trial.slot] for one in (state, after))
            origin, ray = old.at[2].add(_WAIST), (new - old).at[2].set(0)
            free = world.terrain.trace(state.terrain, state.entities.cell[trial.slot], origin, ray, STOPS_MONSTERS)
            return after, (new[:2], free < 1)

        state = _staged(world, world.reset(key, trial.level), trial)
        path, crossings = jax.lax.scan(tick, state, length=STEPS * REPEAT)[1]
        path, crossed = path[REPEAT - 1 :: REPEAT], jnp.cumsum(crossings)[REPEAT - 1 :: REPEAT] > 0
        reach = world.kinds.radius[trial.kind] + world.kinds.radius[state.entities.kind[0]] + GAP
        near = jnp.max(abs(path - trial.player[None]), axis=1) <= reach
        return Pursuit(near.any(), crossed[jnp.where(near.any(), jnp.argmax(near), STEPS - 1)], path)

    return jax.lax.map(pursuit, (trials, keys))

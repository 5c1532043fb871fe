"""A learned stage for damage, attributes, births, deaths, rewards and the end of an episode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State, overwrite_rows
from jaxworld.core.world import World
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.event_networks import DIES, VANISHES, Fate, FateNetwork, SceneNetwork, scene_of, vitals
from jaxworld.learned.entities.features import (
    WAKING_RANGE,
    Crowd,
    Perception,
    compass_point,
    perceive,
    player_distance,
    pool_of_slots,
)
from jaxworld.learned.entities.motion import memory_of
from jaxworld.learned.entities.sampling import Sampler
from jaxworld.learned.entities.spawning import Births, bear
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where

_TOUCHING_RANGE = 96.0  # units from a player, beyond which nothing happens to an item


class Lull(NamedTuple):
    """What the stage remembers."""

    ticks: Int[Array, ""]  # since the last entity that came from nowhere


class LearnedEvents(struct.PyTreeNode):
    """Runs after the players have moved and before the rest do, so it foresees what a projectile is about to hit."""

    weights: dict[str, Any]
    amounts: Float[Array, "quantities choices"]  # the changes to choose from: of health, each attribute, and reward
    temperature: Float[Array, ""]
    least_chance: Float[Array, ""]
    timeout: Float[Array, ""]  # ticks after which it truncates an episode; 0 for none
    binding: Binding = struct.field(pytree_node=False)
    perception: Perception = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    offspring: tuple[str, ...] = struct.field(pytree_node=False)  # the kinds that it has seen born
    slots: int = struct.field(pytree_node=False, default=0)  # set by `bind`

    tunable = ("temperature", "least_chance", "timeout")
    writes = ("entities", "events", "memory", "next_id", "overflow", "reward", "terminated", "truncated")

    def __repr__(self) -> str:
        return f"LearnedEvents(kinds={len(self.binding.kinds)}, width={self.width}, offspring={self.offspring})"

    @property
    def networks(self) -> tuple[FateNetwork, SceneNetwork]:
        sizes = len(self.offspring), self.width
        return FateNetwork(len(self.binding.kinds), *sizes, self.depth, *self.amounts.shape), SceneNetwork(*sizes)

    def bind(self, world: World) -> "LearnedEvents":
        binding = self.binding.to(world, "the events stage", (Pool.ACTORS, Pool.PROJECTILES), self.offspring)
        return self.replace(binding=binding, slots=world.kinds.pool_ends[-1])

    def init(self, world: World, state: State) -> Lull:
        return Lull(jnp.int32(0))

    def subjects(self, world: World, crowd: Crowd) -> Bool[Array, "*rows slots"]:
        """Those to which something may happen."""
        pools = np.broadcast_to(pool_of_slots(world, self.slots), crowd.pose.shape)
        distance = player_distance(world, crowd.position)
        stirs = (crowd.pose > 0) | (distance < WAKING_RANGE)
        always = (pools == Pool.PLAYERS) | (pools == Pool.PROJECTILES)
        near = ((pools == Pool.ACTORS) & stirs) | ((pools == Pool.ITEMS) & (distance < _TOUCHING_RANGE))
        return crowd.present & (always | (crowd.alive & near))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        crowd, (name, lull) = Crowd.of(world, state, self.slots), memory_of(state, Lull)
        fixed = jax.lax.stop_gradient(self)
        sampler = Sampler(HashRng.of(key), fixed.temperature, fixed.least_chance)
        subjects = self.subjects(world, crowd)
        fate = self._foresee(world, state, action, crowd, subjects, sampler)
        state = self._befall(world, state, crowd, subjects, fate)

        survivors = jnp.mean(state.entities.activity[: world.players] < Activity.DEATH)
        scene, network = scene_of(self.binding.kinds, world, crowd, lull.ticks, survivors), self.networks[1]
        drawn: Any = network.apply({"params": fixed.weights["scene"]}, scene, sampler)
        ends, arrival, hidden = drawn
        births = Births(fate.child, arrival, hidden)
        state = if_any_in_batch(
            jnp.any(fate.child > 0) | (arrival > 0),
            lambda state: bear(fixed, world, state, action, crowd, births, sampler),
            state,
        )
        terminated = state.terminated | (ends > 0)
        return state.replace(
            memory=state.memory | {name: Lull(jnp.where(arrival > 0, 0, lull.ticks + 1))},
            terminated=terminated,
            truncated=state.truncated | (~terminated & (self.timeout > 0) & (state.tick + 1 >= self.timeout)),
        )

    def sense(
        self, world: World, state: State, action: Action, crowd: Crowd, slot: Int[Array, ""]
    ) -> tuple[Any, Array]:
        """What the network for fates is given about a slot."""
        point = compass_point(take(crowd.yaw, slot))
        percept = perceive(self.perception, self.binding, world, state.terrain, crowd, slot, point)
        own = [state.entities.health, *(state.entities.attributes[name] for name in self.binding.attributes)]
        values, held = (
            jnp.stack([field.at[slot].get(mode="fill", fill_value=0) for field in fields])
            for fields in (own, (action.attack, action.use))
        )
        return percept, vitals(values, held)

    def _foresee(
        self, world: World, state: State, action: Action, crowd: Crowd, subjects: Array, sampler: Sampler
    ) -> Fate:
        def foresee(slot: Int[Array, ""]) -> Any:
            given = self.sense(world, state, action, crowd, slot)
            own = sampler._replace(dice=sampler.dice.fork(slot))
            return self.networks[0].apply({"params": self.weights["fates"]}, *given, own)[0]

        zeros = jnp.zeros(self.slots, jnp.int32)
        nothing = Fate(zeros, jnp.zeros((self.slots, len(self.amounts)), jnp.int32), zeros)
        return search_where(subjects, foresee, nothing)

    def _befall(self, world: World, state: State, crowd: Crowd, subjects: Array, fate: Fate) -> State:
        entities = state.entities
        harm, *gains, reward = (take(row, fate.changes[:, n]) * subjects for n, row in enumerate(self.amounts))
        dies = crowd.alive & (fate.end == DIES)
        health = entities.health + harm
        # Which of the two it is has been drawn already, and the amount must agree.
        health = jnp.where(dies, jnp.minimum(health, 0), jnp.where(crowd.alive & (harm < 0), health.clip(1), health))
        attributes = {
            name: entities.attributes[name] + gain[: len(entities.attributes[name])]
            for name, gain in zip(self.binding.attributes, gains, strict=True)
        }
        told = {"struck": harm < 0, "damage": jnp.maximum(-harm, 0), "died": dies}
        return state.replace(
            entities=entities.with_head(
                health=health,
                active=entities.active & ((fate.end != VANISHES) | (jnp.arange(self.slots) < world.seats)),
                activity=jnp.where(dies, Activity.DEATH, entities.activity),
                since=jnp.where(dies, state.tick, entities.since),
                **attributes,
            ),
            events={
                name: overwrite_rows(old, old + told[name][: len(old)]) if name in told else old
                for name, old in state.events.items()
            },
            reward=state.reward + reward[: world.players],
        )

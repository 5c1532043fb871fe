"""A learned stage for damage, attributes, spawns, deaths, rewards and the end of an episode."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State, overwrite_rows
from jaxworld.core.step import find_footing
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.binding import Binding, read_memory
from jaxworld.learned.entities.event_networks import (
    DESPAWNS,
    DIES,
    SPAWN_SCALES,
    SURVIVES,
    EntityEventNetwork,
    EntityEvents,
    EntityStatus,
    SceneNetwork,
    observe_scene,
    status_features,
)
from jaxworld.learned.entities.features import (
    IDLE_POSE,
    WAKING_RANGE,
    EntityFeatures,
    EntityObservation,
    ObservationConfig,
    nearest_direction,
    observe_entity,
    player_distance,
    rotate_xy,
    slot_pools,
)
from jaxworld.learned.entities.interactions import (
    EventHistory,
    TriggerNetwork,
    consequence_features,
    count_by_kind,
    is_lost,
    push,
    shot_features,
    trigger_features,
)
from jaxworld.learned.entities.sampling import RandomSampler
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.ops.trees import OPTIONAL
from jaxworld.stages.attributes import ATTACKER
from jaxworld.stages.player.weapons import FIRED, Weapons
from jaxworld.stages.spawning import free_slots, spawn

MAX_CHILDREN = 4  # spawned in one tick; any more add to `state.overflow`

_ITEM_RANGE = 96.0  # units from the nearest player, beyond which nothing happens to an item
_SPAWN_SCALES = np.array(SPAWN_SCALES, np.float32)
_LABEL = "the events stage"


class SpawnTimer(NamedTuple):
    """What the stage remembers between ticks."""

    ticks: Int[Array, ""]  # since the last entity spawned without a parent


class _Tick(NamedTuple):
    """What every entity's events are sampled from."""

    features: EntityFeatures
    mask: Bool[Array, " slots"]  # the entities that the network runs on
    status: Float[Array, "slots n"]
    sampler: RandomSampler
    consequences: Float[Array, " n"] | None = None  # of the others' events, for the player


class _SpawnRequests(NamedTuple):
    """The spawns that were sampled in a tick, before they are placed."""

    child: Int[Array, " slots"]  # each entity's child, as a spawn id
    arrival: Int[Array, ""]  # the entity without a parent, as a spawn id
    scene_hidden: Float[Array, " width"]  # the scene network's hidden vector, from which the arrival was sampled


class _Placement(NamedTuple):
    """The initial state of new entities, in the world's frame."""

    position: Float[Array, "*n 3"]  # units
    velocity: Float[Array, "*n 3"]  # units a tick
    yaw: Float[Array, "*n"]  # radians, not yet wrapped


class LearnedEvents(struct.PyTreeNode):
    """A stage that predicts damage, attribute changes, spawns, deaths, rewards and the end of an episode.

    It runs after the players have moved and before the other entities do, so it predicts what a projectile is about to
    hit.

    Attributes:
        weights: The Flax parameters of `entity_network` under "fates", and those of `scene_network` under "scene".
            With interactions, those of `TriggerNetwork` are under "trigger".
        amounts: The changes that the network chooses from, with a row for health, each attribute and the reward.
        temperature: Divides the logits and multiplies the variances. 0 always takes the likeliest choice.
        least_chance: The threshold of min-p sampling, as a fraction of the likeliest choice's probability.
        timeout: The ticks after which it truncates an episode, or 0 for no limit.
        binding: The kinds and attributes that it was trained on.
        perception: What each entity observes.
        width: The width of the networks.
        depth: The number of hidden layers in `entity_network`.
        offspring: The kinds that it can spawn.
        slots: How many slots it covers, which `bind` sets.
        interactions: Whether it couples the events of a tick, as shots and pickups need. It then takes one player.
        held_weapon: The world's rule-based weapons, if `bind` found any. They only pose the weapon for the renderer.
    """

    weights: dict[str, Any]
    amounts: Float[Array, "quantities bins"]
    temperature: Float[Array, ""]
    least_chance: Float[Array, ""]
    timeout: Float[Array, ""]
    binding: Binding = struct.field(pytree_node=False)
    perception: ObservationConfig = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    offspring: tuple[str, ...] = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False, default=0)
    interactions: bool = struct.field(pytree_node=False, default=False, metadata=OPTIONAL)
    held_weapon: Weapons | None = struct.field(default=None, metadata=OPTIONAL)

    tunable = ("temperature", "least_chance", "timeout")
    writes = ("entities", "events", "memory", "next_id", "overflow", "reward", "terminated", "truncated")

    def __repr__(self) -> str:
        return f"LearnedEvents(kinds={len(self.binding.kinds)}, width={self.width}, offspring={self.offspring})"

    @property
    def entity_network(self) -> EntityEventNetwork:
        """The network that runs on each entity."""
        num_quantities, num_bins = self.amounts.shape
        num_kinds = len(self.binding.kinds)
        return EntityEventNetwork(num_kinds, len(self.offspring), self.width, self.depth, num_quantities, num_bins)

    @property
    def scene_network(self) -> SceneNetwork:
        """The network that runs once a tick, on the whole scene."""
        return SceneNetwork(len(self.offspring), self.width)

    def bind(self, world: World) -> "LearnedEvents":
        """Fits the stage to a world. It must know the world's actors and projectiles, and the world its offspring."""
        binding = self.binding.bind(world, _LABEL, (Pool.ACTORS, Pool.PROJECTILES), self.offspring)
        stage = self.replace(binding=binding, slots=world.kinds.pool_ends[-1])
        if not self.interactions:
            return stage
        if world.seats > 1:
            raise JaxworldValueError(f"{_LABEL} has interactions, which take one player. {world.name} has more.")
        weapons = world.stage_table.get("weapons")
        return stage.replace(held_weapon=weapons) if isinstance(weapons, Weapons) else stage

    def init(self, world: World, state: State) -> SpawnTimer | EventHistory:
        """Returns the stage's memory at the start of an episode."""
        return EventHistory.empty() if self.interactions else SpawnTimer(jnp.int32(0))

    def entity_mask(self, world: World, entities: EntityFeatures) -> Bool[Array, "*ticks slots"]:
        """Marks the entities that the network runs on.

        Those are all players and projectiles, the actors that are awake or near a player, and the items near a player.
        """
        pools = np.broadcast_to(slot_pools(world, self.slots), entities.pose.shape)
        distance = player_distance(world, entities.position)
        is_awake = (entities.pose > IDLE_POSE) | (distance < WAKING_RANGE)
        always = (pools == Pool.PLAYERS) | (pools == Pool.PROJECTILES)
        in_range = ((pools == Pool.ACTORS) & is_awake) | ((pools == Pool.ITEMS) & (distance < _ITEM_RANGE))
        return entities.present & (always | (entities.alive & in_range))

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str = "events"
    ) -> State:
        memory = read_memory(state, stage_name, _LABEL)
        features = EntityFeatures.from_state(world, state, self.slots)
        frozen = jax.lax.stop_gradient(self)
        sampler = RandomSampler(HashRng.from_key(key), frozen.temperature, frozen.least_chance)
        attributes = [state.entities.attributes[name] for name in self.binding.attributes]
        quantities = self._by_slot([state.entities.health, *attributes])
        status = status_features(quantities, self._by_slot([action.attack, action.use]))
        tick = _Tick(features, self.entity_mask(world, features), status, sampler)

        if self.interactions:
            attack = action.attack[0] > 0.5
            tick, events, memory = frozen._sample_in_order(world, state, tick, memory, attack, quantities[0])
            state = self._show_shot(world, state, memory.fired[:1])
        else:
            events = self._sample_events(world, state, tick, tick.mask)
        state = self._apply_events(world, state, features, tick.mask, events)

        players_alive = jnp.mean(state.entities.activity[: world.players] < Activity.DEATH)
        scene = observe_scene(self.binding.kinds, world, features, memory.ticks, players_alive)
        if self.interactions:
            scene = scene._replace(losses=memory.losses.astype(jnp.float32))
        scene_outputs = self.scene_network.apply({"params": frozen.weights["scene"]}, scene, sampler)
        terminates, arrival, scene_hidden = cast(Any, scene_outputs)

        requests = _SpawnRequests(events.child, arrival, scene_hidden)
        state = if_any_in_batch(
            jnp.any(events.child > 0) | (arrival > 0), lambda state: frozen._spawn(world, state, tick, requests), state
        )

        terminated = state.terminated | (terminates > 0)
        times_out = ~terminated & (self.timeout > 0) & (state.tick + 1 >= self.timeout)
        memory = memory._replace(ticks=jnp.where(arrival > 0, 0, memory.ticks + 1))
        return state.replace(
            memory=state.memory | {stage_name: memory}, terminated=terminated, truncated=state.truncated | times_out
        )

    def _by_slot(self, fields: list[Any]) -> Float[Array, "slots fields"]:
        """Attributes and buttons cover only the leading slots. The other slots read 0."""
        columns = [jnp.pad(field, (0, self.slots - len(field))) for field in fields]
        return jax.lax.stop_gradient(jnp.stack(columns, axis=1))

    def _run_network(
        self, world: World, state: State, tick: _Tick, slot: Int[Array, ""], child: Int[Array, ""] | None = None
    ) -> tuple[EntityObservation, Any]:
        """Returns one slot's observation, and the outputs of `entity_network` for it."""
        features = tick.features
        direction = nearest_direction(take(features.yaw, slot))
        observation = observe_entity(self.perception, self.binding, world, state.terrain, features, slot, direction)
        consequences = None if tick.consequences is None else tick.consequences * (slot == 0)
        status = EntityStatus(take(tick.status, slot), consequences)
        params = {"params": self.weights["fates"]}
        return observation, self.entity_network.apply(params, observation, status, tick.sampler.fork(slot), child)

    def _sample_events(
        self, world: World, state: State, tick: _Tick, mask: Bool[Array, " slots"], others: EntityEvents | None = None
    ) -> EntityEvents:
        """Samples the events of the slots in `mask`. The rest keep those of `others`, or have none."""

        def sample(slot: Int[Array, ""]) -> Any:
            _, (events, _) = self._run_network(world, state, tick, slot)
            return events

        if others is None:
            zeros = jnp.zeros(self.slots, jnp.int32)
            others = EntityEvents(zeros, jnp.zeros((self.slots, len(self.amounts)), jnp.int32), zeros)
        return search_where(mask, sample, others)

    def _sample_in_order(
        self,
        world: World,
        state: State,
        tick: _Tick,
        history: EventHistory,
        attack: Bool[Array, ""],
        quantities: Float[Array, " quantities"],
    ) -> tuple[_Tick, EntityEvents, EventHistory]:
        """Samples the shot, the others' events and the player's. `attack` and `quantities` are the player's."""
        world, state = jax.lax.stop_gradient((world, state))
        features = tick.features
        inputs = trigger_features(history, state.tick, attack, quantities)
        shot = TriggerNetwork(self.width).apply({"params": self.weights["trigger"]}, inputs, tick.sampler)
        fired = (cast(Array, shot) > 0) & features.alive[0]
        status = jnp.concatenate([tick.status, shot_features(world, features, history, fired, quantities)], axis=1)
        tick = tick._replace(status=status)

        is_player = jnp.arange(self.slots) == 0
        events = self._sample_events(world, state, tick, tick.mask & ~is_player)
        lost = is_lost(world, features, events.outcome != SURVIVES)
        lost_by_kind = count_by_kind(self.binding.kinds, world, features.kind, lost)
        tick = tick._replace(consequences=consequence_features(history, state.tick, lost_by_kind))
        events = self._sample_events(world, state, tick, tick.mask & is_player, events)

        history = history._replace(
            attack=push(history.attack, attack),
            fired=push(history.fired, fired),
            hurt=push(history.hurt, take(self.amounts[0], events.delta_bins[0, 0]) < 0),
            losses=push(history.losses, lost.any()),
        )
        return tick, events, history

    def _show_shot(self, world: World, state: State, fired: Bool[Array, "1"]) -> State:
        if FIRED.is_in(state):
            state = FIRED.write(state, fired)
        return state if self.held_weapon is None else self.held_weapon.animate(world, state, fired)

    def _apply_events(
        self, world: World, state: State, features: EntityFeatures, mask: Bool[Array, " slots"], events: EntityEvents
    ) -> State:
        """Applies the sampled deaths, despawns and changes to health, attributes and reward."""
        entities = state.entities
        deltas = [take(amounts, events.delta_bins[:, index]) * mask for index, amounts in enumerate(self.amounts)]
        health_delta, *attribute_deltas, reward = deltas

        # Death is sampled apart from the amount of damage, so the health is clamped to agree with it.
        dies = features.alive & (events.outcome == DIES)
        is_hurt = health_delta < 0
        health = entities.health + health_delta
        survivor_health = jnp.where(features.alive & is_hurt, health.clip(1), health)
        health = jnp.where(dies, jnp.minimum(health, 0), survivor_health)

        attributes = {}
        for name, delta in zip(self.binding.attributes, attribute_deltas, strict=True):
            values = entities.attributes[name]
            attributes[name] = values + delta[: len(values)]

        # A world's rules read these events, if it has them.
        emitted = {"struck": is_hurt, "damage": jnp.maximum(-health_delta, 0), "died": dies}
        if self.interactions:
            emitted["taken"] = (events.outcome == DESPAWNS) & (slot_pools(world, self.slots) == Pool.ITEMS)
        state_events = dict(state.events)
        for name, old in state.events.items():
            if name in emitted:
                state_events[name] = overwrite_rows(old, old + emitted[name][: len(old)])

        is_player = jnp.arange(self.slots) < world.seats
        entities = entities.with_head(
            health=health,
            active=entities.active & ((events.outcome != DESPAWNS) | is_player),
            activity=jnp.where(dies, Activity.DEATH, entities.activity),
            since=jnp.where(dies, state.tick, entities.since),
            **attributes,
        )
        return state.replace(entities=entities, events=state_events, reward=state.reward + reward[: world.players])

    def _spawn(self, world: World, state: State, tick: _Tick, requests: _SpawnRequests) -> State:
        """Places and spawns up to `MAX_CHILDREN` children, and the arrival."""
        frozen_world, frozen_state = jax.lax.stop_gradient((world, state))
        parents, parent_exists = nth_true(requests.child > 0, jnp.arange(MAX_CHILDREN, dtype=jnp.int32))

        def place_child(index: Int[Array, ""]) -> _Placement:
            parent = take(parents, index)
            return self._place_child(frozen_world, frozen_state, tick, parent, take(requests.child, parent))

        # The arrival is the last row of each array below.
        vectors = jnp.zeros((MAX_CHILDREN, 3), state.entities.position.dtype)
        children = search_where(parent_exists, place_child, _Placement(vectors, vectors, vectors[:, 0]))
        arrival = self._place_arrival(frozen_world, frozen_state, requests, tick.sampler)
        position, velocity, yaw = jax.tree.map(lambda rows, row: jnp.concatenate([rows, row[None]]), children, arrival)
        spawn_ids = jnp.append(take(requests.child, parents) * parent_exists, requests.arrival)
        offspring_kinds = [world.kinds.names.index(name) for name in self.offspring]
        kind = take(np.array([0, *offspring_kinds], np.int32), spawn_ids)
        footing = jax.vmap(functools.partial(find_footing, frozen_world, frozen_state))(kind, position)

        fields = {"velocity": velocity, "yaw": wrap_angle(yaw)}
        if ATTACKER.is_in(state.entities):  # keeps rule-based projectiles from hitting their own parents
            fields[ATTACKER.name] = jnp.append(parents, -1)
        for pool in sorted({world.kinds.pools[index] for index in offspring_kinds}):
            in_pool = (spawn_ids > 0) & (take(np.array(world.kinds.pools), kind) == pool)
            # A full pool drops a spawn, since the model's own wrong arrivals may have filled it. Only a projectile that
            # a parent throws counts as an overflow.
            has_room = jnp.cumsum(in_pool) <= jnp.sum(free_slots(state, world.kinds.slots(pool)))
            is_thrown = (np.arange(MAX_CHILDREN + 1) < MAX_CHILDREN) & (pool == Pool.PROJECTILES)
            in_pool &= has_room | is_thrown
            state = spawn(world.kinds, state, pool, in_pool, kind, position, footing, **fields)
        num_dropped = jnp.sum(requests.child > 0, dtype=jnp.int32) - jnp.sum(parent_exists, dtype=jnp.int32)
        return state.replace(overflow=state.overflow + num_dropped)

    def _place_child(
        self, world: World, state: State, tick: _Tick, parent: Int[Array, ""], child: Int[Array, ""]
    ) -> _Placement:
        """Runs the parent's network again with the child fixed, and converts the placement to the world's frame."""
        features = tick.features
        observation, (_, (aimed, spawn_vector)) = self._run_network(world, state, tick, parent, child)
        angle = jnp.where(aimed > 0, observation.player_bearing, take(features.yaw, parent))
        vectors = (spawn_vector * _SPAWN_SCALES)[:6].reshape(2, 3)
        offset, velocity = rotate_xy(vectors, jnp.cos(angle), jnp.sin(angle))
        yaw = angle + jnp.arctan2(spawn_vector[7], spawn_vector[6])
        return _Placement(take(features.position, parent) + offset, velocity, yaw)

    def _place_arrival(
        self, world: World, state: State, requests: _SpawnRequests, sampler: RandomSampler
    ) -> _Placement:
        """Samples where the arrival spawns: within the level's bounds, and on or above the floor."""
        params = {"params": self.weights["scene"]}
        inputs = (requests.scene_hidden, requests.arrival, sampler)
        spawn_vector = cast(Array, self.scene_network.apply(params, *inputs, method="place_arrival"))
        low, high = world.terrain.bounds(state.terrain)
        xy = low + (high - low) * (spawn_vector[:2].clip(-1, 1) + 1) / 2
        surface = jnp.append(xy, world.terrain.surface(state.terrain, xy))
        floor = world.terrain.footing_at(state.terrain, surface).floor
        scaled = spawn_vector * _SPAWN_SCALES
        position = jnp.append(xy, floor + jnp.maximum(scaled[2], 0))
        return _Placement(position, scaled[3:6], jnp.arctan2(spawn_vector[7], spawn_vector[6]))

"""A learned stage that moves and turns every entity but the players, and chooses its activity."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.step import update_footing
from jaxworld.core.world import World
from jaxworld.learned.binding import Binding, read_memory
from jaxworld.learned.entities.features import (
    DIRECTION_ANGLE,
    DIRECTION_VECTORS,
    IDLE_POSE,
    NUM_DIRECTIONS,
    POSES,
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
from jaxworld.learned.entities.layers import ConditionOnChoice, Embedding, EntityEncoder
from jaxworld.learned.entities.sampling import RandomSampler, Sampler
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where

# The choices for a step and for a turn. Each has two special ones, followed by the eight compass points counted from
# the entity's heading.
STAY = 0
COAST = 1  # move by the current velocity
KEEP_YAW = 0
FACE_PLAYER = 1
FIRST_DIRECTION = 2

MAX_REST_TICKS = 31  # the time since the last step is clipped to this
STRIDE_SCALE = 8.0  # units; the network predicts a step in multiples of this

_NUM_CHOICES = FIRST_DIRECTION + NUM_DIRECTIONS
_LABEL = "the entities stage"


class EntityMotionMemory(NamedTuple):
    """What the stage remembers about each slot."""

    id: Int[Array, "*slots"]  # of the entity that the row describes; a slot's next entity starts afresh
    heading: Int[Array, "*slots"]  # the compass point of its last step
    rested: Int[Array, "*slots"]  # ticks since that step


class EntityAction(NamedTuple):
    """What an entity does in one tick."""

    pose: Int[Array, "*n"]  # an index into POSES
    step: Int[Array, "*n"]  # STAY, COAST, or FIRST_DIRECTION plus a compass point
    turn: Int[Array, "*n"]  # KEEP_YAW, FACE_PLAYER, or FIRST_DIRECTION plus a compass point
    lands: Int[Array, "*n"]  # 1 if the step ends on the floor
    stride: Float[Array, "*n 3"]  # the step in units: along its compass point, to the left of that, and up


class MotionNetwork(nn.Module):
    """Samples an entity's action autoregressively: first the pose, then the step, then the turn.

    The choices are discrete, so that coasting or facing a player stays exact over any number of ticks.
    """

    num_kinds: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, observation: EntityObservation, rest_ticks: Int[Array, ""], sampler: Sampler) -> EntityAction:
        rest_embedding = Embedding(MAX_REST_TICKS + 1, self.width, name="rested")(rest_ticks)
        hidden = EntityEncoder(self.num_kinds, self.width, self.depth, name="trunk")(observation, rest_embedding)

        pose = sampler.categorical("pose", nn.Dense(len(POSES), name="pose")(hidden))
        hidden = ConditionOnChoice(len(POSES), name="given_pose")(hidden, pose)
        step = sampler.categorical("step", nn.Dense(_NUM_CHOICES, name="step")(hidden))
        hidden = ConditionOnChoice(_NUM_CHOICES, name="given_step")(hidden, step)
        turn = sampler.categorical("turn", nn.Dense(_NUM_CHOICES, name="turn")(hidden))
        lands = sampler.categorical("lands", nn.Dense(2, name="lands")(hidden), step >= FIRST_DIRECTION)

        # Each kind has a typical stride, which the situation adjusts.
        typical = Embedding(self.num_kinds + 1, 3, name="usual_stride")(observation.kind) + jnp.array([1.0, 0.0, 0.0])
        stride = typical + nn.Dense(3, kernel_init=nn.initializers.zeros, name="stride")(hidden) / STRIDE_SCALE
        return EntityAction(pose, step, turn, lands, STRIDE_SCALE * stride)


class LearnedEntities(struct.PyTreeNode):
    """A stage that moves the actors, and optionally the projectiles. Nothing corrects a step into a wall.

    Attributes:
        weights: The Flax parameters of `network`.
        temperature: Divides the logits. 0 always takes the likeliest choice.
        least_chance: The threshold of min-p sampling, as a fraction of the likeliest choice's probability.
        binding: The kinds that it was trained on.
        perception: What each entity observes.
        width: The width of the network.
        depth: The number of hidden layers.
        projectiles: Whether it moves the projectiles too.
        slots: How many leading slots it covers, which `bind` sets.
    """

    weights: dict[str, Any]
    temperature: Float[Array, ""]
    least_chance: Float[Array, ""]
    binding: Binding = struct.field(pytree_node=False)
    perception: ObservationConfig = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    projectiles: bool = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False, default=0)

    tunable = ("temperature", "least_chance")
    writes = (
        *(f"entities.{name}" for name in ("position", "velocity", "yaw", "activity", "since", "cell", "floor")),
        "memory",
    )

    def __repr__(self) -> str:
        return f"LearnedEntities(kinds={len(self.binding.kinds)}, width={self.width}, projectiles={self.projectiles})"

    @property
    def network(self) -> MotionNetwork:
        """The Flax module that `weights` belong to."""
        return MotionNetwork(len(self.binding.kinds), self.width, self.depth)

    def bind(self, world: World) -> "LearnedEntities":
        """Fits the stage to a world, in which it must know every kind that it would move."""
        pools = (Pool.ACTORS, Pool.PROJECTILES) if self.projectiles else (Pool.ACTORS,)
        return self.replace(binding=self.binding.bind(world, _LABEL, pools), slots=self.num_slots(world))

    def num_slots(self, world: World) -> int:
        """Returns how many of the world's leading slots the stage covers."""
        return world.kinds.pool_ends[Pool.PROJECTILES if self.projectiles else Pool.OBSTACLES]

    def init(self, world: World, state: State) -> EntityMotionMemory:
        """Returns the stage's memory at the start of an episode."""
        return EntityMotionMemory(*(jnp.zeros(self.slots, jnp.int32) for _ in EntityMotionMemory._fields))

    def entity_mask(self, world: World, entities: EntityFeatures) -> Bool[Array, "*ticks slots"]:
        """Marks the entities that the network runs on: projectiles, and actors that are awake or near a player."""
        pools = np.broadcast_to(slot_pools(world, self.slots), entities.pose.shape)
        is_awake = (entities.pose > IDLE_POSE) | (player_distance(world, entities.position) < WAKING_RANGE)
        return entities.alive & (((pools == Pool.ACTORS) & is_awake) | (pools == Pool.PROJECTILES))

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str = "entities"
    ) -> State:
        memory = read_memory(state, stage_name, _LABEL)
        old = state.entities.head(self.slots)
        features = EntityFeatures.from_state(world, state, self.slots)
        acts = self.entity_mask(world, features)

        # An entity that is new, or has not stepped for a long time, heads the way that it faces.
        is_tracked = memory.id == old.id
        stepped_recently = is_tracked & (memory.rested < MAX_REST_TICKS)
        heading = jnp.where(stepped_recently, memory.heading, nearest_direction(features.yaw))
        rest_ticks = jnp.where(is_tracked, memory.rested, MAX_REST_TICKS)
        actions, player_bearing = self._sample_actions(world, state, features, acts, heading, rest_ticks, key)

        # Apply each entity's step, turn and pose.
        steps = acts & (actions.step >= FIRST_DIRECTION)
        coasts = acts & (actions.step == COAST)
        direction = (heading + actions.step - FIRST_DIRECTION) % NUM_DIRECTIONS
        cos, sin = take(DIRECTION_VECTORS, direction).T
        displacement = rotate_xy(actions.stride, cos, sin) * steps[:, None] + old.velocity * coasts[:, None]
        compass_yaw = wrap_angle((heading + actions.turn - FIRST_DIRECTION) * DIRECTION_ANGLE)
        yaw = jnp.where(actions.turn == FACE_PLAYER, player_bearing, compass_yaw)
        changes_pose = acts & (actions.pose != features.pose)
        entities = state.entities.with_head(
            position=old.position + displacement,
            velocity=jnp.where((acts & ~coasts)[:, None], 0, old.velocity),
            yaw=jnp.where(acts & (actions.turn != KEEP_YAW), yaw, old.yaw),
            activity=jnp.where(changes_pose, take(np.array(POSES, np.int32), actions.pose), old.activity),
            since=jnp.where(changes_pose, state.tick, old.since),
        )

        # Find the floor at each new position, and put the entities that land on it.
        moved = jnp.pad(steps | coasts, (0, len(entities.id) - self.slots))
        entities = update_footing(world, state.replace(entities=entities), moved).entities
        new = entities.head(self.slots)
        z = jnp.where(steps & (actions.lands > 0), new.floor, new.position[:, 2])
        entities = entities.with_head(position=new.position.at[:, 2].set(z))

        memory = EntityMotionMemory(
            id=new.id,
            heading=jnp.where(steps, direction, heading),
            rested=jnp.where(steps, 0, jnp.minimum(rest_ticks + 1, MAX_REST_TICKS)),
        )
        return state.replace(entities=entities, memory=state.memory | {stage_name: memory})

    def _sample_actions(
        self,
        world: World,
        state: State,
        features: EntityFeatures,
        acts: Bool[Array, " slots"],
        heading: Int[Array, " slots"],
        rest_ticks: Int[Array, " slots"],
        key: PRNGKeyArray,
    ) -> tuple[EntityAction, Float[Array, " slots"]]:
        """Returns the action of each entity that `acts`, and the bearing of its nearest player."""
        sampler = RandomSampler(HashRng.from_key(key), self.temperature, self.least_chance)

        def sample(slot: Int[Array, ""]) -> tuple[Any, Float[Array, ""]]:
            direction = take(heading, slot)
            observation = observe_entity(self.perception, self.binding, world, state.terrain, features, slot, direction)
            inputs = (observation, take(rest_ticks, slot), sampler.fork(slot))
            return self.network.apply({"params": self.weights}, *inputs), observation.player_bearing

        zeros = jnp.zeros(self.slots, jnp.int32)
        no_action = EntityAction(zeros, zeros, zeros, zeros, jnp.zeros((self.slots, 3), jnp.float32))
        return search_where(acts, sample, (no_action, jnp.zeros_like(features.yaw)))

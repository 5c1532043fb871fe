"""A learned stage for how everything but the players moves, turns and behaves."""

from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.step import refresh
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.attention import Given, Lookup, SlotAttention
from jaxworld.learned.entities.features import (
    COMPASS,
    DIRECTIONS,
    POINT,
    POSES,
    WAKING_RANGE,
    Crowd,
    Percept,
    Perception,
    compass_point,
    perceive,
    player_distance,
    pool_of_slots,
    rotated,
)
from jaxworld.learned.entities.sampling import Drawer, Sampler
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where

T = TypeVar("T")

# The first choices of a step and of a turn. The rest are the compass points, counted from its heading.
STAYS, COASTS = KEEPS, FACES = 0, 1
PLAIN = 2
LONGEST_REST = 31  # ticks that are told apart
STRIDE = 8.0  # units, in which the network gives a step


class Gait(NamedTuple):
    """What the stage remembers of each slot."""

    id: Int[Array, "*slots"]  # of the entity that it is about
    heading: Int[Array, "*slots"]  # the compass point of its last step
    rested: Int[Array, "*slots"]  # ticks since then


class Deed(NamedTuple):
    """What an entity does in a tick."""

    pose: Int[Array, "*n"]
    step: Int[Array, "*n"]
    turn: Int[Array, "*n"]
    lands: Int[Array, "*n"]  # 1 if a step ends on the floor
    stride: Float[Array, "*n 3"]  # along the step's compass point, to its left, and up


class MotionNetwork(nn.Module):
    """Exact choices, such as to coast or to face a player, stay exact over any number of ticks."""

    kinds: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, percept: Percept, rested: Int[Array, ""], drawer: Drawer) -> Deed:
        rest = Lookup(LONGEST_REST + 1, self.width, name="rested")(rested)
        hidden = SlotAttention(self.kinds, self.width, self.depth, name="trunk")(percept, rest)
        pose = drawer.choose("pose", nn.Dense(len(POSES), name="pose")(hidden))
        hidden = Given(len(POSES), name="given_pose")(hidden, pose)
        step = drawer.choose("step", nn.Dense(PLAIN + COMPASS, name="step")(hidden))
        hidden = Given(PLAIN + COMPASS, name="given_step")(hidden, step)
        turn = drawer.choose("turn", nn.Dense(PLAIN + COMPASS, name="turn")(hidden))
        lands = drawer.choose("lands", nn.Dense(2, name="lands")(hidden), step >= PLAIN)
        usual = Lookup(self.kinds + 1, 3, name="usual_stride")(percept.kind) + jnp.array([1.0, 0.0, 0.0])
        stride = usual + nn.Dense(3, kernel_init=nn.initializers.zeros, name="stride")(hidden) / STRIDE
        return Deed(pose, step, turn, lands, STRIDE * stride)


class LearnedEntities(struct.PyTreeNode):
    """Moves the actors, and perhaps the projectiles. Nothing corrects a step that it takes into a wall."""

    weights: dict[str, Any]
    temperature: Float[Array, ""]
    least_chance: Float[Array, ""]
    binding: Binding = struct.field(pytree_node=False)
    perception: Perception = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    projectiles: bool = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False, default=0)  # set by `bind`

    tunable = ("temperature", "least_chance")
    writes = (
        *(f"entities.{name}" for name in ("position", "velocity", "yaw", "activity", "since", "cell", "floor")),
        "memory",
    )

    def __repr__(self) -> str:
        return f"LearnedEntities(kinds={len(self.binding.kinds)}, width={self.width}, projectiles={self.projectiles})"

    @property
    def network(self) -> MotionNetwork:
        return MotionNetwork(len(self.binding.kinds), self.width, self.depth)

    def bind(self, world: World) -> "LearnedEntities":
        pools = (Pool.ACTORS, Pool.PROJECTILES) if self.projectiles else (Pool.ACTORS,)
        return self.replace(binding=self.binding.to(world, "the entities stage", pools), slots=self.slots_in(world))

    def slots_in(self, world: World) -> int:
        return world.kinds.pool_ends[Pool.PROJECTILES if self.projectiles else Pool.OBSTACLES]

    def init(self, world: World, state: State) -> Gait:
        return Gait(*(jnp.zeros(self.slots, jnp.int32) for _ in Gait._fields))

    def subjects(self, world: World, crowd: Crowd) -> Bool[Array, "*rows slots"]:
        """Those that it may move."""
        pools = np.broadcast_to(pool_of_slots(world, self.slots), crowd.pose.shape)
        stirs = (crowd.pose > 0) | (player_distance(world, crowd.position) < WAKING_RANGE)
        return crowd.alive & (((pools == Pool.ACTORS) & stirs) | (pools == Pool.PROJECTILES))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own, crowd = state.entities.head(self.slots), Crowd.of(world, state, self.slots)
        name, gait = memory_of(state, Gait)
        known = gait.id == own.id
        heading = jnp.where(known & (gait.rested < LONGEST_REST), gait.heading, compass_point(crowd.yaw))
        rested, acts = jnp.where(known, gait.rested, LONGEST_REST), self.subjects(world, crowd)
        deed, bearing = self._decide(world, state, crowd, acts, heading, rested, HashRng.of(key))

        steps, coasts = acts & (deed.step >= PLAIN), acts & (deed.step == COASTS)
        point = (heading + deed.step - PLAIN) % COMPASS
        move = rotated(deed.stride, *take(DIRECTIONS, point).T) * steps[:, None] + own.velocity * coasts[:, None]
        yaw = jnp.where(deed.turn == FACES, bearing, wrap_angle((heading + deed.turn - PLAIN) * POINT))
        changes = acts & (deed.pose != crowd.pose)
        entities = state.entities.with_head(
            position=own.position + move,
            velocity=jnp.where((acts & ~coasts)[:, None], 0, own.velocity),
            yaw=jnp.where(acts & (deed.turn != KEEPS), yaw, own.yaw),
            activity=jnp.where(changes, take(np.array(POSES, np.int32), deed.pose), own.activity),
            since=jnp.where(changes, state.tick, own.since),
        )
        moved = jnp.pad(steps | coasts, (0, len(entities.id) - self.slots))
        entities = refresh(world, state.replace(entities=entities), moved).entities
        own = entities.head(self.slots)
        z = jnp.where(steps & (deed.lands > 0), own.floor, own.position[:, 2])
        gait = Gait(
            own.id, jnp.where(steps, point, heading), jnp.where(steps, 0, jnp.minimum(rested + 1, LONGEST_REST))
        )
        return state.replace(
            entities=entities.with_head(position=own.position.at[:, 2].set(z)), memory=state.memory | {name: gait}
        )

    def _decide(
        self, world: World, state: State, crowd: Crowd, acts: Array, heading: Array, rested: Array, dice: HashRng
    ) -> tuple[Deed, Float[Array, " slots"]]:
        """With the bearing of each one's nearest player."""

        def decide(slot: Int[Array, ""]) -> tuple[Any, Array]:
            percept = perceive(self.perception, self.binding, world, state.terrain, crowd, slot, take(heading, slot))
            sampler = Sampler(dice.fork(slot), self.temperature, self.least_chance)
            return self.network.apply({"params": self.weights}, percept, take(rested, slot), sampler), percept.bearing

        zeros = jnp.zeros(self.slots, jnp.int32)
        nothing = Deed(zeros, zeros, zeros, zeros, jnp.zeros((self.slots, 3), jnp.float32)), jnp.zeros_like(crowd.yaw)
        return search_where(acts, decide, nothing)


def memory_of(state: State, sort: type[T]) -> tuple[str, T]:
    """A stage's name and memory. It is found by its type, since the stage may be added under any name."""
    found = [(name, memory) for name, memory in state.memory.items() if isinstance(memory, sort)]
    if len(found) != 1:
        raise JaxworldValueError(
            f"a world takes only one learned stage of a sort. Drop one of: {listing(dict(found))}."
        )
    return found[0]

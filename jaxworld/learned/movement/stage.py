"""A learned stage that moves the players."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import by_name
from jaxworld.core.kinds import Activity
from jaxworld.core.protocols import Body
from jaxworld.core.state import EYE_ATTRIBUTES, Entities, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.learned.binding import Binding
from jaxworld.learned.movement.features import Ground, RayScan, Slot, collision_body, find_ground, scan_rays
from jaxworld.learned.movement.networks import (
    ON_FLOOR,
    ContactNetwork,
    FallNetwork,
    HorizontalPrediction,
    LandingMemory,
    VerticalInputs,
    VerticalPrediction,
)
from jaxworld.learned.movement.planes import HitPoints
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip_to_unit
from jaxworld.ops.trees import DERIVED, OPTIONAL
from jaxworld.stages.player.control import FROZEN_UNTIL, can_move
from jaxworld.stages.player.movement import CROUCH, Movement, ViewBob, update_crouch

_REQUIREMENTS = Binding(attributes=(FROZEN_UNTIL.name, CROUCH.name, *EYE_ATTRIBUTES))
_DOOM_BOB = 0.25  # the default of a world file's `movement.bob`
_GROUND_TOLERANCE = 0.01  # units above the floor within which a body stands on it


class HorizontalInputs(NamedTuple):
    """What the horizontal move of a player is predicted from."""

    # A vector in the world's frame for each source of thrust: forward and strafe, when walking and when running, on the
    # ground and in the air. Those that do not apply are zero.
    keys: Float[Array, "*n keys 2"]
    velocity: Float[Array, "*n 2"]  # units a tick, in the world's frame
    radius: Float[Array, "*n"]  # units
    scan: RayScan

    @classmethod
    def from_state(cls, world: World, state: State, action: Action, slot: Slot) -> "HorizontalInputs":
        """Computes the inputs for the player in `slot`. `action` is that player's alone."""
        player = jax.tree.map(lambda field: field[slot], state.entities.head(world.seats))
        cos = jnp.cos(player.yaw)
        sin = jnp.sin(player.yaw)
        upright = 1 - CROUCH.read(player)
        forward = upright * clip_to_unit(action.forward) * jnp.stack([cos, sin])
        strafe = upright * clip_to_unit(action.strafe) * jnp.stack([sin, -cos])
        grounded = _is_grounded(state, slot)
        sprints = action.sprint > 0.5
        is_free = can_move(player, state.tick)
        keys = []
        for footing in (grounded, ~grounded):
            for pace in (~sprints, sprints):
                applies = is_free & footing & pace
                keys += [forward * applies, strafe * applies]
        radius = collision_body(world, state, slot).radius
        return cls(jnp.stack(keys), player.velocity[:2], radius, scan_rays(world, state, slot))


def vertical_inputs(
    world: World, state: State, action: Action, slot: Slot, ground: Ground, memory: LandingMemory
) -> VerticalInputs:
    """Computes what a player's vertical move is predicted from. `ground` is where its horizontal move ends."""
    z = state.entities.position[slot, 2]
    players = state.entities.head(world.seats)
    may_jump = can_move(players, state.tick) & (CROUCH.read(players) == 0)
    return VerticalInputs(
        floor=ground.floor - z,
        headroom=ground.ceiling - collision_body(world, state, slot).height - z,
        rise=state.entities.velocity[slot, 2],
        grounded=_is_grounded(state, slot),
        jump=(action.jump > 0.5) & may_jump[slot],
        footwork=memory,
    )


def has_ground_friction(inputs: VerticalInputs) -> Bool[Array, "*n"]:
    """Returns whether the body touches the floor where its horizontal move ends."""
    return inputs.floor >= -_GROUND_TOLERANCE


class LearnedMovement(struct.PyTreeNode):
    """A stage that moves each player in turn with a model of one player.

    The other players are obstacles, like any solid entity. Nothing checks or corrects where the networks put a body.
    Crouching and the view's bobbing follow the rules, since a recording shows neither a body's height nor its eye's.

    Attributes:
        thrust: The acceleration from each of the thrust inputs, in units a tick squared.
        retention: The fraction of the horizontal velocity that is left after a tick: in the air, and on the ground.
        weights: The Flax parameters of `ContactNetwork` under "contacts", and those of `FallNetwork` under "falls".
        width: The width of `ContactNetwork`. `FallNetwork` is half as wide.
        depth: The number of residual blocks in `ContactNetwork`.
        slots: The number of players and bots, which `bind` sets.
        never_jumped: Whether its recordings had no jump, so that it cannot know what that key does.
        bob: How much the view bobs, which `bind` takes from the rule that it replaces. None means as in Doom.
    """

    thrust: Float[Array, " keys"]
    retention: Float[Array, "2"]
    weights: dict[str, Any]
    width: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)
    slots: int = struct.field(pytree_node=False, default=1)
    never_jumped: bool = struct.field(pytree_node=False, default=False, metadata=OPTIONAL)
    bob: Float[Array, ""] | None = struct.field(default=None, metadata=OPTIONAL | DERIVED)

    replaces = "movement"
    writes = (
        *(f"entities.{field}" for field in ("position", "velocity", "cell", "floor")),
        *(f"entities.attributes.{name}" for name in (*EYE_ATTRIBUTES, CROUCH.name)),
        "memory",
    )

    def bind(self, world: World) -> "LearnedMovement":
        """Fits the stage to a world's number of players."""
        _REQUIREMENTS.bind(world, "the learned movement")
        if self.never_jumped and "jump" in world.buttons:
            warn(f"{world.name} has a jump button, and this movement model's recordings had no jump. It will not jump.")
        rule = world.stage_table.get("movement")
        return self.replace(slots=world.seats, bob=rule.head.bob if isinstance(rule, Movement) else self.bob)

    def init(self, world: World, state: State) -> LandingMemory:
        """Returns the stage's memory at the start of an episode."""
        return LandingMemory.at_rest((self.slots,))

    def free_move(self, inputs: HorizontalInputs) -> Float[Array, "n 2"]:
        """Returns the free move: how far each body would go if nothing were in its way."""
        return inputs.velocity + jnp.sum(inputs.keys * self.thrust[None, :, None], axis=1)

    def predict_horizontal(self, inputs: HorizontalInputs, points: HitPoints) -> HorizontalPrediction:
        """Runs `ContactNetwork` on a batch. `points` are those of `inputs.scan`, which training may have perturbed."""
        network = ContactNetwork(self.width, self.depth)
        is_thrusting = jnp.any(inputs.keys != 0, axis=(1, 2))
        params = {"params": self.weights["contacts"]}
        return cast(Any, network.apply(params, points, self.free_move(inputs), inputs.radius, is_thrusting))

    def predict_vertical(self, inputs: VerticalInputs) -> VerticalPrediction:
        """Runs `FallNetwork` on a batch."""
        return cast(Any, FallNetwork(self.width // 2).apply({"params": self.weights["falls"]}, inputs))

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str = "movement"
    ) -> State:
        if self.slots != world.seats or stage_name not in state.memory:
            raise JaxworldValueError("the learned movement runs as a stage of a world. Add it with world.with_stage.")

        def move(
            entities: Entities, player: tuple[Int[Array, ""], Action, LandingMemory]
        ) -> tuple[Entities, LandingMemory]:
            return self._move_player(world, state.replace(entities=entities), *player)

        # The players move one after another, so that each sees where the others have gone.
        players = (jnp.arange(self.slots), action, state.memory[stage_name])
        entities, memory = jax.lax.scan(move, state.entities, players)
        return state.replace(entities=entities, memory=state.memory | {stage_name: memory})

    def _move_player(
        self, world: World, state: State, slot: Int[Array, ""], action: Action, memory: LandingMemory
    ) -> tuple[Entities, LandingMemory]:
        player = jax.tree.map(lambda field: field[slot], state.entities.head(world.seats))
        position = player.position
        state = _crouch(world, state, slot, player, action)
        if self.never_jumped:
            action = action.replace(jump=jnp.zeros_like(action.jump))

        inputs = _add_batch_axis(HorizontalInputs.from_state(world, state, action, slot))
        horizontal = self.predict_horizontal(inputs, HitPoints.from_scan(inputs.scan, inputs.radius))
        xy = position[:2] + horizontal.move.mode[0]

        ground = find_ground(world, state, slot, xy)
        heights = vertical_inputs(world, state, action, slot, ground, memory)
        vertical = self.predict_vertical(_add_batch_axis(heights))
        mode = jnp.argmax(vertical.logits[0])
        z = jnp.where(mode == ON_FLOOR, ground.floor, position[2] + vertical.change[0, mode])

        retention = self.retention[has_ground_friction(heights).astype(int)]
        renderer: Any = world.renderer
        head = ViewBob(jnp.float32(_DOOM_BOB) if self.bob is None else self.bob, renderer.eye_height)
        landing_speed = jnp.where(mode == ON_FLOOR, jnp.maximum(-heights.rise, 0), 0)
        level_tick = state.tick + world.spawner.head_start
        crouch = CROUCH.read(state.entities)[slot]
        eye = head.update_eye(player, level_tick, self.free_move(inputs)[0], z, ground.floor, landing_speed, crouch)
        entities = state.entities.with_slot(
            slot,
            position=jnp.append(xy, z),
            velocity=jnp.append(horizontal.velocity.mode[0] * retention, vertical.rise[0, mode]),
            cell=ground.cell,
            floor=ground.floor,
            **by_name(eye),
        )
        return entities, memory.update(heights.grounded, heights.rise)


def _crouch(world: World, state: State, slot: Slot, player: Entities, action: Action) -> State:
    """Lowers or raises the body of the player in `slot`."""
    standing = Body(take(world.kinds.radius, player.kind), take(world.kinds.height, player.kind))
    crouches = (player.activity < Activity.DEATH) & (action.crouch > 0.5) & (action.jump <= 0.5)
    crouch = update_crouch(world.terrain.nearby(state.terrain, player.position), standing, player, crouches)
    return state.replace(entities=state.entities.with_slot(slot, **{CROUCH.name: crouch}))


def _is_grounded(state: State, slot: Slot) -> Bool[Array, ""]:
    return state.entities.position[slot, 2] <= state.entities.floor[slot] + _GROUND_TOLERANCE


def _add_batch_axis(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], tree)

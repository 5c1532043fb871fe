"""The stage in which players walk, jump, crouch and fall, and their view bobs."""

import functools
import operator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import MAX_MOVE, WALK_FORWARD, WALK_SIDEWAYS, Action
from jaxworld.core.attributes import EYE_OFFSET, EYE_RISE, EYE_SINK, HEIGHT, VIEW_HEIGHT, Attribute, by_name, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_PLAYERS, Body, Footing, Nearby
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.numerics import clip, clip_to_unit
from jaxworld.ops.surrogates import straight_through, with_gradient_of
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import GRAVITY, JUMP_SPEED, SPEED
from jaxworld.stages.collision import Boxes, body_height
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.control import FROZEN_UNTIL, can_move
from jaxworld.stages.player.sliding import slide_move

CROUCH = Attribute("crouch", Pool.PLAYERS, "fraction of the standing height that is lost")
# Its whole part is the ticks until the player can jump, or -1 until it next stands on the ground. A jump out of a
# crouch adds _STANDS_UP, and the player then stands up until one tick after it next presses crouch.
JUMP_COOLDOWN = Attribute("jump_wait", Pool.PLAYERS, "ticks")
_STANDS_UP = 0.5

_CROUCH_RATE = 5461 / 65536  # of the standing height, per tick
_MAX_CROUCH = 0.5  # of the standing height
_HARD_LANDING_SPEED = 8.0  # units per tick

_BOB_PERIOD = 20  # ticks
_MAX_BOB = 16.0  # units
_EYE_RECOVERY_TICKS = 8.0
_EYE_RECOVERY_ACCELERATION = 0.25  # units per tick squared

# Doom's fixed-point arithmetic
_SINE_TABLE_SIZE = 8192  # entries per turn
_FIXED_POINT_ONE = 65536  # speeds are rounded down to a multiple of 1 / this
_SINE_TABLE_SLACK = 1 / 16  # of an entry, so that rounding cannot tip an angle that lies on one into the entry before


class ViewBob(struct.PyTreeNode):
    """How the eye lags behind the feet: it bobs, rises smoothly after a step, and dips on a hard landing."""

    bob: Float[Array, ""]  # units of amplitude per unit of squared speed
    height: Float[Array, ""]  # units; the eye's height when standing

    def update_eye(
        self,
        player: Entities,
        tick: Int[Array, ""],
        velocity: Float[Array, "2"],
        z: Float[Array, ""],
        floor: Float[Array, ""],
        landing_speed: Float[Array, ""],
        crouch: Float[Array, ""],
    ) -> dict[Attribute, Array]:
        """Returns the new eye attributes of one player, who is given as it was before the move.

        Doom sets the eye before the body moves, so the eye is one tick behind.
        """
        old_z = player.position[2]
        max_sink = self.height / 2
        rise = EYE_RISE.read(player)
        sink = jnp.clip(EYE_SINK.read(player) - rise, 0, max_sink)
        rise = jnp.where(sink == max_sink, jnp.maximum(rise, 0), rise)
        rise = jnp.where(sink == 0, 0, rise + _EYE_RECOVERY_ACCELERATION)
        _, sine = cos_sin(tick % _BOB_PERIOD * (2 * jnp.pi / _BOB_PERIOD))
        bob = bob_amplitude(self.bob, velocity) / 2 * sine
        offset = old_z - z - sink - crouch * self.height + bob

        step_up = jnp.maximum(floor - old_z, 0)
        rise = jnp.where(step_up > 0, (sink + step_up) / _EYE_RECOVERY_TICKS, rise)
        rise = jnp.where(landing_speed > _HARD_LANDING_SPEED, -landing_speed / _EYE_RECOVERY_TICKS, rise)
        return {EYE_OFFSET: offset, EYE_SINK: sink + step_up, EYE_RISE: rise}


def bob_amplitude(bob: Float[Array, ""], velocity: Float[Array, "2 *n"]) -> Float[Array, "*n"]:
    """Returns how far the view and the held weapon bob at a horizontal velocity."""
    return jnp.minimum(bob * jnp.sum(velocity**2, axis=0), _MAX_BOB)


# Each tick, a player goes through these steps in Doom's order:
#
#   1. Crouch, or stand up if there is room.
#   2. Thrust: the keys add to the velocity, and a jump may start.
#   3. Move horizontally, sliding along walls and bodies.
#   4. Move vertically, and apply gravity.
#   5. Apply friction, if it is on the ground.
#   6. Update the eye.


class Movement(struct.PyTreeNode):
    """Moves the players as Doom does. Lengths are in world units, and time is in ticks."""

    thrust: Float[Array, ""]  # the forward acceleration when walking
    strafe_thrust: Float[Array, ""]
    sprint: Float[Array, "2"]  # what running multiplies each of those two by
    air_control: Float[Array, ""]  # the fraction of the thrust that remains in the air
    friction: Float[Array, ""]  # the fraction of the velocity that remains after a tick on the ground
    stop_speed: Float[Array, ""]  # below this speed, a player who holds no key stops
    gravity: Float[Array, ""]
    jump_speed: Float[Array, ""]
    jump_delay: Float[Array, ""]  # from a landing to the next jump
    step_height: Float[Array, ""]
    head: ViewBob
    sneaks: bool = struct.field(pytree_node=False)  # a crouching player does not walk off a ledge
    slots: int = struct.field(pytree_node=False)  # the players

    adds = (CROUCH, JUMP_COOLDOWN, EYE_OFFSET, EYE_SINK, EYE_RISE)
    reads = paths(FROZEN_UNTIL, SPEED, JUMP_SPEED, GRAVITY, HEIGHT, VIEW_HEIGHT)
    writes = paths("entities.position", "entities.velocity", "entities.cell", "entities.floor", *adds)

    @classmethod
    def build(cls, context: BuildContext) -> Self:
        """Builds the stage, which every world has."""
        movement = context.spec.movement
        return from_numpy(cls)(
            thrust=np.float64(movement.thrust),
            strafe_thrust=np.float64(movement.strafe_thrust),
            sprint=np.array(movement.sprint, float),
            air_control=np.float64(movement.air_control),
            friction=np.float64(movement.friction),
            stop_speed=np.float64(movement.stop_speed),
            gravity=np.float64(movement.gravity),
            jump_speed=np.float64(movement.jump_speed),
            jump_delay=np.float64(movement.jump_delay),
            step_height=np.float64(movement.step_height),
            head=from_numpy(ViewBob)(np.float64(movement.bob), np.float64(movement.eye_height)),
            sneaks=movement.sneaks,
            slots=context.pool_end(Pool.PLAYERS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        entities = state.entities
        # One after another, so that two players never step into the same place.
        for slot in range(self.slots):
            others = Boxes.solid(world.kinds, entities).without(jnp.int32(slot))
            player, player_action = jax.tree.map(operator.itemgetter(slot), (entities, action))
            moved = self._with_properties(player)._move(world, state, others, player, player_action)
            entities = entities.with_slot(slot, **moved)
        return state.replace(entities=entities)

    def _with_properties(self, player: Entities) -> Self:
        """Returns the stage with the settings that one player's properties change."""
        stage = self
        if SPEED.is_in(player):
            speed = SPEED.read(player)
            stage = stage.replace(thrust=self.thrust * speed, strafe_thrust=self.strafe_thrust * speed)
            # The view bobs as it would at the usual speed.
            stage = stage.replace(head=self.head.replace(bob=self.head.bob / jnp.maximum(speed**2, 1e-6)))
        if JUMP_SPEED.is_in(player):
            stage = stage.replace(jump_speed=JUMP_SPEED.read(player))
        if GRAVITY.is_in(player):
            stage = stage.replace(gravity=self.gravity * GRAVITY.read(player))
        if VIEW_HEIGHT.is_in(player):
            stage = stage.replace(head=stage.head.replace(height=VIEW_HEIGHT.read(player)))
        return stage

    def _move(self, world: World, state: State, others: Boxes, player: Entities, action: Action) -> dict[str, Array]:
        """Returns the new fields and attributes of one player."""
        walls = world.terrain.nearby(state.terrain, player.position)
        has_control = can_move(player, state.tick)
        radius = take(world.kinds.radius, player.kind)
        standing = Body(radius, body_height(world.kinds, player), self.step_height, STOPS_PLAYERS)

        presses_crouch = (player.activity < Activity.DEATH) & (action.crouch > 0.5) & (action.jump <= 0.5)
        stands_up = JUMP_COOLDOWN.read(player) > jnp.floor(JUMP_COOLDOWN.read(player))
        crouches = presses_crouch & ~stands_up
        crouch = update_crouch(walls, standing, player, crouches)
        body = standing._replace(height=standing.height * (1 - crouch))

        thrust = self._thrust(player.yaw, action) * has_control * (1 - crouch)
        velocity = player.velocity[:2] + thrust * jnp.where(player.grounded, 1, self.air_control)
        presses_jump = has_control & (action.jump > 0.5)
        jumps, cooldown = self._try_jump(player, presses_jump & (crouch == 0))
        stands_up = (stands_up & ~presses_crouch) | (presses_jump & (crouch > 0))

        xy, slid_velocity, footing = self._move_horizontally(world, walls, others, body, player, velocity, crouches)
        floor = jnp.maximum(footing.floor, others.support_height(jnp.append(xy, player.position[2]), body))
        z, velocity_z, landing_speed = self._move_vertically(player, jumps, floor, footing.ceiling - body.height)

        holds_key = has_control & self._is_pushed(action)
        slowed = self._apply_friction(slid_velocity, holds_key)
        velocity_xy = jnp.where(player.position[2] <= floor, slowed, slid_velocity)

        level_tick = state.tick + world.spawner.head_start
        attributes = self.head.update_eye(player, level_tick, velocity, z, floor, landing_speed, crouch)
        attributes[CROUCH] = crouch
        cooldown = jnp.where(jumps | (landing_speed > _HARD_LANDING_SPEED), -1.0, cooldown)
        attributes[JUMP_COOLDOWN] = cooldown + _STANDS_UP * stands_up
        return {
            "position": jnp.append(xy, z),
            "velocity": jnp.append(velocity_xy, velocity_z),
            "cell": footing.cell,
            "floor": floor,
            **by_name(attributes),
        }

    def _thrust(self, yaw: Float[Array, ""], action: Action) -> Float[Array, "2"]:
        """Returns the acceleration along x and y that the keys ask for."""
        gain = jnp.where(action.sprint > 0.5, self.sprint, 1)
        forward = _thrust_along(action.forward, action.forward_delta, self.thrust, gain[0], WALK_FORWARD)
        strafe = _thrust_along(action.strafe, action.strafe_delta, self.strafe_thrust, gain[1], WALK_SIDEWAYS)
        cos, sin, minus_cos = _table_sine(yaw, np.array([1, 0, -1], np.int32))
        return _round_down(forward * jnp.stack([cos, sin])) + _round_down(strafe * jnp.stack([sin, minus_cos]))

    def _is_pushed(self, action: Action) -> Bool[Array, ""]:
        """Returns whether the keys and the deltas ask for any move."""
        if action.forward_delta is None and action.strafe_delta is None:
            return (action.forward != 0) | (action.strafe != 0)
        return jnp.any(self._thrust(jnp.zeros(()), action) != 0)

    def _try_jump(self, player: Entities, presses_jump: Bool[Array, ""]) -> tuple[Bool[Array, ""], Float[Array, ""]]:
        """Returns whether the player jumps, and its cooldown after this tick's countdown."""
        cooldown = jnp.floor(JUMP_COOLDOWN.read(player))
        cooldown = jnp.where(player.grounded & (cooldown < 0), self.jump_delay, cooldown)
        cooldown = jnp.where(cooldown > 0, cooldown - 1, cooldown)
        return presses_jump & player.grounded & (cooldown == 0), cooldown

    def _move_horizontally(
        self,
        world: World,
        walls: Nearby,
        others: Boxes,
        body: Body,
        player: Entities,
        velocity: Float[Array, "2"],
        crouches: Bool[Array, ""],
    ) -> tuple[Float[Array, "2"], Float[Array, "2"], Footing]:
        """Returns the new x and y, the velocity after any collision, and the footing there."""
        xy, velocity = slide_move(world.softness is None, walls, others, body, player.position, velocity)
        footing = walls.footing(jnp.append(xy, player.position[2]), body)
        # Outside the level there are no walls to stop a body, so it is held still.
        moves = footing.clear
        if self.sneaks:
            is_ledge = footing.floor < player.position[2] - self.step_height
            stands_on_terrain = player.grounded & (others.support_height(player.position, body) < player.floor)
            moves &= ~(crouches & stands_on_terrain & is_ledge)
            velocity *= moves
        unmoved = (player.position[:2], footing._replace(cell=player.cell, floor=player.floor))
        xy, footing = tree_where(moves, (xy, footing), unmoved)
        return xy, velocity, footing

    def _move_vertically(
        self, player: Entities, jumps: Bool[Array, ""], floor: Float[Array, ""], max_z: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
        """Returns the new height, the new vertical velocity, and the speed of a landing or 0."""
        velocity = player.velocity[2] + jumps * self.jump_speed
        z = player.position[2] + velocity
        leaves_ledge = (velocity == 0) & (z == player.floor) & (floor < player.floor)
        velocity = jnp.where(z > floor, velocity - self.gravity * jnp.where(leaves_ledge, 2, 1), velocity)

        hits_floor = z <= floor
        landing_speed = jnp.where(hits_floor, jnp.maximum(-velocity, 0), 0)
        in_air_velocity = jnp.where(z > max_z, jnp.minimum(velocity, 0), velocity)
        velocity = jnp.where(hits_floor, jnp.maximum(velocity, 0), in_air_velocity)
        # At rest the height is the floor's, and `maximum` would give the floor only half of the gradient.
        return clip(clip(z, -jnp.inf, max_z), floor, jnp.inf), velocity, landing_speed

    def _apply_friction(self, velocity: Float[Array, "2"], holds_key: Bool[Array, ""]) -> Float[Array, "2"]:
        stops = ~holds_key & jnp.all(jnp.abs(velocity) < self.stop_speed)
        slowed = velocity * self.friction
        # Optimisers start at zero action, where the stop would otherwise hide the gradient.
        return straight_through(jnp.where(stops, 0.0, _round_down(slowed)), slowed)


def _thrust_along(keys: Array, delta: Array | None, thrust: Array, gain: Array, walk: int) -> Float[Array, ""]:
    """Returns the acceleration along one axis. A `delta` of `walk` adds as much as a key does without running."""
    if delta is None:
        return clip_to_unit(keys) * thrust * gain
    return clip(clip_to_unit(keys) * (gain * walk) + delta, -MAX_MOVE, MAX_MOVE) * (thrust / walk)


def update_crouch(walls: Nearby, standing: Body, player: Entities, crouches: Bool[Array, ""]) -> Float[Array, ""]:
    """Returns the player's new CROUCH."""
    old = CROUCH.read(player)
    new = jnp.clip(old + jnp.where(crouches, _CROUCH_RATE, -_CROUCH_RATE), 0, _MAX_CROUCH)

    def stand_up_if_room(new: Float[Array, ""]) -> Float[Array, ""]:
        headroom = walls.footing(player.position, standing).ceiling - player.position[2]
        return jnp.where(standing.height * (1 - new) <= headroom, new, jnp.maximum(old, new))

    return if_any_in_batch(new < old, stand_up_if_room, new)


def _table_sine(angle: Float[Array, ""], quarter_turns: Int[np.ndarray, " n"]) -> Float[Array, " n"]:
    """Returns the sines of `angle` plus some quarter turns, from Doom's table but with the exact sine's gradient."""

    def exact_sine(angle: Float[Array, ""]) -> Float[Array, " n"]:
        return jnp.sin(angle + quarter_turns * (jnp.pi / 2))

    if not _emulates_fixed_point(angle):
        return exact_sine(angle)
    entry = jnp.floor(angle * (_SINE_TABLE_SIZE / 2 / jnp.pi) + _SINE_TABLE_SLACK).astype(jnp.int32)
    entries = (entry + quarter_turns * (_SINE_TABLE_SIZE // 4)) & (_SINE_TABLE_SIZE - 1)
    return with_gradient_of(exact_sine, take(_sine_table(), entries), angle)


@functools.cache
def _sine_table() -> Float[np.ndarray, " entries"]:
    """Returns Doom's table, which is one entry ahead wherever the sine's magnitude falls."""
    entry = np.arange(_SINE_TABLE_SIZE)
    half_turn = _SINE_TABLE_SIZE // 2
    sines = np.sin((entry + (entry % half_turn > half_turn // 2)) * (np.pi / half_turn))
    return (np.trunc(sines * _FIXED_POINT_ONE) / _FIXED_POINT_ONE).astype(np.float32)


def _round_down(speed: Float[Array, " n"]) -> Float[Array, " n"]:
    """Rounds as Doom does. The bias is tiny, but enough to change how a body meets a wall a few seconds later."""
    if not _emulates_fixed_point(speed):
        return speed
    return straight_through(jnp.floor(speed * _FIXED_POINT_ONE) / _FIXED_POINT_ONE, speed)


def _emulates_fixed_point(value: Array) -> bool:
    """Float64 leaves out Doom's fixed-point rounding, whose steps would swamp finite differences."""
    return value.dtype != jnp.float64

"""How the eye lags behind the feet: it bobs, rises smoothly after a step, and dips on a hard landing.

MERGED: How players walk, jump, crouch and fall."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.protocols import STOPS_PLAYERS, Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import facing_of
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.numerics import clip, clip_to_unit
from jaxworld.ops.surrogates import straight_through, with_gradient_of
from jaxworld.stages.collision import Boxes
from jaxworld.stages.player.control import can_move
from jaxworld.stages.player.sliding import glide

_BOB_TICKS = 20
_MOST_BOB = 16.0
HARD_LANDING = 8.0  # units a tick
_RECOVERY_TICKS, _RECOVERY_GAIN = 8.0, 0.25


class Head(struct.PyTreeNode):
    bob: Float[Array, ""]  # units of sway for each unit of speed squared
    height: Float[Array, ""]  # of the eye when standing

    def follow(
        self,
        player: Entities,
        tick: Int[Array, ""],
        velocity: Float[Array, "2"],
        z: Float[Array, ""],
        floor: Float[Array, ""],
        landing: Float[Array, ""],
        crouch: Float[Array, ""],
    ) -> dict[str, Array]:
        """The player's eye attributes. The game sets the eye before the body moves, so it is a tick behind."""
        before = player.position[2]
        sink, rise = player.attributes["eye_sink"], player.attributes["eye_rise"]
        sink = jnp.clip(sink - rise, 0, self.height / 2)
        rise = jnp.where(sink == 0, 0, jnp.where(sink == self.height / 2, jnp.maximum(rise, 0), rise) + _RECOVERY_GAIN)
        sway = sway_of(self.bob, velocity) / 2 * facing_of(tick % _BOB_TICKS * (2 * jnp.pi / _BOB_TICKS))[1]
        offset = before - z - sink - crouch * self.height + sway

        climb = jnp.maximum(floor - before, 0)
        rise = jnp.where(climb > 0, (sink + climb) / _RECOVERY_TICKS, rise)
        rise = jnp.where(landing > HARD_LANDING, -landing / _RECOVERY_TICKS, rise)
        return {"eye_offset": offset, "eye_sink": sink + climb, "eye_rise": rise}


def sway_of(bob: Float[Array, ""], velocity: Float[Array, "2 *n"]) -> Float[Array, "*n"]:
    return jnp.minimum(bob * jnp.sum(velocity**2, axis=0), _MOST_BOB)


_CROUCH_RATE, _DEEPEST_CROUCH = 1 / 12, 0.5  # shares of the height
_TABLE_ANGLES = 8192  # in a turn
_FRACTIONS = 65536  # of a unit, to which the game rounds speeds down
_TABLE_SLACK = 1 / 16  # of a step, so that rounding cannot tip an angle that lies on one into the step before


class Movement(struct.PyTreeNode):
    """Each tick: thrust, move, friction, then gravity. Speeds are in units a tick."""

    thrust: Float[Array, ""]  # forwards, walking
    strafe_thrust: Float[Array, ""]
    sprint: Float[Array, "2"]  # what running multiplies each of the two by
    air_control: Float[Array, ""]  # the share of thrust left off the ground
    friction: Float[Array, ""]  # the share of velocity left after a tick on the ground
    stop_speed: Float[Array, ""]  # below it a body with no key held stops
    gravity: Float[Array, ""]
    jump_speed: Float[Array, ""]
    jump_delay: Float[Array, ""]  # ticks from a landing to the next jump
    step_height: Float[Array, ""]
    head: Head
    sneaks: bool = struct.field(pytree_node=False)  # a crouching player does not walk off a ledge
    slots: int = struct.field(pytree_node=False)  # the players

    writes = (
        *(f"entities.{field}" for field in ("position", "velocity", "cell", "floor")),
        *(f"entities.attributes.{name}" for name in ("crouch", "jump_wait", "eye_offset", "eye_sink", "eye_rise")),
    )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        entities = state.entities
        # One after another, so that two players never step into the same place.
        for slot in range(self.slots):
            boxes = Boxes.solid(world.kinds, entities).without(jnp.int32(slot))
            player, wish = jax.tree.map(operator.itemgetter(slot), (entities, action))
            entities = entities.with_slot(slot, **self._move(world, state, boxes, player, wish))
        return state.replace(entities=entities)

    def _move(self, world: World, state: State, others: Boxes, player: Entities, action: Action) -> dict[str, Array]:
        walls = world.terrain.nearby(state.terrain, player.position)
        alive, grounded = can_move(player, state.tick), player.grounded
        standing = take(world.kinds.height, player.kind)
        crouch = player.attributes["crouch"]
        body = Body(take(world.kinds.radius, player.kind), standing, self.step_height, STOPS_PLAYERS)
        ducks = alive & (action.crouch > 0.5) & (action.jump <= 0.5)
        wish = jnp.clip(crouch + jnp.where(ducks, _CROUCH_RATE, -_CROUCH_RATE), 0, _DEEPEST_CROUCH)
        wish = jnp.where(wish < _CROUCH_RATE / 2, 0, wish)

        def rise_if_room(wish: Float[Array, ""]) -> Float[Array, ""]:
            room = walls.footing(player.position, body).ceiling - player.position[2]
            return jnp.where(standing * (1 - wish) <= room, wish, jnp.maximum(crouch, wish))

        crouch = if_any_in_batch(wish < crouch, rise_if_room, wish)
        body = body._replace(height=standing * (1 - crouch))

        push = self._push(player.yaw, action) * alive * (1 - crouch)
        pushing = alive & ((action.forward != 0) | (action.strafe != 0))
        velocity = player.velocity[:2] + push * jnp.where(grounded, 1, self.air_control)
        wait = player.attributes["jump_wait"]
        wait = jnp.where(grounded & (wait < 0), self.jump_delay, wait)
        wait = jnp.where(wait > 0, wait - 1, wait)
        jumps = alive & grounded & (action.jump > 0.5) & (wait == 0) & (player.attributes["crouch"] == 0)

        xy, slid = glide(world.softness is None, walls, others, body, player.position, velocity)
        footing = walls.footing(jnp.append(xy, player.position[2]), body)
        # Outside the level there are no walls to stop a body, so it is held still.
        goes = footing.clear
        if self.sneaks:
            goes &= ~(
                ducks
                & grounded
                & (footing.floor < player.position[2] - self.step_height)
                & (others.support(player.position, body) < player.floor)
            )
            slid *= goes
        xy, footing = tree_where(
            goes, (xy, footing), (player.position[:2], footing._replace(cell=player.cell, floor=player.floor))
        )
        floor = jnp.maximum(footing.floor, others.support(jnp.append(xy, player.position[2]), body))
        z, rise, landing = self._fall(player, jumps, floor, footing.ceiling - body.height)
        stops = ~pushing & jnp.all(jnp.abs(slid) < self.stop_speed)
        # Optimisers start at zero action, where the stop would otherwise hide the gradient.
        slowed = straight_through(jnp.where(stops, 0.0, _round_down(slid * self.friction)), slid * self.friction)
        clock = state.tick + world.spawner.head_start
        return {
            "position": jnp.append(xy, z),
            "velocity": jnp.append(jnp.where(player.position[2] <= floor, slowed, slid), rise),
            "cell": footing.cell,
            "floor": floor,
            "crouch": crouch,
            "jump_wait": jnp.where(jumps | (landing > HARD_LANDING), -1.0, wait),
        } | self.head.follow(player, clock, velocity, z, floor, landing, crouch)

    def _push(self, yaw: Float[Array, ""], action: Action) -> Float[Array, "2"]:
        gain = jnp.where(action.sprint > 0.5, self.sprint, 1)
        forward, strafe = (
            clip_to_unit(action.forward) * self.thrust * gain[0],
            clip_to_unit(action.strafe) * self.strafe_thrust * gain[1],
        )
        cos, sin, minus_cos = _table_sine(yaw, np.array([1, 0, -1], np.int32))
        return _round_down(forward * jnp.stack([cos, sin])) + _round_down(strafe * jnp.stack([sin, minus_cos]))

    def _fall(
        self, player: Entities, jumps: Bool[Array, ""], floor: Float[Array, ""], highest: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
        """The new height, the new vertical speed, and the speed of a landing."""
        rise = player.velocity[2] + jumps * self.jump_speed
        z = player.position[2] + rise
        off_ledge = (rise == 0) & (z == player.floor) & (floor < player.floor)
        rise = jnp.where(z > floor, rise - self.gravity * jnp.where(off_ledge, 2, 1), rise)
        landing = jnp.where(z <= floor, jnp.maximum(-rise, 0), 0)
        rise = jnp.where(z <= floor, jnp.maximum(rise, 0), jnp.where(z > highest, jnp.minimum(rise, 0), rise))
        # At rest the height is the floor's, and `maximum` would give the floor only half of the gradient.
        return clip(clip(z, -jnp.inf, highest), floor, jnp.inf), rise, landing


def _table_sine(angle: Float[Array, ""], quarters: Int[np.ndarray, " n"]) -> Float[Array, " n"]:
    """The game's sine of `angle` plus some quarter turns: stepped, and a step ahead wherever it falls towards 0."""

    def smooth(angle: Float[Array, ""]) -> Float[Array, " n"]:
        return jnp.sin(angle + quarters * (jnp.pi / 2))

    if not _rounds(angle):
        return smooth(angle)
    step = jnp.floor(angle * (_TABLE_ANGLES / 2 / jnp.pi) + _TABLE_SLACK).astype(jnp.int32)
    return with_gradient_of(
        smooth, take(_sines(), (step + quarters * (_TABLE_ANGLES // 4)) & (_TABLE_ANGLES - 1)), angle
    )


@functools.cache
def _sines() -> Float[np.ndarray, " angles"]:
    step, half = np.arange(_TABLE_ANGLES), _TABLE_ANGLES // 2
    sines = np.sin((step + (step % half > half // 2)) * (np.pi / half))
    return (np.trunc(sines * _FRACTIONS) / _FRACTIONS).astype(np.float32)


def _round_down(speed: Float[Array, " n"]) -> Float[Array, " n"]:
    """The bias is tiny, but enough to change how a body meets a wall a few seconds later."""
    return straight_through(jnp.floor(speed * _FRACTIONS) / _FRACTIONS, speed) if _rounds(speed) else speed


def _rounds(value: Array) -> bool:
    """Float64 leaves out the game's fixed-point rounding, whose steps would swamp finite differences."""
    return value.dtype != jnp.float64

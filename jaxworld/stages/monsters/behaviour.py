"""Monsters: they wake, chase and attack at the cues in their clips."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, clip_of
from jaxworld.core.protocols import MAX_SPEED, STOPS_MONSTERS
from jaxworld.core.state import Entities, State
from jaxworld.core.step import with_floor_gradient
from jaxworld.core.world import World
from jaxworld.ops.angles import bearing_of, facing_of, wrap_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import select_first
from jaxworld.ops.numerics import clip
from jaxworld.ops.random import HashRng
from jaxworld.stages.collision import in_sight
from jaxworld.stages.combat.attacks import Attacks, inflict, slope_to
from jaxworld.stages.cues import Cue
from jaxworld.stages.monsters.steering import COMPASS, HEADINGS, Leaning, find_steps, find_turns
from jaxworld.stages.surrogates import graze

# `target` is a slot or -1, and `heading` one of the compass. `strides` are left before a new heading is chosen, `wait`
# before it may shoot, and `focus` before a blow can change its target. `provoked` and `spent`: it has just been hit,
# and it has just shot.
ATTRIBUTES = ("target", "heading", "strides", "wait", "focus", "provoked", "spent", "deaf")

_MELEE_REACH = 44.0  # past the target's radius
_FELT = 64.0  # a player this near is noticed from behind
_POINT_BLANK, _KEEPS_AWAY = 64.0, 128.0  # units, each of which costs 1/256 of a shot's chance
_BLURRED = np.pi / 4  # the most by which it misjudges the bearing of an invisible player
_STOOP = 3.0  # it changes height for a target that is nearer than this many times the difference
_LONGEST_RUN = 16  # strides
_FRICTION, _STOP_SPEED, _GRAVITY = 0.90625, 0.0625, 1.0


class _Quarry(NamedTuple):
    """Each actor's living target, or else the nearest living player."""

    slot: Int[Array, " actors"]
    alive: Bool[Array, " actors"]
    chosen: Bool[Array, " actors"]  # it is the target already
    offset: Float[Array, "actors 2"]
    distance: Float[Array, " actors"]
    close: Bool[Array, " actors"]  # within a blow's reach, walls aside
    margin: Float[Array, " actors"]  # by how much


class Temper(NamedTuple):
    """When each kind dares to shoot."""

    boldness: Float[Array, " kinds"]  # divides the distance that puts it off
    reluctance: Float[Array, " kinds"]  # the greatest chance that a distance does
    persistence: Float[Array, " kinds"]  # the chance of firing again without a look
    nearest: Float[Array, " kinds"]
    farthest: Float[Array, " kinds"]


class Behaviour(struct.PyTreeNode):
    cues: Int[Array, " rows"]  # of the kinds' clips
    volleys: Int[Array, " rows"]  # how many attacks come earlier in the clip
    speed: Float[Array, " kinds"]  # units a stride
    hunts: Bool[Array, " kinds"]
    hover: Float[Array, " kinds"] | None  # how far it can rise or sink in a stride; 0 if it does not float
    pauses: Bool[Array, " kinds"] | None  # its move clip does not begin with a stride
    temper: Temper
    closes_in: Bool[Array, " kinds"]  # it has a melee clip
    mixes: Bool[Array, " kinds"]  # one clip serves both attacks, and the distance decides between them
    melee: Attacks
    ranged: Attacks
    eager: bool = struct.field(pytree_node=False)  # they shoot at any stride, not only between runs
    walks: bool = struct.field(pytree_node=False)  # if no kind does, none is moved
    actors: int = struct.field(pytree_node=False)  # slots, with the players'
    slots: int = struct.field(pytree_node=False)

    tunable = ("speed", "melee/damage", "ranged/damage", "ranged/spread", "ranged/speed")

    @property
    def writes(self) -> tuple[str, ...]:
        fields = ("position", "velocity", "cell", "floor", "yaw", "activity", "since")
        own = (*fields, *(f"attributes.{name}" for name in ATTRIBUTES))
        return (*(f"entities.{name}" for name in own), "events.attacked", *self.ranged.writes)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        dice, own, slots = HashRng.of(key), state.entities.head(self.actors), jnp.arange(self.actors)
        mind, shape = {name: own.attributes[name] for name in ATTRIBUTES}, (self.actors,)
        row = world.kinds.clips.row(clip_of(own.kind, own.activity), state.tick - own.since)
        acts = own.active & (own.activity < Activity.DEATH) & take(self.hunts, own.kind) & (slots >= world.seats)
        cue = jnp.where(acts, take(self.cues, row), Cue.NONE)
        quarry = _find_quarry(world, own)
        can_strike, can_shoot = take(self.melee.dice, own.kind) > 0, take(self.ranged.dice, own.kind) > 0
        could_aim = can_shoot & ((mind["strides"] == 0) | self.eager | (cue != Cue.STRIDE))
        by_ear, by_eye = _attention(world, state, own, quarry)
        asks = (cue != Cue.NONE) & (cue != Cue.FACE) & (quarry.close | could_aim | ~quarry.chosen)
        asks = jnp.where(cue == Cue.LOOK, by_ear | by_eye, asks)
        seen = in_sight(world, state, slots, quarry.slot, asks & quarry.alive)
        in_reach = seen & quarry.close & can_strike

        wakes = (cue == Cue.LOOK) & quarry.alive & (by_ear | (by_eye & seen))
        temper = Temper(*(take(table, own.kind) for table in self.temper))
        persists = jnp.where(
            own.activity == Activity.MELEE, in_reach, seen | (dice.uniform("again", shape) < temper.persistence)
        )
        resumes = wakes | (cue == Cue.END) | ((cue == Cue.AGAIN) & ~(persists & quarry.chosen))
        strides = (resumes if self.pauses is None else resumes & ~take(self.pauses, own.kind)) | (cue == Cue.STRIDE)
        has_target = quarry.chosen | wakes | (strides & seen)
        rests, hunts = strides & ~has_target, strides & has_target
        wait = jnp.maximum(mind["wait"] - strides, 0)
        recovers, ready = hunts & (mind["spent"] > 0), hunts & (mind["spent"] == 0)
        strikes = ready & in_reach & take(self.closes_in, own.kind)
        aims = ready & ~strikes & seen & can_shoot & ((mind["strides"] == 0) | self.eager)
        reluctance = quarry.distance - _POINT_BLANK - _KEEPS_AWAY * ~take(self.closes_in, own.kind)
        dares = dice.uniform("shoot", shape) >= jnp.minimum(reluctance / (256 * temper.boldness), temper.reluctance)
        dares &= (
            (wait == 0) & (reluctance <= temper.farthest) & ((temper.nearest == 0) | (reluctance >= temper.nearest))
        )
        shoots = aims & ((mind["provoked"] > 0) | dares)

        activity = select_first(
            [rests, strikes, shoots, resumes],
            [Activity.IDLE, Activity.MELEE, Activity.RANGED, Activity.MOVE],
            own.activity,
        )
        faces = strikes | shoots | (quarry.chosen & ~resumes & (cue >= Cue.FACE))
        bearing = bearing_of(*quarry.offset.T)
        if "invisible" in own.attributes:
            blurred = (quarry.slot < world.seats) & (
                own.attributes["invisible"][jnp.minimum(quarry.slot, world.seats - 1)] > 0
            )
            bearing += blurred * _BLURRED * dice.swing("blur", shape)
        entities = state.entities.with_head(
            activity=activity,
            since=jnp.where(resumes | (activity != own.activity), state.tick, own.since),
            yaw=jnp.where(faces, bearing, jnp.where(strides, _turn_to_heading(own.yaw, mind["heading"]), own.yaw)),
            target=jnp.where(strides | wakes, jnp.where(has_target, quarry.slot, -1), mind["target"]),
            wait=wait,
            focus=jnp.maximum(mind["focus"] - strides, 0) * quarry.chosen,
            provoked=mind["provoked"] * ~aims,
            spent=jnp.where(hunts, shoots, mind["spent"]),
        )
        steps = (ready & ~strikes & ~shoots) | (recovers & (not self.eager))
        state = self._move(world, state.replace(entities=entities), dice, steps, recovers, quarry)

        attacks = (cue == Cue.ATTACK) & quarry.chosen
        mixes = take(self.mixes, own.kind)
        swings = attacks & (mixes | (own.activity == Activity.MELEE))
        firing = attacks & ~(swings & in_reach) & (mixes | (own.activity == Activity.RANGED))
        blow = self.melee.roll(own.kind, dice.uniform("blow", shape))
        state = inflict(state, swings & in_reach, quarry.slot, blow, slots)
        if world.softness:
            state = graze(state, swings & can_strike, quarry.slot, world.softness.degree(quarry.margin), blow)
        slope = slope_to(world, state, slice(self.actors), quarry.slot, take(self.ranged.projectile, own.kind) >= 0)
        if "attacked" in state.events:
            state = state.replace(events=state.events | {"attacked": firing})
        return self.ranged.fire(world, state, dice, firing, own.kind, slope, volley=take(self.volleys, row))

    def _move(
        self,
        world: World,
        state: State,
        dice: HashRng,
        steps: Bool[Array, " actors"],
        turns: Bool[Array, " actors"],
        quarry: _Quarry,
    ) -> State:
        """Takes the strides, and lets every actor but the players slide and fall."""
        own = state.entities.head(self.actors)
        heading, left = own.attributes["heading"].astype(jnp.int32), own.attributes["strides"] - 1
        leaning = Leaning.draw(dice, heading, jnp.where(turns | (left < 0), HEADINGS, heading), quarry.offset)
        entities = state.entities
        if self.walks:
            loose = own.active & (jnp.arange(self.actors) >= world.seats) & ~take(world.kinds.hangs, own.kind)
            if "charging" in own.attributes:
                loose &= own.attributes["charging"] == 0
            hover = jnp.zeros(steps.shape) if self.hover is None else take(self.hover, own.kind)
            floats = (hover > 0) & (own.activity < Activity.DEATH)
            stride = steps * take(self.speed, own.kind)
            momentum = loose[:, None] * jnp.clip(
                own.velocity[:, :2], (stride - MAX_SPEED)[:, None], (MAX_SPEED - stride)[:, None]
            )
            moving = steps | jnp.any(momentum != 0, axis=1)
            found = find_steps(world, state, moving, stride, momentum, floats, leaning)
            new_heading, afresh, momentum = found.heading, found.afresh, momentum * found.slides[:, None]
            walked = (stride * (new_heading < HEADINGS))[:, None] * take(jnp.asarray(COMPASS), new_heading % HEADINGS)
            xy = own.position[:, :2] + momentum + walked
            moved = state.replace(entities=entities.with_head(position=own.position.at[:, :2].set(xy)))
            floor = jnp.where(moving, with_floor_gradient(world, moved, found.floor, STOPS_MONSTERS), own.floor)
            z = own.position[:, 2] + own.velocity[:, 2]
            if self.hover is not None:
                tall = take(world.kinds.height, own.kind)
                rise = take(z, quarry.slot) + tall / 2 - z
                z += steps * hover * jnp.sign(rise) * (quarry.distance < _STOOP * jnp.abs(rise))
                z = jnp.where(floats & moving, jnp.minimum(z, found.ceiling - tall), z)
            z = clip(z, floor, jnp.inf)
            slowed = jnp.where(jnp.all(jnp.abs(momentum) < _STOP_SPEED, axis=1, keepdims=True), 0, momentum * _FRICTION)
            position = jnp.column_stack([xy, z])
            velocity = jnp.column_stack([slowed, jnp.where((z > floor) & ~floats, own.velocity[:, 2] - _GRAVITY, 0)])
            entities = entities.with_head(
                position=jnp.where(loose[:, None], position, own.position),
                velocity=jnp.where(loose[:, None], velocity, own.velocity),
                cell=found.cell,
                floor=floor,
            )
        else:
            new_heading, afresh = find_turns(steps, leaning)
        run = jnp.where(afresh, jnp.floor(dice.uniform("run", steps.shape) * _LONGEST_RUN), left)
        entities = entities.with_head(
            heading=jnp.where(steps, new_heading, heading), strides=jnp.where(steps, run, left + 1)
        )
        return state.replace(entities=entities)


def _attention(
    world: World, state: State, own: Entities, quarry: _Quarry
) -> tuple[Bool[Array, " actors"], Bool[Array, " actors"]]:
    """Who is woken by a shot that was ever fired within hearing, and who would be by a line of sight."""
    cos, sin = facing_of(own.yaw)
    ahead = quarry.offset[:, 0] * cos + quarry.offset[:, 1] * sin >= 0
    alert = world.terrain.is_alert(state.terrain, own.cell)
    return alert & (own.attributes["deaf"] == 0), ahead | (quarry.distance <= _FELT) | alert


def _find_quarry(world: World, own: Entities) -> _Quarry:
    alive = own.active & (own.activity < Activity.DEATH)
    target = own.attributes["target"].astype(jnp.int32).clip(-1, len(alive) - 1)
    chosen = (target >= 0) & take(alive, jnp.maximum(target, 0))
    nearest: Array | int = 0
    if world.seats > 1:
        distances = _rough_length(own.position[None, : world.seats, :2] - own.position[:, None, :2])
        nearest = jnp.argmin(jnp.where(alive[None, : world.seats], distances, jnp.inf), axis=1).astype(jnp.int32)
    slot = jnp.where(chosen, target, nearest)
    offset, kind = take(own.position, slot) - own.position, take(own.kind, slot)
    distance = _rough_length(offset[:, :2])
    level = (offset[:, 2] <= take(world.kinds.height, own.kind)) & (-offset[:, 2] <= take(world.kinds.height, kind))
    margin = _MELEE_REACH + take(world.kinds.radius, kind) - distance
    return _Quarry(slot, take(alive, slot), chosen, offset[:, :2], distance, level & (margin > 0), margin)


def _rough_length(offset: Float[Array, "*n 2"]) -> Float[Array, "*n"]:
    """The game's measure: up to 12% long."""
    x, y = jnp.abs(offset[..., 0]), jnp.abs(offset[..., 1])
    return x + y - jnp.minimum(x, y) / 2


def _turn_to_heading(yaw: Float[Array, " n"], heading: Float[Array, " n"]) -> Float[Array, " n"]:
    """One point of the compass nearer."""
    point = jnp.floor(yaw / (np.pi / 4) + 1e-3)
    point += jnp.sign(heading - point - HEADINGS * jnp.floor((heading - point + 4) / HEADINGS))
    return jnp.where(heading < HEADINGS, wrap_angle(point * (np.pi / 4)), yaw)

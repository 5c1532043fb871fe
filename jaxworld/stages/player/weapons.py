"""The weapon in a player's hand: raising, firing, running dry and switching."""

import enum

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Clips
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import facing_of
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, select_first
from jaxworld.ops.random import HashRng
from jaxworld.stages.combat.attacks import Attacks, first_hit, slope_to
from jaxworld.stages.cues import Cue
from jaxworld.stages.player.movement import sway_of

# `weapon` and `weapon_next` are rows of the table, or -1; `weapon_phase` began at tick `weapon_since`. `burst` counts
# shots while the trigger is held, `owned` the weapons that the player had a tick ago, as bits.
# The rest tell the renderer what to draw: rows of the clips, or -1, and where, in pixels of a
# 320x200 screen.
ATTRIBUTES = (
    *("weapon", "weapon_next", "weapon_phase", "weapon_since", "flash_since", "burst", "owned"),
    *("weapon_row", "flash_row", "weapon_x", "weapon_y"),
)
CLIPS = ("ready", "fire", "flash")
SWITCH_TICKS = 14  # to lower one, and again to raise the next
LOWERING = 6.0  # pixels a tick
_BOOST = 10.0
_SWAY_TICKS = 64
_AIM_ANGLES = np.radians([0.0, 5.625, -5.625])  # tried in turn
_AIM_REACH, _STEEPEST_AIM = 1024.0, 0.7


class Phase(enum.IntEnum):
    RAISING = 0
    READY = 1
    FIRING = 2
    LOWERING = 3


class Weapons(struct.PyTreeNode):
    """A player owns weapon NAME while its attribute `has_NAME` is above 0, and takes a new one in hand at once."""

    names: tuple[str, ...] = struct.field(pytree_node=False)  # from the lowest rank to the highest
    ammo: tuple[str | None, ...] = struct.field(pytree_node=False)  # the attribute that each spends
    boosts: tuple[str | None, ...] = struct.field(pytree_node=False)  # the attribute that multiplies its damage
    ammo_use: Float[Array, " weapons"]
    key_number: Int[Array, " weapons"]  # the value of Action.weapon that selects it
    steady: Bool[Array, " weapons"]  # the first shots of a burst do not stray
    attack: Attacks
    clips: Clips  # each weapon's CLIPS
    cues: Int[Array, " rows"]
    bob: Float[Array, ""]
    heard: bool = struct.field(pytree_node=False)  # whether anything listens
    slots: int = struct.field(pytree_node=False)

    tunable = ("ammo_use", "attack/damage", "attack/spread", "attack/speed")

    @property
    def writes(self) -> tuple[str, ...]:
        names = (*ATTRIBUTES, *filter(None, self.ammo))
        return (
            *(f"entities.attributes.{name}" for name in names),
            "events.fired",
            "terrain.alert",
            *self.attack.writes,
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(world.seats)
        hand = {name: players.attributes[name].astype(jnp.int32) for name in ATTRIBUTES}
        weapon, phase, since = hand["weapon"], hand["weapon_phase"], hand["weapon_since"]
        owned = jnp.stack([players.attributes[f"has_{name}"] > 0 for name in self.names], axis=1)
        stock = jnp.stack(
            [players.attributes[name] if name else jnp.full(weapon.shape, jnp.inf) for name in self.ammo], axis=1
        )
        usable, every = owned & (stock >= self.ammo_use[None]), jnp.arange(len(self.names), dtype=jnp.int32)[None]
        alive, in_hand = players.activity < Activity.DEATH, every == weapon[:, None]
        loaded, held = jnp.any(usable & in_hand, axis=1), alive & (action.attack > 0.5)

        def best(choices: Bool[Array, "players weapons"], otherwise: Array) -> Int[Array, " players"]:
            found = jnp.max(jnp.where(choices & ~in_hand, every, -1), axis=1)
            return jnp.where(found >= 0, found, otherwise)

        wish = best(usable & (hand["owned"][:, None] >> every & 1 == 0), hand["weapon_next"])
        wish = best(usable & (self.key_number[None] == action.weapon[:, None]), wish)
        switched = state.tick - since >= SWITCH_TICKS
        swaps = (
            (((phase == Phase.LOWERING) & switched) | (weapon < 0))
            & alive
            & ((wish >= 0) | ~jnp.any(owned & in_hand, axis=1))
        )
        cue = jnp.where(phase == Phase.FIRING, self._cue(weapon, state.tick - since), Cue.NONE)
        idle = (weapon >= 0) & ((phase == Phase.READY) | ((phase == Phase.RAISING) & switched) | (cue == Cue.END))
        asked = (idle & held) | (cue == Cue.AGAIN)
        wish = jnp.where(asked & ~loaded & (wish < 0), best(usable, wish), wish)
        lowers = idle & ((wish >= 0) | ~alive | ~jnp.any(owned & in_hand, axis=1))
        pulls = asked & held & loaded & (wish < 0)

        phase = select_first(
            [swaps, lowers, pulls, idle], [Phase.RAISING, Phase.LOWERING, Phase.FIRING, Phase.READY], phase
        )
        since = jnp.where(pulls | (phase != hand["weapon_phase"]), state.tick, since)
        weapon, wish = jnp.where(swaps, wish, weapon), jnp.where(swaps, -1, wish)
        since = jnp.where(swaps, state.tick, since)
        burst = jnp.where(cue == Cue.AGAIN, pulls, hand["burst"] * ~idle)
        fires = alive & loaded & (phase == Phase.FIRING) & (self._cue(weapon, state.tick - since) == Cue.ATTACK)
        which = jnp.maximum(weapon, 0)
        spent = {
            name: players.attributes[name]
            - fires * take(self.ammo_use * np.array([ammo == name for ammo in self.ammo]), which)
            for name in dict.fromkeys(filter(None, self.ammo))
        }
        flash_since = jnp.where(fires, state.tick, hand["flash_since"])
        entities = state.entities.with_head(
            weapon=weapon,
            weapon_next=wish,
            weapon_phase=phase,
            weapon_since=since,
            flash_since=flash_since,
            burst=burst,
            owned=jnp.sum(owned << every, axis=1),
            **spent,
            **self._looks(
                players,
                state.tick + world.spawner.head_start,
                weapon,
                phase,
                state.tick - since,
                state.tick - flash_since,
            ),
        )
        state = state.replace(entities=entities, events=state.events | {"fired": fires})
        if self.heard:
            state = state.replace(terrain=world.terrain.with_noise(state.terrain, players.cell, pulls))
        boosted = [
            (which == number) & (players.attributes[name] > 0) for number, name in enumerate(self.boosts) if name
        ]
        gain = jnp.where(sum(boosted), _BOOST, 1.0)
        steady = take(self.steady, which) & (burst == 0)

        def fire(state: State) -> State:
            return self.attack.fire(
                world, state, HashRng.of(key), fires, which, self._aim(world, state, fires, which), steady, gain
            )

        return if_any_in_batch(fires, fire, state)

    def _row(self, weapon: Int[Array, " players"], clip: Array | int, elapsed: Int[Array, " players"]) -> Array:
        return self.clips.row(jnp.maximum(weapon, 0) * len(CLIPS) + clip, elapsed)

    def _cue(self, weapon: Int[Array, " players"], elapsed: Int[Array, " players"]) -> Int[Array, " players"]:
        return take(self.cues, self._row(weapon, CLIPS.index("fire"), elapsed))

    def _aim(self, world: World, state: State, fires: Bool[Array, " players"], which: Int[Array, " players"]) -> Array:
        """Auto-aim gives the slope to a target ahead or just beside. It never changes the bearing."""
        slots, tries = jnp.arange(world.seats), len(_AIM_ANGLES)
        shooter = slots.repeat(tries)
        yaw = take(state.entities.yaw, shooter) + np.tile(_AIM_ANGLES, world.seats)
        target, found = first_hit(
            world, state, shooter, fires.repeat(tries), yaw, None, jnp.full(yaw.shape, _AIM_REACH)
        )
        slope = slope_to(world, state, shooter, target, take(self.attack.projectile, which).repeat(tries) >= 0)
        level = jnp.tan(state.entities.pitch[: world.seats])
        found &= jnp.abs(slope - level.repeat(tries)) < _STEEPEST_AIM
        return select_first(list(found.reshape(-1, tries).T), list(slope.reshape(-1, tries).T), level)

    def _looks(
        self, players: Entities, tick: Array, weapon: Array, phase: Array, elapsed: Array, flashed: Array
    ) -> dict[str, Array]:
        flash = self._row(weapon, CLIPS.index("flash"), flashed)
        sway = (phase == Phase.READY) * sway_of(self.bob, players.velocity[:, :2].T)
        cos, sin = facing_of(tick % _SWAY_TICKS * (2 * jnp.pi / _SWAY_TICKS))
        lowered = select_first(
            [phase == Phase.RAISING, phase == Phase.LOWERING], [SWITCH_TICKS - elapsed, elapsed + 1], 0
        )
        return {
            "weapon_row": jnp.where(
                weapon < 0, -1, self._row(weapon, (phase == Phase.FIRING) * CLIPS.index("fire"), elapsed)
            ),
            "flash_row": jnp.where((weapon < 0) | (take(self.cues, flash) == Cue.END), -1, flash),
            "weapon_x": sway * cos,
            "weapon_y": sway * jnp.abs(sin) + LOWERING * jnp.minimum(lowered, 2 * SWITCH_TICKS),
        }

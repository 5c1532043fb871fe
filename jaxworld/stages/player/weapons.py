"""The stage for the weapon in a player's hand: raising, firing, running out of ammunition and switching."""

import enum
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import FLASH_ROW, WEAPON_ROW, WEAPON_X, WEAPON_Y, Attribute, Event, by_name, paths
from jaxworld.core.kinds import Activity, Clips, Pool
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, select_first
from jaxworld.ops.random import HashRng
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.clips import Cue, pack_clips
from jaxworld.stages.combat.attacks import Attacks, hitscan, slope_to
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.movement import bob_amplitude

WEAPON = Attribute("weapon", Pool.PLAYERS, "index of the weapon in hand, or -1", initial=-1)
PENDING_WEAPON = Attribute("weapon_next", Pool.PLAYERS, "index of the weapon to switch to, or -1", initial=-1)
PHASE = Attribute("weapon_phase", Pool.PLAYERS, "a WeaponPhase")
PHASE_START = Attribute("weapon_since", Pool.PLAYERS, "tick at which the phase began")
FLASH_START = Attribute("flash_since", Pool.PLAYERS, "tick of the last shot", initial=-(2**24))
REFIRE = Attribute("burst", Pool.PLAYERS, "1 if the trigger has been held since the previous shot")
OWNED = Attribute("owned", Pool.PLAYERS, "bit mask of the weapons that the player had a tick ago")
FIRED = Event("fired", Pool.PLAYERS, "bool")

CLIPS = ("ready", "fire", "flash")  # of each weapon

_STATE_ATTRIBUTES = (WEAPON, PENDING_WEAPON, PHASE, PHASE_START, FLASH_START, REFIRE, OWNED)
_DISPLAY_ATTRIBUTES = (WEAPON_ROW, FLASH_ROW, WEAPON_X, WEAPON_Y)
_SWITCH_TICKS = 14  # to lower one weapon, and as many again to raise the next
_LOWERING_SPEED = 6.0  # pixels per tick
_BOB_PERIOD = 64  # ticks
_BOOST_FACTOR = 10.0  # for the damage of a boosted weapon, such as the fist under berserk
_AUTOAIM_ANGLES = np.radians([0.0, 5.625, -5.625])  # tried in this order
_AUTOAIM_RANGE = 1024.0  # units
_MAX_AUTOAIM_SLOPE = 0.7  # relative to the player's own aim


class WeaponPhase(enum.IntEnum):
    """The state of the weapon in hand."""

    RAISING = 0
    READY = 1
    FIRING = 2
    LOWERING = 3


class _Hand(NamedTuple):
    """The state machine's variables. The attributes at the top of this file store them."""

    weapon: Int[Array, " players"]
    pending: Int[Array, " players"]
    phase: Int[Array, " players"]
    phase_start: Int[Array, " players"]
    refire: Int[Array, " players"]


class _Inventory(NamedTuple):
    """The weapons of each player."""

    owned: Bool[Array, "players weapons"]
    usable: Bool[Array, "players weapons"]  # owned, with enough ammunition for a shot
    in_hand: Bool[Array, "players weapons"]

    @property
    def is_loaded(self) -> Bool[Array, " players"]:
        return jnp.any(self.usable & self.in_hand, axis=1)

    def best(self, candidates: Bool[Array, "players weapons"], default: Array) -> Int[Array, " players"]:
        """Returns the highest-ranking candidate that is not in hand, or else `default`."""
        weapons = jnp.arange(candidates.shape[1], dtype=jnp.int32)[None]
        best = jnp.max(jnp.where(candidates & ~self.in_hand, weapons, -1), axis=1)
        return jnp.where(best >= 0, best, default)


def ownership(weapon: str) -> Attribute:
    """Returns the attribute that is above 0 while a player owns the named weapon."""
    return Attribute(f"has_{weapon}", Pool.PLAYERS)


# The weapon in hand follows this state machine:
#
#   Phase      When                                                     Next phase
#   RAISING    after _SWITCH_TICKS                                      READY
#   READY      a switch is pending, or the player is dead or lost it    LOWERING
#              the trigger is held and there is ammunition              FIRING
#   FIRING     at an ATTACK cue of the fire clip                        it fires
#              at an AGAIN cue, with the trigger held and ammunition    FIRING, from the start of the clip
#              at the END cue                                           READY
#   LOWERING   after _SWITCH_TICKS                                      RAISING, with the pending weapon
#
# A switch becomes pending when the player gets a new weapon, presses a number key, or pulls the trigger without
# ammunition. A weapon that becomes READY can leave that phase in the same tick.


class Weapons(struct.PyTreeNode):
    """Runs the state machine above for every player, and fires the shots."""

    names: tuple[str, ...] = struct.field(pytree_node=False)  # from the lowest rank to the highest
    ammo: tuple[str | None, ...] = struct.field(pytree_node=False)  # the attribute that each weapon spends
    boosts: tuple[str | None, ...] = struct.field(pytree_node=False)  # the attribute that boosts each one's damage
    ammo_use: Float[Array, " weapons"]  # per shot
    key_number: Int[Array, " weapons"]  # the value of Action.weapon that selects it
    steady: Bool[Array, " weapons"]  # its shots have no spread until it refires
    attack: Attacks
    clips: Clips  # each weapon's CLIPS
    cues: Int[Array, " rows"]  # the Cue at each row of those clips
    bob: Float[Array, ""]  # pixels of amplitude per unit of squared speed
    heard: bool = struct.field(pytree_node=False)  # the world has monsters that a shot can alert
    slots: int = struct.field(pytree_node=False)

    tunable = ("ammo_use", "attack/damage", "attack/spread", "attack/speed")

    @property
    def adds(self) -> tuple[Attribute | Event, ...]:
        """The attributes and events that the stage needs in the state."""
        inventory = (*_named_attributes(self.ammo + self.boosts), *map(ownership, self.names))
        return (*_STATE_ATTRIBUTES, *_DISPLAY_ATTRIBUTES, *inventory, FIRED)

    @property
    def reads(self) -> tuple[str, ...]:
        """The attributes and events that the stage uses without writing them."""
        return paths(*map(ownership, self.names), *_named_attributes(self.boosts), *self.attack.reads)

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        attributes = (*_STATE_ATTRIBUTES, *_DISPLAY_ATTRIBUTES, *_named_attributes(self.ammo))
        return paths(*attributes, FIRED, "terrain.alert", *self.attack.writes)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if a player can have a weapon."""
        table = context.kind_table
        if not (context.has_combat and table.weapons):
            return None
        weapons = table.weapons.values()
        obtainable = {name for kind in table.kinds.values() for name in (*kind.gives, *kind.attributes)}
        clips, rows = pack_clips(table.weapon_clips)
        attack = Attacks.from_specs(context, [weapon.attack for weapon in weapons])
        _set_initial_attributes(context, clips)
        return from_numpy(cls)(
            names=tuple(table.weapons),
            ammo=tuple(weapon.ammo and weapon.ammo.casefold() for weapon in weapons),
            boosts=tuple(weapon.boost if weapon.boost in obtainable else None for weapon in weapons),
            ammo_use=np.array([weapon.ammo_use for weapon in weapons], float),
            key_number=np.array([weapon.slot for weapon in weapons]),
            steady=np.array([weapon.steady for weapon in weapons]),
            attack=attack,
            clips=clips,
            cues=np.array([row.cue for row in rows]),
            bob=np.float64(context.spec.movement.bob),
            heard=context.has_monsters,
            slots=context.pool_end(attack.last_pool),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(world.seats)
        is_alive = players.activity < Activity.DEATH
        hand = _Hand(*(_read_int(field, players) for field in (WEAPON, PENDING_WEAPON, PHASE, PHASE_START, REFIRE)))
        inventory = self._read_inventory(players, hand.weapon)

        hand = hand._replace(pending=self._choose_weapon(players, action, inventory, hand.pending))
        hand, pulls_trigger = self._advance_phase(state.tick, hand, inventory, is_alive, action.attack > 0.5)
        is_attack_cue = self._fire_cue(hand.weapon, state.tick - hand.phase_start) == Cue.ATTACK
        fires = is_alive & inventory.is_loaded & (hand.phase == WeaponPhase.FIRING) & is_attack_cue

        flash_start = jnp.where(fires, state.tick, _read_int(FLASH_START, players))
        attributes = {
            WEAPON: hand.weapon,
            PENDING_WEAPON: hand.pending,
            PHASE: hand.phase,
            PHASE_START: hand.phase_start,
            REFIRE: hand.refire,
            FLASH_START: flash_start,
            OWNED: jnp.sum(inventory.owned << self._indices(), axis=1),
        }
        attributes |= self._spend_ammo(players, hand.weapon, fires)
        attributes |= self._display(world, state.tick, players, hand, flash_start)
        state = FIRED.write(state.replace(entities=state.entities.with_head(**by_name(attributes))), fires)
        if self.heard:
            state = state.replace(terrain=world.terrain.with_noise(state.terrain, players.cell, pulls_trigger))
        return self._fire(world, state, key, players, hand, fires)

    def _indices(self) -> Int[Array, "1 weapons"]:
        return jnp.arange(len(self.names), dtype=jnp.int32)[None]

    def _clip_row(self, weapon: Int[Array, " players"], clip: Array | int, elapsed: Int[Array, " players"]) -> Array:
        return self.clips.row(jnp.maximum(weapon, 0) * len(CLIPS) + clip, elapsed)

    def _fire_cue(self, weapon: Int[Array, " players"], elapsed: Int[Array, " players"]) -> Int[Array, " players"]:
        return take(self.cues, self._clip_row(weapon, CLIPS.index("fire"), elapsed))

    def _read_inventory(self, players: Entities, weapon: Int[Array, " players"]) -> _Inventory:
        owned = jnp.stack([ownership(name).read(players) > 0 for name in self.names], axis=1)
        unlimited = jnp.full(weapon.shape, jnp.inf)
        ammo = jnp.stack([players.attributes[name] if name else unlimited for name in self.ammo], axis=1)
        return _Inventory(owned, owned & (ammo >= self.ammo_use[None]), self._indices() == weapon[:, None])

    def _choose_weapon(
        self, players: Entities, action: Action, inventory: _Inventory, pending: Int[Array, " players"]
    ) -> Int[Array, " players"]:
        """Returns the pending weapon. A number key takes precedence over a weapon that was just picked up."""
        is_new = (_read_int(OWNED, players)[:, None] >> self._indices()) & 1 == 0
        pending = inventory.best(inventory.usable & is_new, pending)
        return inventory.best(inventory.usable & (self.key_number[None] == action.weapon[:, None]), pending)

    def _advance_phase(
        self,
        tick: Int[Array, ""],
        hand: _Hand,
        inventory: _Inventory,
        is_alive: Bool[Array, " players"],
        presses_attack: Bool[Array, " players"],
    ) -> tuple[_Hand, Bool[Array, " players"]]:
        """Takes one step of the state machine. Also returns which players start the fire clip."""
        elapsed = tick - hand.phase_start
        switch_is_over = elapsed >= _SWITCH_TICKS
        is_lost = ~jnp.any(inventory.owned & inventory.in_hand, axis=1)
        is_hand_empty = ((hand.phase == WeaponPhase.LOWERING) & switch_is_over) | (hand.weapon < 0)
        swaps = is_hand_empty & is_alive & ((hand.pending >= 0) | is_lost)

        cue = jnp.where(hand.phase == WeaponPhase.FIRING, self._fire_cue(hand.weapon, elapsed), Cue.NONE)
        is_raised = (hand.phase == WeaponPhase.RAISING) & switch_is_over
        is_ready = (hand.weapon >= 0) & ((hand.phase == WeaponPhase.READY) | is_raised | (cue == Cue.END))
        holds_trigger = is_alive & presses_attack
        checks_ammo = (is_ready & holds_trigger) | (cue == Cue.AGAIN)
        runs_dry = checks_ammo & ~inventory.is_loaded & (hand.pending < 0)
        pending = jnp.where(runs_dry, inventory.best(inventory.usable, hand.pending), hand.pending)
        lowers = is_ready & ((pending >= 0) | ~is_alive | is_lost)
        pulls_trigger = checks_ammo & holds_trigger & inventory.is_loaded & (pending < 0)

        phase = select_first(
            [swaps, lowers, pulls_trigger, is_ready],
            [WeaponPhase.RAISING, WeaponPhase.LOWERING, WeaponPhase.FIRING, WeaponPhase.READY],
            hand.phase,
        )
        new_hand = _Hand(
            weapon=jnp.where(swaps, pending, hand.weapon),
            pending=jnp.where(swaps, -1, pending),
            phase=phase,
            phase_start=jnp.where(swaps | pulls_trigger | (phase != hand.phase), tick, hand.phase_start),
            refire=jnp.where(cue == Cue.AGAIN, pulls_trigger, hand.refire * ~is_ready),
        )
        return new_hand, pulls_trigger

    def _spend_ammo(
        self, players: Entities, weapon: Int[Array, " players"], fires: Bool[Array, " players"]
    ) -> dict[Attribute, Array]:
        remaining = {}
        for ammo in _named_attributes(self.ammo):
            cost = self.ammo_use * np.array([name == ammo.name for name in self.ammo])
            remaining[ammo] = ammo.read(players) - fires * take(cost, jnp.maximum(weapon, 0))
        return remaining

    def _display(
        self, world: World, tick: Int[Array, ""], players: Entities, hand: _Hand, flash_start: Int[Array, " players"]
    ) -> dict[Attribute, Array]:
        """Returns the attributes that tell the renderer what to draw."""
        elapsed = tick - hand.phase_start
        weapon_row = self._clip_row(hand.weapon, (hand.phase == WeaponPhase.FIRING) * CLIPS.index("fire"), elapsed)
        flash_row = self._clip_row(hand.weapon, CLIPS.index("flash"), tick - flash_start)
        flash_is_over = take(self.cues, flash_row) == Cue.END

        bob = (hand.phase == WeaponPhase.READY) * bob_amplitude(self.bob, players.velocity[:, :2].T)
        cos, sin = cos_sin((tick + world.spawner.head_start) % _BOB_PERIOD * (2 * jnp.pi / _BOB_PERIOD))
        ticks_lowered = select_first(
            [hand.phase == WeaponPhase.RAISING, hand.phase == WeaponPhase.LOWERING],
            [_SWITCH_TICKS - elapsed, elapsed + 1],
            0,
        )
        return {
            WEAPON_ROW: jnp.where(hand.weapon < 0, -1, weapon_row),
            FLASH_ROW: jnp.where((hand.weapon < 0) | flash_is_over, -1, flash_row),
            WEAPON_X: bob * cos,
            WEAPON_Y: bob * jnp.abs(sin) + _LOWERING_SPEED * jnp.minimum(ticks_lowered, 2 * _SWITCH_TICKS),
        }

    def _fire(
        self,
        world: World,
        state: State,
        key: PRNGKeyArray,
        players: Entities,
        hand: _Hand,
        fires: Bool[Array, " players"],
    ) -> State:
        weapon = jnp.maximum(hand.weapon, 0)
        is_boosted: Array | bool = False
        for index, boost in enumerate(self.boosts):
            if boost:
                is_boosted |= (weapon == index) & (players.attributes[boost] > 0)
        multiplier = jnp.where(is_boosted, _BOOST_FACTOR, 1.0)
        accurate = take(self.steady, weapon) & (hand.refire == 0)

        def fire(state: State) -> State:
            slope = self._autoaim(world, state, fires, weapon)
            return self.attack.fire(world, state, HashRng.from_key(key), fires, weapon, slope, accurate, multiplier)

        return if_any_in_batch(fires, fire, state)

    def _autoaim(
        self, world: World, state: State, fires: Bool[Array, " players"], weapon: Int[Array, " players"]
    ) -> Float[Array, " players"]:
        """Returns the slope to a target straight ahead or just beside, or else the player's own. The yaw is kept."""
        tries = len(_AUTOAIM_ANGLES)
        shooter = jnp.arange(world.seats).repeat(tries)
        yaw = take(state.entities.yaw, shooter) + np.tile(_AUTOAIM_ANGLES, world.seats)
        reach = jnp.full(yaw.shape, _AUTOAIM_RANGE)
        target, has_target = hitscan(world, state, shooter, fires.repeat(tries), yaw, None, reach)
        slope = slope_to(world, state, shooter, target, take(self.attack.projectile, weapon).repeat(tries) >= 0)
        view_slope = jnp.tan(state.entities.pitch[: world.seats])
        has_target &= jnp.abs(slope - view_slope.repeat(tries)) < _MAX_AUTOAIM_SLOPE
        return select_first(list(has_target.reshape(-1, tries).T), list(slope.reshape(-1, tries).T), view_slope)


def _set_initial_attributes(context: BuildContext, clips: Clips) -> None:
    """A player starts with its kind's `weapons`, and began to raise the first when the level's own clock started."""
    table = context.kind_table
    start_tick = context.spec.episode.start_tick
    context.set_initial(PHASE_START, -start_tick)
    context.set_initial(WEAPON_Y, _LOWERING_SPEED * max(_SWITCH_TICKS + 1 - start_tick, 0))

    names = list(table.weapons)
    carried = [names.index(name.casefold()) for name in table.kinds["player"].weapons]
    context.set_initial(OWNED, sum(1 << index for index in set(carried)))
    for index in carried:
        context.set_initial(ownership(names[index]), 1)
    if carried:
        context.set_initial(WEAPON, carried[0])
        context.set_initial(WEAPON_ROW, clips.start[carried[0] * len(CLIPS)])


def _named_attributes(names: tuple[str | None, ...]) -> list[Attribute]:
    """Returns one handle for each distinct attribute that the world file names, such as a type of ammunition."""
    return [Attribute(name, Pool.PLAYERS) for name in dict.fromkeys(names) if name]


def _read_int(attribute: Attribute, players: Entities) -> Int[Array, " players"]:
    return attribute.read(players).astype(jnp.int32)

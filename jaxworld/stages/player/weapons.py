"""The stage for the weapon in a player's hand: raising, firing, running out of ammunition and switching."""

import enum
from collections.abc import Callable
from typing import NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import COMMAND_BUTTONS, KEY_BITS, Action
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
HELD = Attribute("burst", Pool.PLAYERS, "bit mask of what the player has kept holding; see _Hand")
OWNED = Attribute("owned", Pool.PLAYERS, "bit mask of the weapons that the player had a tick ago")
FIRED = Event("fired", Pool.PLAYERS, "bool")

CLIPS = ("ready", "fire", "flash")  # of each weapon

_STATE_ATTRIBUTES = (WEAPON, PENDING_WEAPON, PHASE, PHASE_START, FLASH_START, HELD, OWNED)
_DISPLAY_ATTRIBUTES = (WEAPON_ROW, FLASH_ROW, WEAPON_X, WEAPON_Y)
_SWITCH_TICKS = 15  # to lower one weapon, and as many again to raise the next
_RAISE_TICKS = _SWITCH_TICKS - 1  # the phase RAISING is timed from the tick after the weapons are swapped
_MAX_WIND_UP = 64  # ticks from the start of a fire clip to its first shot
_COMMAND_MASK = sum(KEY_BITS[button] for button in COMMAND_BUTTONS)
_LOWERING_SPEED = 6.0  # pixels per tick
_WEAK_WEAPONS = ("fist", "pistol")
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
    # HELD stores these three, from its lowest bit up.
    refire: Int[Array, " players"]  # 1 if the trigger has been held since the previous shot
    released: Int[Array, " players"]  # 1 if it has been let go since; kept only if some weapon has no autofire
    keys: Int[Array, " players"]  # the COMMAND_BUTTONS that were held a tick ago, as in Action.keys

    @classmethod
    def read(cls, players: Entities) -> Self:
        held = _read_int(HELD, players)
        return cls(
            weapon=_read_int(WEAPON, players),
            pending=_read_int(PENDING_WEAPON, players),
            phase=_read_int(PHASE, players),
            phase_start=_read_int(PHASE_START, players),
            refire=held & 1,
            released=held >> 1 & 1,
            keys=held >> 2,
        )

    def attributes(self) -> dict[Attribute, Array]:
        return {
            WEAPON: self.weapon,
            PENDING_WEAPON: self.pending,
            PHASE: self.phase,
            PHASE_START: self.phase_start,
            HELD: self.refire | self.released << 1 | self.keys << 2,
        }


class _Inventory(NamedTuple):
    """The weapons of each player."""

    owned: Bool[Array, "players weapons"]
    usable: Bool[Array, "players weapons"]  # owned, with enough ammunition for a shot
    in_hand: Bool[Array, "players weapons"]

    @property
    def is_loaded(self) -> Bool[Array, " players"]:
        return jnp.any(self.usable & self.in_hand, axis=1)

    @property
    def owned_bits(self) -> Int[Array, " players"]:
        """The value for OWNED."""
        return jnp.sum(self.owned << jnp.arange(self.owned.shape[1], dtype=jnp.int32)[None], axis=1)

    def best(self, candidates: Bool[Array, "players weapons"], default: Array | int) -> Int[Array, " players"]:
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
#   RAISING    after _RAISE_TICKS                                       READY
#              a switch is pending                                      LOWERING, from as high as it has come
#   READY      a switch is pending, or the player is dead or lost it    LOWERING
#              the trigger is held and there is ammunition              FIRING
#   FIRING     at an ATTACK cue of the fire clip                        it fires
#              at an AGAIN cue, with the trigger held and ammunition    FIRING, from the start of the clip
#              at an AGAIN cue, without ammunition                      LOWERING, if another weapon has some
#              at the END cue                                           READY
#   LOWERING   after _SWITCH_TICKS                                      RAISING, with the pending weapon
#
# A switch becomes pending when the player gets a new weapon, presses a weapon key, or pulls the trigger without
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
    autoaim: bool = struct.field(pytree_node=False, default=True)
    # The weapons that start to fire only at a new pull of the trigger
    no_autofire: tuple[int, ...] = struct.field(pytree_node=False, default=())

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
        episode = context.spec.episode
        if "drop_selected_weapon" in episode.buttons and not context.spec.ignore_scripts:
            context.source.fail(
                ("episode", "buttons"),
                "jaxworld does not simulate the button DROP_SELECTED_WEAPON. With ignore_scripts=True it does nothing.",
            )
        weapons = table.weapons.values()
        obtainable = {name for kind in table.kinds.values() for name in (*kind.gives, *kind.attributes)}
        clips, rows = pack_clips(table.weapon_clips)
        attack = Attacks.from_specs(context, [weapon.attack for weapon in weapons])
        _set_initial_attributes(context, clips)
        return from_numpy(cls)(
            names=tuple(table.weapons),
            ammo=tuple(weapon.ammo and weapon.ammo.casefold() for weapon in weapons),
            boosts=tuple(weapon.boost if weapon.boost in obtainable else None for weapon in weapons),
            ammo_use=np.array([weapon.ammo_use for weapon in weapons], float) * (not episode.infinite_ammo),
            key_number=np.array([weapon.slot for weapon in weapons]),
            steady=np.array([weapon.steady for weapon in weapons]),
            attack=attack,
            clips=clips,
            cues=np.array([row.cue for row in rows]),
            bob=np.float64(context.spec.movement.bob),
            heard=context.has_monsters,
            slots=context.pool_end(attack.last_pool),
            autoaim=episode.autoaim,
            no_autofire=tuple(index for index, weapon in enumerate(weapons) if not weapon.autofire),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(world.seats)
        is_alive = players.activity < Activity.DEATH
        hand = _Hand.read(players)
        if self.no_autofire:  # the trigger counts as held when a level begins
            hand = hand._replace(released=hand.released * (state.tick > -world.spawner.head_start))
        inventory = self._read_inventory(players, hand.weapon)

        hand = self._choose_weapon(players, action, inventory, hand)
        hand, pulls_trigger = self._advance_phase(state.tick, hand, inventory, is_alive, action)
        is_attack_cue = self._fire_cue(hand.weapon, state.tick - hand.phase_start) == Cue.ATTACK
        fires = is_alive & inventory.is_loaded & (hand.phase == WeaponPhase.FIRING) & is_attack_cue

        flash_start = jnp.where(fires, state.tick, _read_int(FLASH_START, players))
        attributes = hand.attributes() | {FLASH_START: flash_start, OWNED: inventory.owned_bits}
        attributes |= self._spend_ammo(players, hand.weapon, fires)
        attributes |= self._display(world, state.tick, players, hand, flash_start)
        state = FIRED.write(state.replace(entities=state.entities.with_head(**by_name(attributes))), fires)
        if self.heard:
            state = state.replace(terrain=world.terrain.with_noise(state.terrain, players.cell, pulls_trigger))
        return self._fire(world, state, key, players, hand, fires)

    def animate(self, world: World, state: State, fires: Bool[Array, " players"]) -> State:
        """Poses the held weapon for shots that another stage decides. It fires nothing and spends nothing."""
        players = state.entities.head(world.seats)
        hand = _Hand.read(players)
        flash_start = jnp.where(fires, state.tick, _read_int(FLASH_START, players))
        cues = self._fire_cue(hand.weapon[:, None], jnp.arange(_MAX_WIND_UP, dtype=jnp.int32)[None])
        fire_start = flash_start - jnp.argmax(cues == Cue.ATTACK, axis=1).astype(jnp.int32)

        is_firing = self._fire_cue(hand.weapon, state.tick - fire_start) != Cue.END
        is_rising = (hand.phase == WeaponPhase.RAISING) & (state.tick - hand.phase_start < _RAISE_TICKS)
        phase = select_first([is_firing, is_rising], [WeaponPhase.FIRING, WeaponPhase.RAISING], WeaponPhase.READY)
        hand = hand._replace(phase=phase, phase_start=jnp.where(is_firing, fire_start, hand.phase_start))
        attributes = self._display(world, state.tick, players, hand, flash_start) | {FLASH_START: flash_start}
        return state.replace(entities=state.entities.with_head(**by_name(attributes)))

    def _indices(self) -> Int[Array, "1 weapons"]:
        return jnp.arange(len(self.names), dtype=jnp.int32)[None]

    def _clip_row(self, weapon: Int[Array, " players"], clip: Array | int, elapsed: Int[Array, " players"]) -> Array:
        return self.clips.row(jnp.maximum(weapon, 0) * len(CLIPS) + clip, jnp.maximum(elapsed, 0))

    def _fire_cue(self, weapon: Int[Array, " players"], elapsed: Int[Array, " players"]) -> Int[Array, " players"]:
        return take(self.cues, self._clip_row(weapon, CLIPS.index("fire"), elapsed))

    def _read_ammo(self, players: Entities) -> Float[Array, "players weapons"]:
        unlimited = jnp.full(players.id.shape, jnp.inf)
        return jnp.stack([players.attributes[name] if name else unlimited for name in self.ammo], axis=1)

    def _read_inventory(self, players: Entities, weapon: Int[Array, " players"]) -> _Inventory:
        owned = jnp.stack([ownership(name).read(players) > 0 for name in self.names], axis=1)
        usable = owned & (self._read_ammo(players) >= self.ammo_use[None])
        return _Inventory(owned, usable, self._indices() == weapon[:, None])

    def _choose_weapon(self, players: Entities, action: Action, inventory: _Inventory, hand: _Hand) -> _Hand:
        """Sets the pending weapon. A key takes precedence over a weapon that was just picked up."""
        is_new = (_read_int(OWNED, players)[:, None] >> self._indices()) & 1 == 0
        hand = hand._replace(pending=inventory.best(inventory.usable & is_new, hand.pending))
        if action.keys is None:
            return hand._replace(pending=self._pick_in_slot(inventory, action.weapon, hand.pending))

        # Only a key that is newly pressed counts, and of several only the last.
        keys = action.keys & _COMMAND_MASK
        pressed = {button: keys & ~hand.keys & KEY_BITS[button] != 0 for button in COMMAND_BUTTONS}
        slot = jnp.where(keys == 0, action.weapon, 0)
        for number in (*range(1, 10), 0):
            slot = jnp.where(pressed[f"select_weapon{number}"], number, slot)
        backwards = pressed["select_prev_weapon"]
        cycles = pressed["select_next_weapon"] | backwards
        choice = jnp.where(cycles, self._cycle(inventory, hand, backwards), self._pick_in_slot(inventory, slot, -1))
        switches = (choice >= 0) & (choice != hand.weapon) & ~pressed["activate_selected_item"]
        return hand._replace(pending=jnp.where(switches, choice, hand.pending), keys=keys)

    def _pick_in_slot(
        self, inventory: _Inventory, slot: Int[Array, " players"], default: Array | int
    ) -> Int[Array, " players"]:
        return inventory.best(inventory.usable & (self.key_number[None] == slot[:, None]), default)

    def _cycle(self, inventory: _Inventory, hand: _Hand, backwards: Bool[Array, " players"]) -> Int[Array, " players"]:
        """Returns the usable weapon that follows the one chosen last, by slot and then by rank, or -1."""
        place = self.key_number[None] * len(self.names) + self._indices()
        period = 10 * len(self.names)
        latest = jnp.where(hand.pending >= 0, hand.pending, hand.weapon)
        start = jnp.where(latest >= 0, take(place[0], jnp.maximum(latest, 0)), 0)
        distance = (jnp.where(backwards, -1, 1)[:, None] * (place - start[:, None]) - 1) % period
        nearest = jnp.argmin(jnp.where(inventory.usable, distance, period), axis=1).astype(jnp.int32)
        return jnp.where(jnp.any(inventory.usable, axis=1), nearest, -1)

    def _advance_phase(
        self,
        tick: Int[Array, ""],
        hand: _Hand,
        inventory: _Inventory,
        is_alive: Bool[Array, " players"],
        action: Action,
    ) -> tuple[_Hand, Bool[Array, " players"]]:
        """Takes one step of the state machine. Also returns which players start the fire clip."""
        is_interrupted = (hand.phase == WeaponPhase.RAISING) & (hand.pending >= 0)
        ticks_to_lower = jnp.minimum(tick - hand.phase_start, _SWITCH_TICKS)
        hand = hand._replace(
            phase=jnp.where(is_interrupted, int(WeaponPhase.LOWERING), hand.phase),
            phase_start=jnp.where(is_interrupted, tick + ticks_to_lower - _SWITCH_TICKS, hand.phase_start),
        )

        elapsed = tick - hand.phase_start
        is_lost = ~jnp.any(inventory.owned & inventory.in_hand, axis=1)
        is_hand_empty = ((hand.phase == WeaponPhase.LOWERING) & (elapsed >= _SWITCH_TICKS)) | (hand.weapon < 0)
        swaps = is_hand_empty & is_alive

        cue = jnp.where(hand.phase == WeaponPhase.FIRING, self._fire_cue(hand.weapon, elapsed), Cue.NONE)
        is_raised = (hand.phase == WeaponPhase.RAISING) & (elapsed >= _RAISE_TICKS)
        # A clip has no frame of 0 ticks, so an AGAIN cue in its last tick stands for one.
        is_last_tick = (cue == Cue.AGAIN) & (self._fire_cue(hand.weapon, elapsed + 1) == Cue.END)
        is_ready = (hand.weapon >= 0) & (
            (hand.phase == WeaponPhase.READY) | is_raised | (cue == Cue.END) | is_last_tick
        )
        holds_trigger = is_alive & (action.attack > 0.5)
        starts_burst = is_ready & holds_trigger & (hand.pending < 0)
        if self.no_autofire:
            has_autofire = ~jnp.any(inventory.in_hand[:, np.array(self.no_autofire)], axis=1)
            starts_burst &= has_autofire | (hand.released == 1)
        checks_ammo = starts_burst | (cue == Cue.AGAIN)
        spare = inventory.best(inventory.usable, -1)
        runs_dry = checks_ammo & ~inventory.is_loaded & (spare >= 0)
        pending = jnp.where(runs_dry, spare, hand.pending)
        lowers = runs_dry | (is_ready & ((pending >= 0) | ~is_alive | is_lost))
        pulls_trigger = checks_ammo & holds_trigger & inventory.is_loaded & (pending < 0)

        phase = select_first(
            [swaps, lowers, pulls_trigger, is_ready],
            [WeaponPhase.RAISING, WeaponPhase.LOWERING, WeaponPhase.FIRING, WeaponPhase.READY],
            hand.phase,
        )
        new_hand = hand._replace(
            weapon=jnp.where(swaps & ((pending >= 0) | is_lost), pending, hand.weapon),
            pending=jnp.where(swaps, -1, pending),
            phase=phase,
            phase_start=jnp.where(swaps | pulls_trigger | (phase != hand.phase), tick + swaps, hand.phase_start),
            refire=jnp.where(cue == Cue.AGAIN, pulls_trigger, hand.refire * ~is_ready),
        )
        if self.no_autofire:  # the trigger is only looked at while the weapon stays ready
            if action.keys is not None:
                holds_trigger |= action.keys & KEY_BITS["altattack"] != 0
            is_released = jnp.where(is_ready & ~lowers, ~holds_trigger, hand.released == 1)
            new_hand = new_hand._replace(released=is_released.astype(jnp.int32))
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
            [_RAISE_TICKS - elapsed, elapsed + 1],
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
        view_slope = jnp.tan(state.entities.pitch[: world.seats])
        if not self.autoaim:
            return view_slope
        tries = len(_AUTOAIM_ANGLES)
        shooter = jnp.arange(world.seats).repeat(tries)
        yaw = take(state.entities.yaw, shooter) + np.tile(_AUTOAIM_ANGLES, world.seats)
        reach = jnp.full(yaw.shape, _AUTOAIM_RANGE)
        target, has_target = hitscan(world, state, shooter, fires.repeat(tries), yaw, None, reach)
        slope = slope_to(world, state, shooter, target, take(self.attack.projectile, weapon).repeat(tries) >= 0)
        has_target &= jnp.abs(slope - view_slope.repeat(tries)) < _MAX_AUTOAIM_SLOPE
        return select_first(list(has_target.reshape(-1, tries).T), list(slope.reshape(-1, tries).T), view_slope)


# What scripts do to the weapon in hand. Each function changes only the players in `mask`, and only WEAPON_WRITES.

WEAPON_WRITES = paths(*_STATE_ATTRIBUTES, *_DISPLAY_ATTRIBUTES)


@standard_promotion()
def drop_weapons_at_once(world: World, state: State, mask: Bool[Array, " players"]) -> State:
    """Call it after taking weapons away. One that was in hand vanishes, and the best that is left is raised."""

    def drop(hand: _Hand, inventory: _Inventory) -> _Hand:
        is_lost = (hand.weapon >= 0) & ~jnp.any(inventory.owned & inventory.in_hand, axis=1)
        pending = jnp.where(inventory.owned_bits >> jnp.maximum(hand.pending, 0) & 1 == 1, hand.pending, -1)
        return hand._replace(
            weapon=jnp.where(is_lost, -1, hand.weapon),
            pending=jnp.where(is_lost & (pending < 0), inventory.best(inventory.usable, -1), pending),
            phase=jnp.where(is_lost, int(WeaponPhase.RAISING), hand.phase),
            refire=jnp.where(is_lost, 0, hand.refire),
        )

    return _change_hand(world, state, mask, drop)


@standard_promotion()
def receive_weapons(world: World, state: State, mask: Bool[Array, " players"]) -> State:
    """Call it after giving a weapon. Unlike one that is picked up, it is raised only into empty hands."""
    if not OWNED.is_in(state.entities):
        return state
    had = _read_int(OWNED, state.entities.head(world.seats))

    def receive(hand: _Hand, inventory: _Inventory) -> _Hand:
        is_new = had[:, None] >> jnp.arange(inventory.owned.shape[1], dtype=jnp.int32)[None] & 1 == 0
        newest = inventory.best(inventory.owned & is_new, hand.pending)
        return hand._replace(pending=jnp.where(hand.weapon < 0, newest, hand.pending))

    return _change_hand(world, state, mask, receive)


@standard_promotion()
def select_weapon(world: World, state: State, mask: Bool[Array, " players"], weapon: Int[Array, ""] | int) -> State:
    """Switches to the weapon with an index in `Weapons.names`, if the player has it and its ammunition."""

    def select(hand: _Hand, inventory: _Inventory) -> _Hand:
        is_chosen = jnp.arange(inventory.owned.shape[1], dtype=jnp.int32)[None] == weapon
        pending = inventory.best(inventory.usable & is_chosen, hand.pending)
        return hand._replace(pending=jnp.where(jnp.any(inventory.in_hand & is_chosen, axis=1), -1, pending))

    return _change_hand(world, state, mask, select)


def switch_to_reloaded(world: World, before: State, after: State) -> State:
    """A player who holds a weak weapon, or none, switches to a better one whose ammunition has just risen from 0."""
    stage = cast(Weapons, world.stage_table["weapons"])
    was_empty = stage._read_ammo(before.entities.head(world.seats)) <= 0
    is_weak = np.isin(stage.names, _WEAK_WEAPONS)[None]

    def switch(hand: _Hand, inventory: _Inventory) -> _Hand:
        best = inventory.best(inventory.usable & was_empty, -1)
        switches = (hand.pending < 0) & (best > hand.weapon) & ~jnp.any(inventory.in_hand & ~is_weak, axis=1)
        return hand._replace(pending=jnp.where(switches, best, hand.pending))

    switched = _change_hand(world, after, jnp.ones(world.seats, bool), switch)
    return after.replace(entities=PENDING_WEAPON.write(after.entities, PENDING_WEAPON.read(switched.entities)))


def _change_hand(
    world: World, state: State, mask: Bool[Array, " players"], change: Callable[[_Hand, _Inventory], _Hand]
) -> State:
    stage = world.stage_table.get("weapons")
    if not isinstance(stage, Weapons):
        return state
    players = state.entities.head(world.seats)
    hand = _Hand.read(players)
    inventory = stage._read_inventory(players, hand.weapon)
    hand = change(hand, inventory)
    changes = hand.attributes() | {OWNED: inventory.owned_bits}
    changes |= {row: jnp.where(hand.weapon < 0, -1, row.read(players)) for row in (WEAPON_ROW, FLASH_ROW)}
    return state.replace(entities=state.entities.with_rows_where(mask, 0, **by_name(changes)))


def _set_initial_attributes(context: BuildContext, clips: Clips) -> None:
    """A player starts with its kind's `weapons`, and began to raise the first when the level's own clock started."""
    table = context.kind_table
    start_tick = context.spec.episode.start_tick
    context.set_initial(PHASE_START, -start_tick)
    context.set_initial(WEAPON_Y, _LOWERING_SPEED * max(_SWITCH_TICKS - start_tick, 0))

    if start_tick >= _SWITCH_TICKS and not all(weapon.autofire for weapon in table.weapons.values()):
        context.set_initial(HELD, 0b10)  # the weapon has been ready for a tick, with the trigger released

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

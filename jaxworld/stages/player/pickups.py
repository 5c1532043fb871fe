"""The stages for items that players pick up by walking over them, and for the powers that some items give."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import NIGHT_VISION, Attribute, by_name, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.surrogates import gradient_only
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import TAKEN
from jaxworld.stages.collision import Boxes, body_height
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.counters import ITEM_COUNT, is_listed
from jaxworld.stages.player.weapons import PENDING_WEAPON, Weapons, switch_to_reloaded
from jaxworld.stages.surrogates import soft_contact

if TYPE_CHECKING:
    from jaxworld.worlds.build.kind_table import KindTable

# A world has armour, or a power, only if an item gives it or a kind starts with it.
ARMOUR = Attribute("armour", Pool.PLAYERS, "points")
ARMOUR_FRACTION = Attribute("armour_share", Pool.PLAYERS, "fraction of the damage that the armour absorbs")
INVULNERABILITY = Attribute("invulnerable", Pool.PLAYERS, "ticks left")
INVISIBILITY = Attribute("invisible", Pool.PLAYERS, "ticks left")
RADIATION_SUIT = Attribute("shielded", Pool.PLAYERS, "ticks left")
POWERS = (INVULNERABILITY, INVISIBILITY, RADIATION_SUIT, NIGHT_VISION)

_HEALTH = "health"  # the one thing that an item can give that is a field and not an attribute
_NO_LIMIT = 1e9
_AMMO_BONUS = 2.0  # multiplies ammunition on the easiest and the hardest skill

_Inventory = dict[str, Float[Array, ""]]  # a player's amount of everything that items give


class Pickups(struct.PyTreeNode):
    """An item raises health or attributes by an amount, up to a limit. It stays where it is if it would raise nothing.

    A player's attribute `most_NAME` lifts every limit of NAME to at least its own value, as Doom's backpack does.
    """

    amount: dict[str, Float[Array, " kinds"]]  # by "health" or the name of an attribute
    limit: dict[str, Float[Array, " kinds"]]
    always: Bool[Array, " kinds"]  # it is picked up even if it raises nothing

    tunable = ("amount", "limit")
    adds = (TAKEN,)
    reads = ("entities.attributes",)  # ammunition may make a player switch weapons, which depends on all that it has

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        fields = ("entities.health" if name == _HEALTH else Attribute(name, Pool.PLAYERS) for name in self.amount)
        return paths("entities.active", TAKEN, ITEM_COUNT, PENDING_WEAPON, *fields)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some item can be picked up. Without combat, only keys can."""
        stage = cls._from_items(context)
        if context.has_combat and context.has(ARMOUR):  # the two come together, whether an item or a kind gives it
            context.add(ARMOUR, ARMOUR_FRACTION)
        return stage

    @classmethod
    def _from_items(cls, context: BuildContext) -> Self | None:
        table = context.kind_table
        names = table.pickup_fields
        if context.has_combat:
            is_needed = context.has_slots(Pool.ITEMS) and (bool(names) or table.any("always_taken"))
        else:
            names = names.intersection(context.terrain.keys)
            is_needed = bool(names)
        if not is_needed:
            return None

        amount = {}
        limit = {}
        for name in sorted(names):
            amount[name], limit[name] = read_gifts(table, name)
            if name != _HEALTH:
                context.add(Attribute(name, Pool.PLAYERS))
        return from_numpy(cls)(amount, limit, table.column("always_taken", bool) & context.has_combat)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        before = state
        for player in range(world.seats):
            state = self._collect(world, state, player)
        weapons = world.stage_table.get("weapons")
        if isinstance(weapons, Weapons) and len(weapons.names) > 1 and self.amount.keys() & set(weapons.ammo):
            state = switch_to_reloaded(world, before, state)
        return state

    def _collect(self, world: World, state: State, player: int) -> State:
        """Picks up at most one item, so that each item is judged by what the previous one left."""
        kinds = world.kinds
        entities = state.entities
        pool = kinds.slots(Pool.ITEMS)
        items = entities.in_range(pool)
        body = Body(take(kinds.radius, entities.kind[player]), body_height(kinds, entities, player))
        is_touched = Boxes.from_entities(kinds, items, items.active).overlaps(entities.position[player], body)
        is_touched &= entities.activity[player] < Activity.DEATH
        inventory = self._read_inventory(entities, player)

        def pick_up(carry: tuple[Array, Array, _Inventory]) -> tuple[Array, Array, _Inventory]:
            active, taken, _ = carry
            gains = self._gains(inventory)
            is_wanted = is_touched & take(self.always | (sum(gains.values()) > 0), items.kind)
            index = jnp.max(jnp.where(is_wanted, jnp.arange(len(pool), dtype=jnp.int32), -1))
            kind = take(items.kind, jnp.maximum(index, 0))
            is_picked = jnp.arange(len(active)) == jnp.where(index < 0, -1, pool.start + index)
            raised = {name: inventory[name] + (index >= 0) * take(gains[name], kind) for name in inventory}
            return active & ~is_picked, taken | is_picked, raised

        active, taken, raised = if_any_in_batch(is_touched, pick_up, (entities.active, TAKEN.read(state), inventory))
        if world.softness:
            contact = gradient_only(soft_contact(world.softness, world, state)[player, pool.start : pool.stop])
            gains = self._gains(inventory)
            raised = {name: raised[name] + contact @ take(gains[name], items.kind) for name in gains}
        if ITEM_COUNT.is_in(entities):
            counts = take(is_listed(world, kinds.counted_items), entities.kind)
            raised[ITEM_COUNT.name] = ITEM_COUNT.read(entities)[player] + jnp.sum(counts & entities.active & ~active)
        entities = entities.replace(active=active).with_slot(player, **raised)
        return TAKEN.write(state.replace(entities=entities), taken)

    def _read_inventory(self, entities: Entities, player: int) -> _Inventory:
        fields = entities.attributes | {_HEALTH: entities.health}
        return {name: fields[name][player] for name in self.amount}

    def _gains(self, inventory: _Inventory) -> dict[str, Float[Array, " kinds"]]:
        """Returns what an item of each kind would add to an inventory."""
        gains = {}
        for name, held in inventory.items():
            limit = self.limit[name]
            if f"most_{name}" in inventory:
                limit = jnp.maximum(limit, inventory[f"most_{name}"])
            gains[name] = jnp.clip(limit - held, 0, self.amount[name])
        return gains


def read_gifts(table: KindTable, name: str) -> tuple[Float[np.ndarray, " kinds"], Float[np.ndarray, " kinds"]]:
    """Returns how much health, or of an attribute, each kind gives on the world's skill, and up to what limit."""
    gifts = [kind.gives.get(name, (0, 0)) for kind in table.kinds.values()]
    amount, limit = np.array([gift if isinstance(gift, tuple) else (gift, _NO_LIMIT) for gift in gifts], float).T
    is_ammo = any(weapon.ammo == name for weapon in table.weapons.values())
    return amount * _AMMO_BONUS if is_ammo and (table.is_easiest or table.is_nightmare) else amount, limit


class Powers(struct.PyTreeNode):
    """Counts down the players' powers."""

    names: tuple[str, ...] = struct.field(pytree_node=False)  # of the POWERS that the world has
    slots: int = struct.field(pytree_node=False)  # the players

    reads = ()

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        return paths(*self._powers())

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the world has any power."""
        names = tuple(power.name for power in POWERS if context.has(power))
        if not (context.has_combat and names):
            return None
        return cls(names, context.pool_end(Pool.PLAYERS))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        ticks_left = {power: jnp.maximum(power.read(state.entities)[: self.slots] - 1, 0) for power in self._powers()}
        return state.replace(entities=state.entities.with_head(**by_name(ticks_left)))

    def _powers(self) -> list[Attribute]:
        return [power for power in POWERS if power.name in self.names]

"""Works out what each class means to a script that gives it to a player, takes it away or counts it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxworld.core.attributes import Attribute
from jaxworld.core.kinds import Pool
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.acs.tables import Items
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.pickups import ARMOUR, POWERS, read_gifts
from jaxworld.stages.player.weapons import ownership
from jaxworld.worlds.acs.program import Role
from jaxworld.worlds.doom.actors.classes import ActorClass
from jaxworld.worlds.level import LevelScripts

_HEALTH = "health"
_INVENTORY_OPERATIONS = {"give", "take_away", "clear_inventory", "count_inventory", "set_weapon", "holds_weapon"}
_FIELD_OF_ABSTRACT_CLASS = {"health": _HEALTH, "armor": ARMOUR.name, "basicarmor": ARMOUR.name}
# These only top up another class's ammunition, so a player never has any of them.
_AMMO_PACKS = ("clipbox", "shellbox", "rocketbox", "cellpack")


class _Item(NamedTuple):
    """One string's row of `Items`, by field."""

    amount: Mapping[str, float] = MappingProxyType({})
    amount_each: Mapping[str, float] = MappingProxyType({})
    limit: Mapping[str, float] = MappingProxyType({})
    counted: str | None = None
    weapon: int = -1


def add_inventory(context: BuildContext, scripts: Sequence[LevelScripts]) -> None:
    """Adds the attributes for whatever the scripts can give, since no item in the world may give it too."""
    for level in scripts:
        for actor in level.classes[Role.ITEM].values():
            gives = context.kind_table.kinds[actor.kind].gives if actor.kind else {}
            context.add(*(Attribute(name, Pool.PLAYERS) for name in gives if name != _HEALTH))


def build_items(context: BuildContext, scripts: Sequence[LevelScripts]) -> Items | None:
    """Returns the tables, or None if no script touches an inventory."""
    if not any(level.program.operations & _INVENTORY_OPERATIONS for level in scripts):
        return None
    table = context.kind_table
    names = {_HEALTH, *table.pickup_fields, *(ownership(name).name for name in table.weapons)}
    names |= {weapon.ammo for weapon in table.weapons.values() if weapon.ammo}
    fields = tuple(sorted(name for name in names if name == _HEALTH or name in context.attribute_slots))

    strings = max(len(level.program.strings) for level in scripts) + 1
    rows = []
    for level in scripts:
        classes = level.classes.get(Role.ITEM, {})
        rows.append([_describe(context, classes[index]) if index in classes else _Item() for index in range(strings)])

    def by_field(column: str) -> np.ndarray:
        return np.array([[[getattr(item, column).get(field, 0.0) for field in fields] for item in row] for row in rows])

    return from_numpy(Items)(
        amount=by_field("amount").astype(float),
        amount_each=by_field("amount_each").astype(float),
        limit=by_field("limit").astype(float),
        is_counted=np.array([[[item.counted == field for field in fields] for item in row] for row in rows]),
        weapon=np.array([[item.weapon for item in row] for row in rows]),
        fields=fields,
    )


def _describe(context: BuildContext, actor: ActorClass) -> _Item:
    """A script's count replaces the amount of ammunition, health or a token, and multiplies that of armour."""
    table = context.kind_table
    name = actor.name.casefold()
    if actor.kind is None:
        if name == _HEALTH:
            return _Item(amount_each={_HEALTH: 1}, limit={_HEALTH: table.kinds["player"].health}, counted=_HEALTH)
        return _Item(counted=_FIELD_OF_ABSTRACT_CLASS.get(name))

    kind = table.kinds[actor.kind]
    index = table.index(actor.kind)
    gifts = {field: read_gifts(table, field) for field in kind.gives}
    amount = {field: float(amounts[index]) for field, (amounts, _) in gifts.items()}
    limit = {field: float(limits[index]) for field, (_, limits) in gifts.items()}
    if actor.weapon:
        weapon = list(table.weapons).index(actor.weapon) if actor.weapon in table.weapons else -1
        return _Item(amount, {}, limit, ownership(actor.weapon).name, weapon)
    if ARMOUR.name in amount and _HEALTH not in amount:
        return _Item(amount | {ARMOUR.name: 0}, {ARMOUR.name: amount[ARMOUR.name]}, limit)
    if len(amount) != 1 or any(power.name in amount for power in POWERS):
        return _Item(amount, {}, limit)

    (field,) = amount
    gift = kind.gives[field]
    written_amount = gift[0] if isinstance(gift, tuple) else gift
    skill_factor = amount[field] / written_amount if written_amount else 1
    is_held = field != _HEALTH and name not in _AMMO_PACKS
    return _Item({}, {field: skill_factor}, limit, field if is_held else None)

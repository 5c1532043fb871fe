"""Works out what an item of each family of inventory classes gives to the player who picks it up."""

from collections.abc import Mapping

from jaxworld.worlds.doom.actors.blueprint import Blueprint, Entry, snake_case, vocabulary
from jaxworld.worlds.doom.actors.expressions import Arguments, UnsupportedError
from jaxworld.worlds.doom.actors.states import follow

Gifts = dict[str, tuple[float, float]]  # as a kind's `gives`

_MAX_HEALTH = 100  # the limit of an item that names none
_TICKS_PER_SECOND = 35
_CATEGORY_BY_FAMILY = {
    "health": "health",
    "ammo": "ammo",
    "weapon": "weapon",
    "armour": "armour",
    "armour_bonus": "armour",
    "key": "key",
}


def build_item(blueprint: Blueprint, classes: Mapping[str, Blueprint]) -> Entry:
    """Returns the keys that make a kind an item. A weapon's `gives` does not yet hold the weapon itself."""
    if blueprint.flags & {"solid", "shootable", "missile"} or blueprint.labels.get("see"):
        raise UnsupportedError("an item that is solid, shootable or moving")
    gifts = _find_gifts(blueprint, classes)
    is_unconditional = blueprint.family in ("custom", "fake")
    return {
        "category": blueprint.kind.get("category") or _CATEGORY_BY_FAMILY.get(blueprint.family, "powerup"),
        "gives": gifts,
        "always_taken": "alwayspickup" in blueprint.flags or is_unconditional,
    }


def find_ammo(weapon: Blueprint, classes: Mapping[str, Blueprint]) -> tuple[str, float] | None:
    """Returns the attribute that a weapon spends and its limit, or None if it needs no ammo."""
    name = weapon.values.get("weapon.ammotype", "none")
    if name in ("none", ""):
        return None
    if name not in classes or "ammo" not in classes[name].values:
        raise UnsupportedError(f"the unknown ammo {name}")
    attribute, limit = classes[name].values["ammo"]
    return attribute, limit


def _find_gifts(blueprint: Blueprint, classes: Mapping[str, Blueprint], count: float = 0) -> Gifts:
    """A `count` above 0 takes the place of the class's own amount, as it does in A_GiveInventory."""
    values = blueprint.values
    amount = count or values["inventory.amount"]
    match blueprint.family:
        case "health":
            limit = values["inventory.maxamount"] or _MAX_HEALTH
            if amount < 0:  # ZDoom takes this as a percentage of the limit, up to which the item heals
                amount = limit = limit * -amount // 100
            return {"health": (amount, limit)}
        case "ammo":
            return {values["ammo"][0]: (amount, values["ammo"][1])}
        case "weapon":
            ammo = find_ammo(blueprint, classes)
            return {ammo[0]: (values["weapon.ammogive"], ammo[1])} if ammo and values["weapon.ammogive"] else {}
        case "armour" | "armour_bonus":
            limit = values["armor.saveamount" if blueprint.family == "armour" else "armor.maxsaveamount"]
            share = round(min(values["armor.savepercent"], 100) / 100, 6)
            return {"armour": (values["armor.saveamount"], limit), "armour_share": (1, share)}
        case "powerup":
            return _power_gifts(blueprint)
        case "custom" if not blueprint.inherits_label("pickup"):
            return _pickup_gifts(blueprint, classes)
        case "token" | "key":
            return {f"{snake_case(blueprint.name)}_count": (amount, values["inventory.maxamount"])}
    return dict(blueprint.kind.get("gives", {}))


def _power_gifts(blueprint: Blueprint) -> Gifts:
    if "power" not in blueprint.values or "autoactivate" not in blueprint.flags:
        raise UnsupportedError("a powerup without a Powerup.Type, or that is carried until it is used")
    attribute, default_ticks = blueprint.values["power"]
    duration = blueprint.values["powerup.duration"]  # in ticks, or in seconds if it is negative
    ticks = -duration * _TICKS_PER_SECOND if duration < 0 else duration or default_ticks
    ticks = min(ticks, 2**24)
    return {attribute: (ticks, ticks)}


def _pickup_gifts(blueprint: Blueprint, classes: Mapping[str, Blueprint]) -> Gifts:
    """Returns what the Pickup states of a CustomInventory give."""
    start = blueprint.labels["pickup"]
    gifts: Gifts = {}
    for state in follow(start).states if start else []:
        arguments = state.action
        if not isinstance(arguments, Arguments) or arguments.call.name.lower() in vocabulary()["harmless"]["actions"]:
            continue
        given = _action_gifts(arguments, classes)
        if given.keys() & gifts.keys():
            raise arguments.unsupported("for something that the item already gives")
        gifts |= given
    return gifts


def _action_gifts(arguments: Arguments, classes: Mapping[str, Blueprint]) -> Gifts:
    name = arguments.call.name.lower()
    if name == "healthing":
        limit = arguments.number(1, 0)
        return {"health": (arguments.number(0), {0: _MAX_HEALTH, 1: 2 * _MAX_HEALTH}.get(int(limit), limit))}
    if name != "a_giveinventory":
        raise arguments.unsupported()
    arguments.limit(2)
    item = classes.get(arguments.text(0))
    if item is None or item.unsupported or item.family in ("actor", "spawner", "weapon", "custom"):
        raise arguments.unsupported(f"of {arguments.text(0)}")
    if item.family == "key" and item.is_stock:
        return dict(item.kind.get("gives", {}))
    count = arguments.number(1, 0) or 1
    return _find_gifts(item, classes, count * item.values["inventory.amount"] if item.family == "health" else count)

"""Applies a DECORATE definition's properties, flags and states to what it inherits."""

import dataclasses
from collections import ChainMap
from collections.abc import Mapping

from jaxworld.worlds.doom.actors.blueprint import Blueprint, snake_case, vocabulary
from jaxworld.worlds.doom.actors.expressions import Arguments, Dice, UnsupportedError
from jaxworld.worlds.doom.actors.states import link_states
from jaxworld.worlds.formats.wad.decorate import ActorDefinition, Expression

MAX_CLASS_DEPTH = 32  # ancestors of one class
_MAX_PROBLEMS = 8  # that are named for one class
_MISSILE_DICE = 8
_ALWAYS = 255  # as the probability of a drop, out of 255
_DEFAULT_MAX_AMOUNT = 25  # that `Inventory.DefMaxAmount` gives


def inherit(actor: ActorDefinition, classes: Mapping[str, Blueprint], constants: Mapping[str, Expression]) -> Blueprint:
    """Returns the blueprint of a definition, given the classes before it and the WAD's constants."""
    parent = classes.get(actor.parent.lower())
    if actor.is_old_style:
        return _refuse(actor, "the old format of DECORATE")
    if parent is None:
        return _refuse(actor, f"the unknown parent {actor.parent}")
    if parent.unsupported:
        return Blueprint(actor.name, parent.family, unsupported=parent.unsupported)
    if len(parent.lineage()) > MAX_CLASS_DEPTH:
        return _refuse(actor, f"more than {MAX_CLASS_DEPTH} ancestors")

    own_constants = {**parent.constants, **actor.constants}
    all_constants = ChainMap(own_constants, constants)  # type: ignore[arg-type]
    child = Blueprint(actor.name, parent.family, parent, dict(parent.kind), parent.weapon, dict(parent.values))
    flags = set(parent.flags)
    problems = []
    if any(call.name.lower() == "dropitem" for call in actor.properties):
        child.values["drops"] = ()  # a class's own list replaces its parent's
    for call in actor.properties:
        try:
            _apply_property(child, flags, Arguments(call, all_constants))
        except UnsupportedError as error:
            problems.append(str(error))
    if child.family == "ammo" and "ammo" not in child.values:  # a direct child of Ammo is a new type of it
        child.values["ammo"] = (f"{snake_case(actor.name)}_count", child.values["inventory.maxamount"])

    labels = parent.labels
    try:
        ancestors = {ancestor.name.lower(): ancestor.labels for ancestor in parent.lineage()}
        labels = link_states(actor, ancestors | {"super": parent.labels}, all_constants)
    except UnsupportedError as error:
        problems.append(str(error))
    return dataclasses.replace(
        child,
        flags=frozenset(flags),
        labels=labels,
        constants=own_constants,
        unsupported=tuple(problems[:_MAX_PROBLEMS]),
    )


def _refuse(actor: ActorDefinition, what: str) -> Blueprint:
    return Blueprint(actor.name, "actor", unsupported=(f"{what} at {actor.place}",))


def _apply_property(child: Blueprint, flags: set[str], arguments: Arguments) -> None:
    words = vocabulary()
    name = arguments.call.name.lower()
    name = name.removesuffix("1") if name.startswith("weapon.ammo") else name
    if name[0] in "+-":
        _apply_flag(flags, arguments)
    elif name in ("monster", "projectile"):
        flags.update(words["flags"][name])
    elif name == "clearflags":
        flags.clear()
    elif name in words["keys"]:
        arguments.limit(1)
        child.kind[words["keys"][name]] = arguments.number(0)
    elif name in words["numbers"] or name == "explosionradius":
        arguments.limit(1)
        child.values[name] = arguments.number(0)
    elif name in words["fixed"]:
        arguments.require(0, words["fixed"][name], f"a value other than {words['fixed'][name]}")
    elif name == "inventory.defmaxamount":
        child.values["inventory.maxamount"] = _DEFAULT_MAX_AMOUNT
    elif name == "damage":
        # A plain number is multiplied by a die, and an expression in parentheses is not.
        is_exact = arguments.text(0).startswith("(")
        child.values[name] = arguments.dice(0) if is_exact else Dice(arguments.number(0), _MISSILE_DICE)
    elif name == "renderstyle" and arguments.text(0) in words["render_styles"]:
        child.values[name] = words["render_styles"][arguments.text(0)]
    elif name == "powerup.type" and arguments.text(0).removeprefix("power") in words["powers"]:
        child.values["power"] = words["powers"][arguments.text(0).removeprefix("power")]
    elif name == "weapon.ammotype":
        child.values[name] = arguments.text(0)
    elif name == "dropitem":
        _add_drop(child, arguments)
    elif name not in words["harmless"]["properties"]:
        raise arguments.unsupported(arguments.text(0, "") if name in ("renderstyle", "powerup.type") else "")


def _apply_flag(flags: set[str], arguments: Arguments) -> None:
    flag = arguments.call.name[1:].lower().rpartition(".")[2]
    if arguments.call.name[0] == "-":
        flags.discard(flag)
    elif flag in vocabulary()["flags"]["simulated"]:
        flags.add(flag)
    elif flag not in vocabulary()["harmless"]["flags"]:
        raise arguments.unsupported()


def _add_drop(child: Blueprint, arguments: Arguments) -> None:
    if arguments.number(1, _ALWAYS) < _ALWAYS:
        raise arguments.unsupported("with a probability")
    if child.family != "spawner":  # for a RandomSpawner, this argument is a weight
        arguments.require(2, -1, "an amount")
    if arguments.text(0) not in ("none", ""):
        child.values["drops"] += (arguments.text(0),)

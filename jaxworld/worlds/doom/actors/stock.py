"""Derives the blueprints of ZDoom's stock classes from the library's kinds, so that DECORATE can inherit from them."""

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.stages.clips import Cue
from jaxworld.worlds.doom.actors.blueprint import Blueprint, Entry, vocabulary
from jaxworld.worlds.doom.actors.expressions import Dice
from jaxworld.worlds.doom.actors.states import Effect, State, states_from_clip
from jaxworld.worlds.doom.actors.weapons import SELECTION_ORDERS
from jaxworld.worlds.spec import KindSpec, WeaponSpec

DROPPED_PREFIX = "dropped_"  # of the kind of an item that a monster has dropped, which gives half the ammo
ATTACK_KEYS = ("melee", "ranged", "burst", "attack")
REFERENCE_KEYS = ("projectile", "summons")  # of an attack


@functools.cache
def class_table() -> dict[str, Any]:
    """Returns the tables of classes.toml."""
    return tomllib.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))


class Stock:
    """The library, seen as ZDoom's classes. A class is left out if the library lacks its kind.

    Attributes:
        kinds: The keys of the library's kinds, with inheritance applied.
        weapons: The same for its weapons.
        blueprints: By lower-case class name.
    """

    def __init__(self, kinds: Mapping[str, KindSpec], weapons: Mapping[str, WeaponSpec]) -> None:
        table = class_table()
        self._specs = kinds
        self._class_by_kind = {kind: name.lower() for name, kind in table["kinds"].items()}
        self.kinds = {name: kind.model_dump(exclude_unset=True) for name, kind in kinds.items()}
        self.weapons = {name: weapon.model_dump(exclude_unset=True) for name, weapon in weapons.items()}

        blueprints = [self._from_kind(name, kind) for name, kind in table["kinds"].items() if kind in kinds]
        blueprints += [_abstract(name, **keys) for name, keys in table["abstract"].items()]
        blueprints += [_abstract(name, "actor") for name in table["effects"]]
        for name in table["unsupported"]:
            blueprints.append(Blueprint(name, "actor", unsupported=(f"the class {name}",)))
        self.blueprints = {blueprint.name.lower(): blueprint for blueprint in blueprints}

    def _from_kind(self, name: str, kind_name: str) -> Blueprint:
        spec = self._specs[kind_name]
        kind = self._with_class_references(self.kinds[kind_name])
        weapon_name = next((weapon for weapon in self.weapons if f"has_{weapon}" in spec.gives), None)
        weapon = self._with_class_references(self.weapons[weapon_name]) if weapon_name else {}
        labels = _kind_labels(kind) | _weapon_labels(weapon)
        if name.startswith(("Marine", "ScriptedMarine")):
            labels |= self._marine_labels(labels["see"])

        family, item_values = _item_values(spec, weapon)
        values = _default_values() | item_values
        values |= {"painchance": spec.pain_chance * 256, "renderstyle": spec.blend}
        values |= {"minmissilechance": spec.reluctance * 256}
        values |= dict(zip(("meleethreshold", "maxtargetrange"), spec.shoots_within, strict=True))
        if spec.health:
            values["health"] = spec.health
        if spec.drops:
            values["drops"] = (kind["drops"],)
        if hit := spec.impact or (spec.ranged if spec.ranged and spec.ranged.charge else None):
            values["damage"] = Dice(hit.damage, hit.dice)
        if weapon.get("ammo"):
            values["weapon.ammotype"] = self._ammo_class(weapon["ammo"])
        return Blueprint(
            name,
            family,
            kind=kind,
            weapon=weapon,
            values=values,
            flags=_flags(spec, family, weapon),
            labels=labels,
            is_stock=True,
            stock_kind=kind_name,
            stock_weapon=weapon_name,
        )

    def _with_class_references(self, entry: Entry) -> Entry:
        entry = dict(entry)
        if "drops" in entry:
            entry["drops"] = self._class_by_kind[entry["drops"].removeprefix(DROPPED_PREFIX)]
        for key in entry.keys() & ATTACK_KEYS:
            references = entry[key].keys() & REFERENCE_KEYS
            entry[key] = entry[key] | {name: self._class_by_kind[entry[key][name]] for name in references}
        return entry

    def _ammo_class(self, attribute: str) -> str:
        return next(self._class_by_kind[name] for name, kind in self._specs.items() if kind.gives.keys() == {attribute})

    def _marine_labels(self, see: State | None) -> dict[str, State | None]:
        labels: dict[str, State | None] = {}
        for label, (kind_name, clip) in class_table()["marine_labels"].items():
            if kind_name in self.kinds:
                kind = self._with_class_references(self.kinds[kind_name])
                labels[label] = _attack_states(kind, clip, label, see)
        return labels


def _default_values() -> dict[str, Any]:
    return {**vocabulary()["numbers"], "damage": Dice(0, 1), "drops": (), "renderstyle": "opaque"}


def _abstract(name: str, family: str, flags: tuple[str, ...] = (), values: Mapping[str, Any] = {}) -> Blueprint:
    labels = _weapon_labels({}) if family == "weapon" else {}
    all_values = _default_values() | dict(values)
    return Blueprint(name, family, values=all_values, flags=frozenset(flags), labels=labels, is_stock=True)


def _flags(spec: KindSpec, family: str, weapon: Entry) -> frozenset[str]:
    is_set = {
        "solid": spec.solid,
        "shootable": spec.health,
        "ismonster": spec.category == "monster",
        "countkill": spec.category == "monster" if spec.counts_as_kill is None else spec.counts_as_kill,
        "countitem": spec.counts_as_item,
        "missile": spec.impact,
        "nogravity": spec.impact or spec.floats,
        "float": spec.floats,
        "spawnceiling": spec.hangs,
        "bright": spec.bright,
        "noradiusdmg": spec.blast_proof,
        "missilemore": spec.boldness == 2,
        "alwayspickup": spec.always_taken,
        "autoactivate": family == "powerup",
        "noautofire": not weapon.get("autofire", True),
    }
    return frozenset(flag for flag in is_set if is_set[flag])


def _item_values(spec: KindSpec, weapon: Entry) -> tuple[str, dict[str, Any]]:
    """Returns a kind's family, and the properties from which that family works out what it gives."""
    gifts: dict[str, Any] = spec.gives
    if weapon:
        return "weapon", {
            "weapon.ammogive": gifts.get(weapon.get("ammo", ""), (0, 0))[0],
            "weapon.ammouse": weapon.get("ammo_use", 1),
            "weapon.selectionorder": SELECTION_ORDERS[weapon.get("rank", 0)],
        }
    if spec.category == "armour":
        amount, limit = gifts["armour"]
        share = gifts["armour_share"][1]
        values = {"armor.saveamount": amount, "armor.maxsaveamount": limit, "armor.savepercent": 100 * share}
        return "armour_bonus" if spec.always_taken else "armour", values
    if spec.category == "key":
        return "key", {}
    if len(gifts) != 1:
        return "custom" if spec.always_taken else "actor", {}
    ((attribute, (amount, limit)),) = gifts.items()
    if spec.category == "powerup":
        return "powerup", {"power": (attribute, amount)}
    values = {"inventory.amount": amount, "inventory.maxamount": limit}
    return ("ammo", values | {"ammo": (attribute, limit)}) if spec.category == "ammo" else ("health", values)


def _kind_labels(kind: Entry) -> dict[str, State | None]:
    clips = kind["clips"]
    idle_cue = Cue.LOOK if kind.get("hunts") else Cue.NONE
    spawn = states_from_clip(clips["idle"], "spawn", Effect(), default_cue=idle_cue, loops=True)
    labels: dict[str, State | None] = {"spawn": spawn}
    if kind.get("hunts"):
        see = states_from_clip(clips["move"], "see", Effect(), default_cue=Cue.STRIDE, loops=True)
        labels |= {"see": see, "idle": spawn, "pain": states_from_clip(clips["pain"], "pain", Effect(), see)}
        for label, clip in (("melee", "melee"), ("missile", "ranged")):
            if clips.get(clip):
                labels[label] = _attack_states(kind, clip, label, see)
    death = Effect(attacks={"burst": kind["burst"]} if "burst" in kind else {}, marks=frozenset(["unblock"]))
    for label, clip in (("death", "death"), ("xdeath", "gib")):
        if clip in clips:
            labels[label] = states_from_clip(clips[clip], label, death, lingers=not kind.get("impact"))
    return labels


def _attack_states(kind: Entry, clip: str, label: str, see: State | None) -> State:
    is_mixed = "melee" in kind and kind["clips"].get("melee") in ("", kind["clips"].get("ranged"))
    attacks = {key: kind[key] for key in (("melee", "ranged") if is_mixed else (clip,))}
    keys = {key: kind[key] for key in ("persistence",) if key in kind}
    return states_from_clip(kind["clips"][clip], label, Effect(attacks=attacks, keys=keys), see)


def _weapon_labels(weapon: Entry) -> dict[str, State | None]:
    light_done = State("TNT1", "A", 0, False, None, labels={"lightdone"})
    labels: dict[str, State | None] = {"lightdone": light_done}
    if not weapon:
        return labels
    clips = weapon["clips"]
    ready = states_from_clip(clips["ready"], "ready", Effect(marks=frozenset(["ready"])), loops=True)
    keys: Entry = {key: weapon[key] for key in ("steady", "boost") if key in weapon}
    shot = Effect(attacks={"attack": weapon["attack"]}, keys=keys, marks=frozenset(["ammo", "flash"]))
    labels |= {"ready": ready, "fire": states_from_clip(clips["fire"], "fire", shot, ready)}
    for label, mark in (("select", "raise"), ("deselect", "lower")):
        labels[label] = states_from_clip("TNT1 A:1", label, Effect(marks=frozenset([mark])), loops=True)
    if "flash" in clips:
        labels["flash"] = states_from_clip(clips["flash"], "flash", Effect(), light_done)
    return labels

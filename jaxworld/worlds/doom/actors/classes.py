"""Gives each actor class of a world's WADs its kind and its weapon, with `replaces` applied.

A class's kind is its name in snake case. Where two WADs of one world differ in a class, the later one's kind gets a
suffix, as in `poison_2`. That also happens to a stock class whose sprites differ, or whose drop is replaced.
"""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from jaxworld.core.frame import Semantic
from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.doom.actors.blueprint import Blueprint, Entry, snake_case, vocabulary
from jaxworld.worlds.doom.actors.bodies import build_kind, find_alias
from jaxworld.worlds.doom.actors.expressions import UnsupportedError
from jaxworld.worlds.doom.actors.inheritance import inherit
from jaxworld.worlds.doom.actors.items import build_item
from jaxworld.worlds.doom.actors.stock import ATTACK_KEYS, DROPPED_PREFIX, REFERENCE_KEYS, Stock, class_table
from jaxworld.worlds.doom.actors.weapons import build_weapon
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.decorate import Decorate, read_decorate
from jaxworld.worlds.spec import KindSpec, WeaponSpec, WorldSpec

_MAX_REFERENCE_DEPTH = 16  # classes that drop, fire, summon or turn into one another
_MAX_MESSAGE_LENGTH = 400
_STARTING_WEAPONS = ("fist", "pistol")
_NOT_INHERITED = ("inherits", "number")


class ActorClass(NamedTuple):
    """What one of ZDoom's classes is in a world. The kinds are None for a class that is abstract or unsupported."""

    name: str  # as ZDoom spells it
    kind: str | None  # its own, whose `gives` says what it is in an inventory
    spawns: str | None  # the kind that appears where it is placed or spawned, which `replaces` can change
    weapon: str | None = None
    unsupported: tuple[str, ...] = ()  # what it uses that is not simulated, or what its replacement does
    number: int | None = None  # its editor number, unless that already places `spawns` in the library


class Definitions:
    """The kinds, or the weapons, of all a world's WADs. Equal definitions of a class share one name.

    Attributes:
        entries: Those that are not in the library, or differ from it.
        wad_index: For each name, the first WAD that defines it so, from which its sprites come.
    """

    def __init__(self, library: Mapping[str, Entry], reserved: Collection[str] = ()) -> None:
        self._library = library
        self._taken = {*library, *reserved}
        self._names: dict[str, str] = {}  # by the text of a definition
        self.entries: dict[str, Entry] = {}
        self.wad_index: dict[str, int] = {}

    def add(self, name: str, entry: Entry, is_stock: bool, wad_index: int, sprite_digests: list[str]) -> str:
        """Returns the name of a definition. A stock class that is added first keeps the library's name."""
        identity = json.dumps([name, is_stock, entry, sprite_digests], sort_keys=True)
        if identity in self._names:
            return self._names[identity]
        if not (is_stock and name in self._library and name not in self.wad_index):
            candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            name = next(candidate for candidate in candidates if candidate not in self._taken)
            entry = {key: value for key, value in entry.items() if key not in _NOT_INHERITED}
        if entry != self._library.get(name):
            self.entries[name] = entry
        self._taken.add(name)
        self._names[identity] = name
        self.wad_index[name] = wad_index
        return name


class Actors(NamedTuple):
    """The actor classes of a world. The lists have an item for each of its WADs."""

    kinds: Definitions
    weapons: Definitions
    classes: list[dict[str, ActorClass]]  # by lower-case name
    omissions: list[list[str]]  # what changes play in all of the WAD's maps and is not simulated


def read_actors(wads: Sequence[Wad], stock: Stock, ignore_scripts: bool) -> Actors:
    """Resolves the stock classes and, unless `ignore_scripts` is set, the WADs' DECORATE."""
    reserved_kinds = ["player", *(semantic.name.lower() for semantic in Semantic)]
    actors = Actors(Definitions(stock.kinds, reserved_kinds), Definitions(stock.weapons), [], [])
    for index, wad in enumerate(wads):
        decorate = Decorate() if ignore_scripts else read_decorate(wad)
        linker = _Linker(stock, decorate, actors, index, _digest_sprites(wad) if len(wads) > 1 else {})
        classes = linker.link_all({} if ignore_scripts else class_table()["numbers"])
        for weapon in _STARTING_WEAPONS:
            if weapon in classes and classes[weapon].weapon != weapon:
                raise JaxworldValueError(
                    f"{wad.path}: its {weapon} has other sprites than that of {wads[0].path}, but all levels of a "
                    "world start with the same weapons."
                )
        actors.classes.append(classes)
        actors.omissions.append(linker.replaced_effects())
    return actors


def resolve_editor_numbers(
    classes: Mapping[str, ActorClass], kinds: Mapping[str, KindSpec], spec: WorldSpec
) -> tuple[dict[int, str], dict[int, str]]:
    """Returns the kind that each editor number places, and for each number of an unsupported class, a note on that.

    A number that the world file gives to a kind takes precedence over a class's.
    """
    kind_by_number = {kind.number: name for name, kind in kinds.items() if kind.number is not None}
    overridden = {kind.number for kind in spec.kinds.values()}
    refused = {}
    for actor in classes.values():
        if actor.number is None or actor.number in overridden:
            continue
        if actor.spawns:
            kind_by_number[actor.number] = actor.spawns
        else:
            kind_by_number.pop(actor.number, None)
            refused[actor.number] = f"the actor class {actor.name} ({', '.join(actor.unsupported) or 'abstract'})"
    return kind_by_number, refused


def _digest_sprites(wad: Wad) -> dict[str, str]:
    """Returns a hash of each sprite that the WAD has pictures for. Its TEXTURES lumps can define any, under ""."""
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    for name, lump in sorted(wad.namespace("sprites").items()):
        hashes[name[:4]].update(name.encode() + lump.data)
    for lump in wad.lumps_named("TEXTURES"):
        if b"sprite" in lump.data.lower():
            hashes[""].update(lump.data)
    return {name: value.hexdigest() for name, value in hashes.items()}


@dataclass(frozen=True)
class _Linked:
    kind: str | None = None
    weapon: str | None = None
    entry: Entry = field(default_factory=dict)  # of the kind


class _Linker:
    """Turns the classes of one WAD into kinds and weapons, each after those to which it refers."""

    def __init__(
        self, stock: Stock, decorate: Decorate, actors: Actors, wad_index: int, sprite_digests: Mapping[str, str]
    ) -> None:
        self._stock = stock
        self._actors = actors
        self._wad_index = wad_index
        self._sprite_digests = sprite_digests
        self._blueprints = dict(stock.blueprints)
        self._replacements: dict[str, str] = {}
        self._linked: dict[str, _Linked | UnsupportedError] = {}
        self._in_progress: list[str] = []
        self._numbers: dict[int, str] = {}  # classes by editor number, besides the library's

        constants = {name: (str(value),) for name, value in vocabulary()["constants"].items()} | decorate.constants
        for index, actor in enumerate(decorate.actors):
            key = actor.name.lower()
            if key in self._blueprints:  # as in ZDoom, a name keeps its first meaning
                key = f"{key}@{index}"
            self._blueprints[key] = inherit(actor, self._blueprints, constants)
            if actor.replaces:
                self._replacements[actor.replaces.lower()] = key
            if actor.number:
                self._numbers[actor.number] = key

    def link_all(self, stock_numbers: Mapping[str, int]) -> dict[str, ActorClass]:
        """Returns all the classes, given the editor numbers that stock classes have outside the library."""
        for name, number in stock_numbers.items():
            self._numbers.setdefault(number, name.lower())
        number_by_class = {key: number for number, key in self._numbers.items()}
        return {key: self._describe(key, number_by_class.get(key)) for key in self._blueprints}

    def replaced_effects(self) -> list[str]:
        """Describes each replacement of a visual effect, such as a bullet's puff, that does more than the original."""
        notes = []
        for effect in [*class_table()["effects"], "TeleportFog"]:
            try:
                entry = self._spawn(effect.lower()).entry if effect.lower() in self._replacements else {}
                if any(entry.get(key) for key in ("solid", "health", "hunts", "impact", "gives")):
                    raise UnsupportedError("a replacement that is more than a picture")
            except UnsupportedError as error:
                notes.append(f"the actor class {effect} ({error})")
        return notes

    def _describe(self, key: str, number: int | None) -> ActorClass:
        blueprint = self._blueprints[key]
        own = _Linked()
        spawned = _Linked()
        unsupported: tuple[str, ...] = ()
        try:
            own = _Linked() if self._alias(key) else self._link(key)
            spawned = self._spawn(key)
        except UnsupportedError as error:
            unsupported = (str(error)[:_MAX_MESSAGE_LENGTH],)
        if blueprint.stock_kind and spawned.kind != blueprint.stock_kind:
            library_number = self._stock.kinds[blueprint.stock_kind].get("number")
            number = number or (None if library_number in self._numbers else library_number)
        return ActorClass(blueprint.name, own.kind, spawned.kind, own.weapon, unsupported, number)

    def _alias(self, key: str) -> str | None:
        blueprint = self._blueprints[key]
        return None if blueprint.is_stock or blueprint.unsupported else find_alias(blueprint)

    def _spawn(self, key: str, is_dropped: bool = False) -> _Linked:
        """Links the class that appears when the given one is spawned."""
        asked = key
        for _ in range(_MAX_REFERENCE_DEPTH):
            if key not in self._blueprints:
                raise UnsupportedError(f"the unknown class {key}")
            try:
                if following := self._replacements.get(key) or self._alias(key):
                    key = following
                    continue
                return self._link_dropped(key) if is_dropped else self._link(key)
            except UnsupportedError as error:
                if key == asked and not self._in_progress:
                    raise
                raise UnsupportedError(f"{self._blueprints[key].name}, with {error}") from None
        raise UnsupportedError("classes that replace one another in a circle")

    def _link(self, key: str) -> _Linked:
        if key in self._in_progress or len(self._in_progress) >= _MAX_REFERENCE_DEPTH:
            raise UnsupportedError("classes that spawn one another in a circle")
        if key not in self._linked:
            self._in_progress.append(key)
            try:
                self._linked[key] = self._build(self._blueprints[key])
            except UnsupportedError as error:
                self._linked[key] = error
            self._in_progress.pop()
        linked = self._linked[key]
        if isinstance(linked, UnsupportedError):
            raise UnsupportedError(str(linked))
        return linked

    def _build(self, blueprint: Blueprint) -> _Linked:
        if blueprint.unsupported:
            raise UnsupportedError(", ".join(blueprint.unsupported))
        if blueprint.is_stock and not blueprint.stock_kind:
            return _Linked()

        if blueprint.is_stock:
            kind = blueprint.kind
            weapon = blueprint.weapon
        else:
            kind = {key: value for key, value in build_kind(blueprint).items() if key not in _NOT_INHERITED}
            kind |= build_item(blueprint, self._blueprints) if blueprint.family != "actor" else {}
            weapon = build_weapon(blueprint, self._blueprints) if blueprint.family == "weapon" else {}
        kind = self._resolve_references(kind)
        weapon = self._resolve_references(weapon)
        if not blueprint.is_stock:
            _validate(kind, weapon)

        weapon_name = None
        if weapon:
            weapon_name = self._add(self._actors.weapons, blueprint.stock_weapon, blueprint, weapon)
            ammo = {name: gift for name, gift in kind["gives"].items() if name == weapon.get("ammo")}
            kind["gives"] = {f"has_{weapon_name}": (1, 1), **ammo}
        return _Linked(self._add(self._actors.kinds, blueprint.stock_kind, blueprint, kind), weapon_name, kind)

    def _link_dropped(self, key: str) -> _Linked:
        """Links an item as a monster drops it, with half the ammo."""
        blueprint = self._blueprints[key]
        linked = self._link(key)
        if blueprint.family not in ("ammo", "weapon") or linked.kind is None:
            return linked
        gifts = {name: (max(amount // 2, 1), limit) for name, (amount, limit) in linked.entry["gives"].items()}
        name = DROPPED_PREFIX + (blueprint.stock_kind or snake_case(blueprint.name))
        entry = (self._stock.kinds.get(name) if blueprint.is_stock else None) or {
            key: value for key, value in linked.entry.items() if key not in _NOT_INHERITED
        }
        entry = entry | {"gives": gifts}
        return _Linked(self._add(self._actors.kinds, name, blueprint, entry), linked.weapon, entry)

    def _add(self, definitions: Definitions, name: str | None, blueprint: Blueprint, entry: Entry) -> str:
        sprites = {"", *" ".join(entry["clips"].values()).split()}
        digests = [self._sprite_digests[sprite] for sprite in sorted(sprites & self._sprite_digests.keys())]
        return definitions.add(name or snake_case(blueprint.name), entry, blueprint.is_stock, self._wad_index, digests)

    def _resolve_references(self, entry: Entry) -> Entry:
        """Returns an entry that names kinds where the given one names classes."""
        entry = dict(entry)
        if entry.get("drops"):
            drop = self._spawn(entry["drops"], is_dropped=True)
            if drop.kind is None or any(drop.entry.get(key) for key in ("solid", "health", "hunts", "impact")):
                raise UnsupportedError(f"a drop of {entry['drops']}, which is no item")
            entry["drops"] = drop.kind
        for key, reference in itertools.product(ATTACK_KEYS, REFERENCE_KEYS):
            if entry.get(key) and reference in entry[key]:
                spawned = self._spawn(entry[key][reference])
                if not spawned.entry.get("impact" if reference == "projectile" else "hunts"):
                    what = "projectile" if reference == "projectile" else "monster"
                    raise UnsupportedError(f"an attack with {entry[key][reference]}, which is no {what}")
                entry[key] = entry[key] | {reference: spawned.kind}
        return entry


def _validate(kind: Entry, weapon: Entry) -> None:
    try:
        KindSpec(**kind)
        WeaponSpec(**weapon)
    except ValidationError as error:
        detail = error.errors()[0]
        raise UnsupportedError(f"{detail['input']} as its `{detail['loc'][0]}` ({detail['msg'].lower()})") from None

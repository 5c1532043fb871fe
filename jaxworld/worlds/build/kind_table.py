"""The kinds that a world really uses, as the tables that the core and the renderer read."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.errors import match_name
from jaxworld.stages.cues import Cue
from jaxworld.worlds.art.assets import INVISIBLE
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS
from jaxworld.worlds.build.clips import Clip, parse_clip
from jaxworld.worlds.level import Level
from jaxworld.worlds.spec import MAX_ENTITIES, AttackSpec, Key, KindSpec, Source, WeaponSpec

NIGHTMARE = 5
_PROJECTILES_A_SHOOTER, _MOST_PROJECTILES = 3, 256
_SHOTS_A_PLAYER = 2**8  # over the ticks between two of them
_BROOD, _MOST_SUMMONED = 8, 21  # slots for each summoner, and in all
_RAISED = 8  # drops, for each healer
_ACTIVITIES = [activity.name.lower() for activity in Activity]
_CATEGORIES = [semantic.name.lower() for semantic in Semantic]
# What a kind plays if it gives no clip. "{}" stands for the sprite and frame that its idle clip begins with.
_PLAIN_CLIPS = {
    "move": "{}:3",
    "melee": "{}:12:face {}*:8:attack",
    "ranged": "{}:16:face {}*:8:attack",
    "pain": "{}*:4",
    "heal": "{}*:30",
    "rise": "{}:1",
}
_PLAIN_DEATH = "{}*:4 " + INVISIBLE + " A:1"


def pool_of(name: str, kind: KindSpec) -> Pool:
    if name == "player":
        return Pool.PLAYERS
    if kind.impact:
        return Pool.PROJECTILES
    return Pool.ACTORS if kind.health > 0 or kind.hunts else Pool.OBSTACLES if kind.solid else Pool.ITEMS


@dataclass(frozen=True)
class Cast:
    source: Source
    kinds: dict[str, KindSpec]  # the player first
    weapons: dict[str, WeaponSpec]

    def column(self, field: str, dtype: type = float) -> np.ndarray:
        return np.array([getattr(kind, field) for kind in self.kinds.values()], dtype)

    def index(self, name: str | None) -> int:
        return -1 if name is None else list(self.kinds).index(name.casefold())

    def any(self, field: str) -> bool:
        return any(getattr(kind, field) for kind in self.kinds.values())

    @property
    def is_fast(self) -> bool:
        return self.source.spec.episode.skill == NIGHTMARE

    @property
    def semantic(self) -> np.ndarray:
        where = self.source.where
        names = (
            match_name(k.category, _CATEGORIES, "category", where(("kinds", n, "category")))
            for n, k in self.kinds.items()
        )
        return np.array([_CATEGORIES.index(name) for name in names])

    @functools.cached_property
    def clips(self) -> list[Clip]:
        """Each kind's, in the order of Activity."""
        return [clip for name, kind in self.kinds.items() for clip in self._clips(name, kind)]

    def _clips(self, name: str, kind: KindSpec) -> list[Clip]:
        def where(*key: str) -> str:
            return self.source.where(("kinds", name, *key))

        given = {
            match_name(key, _ACTIVITIES, "clip", where("clips", key)): text for key, text in kind.clips.items() if text
        }
        fast = [match_name(key, _ACTIVITIES, "clip", where("fast_clips")) for key in kind.fast_clips if self.is_fast]
        idle = parse_clip(given.get("idle", "-:10"), where("clips", "idle"), Cue.LOOK, loops=True)
        if pool_of(name, kind) in (Pool.OBSTACLES, Pool.ITEMS):
            return [idle, *[Clip(idle.rows[:1], 1)] * (len(Activity) - 1)]
        still = f"{idle.rows[0].sprite} {idle.rows[0].frame}"
        plain = _PLAIN_CLIPS | {"death": _PLAIN_DEATH, "gib": given.get("death", _PLAIN_DEATH)}
        clips = [idle] + [
            parse_clip(
                given.get(activity, plain[activity].replace("{}", still)),
                where("clips", activity),
                Cue.STRIDE if activity == "move" else Cue.NONE,
                loops=activity == "move",
                fast=activity in fast,
            )
            for activity in _ACTIVITIES[1:]
        ]
        if "rise" not in given and kind.hunts and self.any("heals"):
            clips[Activity.RISE] = clips[Activity.DEATH].backwards()
        return clips

    def clips_of(self, activity: Activity) -> list[Clip]:
        return self.clips[activity :: len(Activity)]

    def caps(self, levels: Sequence[Level]) -> tuple[tuple[int, int], ...]:
        """Each capped kind's number and limit. One that has no `slots` is limited by its pool alone."""
        populations = self._populations(levels, {})
        return tuple(
            (number, MAX_ENTITIES if kind.slots is None else max(counts[name] for counts in populations))
            for number, (name, kind) in enumerate(self.kinds.items())
            if kind.capped
        )

    def _populations(self, levels: Sequence[Level], spare: Mapping[str, int]) -> list[Counter[str]]:
        """For each level, how many of each kind it needs room for."""
        extra: Counter[str] = Counter()
        for entry in self.source.spec.spawns:
            extra[entry.kind.casefold()] += entry.count
        for name, kind in self.kinds.items():
            extra[name] += spare.get(name, 0) if kind.slots is None else kind.slots
        return [extra + Counter(thing.kind for thing in level.things) for level in levels]

    def pool_ends(self, levels: Sequence[Level], spare: Mapping[str, int]) -> tuple[int, ...]:
        """Room for the fullest level, the file's spawns, what rules spawn, and the drops and shots of all these."""
        spec = self.source.spec
        sizes = np.max([self._pool_sizes(counts) for counts in self._populations(levels, spare)], axis=0)
        sizes[Pool.PLAYERS] = spec.episode.taken_seats
        if sizes.sum() > MAX_ENTITIES:
            self.source.refuse(
                ("kinds",), f"this world needs {sizes.sum():,} entity slots; the limit is {MAX_ENTITIES:,}"
            )
        return tuple(np.cumsum(sizes).tolist())

    def _pool_sizes(self, counts: Counter[str]) -> np.ndarray:
        episode = self.source.spec.episode
        sizes, shots, summoners = np.zeros(len(Pool), int), Counter[str](), 0
        for name, count in counts.items():
            kind = self.kinds[name]
            sizes[pool_of(name, kind)] += count
            if episode.combat and kind.drops and (drop := self.kinds[kind.drops.casefold()]).slots is None:
                sizes[pool_of(kind.drops, drop)] += count
            if episode.combat and kind.hunts and kind.ranged and kind.ranged.projectile:
                volley = (
                    max(map(len, kind.ranged.volleys), default=1)
                    * self.clips_of(Activity.RANGED)[self.index(name)].attacks
                )
                shots[kind.ranged.projectile.casefold()] += count * _PROJECTILES_A_SHOOTER * max(volley, 1)
            summoners += count * any(attack and attack.summons for attack in (kind.ranged, kind.burst))
            sizes[Pool.ITEMS] += episode.combat * kind.heals * count * _RAISED
        sizes[Pool.ACTORS] += episode.combat * min(summoners * _BROOD, _MOST_SUMMONED)
        sizes[Pool.PROJECTILES] += episode.taken_seats * max(
            map(self._shots_in_flight, self.weapons.values()), default=0
        )
        sizes[Pool.PROJECTILES] += min(
            sum(n for name, n in shots.items() if self.kinds[name].slots is None), _MOST_PROJECTILES
        )
        return sizes

    def _shots_in_flight(self, weapon: WeaponSpec) -> int:
        if not weapon.attack.projectile or self.kinds[weapon.attack.projectile.casefold()].slots is not None:
            return 0
        fire = parse_clip(weapon.clips["fire"], self.source.where(("weapons",))).rows if "fire" in weapon.clips else []
        period = next((number for number, row in enumerate(fire) if row.cue == Cue.AGAIN), len(fire))
        return max(_SHOTS_A_PLAYER // max(period, 1) if fire else 0, DEFAULT_SLOTS) * max(
            map(len, weapon.attack.volleys), default=1
        )


def choose_cast(
    source: Source, kinds: Mapping[str, KindSpec], weapons: Mapping[str, WeaponSpec], named: Iterable[str]
) -> Cast:
    """The player, the named kinds and those with spare slots, and whatever these can drop, fire or hand over."""
    chosen: dict[str, KindSpec] = {}
    arms: dict[str, WeaponSpec] = {}
    combat = source.spec.episode.combat

    def add_kind(name: str, key: Key) -> KindSpec:
        name = match_name(name, kinds, "kind", source.where(key))
        if name not in chosen:
            chosen[name] = kind = kinds[name]
            if combat:
                add_belongings(name, kind)
        return chosen[name]

    def add_belongings(name: str, kind: KindSpec) -> None:
        if kind.drops and pool_of(kind.drops, add_kind(kind.drops, ("kinds", name, "drops"))) != Pool.ITEMS:
            source.refuse(
                ("kinds", name, "drops"), f"only an item can be dropped, and {kind.drops!r} is solid or alive"
            )
        if kind.gives and pool_of(name, kind) != Pool.ITEMS:
            source.refuse(("kinds", name, "gives"), f"only an item can be picked up, and {name!r} is solid or alive")
        if kind.rises_as and not add_kind(kind.rises_as, ("kinds", name, "rises_as")).hunts:
            source.refuse(("kinds", name, "rises_as"), f"a corpse rises as a kind that hunts, unlike {kind.rises_as!r}")
        if kind.melee and kind.melee.projectile:
            source.refuse(("kinds", name, "melee", "projectile"), "a projectile belongs in `ranged`")
        add_projectile(kind.ranged if kind.hunts else None, ("kinds", name, "ranged", "projectile"))
        for field in ("ranged", "burst"):
            attack, key = getattr(kind, field), ("kinds", name, field, "summons")
            if attack and attack.summons and not (kind.hunts and add_kind(attack.summons, key).hunts):
                source.refuse(key, f"both {name!r} and {attack.summons!r} must hunt, for one to summon the other")
        if kind.burst and kind.burst.projectile:
            source.refuse(("kinds", name, "burst", "projectile"), "a projectile belongs in `ranged`")
        for weapon in [*kind.weapons, *(gift[4:] for gift in kind.gives if gift[4:] in weapons and gift[:4] == "has_")]:
            weapon = match_name(weapon, weapons, "weapon", source.where(("kinds", name, "weapons")))
            arms[weapon] = weapons[weapon]
            add_projectile(arms[weapon].attack, ("weapons", weapon, "attack", "projectile"))

    def add_projectile(attack: AttackSpec | None, key: Any) -> None:
        if attack and attack.projectile and not add_kind(attack.projectile, key).impact:
            source.refuse(key, f"{attack.projectile!r} is no projectile: give that kind an `impact`")

    for name in ["player", *sorted({*named, *(name for name in source.spec.kinds if kinds[name].slots)})]:
        add_kind(name, ("kinds",))
    for name in source.spec.weapons if combat else ():
        arms[name] = weapons[name]
        add_projectile(arms[name].attack, ("weapons", name, "attack", "projectile"))
    return Cast(source, chosen, dict(sorted(arms.items(), key=lambda item: item[1].rank)))

"""Selects the kinds and weapons that a world uses, and derives their columns, clips and numbers of entity slots."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.config.tables import KeyPath
from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.errors import match_name
from jaxworld.stages.clips import Clip, Cue, parse_clip
from jaxworld.stages.player.weapons import CLIPS, ownership
from jaxworld.worlds.art.assets import INVISIBLE_SPRITE
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS
from jaxworld.worlds.level import Level
from jaxworld.worlds.spec import MAX_ENTITIES, AttackSpec, KindSpec, Source, WeaponSpec

_EASIEST_SKILL = 1
_NIGHTMARE_SKILL = 5

# Slots for what appears during an episode
_PROJECTILES_PER_MONSTER = 3  # times the projectiles of one ranged clip
_PROJECTILES_PER_REFIRING_MONSTER = 12  # an arachnotron's, over 2,048 units
_MAX_MONSTER_PROJECTILES = 256
_PLAYER_PROJECTILE_LIFETIME = 256  # ticks for which a player's projectile is assumed to keep its slot
_SLOTS_PER_SUMMONER = 8
_MAX_SUMMONED = 21
_DROPS_PER_HEALER = 8  # a revived monster drops its item again
_MEAN_RESPAWN_TICKS = 2058  # from a monster's death to its return, on skill 5
_MAX_LATER_DROPS = 1024
DEFAULT_EPISODE_TICKS = 4200  # that a task without a timeout gets room for

_ACTIVITIES = [activity.name.lower() for activity in Activity]
_CATEGORIES = [semantic.name.lower() for semantic in Semantic]
# The clips of a kind that gives none. "{}" stands for the sprite and the frame that its idle clip begins with.
_DEFAULT_CLIPS = {
    "move": "{}:3",
    "melee": "{}:12:face {}*:8:attack",
    "ranged": "{}:16:face {}*:8:attack",
    "pain": "{}*:4",
    "heal": "{}*:30",
    "rise": "{}:1",
    "death": "{}*:4 " + INVISIBLE_SPRITE + " A:1",
}
_DEFAULT_IDLE_CLIP = "-:10"
_DEFAULT_WEAPON_CLIPS = {"ready": "-:1", "fire": "-:2 -*:4:attack -:6 -:2:again", "flash": f"{INVISIBLE_SPRITE} A:1"}


def choose_pool(name: str, kind: KindSpec) -> Pool:
    """Returns the pool in which the entities of a kind live."""
    if name == "player":
        return Pool.PLAYERS
    if kind.impact:
        return Pool.PROJECTILES
    if kind.health > 0 or kind.hunts:
        return Pool.ACTORS
    return Pool.OBSTACLES if kind.solid else Pool.ITEMS


@dataclass(frozen=True)
class KindTable:
    """The specs of the kinds and weapons that one world uses. Its arrays and lists have one entry per kind.

    Attributes:
        source: The world's spec.
        kinds: By name, with the player first. A kind's place here is its number in `entities.kind`.
        weapons: By name, from the lowest rank to the highest.
    """

    source: Source
    kinds: dict[str, KindSpec]
    weapons: dict[str, WeaponSpec]

    default_attack = AttackSpec()  # stands in for an attack that a kind does not have

    def column(self, field: str, dtype: type = float) -> np.ndarray:
        """Returns one field of every kind's spec, as a new array."""
        return np.array([getattr(kind, field) for kind in self.kinds.values()], dtype)

    def any(self, field: str) -> bool:
        """Returns whether some kind sets a field to a true value."""
        return any(getattr(kind, field) for kind in self.kinds.values())

    def index(self, name: str | None) -> int:
        """Returns the number of the named kind, or -1 for None."""
        return -1 if name is None else list(self.kinds).index(name.casefold())

    @property
    def is_easiest(self) -> bool:
        """Whether the world has the lowest skill."""
        return self.source.spec.episode.skill == _EASIEST_SKILL

    @property
    def is_nightmare(self) -> bool:
        """Whether the world has the highest skill, on which monsters are fast and respawn."""
        return self.source.spec.episode.skill == _NIGHTMARE_SKILL

    @property
    def semantic(self) -> Int[np.ndarray, " kinds"]:
        """Each kind's class in the semantic segmentation."""
        classes = []
        for name, kind in self.kinds.items():
            where = self.source.where(("kinds", name, "category"))
            classes.append(_CATEGORIES.index(match_name(kind.category, _CATEGORIES, "category", where)))
        return np.array(classes)

    @property
    def speeds(self) -> Float[np.ndarray, " kinds"]:
        """Each kind's speed on the world's skill: units per stride for a monster, and per tick for a projectile."""
        speeds = self.column("speed")
        for index, kind in enumerate(self.kinds.values()):
            if self.is_nightmare and kind.fast_speed is not None:
                speeds[index] = kind.fast_speed
        return speeds

    @property
    def monster_speeds(self) -> Float[np.ndarray, " kinds"]:
        """The `speeds` of the kinds that hunt, and 0 for the others."""
        return self.speeds * self.column("hunts", bool)

    @property
    def ranged_attacks(self) -> list[AttackSpec]:
        """The ranged attack of each kind that hunts and has one, and `default_attack` for the others."""
        return [kind.ranged if kind.hunts and kind.ranged else self.default_attack for kind in self.kinds.values()]

    @property
    def death_attacks(self) -> list[AttackSpec]:
        """Each kind's `burst`, or `default_attack`."""
        return [kind.burst or self.default_attack for kind in self.kinds.values()]

    @property
    def death_attack_delays(self) -> Int[np.ndarray, " kinds"]:
        """The ticks from each kind's death to its `burst`, or -1 if it has none."""
        delays = []
        for kind, clip in zip(self.kinds.values(), self.clips_for(Activity.DEATH), strict=True):
            # An actor dies after the stages that carry out bursts have run, so its burst takes at least one tick.
            min_delay = 0 if kind.impact else 1
            delays.append(max(clip.first_attack, min_delay) if kind.burst else -1)
        return np.array(delays)

    @property
    def leaves_no_corpse(self) -> Bool[np.ndarray, " kinds"]:
        """Whether each kind's death clip ends on the invisible sprite."""
        return np.array([clip.rows[-1].sprite == INVISIBLE_SPRITE for clip in self.clips_for(Activity.DEATH)])

    @property
    def pickup_fields(self) -> set[str]:
        """The names of everything that some item gives: attributes, and "health"."""
        return {name for kind in self.kinds.values() for name in kind.gives}

    # Clips

    @functools.cached_property
    def clips(self) -> list[Clip]:
        """The clips of all kinds. Each kind has one per Activity, in that order."""
        return [clip for name, kind in self.kinds.items() for clip in self._parse_kind_clips(name, kind)]

    @functools.cached_property
    def weapon_clips(self) -> list[Clip]:
        """The clips of all weapons. Each weapon has one per entry of CLIPS, in that order."""
        return [clip for name, weapon in self.weapons.items() for clip in self._parse_weapon_clips(name, weapon)]

    def clips_for(self, activity: Activity) -> list[Clip]:
        """Returns each kind's clip for one activity."""
        return self.clips[activity :: len(Activity)]

    def _parse_kind_clips(self, name: str, kind: KindSpec) -> list[Clip]:
        def where(*key: str) -> str:
            return self.source.where(("kinds", name, *key))

        texts = {
            match_name(key, _ACTIVITIES, "clip", where("clips", key)): text for key, text in kind.clips.items() if text
        }
        fast_clips = kind.fast_clips if self.is_nightmare else []
        fast_clips = [match_name(key, _ACTIVITIES, "clip", where("fast_clips")) for key in fast_clips]
        idle = parse_clip(texts.get("idle", _DEFAULT_IDLE_CLIP), where("clips", "idle"), Cue.LOOK, loops=True)
        if choose_pool(name, kind) in (Pool.OBSTACLES, Pool.ITEMS):
            still = Clip(idle.rows[:1], loop=1)
            return [idle] + [still] * (len(Activity) - 1)

        first_frame = f"{idle.rows[0].sprite} {idle.rows[0].frame}"
        defaults = _DEFAULT_CLIPS | {"gib": texts.get("death", _DEFAULT_CLIPS["death"])}
        clips = [idle]
        for activity in _ACTIVITIES[1:]:
            text = texts.get(activity, defaults[activity].replace("{}", first_frame))
            is_move = activity == "move"
            cue = Cue.STRIDE if is_move else Cue.NONE
            clips.append(parse_clip(text, where("clips", activity), cue, loops=is_move, fast=activity in fast_clips))
        if "rise" not in texts and kind.hunts and self.any("heals"):
            clips[Activity.RISE] = clips[Activity.DEATH].reverse()
        return clips

    def _parse_weapon_clips(self, name: str, weapon: WeaponSpec) -> list[Clip]:
        def where(key: str) -> str:
            return self.source.where(("weapons", name, "clips", key))

        texts = {match_name(key, CLIPS, "clip", where(key)): text for key, text in weapon.clips.items()}
        texts = _DEFAULT_WEAPON_CLIPS | texts
        return [parse_clip(texts[key], where(key), loops=key == "ready") for key in CLIPS]

    # Slots

    def caps(self, levels: Sequence[Level]) -> tuple[tuple[int, int], ...]:
        """Returns the number and the limit of each capped kind. One without `slots` is limited only by its pool."""
        populations = self._populations(levels, {})
        caps = []
        for index, (name, kind) in enumerate(self.kinds.items()):
            if kind.capped:
                limit = MAX_ENTITIES if kind.slots is None else max(counts[name] for counts in populations)
                caps.append((index, limit))
        return tuple(caps)

    def pool_ends(self, levels: Sequence[Level], spare: Mapping[str, int]) -> tuple[int, ...]:
        """Returns the slot after the last of each pool.

        There is room for the fullest level, the world file's spawns, the `spare` slots of the kinds that rules spawn,
        and for what all of these drop, fire and summon.
        """
        has_scripts = any(level.scripts for level in levels)
        sizes = np.max([self._pool_sizes(counts, has_scripts) for counts in self._populations(levels, spare)], axis=0)
        sizes[Pool.PLAYERS] = self.source.spec.episode.total_players
        if sizes.sum() > MAX_ENTITIES:
            self.source.fail(
                ("kinds",), f"this world needs {sizes.sum():,} entity slots; the limit is {MAX_ENTITIES:,}"
            )
        return tuple(np.cumsum(sizes).tolist())

    def _populations(self, levels: Sequence[Level], spare: Mapping[str, int]) -> list[Counter[str]]:
        """Returns for each level how many entities of each kind it needs room for."""
        extra: Counter[str] = Counter()
        for spawn in self.source.spec.spawns:
            extra[spawn.kind.casefold()] += spawn.count
        for name, kind in self.kinds.items():
            extra[name] += spare.get(name, 0) if kind.slots is None else kind.slots
        spawned = [level.scripts.entities if level.scripts else Counter() for level in levels]
        placed = [Counter(thing.kind for thing in level.things) for level in levels]
        return [extra + by_scripts + by_map for by_scripts, by_map in zip(spawned, placed, strict=True)]

    def _pool_sizes(self, population: Counter[str], has_scripts: bool) -> Int[np.ndarray, " pools"]:
        episode = self.source.spec.episode
        sizes = np.zeros(len(Pool), int)
        for name, count in population.items():
            sizes[choose_pool(name, self.kinds[name])] += count
        if not episode.combat:
            return sizes

        droppers = 0
        summoners = 0
        monster_projectiles = 0
        for name, count in population.items():
            kind = self.kinds[name]
            if kind.drops and self._needs_estimate(kind.drops):
                droppers += count
            if kind.heals:
                sizes[Pool.ITEMS] += count * _DROPS_PER_HEALER
            if any(attack and attack.summons for attack in (kind.ranged, kind.burst)):
                summoners += count
            monster_projectiles += count * self._monster_projectile_slots(name, has_scripts)
        player_projectiles = max(map(self._weapon_projectile_slots, self.weapons.values()), default=0)
        sizes[Pool.ITEMS] += droppers
        if has_scripts:  # other worlds keep the smaller estimate, because their saved states have its shapes
            sizes[Pool.ITEMS] += self._drops_after_respawns(droppers)
        sizes[Pool.ACTORS] += min(summoners * _SLOTS_PER_SUMMONER, _MAX_SUMMONED)
        sizes[Pool.PROJECTILES] += episode.total_players * player_projectiles
        sizes[Pool.PROJECTILES] += min(monster_projectiles, _MAX_MONSTER_PROJECTILES)
        return sizes

    def _drops_after_respawns(self, monsters: int) -> int:
        """Returns room for what monsters drop in their later lives: the mean, and five standard deviations."""
        if not self.is_nightmare:
            return 0
        mean = monsters * (self.source.spec.episode.timeout or DEFAULT_EPISODE_TICKS) / _MEAN_RESPAWN_TICKS
        return min(math.ceil(mean + 5 * math.sqrt(mean)), _MAX_LATER_DROPS)

    def _needs_estimate(self, name: str) -> bool:
        """Returns whether a kind leaves its number of slots open."""
        return self.kinds[name.casefold()].slots is None

    def _monster_projectile_slots(self, name: str, has_scripts: bool) -> int:
        kind = self.kinds[name]
        if not (kind.hunts and kind.ranged and kind.ranged.projectile and self._needs_estimate(kind.ranged.projectile)):
            return 0
        clip = self.clips_for(Activity.RANGED)[self.index(name)]
        shots_per_clip = max(_largest_volley(kind.ranged) * clip.count_cues(Cue.ATTACK), 1)
        # Worlds without scripts keep the smaller estimate, because their saved states have its shapes.
        refires = has_scripts and clip.count_cues(Cue.AGAIN) > 0
        slots_per_shot = _PROJECTILES_PER_REFIRING_MONSTER if refires else _PROJECTILES_PER_MONSTER
        return kind.ranged.in_flight or slots_per_shot * shots_per_clip

    def _weapon_projectile_slots(self, weapon: WeaponSpec) -> int:
        if not (weapon.attack.projectile and self._needs_estimate(weapon.attack.projectile)):
            return 0
        shots_in_flight = 0
        if "fire" in weapon.clips:
            rows = parse_clip(weapon.clips["fire"], self.source.where(("weapons",))).rows
            ticks_per_shot = next((tick for tick, row in enumerate(rows) if row.cue == Cue.AGAIN), len(rows))
            shots_in_flight = _PLAYER_PROJECTILE_LIFETIME // max(ticks_per_shot, 1)
        return max(shots_in_flight, DEFAULT_SLOTS) * _largest_volley(weapon.attack)


def _largest_volley(attack: AttackSpec) -> int:
    return max(map(len, attack.volleys), default=1)


def select_kinds(
    source: Source, kinds: Mapping[str, KindSpec], weapons: Mapping[str, WeaponSpec], used: Iterable[str]
) -> KindTable:
    """Selects a world's kinds and weapons from all that are defined.

    They are the player, the `used` kinds, those to which the world file gives `slots`, and everything that these can
    drop, fire, summon or hand over.
    """
    selection = _Selection(source, kinds, weapons)
    with_slots = {name for name in source.spec.kinds if kinds[name].slots}
    for name in ["player", *sorted({*used, *with_slots})]:
        selection.add_kind(name, ("kinds",))
    if source.spec.episode.combat:
        for name in source.spec.weapons:
            selection.add_weapon(name)
    by_rank = dict(sorted(selection.weapons.items(), key=lambda item: item[1].rank))
    return KindTable(source, selection.kinds, by_rank)


class _Selection:
    """A depth-first walk over the references between kinds and weapons. Its order gives the kinds their numbers."""

    def __init__(
        self, source: Source, all_kinds: Mapping[str, KindSpec], all_weapons: Mapping[str, WeaponSpec]
    ) -> None:
        self._source = source
        self._all_kinds = all_kinds
        self._all_weapons = all_weapons
        self.kinds: dict[str, KindSpec] = {}
        self.weapons: dict[str, WeaponSpec] = {}

    def add_kind(self, name: str, key: KeyPath) -> KindSpec:
        """Adds the kind that the world file names at `key`, and returns its spec."""
        name = match_name(name, self._all_kinds, "kind", self._source.where(key))
        if name not in self.kinds:
            kind = self._all_kinds[name]
            self.kinds[name] = kind
            if self._source.spec.episode.combat:
                self._add_drops_and_respawns(name, kind)
                self._add_attack_results(name, kind)
                self._add_weapons(name, kind)
        return self.kinds[name]

    def add_weapon(self, name: str) -> None:
        """Adds a weapon and its projectile."""
        self.weapons[name] = self._all_weapons[name]
        self._add_projectile(self.weapons[name].attack, ("weapons", name, "attack", "projectile"))

    def _add_drops_and_respawns(self, name: str, kind: KindSpec) -> None:
        if kind.drops:
            key = ("kinds", name, "drops")
            if choose_pool(kind.drops, self.add_kind(kind.drops, key)) != Pool.ITEMS:
                self._source.fail(key, f"only an item can be dropped, and {kind.drops!r} is solid or alive")
        if kind.gives and choose_pool(name, kind) != Pool.ITEMS:
            key = ("kinds", name, "gives")
            self._source.fail(key, f"only an item can be picked up, and {name!r} is solid or alive")
        if kind.rises_as:
            key = ("kinds", name, "rises_as")
            if not self.add_kind(kind.rises_as, key).hunts:
                self._source.fail(key, f"a corpse rises as a kind that hunts, unlike {kind.rises_as!r}")

    def _add_attack_results(self, name: str, kind: KindSpec) -> None:
        if kind.melee and kind.melee.projectile:
            self._source.fail(("kinds", name, "melee", "projectile"), "a projectile belongs in `ranged`")
        if kind.hunts and kind.ranged:
            self._add_projectile(kind.ranged, ("kinds", name, "ranged", "projectile"))
        for field, attack in {"ranged": kind.ranged, "burst": kind.burst}.items():
            key = ("kinds", name, field, "summons")
            if attack and attack.summons and not (kind.hunts and self.add_kind(attack.summons, key).hunts):
                self._source.fail(key, f"both {name!r} and {attack.summons!r} must hunt, for one to summon the other")
        if kind.burst and kind.burst.projectile:
            self._source.fail(("kinds", name, "burst", "projectile"), "a projectile belongs in `ranged`")

    def _add_weapons(self, name: str, kind: KindSpec) -> None:
        """Adds the weapons that a kind starts with, or gives to a player who picks it up."""
        weapon_by_attribute = {ownership(weapon).name: weapon for weapon in self._all_weapons}
        given = [weapon_by_attribute[gift] for gift in kind.gives if gift in weapon_by_attribute]
        for weapon in [*kind.weapons, *given]:
            where = self._source.where(("kinds", name, "weapons"))
            self.add_weapon(match_name(weapon, self._all_weapons, "weapon", where))

    def _add_projectile(self, attack: AttackSpec, key: KeyPath) -> None:
        if attack.projectile and not self.add_kind(attack.projectile, key).impact:
            self._source.fail(key, f"{attack.projectile!r} is no projectile: give that kind an `impact`")

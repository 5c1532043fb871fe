"""Adds the combat stages that a cast needs, and no others."""

from collections.abc import Collection, Sequence

import numpy as np

from jaxworld.core.errors import match_name
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.trees import from_numpy
from jaxworld.rules import behaviour, weapons
from jaxworld.rules.attacks import Attacks
from jaxworld.rules.damage import Damage
from jaxworld.rules.hazards import Hazards
from jaxworld.rules.pickups import Pickups
from jaxworld.rules.projectiles import Projectiles
from jaxworld.rules.rising import Rising
from jaxworld.rules.steering import HEADINGS
from jaxworld.worlds.cast import NIGHTMARE, Cast
from jaxworld.worlds.clips import Clip, pack_clips, parse_clip
from jaxworld.worlds.gallery import INVISIBLE
from jaxworld.worlds.spec import MAX_TICKS, AttackSpec, KindSpec
from jaxworld.worlds.staging import Staging

EASIEST = 1
_EASY_DAMAGE, _EXTRA_AMMO = 0.5, 2.0  # what the easiest skill multiplies by; the hardest also gives the extra ammo
_WORDS_OF_HARM = {"damage", "died", "hurt", "killer", "health"}
_PLAIN_WEAPON_CLIPS = {"ready": "-:1", "fire": "-:2 -*:4:attack -:6 -:2:again", "flash": f"{INVISIBLE} A:1"}
_RISING = (420, 5 / 256)  # the delay and the chance, on the hardest skill
_NO_LIMIT = 1e9


def add_combat(staging: Staging, cast: Cast, floors_hurt: bool, words: Collection[str]) -> None:
    """`words` are those that the rules use."""
    kinds, episode = staging.kinds, cast.source.spec.episode
    if not episode.combat:
        return
    hunts = cast.any("hunts") and bool(kinds.slots(Pool.ACTORS))
    if cast.weapons:
        _add_weapons(staging, cast)
    if hunts:
        _add_behaviour(staging, cast)
    if kinds.slots(Pool.PROJECTILES):
        staging.need(Pool.PROJECTILES, "attacker")
        impacts = _attacks(cast, [kind.impact for kind in cast.kinds.values()])
        staging.stages["projectiles"] = from_numpy(Projectiles)(
            impacts, _species(cast), kinds.pool_ends[Pool.PROJECTILES]
        )
    if floors_hurt:
        staging.stages["hazards"] = Hazards(episode.players)
    if cast.weapons or hunts or floors_hurt or kinds.slots(Pool.PROJECTILES) or _WORDS_OF_HARM.intersection(words):
        _add_damage(staging, cast)
    if hunts and cast.is_fast:
        rises_as = [cast.index((kind.rises_as or name) if kind.hunts else None) for name, kind in cast.kinds.items()]
        staging.stages["rising"] = from_numpy(Rising)(
            *np.array(_RISING), np.array(rises_as), kinds.pool_ends[Pool.ACTORS]
        )
    if kinds.slots(Pool.ITEMS) and (cast.any("gives") or cast.any("always_taken")):
        _add_pickups(staging, cast)
    if "armour" in staging.attributes or "armour" in cast.kinds["player"].attributes:
        staging.need(Pool.PLAYERS, "armour", "armour_share")


def weapon_clips(cast: Cast) -> list[Clip]:
    """Each weapon's, in the order of weapons.CLIPS."""
    clips = []
    for name, weapon in cast.weapons.items():
        where = {key: cast.source.where(("weapons", name, "clips", key)) for key in (*weapons.CLIPS, *weapon.clips)}
        given = {match_name(key, weapons.CLIPS, "clip", where[key]): text for key, text in weapon.clips.items()}
        clips += [
            parse_clip(given.get(key, _PLAIN_WEAPON_CLIPS[key]), where[key], loops=key == "ready")
            for key in weapons.CLIPS
        ]
    return clips


def _speed(cast: Cast, kind: KindSpec) -> float:
    return kind.fast_speed if cast.is_fast and kind.fast_speed is not None else kind.speed


def _attacks(cast: Cast, specs: Sequence[AttackSpec | None]) -> Attacks:
    def column(field: str) -> np.ndarray:
        return np.array([getattr(spec or AttackSpec(), field) for spec in specs], float)

    projectile = np.array([cast.index(spec.projectile if spec else None) for spec in specs])
    bullets = column("bullets").astype(int)
    return from_numpy(Attacks)(
        damage=column("damage"),
        dice=np.array([spec.dice if spec else 0 for spec in specs]),
        bullets=bullets,
        spread=np.radians(column("spread")),
        reach=column("reach"),
        projectile=projectile,
        speed=np.array([*(_speed(cast, kind) for kind in cast.kinds.values()), 0], float)[projectile],
        most_bullets=int(bullets.max()),
        launches=bool((projectile >= 0).any()),
    )


def _species(cast: Cast) -> np.ndarray:
    """Kinds that throw the same projectile are immune to each other's."""
    return np.array(
        [cast.index(kind.ranged.projectile if kind.hunts and kind.ranged else None) for kind in cast.kinds.values()]
    )


def _add_weapons(staging: Staging, cast: Cast) -> None:
    spec, names, arms = cast.source.spec, list(cast.weapons), list(cast.weapons.values())
    ammo = tuple(weapon.ammo and weapon.ammo.casefold() for weapon in arms)
    clips, rows = pack_clips(weapon_clips(cast))
    attack = _attacks(cast, [weapon.attack for weapon in arms])
    stage = from_numpy(weapons.Weapons)(
        names=tuple(names),
        ammo=ammo,
        ammo_use=np.array([weapon.ammo_use for weapon in arms], float),
        key_number=np.array([weapon.slot for weapon in arms]),
        steady=np.array([weapon.steady for weapon in arms]),
        attack=attack,
        clips=clips,
        cues=np.array([row.cue for row in rows]),
        bob=np.float64(spec.movement.bob),
        slots=staging.kinds.pool_ends[Pool.PROJECTILES if attack.launches else Pool.ACTORS],
    )
    # The trigger is read before the player moves.
    movement = staging.stages.pop("movement")
    staging.stages |= {"weapons": stage, "movement": movement}
    staging.need(Pool.PLAYERS, *weapons.ATTRIBUTES, *filter(None, ammo), *(f"has_{name}" for name in names))
    staging.report(Pool.PLAYERS, fired="bool")
    carried = [names.index(name.casefold()) for name in cast.kinds["player"].weapons]
    staging.start_at(
        weapon=carried[0] if carried else -1,
        weapon_next=-1,
        weapon_since=-spec.episode.start_tick,
        flash_since=-MAX_TICKS,
        owned=sum(1 << index for index in set(carried)),
        weapon_row=clips.start[carried[0] * len(weapons.CLIPS)] if carried else -1,
        flash_row=-1,
        weapon_y=weapons.LOWERING * max(weapons.SWITCH_TICKS + 1 - spec.episode.start_tick, 0),
        **{f"has_{names[index]}": 1 for index in carried},
    )


def _add_behaviour(staging: Staging, cast: Cast) -> None:
    kinds, ends = list(cast.kinds.values()), staging.kinds.pool_ends
    speed = np.array([_speed(cast, kind) * kind.hunts for kind in kinds], float)
    ranged = _attacks(cast, [kind.ranged if kind.hunts else None for kind in kinds])
    staging.stages["behaviour"] = from_numpy(behaviour.Behaviour)(
        cues=np.array([row.cue for clip in cast.clips for row in clip.rows]),
        speed=speed,
        hunts=cast.column("hunts", bool),
        floats=cast.column("floats", bool),
        closes_in=np.array([kind.melee is not None and kind.clips.get("melee") != "" for kind in kinds]),
        melee=_attacks(cast, [kind.melee for kind in kinds]),
        ranged=ranged,
        eager=cast.is_fast,
        walks=bool(speed.any()),
        actors=ends[Pool.ACTORS],
        slots=ends[Pool.PROJECTILES if ranged.launches else Pool.ACTORS],
    )
    staging.need(Pool.ACTORS, *behaviour.ATTRIBUTES)
    staging.start_at(target=-1, heading=HEADINGS, wait=cast.column("reaction") * (not cast.is_fast))


def _add_damage(staging: Staging, cast: Cast) -> None:
    vulnerability = cast.column("vulnerability")
    vulnerability[0] *= _EASY_DAMAGE if cast.source.spec.episode.skill == EASIEST else 1
    drops = np.array([cast.index(kind.drops) for kind in cast.kinds.values()])
    walks = "behaviour" in staging.stages and staging.stages["behaviour"].walks
    staging.stages["damage"] = from_numpy(Damage)(
        vulnerability=vulnerability,
        pain_chance=cast.column("pain_chance"),
        mass=np.where(walks | (np.arange(len(drops)) == 0), cast.column("mass"), np.inf),
        hunts=cast.column("hunts", bool),
        vanishes=np.array([clip.rows[-1].sprite == INVISIBLE for clip in cast.clips[Activity.DEATH :: len(Activity)]]),
        drops=drops if (drops >= 0).any() else None,
        slots=staging.kinds.pool_ends[Pool.ITEMS if (drops >= 0).any() else Pool.ACTORS],
    )
    staging.need(Pool.ACTORS, "hurt", "attacker")
    staging.start_at(attacker=-1)
    staging.report(Pool.ACTORS, struck="bool", damage="float", died="bool")


def _add_pickups(staging: Staging, cast: Cast) -> None:
    kinds = list(cast.kinds.values())
    ammo = {weapon.ammo for weapon in cast.weapons.values()}
    bonus = _EXTRA_AMMO if cast.source.spec.episode.skill in (EASIEST, NIGHTMARE) else 1
    amount, limit = {}, {}
    for name in sorted({name for kind in kinds for name in kind.gives}):
        gifts = [kind.gives.get(name, (0, 0)) for kind in kinds]
        amount[name], limit[name] = np.array(
            [gift if isinstance(gift, tuple) else (gift, _NO_LIMIT) for gift in gifts], float
        ).T
        amount[name] = amount[name] * (bonus if name in ammo else 1)
    staging.stages["pickups"] = from_numpy(Pickups)(amount, limit, cast.column("always_taken", bool))
    staging.need(Pool.PLAYERS, *(name for name in amount if name != "health"))
    staging.report(Pool.ITEMS, taken="bool")

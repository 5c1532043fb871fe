"""Adds the combat stages that a cast needs, and no others."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from jaxworld.core.kinds import Activity, Pool
from jaxworld.errors import match_name
from jaxworld.ops.trees import from_numpy, padded_rows
from jaxworld.stages.combat.attacks import Attacks
from jaxworld.stages.combat.damage import Damage
from jaxworld.stages.combat.explosions import Blasts
from jaxworld.stages.combat.projectiles import Projectiles
from jaxworld.stages.cues import Cue
from jaxworld.stages.level.hazards import INTERVAL, Hazards
from jaxworld.stages.monsters import behaviour
from jaxworld.stages.monsters.charging import Charges
from jaxworld.stages.monsters.resurrection import Healing, Rising
from jaxworld.stages.monsters.steering import HEADINGS
from jaxworld.stages.monsters.summoning import Summoning
from jaxworld.stages.player import weapons
from jaxworld.stages.player.pickups import POWERS, Pickups, Powers
from jaxworld.worlds.art.assets import INVISIBLE
from jaxworld.worlds.build.clips import Clip, pack_clips, parse_clip
from jaxworld.worlds.build.kind_table import NIGHTMARE, Cast
from jaxworld.worlds.build.stages import Staging
from jaxworld.worlds.spec import MAX_TICKS, AttackSpec, KindSpec, WorldSpec

EASIEST = 1
_EASY_DAMAGE, _EXTRA_AMMO = 0.5, 2.0  # what the easiest skill multiplies by; the hardest also gives the extra ammo
_WORDS_OF_HARM = {"damage", "died", "hurt", "killer", "health"}
_PLAIN_WEAPON_CLIPS = {"ready": "-:1", "fire": "-:2 -*:4:attack -:6 -:2:again", "flash": f"{INVISIBLE} A:1"}
_RISING = (420, 5 / 256)  # the delay and the chance, on the hardest skill
_NO_LIMIT = 1e9
_FLOAT_SPEED = 4.0  # units a tick


def add_combat(staging: Staging, cast: Cast) -> None:
    """The stages in which things act."""
    kinds = staging.kinds
    if not cast.source.spec.episode.combat:
        return
    if cast.weapons:
        _add_weapons(staging, cast)
    if _hunts(staging, cast):
        _add_behaviour(staging, cast)
        _add_talents(staging, cast)
    if kinds.slots(Pool.PROJECTILES):
        homing = np.column_stack([np.radians(cast.column("homing")), cast.column("homing_chance")])
        staging.need(Pool.PROJECTILES, "attacker", *["quarry"] * cast.any("homing"))
        staging.start_at(quarry=-1)
        staging.events["shove"] = ((kinds.pool_ends[Pool.ACTORS], 2), "float")
        impacts = _attacks(cast, [kind.impact for kind in cast.kinds.values()])
        staging.stages["projectiles"] = from_numpy(Projectiles)(
            impacts, _species(cast), homing if cast.any("homing") else None, kinds.pool_ends[Pool.PROJECTILES]
        )
    _add_blasts(staging, cast)


def add_consequences(
    staging: Staging, cast: Cast, floors_hurt: bool, words: Collection[str], keys: Collection[str]
) -> None:
    """The stages that follow from what acted. `words` are those that the rules use, and `keys` what opens locks."""
    kinds, episode = staging.kinds, cast.source.spec.episode
    gifts = {name for kind in cast.kinds.values() for name in kind.gives}
    if not episode.combat:
        if gifts.intersection(keys):
            _add_pickups(staging, cast, gifts.intersection(keys))
        return
    if floors_hurt:
        staging.stages["hazards"] = Hazards(episode.taken_seats, _missed_floor_hits(cast.source.spec))
    harms = {"weapons", "behaviour", "projectiles", "hazards", "blasts"}.intersection(staging.stages)
    if harms or episode.respawn or _WORDS_OF_HARM.intersection(words):
        _add_damage(staging, cast)
    if _hunts(staging, cast) and cast.is_fast:
        rises_as = [cast.index((kind.rises_as or name) if kind.hunts else None) for name, kind in cast.kinds.items()]
        staging.stages["rising"] = from_numpy(Rising)(
            *np.array(_RISING), np.array(rises_as), kinds.pool_ends[Pool.ACTORS]
        )
    if kinds.slots(Pool.ITEMS) and (gifts or cast.any("always_taken")):
        _add_pickups(staging, cast, gifts)
    if powers := tuple(name for name in POWERS if name in staging.attributes):
        staging.stages["powers"] = Powers(powers, episode.taken_seats)
    if "armour" in staging.attributes or "armour" in cast.kinds["player"].attributes:
        staging.need(Pool.PLAYERS, "armour", "armour_share")


def _hunts(staging: Staging, cast: Cast) -> bool:
    return cast.any("hunts") and bool(staging.kinds.slots(Pool.ACTORS))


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
        climb=np.tan(np.radians(column("climb"))) if column("climb").any() else None,
        reach=column("reach"),
        projectile=projectile,
        speed=np.array([*(_speed(cast, kind) for kind in cast.kinds.values()), 0], float)[projectile],
        volleys=_volleys([spec.volleys if spec else [] for spec in specs]),
        most_bullets=int(bullets.max()),
        launches=bool((projectile >= 0).any()),
    )


def _volleys(given: Sequence[list[list[float]]]) -> np.ndarray | None:
    if not any(given):
        return None
    count = math.lcm(*(len(volleys) for volleys in given if volleys))
    rows = [volleys[turn % len(volleys)] if volleys else [0] for volleys in given for turn in range(count)]
    return np.radians(padded_rows(rows, np.inf)).reshape(len(given), count, -1)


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
        boosts=tuple(
            weapon.boost
            if any(weapon.boost in (*kind.gives, *kind.attributes) for kind in cast.kinds.values())
            else None
            for weapon in arms
        ),
        ammo_use=np.array([weapon.ammo_use for weapon in arms], float),
        key_number=np.array([weapon.slot for weapon in arms]),
        steady=np.array([weapon.steady for weapon in arms]),
        attack=attack,
        clips=clips,
        cues=np.array([row.cue for row in rows]),
        bob=np.float64(spec.movement.bob),
        heard=_hunts(staging, cast),
        slots=staging.kinds.pool_ends[Pool.PROJECTILES if attack.launches else Pool.ACTORS],
    )
    # The trigger is read before the player moves.
    movement = staging.stages.pop("movement")
    staging.stages |= {"weapons": stage, "movement": movement}
    staging.need(
        Pool.PLAYERS, *weapons.ATTRIBUTES, *filter(None, ammo + stage.boosts), *(f"has_{name}" for name in names)
    )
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
    moves, hunts = cast.clips_of(Activity.MOVE), cast.column("hunts", bool)
    pace = [len(clip.rows) / max(sum(row.cue == Cue.STRIDE for row in clip.rows), 1) for clip in moves]
    hover = _FLOAT_SPEED * np.array(pace) * cast.column("floats", bool) * hunts
    pauses = hunts & [clip.rows[0].cue != Cue.STRIDE for clip in moves]
    staging.stages["behaviour"] = from_numpy(behaviour.Behaviour)(
        cues=np.array([row.cue for clip in cast.clips for row in clip.rows]),
        volleys=np.concatenate(
            [np.cumsum([0] + [row.cue == Cue.ATTACK for row in clip.rows[:-1]]) for clip in cast.clips]
        ),
        speed=speed,
        hunts=cast.column("hunts", bool),
        hover=hover if hover.any() else None,
        pauses=pauses if pauses.any() else None,
        temper=from_numpy(behaviour.Temper)(
            *map(cast.column, ("boldness", "reluctance", "persistence")), *cast.column("shoots_within").T
        ),
        mixes=np.array([kind.clips.get("melee") in (None, "", kind.clips.get("ranged")) for kind in kinds]),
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


def _add_talents(staging: Staging, cast: Cast) -> None:
    """What only some monsters do."""
    kinds, actors = list(cast.kinds.values()), staging.kinds.pool_ends[Pool.ACTORS]
    ranged, bursts = (
        [(kind.hunts and kind.ranged) or AttackSpec() for kind in kinds],
        [kind.burst or AttackSpec() for kind in kinds],
    )
    if any(attack.charge or attack.summons or attack.blast for attack in ranged) or any(one.summons for one in bursts):
        staging.report(Pool.ACTORS, attacked="bool")
    if any(attack.charge for attack in ranged):
        speed = np.array([attack.charge for attack in ranged], float)
        staging.stages["charges"] = from_numpy(Charges)(speed, _attacks(cast, ranged), actors)
        staging.need(Pool.ACTORS, "charging")
    if any(attack.summons for attack in ranged + bursts):
        staging.stages["summoning"] = from_numpy(Summoning)(
            *(np.array([cast.index(attack.summons) for attack in attacks]) for attacks in (ranged, bursts)),
            brood=np.array([attack.count for attack in bursts]),
            fuse=_fuses(cast),
            windup=np.array(
                [
                    clip.first_attack if kind.ranged else -1
                    for kind, clip in zip(kinds, cast.clips_of(Activity.RANGED), strict=True)
                ]
            ),
            slots=actors,
        )
    if cast.any("heals"):
        revives = cast.column("hunts", bool) & cast.column("revives", bool) & ~_vanishes(cast)
        staging.stages["healing"] = from_numpy(Healing)(cast.column("heals", bool), revives, actors)


def _fuses(cast: Cast) -> np.ndarray:
    """An actor dies after the stages that read this have run, so its burst comes in the next tick at the soonest."""
    deaths = zip(cast.kinds.values(), cast.clips_of(Activity.DEATH), strict=True)
    return np.array([max(clip.first_attack, int(not kind.impact)) if kind.burst else -1 for kind, clip in deaths])


def _add_blasts(staging: Staging, cast: Cast) -> None:
    kinds = list(cast.kinds.values())
    bursts = [kind.burst or AttackSpec() for kind in kinds]
    smite = np.array(
        [(kind.ranged.damage, kind.ranged.blast) if kind.hunts and kind.ranged else (0, 0) for kind in kinds], float
    )
    smites, sprays = smite[:, 1].any() and "behaviour" in staging.stages, any(burst.bullets for burst in bursts)
    if not (smites or sprays or any(burst.blast for burst in bursts)):
        return
    staging.stages["blasts"] = from_numpy(Blasts)(
        fuse=_fuses(cast),
        blast=np.array([burst.blast for burst in bursts], float),
        spray=_attacks(cast, bursts) if sprays else None,
        smite=smite if smites else None,
        proof=cast.column("blast_proof", bool),
        mass=_masses(staging, cast),
        slots=staging.kinds.pool_ends[Pool.ACTORS],
    )
    staging.report(Pool.ACTORS, blasted="float")


def _masses(staging: Staging, cast: Cast) -> np.ndarray:
    """Infinite for what no stage would move."""
    walks = "behaviour" in staging.stages and staging.stages["behaviour"].walks
    return np.where(walks | (np.arange(len(cast.kinds)) == 0), cast.column("mass"), np.inf)


def _vanishes(cast: Cast) -> np.ndarray:
    return np.array([clip.rows[-1].sprite == INVISIBLE for clip in cast.clips_of(Activity.DEATH)])


def _missed_floor_hits(spec: WorldSpec) -> int:
    """In a Doom map, floors hurt before the first state too. A `health` that the file gives the player counts those."""
    gives_health = "player" in spec.kinds and "health" in spec.kinds["player"].model_fields_set
    return 0 if gives_health or spec.terrain.wad is None else len(range(0, spec.episode.start_tick, INTERVAL))


def _add_damage(staging: Staging, cast: Cast) -> None:
    vulnerability = cast.column("vulnerability")
    vulnerability[0] *= _EASY_DAMAGE if cast.source.spec.episode.skill == EASIEST else 1
    drops = np.array([cast.index(kind.drops) for kind in cast.kinds.values()])
    staging.stages["damage"] = from_numpy(Damage)(
        vulnerability=vulnerability,
        pain_chance=cast.column("pain_chance"),
        mass=_masses(staging, cast),
        hunts=cast.column("hunts", bool),
        vanishes=_vanishes(cast),
        drops=drops if (drops >= 0).any() else None,
        slots=staging.kinds.pool_ends[Pool.ITEMS if (drops >= 0).any() else Pool.ACTORS],
    )
    staging.need(Pool.ACTORS, "hurt", "attacker")
    staging.start_at(attacker=-1)
    staging.report(Pool.ACTORS, struck="bool", damage="float", died="bool")


def _add_pickups(staging: Staging, cast: Cast, names: Collection[str]) -> None:
    kinds = list(cast.kinds.values())
    ammo = {weapon.ammo for weapon in cast.weapons.values()}
    bonus = _EXTRA_AMMO if cast.source.spec.episode.skill in (EASIEST, NIGHTMARE) else 1
    amount, limit = {}, {}
    for name in sorted(names):
        gifts = [kind.gives.get(name, (0, 0)) for kind in kinds]
        amount[name], limit[name] = np.array(
            [gift if isinstance(gift, tuple) else (gift, _NO_LIMIT) for gift in gifts], float
        ).T
        amount[name] = amount[name] * (bonus if name in ammo else 1)
    always = cast.column("always_taken", bool) & cast.source.spec.episode.combat
    staging.stages["pickups"] = from_numpy(Pickups)(amount, limit, always)
    staging.need(Pool.PLAYERS, *(name for name in amount if name != "health"))
    staging.report(Pool.ITEMS, taken="bool")

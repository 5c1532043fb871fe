"""The rarer weapons, monsters and items, in one arena that each test rearranges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity

MONSTERS = (
    "cyberdemon",
    "baron",
    "imp",
    "lost_soul",
    "pain_elemental",
    "revenant",
    "mancubus",
    "archvile",
    "zombieman",
)
ITEMS = ("backpack", "bullet_box", "berserk", "invulnerability", "blur_sphere", "radiation_suit")
KINDS = ("barrel", "barrel", "barrel", *MONSTERS, *ITEMS)
WEAPONS = ("fist", "chainsaw", "super_shotgun", "rocket_launcher", "plasma_rifle", "bfg")
ARENA = f'''
[terrain]
grid = """
............#.
............#.
............#.
............#.
............#.
~.............
"""
cell = 128
legend."." = {{ ceiling = 256 }}
legend."~" = {{ damage = 5 }}

[kinds.player]
inherits = "doom_player"
weapons = {list(WEAPONS)}
attributes = {{ bullets = 190, shells = 50, rockets = 50, cells = 300 }}
'''
ARENA += "".join(f'[[spawns]]\nkind = "{kind}"\n' for kind in ("player", *KINDS))
RUNS = 16
TICKS = 160
TOUGH = 1e5  # enough health to survive any test


@pytest.fixture(scope="module")
def arena(world_from):
    return world_from(ARENA, resolution=(50, 80), status_bar=True)


def scene(world, *things, player=(100, 400, 0), weapon="fist", **player_fields):
    """Returns a state with only the given (kind, x, y, yaw) and a player who survives, and the things' slots."""
    state = world.reset(jax.random.key(0))
    kind = np.where(state.entities.active, state.entities.kind, -1)
    slots = [0]
    for name, *_ in things:
        slots.append(next(at for at in np.flatnonzero(kind == world.kinds.index(name)).tolist() if at not in slots))
    for slot, (x, y, yaw) in zip(slots, [player, *(thing[1:] for thing in things)], strict=True):
        state = world.place(state, x=float(x), y=float(y), yaw=float(yaw), entity=slot)
    entities = state.entities.replace(active=jnp.array(np.isin(np.arange(len(kind)), slots)))
    held = world.stages["weapons"].names.index(weapon)
    return state.replace(entities=entities.with_slot(0, **{"health": TOUGH, "weapon": held} | player_fields)), slots[1:]


def with_fields(state, slot, **fields):
    return state.replace(entities=state.entities.with_slot(slot, **fields))


def whole_state(world, state):
    return state


def play(world, state, fire=0):
    """Returns states of shape [ticks, runs], with the trigger held for the first `fire` ticks."""
    states = jax.vmap(lambda key: state.replace(key=key))(jax.random.split(jax.random.key(3), RUNS))
    script = jw.Action(attack=np.broadcast_to(np.arange(TICKS)[:, None] < fire, (TICKS, RUNS)).astype(np.float32))
    return jw.rollout(world, states, script, state.key, steps=TICKS, auto_reset=False, record=whole_state)[1]


def count(world, run, kind):
    return np.sum(run.entities.active & (run.entities.kind == world.kinds.index(kind)), axis=-1)


@pytest.mark.parametrize(
    ("weapon", "ticks", "ammo", "spent"),
    [
        ("chainsaw", [0, 4, 8], "cells", 0),
        ("super_shotgun", [3, 54, 105], "shells", 2),
        ("rocket_launcher", [8, 28, 48], "rockets", 1),
        ("plasma_rifle", [0, 3, 6], "cells", 1),
        ("bfg", [30, 70, 110], "cells", 40),
    ],
)
def test_weapons_fire_at_the_rate_that_doom_has(arena, weapon, ticks, ammo, spent):
    state, _ = scene(arena, weapon=weapon)
    run = play(arena, state, TICKS)
    shots = np.flatnonzero(run.events["fired"][:, 0, 0])
    assert shots[:3].tolist() == ticks and not run.overflow.any()
    assert state.entities.attributes[ammo][0] - run.entities.attributes[ammo][-1, 0, 0] == spent * len(shots)


def test_a_blast_falls_by_one_a_unit_chains_barrels_and_stops_at_walls(arena):
    things = [("barrel", 1500, 400, 0), ("barrel", 1500, 500, 0), ("barrel", 1500, 100, 0), ("baron", 1690, 400, 0)]
    state, (first, second, far, _) = scene(arena, *things, player=(1420, 400, 0))
    run = play(arena, with_fields(state, first, hurt=20))
    assert run.events["damage"][15, 0, 0] == 128 - (80 - 16) and run.entities.velocity[16, 0, 0, 0] < -5
    assert run.events["died"][15, 0, second] and not run.entities.active[-1, 0, second]
    assert run.entities.health[-1, 0, far] == 20

    state, (barrel, baron) = scene(arena, ("barrel", 1524, 400, 0), ("baron", 1690, 400, 0))
    state = with_fields(arena.place(state, x=1670.0, y=400.0, yaw=0.0, entity=baron), barrel, hurt=20)
    assert play(arena, state).entities.health[-1, 0, baron] == 1000


def test_a_rocket_adds_its_blast_except_to_a_boss_and_hurts_its_own_shooter(arena):
    def damage(kind, x):
        state, (slot,) = scene(arena, (kind, x, 400, 0), weapon="rocket_launcher")
        return np.asarray(play(arena, state, 1).events["damage"][:30]).sum(axis=0)[:, [0, slot]].T

    assert (damage("cyberdemon", 400)[1] % 20 == 0).all()
    to_player, to_baron = damage("baron", 200)
    assert to_baron.min() >= 20 + 90 and to_player.min() > 30


def test_the_bfg_sprays_what_its_ball_missed(arena):
    state, (baron,) = scene(arena, ("baron", 400, 600, 0), weapon="bfg")
    state = with_fields(state, baron, deaf=1, health=TOUGH, activity=Activity.HEAL, since=TICKS)
    assert (play(arena, state, 1).events["damage"][:, :, baron].sum(axis=0) >= 2 * 15).all()


def test_a_lost_soul_flies_at_its_target_and_stops_at_it(arena):
    state, (soul,) = scene(arena, ("lost_soul", 400, 400, np.pi))
    run = play(arena, state)
    assert np.hypot(*np.moveaxis(run.entities.velocity[..., soul, :2], -1, 0)).max() == pytest.approx(20)
    assert set(np.unique(run.events["damage"][..., 0])) <= set(range(0, 25, 3)) and run.events["damage"][..., 0].any()
    assert np.abs(run.entities.position[..., soul, :2] - run.entities.position[..., 0, :2]).max(axis=-1).min() >= 31


def test_a_pain_elemental_summons_as_it_attacks_and_three_more_as_it_dies(arena):
    state, (elemental,) = scene(arena, ("pain_elemental", 500, 400, np.pi))
    assert count(arena, play(arena, state), "lost_soul")[-1].mean() > 0.5
    assert (count(arena, play(arena, with_fields(state, elemental, hurt=400)), "lost_soul")[40] == 3).all()


def test_half_of_a_revenants_missiles_follow_a_target_that_has_moved(arena):
    state, (revenant,) = scene(arena, ("revenant", 900, 400, np.pi))
    run = play(arena, with_fields(state, revenant, target=0, activity=Activity.RANGED, since=0))
    launched = jax.tree.map(lambda field: field[12, 0], run)
    assert count(arena, launched, "tracer") == 1
    run = play(arena, with_fields(arena.place(launched, x=100.0, y=600.0, yaw=0.0), revenant, active=False))
    assert 0.2 < np.mean(run.entities.health[-1, :, 0] < TOUGH) < 0.8


def test_a_mancubus_fires_three_pairs_at_their_angles(arena):
    state, (mancubus,) = scene(arena, ("mancubus", 1400, 400, np.pi))
    entities = jax.tree.map(
        lambda field: field[:, 0],
        play(arena, with_fields(state, mancubus, target=0, activity=Activity.RANGED, since=0)).entities,
    )
    for tick, angles in {20: [0, 11.25], 40: [-22.5, 0], 60: [-5.625, 5.625]}.items():
        new = (
            entities.active[tick]
            & (entities.since[tick] == tick)
            & (entities.kind[tick] == arena.kinds.index("mancubus_ball"))
        )
        np.testing.assert_allclose(np.sort(np.degrees(entities.yaw[tick][new]) % 360 - 180), angles, atol=0.01)


def test_an_archvile_hits_only_what_it_sees_and_raises_the_dead(arena):
    for x, damage in ((1000, 20 + 70 - 8), (1730, 0)):
        state, (vile,) = scene(arena, ("archvile", 1400, 400, np.pi), player=(x, 400, 0))
        run = play(arena, with_fields(state, vile, target=0, activity=Activity.RANGED, since=0))
        assert (run.events["damage"][66, :, 0] == damage).all() and (run.entities.position[72, 0, 0, 2] > 30) == bool(
            damage
        )
    state, (vile, imp) = scene(arena, ("archvile", 900, 400, np.pi), ("imp", 850, 400, 0))
    run = play(arena, with_fields(state, imp, health=-5, activity=Activity.DEATH, since=-100))
    assert (run.entities.health[:, :, imp] == 60).any(axis=0).mean() > 0.5


def test_items_lift_limits_and_give_powers_that_wear_off(arena):
    for kinds, bullets in ((["bullet_box"], 200), (["bullet_box", "backpack"], 250)):
        state, _ = scene(arena, *((kind, 100, 400, 0) for kind in kinds))
        assert play(arena, state).entities.attributes["bullets"][-1, 0, 0] in (bullets, bullets - 40 * (len(kinds) > 1))
    state, _ = scene(arena, ("radiation_suit", 64, 64, 0), player=(64, 64, 0))
    run = play(arena, state)
    assert run.entities.health[-1, 0, 0] == TOUGH and run.entities.attributes["shielded"][-1, 0, 0] == 2100 - TICKS
    run = play(arena, scene(arena, ("imp", 150, 400, np.pi), invulnerable=80)[0])
    assert not run.events["damage"][:79, :, 0].any() and run.events["damage"][80:, :, 0].any()
    state, (baron,) = scene(arena, ("baron", 150, 400, 0), berserk=1)
    assert set(play(arena, state, 1).events["damage"][4, :, baron].tolist()) <= set(range(20, 201, 20))


def test_the_status_bar_shows_the_health_under_the_view(arena):
    first, second = (arena.render(scene(arena, health=health)[0]) for health in (100, 11))
    assert (first.semantic[42:] == Semantic.STATUS_BAR).all() and (first.semantic[:42] != Semantic.STATUS_BAR).all()
    rows, columns = np.nonzero((first.rgb != second.rgb).any(axis=-1))
    assert rows.min() >= 42 and columns.min() >= 12 and columns.max() < 45


def test_the_stages_conform(world_from):
    kinds = ("player", "pain_elemental", "archvile", "barrel")
    world = world_from(
        '[terrain]\ngrid = "....."\ncell = 200\n' + "".join(f'[[spawns]]\nkind = "{kind}"\n' for kind in kinds)
    )
    for stage in ("charges", "summoning", "healing", "blasts"):
        jw.check_stage(world, stage)

"""One arena, rearranged by each test, against Doom's known figures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.kinds import Activity
from tests.conftest import assert_same

ARENA = '''
[terrain]
grid = """
..........#....
..........#....
..........#....
..........#....
~.........####.
^^.............
"""
cell = 96
legend."~" = { damage = 5 }
legend."^" = { floor = 96, ceiling = 256 }
legend."." = { ceiling = 256 }

[kinds.player]
inherits = "doom_player"
'''
KINDS = ("zombieman", "imp", "demon", "medikit", "green_armour", "shotgun", "clip")
ARENA += "".join(f'[[spawns]]\nkind = "{kind}"\nat = [{1100 + 70 * n}, 500]\n' for n, kind in enumerate(KINDS[:5]))
ARENA += "".join(f'[[spawns]]\nkind = "{kind}"\nat = [1100, 400]\n' for kind in KINDS[5:])
ARENA += '[[spawns]]\nkind = "player"\nat = [100, 400]\n'
FIRE = jw.Action(attack=1.0)
WAIT = jw.Action()
RUNS = 24
TICKS = 280


@pytest.fixture(scope="module")
def arena(world_from):
    return world_from(ARENA, resolution=(30, 40))


def slot_of(world, state, kind):
    return int(np.argmax((state.entities.kind == world.kinds.index(kind)) & state.entities.active))


def scene(world, player=(100, 400, 0), player_fields=(), **things):
    """A state with only the named kinds in it, each at an (x, y, yaw)."""
    state = world.reset(jax.random.key(0))
    slots = {kind: slot_of(world, state, kind) for kind in things}
    for slot, (x, y, yaw) in [(0, player), *((slots[kind], pose) for kind, pose in things.items())]:
        state = world.place(state, x=float(x), y=float(y), yaw=float(yaw), entity=slot)
    active = np.isin(np.arange(len(state.entities.id)), [0, *slots.values()])
    return state.replace(entities=state.entities.replace(active=jnp.array(active)).with_slot(0, **dict(player_fields)))


def whole_state(world, state):
    return state


def play(world, state, action):
    """The states of many runs from one, shaped [ticks, runs]. The action's fields are scalars or have a row a tick."""
    states = jax.vmap(lambda key: state.replace(key=key))(jax.random.split(jax.random.key(7), RUNS))
    return play_batch(world, states, action)


def play_batch(world, states, action):
    """Every call passes the same four fields with the same shape, so that all share one compiled program."""
    fields = {}
    for name in ("forward", "yaw", "attack", "weapon"):
        value = getattr(action, name)
        per_tick = np.reshape(0 if value is None else value, (-1, 1))
        fields[name] = np.broadcast_to(per_tick, (TICKS, RUNS)).astype(np.float32)
    key = jax.random.key(0)
    return jw.rollout(world, states, jw.Action(**fields), key, steps=TICKS, auto_reset=False, record=whole_state)[1]


def test_the_pistol_fires_on_the_fifth_tick_and_then_every_fourteen(arena):
    run = play(arena, scene(arena), FIRE)
    assert np.flatnonzero(run.events["fired"][:, 0, 0]).tolist() == list(range(4, TICKS, 14))
    assert run.entities.attributes["bullets"][-1, 0, 0] == 50 - 20


def test_a_bullet_does_5_10_or_15_and_is_aimed_up_at_a_ledge(arena):
    state = scene(arena, player=(800, 48, np.pi), demon=(150, 48, 0))
    demon = slot_of(arena, state, "demon")
    assert state.entities.position[demon, 2] == 96
    assert set(play(arena, state, FIRE).events["damage"][4, :, demon].tolist()) == {5, 10, 15}


def test_walls_stop_bullets_and_sight_but_not_noise(arena):
    state = scene(arena, player=(800, 400, 0), imp=(1200, 400, np.pi))
    imp = slot_of(arena, state, "imp")
    assert (play(arena, state, WAIT).entities.activity[:, :, imp] == Activity.IDLE).all()
    noisy = play(arena, state, FIRE)
    assert (noisy.entities.health[10, :, imp] == 60).all()
    assert (noisy.entities.activity[10, :, imp] != Activity.IDLE).all()


def test_a_monster_wakes_only_to_what_is_in_front_of_it(arena):
    for yaw, wakes in ((0, False), (np.pi, True)):
        state = scene(arena, demon=(700, 400, yaw))
        assert (
            play(arena, state, WAIT).entities.activity[12, 0, slot_of(arena, state, "demon")] != Activity.IDLE
        ) == wakes


def test_a_demon_runs_at_five_units_a_tick_and_bites_for_multiples_of_four(arena):
    state = scene(arena, demon=(800, 400, np.pi))
    run = play(arena, state, WAIT)
    demon = slot_of(arena, state, "demon")
    x = run.entities.position[:, :, demon, 0]
    np.testing.assert_allclose((x[20] - x[100]) / 80, 5, atol=0.01)
    bites = np.asarray(run.events["damage"][:, :, 0])
    assert set(bites[bites > 0].tolist()) == set(range(4, 41, 4))
    gap = np.abs(run.entities.position[:, :, demon, :2] - run.entities.position[:, :, 0, :2]).max(axis=-1)
    assert gap.min() >= 46 - 1e-3


def test_a_monster_does_not_walk_off_a_ledge(arena):
    state = scene(arena, player=(500, 48, np.pi), demon=(100, 48, 0))
    position = play(arena, state, WAIT).entities.position[:, :, slot_of(arena, state, "demon")]
    assert position[..., 0].max() > 130
    assert (position[..., 2] == 96).all()


def test_fireballs_fly_at_ten_units_a_tick_hurt_and_free_their_slots(arena):
    world = arena.with_params({"behaviour/speed": 0})
    run = play(world, scene(arena, imp=(500, 400, np.pi)), WAIT)
    balls = np.asarray((run.entities.kind == arena.kinds.index("imp_ball")) & run.entities.active)
    speed = np.linalg.norm(run.entities.velocity, axis=-1)[balls & (run.entities.activity == Activity.IDLE)]
    np.testing.assert_allclose(speed, 10, rtol=1e-3)
    burns = np.asarray(run.events["damage"][:, :, 0])
    assert set(burns[burns > 0].tolist()) == set(range(3, 25, 3))
    assert not run.overflow.any()
    assert (run.next_id[-1] - run.next_id[0]).max() > balls.sum(axis=-1).max()


def test_the_player_dies_once_and_the_episode_terminates(arena):
    world = arena.with_params({"outcome/death_penalty": 7})
    run = play(world, scene(arena, player_fields={"health": 4}, demon=(200, 400, np.pi)), WAIT)
    assert run.terminated[-1].all()
    assert (run.reward.sum(axis=0) == -7).all()


def test_a_dead_zombie_drops_half_a_clip_and_no_longer_blocks(arena):
    state = scene(arena, player_fields={"bullets": 4}, zombieman=(200, 400, 0))
    run = play(arena, state, jw.Action(attack=np.arange(TICKS) < 100, forward=np.arange(TICKS) > 100))
    assert run.events["died"][:, :, slot_of(arena, state, "zombieman")].sum(axis=0).tolist() == [1] * RUNS
    assert (run.entities.attributes["bullets"][-1] == 5).mean() > 0.8  # a zombie's shot may push the player past it
    assert (run.entities.position[-1, :, 0, 0] > 600).all()


@pytest.mark.parametrize(("health", "after", "stays"), [(100, 100, True), (90, 100, False), (50, 75, False)])
def test_a_medikit_heals_up_to_100_and_stays_if_it_cannot(arena, health, after, stays):
    state = scene(arena, player_fields={"health": health}, medikit=(200, 400, 0))
    run = play(arena, state, jw.Action(forward=1))
    assert (run.entities.health[-1, 0, 0], run.entities.active[-1, 0, slot_of(arena, state, "medikit")]) == (
        after,
        stays,
    )


def test_a_floor_hurts_every_32_ticks_and_armour_takes_a_third(arena):
    unarmoured = play(arena, scene(arena, player=(48, 144, 0)), WAIT)
    assert set(np.diff(np.flatnonzero(unarmoured.events["damage"][:, 0, 0]))) == {32}
    assert unarmoured.entities.health[-1, 0, 0] == 100 - 9 * 5
    armoured = play(arena, scene(arena, player=(48, 144, 0), green_armour=(48, 144, 0)), WAIT)
    assert (armoured.entities.health[-1, 0, 0], armoured.entities.attributes["armour"][-1, 0, 0]) == (
        100 - 9 * 4,
        100 - 9,
    )


def test_a_new_weapon_is_taken_in_hand_and_its_key_puts_it_away(arena):
    ticks = np.arange(TICKS)
    state = scene(arena, shotgun=(100, 400, 0))
    run = play(arena, state, jw.Action(attack=ticks > 40, weapon=2 * (ticks == 150)))
    bullets, shells = (run.entities.attributes[name][:, 0, 0] for name in ("bullets", "shells"))
    assert np.diff(np.flatnonzero(run.events["fired"][:150, 0, 0])).tolist() == [37, 37]
    assert (bullets[150], shells[150], shells[-1]) == (50, 5, 5)
    assert bullets[-1] < 50


def test_the_skill_sets_damage_ammo_and_speed(world_from):
    easy, normal, hard = (world_from(ARENA, skill=skill) for skill in (1, 3, 5))
    clip = normal.kinds.index("clip")
    imp = normal.kinds.index("imp")
    assert [world.params["damage/vulnerability"][0] for world in (easy, normal, hard)] == [0.5, 1, 1]
    assert [world.params["pickups/amount/bullets"][clip] for world in (easy, normal, hard)] == [20, 10, 20]
    assert [world.params["behaviour/ranged/speed"][imp] for world in (easy, normal, hard)] == [10, 10, 20]


@pytest.mark.parametrize("seed", range(3))
def test_an_empty_gun_does_not_fire(arena, seed):
    rng = np.random.default_rng(seed)
    bullets = rng.integers(4)
    state = scene(arena, player_fields={"bullets": bullets, "has_fist": 0}, demon=(800, 400, 0))
    run = play(arena, state, jw.Action(attack=rng.random(TICKS) < 0.6, weapon=rng.integers(3, size=TICKS)))
    empty = np.asarray(run.entities.attributes["bullets"][:, 0, 0]) == 0
    assert (run.events["fired"].sum(axis=0) == bullets).all()
    assert (run.entities.attributes["flash_row"][np.argmax(empty) + 7 :] == -1).all()
    assert not run.events["damage"][np.argmax(empty) + 1 :, :, 1:].any()


@pytest.mark.parametrize("seed", range(3))
def test_what_died_out_of_sight_stays_dead(arena, seed):
    rng = np.random.default_rng(seed)
    state = scene(arena, player=(100, 400, np.pi), imp=(rng.uniform(300, 800), 400, 0))
    imp = slot_of(arena, state, "imp")
    assert state.entities.id[imp] not in arena.render(state).instance.ravel()
    state = state.replace(entities=state.entities.with_slot(imp, hurt=rng.uniform(60, 200)))
    run = play(arena, state, jw.Action(yaw=np.pi * (np.arange(TICKS) == rng.integers(50, 200))))
    assert (run.entities.activity[:, :, imp] >= Activity.DEATH).all()
    frame = arena.render(jax.tree.map(lambda field: field[-1, 0], run))
    assert set(frame.semantic[frame.instance == state.entities.id[imp]].tolist()) <= {jw.Semantic.CORPSE}
    assert jw.Semantic.MONSTER not in frame.semantic.ravel()


@pytest.mark.parametrize("seed", range(3))
def test_looking_away_and_back_changes_nothing(arena, seed):
    away, back = np.sort(np.random.default_rng(seed).choice(TICKS - 1, 2, replace=False))
    ticks = np.arange(TICKS)
    state = scene(
        arena, player_fields={"health": 1000}, imp=(600, 300, np.pi), zombieman=(500, 500, np.pi), clip=(300, 400, 0)
    )
    steady, glancing = (
        jax.tree.map(lambda field: field[-1], play(arena, state, action))
        for action in (WAIT, jw.Action(yaw=3.0 * (ticks == away) - 3.0 * (ticks == back)))
    )
    assert (steady.entities.health[:, 0] < 1000).any()
    assert_same(steady, glancing)


def test_saving_in_mid_fight_changes_nothing(arena, tmp_path):
    state = scene(
        arena, player_fields={"health": 1000}, imp=(600, 300, np.pi), zombieman=(500, 500, np.pi), demon=(800, 400, 3)
    )
    run = play(arena, state, FIRE)
    in_flight = np.asarray((run.entities.kind == arena.kinds.index("imp_ball")) & run.entities.active).any(axis=-1)
    tick = int(np.argmax(in_flight.sum(axis=1)[:150]))
    assert in_flight[tick].any()
    jw.save(tmp_path / "fight", jax.tree.map(lambda field: field[tick], run))
    resumed = play_batch(arena, jw.load(tmp_path / "fight"), FIRE)
    assert_same(
        jax.tree.map(lambda field: field[: TICKS - tick - 1], resumed),
        jax.tree.map(lambda field: field[tick + 1 :], run),
    )


@standard_promotion()
def test_on_the_highest_skill_a_corpse_rises_as_a_new_monster(world_from):
    """Only this stage runs, since it alone is new on that skill."""
    world = world_from(ARENA, skill=5)
    state = scene(world, imp=(700, 400, 0))
    imp = slot_of(world, state, "imp")
    rising = world.stages["rising"].replace(chance=jnp.float32(1))
    dead = state.replace(entities=state.entities.with_slot(imp, activity=Activity.DEATH, health=0.0, since=0))
    rise = jax.jit(lambda tick: rising(world, dead.replace(tick=tick), WAIT, dead.key).entities)
    early = rise(jnp.int32(32 * 12))
    late = rise(jnp.int32(32 * 16))
    assert (early.health[imp], late.health[imp], late.activity[imp]) == (0, 60, Activity.IDLE)
    assert late.id[imp] == state.next_id


def test_monsters_rise_with_their_floor_whether_they_walk_or_stand(arena):
    state = scene(arena, demon=(700, 400, np.pi), imp=(1200, 400, 0))
    slots = np.array([slot_of(arena, state, kind) for kind in ("demon", "imp")])
    world = arena.replace(stage_order=("behaviour",))

    def final_positions(lift):
        lifted = world.with_params({"terrain/heights": world.params["terrain/heights"] + lift})
        entities = state.entities.replace(floor=state.entities.floor + lift)
        first = state.replace(entities=entities.replace(position=entities.position.at[:, 2].add(lift)))
        return jax.lax.fori_loop(0, 30, lambda _, now: lifted.step(now, WAIT), first).entities.position[slots]

    positions, gradients = jax.jit(lambda: jax.jvp(final_positions, (0.0,), (1.0,)))()
    assert positions[0, 0] < 700 and positions[1, 0] == 1200
    np.testing.assert_allclose(gradients[:, 2], 1)


def test_the_weapon_and_its_flash_are_drawn(arena):
    run = play(arena, scene(arena), FIRE)
    resting, flashing = (arena.render(jax.tree.map(lambda field, tick=tick: field[tick, 0], run)) for tick in (0, 5))
    held = [np.asarray(frame.semantic == jw.Semantic.HELD_WEAPON) for frame in (resting, flashing)]
    assert held[0][-1, 20]
    assert not held[0][:15].any()
    assert held[1].sum() > held[0].sum()
    assert flashing.rgb[~held[1]].mean() > resting.rgb[~held[1]].mean()


@pytest.mark.parametrize("stage", ["weapons", "behaviour", "projectiles", "hazards", "damage", "pickups"])
def test_each_stage_conforms(arena, stage):
    assert jw.check_stage(arena, stage) is None

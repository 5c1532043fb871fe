"""The voxel terrain's queries, compared with NumPy, and digging and building in it."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.protocols import STOPS_SIGHT, Body
from jaxworld.terrain.voxels.terrain import pack_volumes
from jaxworld.terrain.voxels.volume import Material, Volume
from jaxworld.worlds.generators.landscapes import BLOCK_IDS, generate_landscape

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

PLAIN = '''
extends = "blocks"
[terrain]
grid = """
..........
..@.....__
..........
"""
voxels = 32
edit_chunks = 3
capped = false
legend."." = { ceiling = 512, ceiling_texture = "sky" }
legend._ = { floor = -128 }
'''
TICKS = 140
DOWN = -np.pi / 2


@pytest.fixture(scope="module")
def plain(world_from):
    return world_from(PLAIN, resolution=(33, 33))


def record_state(world, state):
    return state


def play(world, state, **keys):
    """Plays `TICKS` ticks, and returns the last state and every state.

    Each keyword gives a field of the action: one value for all ticks, or a list for the first ticks.
    """
    fields = {}
    for name in ("forward", "yaw", "jump", "crouch", "sprint", "attack", "use"):
        value = keys.get(name, 0)
        by_tick = np.pad(value, (0, TICKS - len(value))) if np.ndim(value) else np.full(TICKS, value)
        fields[name] = by_tick[:, None].astype(np.float32)
    action = jw.Action(**fields)
    last, run = jw.rollout(
        world,
        jax.tree.map(lambda field: field[None], state),
        action,
        state.key,
        steps=TICKS,
        auto_reset=False,
        record=record_state,
    )
    return jax.tree.map(lambda field: field[0], last), jax.tree.map(lambda field: field[:, 0], run)


def state_with_pose(world, x=48.0, y=112.0, yaw=0.0, pitch=0.0):
    state = world.place(world.reset(jax.random.key(0)), x=x, y=y, yaw=yaw)
    return state.replace(entities=state.entities.with_slot(0, pitch=pitch))


@pytest.fixture(scope="module")
def random_voxels():
    """Random voxels over two words, with edits, as a terrain and as an array."""
    rng = np.random.default_rng(0)
    solid = (rng.random((12, 8, 64)) < 0.03).astype(np.uint8)
    volume = Volume(
        "cloud", solid, [Material()] * 3, 8.0, np.array([-16.0, 8, -40]), np.zeros((12, 8), int), np.zeros((12, 8))
    )
    terrain = jax.device_put(pack_volumes([volume], 10.0, 12))
    solid = solid.copy()
    ground = terrain.start(jnp.int32(0), None)
    edit = jax.jit(terrain.voxels.with_voxel)
    for voxel, material in zip(rng.integers(0, solid.shape, (80, 3)), rng.integers(0, 3, 80), strict=True):
        ground, _ = edit(ground, voxel, material, True)
        solid[tuple(voxel)] = material
    return terrain, ground, solid, volume.origin + 8 * rng.uniform(0, solid.shape, (400, 3))


def test_edits_read_back_and_a_ray_stops_at_the_first_solid_voxel(random_voxels):
    terrain, ground, solid, origins = random_voxels
    np.testing.assert_array_equal(terrain.voxels.material_at(ground, *jnp.indices(solid.shape)), solid)
    rays = np.random.default_rng(1).normal(0, [40, 40, 150], origins.shape) * (np.arange(400)[:, None] % [7, 5, 3] > 0)
    fractions = np.linspace(0, 1, 8001)
    x, y, z = (
        np.floor((origins[:, None] + fractions[:, None] * rays[:, None] - np.asarray(terrain.origin)) / 8).astype(int).T
    )
    walled = np.pad(np.pad(solid, ((0, 0), (0, 0), (0, 1))), ((1, 1), (1, 1), (1, 0)), constant_values=1)
    hits = (walled[np.clip(x + 1, 0, 13), np.clip(y + 1, 0, 9), np.clip(z + 1, 0, 65)] > 0) & rays.any(axis=1)
    hits &= (z < 64) | (rays[:, 2] <= 0)
    traced = terrain.trace(ground, jnp.zeros(400, int), jnp.array(origins), jnp.array(rays), STOPS_SIGHT)
    assert np.mean(np.abs(traced - np.where(hits.any(axis=0), fractions[hits.argmax(axis=0)], 1)) < 1e-3) > 0.99


def test_a_box_is_blocked_exactly_where_it_overlaps_a_voxel(random_voxels):
    terrain, ground, solid, positions = random_voxels
    blocked = jax.jit(jax.vmap(lambda place: terrain.nearby(ground, place).blocks(place, Body(5.0, 20.0))))(positions)
    low = (positions - np.asarray(terrain.origin) - [5, 5, 0]) / 8
    boxes = zip(np.floor(low).astype(int), np.ceil(low + np.array([10, 10, 20]) / 8).astype(int), strict=True)
    expected = [
        min(a[:2]) < 0 or b[0] > 12 or b[1] > 8 or solid[a[0] : b[0], a[1] : b[1], a[2] : b[2]].any() for a, b in boxes
    ]
    assert 0.2 < np.mean(expected) < 0.8
    np.testing.assert_array_equal(blocked, expected)


def test_walking_sprinting_and_sneaking_speeds_and_a_sneak_stays_on_a_ledge(plain):
    def blocks_a_second(**keys):
        _, run = play(plain, state_with_pose(plain), forward=1, **keys)
        x = run.entities.position[:, 0, 0]
        return float(x[51] - x[50]) * 35 / 32

    assert [blocks_a_second(), blocks_a_second(sprint=1), blocks_a_second(crouch=1)] == pytest.approx(
        [4.3, 5.6, 2.15], abs=0.05
    )
    assert play(plain, state_with_pose(plain, x=450.0, y=96.0), forward=1)[0].entities.position[0, 2] == -128
    x, _, z = play(plain, state_with_pose(plain, x=450.0, y=96.0), forward=1, crouch=1)[0].entities.position[0]
    assert 512 < x < 522.1 and z == 0


def test_the_camera_turns_straight_down(plain):
    frame = plain.render(state_with_pose(plain, x=200.0, y=96.0, pitch=DOWN))
    np.testing.assert_allclose(frame.depth, 52, rtol=1e-4)
    assert plain.render(state_with_pose(plain, x=200.0, y=96.0, pitch=-DOWN)).semantic[16, 16] == jw.Semantic.SKY


def test_digging_down_stops_at_the_lowest_layer_and_no_block_is_placed_in_a_body(plain):
    last, _ = play(plain, state_with_pose(plain, pitch=DOWN), attack=1)
    assert last.entities.position[0, 2] == -128 and last.entities.attributes["dug"][0] == 4
    assert play(plain, state_with_pose(plain, pitch=DOWN), use=1)[0].entities.attributes["placed"][0] == 0
    assert play(plain, state_with_pose(plain, pitch=DOWN), use=1, jump=1)[0].entities.floor[0] >= 96


def test_a_placed_block_stops_a_walk_and_a_jump_gets_over_it(plain):
    built, _ = play(plain, state_with_pose(plain, pitch=-0.6), use=[1])
    assert built.entities.attributes["placed"][0] == 1
    assert play(plain, built, forward=1)[0].entities.position[0, 0] == pytest.approx(96 - 10, abs=0.2)
    assert play(plain, built, forward=1, jump=1)[1].entities.floor[:, 0].max() == 32


def test_what_was_dug_stays_dug_when_the_player_leaves_and_returns_and_is_saved(plain, tmp_path):
    start = state_with_pose(plain, x=112.0, yaw=np.pi, pitch=-0.8)
    dug, _ = play(plain, start, attack=[1])
    away, _ = play(plain, dug, yaw=[np.pi], forward=[1] * 80)
    assert away.entities.position[0, 0] > 400
    jw.save(tmp_path / "away", away)
    back = plain.place(jw.load(tmp_path / "away"), x=112.0, y=112.0, yaw=np.pi)
    chex.assert_trees_all_equal(plain.render(back), plain.render(dug))
    assert plain.render(back).depth[16, 16] > plain.render(start).depth[16, 16] + 5


def test_a_full_pool_refuses_new_chunks_and_says_so(plain):
    with pytest.raises(jw.JaxworldError, match="found no room"):
        play(plain, state_with_pose(plain, yaw=np.pi, x=40.0, pitch=-0.7), attack=1, forward=-1)


def test_digging_keeps_the_stage_contract(plain):
    jw.check_stage(plain, "digging")


def test_a_landscape_depends_on_its_number_alone_and_has_biomes_caves_and_trees():
    first, second = (
        jw.make("blocks", levels=levels).terrain.voxels.material.reshape(2, -1) for levels in ([3, 5], [5, 9])
    )
    chex.assert_trees_all_equal(first[1], second[0])
    assert np.mean(first[0] != first[1]) > 0.1
    voxels = generate_landscape(0, 128, 32.0, None).layout.voxels
    assert {BLOCK_IDS[name] for name in ("grass", "sand", "ochre", "snowy_dirt", "log", "ore")} <= set(
        np.unique(voxels)
    )
    assert ((voxels[..., :-1] == 0) & (voxels[..., 1:] == BLOCK_IDS["stone"])).any()
    assert BLOCK_IDS["grass"] not in jw.make("blocks", biomes="Desert").terrain.voxels.material
    with pytest.raises(jw.JaxworldError, match="A world holds at most"):
        jw.make("blocks", levels=4000)

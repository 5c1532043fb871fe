"""Ordinary frames and the map view, against the geometry of a small level."""

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.frame import FAR

KEY = jax.random.key(0)
RESOLUTION = (120, 160)
YARD = '''
[terrain]
grid = """
.......
.....#.
.......
..sssss
"""
legend.s = { ceiling_texture = "sky" }

[kinds.robot]
category = "monster"
shape = "figure"
solid = true
height = 56

[kinds.dust]
category = "ammo"
radius = 2
height = 4

[[spawns]]
kind = "player"
at = [32, 160]

[[spawns]]
kind = "robot"
at = [200, 160]
angle = 180

[[spawns]]
kind = "dust"
count = 50
at = [416, 160]
'''


@pytest.fixture(scope="module")
def yard(world_from):
    world = world_from(YARD, resolution=RESOLUTION)
    return world, world.reset(KEY)


def test_depth_is_along_the_view_axis(yard):
    world, state = yard
    frame = world.render(world.place(state, x=100, y=160, yaw=np.pi))
    chex.assert_shape(frame.rgb, (*RESOLUTION, 3))
    assert frame.rgb.dtype == np.uint8
    np.testing.assert_allclose(frame.depth[59, 10:150], 100, rtol=1e-4)
    assert (frame.semantic[59] == jw.Semantic.WALL).all()
    np.testing.assert_allclose(frame.depth[119, 40:120], 41 * 96 / 60, rtol=1e-4)
    assert (frame.semantic[119, 40:120] == jw.Semantic.FLOOR).all()
    assert not frame.instance.any()


def test_the_sky_is_far(yard):
    world, state = yard
    frame = world.render(world.place(state, x=140, y=32, yaw=0))
    assert (frame.semantic[0, 80], frame.depth[0, 80]) == (jw.Semantic.SKY, FAR)
    assert frame.semantic[0, 0] == jw.Semantic.CEILING


def test_an_entity_has_its_id_class_depth_and_size(yard):
    world, state = yard
    frame = world.render(state)
    robot = frame.instance == state.entities.id[1]
    assert (frame.semantic[robot] == jw.Semantic.MONSTER).all()
    np.testing.assert_allclose(frame.depth[robot], 168, rtol=1e-3)
    assert robot.any(axis=1).sum() == pytest.approx(56 * 96 / 168, abs=2)
    assert set(np.unique(frame.instance)) == {0, int(state.entities.id[1])}  # the pillar hides the dust


def test_an_entity_looks_different_from_behind(yard):
    world, state = yard
    turned = world.place(state, x=200, y=160, yaw=0, entity=1)
    assert (world.render(state).rgb != world.render(turned).rgb).any(axis=-1).sum() > 20


def test_no_sprite_is_dropped_however_many_are_in_view(yard):
    world, state = yard
    dust = np.flatnonzero(state.entities.kind == world.kinds.index("dust"))
    for index, slot in enumerate(dust):
        state = world.place(state, x=90, y=115 + 10 * (index % 10), z=20 + 10 * (index // 10), yaw=0, entity=slot)
    assert len(dust) == 50
    assert set(state.entities.id[dust].tolist()) <= set(np.unique(world.render(state).instance))


def test_a_batch_draws_what_each_world_draws_alone(yard):
    world, state = yard
    states = jax.vmap(lambda yaw: world.place(state, x=300, y=100, yaw=yaw))(np.arange(4.0))
    batched = jax.vmap(world.render)(states)
    for index in range(4):
        alone = world.render(jax.tree.map(lambda field, index=index: field[index], states))
        assert (batched.rgb[index] == alone.rgb).mean() > 0.995
        assert (batched.instance[index] == alone.instance).mean() > 0.999


def test_resolution_changes_the_sampling_and_not_the_view(yard, world_from):
    world, state = yard
    small = world_from(YARD, resolution=(40, 32), greyscale=True, crosshair=True).render(state)
    np.testing.assert_allclose(small.depth, world.render(state).depth[1::3, 2::5], rtol=2e-3)
    assert (small.rgb == small.rgb[..., :1]).all()
    assert (small.rgb[20, 15:18] == small.rgb[19:22, 16]).all()
    assert (small.rgb[20, 15:18] == small.rgb[20, 16:17]).all()


def test_the_map_view_has_north_up_and_marks_entities(yard):
    world, state = yard
    picture = np.asarray(world.top_down(state, (64, 112))).astype(int)
    rows, columns = np.nonzero(picture[..., 0] - picture[..., 1] > 150)  # the monster is red
    scale = 112 / (448 * 1.06)
    assert columns.mean() + 0.5 == pytest.approx(56 + (200 - 224) * scale, abs=1)
    assert rows.mean() + 0.5 == pytest.approx(32 - (160 - 128) * scale, abs=1)


def test_a_level_is_the_same_alone_and_among_others():
    alone, among = (jw.make("maze", levels=levels, resolution=(24, 32)) for levels in ([7], range(5, 10)))
    assert (alone.render(alone.reset(KEY)).rgb == among.render(among.reset(KEY, level=7)).rgb).all()
    assert (alone.render(alone.reset(KEY)).rgb != among.render(among.reset(KEY, level=8)).rgb).mean() > 0.3


def test_domain_randomisation_draws_new_textures_at_each_reset():
    world = jw.make("maze", textures=range(40), resolution=(24, 32))
    first = world.reset(KEY)
    second = first.replace(terrain=world.reset(jax.random.key(1)).terrain)
    first_frame = world.render(first)
    second_frame = world.render(second)
    assert (first_frame.rgb != second_frame.rgb).mean() > 0.3
    chex.assert_trees_all_equal(first_frame.depth, second_frame.depth)

"""The pretrained renderer, against the simulator's own textured frames, which it never reads."""

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.appearance.neural_view import NeuralView
from jaxworld.learned.appearance.reprojection import PreviousFrame
from jaxworld.train.config import read_config

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def renderer():
    pytest.importorskip("vizdoom")
    return jw.pretrained("doom/renderer")


@pytest.fixture(scope="module")
def home(renderer):
    world = jw.make("freedoom2/MAP01", resolution=renderer.resolution)
    return world.render(world.reset(KEY))


@pytest.fixture(scope="module")
def arena(renderer):
    """A function from a pose to a frame of a place that the renderer has never seen."""
    world = jw.make("doom/arena", resolution=renderer.resolution)
    state = world.reset(KEY)
    return lambda yaw, x=250.0: world.render(world.place(state, x=x, y=250.0, yaw=yaw))


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean(np.square(np.float32(first) - np.float32(second))))


def test_it_draws_its_own_map_without_reading_the_textured_frame(renderer, home):
    rgb, carry = renderer.draw(home, renderer.start(), KEY)
    chex.assert_trees_all_equal(renderer.draw(home.replace(rgb=None), renderer.start(), KEY), (rgb, carry))
    assert rgb.dtype == np.uint8
    assert np.mean(renderer.knows(home)) > 0.99
    assert psnr(rgb, home.rgb) > psnr(np.mean(home.rgb, axis=(0, 1)), home.rgb) + 4


def test_attached_to_a_world_it_draws_an_agents_observation(renderer, home):
    world = renderer.attach(jw.make("freedoom2/MAP01", resolution=renderer.resolution))
    frame = world.render(world.reset(KEY))
    np.testing.assert_allclose(np.int32(frame.rgb), renderer.draw(home, renderer.start(), KEY)[0], atol=8)
    assert psnr(frame.rgb, home.rgb) < 35
    np.testing.assert_array_equal(frame.depth, home.depth)

    table = {"source": "doom/basic", "resolution": [8, 12], "renderer": "doom/renderer"}
    from_config = read_config({"steps": 1, "world": table}).make_world()
    assert isinstance(from_config.renderer, NeuralView) and jw.Env(from_config).observation_space().shape == (8, 12, 3)


def test_one_places_memory_is_never_painted_on_another(renderer, home):
    # A sprite looks the same in every place, so here all pixels count as terrain.
    home = home.replace(semantic=np.minimum(home.semantic, np.uint8(3)), instance=0 * home.instance)
    elsewhere = home.replace(view=home.view.replace(place=~home.view.place))
    assert not np.any(renderer.knows(elsewhere))

    memory = renderer.memory
    entry, _ = memory.index.find(home.view.place)
    others = np.asarray(memory.index.start)[np.asarray(memory.index.start) > entry.start]
    erased = renderer.replace(memory=memory.replace(table=memory.table.at[int(entry.start) : others.min()].set(0)))
    has_seen_home = renderer.observe(home, 255 - home.rgb, renderer.start())
    expected, _ = erased.draw(elsewhere, renderer.start(), KEY)
    np.testing.assert_array_equal(renderer.draw(elsewhere, has_seen_home, KEY)[0], expected)
    assert (
        psnr(erased.draw(home, renderer.start(), KEY)[0], home.rgb)
        < psnr(renderer.draw(home, renderer.start(), KEY)[0], home.rgb) - 2
    )


def test_what_it_was_shown_and_what_it_invented_stay_after_looking_away(renderer, arena):
    def look_away_and_back(carry):
        first, carry = renderer.draw(arena(0.0), carry, KEY)
        _, carry = renderer.draw(arena(np.pi), carry, jax.random.key(1))
        return first, renderer.draw(arena(0.0), carry, jax.random.key(2))[0]

    invented, invented_again = look_away_and_back(renderer.start())
    another_world, _ = renderer.draw(arena(0.0), renderer.start(), jax.random.key(3))
    assert psnr(invented, invented_again) > max(psnr(invented, another_world) + 10, 40)

    truth = arena(0.0).rgb
    _, remembered = look_away_and_back(renderer.observe(arena(0.0), truth, renderer.start()))
    assert psnr(remembered, truth) > psnr(invented, truth) + 5


def test_a_frame_of_depth_and_classes_alone_is_drawn_and_real_frames_tint_it(renderer, arena):
    frame = arena(0.0)
    bare = jw.Frame(None, frame.depth, frame.semantic, None)
    alone, _ = renderer.draw(bare, renderer.start(), KEY)
    continued, _ = renderer.draw(bare, renderer.start(frame.rgb[None]), KEY)
    assert psnr(continued, frame.rgb) > psnr(alone, frame.rgb) + 1


def test_the_previous_frame_is_moved_to_where_the_new_camera_sees_it(arena):
    before = arena(0.0)
    after = arena(0.3, x=262.0)
    moved = jax.device_get(PreviousFrame.of(before, before.rgb, np.ones(())).reproject(after))
    assert 0.5 < moved.is_valid.mean() < 0.9
    assert not moved.is_valid[:, :4].any()  # which the turn has brought into view
    truth = np.asarray(after.rgb)[moved.is_valid]
    assert psnr(255 * moved.rgb[moved.is_valid], truth) > psnr(np.asarray(before.rgb)[moved.is_valid], truth) + 8


def test_what_does_not_fit_is_refused(renderer, home):
    with pytest.raises(jw.JaxworldError, match=r"resolution=\(32, 32\)"):
        renderer.with_resolution((32, 32)).draw(home, renderer.start(), KEY)
    with pytest.raises(jw.JaxworldError, match="the carry must come from"):
        renderer.draw(home, None, KEY)
    with pytest.raises(jw.JaxworldError, match="uint8 frames of shape"):
        renderer.observe(home, np.float32(home.rgb), renderer.start())
    with pytest.raises(jw.JaxworldError, match="needs a Frame with a `view`"):
        renderer.observe(home.replace(view=None), home.rgb, renderer.start())
    with pytest.raises(jw.JaxworldError, match="capacity"):
        renderer.start(capacity=-1)

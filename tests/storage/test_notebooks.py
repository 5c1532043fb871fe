"""What a notebook shows for frames, rollouts and states."""

import base64
import copy
import io
import re
from xml.etree import ElementTree

import imageio_ffmpeg
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.rollouts.rollout import RolloutResult
from tests.conftest import assert_same

KEY = jax.random.key(0)
ROOM = """
[terrain]
grid = "@.c"
legend.c.kind = "coin"
[variables]
found = 7
[kinds.coin]
attributes.worth = 2.5
"""


@pytest.fixture(scope="module")
def world(world_from):
    return world_from(ROOM, resolution=(8, 16))


@pytest.fixture(scope="module")
def state(world):
    return world.reset(KEY)


def frames(*lead, height=8, width=16):
    """Each has one grey, which counts along the last leading axis and then the others."""
    greys = (np.arange(np.prod(lead, dtype=int)) * 10 % 256).astype(np.uint8).reshape(*lead, 1, 1, 1)
    return jw.Frame(np.broadcast_to(greys, (*lead, height, width, 3)), None, None, None)


def batch_of(state, *lead):
    return jax.tree.map(lambda field: jnp.broadcast_to(field, lead + field.shape), state)


def picture(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def embedded(page):
    return base64.b64decode(re.search(r'base64,([^"]*)', page)[1])


def video(page, folder):
    (folder / "shown.mp4").write_bytes(embedded(page))
    about, *pixels = imageio_ffmpeg.read_frames(str(folder / "shown.mp4"))
    return about["fps"], np.array([np.frombuffer(data, np.uint8).reshape(*about["size"][::-1], 3) for data in pixels])


def tables(page):
    elements = ElementTree.fromstring(f"<div>{page}</div>").findall("table")
    rows = [[[cell.text or "" for cell in row] for row in table.iter("tr")] for table in elements]
    return [[dict(zip(names, row, strict=True)) for row in body] for names, *body in rows]


def test_a_frame_is_its_own_pixels_enlarged():
    rgb = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    for shown in (rgb, jnp.asarray(rgb / 255, jnp.float32)):
        frame = frames().replace(rgb=shown)
        np.testing.assert_array_equal(picture(frame._repr_png_())[::32, ::32], rgb)
        assert frame._repr_html_() is None


def test_a_batch_of_frames_is_a_sheet_that_says_what_was_cut():
    assert set(np.unique(picture(frames(4)._repr_png_()))) == {0, 10, 20, 30}
    page = frames(20, height=600, width=300)._repr_html_()
    assert "the first 16 of 20 frames; at 1/3 of the size" in page
    assert picture(embedded(page)).max() == 150
    assert max(picture(embedded(page)).shape) <= 2048


def test_recorded_frames_are_a_video_wherever_they_lie(state, tmp_path):
    recorded = frames(6, 1)
    for shown in (recorded, RolloutResult(state, {"a": jnp.zeros((6, 1, 5, 3)), "b": recorded.rgb})):
        _, pixels = video(shown._repr_html_(), tmp_path)
        np.testing.assert_allclose(pixels.mean(axis=(1, 2, 3)), np.arange(6) * 10, atol=3)


def test_a_long_video_is_cut_and_without_ffmpeg_is_a_gif(monkeypatch):
    def missing():
        raise RuntimeError

    monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", missing)
    page = frames(300, 17, height=1, width=128)._repr_html_()
    assert "the first 256 of 300 steps; the first 16 of 17 worlds" in page
    assert Image.open(io.BytesIO(embedded(page))).n_frames == 256


def test_a_rollout_plays_in_real_time_and_without_frames_shows_its_last_states(world, state, tmp_path):
    world = world.without_stage("movement")
    result = jw.rollout(world, batch_of(state, 20), jw.Action(), KEY, steps=4, repeat=5, auto_reset=False, record=grey)
    page = result._repr_html_()
    fps, pixels = video(page, tmp_path)
    assert fps == 7
    assert "4 steps; the first 16 of 20 worlds" in page
    np.testing.assert_allclose(pixels[:, 20, 20, 0], [50, 100, 150, 200], atol=4)

    assert_same(jax.jit(lambda both: both)(result), result)
    assert_same(copy.copy(result).states, result.states)
    without_frames = RolloutResult(result.states, result.states.tick)._repr_html_()
    assert "no frames" in without_frames
    assert len(tables(without_frames)[0]) == 20


def grey(world, state):
    """Stands in for a frame, and compiles at once. Its grey is ten times the tick."""
    return jnp.full((8, 16, 3), 10 * state.tick).astype(jnp.uint8)


def test_a_state_lists_its_variables_and_entities_by_name(state):
    (episode,), (player, coin) = tables(state._repr_html_())
    assert (episode["found"], episode["terminated"]) == ("7", "False")
    assert (player["kind"], player["x"], player["health"]) == ("player", "32", "100")
    assert (coin["kind"], coin["x"], coin["worth"]) == ("coin", "160", "2.5")
    assert tables(state.replace(fingerprint="of no world")._repr_html_())[1][1]["kind"] == "1"


def test_kinds_are_named_once_their_world_is_loaded(world, state, tmp_path):
    jw.save(tmp_path / "world", world.replace(origin="only on disk"))
    state = state.replace(fingerprint="only on disk")
    assert tables(state._repr_html_())[1][1]["kind"] == "1"
    jw.load(tmp_path / "world")
    assert tables(state._repr_html_())[1][1]["kind"] == "coin"


def test_a_batch_of_states_has_a_row_for_each_of_the_first(state):
    states = batch_of(state, 5, 10).replace(tick=jnp.arange(50).reshape(5, 10))
    (rows,) = tables(states._repr_html_())
    assert [row["tick"] for row in rows] == [str(tick) for tick in range(32)]
    assert (rows[12]["index"], rows[12]["entities"]) == ("1, 2", "2")
    assert "the first 32 of 50 states" in states._repr_html_()


def test_names_stay_text(state):
    name = "<script>alert(1)</script>&"
    page = state.replace(variables={name: jnp.ones(())})._repr_html_()
    assert "<script" not in page
    assert tables(page)[0][0][name] == "1"


def test_trees_without_values_fall_back_on_repr(state):
    def traced(state, frame):
        assert state._repr_html_() is frame._repr_png_() is RolloutResult(state, frame)._repr_html_() is None
        return state, frame

    for shapes in jax.eval_shape(traced, state, frames(2)):
        assert shapes._repr_html_() is shapes._repr_png_() is None
    assert jax.tree.map(jnp.mean, state.replace(key=None))._repr_html_() is None

"""`jaxworld rollout`, on a room so small that every episode times out."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.cli import main, throughput
from jaxworld.cli.video import GridVideo, render_view
from jaxworld.storage.media import TILE_GAP

ROOM = """
stages.movement = false

[terrain]
grid = "@b"
legend.b.kind = "ball"

[kinds.ball]
height = 64

[episode]
timeout = 12
start_tick = 0
living_reward = 0.5
"""
COMMAND = "rollout room.toml --worlds 4 --steps 8 --resolution 8x8"


@pytest.fixture(autouse=True)
def _room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "room.toml").write_text(ROOM)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "room.toml"))  # no folder, so the other tests get no cache
    monkeypatch.setattr(throughput, "_MAX_BLOCK_STEPS", 2)  # so that episodes straddle blocks


def test_the_result_counts_episodes_across_blocks(capsys):
    assert main(f"{COMMAND} --out a.gif --json".split()) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes_ended"], result["mean_return"], result["overflow"]) == (4 * 2, 12 * 0.5, 0)
    assert result["steps_per_second"] == pytest.approx(4 * 8 / result["seconds"])
    with Image.open("a.gif") as video:
        assert video.n_frames == 8


def test_a_file_is_replaced_only_when_asked(tmp_path, capsys):
    (tmp_path / "a.png").write_text("mine")
    assert main(f"{COMMAND} --out a.png".split()) == 2
    assert (tmp_path / "a.png").read_text() == "mine"
    assert main(f"{COMMAND} --out a.png --overwrite".split()) == 0
    assert "steps per second" in capsys.readouterr().out
    with Image.open("a.png") as image:
        assert np.asarray(image).std() > 5


def test_the_video_holds_the_frames_that_were_timed(tmp_path):
    world = jw.make("room.toml", resolution=(8, 8))

    def run(seed):
        video = GridVideo(world, "rgb", 4, 8, tmp_path / "a.mp4")
        result = throughput.measure_throughput(
            world, worlds=4, steps=8, block_steps=2, repeat=4, seed=seed, video=video, report=int
        )
        return video.frames, result["checksum"]

    frames, checksum = run(0)
    same_seed_frames, _ = run(0)
    other_seed_frames, _ = run(1)
    assert frames.shape == (8, 16 + TILE_GAP, 16 + TILE_GAP, 3)
    # Two programs may round a texel differently.
    assert int(frames.sum()) == pytest.approx(checksum, rel=1e-3)
    assert np.array_equal(frames, same_seed_frames)
    assert not np.array_equal(frames, other_seed_frames)


@pytest.mark.parametrize(("steps", "block"), [(1, 1), (7, 1), (8, 2)])
def test_blocks_divide_the_steps(steps, block):
    assert throughput.choose_block_steps(jw.make("room.toml"), 4, steps) == block


@standard_promotion()
def test_each_view_shows_its_channel():
    world = jw.make("room.toml", resolution=(8, 8))
    state = world.reset(jax.random.key(0))
    frame = jax.device_get(world.render(state))
    depth, semantic, instance = (
        np.asarray(render_view(world, state, view)) for view in ("depth", "semantic", "instance")
    )
    assert depth.reshape(-1, 3)[frame.depth.argmin(), 0] == depth.max() > depth.min()
    assert len(np.unique(semantic.reshape(-1, 3), axis=0)) == len(np.unique(frame.semantic))
    assert frame.instance.any()
    assert np.array_equal(instance.any(axis=-1), frame.instance > 0)
    assert jax.eval_shape(lambda: render_view(world, state, "map")).shape == (256, 256, 3)

"""`jaxworld evaluate`, on a room in which every episode times out."""

import json

import jax
import jax.numpy as jnp
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main

ROOM = """
terrain.grid = "@"
stages.movement = false

[episode]
buttons = ["turn_left"]
timeout = 12
start_tick = 0
living_reward = 0.5
"""


@pytest.fixture(autouse=True)
def _room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "room.toml").write_text(ROOM)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "room.toml"))  # no folder, so the other tests get no cache


def test_a_run_is_scored_at_its_own_resolution_and_its_video_is_larger(tmp_path, capsys):
    agent = jw.Agent({}, (6, 8, 3), (("turn_left",),) * 2, repeat=3, patches=(), hidden=(4,), recurrent=False)
    blank = jnp.zeros((1, 1, *agent.shape), jnp.uint8), agent.start()[None], jnp.zeros((1, 1), bool)
    weights = jax.eval_shape(agent.network.init, jax.random.key(0), *blank)["params"]
    (tmp_path / "run").mkdir()
    jw.save("run/final", agent.replace(weights=jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), weights)))

    assert main(["evaluate", "run", "--world", "room.toml", "--episodes", "2", "--out", "a.gif", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["resolution"], result["repeat"], result["lengths"]) == ([6, 8], 3, [12, 12])
    assert (result["mean_return"], result["interval"]) == (6, [6, 6])
    with Image.open("a.gif") as video:
        assert (video.n_frames, video.size) == (8, (640, 480))


def test_a_world_file_is_played_in_vizdoom_by_the_config_that_it_extends(tmp_path, capsys):
    pytest.importorskip("vizdoom")
    (tmp_path / "mine.toml").write_text('extends = "doom/basic"\nepisode.living_reward = 5')
    assert main(["evaluate", "random", "--world", "mine.toml", "--engine", "vizdoom", "--episodes", "2"]) == 0
    text = capsys.readouterr().out
    assert "95% confidence" in text and "ViZDoom played doom/basic, without what mine.toml adds" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere --world room.toml", "nowhere: there is no such checkpoint"),
        (". --world room.toml", "not a jaxworld checkpoint"),
        ("agents/nobody --world room.toml", "unknown pretrained model"),
        ("random --world room.toml --engine vizdom", "Did you mean 'vizdoom'"),
        ("random --world room.toml --episodes 0", "--episodes must be"),
        ("random --world room.toml --out room.toml", "not a known format"),
        ("random --world room.toml --engine vizdoom --resolution 8x8", "leave out resolution"),
    ],
)
def test_bad_input_is_one_message(line, message, capsys):
    assert main(["evaluate", *line.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and len(output.err.strip().splitlines()) == 1 and not output.out

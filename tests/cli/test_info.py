"""`jaxworld info` on a recording."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.storage.recordings.states import fields_of


@pytest.fixture(autouse=True)
def _recording(tmp_path, monkeypatch):
    """Also keeps the command from turning on a compilation cache for the other tests."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))
    recorder = jw.Recorder("maze", {"player": "me"}, observed=["rgb", "reward"])
    for rows in (2, 4):
        rgb = np.zeros((rows, 4, 8, 3), np.uint8) + np.arange(rows, dtype=np.uint8)[:, None, None, None] * 50
        recorder.add({"rgb": rgb, "depth": np.full((rows, 4, 8), 192.0), "reward": np.ones((rows, 1))})


def test_a_recording_is_summarised(capsys):
    assert main(["info", "maze", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["episodes"], summary["rows"], summary["about"]) == (2, 6, {"player": "me"})
    assert summary["return"] == {"mean": 3, "least": 2, "most": 4}
    assert main(["info", "maze"]) == 0
    assert "float64[T, 4, 8]*" in capsys.readouterr().out


def test_recorded_channels_are_replayed():
    assert main(["info", "maze", "--out", "a.gif", "--episode", "1"]) == 0
    assert main(["info", "maze", "--out", "a.png", "--view", "depth"]) == 0
    with Image.open("a.gif") as video, Image.open("a.png") as picture:
        video.seek(3)
        assert (video.n_frames, video.convert("L").getpixel((0, 0)), picture.getpixel((0, 0))) == (4, 150, (127,) * 3)


def test_a_recorded_segmentation_is_replayed_with_black_terrain():
    jw.Recorder("masks").add({"instance": np.array([[[0, 5]]], np.int32)})
    assert main(["info", "masks", "--out", "a.png", "--view", "instance"]) == 0
    with Image.open("a.png") as picture:
        assert np.asarray(picture)[0, [0, -1]].any(axis=-1).tolist() == [False, True]


def test_states_are_drawn_when_frames_were_not_recorded(tmp_path):
    (tmp_path / "hall.toml").write_text('terrain.grid = "@.."')
    options = {"resolution": (16, 32)}
    world = jw.make("hall.toml", **options)
    state = jax.jit(lambda: world.place(world.reset(jax.random.key(0)), x=100.0, y=30.0, yaw=2.0))()
    fields = fields_of(jax.tree.map(lambda leaf: leaf[None], state))
    jw.Recorder("states", {"source": "hall.toml", "options": options}).add(fields)
    assert main(["info", "states", "--out", "a.png"]) == 0
    with Image.open("a.png") as picture:
        same = np.asarray(picture)[::16, ::16] == jax.jit(jw.World.render)(world, state).rgb
    assert same.mean() > 0.98


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("maze --out a.gif --episode 2", "no episode 2"),
        ("maze --out a.gif --view semantic", "has no semantic"),
        ("maze --view depth", "name its file"),
        ("maze --skill 2", "is a recording"),
        ("lost --out a.gif", "no folder lost"),
        (".", "not a recording"),
    ],
)
def test_what_cannot_be_shown_is_refused(capsys, arguments, cause):
    assert main(["info", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err


def test_damage_is_found(tmp_path, capsys):
    (tmp_path / "maze/depth/c.0.0.0").write_bytes(b"lost")
    assert main(["info", "maze"]) == 2
    assert "maze: this recording is damaged: a file that holds rows 0 to 1 of depth" in capsys.readouterr().err

"""`jaxworld record`."""

import json

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.storage.media import write_media


@pytest.fixture(autouse=True)
def _room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "room.toml").write_text('[terrain]\ngrid = "@.@"\n')
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "room.toml"))  # no folder, so the other tests get no cache


def test_bots_in_every_seat_are_recorded_in_a_world_that_can_be_made_again(tmp_path, monkeypatch, capsys):
    command = "record room.toml --out out --players 2 --player bot --episodes 2 --steps 9 --channels state --json"
    assert main(command.split()) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes"], result["rows"]) == (2, 20)
    assert np.abs(jw.Recording("out").episode(1)["action/turn"]).any(axis=0).tolist() == [True, True]
    assert (jw.Recording("out")[1]["action_index"][:-1] > 0).any(axis=0).tolist() == [True, True]
    about = jw.Recording("out").about
    monkeypatch.chdir(tmp_path.parent)
    assert jw.make(about["source"], **about["options"]).fingerprint == result["about"]["fingerprint"]


def test_a_video_is_imported_with_its_table(tmp_path):
    write_media("clip.mp4", np.zeros((3, 16, 16, 3), np.uint8), 10)
    (tmp_path / "keys.csv").write_text("forward\n1\n0\n-1\n")
    assert main(["record", "clip.mp4", "--engine", "video", "--table", "keys.csv", "--out", "out"]) == 0
    assert jw.Recording("out").episode(0)["action/forward"][:, 0].tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("room.toml --channels state,dept", "Did you mean 'depth'?"),
        ("room.toml --channels ,", "at least one name"),
        ("room.toml --player bott", "random, bot, scripted"),
        ("room.toml --buttons mouse --player bot", "at least one button"),
        ("room.toml --episodes 0", "episodes must be"),
        ("room.toml --engine vizdoom", "no map of a WAD"),
        ("room.toml --players 2 --random-starts", "one player"),
        ("room.toml --steps 1000000 --resolution 2048x2048", "GB of memory"),
        ("room.toml --table keys.csv", "--engine video"),
        ("clip.mp4 --engine video --seed 3 --no-monsters", "--seed, --no-monsters"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    assert main(["record", *arguments.split(), "--out", "out"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

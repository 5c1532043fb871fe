import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import jaxworld as jw
from jaxworld.vizdoom.maps import KEYS, Pose, open_viewer, open_walker
from jaxworld.vizdoom.tasks import open_task, read_settings
from tests.wadkit import Room, Thing, box, write_map

pytest.importorskip("vizdoom")

YARD = [Room(box(0, 0, 1024, 512), ceiling_texture="F_SKY1")]


def engines() -> list[psutil.Process]:
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.name() == "vizdoom" and child.status() != psutil.STATUS_ZOMBIE]


def test_view_has_depth_in_units_and_masks(tmp_path):
    wad = write_map(tmp_path / "yard.wad", YARD, [Thing(64, 64), Thing(300, 200, type=2028)])
    with open_viewer(wad) as viewer:
        stands, view = viewer.view(Pose(200, 256, 0))
        raised, _ = viewer.view(Pose(200, 256, 2.0, 0.3))
    assert stands.position.tolist() == [200, 256, 0]
    assert (raised.yaw, raised.pitch) == pytest.approx((2.0, 0.3), abs=1e-3)
    assert view.depth[55, 80] == pytest.approx(824, abs=8)
    assert view.sky[0].all() and not view.sky[60:].any()
    assert view.sprites[:, 80:].any() and not view.sprites[:, :80].any()


def test_it_leaves_no_files_and_no_process_even_after_an_error(tmp_path, monkeypatch):
    write_map(tmp_path / "yard.wad", YARD, [Thing(64, 64)])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jw.JaxworldError, match="one column a key"), open_walker("yard.wad") as walker:
        assert len(engines()) == 1
        walker.play(np.zeros((5, len(KEYS) + 1), bool))
    assert Path.cwd() == tmp_path
    assert [path.name for path in tmp_path.iterdir()] == ["yard.wad"]
    assert not engines()


def test_a_map_without_a_start_is_refused(tmp_path):
    wad = write_map(tmp_path / "empty.wad", YARD, [Thing(64, 64, type=11)])
    (tmp_path / "empty.cfg").write_text("doom_scenario_path = empty.wad\navailable_buttons = { ATTACK }\n")
    with pytest.raises(jw.JaxworldError, match="no start for player 1"), open_walker(wad):
        pass
    with pytest.raises(jw.JaxworldError, match="no start"), open_task(read_settings(tmp_path / "empty.cfg")):
        pass


def test_an_engine_that_cannot_start_raises_our_error(tmp_path):
    wad = write_map(tmp_path / "bad.wad", YARD, [Thing(64, 64)], lumps=[("DECORATE", b"actor {{{ nonsense")])
    with pytest.raises(jw.JaxworldError, match=r"bad\.wad: ViZDoom failed"), open_walker(wad):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with pytest.raises(jw.JaxworldError, match="`doom` extra"):
        read_settings("vizdoom:basic.cfg")


@pytest.mark.parametrize(("config", "message"), [("vizdoom:basik.cfg", "'basic.cfg'"), ("none.cfg", "no such file")])
def test_an_unknown_config_is_refused(config, message):
    with pytest.raises(jw.JaxworldError, match=message):
        read_settings(config)


def test_an_idle_episode_lasts_until_the_timeout_or_the_cap():
    settings = read_settings("vizdoom:BASIC")
    assert settings.buttons == ("move_left", "move_right", "attack")
    with open_task(settings) as task:
        assert task.episode(lambda: np.zeros(3, bool), seed=0, steps=1000, repeat=7) == (-300, 300)
        assert task.episode(lambda: np.zeros(3, bool), seed=0, steps=5, repeat=4) == (-20, 20)


def test_a_value_that_vizdoom_skips_is_refused(tmp_path):
    (tmp_path / "task.cfg").write_text("available_buttons = { ATTACK }\nepisode_timeout = 50.5\n")
    with pytest.raises(jw.JaxworldError, match="ViZDoom reads episode_timeout as 0"):
        read_settings(tmp_path / "task.cfg")

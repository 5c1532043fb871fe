"""Starting ViZDoom, and cleaning up after it."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import jaxworld as jw
from jaxworld.vizdoom.tasks import open_task, read_settings
from measures.vizdoom_maps import KEYS, open_walker
from tests.wadkit import Room, Thing, box, write_map

pytest.importorskip("vizdoom")

YARD = [Room(box(0, 0, 1024, 512), ceiling_texture="F_SKY1")]


def vizdoom_processes() -> list[psutil.Process]:
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.name() == "vizdoom" and child.status() != psutil.STATUS_ZOMBIE]


def test_it_leaves_no_files_and_no_process_even_after_an_error(tmp_path, monkeypatch):
    write_map(tmp_path / "yard.wad", YARD, [Thing(64, 64)])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jw.JaxworldError, match="one column a key"), open_walker("yard.wad") as walker:
        assert len(vizdoom_processes()) == 1
        walker.play(np.zeros((5, len(KEYS) + 1), bool))
    assert Path.cwd() == tmp_path
    assert [path.name for path in tmp_path.iterdir()] == ["yard.wad"]
    assert not vizdoom_processes()


def test_a_map_without_a_start_is_refused(tmp_path):
    wad = write_map(tmp_path / "empty.wad", YARD, [Thing(64, 64, type=11)])
    (tmp_path / "empty.cfg").write_text("doom_scenario_path = empty.wad\navailable_buttons = { ATTACK }\n")
    with pytest.raises(jw.JaxworldError, match="no start for player 1"), open_walker(wad):
        pass
    with pytest.raises(jw.JaxworldError, match="no start"), open_task(read_settings(tmp_path / "empty.cfg")):
        pass


def test_a_map_that_crashes_vizdoom_raises_our_error(tmp_path):
    wad = write_map(tmp_path / "bad.wad", YARD, [Thing(64, 64)], lumps=[("DECORATE", b"actor {{{ nonsense")])
    with pytest.raises(jw.JaxworldError, match=r"bad\.wad: ViZDoom failed"), open_walker(wad):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with pytest.raises(jw.JaxworldError, match="`doom` extra"):
        read_settings("vizdoom:basic.cfg")


def test_vizdoom_ends_with_a_killed_process():
    script = """
import time
from jaxworld.vizdoom.tasks import open_task, read_settings
with open_task(read_settings("vizdoom:basic.cfg")):
    print(flush=True)
    time.sleep(600)
"""
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        children = process.children(recursive=True)
        assert "vizdoom" in [child.name() for child in children]
        process.kill()
    for _ in range(600):
        if not any(map(is_alive, children)):
            return
        time.sleep(0.1)
    pytest.fail("ViZDoom is still running")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

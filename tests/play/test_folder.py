"""The folder's limits, the file watcher, and the choices of stages. Nothing here is compiled."""

import shutil

import pytest

import jaxworld as jw
from jaxworld.play.folder import PlayFolder
from jaxworld.play.stage_choices import apply_choices, available_choices, default_choices
from jaxworld.play.world_versions import FileWatcher, make_world_version
from jaxworld.storage.pretrained import PRETRAINED_DIR
from tests.play.room import ROOM


@pytest.mark.parametrize("name", ["..", "../up", "/abs", "a/b", "a\\b", ".hidden", "a\0", "a\nb", "x" * 61, "~"])
def test_a_name_cannot_be_a_path(tmp_path, name):
    with pytest.raises(jw.JaxworldError, match="cannot be a name"):
        PlayFolder(tmp_path).reserve("saves", name, "save")


def test_a_blank_name_takes_one_that_is_neither_there_nor_being_written(tmp_path):
    (tmp_path / "saves" / "save-1").mkdir(parents=True)
    folder = PlayFolder(tmp_path)
    assert [folder.reserve("saves", " ", "save").name for _ in range(2)] == ["save-2", "save-3"]


def test_a_runs_model_is_found_and_no_link_leads_out_of_the_folder(tmp_path):
    outside = tmp_path / "outside"
    inside = tmp_path / "inside"
    for place in (outside / "model", inside / "run" / "final", inside / "hollow"):
        shutil.copytree(PRETRAINED_DIR / "doom" / "movement", place)
    shutil.rmtree(inside / "hollow" / "arrays")
    (inside / "hollow" / "arrays").symlink_to(outside / "model" / "arrays")
    (inside / "saves").symlink_to(outside)
    (inside / "run" / "manifest.json").write_text('{"format": "jaxworld-run"}')
    folder = PlayFolder(inside)
    assert [name for name in folder.list_checkpoints() if name.startswith("./")] == ["./hollow", "./run/final"]
    for attempt in (lambda: folder.reserve("saves", "a", "save"), lambda: folder.load(inside / "hollow")):
        with pytest.raises(jw.JaxworldError, match="leads this out"):
            attempt()


def test_a_world_with_learned_stages_offers_its_rules_and_its_parent_is_watched(tmp_path):
    (tmp_path / "room.toml").write_text(ROOM)
    path = tmp_path / "hybrid.toml"
    path.write_text('extends = "room.toml"\n[stages]\nmovement = "doom/movement"\ncontrol = false')
    version = make_world_version(str(path), {})
    assert list(default_choices(version).items()) == [("control", "off"), ("movement", "own"), ("outcome", "rule")]
    assert available_choices(version, PlayFolder(tmp_path).list_checkpoints(), "movement") == ["rule", "own", "off"]
    rule_based = apply_choices(version, dict.fromkeys(default_choices(version), "rule"), jw.pretrained)
    assert [type(stage).__name__ for stage in rule_based.stages.values()] == ["Control", "Movement", "Outcome"]

    watcher = FileWatcher(str(path), version)
    assert not watcher.has_changed()
    (tmp_path / "room.toml").write_text(ROOM + "\n")
    assert [watcher.has_changed() for _ in range(3)] == [False, True, False]

"""The [stages] table of a world file."""

import shutil

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.growth.first_view import UnexploredTerrain
from jaxworld.learned.movement.stage import LearnedMovement
from jaxworld.worlds.build.learned_stages import hash_stage
from tests.icy import ROOM

RELEASED_HASHES = {  # as commit 90dc865 computed them
    "doom/movement": "adf06188ed76e541",
    "doom/entities": "1af2adbfd3a1bb83",
    "doom/completion": "3a2d319dd34a2e1d",
    "doom/discovery": "3684ff7a46da1fee",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    learned = jw.pretrained("doom/movement")
    jw.save(folder / "same", learned)
    jw.save(folder / "run" / "final", learned.replace(thrust=learned.thrust * np.float32(2)))
    (folder / "room.toml").write_text(ROOM)
    return folder


def make_with_stages(folder, lines, name="world.toml", parent="room.toml"):
    (folder / name).write_text(f'extends = "{parent}"\n[stages]\n{lines}')
    return jw.make(folder / name)


def test_entries_replace_add_and_remove(folder):
    world = make_with_stages(folder, 'Movement = "Doom/Movement"\noutcome = false')
    assert list(world.stages) == ["control", "movement"] and isinstance(world.stages["movement"], LearnedMovement)
    world = make_with_stages(folder, 'movement = false\nwalking = { model = "run", after = "Control" }')
    assert list(world.stages) == ["control", "walking", "outcome"]


def test_the_fingerprint_follows_the_weights_and_not_their_path(folder):
    shipped, same, other = (
        make_with_stages(folder, f'movement = "{model}"') for model in ("doom/movement", "same", "run")
    )
    plain, without = jw.make(folder / "room.toml"), make_with_stages(folder, "movement = false")
    assert shipped.fingerprint == same.fingerprint
    assert len({world.fingerprint for world in (shipped, other, plain, without)}) == 4


def test_a_path_is_relative_to_its_own_file_and_an_extending_file_can_undo_an_entry(folder, tmp_path):
    make_with_stages(folder, 'movement = "same"', "parent.toml")
    parent = (shutil.copytree(folder, tmp_path / "inner") / "parent.toml").relative_to(tmp_path).as_posix()
    assert isinstance(make_with_stages(tmp_path, "", parent=parent).stages["movement"], LearnedMovement)
    assert (
        make_with_stages(tmp_path, "movement = true", parent=parent).fingerprint
        == jw.make(folder / "room.toml").fingerprint
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('movement = "doom/movment"', "Did you mean 'doom/movement'"),
        ('movment = "doom/movement"', "no stage 'movment' to replace. Did you mean 'movement'"),
        ('movement = "agents/basic"', "not a stage"),
        ('more = { model = "same", after = "nothing" }', "unknown stage 'nothing'"),
        ('more = { after = "control" }', "needs the key `model`"),
        ("pickups = false", "unknown stage 'pickups'"),
        ("movement = 3", "must be"),
    ],
)
def test_a_mistake_is_named_with_its_line(folder, lines, message):
    with pytest.raises(jw.JaxworldError, match=f"world.toml, line 3: .*{message}"):
        make_with_stages(folder, lines)


def test_unexplored_terrain_is_refused_with_its_line_unless_it_is_voxels(folder):
    (folder / "dark.toml").write_text('extends = "room.toml"\n[terrain]\nunexplored = true')
    with pytest.raises(jw.JaxworldError, match=r"dark\.toml, line 3: .*only voxels"):
        jw.make(folder / "dark.toml")
    assert isinstance(jw.make(folder / "dark.toml", voxels=16).terrain, UnexploredTerrain)


@pytest.mark.parametrize(("name", "released"), RELEASED_HASHES.items())
def test_a_retrained_model_leaves_the_fingerprints_of_the_release_as_they_were(name, released):
    assert hash_stage(jw.pretrained(name)).startswith(released)

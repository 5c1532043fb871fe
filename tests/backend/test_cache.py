"""What is compiled once, what is kept on disk, and what is never taken from there."""

import json
import os
import shutil
import subprocess
import sys

import jax
import pytest

from jaxworld.backend import cache, signatures
from jaxworld.backend.progress import Progress

# Movement would take most of the time to compile, and is cached like any other stage.
ROOM = 'terrain.grid = "@."\nstages.movement = false\nepisode.combat = false\n'
# Prints what it traced and compiled, and the player's reward.
PROGRAM = """
import json, sys
import jax
import jaxworld as jw
from flax import struct
from jaxworld.backend import kernels
from jaxworld.backend.compiler import workers

counts = {"traced": 0, "compiled": 0}
def counting(owner, name, count):
    function = getattr(owner, name)
    def counted(*given):
        counts[count] += 1
        return function(*given)
    setattr(owner, name, counted)
counting(kernels, "generate", "traced")
counting(workers.Workers, "submit", "compiled")

path, batch, shove = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])

class Shove(struct.PyTreeNode):
    writes = ("reward",)
    def __call__(self, world, state, action, key):
        return state.replace(reward=state.reward + shove)

world = jw.make(path, resolution=(8, 8))
world = world.with_stage("shove", Shove()) if shove else world
states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))
if batch % 2:
    states, _ = jw.rollout(world, states, jw.Action(forward=1.0), jax.random.key(0), steps=1, repeat=4)
else:
    states = jax.jit(jax.vmap(lambda state: world.step(state, jw.Action(turn=1.0))))(states)
assert states.fingerprint == world.origin
print(json.dumps(counts | {"reward": float(states.reward[0, 0])}))
"""


def world_file(folder, living_reward):
    path = folder / f"reward{living_reward}.toml"
    path.write_text(f"{ROOM}episode.living_reward = {living_reward}")
    return path


def start(folder, path, batch=1, shove=0, **settings):
    own = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    own |= {"XDG_CACHE_HOME": str(folder)} | settings
    command = [sys.executable, "-P", "-c", PROGRAM, str(path), str(batch), str(shove)]
    return subprocess.Popen(command, env=own, stdout=subprocess.PIPE)


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return json.loads(output)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes filled at the same time."""
    folder = tmp_path_factory.mktemp("cache")
    path = world_file(folder, 2)
    results = [finish(process) for process in [start(folder, path) for _ in range(2)]]
    assert [result["reward"] for result in results] == [8, 8] and max(result["compiled"] for result in results) > 3
    return folder


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "copy")


def test_a_world_with_other_numbers_in_another_batch_is_neither_traced_nor_compiled(folder):
    assert finish(start(folder, world_file(folder, 3), batch=5)) == {"traced": 0, "compiled": 0, "reward": 12}
    assert finish(start(folder, world_file(folder, 3), batch=2)) == {"traced": 0, "compiled": 0, "reward": 3}


def test_a_users_stage_that_has_changed_is_compiled_again_and_no_other_stage_is(folder):
    first, again, changed = (finish(start(folder, world_file(folder, 2), batch=2, shove=shove)) for shove in (1, 1, 5))
    assert [result["reward"] for result in (first, again, changed)] == [3, 3, 7]
    assert [result["compiled"] for result in (first, again, changed)] == [2, 0, 2]  # it, and the step that calls it


def test_an_edit_of_jaxworlds_own_source_is_never_missed(folder, tmp_path):
    edited = shutil.copytree(signatures.PACKAGE, tmp_path / "edited" / "jaxworld")
    stage = edited / "stages" / "outcome.py"
    stage.write_text(
        stage.read_text().replace("state.reward + self.living_reward", "state.reward - self.living_reward")
    )
    assert finish(start(folder, world_file(folder, 2), PYTHONPATH=str(edited.parent)))["reward"] == -8


def test_damaged_entries_are_compiled_again(folder):
    entries = sorted((folder / "jaxworld" / "kernels").glob("*.o"))
    contents = [entry.read_bytes() for entry in entries]
    for number, (entry, content) in enumerate(zip(entries, contents, strict=True)):
        flipped = content[:300] + bytes([content[300] ^ 1]) + content[301:]
        entry.write_bytes([flipped, content[:-9], b"", contents[number - 1]][number % 4])
    result = finish(start(folder, world_file(folder, 2)))
    assert (result["compiled"], result["reward"]) == (len(entries), 8)
    assert [entry.read_bytes() for entry in entries] == contents


def test_the_variable_turns_kernels_off(tmp_path):
    result = finish(start(tmp_path, world_file(tmp_path, 2), batch=2, JAXWORLD_BACKEND="XLA"))
    assert result == {"traced": 0, "compiled": 0, "reward": 2}


@pytest.fixture
def own_cache(tmp_path):
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path / "kernels"
    jax.config.update("jax_compilation_cache_dir", before)


def test_the_least_recently_used_entries_go_once_the_cache_is_full(own_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 35_000)
    for age, name in enumerate("abcde"):
        cache.write(name, bytes(10_000))
        os.utime(own_cache / name, (age, age))
    assert cache.read("a") == bytes(10_000)
    cache.trim()
    assert sorted(entry.name for entry in own_cache.iterdir()) == ["a", "d", "e"]


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="it needs Unix's permissions")
def test_code_is_never_taken_from_a_folder_that_others_can_write_to(own_cache):
    cache.write("a", b"code")
    assert cache.read("a") == b"code"
    own_cache.chmod(0o777)
    assert cache.read("a") is None


def test_a_cache_that_is_off_or_cannot_be_written_is_no_error(own_cache):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        cache.write("a", b"code")
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not own_cache.exists()
    own_cache.write_text("a file is in the way")
    cache.write("a", b"code")
    assert cache.read("a") is None


def test_a_long_compile_shows_its_progress(capsys):
    now = [0.0]
    progress = Progress(lambda: now[0])
    for seconds in (1, 2, 2, 2, 1, 60):
        now[0] += seconds
        progress.note(f"at {now[0]:.0f}")
    assert capsys.readouterr().err == "jaxworld: compiling kernels, 6 s so far: at 7\n"

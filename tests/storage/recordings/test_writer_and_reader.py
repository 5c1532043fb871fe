"""What is written comes back, survives what stops its writer, and is refused if it changed."""

import functools
import http.server
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import zarr

import jaxworld as jw
from jaxworld.errors import JaxworldOSError
from jaxworld.storage.recordings import writer as recorder_module
from jaxworld.storage.recordings.states import actions_of, fields_of, states_of
from jaxworld.storage.recordings.store import Store
from tests.conftest import assert_same
from tests.storage.recordings.samples import assert_has_episodes, episode, record

LENGTHS = [5, 1, 600]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return record(tmp_path_factory.mktemp("[a] b") / "walks", LENGTHS, about={"seed": 1, "options": {"size": (2, 3)}})


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "walks")


def test_episodes_come_back_as_they_were_added(original):
    assert_has_episodes(original, LENGTHS)
    recording = jw.Recording(original)
    assert recording.about == {"seed": 1, "options": {"size": [2, 3]}}
    assert list(recording.episode(-1, ["state/events", "rgb"])) == ["rgb", "state/events/died"]
    with pytest.raises(jw.JaxworldError, match=r"walks: 'rbg' was not recorded.*'rgb'"):
        recording.episode(0, ["rbg"])
    with pytest.raises(jw.JaxworldError, match="no episode 3"):
        recording.episode(3)


@pytest.mark.filterwarnings("error")
def test_plain_zarr_reads_it(original):
    group = zarr.open_group(original, mode="r")
    assert group.attrs["format_version"] == 1
    assert group["episodes/end"][:].tolist() == [5, 6, 606]
    assert group["rgb"].shards[0] > group["rgb"].chunks[0]
    arrays = {name: member[6:] for name, member in group.members(max_depth=None) if isinstance(member, zarr.Array)}
    arrays["caption"] = [row.tobytes().rstrip(b"\0").decode() for row in arrays["caption"]]
    for name, expected in episode(2, 600).items():
        np.testing.assert_array_equal(arrays[name], expected)
    assert (original / "caption" / "c.0.0").stat().st_size < 606 * 100


def test_other_key_value_stores_hold_recordings(tmp_path):
    for location in ("memory://walks", {"driver": "ocdbt", "base": f"file://{tmp_path}/database/"}):
        assert_has_episodes(record(record(location, [3]), [4]), [3, 4])
    record(f"file://{tmp_path}/walks", [2])
    assert_has_episodes(tmp_path / "walks", [2])


def test_a_recording_is_read_over_http(original):
    class Ranges(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            data = Path(self.translate_path(self.path)).read_bytes()
            first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
            start = int(first) if first else len(data) - int(last)
            part = data[start : int(last) + 1 if first and last else None]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Ranges, directory=original)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert_has_episodes(f"http://127.0.0.1:{server.server_port}", LENGTHS)
        finally:
            server.shutdown()


def test_only_what_the_source_gave_is_observed(tmp_path):
    recording = jw.Recording(record(tmp_path, [2], observed=["action", "rgb", "depth"]))
    assert recording.observed == ("action/forward", "rgb")
    with pytest.raises(jw.JaxworldError, match=r"other fields observed \(depth, rgb\)"):
        jw.Recorder(tmp_path, observed=["action"])


def test_a_killed_writer_keeps_its_finished_episodes_and_resumes(tmp_path):
    script = (
        "from tests.storage.recordings.samples import *\nimport sys\nwhile True: print(record(sys.argv[1], [40] * 3))"
    )
    command = [sys.executable, "-uc", script, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]) as writer:
        writer.stdout.readline()
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and not any(tmp_path.glob("rgb/*.__lock")):  # until it is inside a write
            time.sleep(0.001)
        writer.kill()
    finished = len(jw.Recording(tmp_path))
    assert finished >= 3
    assert_has_episodes(record(tmp_path, [7]), [40] * finished + [7])


@pytest.mark.parametrize("lengths", [[], [3]])
def test_an_episode_is_absent_until_its_last_write(tmp_path, monkeypatch, lengths):
    recorder = jw.Recorder(record(tmp_path, lengths))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(recorder_module, "write_metadata", lambda *_: sys.exit())
        recorder.add(episode(9, 700) if lengths else {"rgb": np.ones((700, 2, 2, 3))})
    assert_has_episodes(tmp_path, lengths)
    assert_has_episodes(record(tmp_path, [4]), [*lengths, 4])


def test_a_write_that_finds_no_room_loses_nothing(folder):
    resource = pytest.importorskip("resource")
    recorder = jw.Recorder(folder)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))  # less than the shard of rgb, more than the others
    try:
        with pytest.raises(JaxworldOSError, match=r"walks: cannot be written: File too large$"):
            recorder.add(episode(3, 50))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_has_episodes(folder, LENGTHS)
    recorder.add(episode(3, 20))
    assert_has_episodes(folder, [*LENGTHS, 20])


def test_writers_to_one_folder_take_turns(tmp_path):
    def write(first):
        recorder = jw.Recorder(tmp_path)
        for number in range(first, first + 3):
            recorder.add(episode(number, 4))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, [0, 3]))
    assert sorted(arrays["where"][0, 0] for arrays in jw.Recording(tmp_path)) == list(range(6))


def test_of_two_writers_without_a_lock_one_is_refused(monkeypatch):
    write = Store.write

    def overtaken(*arguments):
        monkeypatch.undo()
        write(*arguments)
        record("memory://race", [5])

    record("memory://race", [2])
    monkeypatch.setattr(Store, "write", overtaken)
    with pytest.raises(jw.JaxworldError, match="another process is writing"):
        record("memory://race", [3])
    assert_has_episodes("memory://race", [2, 5])


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def flip_bit(data):
    return data[:99] + bytes([data[99] ^ 1]) + data[100:]


def replace_in_json(old, new, name="zarr.json"):
    return lambda folder: edit(folder / name, lambda data: json.dumps(json.loads(data)).replace(old, new).encode())


def copy_from_other_recording(name):
    def swap(folder):
        other = record(folder.parent / "other", [2, 604])
        shutil.copy(other / name, folder / name)

    return swap


DAMAGE = {
    "damaged: .*rgb is missing, cut off or garbled": lambda folder: edit(folder / "rgb/c.0.0.0.0", flip_bit),
    "damaged: .*where is missing, cut off": lambda folder: edit(folder / "where/c.0.0", lambda data: data[:-9]),
    "damaged: .*caption is missing": lambda folder: edit(folder / "caption/c.0.0", lambda data: b""),
    "damaged: .*state/events/died is missing": lambda folder: (folder / "state/events/died/c.0.0").unlink(),
    "damaged: .*episodes/end is missing": lambda folder: (folder / "episodes/end/c.0").unlink(),
    "damaged: rgb/zarr.json is missing": lambda folder: shutil.rmtree(folder / "rgb"),
    "damaged: where/zarr.json is .*garbled": lambda folder: edit(folder / "where/zarr.json", lambda data: data[:50]),
    "damaged: zarr.json is missing": lambda folder: (folder / "zarr.json").unlink(),
    "damaged: zarr.json is cut off": lambda folder: edit(folder / "zarr.json", lambda data: data[:200]),
    "damaged: zarr.json does not match": replace_in_json('"rows": 606', '"rows": 6'),
    "damaged: where has 60 rows, and should have 606": replace_in_json("[606,", "[60,", "where/zarr.json"),
    r"damaged: where is uint64\[T, 2\]": replace_in_json("int64", "uint64", "where/zarr.json"),
    "damaged: rgb belongs to another recording": copy_from_other_recording("rgb/zarr.json"),
    "damaged: rgb of episode 0 does not match its checksum": copy_from_other_recording("rgb/c.0.0.0.0"),
    "newer format .*Upgrade": replace_in_json('"format_version": 1', '"format_version": 2'),
    "not a jaxworld recording": replace_in_json("jaxworld-recording", "other"),
    "no such folder": shutil.rmtree,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_changed_recording_is_refused_by_name_and_cause(folder, cause):
    DAMAGE[cause](folder)
    with pytest.raises(jw.JaxworldError, match=f"walks: .*{cause}"):
        list(jw.Recording(folder))


def test_a_lost_shard_is_neither_served_nor_written_over(folder):
    (folder / "rgb/c.0.0.0.0").unlink()
    for use in (lambda: jw.Recorder(folder), lambda: next(jw.Recording(folder).windows(2, 2, 0))):
        with pytest.raises(jw.JaxworldError, match=r"walks: this recording is damaged: .*rgb"):
            use()


def test_a_recorder_refuses_another_source_and_other_files(folder):
    with pytest.raises(jw.JaxworldError, match=r"walks: it was recorded with options.size = \[2, 3\], not 4"):
        jw.Recorder(folder, {"seed": 1, "options": {"size": 4}})
    with pytest.raises(jw.JaxworldError, match="JSON"):
        jw.Recorder(folder, {"levels": range(3)})
    with pytest.raises(jw.JaxworldError, match="holds other files"):
        jw.Recorder(folder.parent)
    with pytest.raises(JaxworldOSError, match=r"zarr\.json: cannot be written: Not a directory"):
        jw.Recorder(folder / "zarr.json")
    assert [path.name for path in folder.parent.iterdir()] == ["walks"]


BAD_EPISODES = {
    "rgb has 2 rows and .* has 3": {"rgb": np.zeros((2, 6, 8, 3), np.uint8)},
    r"rgb is uint8\[T, 8, 8, 3\], and in earlier": {"rgb": np.zeros((3, 8, 8, 3), np.uint8)},
    "rgb is float64": {"rgb": np.zeros((3, 6, 8, 3))},
    "has depth, unlike": {"depth": np.zeros(3)},
    "is_terminal .* only in row 2": {"is_terminal": [True, False, True]},
    "limit is 2,048": {"caption": ["é" * 1025] * 3},
    "cannot name a field. Use": {"../out": np.zeros(3)},
    "a group has that name": {"state": np.zeros(3)},
    "numbers or strings": {"where": [None] * 3},
}


@pytest.mark.parametrize("cause", BAD_EPISODES)
def test_a_bad_episode_is_refused_and_changes_nothing(folder, cause):
    with pytest.raises(jw.JaxworldError, match=f"walks: .*{cause}"):
        jw.Recorder(folder).add(episode(3, 3) | BAD_EPISODES[cause])
    assert_has_episodes(folder, LENGTHS)


def test_recorded_states_and_actions_replay_exactly(world_from):
    world = world_from('terrain.grid = "@.."')

    def tick(state, action):
        return world.step(state, action), state

    play = jax.jit(lambda state, actions: jax.lax.scan(tick, state, actions)[1])
    first, other = (jax.jit(world.reset)(jax.random.key(seed)) for seed in (1, 2))
    actions = jw.Action(forward=np.ones(6), yaw=np.linspace(0, 0.2, 6)[:, None])
    states = play(first, actions)
    jw.Recorder("memory://states").add(fields_of(states, actions))
    fields = jw.Recording("memory://states").episode(0)
    assert np.ptp(fields["state/entities/position"], axis=0).any()
    assert_same(jax.jit(states_of)(fields, other), states)
    assert_same(play(first, actions_of(fields)), states)

    partial = jax.jit(states_of)({"state/entities/yaw": fields["state/entities/yaw"]}, other)
    assert_same((partial.entities.yaw, partial.entities.position[5]), (states.entities.yaw, other.entities.position))
    with pytest.raises(jw.JaxworldError, match=r"state/entities/yaw has shape \(6, 99\).*another world"):
        states_of(fields | {"state/entities/yaw": np.zeros((6, 99))}, other)

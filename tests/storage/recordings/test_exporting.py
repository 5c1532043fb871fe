"""Exports, read back with h5py and Grain as stable-worldmodel and Jasmine read them."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.errors import JaxworldOSError
from jaxworld.storage.recordings import array_record_export, export_source, hdf5_export
from jaxworld.storage.recordings.exporting import export_recording
from tests.storage.recordings import samples

h5py = pytest.importorskip("h5py")
grain = pytest.importorskip("grain")

LENGTHS = [5, 1, 200]
ABOUT = {"fingerprint": "a", "buttons": ["move_forward", "move_backward", "attack"]}
OUTPUTS = ["out.h5", "out"]


def episode(number, rows):
    """Two players, of whom the first walks backward, stands and walks forward in turn."""
    forward = np.stack([np.arange(rows) % 3 - 1, np.ones(rows)], axis=1, dtype=np.float32)
    forward[-1] = 0
    reward = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
    return samples.episode(number, rows) | {"action/forward": forward, "action/attack": 0 * forward, "reward": reward}


def write(folder, about, episodes):
    recorder = jw.Recorder(folder, about)
    for arrays in episodes:
        recorder.add(arrays)
    return jw.Recording(folder)


def whole(name):
    return np.concatenate([episode(*pair)[name] for pair in enumerate(LENGTHS)])


def read_records(folder):
    source = grain.sources.ArrayRecordDataSource(sorted(map(str, folder.glob("*.array_record"))))
    return [pickle.loads(source[index]) for index in range(len(source))]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """It has no index, like a recording of the first release."""
    return write(tmp_path_factory.mktemp("walks"), ABOUT, [episode(*pair) for pair in enumerate(LENGTHS)])


def test_hdf5_has_every_field_as_a_flat_column(recording, tmp_path, monkeypatch):
    monkeypatch.setattr(export_source, "_MAX_PART_BYTES", 100_000)
    monkeypatch.setattr(hdf5_export, "_MIN_BLOCK_BYTES", 10_000)
    with h5py.File(export_recording(recording, tmp_path / "out.H5"), swmr=True) as file:
        columns = {name: dataset[:] for name, dataset in file.items()}
        attributes = dict(file.attrs)
    assert (columns.pop("ep_len").tolist(), columns.pop("ep_offset").tolist()) == (LENGTHS, [0, 5, 6])
    assert {len(values) for values in columns.values()} == {206}
    assert (attributes["format_version"], json.loads(attributes["action_columns"])) == (1, ["forward", "attack"])
    np.testing.assert_array_equal(columns["pixels"], whole("rgb"), strict=True)
    np.testing.assert_array_equal(columns["action"], whole("action/forward")[:, :1] * [[1, 0]])
    np.testing.assert_array_equal(columns["reward"], whole("reward")[:, 0])
    np.testing.assert_array_equal(np.stack([columns["ep_idx"], columns["step_idx"]], axis=1), whole("where"))
    np.testing.assert_array_equal(columns["state.events.died"], whole("state/events/died"), strict=True)
    assert [text.decode() for text in columns["caption"]] == whole("caption").tolist()
    assert [np.flatnonzero(columns[name]).tolist() for name in ("terminated", "truncated")] == [[4, 205], [5]]
    names = [*json.loads(attributes["actions"]), "no action"]
    expected = ["move_backward", "none", "move_forward", "move_backward", "no action", "no action", "move_backward"]
    assert [names[index] for index in columns["action_index"][:7]] == expected


def test_records_hold_consecutive_frames_and_the_action_after_each(recording, tmp_path, monkeypatch):
    monkeypatch.setattr(array_record_export, "_RECORDS_PER_FILE", 3)
    records = read_records(export_recording(recording, tmp_path, fields=["where"]))
    metadata = json.loads((tmp_path / "metadata.json").read_text())
    assert [record["sequence_length"] for record in records] == [5, 1, 100, 100]
    assert (metadata["format_version"], metadata["num_actions"], metadata["image_width"]) == (1, 6, 8)
    assert b"".join(record["raw_video"] for record in records) == whole("rgb").tobytes()
    forward = {"move_backward": -1, "none": 0, "move_forward": 1}
    actions = [forward[metadata["actions"][index]] for record in records for index in record["actions"]]
    assert actions == whole("action/forward")[:, 0].tolist()
    np.testing.assert_array_equal(np.concatenate([record["where"] for record in records]), whole("where"))


def test_a_stored_index_is_exported_as_it_is(tmp_path):
    arrays = episode(0, 3) | {"action_index": np.int32([[1, 0], [2, 0], [-1, -1]])}
    recording = write(tmp_path / "walks", ABOUT | {"actions": ["move_forward", "move_backward", "none"]}, [arrays])
    assert read_records(export_recording(recording, tmp_path / "out"))[0]["actions"].tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("forward", "actions", "warning"), [([0, 1, 1], [0, 1, 1], "leaves out yaw"), ([0, 0.5, 1], [], "has no actions")]
)
def test_what_an_index_cannot_say_of_imported_actions_is_reported(tmp_path, forward, actions, warning):
    arrays = {"rgb": episode(0, 3)["rgb"], "action/forward": np.float32(forward), "action/yaw": np.float32([0, 1, 0])}
    recording = write(tmp_path / "clips", None, [arrays])
    with pytest.warns(jw.JaxworldWarning, match=warning):
        (record,) = read_records(export_recording(recording, tmp_path / "out"))
    assert list(record.get("actions", [])) == actions
    with h5py.File(export_recording(recording, tmp_path / "out.h5")) as file:
        assert file["action"][:].T.tolist() == [forward, [0, 1, 0]]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_failed_export_leaves_the_earlier_one_and_nothing_else(recording, tmp_path, name):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    resource = pytest.importorskip("resource")
    damaged = shutil.copytree(recording.name, tmp_path / "damaged")
    shutil.copy(f"{samples.record(tmp_path / 'other', [6, 200])}/rgb/c.0.0.0.0", damaged / "rgb")
    out = export_recording(recording.select(["rgb"]), tmp_path / name)
    before = snapshot()
    with pytest.raises(JaxworldOSError, match="ask to overwrite"):
        export_recording(recording, out)
    with pytest.raises(jw.JaxworldError, match="rgb of episode 0 does not match its checksum"):
        export_recording(damaged, out, overwrite=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(JaxworldOSError, match=f"{name}: cannot be written: .*File too large"):
            export_recording(recording, out, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot() == before
    export_recording(recording, out, overwrite=True)
    assert snapshot().keys() == before.keys() and snapshot() != before


def test_a_folder_with_other_files_is_never_replaced(recording, tmp_path):
    (export_recording(recording, tmp_path) / "notes.txt").touch()
    with pytest.raises(JaxworldOSError, match="something other than an export"):
        export_recording(recording, tmp_path, overwrite=True)


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_missing_library_is_named_with_its_extra(recording, tmp_path, monkeypatch, name):
    for module in ("h5py", "array_record.python.array_record_module"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(jw.JaxworldError, match=r"needs (h5py|array_record)\. Install the `data` extra"):
        export_recording(recording, tmp_path / name)


def test_the_command_exports_and_refuses_mistakes(recording, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxworld.cli.app.enable_compilation_cache", lambda: None)
    arguments = "--out v1.0 --format Array_Record --record-rows 50 --json"
    assert main(["export", recording.name, *arguments.split()]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 206 and len(read_records(tmp_path / "v1.0")) == 6
    mistakes = {
        "--out a.npz": "does not tell the format",
        "--out a.h5 --fields were,rgb": "Did you mean 'where'?",
        "--out a.h5 --record-rows 3": "belongs to ArrayRecord",
        f"--out {recording.name}/a.h5": "inside the recording",
    }
    for arguments, message in mistakes.items():
        assert main(["export", recording.name, *arguments.split()]) == 2
        assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["v1.0"]

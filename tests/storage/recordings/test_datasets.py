"""Random access to episodes and windows, and the data loaders that use it."""

import itertools
import multiprocessing
import pickle
import shutil

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.storage.recordings import store
from tests.conftest import run_as_a_user
from tests.storage.recordings.samples import episode, record

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

LENGTHS = [9, 2, 1, 30, 5]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # so that windows cross chunks and shards
        patch.setattr(store, "_MAX_CHUNK_ROWS", 2)
        patch.setattr(store, "_MAX_SHARD_ROWS", 8)
        return jw.Recording(record(tmp_path_factory.mktemp("walks"), LENGTHS))


def window(number, start, length):
    rows = np.arange(start, start + length)
    arrays = {name: array[rows] for name, array in episode(number, LENGTHS[number]).items()}
    return arrays | {"is_first": rows == 0, "is_last": rows == LENGTHS[number] - 1}


def assert_is_batch_of_windows(batch):
    for item, (number, start) in enumerate(np.asarray(batch["where"])[:, 0]):
        actual = {name: np.asarray(values)[item] for name, values in batch.items()}
        np.testing.assert_equal(actual, window(number, start, 3))


def test_an_episode_is_read_by_any_kind_of_integer(recording):
    for index in (3, -2, np.int8(3), np.uint64(3), np.array(3)):
        np.testing.assert_equal(recording[index], episode(3, 30))
    for index in (5, -6):
        with pytest.raises(IndexError, match=f"walks[0-9]+: there is no episode {index}"):
            recording[index]
    with pytest.raises(jw.JaxworldError, match="one whole number"):
        recording[1.0]


@pytest.mark.parametrize(
    ("length", "stride", "episodes"), [(1, 1, None), (3, 1, None), (5, 4, [4, 2, 3]), (30, 9, [3])]
)
def test_the_windows_are_the_slices_of_each_episode(recording, length, stride, episodes):
    dataset = recording.window_dataset(length, stride=stride, episodes=episodes)
    starts = [(one, start) for one in episodes or range(5) for start in range(0, LENGTHS[one] - length + 1, stride)]
    np.testing.assert_equal(list(dataset), [window(*start, length) for start in starts])
    assert dataset.locate(np.int32(-1)) == starts[-1]
    with pytest.raises(IndexError, match=f"walks[0-9]+: there is no window {len(starts)}"):
        dataset[len(starts)]


def test_only_the_files_of_what_is_asked_for_are_read(recording, tmp_path):
    folder = shutil.copytree(recording.name, tmp_path / "walks")
    for file in [*folder.glob("where/c.*"), folder / "rgb/c.0.0.0.0"]:
        file.unlink()
    frames = jw.Recording(folder).select(["rgb"])
    np.testing.assert_equal(frames[3], {"rgb": episode(3, 30)["rgb"]})
    np.testing.assert_equal(frames.window(0, 8, 1)["rgb"], episode(0, 9)["rgb"][8:])
    with pytest.raises(jw.JaxworldError, match="damaged: a file that holds rows 7 to 8 of rgb"):
        frames.window(0, 7, 2)


def test_changing_a_window_changes_no_later_one(recording):
    recording.window(0, 0, 1)["rgb"][:] = 0
    np.testing.assert_equal(recording.window(0, 0, 1), window(0, 0, 1))


def test_windows_that_do_not_exist_are_refused(recording):
    with pytest.raises(jw.JaxworldError, match=r"walks[0-9]+: the longest episode has 30 rows"):
        recording.window_dataset(31)
    with pytest.raises(jw.JaxworldError, match="no episode 5"):
        recording.window_dataset(2, episodes=range(6))
    with pytest.raises(IndexError, match="episode 0 has 9 rows"):
        recording.window(0, 8, 2)


def test_a_workers_copy_sees_no_episode_that_was_added_later(tmp_path):
    original = jw.Recording(record(tmp_path, [3])).select(["where"])
    record(tmp_path, [4])
    copy = pickle.loads(pickle.dumps(original))
    np.testing.assert_equal(list(copy), [{"where": episode(0, 3)["where"]}])
    assert repr(copy) == repr(original) != repr(jw.Recording(tmp_path).select(["where"]))


def test_a_fork_reads_after_its_parent_has_used_jax_and_tensorstore(recording):
    jax.numpy.zeros(1)
    next(recording.windows(2, 2))
    dataset = recording.window_dataset(3)

    def read():
        np.testing.assert_equal([dataset[1], jw.Recording(recording.name)[0]], [window(0, 1, 3), episode(0, 9)])

    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_grain_resumes_an_iterator_over_a_moved_recording_but_not_over_other_windows(recording, tmp_path):
    grain = pytest.importorskip("grain")

    def iterate(source):
        sampler = grain.samplers.IndexSampler(len(source), shuffle=True, seed=0)
        return iter(grain.DataLoader(data_source=source, sampler=sampler, operations=[grain.transforms.Batch(4)]))

    first = iterate(recording.window_dataset(3, episodes=[0, 3]))
    assert_is_batch_of_windows(next(first))
    moved = jw.Recording(shutil.copytree(recording.name, tmp_path / "moved"))
    resumed = iterate(moved.window_dataset(3, episodes=[0, 3]))
    resumed.set_state(first.get_state())
    np.testing.assert_equal(list(itertools.islice(resumed, 3)), list(itertools.islice(first, 3)))
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        iterate(moved.window_dataset(3, episodes=[3, 0])).set_state(first.get_state())


def test_grains_worker_reads_without_starting_jax_or_fixing_the_start_method(recording, tmp_path):
    pytest.importorskip("grain")
    script = f"""
import multiprocessing
import grain
import jaxworld as jw
from jax._src.xla_bridge import backends_are_initialized

if __name__ == "__main__":
    recording = jw.Recording({recording.name!r})
    multiprocessing.set_start_method("spawn")
    dataset = grain.MapDataset.source(recording).map(lambda episode: (len(episode["rgb"]), backends_are_initialized()))
    in_worker = dataset.to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(num_workers=1))
    assert list(in_worker) == [(rows, False) for rows in {LENGTHS}]
"""
    run_as_a_user(script, tmp_path)


def test_pytorchs_default_loader_batches_every_field_in_its_workers(recording):
    data = pytest.importorskip("torch.utils.data")
    batches = list(data.DataLoader(recording.window_dataset(3), 8, shuffle=True, num_workers=2, timeout=60))
    assert sum(len(batch["rgb"]) for batch in batches) == 7 + 28 + 3
    for batch in batches:
        assert_is_batch_of_windows(batch)
    assert [batch["caption"].shape for batch in data.DataLoader(recording)] == [(1, rows) for rows in LENGTHS]

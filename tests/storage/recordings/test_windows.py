"""The reader's windows, against slices of the episodes laid end to end."""

import itertools

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.storage.recordings.store import Store
from jaxworld.storage.recordings.windows import WindowOrder, permute_indices
from tests.storage.recordings.samples import episode, record

LENGTHS = [700, 3, 1, 1200, 105]
FIELDS = ["where", "rgb"]
MEMORIES = [2**28, 400_000, 30_000]  # every row; pools of blocks; pools of single windows


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return jw.Recording(record(tmp_path_factory.mktemp("walks"), LENGTHS))


def first_rows(batch):
    number, row = batch["where"][:, 0].T
    return np.cumsum([0, *LENGTHS])[number] + row


@pytest.mark.parametrize("memory", MEMORIES)
def test_an_epoch_serves_each_window_once_with_its_flags(recording, memory):
    episodes = [episode(*pair) for pair in enumerate(LENGTHS)]
    columns = {name: np.concatenate([arrays[name] for arrays in episodes]) for name in (*FIELDS, "is_terminal")}
    columns["is_first"] = columns["where"][:, 1] == 0
    columns["is_last"] = np.roll(columns["is_first"], -1)
    batches = list(itertools.islice(recording.windows(10, 125, 0, FIELDS, memory=memory), 17))
    for batch in batches:
        rows = first_rows(batch)[:, None] + np.arange(10)
        np.testing.assert_equal(batch, {name: array[rows] for name, array in columns.items()})
    starts = np.concatenate([first_rows(batch) for batch in batches])
    assert sorted(starts[:2000]) == list(range(2000))
    assert abs(np.corrcoef(starts[:2000], np.arange(2000))[0, 1]) < 0.15
    assert (starts[2000:] != starts[:125]).mean() > 0.9


@pytest.mark.parametrize("memory", MEMORIES[:2])
def test_a_resumed_reader_serves_what_an_uninterrupted_one_does(recording, memory):
    uninterrupted = list(itertools.islice(recording.windows(6, 333, 5, FIELDS, memory=memory), 9))
    for start in (1, 6, 8):
        np.testing.assert_equal(next(recording.windows(6, 333, 5, FIELDS, start, memory=memory)), uninterrupted[start])
    assert (first_rows(next(recording.windows(6, 333, 6, FIELDS, memory=memory))) != first_rows(uninterrupted[0])).any()


def test_text_and_batches_larger_than_the_recording_are_served():
    batch = next(jw.Recording(record("memory://short", [2, 1])).windows(2, 5, 0))
    assert batch["caption"].tolist() == [[f"épisode {e}, row {t}" for e, t in window] for window in batch["where"]]
    assert batch["state/rule #1/nothing"].shape == (5, 2, 0)


def test_the_reader_fetches_ahead_and_within_its_memory(recording, monkeypatch):
    fetched = []
    read = Store.read
    monkeypatch.setattr(Store, "read", lambda store, names, rows: fetched.append(rows) or read(store, names, rows))
    reader = recording.windows(4, 1, 0, FIELDS, memory=100_000)
    next(reader)
    reader.close()
    assert len(fetched) == 2
    assert sum(map(len, fetched)) * (6 * 8 * 3 + 16) < 100_000


@pytest.mark.parametrize("rows", [10**5, 10**12])
def test_a_pool_is_small_and_mixed_however_large_the_recording(rows):
    order = WindowOrder.create(rows, 16, buffer_rows=20_000, seed=0)
    starts = order.window_starts(order.locate(rows * 7 + 12_345)[0])
    assert len(np.unique(starts[:, None] + np.arange(16))) <= 10_400
    assert len(np.unique(starts * 10 // rows)) == 10


@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000])
def test_the_shuffle_without_a_table_is_a_permutation(count):
    assert sorted(permute_indices(np.arange(count), count, np.random.default_rng(0))) == list(range(count))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((2010, 1), "2,009 rows, too few"), ((0, 1), "length"), ((2, 1, -1), "seed"), ((2000, 10**9), "GB of memory")],
)
def test_impossible_windows_are_refused_at_the_call(recording, arguments, cause):
    with pytest.raises(jw.JaxworldError, match=cause):
        recording.windows(*arguments)

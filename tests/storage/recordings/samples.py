"""Episodes in which each row says where it belongs."""

import numpy as np

import jaxworld as jw


def episode(number, rows):
    rng = np.random.default_rng(number)
    return {
        "where": np.stack([np.full(rows, number), np.arange(rows)], axis=1),
        "action/forward": rng.normal(size=(rows, 1)).astype(np.float32),
        "rgb": rng.integers(256, size=(rows, 6, 8, 3), dtype=np.uint8),
        "state/events/died": np.zeros((rows, 2), bool),
        "state/rule #1/nothing": np.zeros((rows, 0), np.float32),
        "caption": np.array([f"épisode {number}, row {row}" for row in range(rows)]),
        "is_terminal": (np.arange(rows) == rows - 1) & (number % 2 == 0),
    }


def record(location, lengths, **options):
    recorder = jw.Recorder(location, **options)
    for rows in lengths:
        recorder.add(episode(len(recorder), rows))
    return location


def assert_has_episodes(location, lengths):
    recording = jw.Recording(location)
    assert len(recording) == len(lengths)
    for number, rows in enumerate(lengths):
        np.testing.assert_equal(recording.episode(number), episode(number, rows))

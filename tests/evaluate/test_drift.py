"""Open-loop rollouts against a recording."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.evaluate import open_loop
from jaxworld.storage.recordings.states import actions_of
from tests.icy import EPISODES, ICE, icy_recording

TICKS = 20


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    return icy_recording(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def _beside_the_recording(walks, monkeypatch):
    monkeypatch.chdir(walks.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(walks.with_name("room.toml")))  # no folder, so other tests get no cache


def test_the_world_that_was_recorded_does_not_drift_from_any_start():
    drift = open_loop(jw.make("room.toml").with_params(ICE), "walks", ticks=TICKS, rollouts=3 * EPISODES - 1)
    assert drift.errors["position"].shape == (3 * EPISODES - 1, TICKS)
    assert drift.errors["position"].max() < 0.01


def test_the_errors_are_those_of_stepping_by_hand():
    world = jw.make("room.toml")
    episode = jw.Recording("walks").episode(0)
    state = world.reset(jax.random.key(0))
    errors = []
    for tick in range(TICKS):
        state = world.step(state, jax.tree.map(lambda field, tick=tick: field[tick], actions_of(episode)))
        errors.append(np.linalg.norm(state.entities.position[0] - episode["state/entities/position"][tick + 1, 0]))
    assert errors[-1] > 1
    drift = open_loop("written", "walks", ticks=TICKS, rollouts=EPISODES)
    np.testing.assert_allclose(drift.errors["position"][0], errors, atol=1e-3)


def test_the_command_compares_a_stage_with_the_rule_based_one_and_plots_both(tmp_path, capsys):
    jw.save(tmp_path / "ice", jw.make("room.toml").with_params(ICE).stages["movement"])
    line = f"evaluate {tmp_path}/ice --recording walks --ticks {TICKS} --out {tmp_path}/errors.png --json".split()
    assert main(line) == 2 and "say which stage" in capsys.readouterr().err
    assert main([*line, "--stage", "Movement"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["errors"]["position"]["median"][-1] < 0.01 < 1 < result["written"]["position"]["median"][-1]
    with Image.open(tmp_path / "errors.png") as picture:
        assert picture.width >= 600
    assert main(line) == 2 and "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("written", "either --world"),
        ("written --recording nowhere", "no such folder"),
        ("nothing --recording walks", "neither a shipped model"),
        ("agents/basic --recording walks", "neither a stage nor a world"),
        ("maze --recording walks", "and maze has other"),
        ("written --recording walks --stage movement", "is a whole world"),
        ("written --recording walks --out errors.mp4", ".png"),
        ("written --recording walks --ticks 0", "--ticks must be"),
        ("written --recording walks --engine vizdoom", "--engine goes only with --world"),
        ("random --world room.toml --ticks 5", "--ticks goes only with --recording"),
    ],
)
def test_bad_input_is_one_message(line, message, capsys):
    assert main(["evaluate", *line.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and len(output.err.strip().splitlines()) == 1 and not output.out

"""Comparing a world with a ViZDoom task, and the built-in players that do it."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.evaluate import compare
from jaxworld.evaluate.comparison import Statistic, StatisticPair
from jaxworld.evaluate.episodes import EpisodeConfig, play_vizdoom
from jaxworld.rollouts.scripted import column_features, random_player, scripted_player
from jaxworld.vizdoom.tasks import open_task, read_settings
from tests.wadkit import Room, Thing, box, write_map

pytest.importorskip("vizdoom")


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    write_map(folder / "room.wad", [Room(box(0, 0, 512, 512))], [Thing(100, 100)])
    shared = "doom_scenario_path = room.wad\nliving_reward = 0.5\navailable_buttons = { MOVE_FORWARD TURN_LEFT }\n"
    texts = {"short": "episode_timeout = 90", "long": "episode_timeout = 150"}
    texts["armed"] = "available_buttons += { ATTACK }"
    texts["mouse"] = "available_buttons += { TURN_LEFT_RIGHT_DELTA }"
    for name, text in texts.items():
        (folder / f"{name}.cfg").write_text(f"{shared}{text}\n")
    return {name: str(folder / f"{name}.cfg") for name in texts}


@pytest.mark.parametrize(
    ("ours", "error", "agrees"), [(109, 0, True), (111, 0, False), (114, 3.4, True), (115, 3.4, False), (89, 0, False)]
)
def test_means_agree_within_a_tenth_or_three_standard_errors(ours, error, agrees):
    assert StatisticPair(Statistic(ours, 0, error), Statistic(100, 0, error)).agrees == agrees


def test_the_command_passes_a_true_port_and_fails_a_wrong_one(configs, tmp_path, capsys):
    command = ["compare", configs["short"], "--episodes", "18", "--against"]
    assert main([*command, configs["short"], "--json", "--out", str(tmp_path / "frames.png")]) == 0
    result = json.loads(capsys.readouterr().out)
    for side in ("ours", "engine"):
        assert (result["returns"][side]["mean"], result["lengths"][side]["mean"]) == (45, 90)
    assert np.asarray(Image.open(tmp_path / "frames.png")).std() > 10
    assert main([*command, configs["long"]]) == 1
    assert "DIFFERS" in capsys.readouterr().out
    assert main([*command, configs["mouse"]]) == 2
    assert "TURN_LEFT_RIGHT_DELTA" in capsys.readouterr().err


def test_both_are_cut_off_alike_and_other_buttons_are_named(configs):
    result = compare(jw.make(configs["short"]), configs["armed"], 2, "scripted", cap=50, picture=False)
    assert result.lengths.ours.mean == result.lengths.engine.mean == 52
    assert "buttons" in result.notes[0] and "50 ticks" in result.notes[1]


def test_players_choose_alike_in_numpy_and_jax():
    settings = read_settings("vizdoom:deadly_corridor")
    rng = np.random.default_rng(0)
    chosen = set()

    def policy():
        uniform = np.float32(rng.random())
        view = task.semantic_view()
        pressed = scripted_player(np, settings.buttons, uniform, column_features(np, *view))
        assert (scripted_player(jnp, settings.buttons, uniform, column_features(jnp, *view)) == pressed).all()
        assert (random_player(jnp, settings.buttons, uniform) == random_player(np, settings.buttons, uniform)).all()
        chosen.add(tuple(pressed))
        return pressed

    with open_task(settings, labels=True) as task:
        task.episode(policy, seed=0, steps=30, repeat=4)
    assert len(chosen) > 1


@pytest.mark.parametrize("task", ["basic", "defend_the_center", "health_gathering"])
def test_the_scripted_player_beats_the_random_one(task):
    settings = read_settings(f"vizdoom:{task}")
    random_return, scripted_return = (
        play_vizdoom(settings, EpisodeConfig(player, settings.buttons, 4, 200, 4, 0)).returns.mean()
        for player in ("random", "scripted")
    )
    assert scripted_return > random_return + 0.5 * abs(random_return)

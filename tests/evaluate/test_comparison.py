"""Comparing a world with a ViZDoom task, and the built-in players that do it."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.core.action import BUTTONS, DELTA_BUTTONS
from jaxworld.evaluate import compare, reference_cache
from jaxworld.evaluate.comparison import Statistic, StatisticPair, compare_variables
from jaxworld.evaluate.episodes import EpisodeConfig, VariableSummary, play_vizdoom
from jaxworld.rollouts.scripted import ColumnFeatures, column_features, random_player, scripted_player
from jaxworld.vizdoom.tasks import open_task, read_settings
from tests.wadkit import Room, Thing, box, write_map

pytest.importorskip("vizdoom")


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    write_map(folder / "room.wad", [Room(box(0, 0, 512, 512))], [Thing(100, 100)])
    write_map(folder / "moved.wad", [Room(box(0, 0, 512, 512))], [Thing(100, 400)])
    shared = "living_reward = 0.5\navailable_buttons = { MOVE_FORWARD TURN_LEFT_RIGHT_DELTA }\n"
    shared += "available_game_variables = { POSITION_Y }\nrender_hud = true\n"
    texts = {
        "short": "episode_timeout = 90",  # names no WAD
        "long": "doom_scenario_path = room.wad\nepisode_timeout = 150",
        "moved": "doom_scenario_path = moved.wad\nepisode_timeout = 90",
        "armed": "doom_scenario_path = room.wad\navailable_buttons += { ATTACK }",
        "plain": "doom_scenario_path = room.wad\nepisode_timeout = 90",
    }
    for name, text in texts.items():
        (folder / f"{name}.cfg").write_text(f"{shared}{text}\n")
    return {name: str(folder / f"{name}.cfg") for name in texts} | {"wad": str(folder / "room.wad")}


@pytest.mark.parametrize(
    ("ours", "error", "agrees"), [(109, 0, True), (111, 0, False), (114, 3.4, True), (115, 3.4, False), (89, 0, False)]
)
def test_means_agree_within_a_tenth_or_three_standard_errors(ours, error, agrees):
    assert StatisticPair.of_outcomes(Statistic(ours, 0, error), Statistic(100, 0, error)).agrees == agrees


def test_a_dozen_variables_rarely_differ_by_chance_and_a_shift_shows_at_any_origin():
    rng = np.random.default_rng(0)
    names = tuple("ABCDEFGHIJKL")

    def differences(shift):
        first = np.full((100, len(names)), 5000.0)
        ours, engine = (VariableSummary(first, *(first + rng.normal(size=(2, *first.shape)))) for _ in range(2))
        ours.final[:, 0] += shift
        return [name for name, pair in compare_variables(names, ours, engine).items() if not pair.agrees]

    assert sum(bool(differences(0)) for _ in range(300)) <= 3  # 19 are expected at three standard errors each
    assert differences(1) == ["final A"]


def test_the_command_passes_a_true_port_and_fails_a_wrong_one(configs, tmp_path, capsys):
    options = ["--episodes", "18", "--variables", "angle"]
    picture = tmp_path / "frames.png"
    assert main(["compare", configs["short"], "--wad", configs["wad"], *options, "--json", "--out", str(picture)]) == 0
    result = json.loads(capsys.readouterr().out)
    for side in ("ours", "engine"):
        assert (result["returns"][side]["mean"], result["lengths"][side]["mean"]) == (45, 90)
        assert result["variables"]["final HEALTH"][side]["mean"] == 100
        assert result["variables"]["mean ANGLE"][side]["deviation"] > 10
    frames = np.asarray(Image.open(picture), float)
    assert frames.std() > 10
    our_bar, engine_bar = frames[102:120, :160], frames[224:242, :160]
    assert np.abs(our_bar - engine_bar).mean() < 0.5 * engine_bar.std()

    assert main(["compare", configs["plain"], *options, "--against", configs["long"]]) == 1
    assert "DIFFERS" in capsys.readouterr().out
    result = compare(jw.make(configs["plain"]), configs["moved"], 18, variables=["ANGLE"], picture=False)
    assert list(result.differences) == ["mean POSITION_Y", "final POSITION_Y"]
    assert main(["compare", configs["plain"], "--variables", "helth"]) == 2
    assert "HEALTH" in capsys.readouterr().err


def test_both_are_cut_off_alike_and_other_buttons_are_named(configs):
    world = jw.make(configs["short"], wad=configs["wad"])
    result = compare(world, configs["armed"], 2, "scripted", cap=50, picture=False)
    assert result.lengths.ours.mean == result.lengths.engine.mean == 52
    assert "buttons" in result.notes[0] and "50 ticks" in result.notes[1]


def test_vizdooms_episodes_are_kept_until_the_task_changes(configs, tmp_path, monkeypatch):
    world = jw.make(configs["plain"])
    config = tmp_path / "task.cfg"
    text = Path(configs["plain"]).read_text()
    (tmp_path / "room.wad").symlink_to(configs["wad"])

    def run():
        return compare(world, config, 18, variables="ANGLE", picture=False, cache=tmp_path / "cache")

    config.write_text(text)
    first = run()
    monkeypatch.setattr(reference_cache, "play_vizdoom", None)
    assert run() == first
    config.write_text(text.replace("0.5", "2"))
    with pytest.raises(TypeError, match="not callable"):
        run()


def test_the_random_player_presses_every_button_and_deltas_both_ways():
    buttons = tuple(BUTTONS)
    values = np.stack([random_player(np, buttons, uniform) for uniform in np.random.default_rng(0).random(1000)])
    assert (values > 0).any(axis=0).all()
    assert {button for button, column in zip(buttons, values.T, strict=True) if column.min() < 0} == set(DELTA_BUTTONS)
    assert values[:, [buttons.index("speed"), buttons.index("move_forward")]].all(axis=1).any()


@pytest.mark.parametrize(("column", "sign"), [(20, -1), (140, 1)])
def test_the_scripted_player_aims_with_a_delta_if_it_has_no_turn_keys(column, sign):
    nothing = np.zeros(160, int)
    columns = ColumnFeatures(np.eye(160, dtype=int)[column], nothing, nothing, np.full(160, 300.0))
    attack, turn = scripted_player(np, ("attack", "turn_left_right_delta"), np.float64(0.5), columns)
    assert not attack
    assert 4 * turn * sign == pytest.approx(np.degrees(np.arctan(60 / 80)), rel=0.25)


def test_players_choose_alike_in_numpy_and_jax():
    settings = read_settings("vizdoom:deadly_corridor")
    rng = np.random.default_rng(0)
    chosen = set()

    def choose(xp, uniform, view):
        scripted = scripted_player(xp, settings.buttons, uniform, column_features(xp, *view))
        return scripted, random_player(xp, settings.buttons, uniform)

    choose_in_jax = jax.jit(lambda uniform, view: choose(jnp, uniform, view))

    def policy():
        uniform = np.float32(rng.random())
        view = task.semantic_view()
        pressed, at_random = choose(np, uniform, view)
        np.testing.assert_array_equal(choose_in_jax(uniform, view), (pressed, at_random))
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

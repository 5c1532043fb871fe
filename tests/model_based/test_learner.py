"""Model-based runs on a small game with shots, ammunition and a pickup, whose rules the learned worlds must find."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.entities.events import LearnedEvents
from jaxworld.model_based.learned_world import assemble_learned_world
from jaxworld.model_based.learner import LOGGER
from jaxworld.record.recording import count_decisions
from jaxworld.train import run_folder, train
from jaxworld.train.config import read_config
from jaxworld.train.metrics import read_metrics
from tests.conftest import assert_same

pytest.importorskip("vizdoom")

KEY = jax.random.key(0)
GAME = '''
[terrain]
grid = """
#######
#.....#
#.....#
#.....#
#######
"""

[episode]
buttons = ["move_forward", "turn_left", "turn_right", "attack"]
timeout = 96

[kinds.player]
weapons = ["pistol"]
attributes.bullets = 2

[kinds.imp]
health = 1
hunts = false

[[spawns]]
kind = "player"
at = [128, 160]
angle = "uniform(-30, 30)"

[[spawns]]
kind = "clip"
at = [176, 160]

[[spawns]]
kind = "imp"
at = [320, 160]

[[rules]]
each = "imp"
when = "died(self)"
then = ["reward(10)", "end()"]
'''
RUN = """
learner = "model_based"
steps = 4000

[world]
source = "game.toml"
resolution = [8, 16]

[model_based]
engine = "jaxworld"
rounds = 2
imagined_steps = 64
evaluation_episodes = 0

[ppo]
worlds = 4
horizon = 8

[models]
"""
STATE_MODELS = """
control = {}
events = { steps = 200_000, neighbours = 1, sight = false, examples = 30_000, optimiser = { batch = 128 } }
"""


def write_config(folder, models):
    (folder / "game.toml").write_text(GAME)
    (folder / "run.toml").write_text(RUN + models)
    return folder / "run.toml"


@pytest.fixture(scope="module", autouse=True)
def no_plots():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_folder, "write_plot", lambda *_: None)
        yield


class Interrupt(logging.Handler):
    def emit(self, record):
        if record.getMessage() == "round 2 of 2: fitting events":
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It is interrupted in the middle of its second round, and resumed."""
    folder = tmp_path_factory.mktemp("state")
    config = write_config(folder, STATE_MODELS)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LOGGER, "handlers", [Interrupt()])
        patch.setattr(LOGGER, "isEnabledFor", lambda level: True)
        train(config, folder / "run")
    result = train(config, folder / "run")
    assert result.finished and result.resumed_from == 2000
    return folder / "run"


@pytest.fixture(scope="module")
def worlds(run):
    return jw.make(run.parent / "game.toml", resolution=(8, 16)), jw.load(run / "rounds/002/world")


@jax.jit
def play(world, yaw, forward, attack):
    """Returns the states of 60 ticks in which the buttons are held."""

    def tick(state, _):
        state = world.step(state, jw.Action(forward=forward, attack=attack))
        return state, state

    start = world.reset(KEY)
    return jax.lax.scan(tick, start.replace(entities=start.entities.with_slot(0, yaw=yaw)), length=60)[1]


def test_every_real_step_is_counted_once(run):
    assert [row["steps"] for row in read_metrics(run)] == [2000, 4000]
    for number, player in (("001", "random"), ("002", "Agent")):
        recording = jw.Recording(run / "rounds" / number / "recording")
        assert count_decisions(recording.lengths, hold=4) == 2000
        assert player in recording.about["player"]
        turns = recording.episode(int(recording.lengths.argmax()))["action/turn"][:-1, 0]
        assert (turns.reshape(-1, 4) == turns[::4, None]).all() and turns.any()


def test_each_round_goes_on_from_the_last_agent(run):
    first, second = (jw.load(run / "rounds" / number / "agent/final").weights for number in ("001", "002"))
    changes = jax.tree.leaves(jax.tree.map(lambda old, new: np.abs(old - new).max(), first, second))
    assert 0 < max(changes) < 0.02
    assert_same(jw.load(run / "final").weights, second)


def test_a_stage_without_a_model_stays_a_rule(worlds):
    _, learned = worlds
    assert learned.stage_order == ("control", "movement", "events")
    assert learned.dynamics == "partly learned"


@pytest.mark.parametrize(
    ("yaw", "forward", "attack", "reward"),
    [(0.0, 0.0, 1.0, 10), (0.45, 0.0, 1.0, 0), (0.0, 0.0, 0.0, 0), (0.0, 1.0, 0.0, 0)],
    ids=["a hit", "misses until the gun is empty", "no shot", "a pickup"],
)
def test_shots_ammunition_and_pickups_follow_the_rules(worlds, yaw, forward, attack, reward):
    real, learned = (play(world, *np.float32([yaw, forward, attack])) for world in worlds)
    assert learned.reward.sum() == real.reward.sum() == reward
    assert learned.terminated[-1] == real.terminated[-1]
    np.testing.assert_array_equal(learned.events["fired"], real.events["fired"])
    np.testing.assert_array_equal(learned.entities.active[-1], real.entities.active[-1])
    assert learned.entities.attributes["bullets"][-1, 0] == real.entities.attributes["bullets"][-1, 0]
    np.testing.assert_array_equal(learned.entities.attributes["flash_row"], real.entities.attributes["flash_row"])


def test_the_learned_control_turns_as_the_rule_does(worlds):
    def yaw_after_turning(world):
        state = world.reset(KEY)
        for _ in range(12):
            state = world.step(state, jw.Action(turn=1.0))
        return float(state.entities.yaw[0] - world.reset(KEY).entities.yaw[0])

    real, learned = map(yaw_after_turning, worlds)
    assert abs(real) > 0.5 and learned == pytest.approx(real, abs=0.01)


def test_rule_based_monsters_stay_beside_learned_events():
    learned = jw.pretrained("doom/take_cover")
    world = assemble_learned_world(jw.make("doom/take_cover"), {"events": learned.stages["events"], "control": False})
    assert world.stage_order == ("movement", "events", "behaviour", "projectiles")
    assert isinstance(world.stages["events"], LearnedEvents)


def test_the_screen_still_flashes_beside_learned_events(world_from, monkeypatch):
    events = jw.pretrained("doom/take_cover").stages["events"]
    monkeypatch.setattr(LearnedEvents, "bind", lambda stage, world: stage)  # it does not know this world's kinds
    world = world_from('extends = "vizdoom:take_cover.cfg"\nview.flashes = true')
    assert "flashes" in assemble_learned_world(world, {"events": events}).stages


def test_a_learned_world_starts_with_what_the_scripts_place(tmp_path):
    rules = jw.make("vizdoom:basic.cfg")
    jw.save(tmp_path / "world", assemble_learned_world(rules, dict.fromkeys(rules.stages, False)))
    learned = jw.load(tmp_path / "world")
    assert learned.stage_order == ()
    assert learned.reset(KEY).entities.active.sum() == 2
    assert_same(learned.reset(KEY).entities, rules.reset(KEY).entities)


def test_a_video_model_is_fitted_and_trained_in(tmp_path):
    video = "video = { steps = 64, depth = 1, optimiser = { muon = false, batch = 16, batches = 4 } }"
    changes = {"steps": 200, "model_based.evaluation_episodes": 2}
    result = train(read_config(write_config(tmp_path, video)).with_overrides(changes), tmp_path / "run")
    assert result.metrics["return"] in (0, 5, 10) and np.isfinite(result.metrics["video_loss"])

    agent = jw.load(result.out / "final")
    stripes = jnp.zeros((16, 32, 3), jnp.uint8).at[:, ::2].set(200)
    np.testing.assert_array_equal(agent.resample(stripes), np.full((8, 16, 3), 100))
    world = jw.load(result.out / "rounds/002/world")
    assert world.stage_order == ("video",) and 10 in world.stages["video"].model.task.rewards


@pytest.mark.parametrize(
    ("models", "changes", "message"),
    [
        ("", {}, "needs a model to fit"),
        ("evnts = {}", {}, "line 20: .* no stage 'evnts'. Did you mean 'events'"),
        ("[models.events]\nwidht = 8", {}, "line 21: .*widht"),
        ("[models.events]\noptimiser = { lr = 0.1 }", {}, "line 21: .*learning_rate"),
        ("events = 3", {}, "must be a table"),
        ("events = {}\nvideo = {}", {}, "a video model is the whole world"),
        ("events = {}\ndamage = {}", {}, "takes the place of the stage `damage`"),
        ("entities = {}", {"world.source": "doom/take_cover"}, r"Add \[models.events\]"),
        ("video = {}", {"ppo.privileged": True}, "a video model has only frames"),
        ("events = {}", {"steps": 4001}, "multiple of `rounds`"),
        ("events = {}", {"models.events.width": 0}, "width"),
    ],
)
def test_a_mistake_is_refused_before_any_real_step(tmp_path, models, changes, message):
    with pytest.raises(jw.JaxworldError, match=message):
        train(read_config(write_config(tmp_path, models)).with_overrides(changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()

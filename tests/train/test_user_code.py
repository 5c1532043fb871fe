"""Training with a user's world, stage, observation function, encoder and learner, and opening the result again."""

import json
import re
import shutil
import sys
from pathlib import Path

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.learned.agent import user_code
from jaxworld.train import function_loader, load_agent, run_folder, train
from jaxworld.train.config import PythonObjects, read_config
from jaxworld.train.digests import function_digest, world_digest
from jaxworld.train.metrics import read_metrics
from jaxworld.train.rl import make_task

GUIDE = Path(__file__).parents[2] / "docs" / "own-code.md"
EMPTY = 'terrain.grid = "@"\nepisode = { buttons = ["use"], combat = false }\n'
# An episode has two ticks. The first shows a cue of 1 or -1, so only an agent with stacked frames knows it in the
# second. There it earns up to 1 for turning to the cue's side, and 1 for pressing `use` if the cue was positive.
CODE = """
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

import jaxworld as jw

Path(__file__).with_name("imported").touch()


def cue(state):
    return jnp.where(jax.random.bernoulli(state.key), 1.0, -1.0)


class Quiz(struct.PyTreeNode):
    prize: float = 1.0
    writes = ("reward", "terminated")

    def __call__(self, world, state, action, key):
        points = action.yaw / 0.1 * cue(state) + ((action.use > 0.5) == (cue(state) > 0)).astype(float)
        is_last = state.tick == 1
        return state.replace(reward=jnp.where(is_last, self.prize * points, 0.0), terminated=is_last)


def make_world():
    world = jw.make(Path(__file__).with_name("empty.toml"), resolution=(4, 4))
    for name in world.stages:
        world = world.without_stage(name)
    return world


def observe(world, state):
    return {"cue": jnp.where(state.tick == 0, cue(state), 0.0), "tick": state.tick}


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return nn.Dense(4)(observation["cue"]) * 2.0
"""
CONFIG = """
steps = 9600
world.source = "quiz.py:make_world"
stages.quiz = "quiz.py:Quiz"

[agent]
observe = "quiz.py:observe"
encoder = "quiz.py:Encoder"
frames = 2
buttons = ["use"]
continuous = { yaw = 0.1 }
hidden = [8]
repeat = 1

[ppo]
worlds = 32
horizon = 6
minibatches = 1
learning_rate = 0.03
"""


@pytest.fixture(scope="module", autouse=True)
def _no_plots():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_folder, "write_plot", lambda *_: None)
        patch.setattr(sys, "path", sys.path.copy())
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the code, its config, and its uninterrupted run."""
    folder = tmp_path_factory.mktemp("quiz")
    for name, text in {"empty.toml": EMPTY, "quiz.py": CODE, "quiz.toml": CONFIG}.items():
        (folder / name).write_text(text)
    train(folder / "quiz.toml", folder / "run")
    return folder


@pytest.fixture(scope="module")
def world(folder):
    return read_config(folder / "quiz.toml").make_world()


def test_an_agent_with_stacked_frames_a_button_and_the_mouse_learns_a_users_stage(folder, capsys, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "quiz.py"))  # no folder, so the other tests get no cache
    assert main(["evaluate", str(folder / "run"), "--trust-code", "--episodes", "16", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > 1.7  # chance gives 0.5, and either action alone 1.5


def test_a_run_resumes_bit_for_bit(folder, tmp_path):
    train(folder / "quiz.toml", tmp_path, callback=lambda metrics: metrics["update"] == 7)
    assert train(folder / "quiz.toml", tmp_path).resumed_from == 7 * 32 * 6
    chex.assert_trees_all_equal(jw.load(tmp_path / "final"), jw.load(folder / "run" / "final"))


def test_opening_a_run_imports_its_code_only_on_request(folder, tmp_path, monkeypatch, capsys):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    monkeypatch.setattr(user_code, "_known_code", {})  # as in a new process
    monkeypatch.setattr(function_loader, "_imported_files", {})
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "quiz.py"))
    (run / "quiz.py").write_text(CODE.replace("* 2.0", "* 3.0"))
    away = (folder / "quiz.py").rename(folder / "away.py")
    try:
        agent = load_agent(run)
        with pytest.raises(jw.JaxworldError, match=r"quiz.py:observe, which loading never imports.*trust_code=True"):
            agent.require_code()
        assert main(["evaluate", str(run)]) == 2 and "--trust-code" in capsys.readouterr().err
        assert not (run / "imported").exists()
        with pytest.warns(jw.JaxworldWarning, match="quiz.py:Encoder has been edited"):
            load_agent(run, trust_code=True).require_code()
        assert (run / "imported").exists()
    finally:
        away.rename(folder / "quiz.py")


def test_a_digest_follows_what_code_computes_and_not_how_it_is_written(world):
    table = np.arange(3.0, dtype=np.float32)

    def digest(function):
        return function_digest(function, table)

    assert digest(lambda x: nn.relu(x + table)) == digest(lambda renamed: nn.relu(renamed + table.copy()))
    others = [lambda x: x + table, lambda x: x - table, lambda x: x + 2 * table, lambda x: x + 1, lambda x: x + 2]
    others += [jax.jit(function) for function in others]
    assert len(set(map(digest, others))) == len(others)
    assert world_digest(world) != world_digest(world.with_params({"quiz/prize": 2}))


def fails(world, state):
    return state.helth


class Unflattened(nn.Module):
    def __call__(self, observation):
        return jnp.zeros((2, 3))


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return nn.BatchNorm(use_running_average=True)(observation)


def position(world, state):
    return state.entities.position[0]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"observe": fails}, r"function fails failed at test_user_code.py, line \d+: AttributeError: .*'helth'"),
        ({"observe": lambda state: 0}, r"must take \(world, state\)"),
        ({"observe": lambda world, state: None}, "must return an array or a pytree of arrays, not None"),
        ({"observe": lambda world, state: {"name": "imp"}}, "must return real numbers, but name is a str"),
        ({"observe": lambda world, state: {"odd": jnp.log(0.0)}}, "returned NaN or infinity in odd"),
        ({"observe": position, "encoder": Unflattened()}, r"Unflattened must return one vector.*float32\[2, 3\]"),
        ({"observe": position, "encoder": Normalised()}, "Normalised keeps batch_stats"),
        ({"encoder": 3}, "must be a flax.linen.Module, not int"),
        ({"world": "maze"}, "world must be a jw.World"),
    ],
)
def test_code_that_fails_is_named_before_the_folder_is_made(folder, tmp_path, code, message):
    plain_world = function_loader.load_function("quiz.py:make_world", folder)()
    with pytest.raises(jw.JaxworldError, match=message):
        train({"steps": 1}, tmp_path / "run", **{"world": plain_world} | code)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"buttons": ["use"], "groups": ["none|use"]}, "use is chosen twice"),
        ({"groups": ["use"]}, 'the group "use", written as in'),
        ({"continuous": {"turn_left_right_delta": 5}}, "has no button turn_left_right_delta.*yaw"),
    ],
)
def test_actions_that_do_not_fit_the_world_are_refused(folder, agent, message):
    plain_world = function_loader.load_function("quiz.py:make_world", folder)()
    with pytest.raises(jw.JaxworldError, match=message):
        make_task(read_config({"steps": 1, "agent": agent}, PythonObjects(plain_world)))


def train_to_press(folder, out, learner, table):
    """Trains on the quiz with only `use`, and the cue in sight. Returns the last updates' mean return."""
    config = {
        "learner": learner,
        "steps": 9600,
        "world": {"source": f"{folder}/quiz.py:make_world"},
        "stages": {"quiz": f"{folder}/quiz.py:Quiz"},
        "agent": {"observe": f"{folder}/quiz.py:observe", "frames": 2, "hidden": [8], "repeat": 1},
        table: {"worlds": 32, "horizon": 6, "minibatches": 1, "learning_rate": 0.03},
    }
    train(config, out)
    return np.mean([row["return"] for row in read_metrics(out)[-5:]])


def test_pqn_learns_and_its_agent_is_greedy(folder, tmp_path):
    assert train_to_press(folder, tmp_path, "pqn", "pqn") > 0.9
    agent = jw.load(tmp_path / "final")
    for cue in (1.0, -1.0):
        _, carry = agent.act({"cue": np.float32(cue), "tick": np.int32(0)}, agent.start(), jax.random.key(0))
        last = {"cue": np.float32(0), "tick": np.int32(1)}
        assert [bool(agent.act(last, carry, jax.random.key(n))[0].use) for n in range(20)] == [cue > 0] * 20


def test_the_guides_learner_learns(folder, tmp_path):
    (code,) = re.findall(r"^```py\n(.*?)^```", GUIDE.read_text(encoding="utf-8"), re.M | re.S)
    (tmp_path / "reinforce.py").write_text(code)
    assert train_to_press(folder, tmp_path / "run", f"{tmp_path}/reinforce.py:Reinforce", "options") > 0.9

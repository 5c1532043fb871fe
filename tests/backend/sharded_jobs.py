"""What test_sharding.py runs in processes of their own: python -m tests.backend.sharded_jobs JOB FOLDER [ARGUMENTS]."""

import os
import signal
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxworld as jw
from jaxworld.backend.devices import batch_mesh, join_processes
from jaxworld.backend.hosts import all_gather
from jaxworld.train import train
from jaxworld.train.metrics import read_metrics
from tests.conftest import as_numpy

WORLD = """
terrain.grid = "@..\\n..@"
stages.movement = false
[episode]
combat = false
timeout = 5
living_reward = 1
"""
BATCH, STEPS = 16, 4


def training(folder):
    return {
        "steps": 3 * BATCH * 4,
        "world": {"source": folder / "world.toml"},
        "agent": {"observe": "state", "hidden": [8], "repeat": 2},
        "ppo": {"worlds": BATCH, "horizon": 4, "minibatches": 1, "epochs": 1},
    }


def facts(world, state):
    return {"yaw": state.entities.yaw[0], "tick": state.tick}


def rollouts(folder):
    """A world that only turns, which compiles quickly; its first states; and a function that rolls them out."""
    world = jw.make(folder / "world.toml")
    states = jax.jit(jax.vmap(world.reset))(jax.random.split(jax.random.key(0), BATCH))

    def roll(states, policy=jw.random_policy):
        last, records = jw.rollout(world, states, policy, jax.random.key(1), steps=STEPS, repeat=2, record=facts)
        return last, records

    return world, states, roll


def script():
    return jw.Action(yaw=np.linspace(-1, 1, STEPS * BATCH, dtype=np.float32).reshape(STEPS, BATCH), forward=1.0)


def assert_close(first, second, tolerance=1e-5):
    def compare(one, other):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, as_numpy(first), as_numpy(second))


def assert_split(result, shards):
    last, records = result
    assert {leaf.sharding.shard_shape(leaf.shape)[0] for leaf in jax.tree.leaves(last) if leaf.size} == {
        BATCH // shards
    }
    assert {leaf.sharding.shard_shape(leaf.shape) for leaf in jax.tree.leaves(records)} == {(STEPS, BATCH // shards)}


def assert_trained_alike(run, reference):
    assert_close(jw.load(run / "final").weights, jw.load(reference / "final").weights, 1e-4)
    losses = [[row["loss"] for row in read_metrics(folder)] for folder in (run, reference)]
    assert len(losses[0]) == 3
    np.testing.assert_allclose(*losses, rtol=1e-3, atol=1e-5)


def one(folder):
    """The references, and a run for more devices to go on with."""
    assert jax.device_count() == 1
    _, states, roll = rollouts(folder)
    jw.save(folder / "rollouts", {"random": roll(states), "scripted": roll(states, script())})
    train(training(folder), folder / "whole")
    train(training(folder), folder / "moved", callback=lambda metrics: True)


def eight(folder):
    assert [batch_mesh(batch).size for batch in (16, 12, 7, 11)] == [8, 6, 7, 1]
    _, states, roll = rollouts(folder)
    expected = jw.load(folder / "rollouts")

    auto = jax.make_mesh((8,), ("worlds",), axis_types=(AxisType.Auto,))
    placed = jax.device_put(states, NamedSharding(auto, P("worlds")))
    result = roll(placed)
    assert_split(result, 8)
    assert_close(result, expected["random"])
    program = jax.jit(roll).lower(placed).compile()
    assert "all-gather" not in program.as_text()
    assert_split(program(placed), 8)

    explicit = jax.make_mesh((4, 2), ("worlds", "spare"))
    with jax.set_mesh(explicit):
        result = roll(jax.device_put(states, P("worlds")), script())
    assert_split(result, 4)
    assert_close(result, expected["scripted"])

    assert train(training(folder), folder / "moved", callback=lambda metrics: True).steps == 2 * BATCH * 4


def pair(folder, coordinator, process):
    first = process == "0"
    join_processes(coordinator, 2, int(process))
    assert jax.config.values["jax_cuda_visible_devices"] == process  # two on one host take a card each
    assert all_gather("x" * 300 * first) == ["x" * 300, ""]
    with pytest.raises(jw.JaxworldError, match="multiple of 4, such as 8"):
        batch_mesh(6)
    split = NamedSharding(batch_mesh(BATCH), P("worlds"))
    _, states, roll = rollouts(folder)
    result = roll(jax.jit(lambda states: states, out_shardings=split)(states))
    assert_split(result, 4)
    halves = jax.jit(lambda: jnp.arange(8, dtype=jnp.bfloat16), out_shardings=split)()
    jw.save(folder / "pair", {"random": result, "halves": halves})
    saved = jw.load(folder / "pair")
    assert_close(saved["random"], jw.load(folder / "rollouts")["random"])
    assert saved["halves"].tolist() == list(range(8))
    listening = {found.laddr.ip for found in psutil.Process().net_connections() if found.status == "LISTEN"}
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}

    with pytest.raises(jw.JaxworldError, match="already exists"):
        jw.save(folder / "pair", halves)
    with pytest.raises(jw.JaxworldError, match="the same path"):
        jw.save(folder / process, halves)
    with pytest.raises(jw.JaxworldError, match="cannot be saved"):
        jw.save(folder / "odd", [halves, 0 if first else len])
    with pytest.raises(jw.JaxworldError, match="process 1 has another config"):
        train(training(folder) | {"seed": int(process)}, folder / "odd")

    signals = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    signal_second = lambda _: None if first else os.kill(os.getpid(), signal.SIGTERM)  # noqa: E731
    stopped = train(training(folder), folder / "shared", callback=signal_second)
    assert (stopped.steps, stopped.finished, signals) == (BATCH * 4, False, [signal.SIGTERM])
    for name in ("shared", "moved"):
        assert train(training(folder), folder / name).finished


if __name__ == "__main__":
    {"one": one, "eight": eight, "pair": pair}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])

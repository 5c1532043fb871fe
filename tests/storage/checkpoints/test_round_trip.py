"""What is saved comes back bit for bit, and `like` must match it."""

import dataclasses
import importlib
import json
import logging
import os
import pkgutil
import re
import subprocess
import sys
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, struct

import jaxworld as jw
from jaxworld.core import registry
from jaxworld.core.action import Action
from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Clips
from jaxworld.core.protocols import Body
from jaxworld.errors import JaxworldError
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.checkpoints.serialise import serialise_tree


@pytest.fixture(scope="module")
def world():
    return jw.make("maze", resolution=(16, 16))


@pytest.fixture(scope="module")
def state(world):
    return world.step(world.reset(jax.random.key(0)), Action(forward=1.0, turn=1.0))


def assert_identical(actual, expected):
    """Stricter than chex: it also compares Python types, weak types, and the bits of NaN and -0.0."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for new, old in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert type(new) is type(old)
        if isinstance(old, jax.Array):
            assert jax.typeof(new) == jax.typeof(old)
            if jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
                new, old = jax.random.key_data(new), jax.random.key_data(old)
        new, old = np.asarray(new), np.asarray(old)
        assert (new.shape, new.dtype) == (old.shape, old.dtype)
        assert new == old if old.dtype == object else new.tobytes() == old.tobytes()


def run_python(code, *arguments, devices=1):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | (flags if devices > 1 else {}), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


TREES = {
    "no leaves": lambda: {"none": None, "dict": {}, "list": [], "tuple": (), "action": Action()},
    "none": lambda: None,
    "bare array": lambda: jnp.arange(3),
    "scalars": lambda: [True, 3, 2**70, 0.1, -0.0, float("nan"), -float("inf"), 1j, "naïve", "", b"\xff", range(4)],
    "dict keys": lambda: {"a.b/c": {2: jnp.ones(1), -1: (jnp.zeros(2),)}, "": {"2": 1}, "kind": {(1, "x"): 2}},
    "keys": lambda: [jax.random.split(jax.random.key(1), (2, 3)), jax.random.key(2, impl="rbg"), jax.random.PRNGKey(3)],
    "empty arrays": lambda: [jnp.zeros((0, 3)), np.zeros((2, 0), np.int64), jax.random.split(jax.random.key(0), 0)],
    "numpy": lambda: [np.array([np.pi, -0.0, np.nan]), np.array(2**62 + 1), np.float64(0.1), np.eye(3)[::2].T],
    "odd numpy": lambda: [np.array(["ab", "c"]), np.arange(3, dtype=">i2"), np.array([True]), np.datetime64("2000-01")],
    "small types": lambda: [jnp.arange(3, dtype=jnp.bfloat16), jnp.bfloat16(0.1), jnp.ones(2, jnp.float8_e4m3fn)],
    "weak types": lambda: [jnp.asarray(0.5), jnp.full((2,), 3), jnp.asarray(-0.0)],
    "our classes": lambda: [Action(forward=1.0, weapon=jnp.int32(2)), Body(jnp.ones(()), 2.0), Semantic.GOAL],
}


@pytest.mark.parametrize("name", TREES)
def test_trees_come_back_bit_for_bit(tmp_path, name):
    tree = TREES[name]()
    save(tmp_path / "saved", tree)
    assert_identical(load(tmp_path / "saved"), tree)
    assert_identical(load(tmp_path / "saved", like=tree), tree)


def test_world_states_and_frame_come_back_bit_for_bit(tmp_path, world, state):
    batch = jax.tree.map(lambda leaf: leaf[None], state)
    tree = {"world": world, "state": state, "batch": batch, "frame": world.render(state), "stages": world.stages}
    save(tmp_path / "saved", tree)
    assert_identical(load(tmp_path / "saved"), tree)
    assert_identical(load(tmp_path / "saved", like=tree), tree)


def test_new_process_has_the_same_future_and_prints_nothing(tmp_path, world, state):
    save(tmp_path / "start", (world, state))
    code = """
import sys
import jaxworld
from jaxworld.core.action import Action
from jaxworld import load, save
assert "orbax.checkpoint" not in sys.modules
world, state = load(sys.argv[1] + "/start")
for _ in range(40):
    state = world.step(state, Action(forward=1.0, turn=-0.3))
save(sys.argv[1] + "/end", state)
"""
    result = run_python(code, tmp_path)
    assert result.stdout == ""
    assert result.stderr == "" or jax.default_backend() != "cpu"
    for _ in range(40):
        state = world.step(state, Action(forward=1.0, turn=-0.3))
    assert_identical(load(tmp_path / "end"), state)


def test_checkpoint_moves_between_device_counts(tmp_path):
    tree = {"weights": jnp.arange(16.0).reshape(8, 2), "keys": jax.random.split(jax.random.key(0), 8)}
    save(tmp_path / "one", tree)
    code = """
import sys
import jax
from jaxworld import load, save
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("batch",)), jax.P("batch"))
whole = load(sys.argv[1] + "/one")
shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), whole)
for like in (shapes, jax.device_put(whole, sharding)):
    tree = load(sys.argv[1] + "/one", like)
    assert all(leaf.sharding.shard_shape(leaf.shape)[0] == 2 for leaf in tree.values())
save(sys.argv[1] + "/four", tree)
"""
    run_python(code, tmp_path, devices=4)
    assert_identical(load(tmp_path / "four"), tree)


def test_logging_is_left_for_the_user_to_configure(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    save(tmp_path / "saved", jnp.ones(2))
    load(tmp_path / "saved")
    assert logging.root.handlers == []


@struct.dataclass
class Wind:
    strength: jax.Array
    period: int = struct.field(pytree_node=False, default=1)
    writes: ClassVar = ("entities.velocity",)

    def __call__(self, world, state, action, key):
        return state.replace(entities=state.entities.replace(velocity=state.entities.velocity + self.strength))


def test_world_with_a_users_stage_needs_like(tmp_path, world):
    windy = world.with_stage("wind", Wind(jnp.float32(2)))
    save(tmp_path / "saved", windy)
    with pytest.raises(JaxworldError, match=r"stage_table\.wind is a Wind.*like="):
        load(tmp_path / "saved")
    assert_identical(load(tmp_path / "saved", like=world.with_stage("wind", Wind(jnp.float32(0)))), windy)
    with pytest.raises(JaxworldError, match=r"wind\.period is 1 in the checkpoint but 2 in `like`"):
        load(tmp_path / "saved", like=world.with_stage("wind", Wind(jnp.float32(0), period=2)))


def test_network_and_optimiser_load_into_shapes(tmp_path):
    def start(seed):
        network = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(seed)), nnx.relu)
        return {"network": network, "optimiser": optax.adam(1e-3).init(network), "step": seed}

    trained = start(7)
    save(tmp_path / "saved", trained)
    loaded = load(tmp_path / "saved", like=jax.eval_shape(lambda: start(0)))
    assert_identical(loaded, trained)
    np.testing.assert_array_equal(loaded["network"](jnp.ones(2)), trained["network"](jnp.ones(2)))


def test_count_that_became_an_array_loads_into_a_number(tmp_path):
    save(tmp_path / "saved", {"step": jnp.int32(5)})
    assert load(tmp_path / "saved", like={"step": 0})["step"] == 5


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"a": [np.zeros(3, np.float32)]}, r"a\.0 is float32\[2\] in the checkpoint but float32\[3\] in `like`"),
        ({"a": [np.zeros(2, np.int32)]}, r"a\.0 is float32\[2\] in the checkpoint but int32\[2\]"),
        ({"a": [None]}, "but None"),
        ({"a": (np.zeros(2, np.float32),)}, "a is a list of 1 in the checkpoint but a tuple of 1"),
        ({}, "a is in the checkpoint but not in `like`"),
        ({"a": [], "b": 1}, "b is in `like` but not in the checkpoint"),
        (Action(), "the tree is a dict in the checkpoint but of type Action"),
    ],
)
def test_mismatch_is_refused_by_name_and_cause(tmp_path, like, message):
    save(tmp_path / "saved", {"a": [jnp.zeros(2)]})
    with pytest.raises(JaxworldError, match=f"saved: .*{message}"):
        load(tmp_path / "saved", like=like)


def test_state_from_another_world_is_refused(tmp_path, state):
    save(tmp_path / "saved", state)
    with pytest.raises(JaxworldError, match=f"another world: its fingerprint is {state.fingerprint}.*elsewhere"):
        load(tmp_path / "saved", like=state.replace(fingerprint="elsewhere", reward=jnp.zeros(9)))


def test_64_bit_array_is_not_rounded_silently(tmp_path):
    with jax.enable_x64(True):
        save(tmp_path / "saved", jnp.array([0.1]))
    with jax.enable_x64(False), pytest.raises(JaxworldError, match="jax_enable_x64"):
        load(tmp_path / "saved")
    assert load(tmp_path / "saved", like=np.zeros(1))[0] == 0.1


def define(monkeypatch, module, name, *fields):
    """Adds a frozen dataclass to one of the package's modules and stores it as Preset, as a release would."""
    cls = dataclasses.make_dataclass(name, fields, frozen=True)
    cls.__module__ = module
    monkeypatch.setattr(sys.modules[module], name, cls, raising=False)
    monkeypatch.setitem(registry.registry(), "Preset", (module, name))
    monkeypatch.setitem(registry._stored_names(), (module, name), "Preset")
    return cls


def test_file_survives_a_moved_and_renamed_class_and_a_new_default(tmp_path, monkeypatch):
    registry._stored_names()
    with monkeypatch.context() as release:
        save(tmp_path / "saved", define(release, "jaxworld.core.kinds", "Preset", "sizes")(((1, 2), Semantic.SKY)))
    with pytest.raises(JaxworldError, match=r"Preset of jaxworld .* no such class"):
        load(tmp_path / "saved")
    later = define(monkeypatch, "jaxworld.core.frame", "Settings", "sizes", ("depth", int, 3))
    assert load(tmp_path / "saved") == later(((1, 2), Semantic.SKY), 3)
    define(monkeypatch, "jaxworld.core.frame", "Preset", "sizes", "depth")
    with pytest.raises(JaxworldError, match="depth is missing"):
        load(tmp_path / "saved")
    define(monkeypatch, "jaxworld.core.frame", "Preset")
    with pytest.raises(JaxworldError, match=r"sizes was saved by .* no such field"):
        load(tmp_path / "saved")


def test_every_public_pytree_class_is_registered_and_every_name_leads_to_a_class():
    names = [module.name for module in pkgutil.walk_packages(jw.__path__, "jaxworld.") if "__main__" not in module.name]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    ours = {value for value in values if isinstance(value, type) and value.__module__.startswith("jaxworld.")}
    nodes = {cls for cls in ours if dataclasses.is_dataclass(cls) and jax.tree_util.is_tree_node(cls)}
    assert Clips in nodes
    unregistered = {cls.__name__ for cls in nodes if not registry.stored_name(cls) and cls.__name__[0] != "_"}
    only_arguments = {"TrainingEnv", "AutoReset", "JitArgument", "Observer", "RolloutJob"}  # of a program
    assert unregistered == only_arguments | {"BaseVideoModel", "EnvParams", "EnvState"}  # abstract, and gymnax's
    assert all(registry.stored_name(registry.find_class(name)) == name for name in registry.registry())


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("freedoom2/MAP01", {"status_bar": True, "float_textures": True, "softness": 4, "textures": True, "skill": 5}),
        ("blocks", {}),
        ("doom/duel", {}),
        ("examples/works", {}),
    ],
)
def test_no_world_needs_like_whatever_has_been_imported(source, options):
    importlib.import_module("jaxworld.envs.gymnasium_env")
    world = jw.make(source, **options)
    shapes = jax.eval_shape(jw.World.reset, world, jax.random.key(0))
    state = jax.tree.map(lambda _: 0, shapes)
    assert not re.findall(
        r'"kind": "(?:foreign|opaque)", "type": "(\w+)"', json.dumps(serialise_tree((world, state))[0])
    )


@pytest.mark.parametrize(
    ("leaf", "message"), [(len, "cannot be saved"), ({1}, "cannot be saved"), (np.array([None]), "array of objects")]
)
def test_unsaveable_leaf_is_named(tmp_path, leaf, message):
    with pytest.raises(JaxworldError, match=rf"a\.0 is .*{message}"):
        save(tmp_path / "saved", {"a": [leaf]})
    assert not list(tmp_path.iterdir())


def test_saving_under_jit_is_refused(tmp_path):
    with pytest.raises(JaxworldError, match="outside jit"):
        jax.jit(lambda value: save(tmp_path / "saved", value))(1.0)

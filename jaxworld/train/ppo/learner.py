"""PPO as a `Learner` for the training loop."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxworld.backend.devices import AXIS, batch_mesh
from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.backend.sharding import BatchSharding
from jaxworld.core.traced_errors import check_overflow
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.learned.agent.actions import MAX_ACTIONS, default_actions, parse_actions
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import MIN_NATURE_SIDE
from jaxworld.ops.trees import from_numpy
from jaxworld.train.config import TrainConfig
from jaxworld.train.learner import Metrics
from jaxworld.train.ppo.program import (
    RunnerState,
    StaticConfig,
    TracedConfig,
    init_runner_state,
    make_train_step,
    runner_state_shardings,
)
from jaxworld.train.ppo.rollout import TrainingEnv
from jaxworld.train.ppo.update import Hyperparams

# The height and width of frames when the config gives no `world.resolution`
DEFAULT_RESOLUTION = (32, 48)
DEFAULT_CNN_RESOLUTION = (64, 64)  # for the Nature and IMPALA encoders

_WORKING_COPIES = 8  # an update holds about this many times the bytes of the weights, and of a minibatch


class PpoLearner:
    """Trains an agent with PPO for each of some configs, which may differ only in their traced keys."""

    def __init__(self, configs: Sequence[TrainConfig]) -> None:
        config = configs[0]
        ppo = config.ppo
        world = make_world(config)
        self.fingerprint = world.fingerprint
        self.steps_per_update = ppo.worlds * ppo.horizon
        self._seeds = [run_config.seed for run_config in configs]
        self._agent = make_untrained_agent(config, world)
        self._agent_table = config.agent

        mesh = batch_mesh(ppo.worlds)
        self._static = StaticConfig(mesh, ppo.worlds, ppo.horizon, ppo.epochs, ppo.minibatches)
        param_ranges = {name: np.array(bounds, np.float32) for name, bounds in config.randomise.items()}
        sees_pixels = self._agent.sees == "pixels"
        pixel_noise = np.float32(0) if sees_pixels and any(run.ppo.pixel_noise for run in configs) else None
        env = from_numpy(TrainingEnv)(world, param_ranges, self._agent, ppo.privileged and sees_pixels, pixel_noise)
        traced_configs = [_make_traced_config(run_config) for run_config in configs]
        self._env, self._traced_configs = jax.device_put((env, traced_configs), NamedSharding(mesh, PartitionSpec()))
        self._check_memory(config)

    def init_carries(self) -> list[RunnerState]:
        """Returns each run's state before its first update."""
        return [init_runner_state(self._static, self._env, jax.random.key(np.uint32(seed))) for seed in self._seeds]

    def abstract_carry(self) -> RunnerState:
        """Returns the shapes, dtypes and shardings of a run's state."""
        shapes = init_runner_state.eval_shape(self._static, self._env, jax.random.key(0))
        shardings = jax.tree.broadcast(runner_state_shardings(self._static.mesh), shapes)
        return jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), shapes, shardings
        )

    def update(self, carries: Sequence[RunnerState]) -> tuple[list[RunnerState], list[Metrics]]:
        """Advances every run by one rollout and one update. The carries are donated."""
        train_step = make_train_step(self._static, len(carries))
        new_carries, metrics = train_step(self._env, self._traced_configs, list(carries))
        metrics = jax.device_get(metrics)
        check_overflow(self._env.world.name, metrics.pop("overflow"))
        metrics_by_run = []
        for index in range(len(new_carries)):
            metrics_by_run.append({name: float(values[index]) for name, values in metrics.items()})
        return new_carries, metrics_by_run

    def lower(self, carries: Sequence[RunnerState], *platforms: str) -> jax.stages.Lowered:
        """Lowers the program of one update for the named platforms, or by default for the current device."""
        traced = make_train_step(self._static, len(carries)).trace(self._env, self._traced_configs, list(carries))
        return traced.lower(lowering_platforms=platforms or None)

    def export_model(self, carry: RunnerState) -> Agent:
        """Returns the trained agent, with a copy of the policy's weights and its final repeat and temperature."""
        table = self._agent_table
        weights = jax.tree.map(jnp.copy, carry.train_state.weights["policy"])
        agent = self._agent.replace(weights=weights, repeat=table.final_repeat or table.repeat)
        return agent if table.final_temperature == 1 else agent.with_temperature(table.final_temperature)

    def _check_memory(self, config: TrainConfig) -> None:
        """Raises if an estimate of an update's memory exceeds what the devices have."""
        ppo = config.ppo
        train_state, rollout_state, _ = self.abstract_carry()
        rollout_bytes = tree_bytes((rollout_state.obs, rollout_state.rnn_state)) * ppo.horizon
        sharded_bytes = rollout_bytes * (1 + _WORKING_COPIES / ppo.minibatches) + 2 * tree_bytes(rollout_state)
        split = BatchSharding(self._static.mesh, (AXIS,))
        bytes_per_run = sharded_bytes * split.share_of_one_memory + _WORKING_COPIES * tree_bytes(train_state.weights)
        require_device_memory(
            int(bytes_per_run * len(self._seeds)),
            f"{config.where('ppo', 'worlds')}: training on {ppo.worlds:,} worlds for {ppo.horizon:,} steps at a time",
            "Use fewer worlds, a shorter horizon, a lower resolution or a smaller network.",
            split.local_devices,
        )


def make_world(config: TrainConfig) -> World:
    """Makes the config's world. If it gives no resolution, the default of the agent's encoder is used."""
    if config.world.resolution is None:
        resolution = DEFAULT_RESOLUTION if config.agent.encoder == "patches" else DEFAULT_CNN_RESOLUTION
        world_table = config.world.model_copy(update={"resolution": resolution})
        config = config.model_copy(update={"world": world_table})
    return config.make_world()


def make_untrained_agent(config: TrainConfig, world: World) -> Agent:
    """Returns the agent that the [agent] table describes, without weights."""
    table = config.agent
    try:
        actions = (
            default_actions(world.buttons) if table.actions is None else parse_actions(table.actions, world.buttons)
        )
    except JaxworldError as error:
        raise error.with_prefix(config.where("agent", "actions")) from None
    if table.actions is not None and not 2 <= len(actions) <= MAX_ACTIONS:
        where = config.where("agent", "actions")
        raise JaxworldValueError(f"{where}: an agent needs from 2 to {MAX_ACTIONS:,} actions, not {len(actions):,}.")
    return Agent(
        weights={},
        shape=_observation_shape(config, world),
        actions=actions,
        repeat=table.repeat,
        patches=tuple(table.patches) if table.encoder == "patches" else (),
        hidden=tuple(table.hidden),
        recurrent=table.recurrent,
        encoder=table.encoder,
        precision=table.precision,
    )


def _observation_shape(config: TrainConfig, world: World) -> tuple[int, ...]:
    if config.agent.observe == "state":
        features = jax.eval_shape(lambda world, key: state_features(world, world.reset(key)), world, jax.random.key(0))
        return features.shape
    height, width = world.resolution
    if config.agent.encoder == "nature" and min(height, width) < MIN_NATURE_SIDE:
        raise JaxworldValueError(
            f"{config.where('agent', 'encoder')}: the nature encoder needs frames of at least {MIN_NATURE_SIDE} pixels "
            f"a side, and these are {height}x{width}. Raise world.resolution."
        )
    return height, width, 3


def make_hyperparams(config: TrainConfig) -> Hyperparams:
    """Returns the traced settings of PPO's update, as float32 scalars."""
    ppo = config.ppo
    values = {name: value for name, value in ppo.model_dump().items() if isinstance(value, float)}
    values["potential_weight"] = ppo.potential_weight
    values["updates"] = config.num_updates(ppo.worlds * ppo.horizon)
    return {name: np.float32(value) for name, value in values.items()}  # type: ignore[misc]


def _make_traced_config(config: TrainConfig) -> TracedConfig:
    world_params = {name: np.asarray(value, np.float32) for name, value in config.params.items()}
    return from_numpy(TracedConfig)(make_hyperparams(config), world_params)

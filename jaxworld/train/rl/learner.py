"""`AgentLearner`: the base class of the learners that train an agent on rollouts of parallel worlds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxworld.backend.devices import AXIS, batch_mesh
from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.backend.sharding import BatchSharding
from jaxworld.core.traced_errors import check_overflow
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.agent.agent import Agent
from jaxworld.ops.trees import from_numpy
from jaxworld.train.digests import user_stage_names
from jaxworld.train.learner import Metrics
from jaxworld.train.rl.algorithm import Algorithm
from jaxworld.train.rl.config import AgentOptions
from jaxworld.train.rl.program import (
    RunnerState,
    StaticConfig,
    TracedConfig,
    init_runner_state,
    make_train_step,
    runner_state_shardings,
)
from jaxworld.train.rl.rollout import TrainingEnv
from jaxworld.train.rl.task import make_task

if TYPE_CHECKING:
    from jaxworld.train.config import TrainConfig

_WORKING_COPIES = 8  # an update holds about this many times the bytes of the weights, and of a minibatch


class AgentLearner(Algorithm):
    """A `Learner` that collects a rollout, takes some epochs of Adam steps on it, and repeats. PPO and PQN extend it.

    A subclass defines the hooks `targets` and `loss`, and may replace the others. This class does the rest: the
    world and the agent, resets, self-play, domain randomisation, reward scaling, the episodes' metrics, and sharding.

    Attributes:
        Options: The class of the learner's table. A user's learner reads it from [options].
        greedy: Whether the network's outputs are Q-values. The agent then has one set of actions, and once trained it
            takes the best.
    """

    Options: ClassVar[type[AgentOptions]] = AgentOptions
    greedy: ClassVar[bool] = False

    def __init__(self, configs: Sequence[TrainConfig]) -> None:
        config = configs[0]
        options_by_run = [run_config.read_options(self.Options) for run_config in configs]
        options = options_by_run[0]
        world, agent, self.fingerprint = make_task(config)
        self.steps_per_update = options.worlds * options.horizon
        self._seeds = [run_config.seed for run_config in configs]
        self._agent = agent.replace(greedy=self.greedy)
        self._agent_table = config.agent
        if self.greedy:
            _check_fits_q_values(config, agent)

        mesh = batch_mesh(options.worlds)
        static_options = options.model_copy(update=dict.fromkeys(options.traced_keys(), 0.0))
        self._static = StaticConfig(type(self), mesh, static_options)
        sees_frames = agent.sees != "state"
        env = from_numpy(TrainingEnv)(
            world=world,
            param_ranges={name: np.array(bounds, np.float32) for name, bounds in config.randomise.items()},
            agent=self._agent,
            privileged=sees_frames and getattr(options, "privileged", False),
            pixel_noise=np.float32(0) if sees_frames and any(run.pixel_noise for run in options_by_run) else None,
            user_stages=user_stage_names(world) if config.has_user_world else (),
        )
        traced_configs = list(map(_make_traced_config, configs, options_by_run))
        self._env, self._traced_configs = jax.device_put((env, traced_configs), NamedSharding(mesh, PartitionSpec()))
        self._check_memory(config)
        if config.has_user_code:  # it should fail now, before a run's folder is made
            self._trace([self.abstract_carry()] * len(configs))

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
        check_overflow(self._env.world.label, metrics.pop("overflow"))
        for message, has_happened in metrics.pop("faults").items():
            if has_happened.any():
                raise JaxworldValueError(message)
        metrics_by_run = []
        for index in range(len(new_carries)):
            metrics_by_run.append({name: float(values[index]) for name, values in metrics.items()})
        return new_carries, metrics_by_run

    def lower(self, carries: Sequence[RunnerState], *platforms: str) -> jax.stages.Lowered:
        """Lowers the program of one update for the named platforms, or by default for the current device."""
        return self._trace(carries).lower(lowering_platforms=platforms or None)

    def export_model(self, carry: RunnerState) -> Agent:
        """Returns the trained agent, with a copy of the policy's weights and its final repeat and temperature."""
        table = self._agent_table
        weights = jax.tree.map(jnp.copy, carry.train_state.weights["policy"])
        agent = self._agent.replace(weights=weights, repeat=table.final_repeat or table.repeat)
        return agent if table.final_temperature == 1 else agent.with_temperature(table.final_temperature)

    def _trace(self, carries: Sequence[RunnerState]) -> jax.stages.Traced:
        return make_train_step(self._static, len(carries)).trace(self._env, self._traced_configs, list(carries))

    def _check_memory(self, config: TrainConfig) -> None:
        """Raises if an estimate of an update's memory exceeds what the devices have."""
        options = self._static.options
        train_state, rollout_state, _ = self.abstract_carry()
        rollout_bytes = tree_bytes((rollout_state.obs, rollout_state.rnn_state)) * options.horizon
        sharded_bytes = rollout_bytes * (1 + _WORKING_COPIES / options.minibatches) + 2 * tree_bytes(rollout_state)
        split = BatchSharding(self._static.mesh, (AXIS,))
        bytes_per_run = sharded_bytes * split.share_of_one_memory + _WORKING_COPIES * tree_bytes(train_state.weights)
        where = config.where(config.options_key, "worlds")
        require_device_memory(
            int(bytes_per_run * len(self._seeds)),
            f"{where}: training on {options.worlds:,} worlds for {options.horizon:,} steps at a time",
            "Use fewer worlds, a shorter horizon, a lower resolution or a smaller network.",
            split.local_devices,
        )


def _check_fits_q_values(config: TrainConfig, agent: Agent) -> None:
    if not agent.actions:
        key = next(key for key in ("buttons", "groups", "continuous") if getattr(config.agent, key))
        raise JaxworldValueError(
            f"{config.where('agent', key)}: a Q-network chooses one of `actions`, so it takes no `{key}`. "
            'To hold several buttons at once, list the combinations, as in actions = ["none|attack + none|move_left"].'
        )
    if config.agent.final_temperature != 1:
        raise JaxworldValueError(
            f"{config.where('agent', 'final_temperature')}: a Q-network's agent is greedy, so it has no temperature."
        )


def _make_traced_config(config: TrainConfig, options: AgentOptions) -> TracedConfig:
    floats = {name: np.float32(getattr(options, name)) for name in options.traced_keys()}
    num_updates = np.float32(config.num_updates(options.worlds * options.horizon))
    world_params = {name: np.asarray(value, np.float32) for name, value in config.params.items()}
    return from_numpy(TracedConfig)(floats, num_updates, world_params)

"""A rollout and an update as one compiled program, sharded over the devices and vmapped over several runs."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.backend.devices import AXIS
from jaxworld.train.rl.algorithm import Algorithm, Context, act
from jaxworld.train.rl.config import AgentOptions
from jaxworld.train.rl.returns import RunningReturns
from jaxworld.train.rl.rollout import RolloutState, TrainingEnv, collect_rollout, init_rollout_state
from jaxworld.train.rl.update import TrainState, init_train_state, update

# An update's metrics by name. Also the worlds' "overflow", and under "faults" the result of `TrainingEnv.find_faults`.
StepMetrics = dict[str, Any]


class RunnerState(NamedTuple):
    """All that one run needs to continue. This is what its checkpoint holds."""

    train_state: TrainState  # replicated on every device
    rollout_state: RolloutState  # sharded along its leading axis
    running_returns: RunningReturns  # [envs], sharded likewise


class TracedConfig(NamedTuple):
    """The settings that may differ between runs that share a program."""

    options: Mapping[str, Float[Array, ""]]  # the floats of the learner's table
    num_updates: Float[Array, ""]  # in the whole run
    world_params: Mapping[str, Array]  # the [params] table


@dataclasses.dataclass(frozen=True)
class StaticConfig:
    """The settings that are compiled into the program."""

    algorithm: type[Algorithm]
    mesh: Mesh
    options: AgentOptions = dataclasses.field(hash=False)  # the learner's table, with zeros for its floats


_REPLICATED = PartitionSpec()
_SHARDED = PartitionSpec(AXIS)
_RUNNER_STATE_SPECS = RunnerState(_REPLICATED, _SHARDED, _SHARDED)  # type: ignore[arg-type]


def runner_state_shardings(mesh: Mesh) -> RunnerState:
    """Returns the shardings of a runner state, as a pytree prefix with one for each field."""
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), _RUNNER_STATE_SPECS)


@functools.partial(jax.jit, static_argnums=0)
def init_runner_state(static: StaticConfig, env: TrainingEnv, key: PRNGKeyArray) -> RunnerState:
    """Returns a run's state before its first update."""
    train_key, worlds_key = jax.random.split(key)
    rollout_state = init_rollout_state(env, jax.random.split(worlds_key, static.options.worlds))
    example_obs = jax.tree.map(lambda leaf: leaf[0], rollout_state.obs)
    train_state = init_train_state(static.algorithm, env.agent, example_obs, train_key)
    num_envs = static.options.worlds * env.world.players
    runner_state = RunnerState(train_state, rollout_state, RunningReturns(jnp.zeros(num_envs), jnp.zeros(num_envs)))
    return lax.with_sharding_constraint(runner_state, runner_state_shardings(static.mesh))


@functools.cache
def make_train_step(static: StaticConfig, num_runs: int) -> jax.stages.Wrapped:
    """Builds the jitted function that advances several runs by one rollout and one update.

    Returns:
        A function `(env, traced_configs, runner_states) -> (runner_states, metrics)`. The lists have an entry for each
        run, and each metric has shape [num_runs]. The runner states are donated.
    """

    def step_all_runs(
        env: TrainingEnv, traced_configs: list[TracedConfig], runner_states: list[RunnerState]
    ) -> tuple[list[RunnerState], StepMetrics]:
        step_run = functools.partial(_train_step, static, env)
        if num_runs == 1:  # vmap over one run would turn each matrix product into a slower, batched one
            runner_state, metrics = step_run(traced_configs[0], runner_states[0])
            return [runner_state], jax.tree.map(lambda value: value[None], metrics)
        inputs_by_run = zip(traced_configs, runner_states, strict=True)
        stacked_inputs = jax.tree.map(lambda *leaves: jnp.stack(leaves), *inputs_by_run)
        stacked_states, metrics = jax.vmap(step_run)(*stacked_inputs)
        return [_select_run(stacked_states, index) for index in range(num_runs)], metrics

    state_specs = [_RUNNER_STATE_SPECS] * num_runs
    sharded_step = jax.shard_map(
        step_all_runs,
        mesh=static.mesh,
        in_specs=(_REPLICATED, _REPLICATED, state_specs),
        out_specs=(state_specs, _REPLICATED),
        check_vma=False,
    )
    return jax.jit(sharded_step, donate_argnums=2)


def _select_run(stacked_states: RunnerState, index: int) -> RunnerState:
    return jax.tree.map(lambda leaf: leaf[index], stacked_states)


def _train_step(
    static: StaticConfig, env: TrainingEnv, traced: TracedConfig, runner_state: RunnerState
) -> tuple[RunnerState, StepMetrics]:
    """Collects a rollout in this device's worlds, and updates the weights together with the other devices."""
    train_state, rollout_state, running_returns = runner_state
    env = env.replace(world=env.world.with_params(traced.world_params))
    options = static.options.model_copy(update=traced.options)
    if env.pixel_noise is not None:
        env = env.replace(pixel_noise=options.pixel_noise)
    players = env.world.players
    progress = train_state.num_updates / traced.num_updates
    context = Context(env.agent, options, progress, players, lambda tree: lax.psum(tree, AXIS))
    action_keys, shuffle_keys = _make_env_keys(train_state, num_local_envs=len(running_returns.episode_return))

    actor = functools.partial(act, static.algorithm, context, train_state.weights)
    noise_shape = (options.horizon, *env.agent.noise_shape)
    uniforms = jax.vmap(lambda key: jax.random.uniform(key, noise_shape), out_axes=1)(action_keys)
    rollout_state, transitions = collect_rollout(env, actor, rollout_state, uniforms)
    is_reset = rollout_state.state.ended.repeat(players)
    last_decision, _ = actor(rollout_state.obs, rollout_state.rnn_state, is_reset, uniforms[0])

    train_state, running_returns, update_metrics = update(
        static.algorithm, context, train_state, running_returns, transitions, last_decision.value, shuffle_keys
    )
    metrics: StepMetrics = dict(update_metrics)
    metrics["overflow"] = lax.pmax(jnp.max(rollout_state.state.overflow), AXIS)
    faults = env.find_faults(rollout_state, transitions)
    metrics["faults"] = {message: lax.psum(flag.astype(jnp.int32), AXIS) for message, flag in faults.items()}
    return RunnerState(train_state, rollout_state, running_returns), metrics


def _make_env_keys(train_state: TrainState, num_local_envs: int) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Returns this update's keys for sampling actions and for shuffling, each of shape [num_local_envs].

    An environment's keys depend on its index in the whole batch, so they are the same on any number of devices.
    """
    update_key = jax.random.fold_in(train_state.key, train_state.num_updates)
    env_indices = lax.axis_index(AXIS) * num_local_envs + jnp.arange(num_local_envs)
    keys = jax.vmap(lambda index: jax.random.split(jax.random.fold_in(update_key, index)), out_axes=1)(env_indices)
    return keys[0], keys[1]

"""Two ways to learn a policy from the same state vector and reward: short-horizon actor-critic (SHAC), and PPO.

Each yields, after every update, the ticks simulated so far and its policy, without exploration.
"""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import lax
from jaxtyping import Array, PRNGKeyArray

import jaxworld as jw
from jaxworld.learned.agent.actions import action_at
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import Policy
from jaxworld.train.config import read_config
from jaxworld.train.ppo.learner import PpoLearner
from published import read_published

POLICY = read_published("gradients/control")["policy"]
_HIDDEN, _EPOCHS, _TRACE_DECAY = (64, 64), 8, 0.9
_ACTOR = Policy(2, (), _HIDDEN, recurrent=False)  # the network that PPO has
_CRITIC = nn.Sequential([nn.Dense(64), nn.elu, nn.Dense(64), nn.elu, nn.Dense(1, kernel_init=nn.initializers.zeros)])
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(0.7, 0.95))
_DIRECTIONS = [
    "+".join(filter(None, pair))
    for pair in itertools.product(("", "move_forward", "move_backward"), ("", "move_left", "move_right"))
][1:]


def _outputs(network: Policy, weights: Any, seen: Array) -> Array:
    return network.run(weights, seen[None, None], jnp.zeros((1, 0)), jnp.zeros((1, 1), bool))[0][0, 0]


def _steer(weights: Any, seen: Array, jitter: Array | float = 0.0) -> jw.Action:
    forward, strafe = jnp.tanh(_outputs(_ACTOR, weights, seen) + jitter)
    return jw.Action(forward=forward, strafe=strafe)


class _Steering(struct.PyTreeNode):
    weights: Any

    def __call__(self, world: jw.World, state: jw.State, key: PRNGKeyArray) -> jw.Action:
        return _steer(self.weights, state_features(world, state))


class _Likeliest(struct.PyTreeNode):
    agent: jw.Agent

    def __call__(self, world: jw.World, state: jw.State, key: PRNGKeyArray) -> jw.Action:
        logits = _outputs(self.agent.network, self.agent.weights, state_features(world, state))
        return action_at(self.agent.actions, jnp.argmax(logits))


class _Learning(NamedTuple):
    weights: Any
    moments: Any

    def descend(self, gradient: Any, rate: float) -> "_Learning":
        direction, moments = _ADAM.update(gradient, self.moments)
        return _Learning(optax.tree.add_scale(self.weights, -rate, direction), moments)


@functools.partial(jax.jit, static_argnums=1)
def _shac_update(
    env: jw.Env, horizon: int, settings: dict[str, float], carry: tuple[Any, ...], key: PRNGKeyArray
) -> tuple[Any, ...]:
    actor, critic, seen, states = carry
    discount = settings["discount"]

    def value(weights: Any, seen: Array) -> Array:
        return _CRITIC.apply(weights, seen)[..., 0]

    def loss(weights: Any) -> tuple[Array, Any]:
        """The discounted rewards of the window, and the critic's value where it or an episode is cut off."""

        def step(now: tuple[Any, ...], given: tuple[Array, Array]) -> tuple[Any, Any]:
            (seen, states, share), (key, is_last) = now, given
            keys = jax.random.split(key, len(seen))
            jitter = settings["noise"] * jax.random.normal(key, (len(seen), 2))
            actions = jax.vmap(_steer, (None, 0, 0))(weights, lax.stop_gradient(seen), jitter)
            after, states, reward, done, info = jax.vmap(env.step)(keys, states, actions)
            onward = discount * value(critic.weights, info["final_observation"]) * ~info["terminated"]
            gain = share * (reward + onward * (done | is_last))
            return (after, states, jnp.where(done, 1, share * discount)), (gain, (seen, reward, onward, done | is_last))

        steps = jax.random.split(key, horizon), jnp.arange(horizon) == horizon - 1
        (after, last, _), (gains, experience) = lax.scan(step, (seen, states, jnp.ones(len(seen))), steps)
        return -gains.mean(), (after, last, experience)

    gradient, (seen, states, (visited, *outcomes)) = jax.grad(loss, has_aux=True)(actor.weights)

    def back(later: Array, step: list[Array]) -> tuple[Array, Array]:
        reward, onward, cut = step
        return (reward + jnp.where(cut, onward, (1 - _TRACE_DECAY) * onward + _TRACE_DECAY * discount * later),) * 2

    targets = lax.scan(back, jnp.zeros(len(seen)), outcomes, reverse=True)[1]
    error = jax.grad(lambda weights: jnp.mean((value(weights, visited) - targets) ** 2))
    critic = lax.fori_loop(0, _EPOCHS, lambda _, own: own.descend(error(own.weights), settings["critic_rate"]), critic)
    return actor.descend(gradient, settings["rate"]), critic, seen, states


@functools.partial(jax.jit, static_argnums=2)
def _shac_start(env: jw.Env, key: PRNGKeyArray, worlds: int) -> tuple[Any, ...]:
    seen, states = jax.vmap(env.reset)(jax.random.split(key, worlds))
    actor = _ACTOR.init(key, seen[:1, None], jnp.zeros((1, 0)), jnp.zeros((1, 1), bool))["params"]
    return *(_Learning(weights, _ADAM.init(weights)) for weights in (actor, _CRITIC.init(key, seen))), seen, states


def shac(source: Path, seed: int, batch: list[int], **settings: float) -> Iterator[tuple[int, Any]]:
    worlds, horizon = batch
    env, key = jw.Env(jw.make(source), POLICY["repeat"], "state"), jax.random.key(seed)
    carry = _shac_start(env, key, worlds)
    for update in itertools.count(1):
        carry = _shac_update(env, horizon, settings, carry, jax.random.fold_in(key, update))
        yield update * worlds * horizon * POLICY["repeat"], _Steering(carry[0].weights)


def ppo(source: Path, seed: int, batch: list[int], **settings: float) -> Iterator[tuple[int, Any]]:
    """The trainer's own, choosing among eight directions."""
    config = {
        "steps": POLICY["budget"] // POLICY["repeat"],
        "seed": seed,
        "world": {"source": source},
        "agent": {"observe": "state", "actions": _DIRECTIONS, "repeat": POLICY["repeat"], "hidden": _HIDDEN},
        "ppo": {"worlds": batch[0], "horizon": batch[1], "epochs": _EPOCHS, "minibatches": 1} | settings,
    }
    learner = PpoLearner([read_config(config)])
    carries = learner.start()
    for update in itertools.count(1):
        carries, _ = learner.advance(carries)
        yield update * learner.steps_an_update * POLICY["repeat"], _Likeliest(learner.product(carries[0]))

"""Improves the weights from one horizon of experience, wherever that came from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.learned.agent.agent import Agent
from jaxworld.train.ppo.actor_critic import Seen, consider, first_weights
from jaxworld.train.ppo.returns import Tally, advantages, tally_rewards
from jaxworld.train.ppo.rollout import Experience

_ADAM = optax.scale_by_adam(eps=1e-5)
_LEAST_SPREAD = 0.1  # of returns, as a share of their size, so that ones which never vary are not scaled out of bounds
_TINY = 1e-8

Settings = Mapping[str, Float[Array, ""]]  # the floats of the [ppo] table, and "updates", their number in all


class Pupil(NamedTuple):
    """What every device holds a copy of."""

    weights: dict[str, Any]
    optimiser: Any
    moments: Float[Array, "3"]  # the count, mean and mean square of all discounted returns so far
    update: Int[Array, ""]
    key: PRNGKeyArray


class Course(NamedTuple):
    """The settings that shape the program."""

    epochs: int
    minibatches: int
    total: Callable[[Any], Any] = lambda tree: tree  # sums over the devices
    players: int = 1


def first_pupil(agent: Agent, seen: Seen, key: PRNGKeyArray) -> Pupil:
    weights_key, key = jax.random.split(key)
    weights = first_weights(agent, seen, weights_key)
    return Pupil(weights, _ADAM.init(weights), jnp.zeros(3), jnp.int32(0), key)


def learn(
    agent: Agent,
    course: Course,
    settings: Settings,
    pupil: Pupil,
    tally: Tally,
    experience: Experience,
    final_value: Float[Array, " worlds"],
    keys: PRNGKeyArray,
) -> tuple[Pupil, Tally, dict[str, Array]]:
    """`keys` has one for each world. Every minibatch takes from every world, so devices do not change its make-up."""
    real, finished = ~experience.last, experience.ended & ~experience.last

    def mean(value: Float[Array, "time worlds"], where: Array = real) -> Float[Array, ""]:
        return jnp.divide(*course.total((jnp.sum(value, where=where), jnp.maximum(jnp.sum(where), _TINY))))

    taught = experience.reward + (0 if experience.healed is None else settings["health_weight"] * experience.healed)
    tally, tallies = tally_rewards(tally, experience, taught, settings["discount"])
    count, episodes = course.total((jnp.sum(real), jnp.sum(finished)))
    fresh = jnp.stack([mean(tallies.discounted), mean(tallies.discounted**2)])
    seen = pupil.moments[0] + count
    average, square = pupil.moments[1:] + (fresh - pupil.moments[1:]) * count / jnp.maximum(seen, 1)
    spread = jnp.sqrt(jnp.maximum(square - average**2, 0))
    scaled = taught / jnp.maximum(spread, _LEAST_SPREAD * jnp.sqrt(square) + _TINY)

    advantage = advantages(
        experience._replace(reward=scaled), final_value, settings["discount"], settings["trace_decay"]
    )
    target, centred = advantage + experience.value, advantage - mean(advantage)
    lesson = _Lesson(experience, centred / jnp.sqrt(mean(centred**2) + _TINY), target)
    rate = settings["learning_rate"] * jnp.maximum(1 - pupil.update / settings["updates"], 0)
    share = course.minibatches / jnp.maximum(count, 1)

    def descend(carry: tuple[Any, Any], times: Int[Array, "worlds windows window"]) -> tuple[tuple[Any, Any], Any]:
        weights, optimiser = carry
        gradient, figures = course.total(jax.grad(_loss, has_aux=True)(weights, agent, settings, lesson, times, share))
        gradient, _ = optax.clip_by_global_norm(settings["max_gradient"]).update(gradient, optax.EmptyState())
        direction, optimiser = _ADAM.update(gradient, optimiser)
        return (optax.tree.add_scale(weights, -rate, direction), optimiser), figures

    times = jax.vmap(lambda key: _shuffle(key, course, len(real), agent.recurrent), out_axes=1)(keys)
    (weights, optimiser), figures = lax.scan(descend, (pupil.weights, pupil.optimiser), times)
    outcomes = {"return": tallies.total, "length": experience.tick.astype(float)}
    if experience.frags is not None:
        outcomes["frags"] = experience.frags
    if course.players > 1:  # in a zero-sum game the mean return is 0, however well they play
        by_world = tallies.total.reshape(len(real), -1, course.players)
        outcomes["best_return"] = jnp.max(by_world, axis=2).repeat(course.players, axis=1)
    metrics = {name: jnp.where(episodes > 0, mean(value, finished), jnp.nan) for name, value in outcomes.items()}
    if course.players > 1:
        metrics["gain"] = mean(jnp.maximum(experience.reward, 0))
    metrics |= {"episodes": episodes // course.players} | jax.tree.map(jnp.mean, figures)
    return Pupil(weights, optimiser, jnp.stack([seen, average, square]), pupil.update + 1, pupil.key), tally, metrics


class _Lesson(NamedTuple):
    experience: Experience
    advantage: Float[Array, "time worlds"]
    target: Float[Array, "time worlds"]


def _shuffle(key: PRNGKeyArray, course: Course, horizon: int, recurrent: bool) -> Int[Array, "descents windows window"]:
    """One world's steps for each descent. A recurrent agent needs them in runs."""
    window = horizon // course.minibatches if recurrent else 1
    order = jnp.argsort(jax.random.bits(key, (course.epochs, horizon // window)), axis=1)
    return order.reshape(course.epochs * course.minibatches, -1, 1) * window + jnp.arange(window)[None, None]


def _loss(
    weights: dict[str, Any],
    agent: Agent,
    settings: Settings,
    lesson: _Lesson,
    times: Int[Array, "worlds windows window"],
    share: Float[Array, ""],
) -> tuple[Float[Array, ""], dict[str, Array]]:
    """This device's part of the mean, in which a step counts for `share`."""
    worlds = jnp.arange(len(times))[:, None, None]
    past, advantage, target = jax.tree.map(lambda field: lax.collapse(field[times, worlds], 0, 2), lesson)
    opinion = consider(agent, weights, past.seen, past.memory[:, 0], past.last)
    log_chances = jax.nn.log_softmax(opinion.logits)
    log_ratio = jnp.sum(log_chances * jax.nn.one_hot(past.action, len(agent.actions)), axis=-1) - past.log_chance
    ratio = jnp.exp(jnp.where(past.last, 0, log_ratio))
    clipped = jnp.clip(ratio, 1 - settings["clip"], 1 + settings["clip"])
    terms = {
        "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage),
        "value_loss": (opinion.value - target) ** 2,
        "entropy": -jnp.sum(jnp.exp(log_chances) * log_chances, axis=-1),
        "divergence": ratio - 1 - log_ratio,
    }
    if past.seen.hints.size:
        terms["state_loss"] = jnp.mean((opinion.guess - past.seen.hints) ** 2, axis=-1)
    means = {name: share * jnp.sum(term, where=~past.last) for name, term in terms.items()}
    loss = (
        means["policy_loss"] + settings["value_weight"] * means["value_loss"] - settings["entropy"] * means["entropy"]
    )
    loss += settings["state_weight"] * means.get("state_loss", 0)
    return loss, means | {"loss": loss}

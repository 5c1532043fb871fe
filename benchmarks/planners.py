"""Two ways to find keys that reach a goal: by the gradient of a rollout, and by the cross-entropy method.

A plan is `forward` and `strafe` at some knots, with straight lines between them. Its cost is its mean distance from
the goal. Each planner returns the rollouts that it took for each problem, or infinity.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

import jaxworld as jw
from jaxworld.record.players import fits_at
from published import read_published

PLANNING = read_published("gradients/control")["planning"]
_STEPS = PLANNING["steps"]
_GRID = 4.0  # units


class Problems(NamedTuple):
    world: jw.World
    states: jw.State
    distances: Float[Array, "problems x y"]  # to each one's goal, from every _GRID units of the level

    @classmethod
    def of(cls, world: jw.World, states: jw.State, measure: str) -> "Problems":
        """The `measure` is "straight", or "round walls" by the shortest way on the grid."""
        first = jax.tree.map(lambda field: field[0], states)
        sides = (np.arange(low, high, _GRID) for low, high in np.array(world.terrain.bounds(first.terrain)).T)
        points = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1)
        flat, goals = points.reshape(-1, 2), np.asarray(states.entities.position[:, -1, :2])
        distances = np.linalg.norm(flat - goals[:, None], axis=-1)
        if measure != "straight":
            free = KDTree(flat[np.asarray(fits_at(world, first, flat))])
            ways = dijkstra(free.sparse_distance_matrix(free, 2.3 * _GRID), indices=free.query(goals)[1])
            gap, nearest = free.query(flat)
            distances = np.maximum(ways[:, nearest] + gap, distances)
        return cls(world, states, jnp.asarray(distances.reshape(-1, *points.shape[:2])))


def _place(world: jw.World, state: jw.State) -> Float[Array, "2"]:
    return (state.entities.position[0, :2] - world.terrain.bounds(state.terrain)[0]) / _GRID


def _cost(keys: Float[Array, "n steps 2"], problems: Problems, which: Array, late: float) -> tuple[Array, Any]:
    states = jax.tree.map(lambda field: field[which], problems.states)
    action, repeat = jw.Action(forward=keys[..., 0].T, strafe=keys[..., 1].T), PLANNING["repeat"]
    last, places = jw.rollout(
        problems.world, states, action, jax.random.key(0), steps=_STEPS, repeat=repeat, auto_reset=False, record=_place
    )
    look_up = jax.vmap(lambda table, path: map_coordinates(table, list(path.T), order=1, mode="nearest"), (0, 1), 1)
    costs = (jnp.arange(1, _STEPS + 1) / _STEPS) ** late @ look_up(problems.distances[which], places)
    return costs.sum(), (costs, last.terminated)


_judge, _descend = jax.jit(lambda *given: _cost(*given)[1]), jax.jit(jax.grad(_cost, has_aux=True))


def _in_batches(program: Any, size: int, keys: np.ndarray, which: np.ndarray, problems: Problems, late: float) -> Any:
    """Batches of one size, so that one compilation serves however many problems are left."""
    batches = np.resize(np.arange(len(which)), (-(-len(which) // size), size))
    results = [program(np.float32(keys[batch]), problems, which[batch], late) for batch in batches]
    return jax.tree.map(lambda *fields: np.concatenate(fields)[: len(which)], *results)


def _lines(knots: int) -> Float[np.ndarray, "steps knots"]:
    return np.maximum(1 - np.abs(np.linspace(0, knots - 1, _STEPS)[:, None] - np.arange(knots)), 0)


def gradient(
    problems: Problems, seed: int, knots: int, rate: float, whitening: float, patience: int, late: float
) -> Float[np.ndarray, " problems"]:
    """Descends from no keys at all by Polyak's step: a share `rate` of what would bring a linear cost to zero.

    An early key moves every later place. With `whitening` at 1, a step undoes that, and moves each place alone.
    """
    random, count, lines = np.random.default_rng(seed), len(problems.distances), _lines(knots)
    sizes, axes = np.linalg.eigh(np.cumsum(lines, axis=0).T @ np.cumsum(lines, axis=0))
    whiten = axes * sizes**-whitening @ axes.T
    plans, stale, (best, taken) = np.zeros((count, knots, 2)), np.zeros(count), np.full((2, count), np.inf)
    for rollouts in range(1, PLANNING["budget"] + 1):
        if not len(left := np.flatnonzero(np.isinf(taken))):
            break
        slopes, (costs, arrived) = _in_batches(_descend, 8, lines @ plans[left], left, problems, late)
        taken[left[arrived]], slopes = rollouts, lines.T @ slopes
        slopes *= (np.abs(plans[left]) < 1) | (plans[left] * slopes > 0)  # a key cannot be held harder
        step = whiten @ slopes
        step *= (rate * costs / (np.sum(step * slopes, axis=(1, 2)) + 1e-9))[:, None, None]
        plans[left] = np.clip(plans[left] - step, -1, 1)
        stale[left], best[left] = np.where(costs < 0.99 * best[left], 0, stale[left] + 1), np.minimum(best[left], costs)
        stuck = stale >= patience
        plans[stuck], best[stuck], stale[stuck] = random.uniform(-0.5, 0.5, plans[stuck].shape), np.inf, 0
    return taken


def cem(
    problems: Problems,
    seed: int,
    knots: int,
    population: int,
    elite: float,
    spread: float,
    noise: float,
    late: float,
) -> Float[np.ndarray, " problems"]:
    """It is charged only up to the first sample that arrives, not for its whole last generation."""
    random, count, lines = np.random.default_rng(seed), len(problems.distances), _lines(knots)
    means, spreads, taken = (
        np.zeros((count, 1, knots, 2)),
        np.full((count, 1, knots, 2), spread),
        np.full(count, np.inf),
    )
    for done in range(0, PLANNING["budget"], population):
        if not len(left := np.flatnonzero(np.isinf(taken))):
            break
        plans = np.clip(means[left] + spreads[left] * random.normal(size=(len(left), population, knots, 2)), -1, 1)
        found = _in_batches(_judge, 64, (lines @ plans).reshape(-1, _STEPS, 2), left.repeat(population), problems, late)
        costs, arrived = (field.reshape(-1, population) for field in found)
        taken[left] = np.where(arrived.any(axis=1), done + 1 + arrived.argmax(axis=1), np.inf)
        best = np.take_along_axis(plans, np.argsort(costs)[:, : max(round(elite * population), 2), None, None], axis=1)
        means[left], spreads[left] = (
            best.mean(axis=1, keepdims=True),
            np.maximum(best.std(axis=1, keepdims=True), noise),
        )
    return taken

"""Two trajectory optimisers that find keys to reach a goal: gradient descent, and the cross-entropy method.

A plan is `forward` and `strafe` at some knots, interpolated linearly. Its cost is its mean distance from the goal, with
step t weighted by t to the power `late`. Each planner returns the rollouts that it took for each problem, or infinity.
Their arguments are named by the search spaces in experiments/gradients/control.toml.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

import jaxworld as jw
from jaxworld.record.random_starts import player_fits
from published import read_experiment

PLANNING = read_experiment("gradients/control")["planning"]
_STEPS = PLANNING["steps"]
_GRID = 4.0  # map units between the points of a distance field


class Problems(NamedTuple):
    """First states, each with its goal in its last slot."""

    world: jw.World
    states: jw.State
    distances: Float[Array, "problems x y"]  # the distance field of each goal

    @classmethod
    def create(cls, world: jw.World, states: jw.State, distance: str) -> "Problems":
        """Computes the distance fields. `distance` is "straight", or "round walls" for the shortest path."""
        first = jax.tree.map(lambda leaf: leaf[0], states)
        axes = (np.arange(low, high, _GRID) for low, high in np.array(world.terrain.bounds(first.terrain)).T)
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        points = grid.reshape(-1, 2)
        goals = np.asarray(states.entities.position[:, -1, :2])
        distances = np.linalg.norm(points - goals[:, None], axis=-1)
        if distance != "straight":
            free = KDTree(points[np.asarray(player_fits(world, first, points))])
            path_lengths = dijkstra(free.sparse_distance_matrix(free, 2.3 * _GRID), indices=free.query(goals)[1])
            gap, nearest_free = free.query(points)
            distances = np.maximum(path_lengths[:, nearest_free] + gap, distances)
        return cls(world, states, jnp.asarray(distances.reshape(-1, *grid.shape[:2])))


def _grid_position(world: jw.World, state: jw.State) -> Float[Array, "2"]:
    return (state.entities.position[0, :2] - world.terrain.bounds(state.terrain)[0]) / _GRID


def _cost(controls: Float[Array, "n steps 2"], problems: Problems, indices: Array, late: float) -> tuple[Array, Any]:
    """Returns the total cost of some rollouts, and each one's own cost and whether it arrived."""
    states = jax.tree.map(lambda leaf: leaf[indices], problems.states)
    actions = jw.Action(forward=controls[..., 0].T, strafe=controls[..., 1].T)
    final, paths = jw.rollout(
        problems.world,
        states,
        actions,
        jax.random.key(0),
        steps=_STEPS,
        repeat=PLANNING["repeat"],
        auto_reset=False,
        record=_grid_position,
    )
    look_up = jax.vmap(lambda field, path: map_coordinates(field, list(path.T), order=1, mode="nearest"), (0, 1), 1)
    costs = (jnp.arange(1, _STEPS + 1) / _STEPS) ** late @ look_up(problems.distances[indices], paths)
    return costs.sum(), (costs, final.terminated)


_evaluate = jax.jit(lambda *arguments: _cost(*arguments)[1])
_evaluate_with_gradient = jax.jit(jax.grad(_cost, has_aux=True))


def _in_batches(
    program: Any, size: int, controls: np.ndarray, indices: np.ndarray, problems: Problems, late: float
) -> Any:
    """Calls a program on padded batches of one size, so that one compilation serves however many problems are left."""
    batches = np.resize(np.arange(len(indices)), (math.ceil(len(indices) / size), size))
    results = [program(controls[batch].astype(np.float32), problems, indices[batch], late) for batch in batches]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(indices)], *results)


def _interpolation_matrix(knots: int) -> Float[np.ndarray, "steps knots"]:
    return np.maximum(1 - np.abs(np.linspace(0, knots - 1, _STEPS)[:, None] - np.arange(knots)), 0)


def gradient(
    problems: Problems, seed: int, knots: int, rate: float, whitening: float, patience: int, late: float
) -> Float[np.ndarray, " problems"]:
    """Descends from an empty plan by Polyak's step: a share `rate` of what would bring a linear cost to zero.

    An early key moves every later position. With `whitening` at 1, a step undoes that, and moves each position alone.
    A plan that has not improved for `patience` rollouts restarts at random.
    """
    rng = np.random.default_rng(seed)
    count = len(problems.distances)
    interpolate = _interpolation_matrix(knots)
    integrate = np.cumsum(interpolate, axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(integrate.T @ integrate)
    preconditioner = eigenvectors * eigenvalues**-whitening @ eigenvectors.T

    plans = np.zeros((count, knots, 2))
    best_costs = np.full(count, np.inf)
    since_improvement = np.zeros(count)
    rollouts_taken = np.full(count, np.inf)
    for rollouts in range(1, PLANNING["budget"] + 1):
        unsolved = np.flatnonzero(np.isinf(rollouts_taken))
        if not len(unsolved):
            break
        controls = interpolate @ plans[unsolved]
        gradients, (costs, arrived) = _in_batches(_evaluate_with_gradient, 8, controls, unsolved, problems, late)
        rollouts_taken[unsolved[arrived]] = rollouts

        gradients = interpolate.T @ gradients
        gradients *= (np.abs(plans[unsolved]) < 1) | (plans[unsolved] * gradients > 0)  # a key cannot be held harder
        step = preconditioner @ gradients
        step *= (rate * costs / (np.sum(step * gradients, axis=(1, 2)) + 1e-9))[:, None, None]
        plans[unsolved] = np.clip(plans[unsolved] - step, -1, 1)

        improved = costs < 0.99 * best_costs[unsolved]
        since_improvement[unsolved] = np.where(improved, 0, since_improvement[unsolved] + 1)
        best_costs[unsolved] = np.minimum(best_costs[unsolved], costs)
        stuck = since_improvement >= patience
        plans[stuck] = rng.uniform(-0.5, 0.5, plans[stuck].shape)
        best_costs[stuck] = np.inf
        since_improvement[stuck] = 0
    return rollouts_taken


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
    """Runs the cross-entropy method, whose standard deviation starts at `spread` and stays above `noise`.

    It is charged only up to the first sample that arrives, and not for its whole last generation.
    """
    rng = np.random.default_rng(seed)
    count = len(problems.distances)
    interpolate = _interpolation_matrix(knots)
    elite_count = max(round(elite * population), 2)
    means = np.zeros((count, 1, knots, 2))
    deviations = np.full((count, 1, knots, 2), spread)
    rollouts_taken = np.full(count, np.inf)
    for rollouts in range(0, PLANNING["budget"], population):
        unsolved = np.flatnonzero(np.isinf(rollouts_taken))
        if not len(unsolved):
            break
        samples = rng.normal(size=(len(unsolved), population, knots, 2))
        plans = np.clip(means[unsolved] + deviations[unsolved] * samples, -1, 1)
        controls = (interpolate @ plans).reshape(-1, _STEPS, 2)
        results = _in_batches(_evaluate, 64, controls, unsolved.repeat(population), problems, late)
        costs, arrived = (values.reshape(-1, population) for values in results)
        rollouts_taken[unsolved] = np.where(arrived.any(axis=1), rollouts + 1 + arrived.argmax(axis=1), np.inf)

        elites = np.take_along_axis(plans, np.argsort(costs)[:, :elite_count, None, None], axis=1)
        means[unsolved] = elites.mean(axis=1, keepdims=True)
        deviations[unsolved] = np.maximum(elites.std(axis=1, keepdims=True), noise)
    return rollouts_taken

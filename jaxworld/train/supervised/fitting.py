"""`fit_stage`: fits the parameters of any stage by gradient, to a recording or to another world."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.backend.keys import unwrap_key
from jaxworld.backend.promotion import standard_promotion
from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.step import apply_stages, report_stage_errors, with_bot_actions
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, match_name, warn
from jaxworld.learned.residual import YAW
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.trees import is_under, named_leaves
from jaxworld.rollouts.transition import transition
from jaxworld.stages.attributes import ATTACKER, HITS, HURT
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, teacher_force
from jaxworld.train.supervised.config import OptimiserTable
from jaxworld.train.supervised.data import concatenate_rows, sample_batches, take_rows
from jaxworld.train.supervised.optimiser import make_optimiser
from jaxworld.train.supervised.replay import continuous_fields, recording_field, replay_in_chunks, robust_loss
from jaxworld.train.supervised.targets import Target, open_target
from jaxworld.validation import as_count, as_seed

MAX_WINDOW = 256  # steps

_STEPS_PER_ROUND = 100  # gradient steps, after which the losses are checked and a stage's memory is replayed
_MIN_SCALE = 1e-3  # a smaller error before the fit is rounding, and must not dominate the loss
_DATA_COPIES = 3  # of the states, which are in memory at once
_BOOKKEEPING = (HURT.path, ATTACKER.path, HITS.path)  # what `tools.damage` writes in place of the health

Weights = dict[str, Array]  # by the names in `world.params`


@dataclasses.dataclass(frozen=True)
class Fit:
    """The result of `fit_stage`.

    An error is that of one step from a true state, in the field's own units. It is the absolute difference, summed over
    the entities and the axes, and averaged over the steps.

    Attributes:
        world: The world with the fitted stage.
        losses: float `[steps]`: the loss of each gradient step's batch. Each field adds about 1 before the fit.
        held_out_error: Each fitted field's error, on episodes that were not trained on.
        initial_error: The same before the fit.
        training_error: The same after the fit, on the episodes that were trained on.
    """

    world: World
    losses: Float[np.ndarray, " steps"] = dataclasses.field(repr=False)
    held_out_error: dict[str, float]
    initial_error: dict[str, float]
    training_error: dict[str, float]


@standard_promotion()
def fit_stage(
    world: World,
    name: str,
    target: Any,
    *,
    fields: Sequence[str] | None = None,
    steps: int = 1000,
    batch: int = 256,
    learning_rate: float = 3e-3,
    window: int = 1,
    examples: int = 16_384,
    held_out: float = 0.2,
    seed: int = 0,
) -> Fit:
    """Fits a stage's parameters by gradient, so that the world steps as a recording or another world does.

    The world starts from the target's states and takes its actions (teacher forcing). Adam then lowers a Huber loss on
    the difference between the next states.

    Args:
        world: A world that has the stage, such as the result of `world.with_stage(name, stage)`.
        name: The stage's name. All its entries in `world.params` are fitted: its float arrays, such as the weights of a
            Linen or NNX module, or those that it lists in `tunable`.
        target: A `Recording` with states and actions, or its folder; or a `World`, in which random buttons are pressed.
            It must have the same levels, kinds and slots as `world`.
        fields: The paths of the float fields to compare, such as "entities.velocity", "reward" or "variables.score". By
            default, those that the stage writes and the target has, and the health if the stage deals damage.
        steps: The number of gradient steps.
        batch: The number of windows in each.
        learning_rate: The peak of a cosine schedule.
        window: The number of steps that the world takes by itself from each true state, up to 256. A stage with a
            memory, or whose effect shows only in a later tick, needs more than 1.
        examples: The most steps of the target to use. Their states are held in memory.
        held_out: The fraction of the episodes on which the error is only measured.
        seed: The seed of the random play, the split and the batches.

    Returns:
        The fitted world, the losses, and the errors before and after.

    Raises:
        JaxworldValueError: If an argument is wrong or the target does not suit the world; or if the stage fails,
            returns a wrong shape, has no gradient to any parameter or makes the loss NaN. The message names the stage.
        JaxworldError: If the recording cannot be read, or the examples do not fit in memory.

    Warns:
        JaxworldWarning: If some of the parameters never had a gradient.
    """
    if not isinstance(world, World) or not isinstance(name, str):
        raise JaxworldValueError(
            'fit_stage takes a world and the name of a stage, as in fit_stage(world, "wind", target)'
        )
    name = match_name(name, world.stages, "stage")
    steps = as_count(steps, "steps")
    batch = as_count(batch, "batch", most=2**20)
    window = as_count(window, "window", most=MAX_WINDOW)
    examples = as_count(examples, "examples", least=2)
    seed = as_seed(seed)
    _check_between("learning_rate", learning_rate, 0, np.inf)
    _check_between("held_out", held_out, 0, 1)
    weights = _find_weights(world, name)

    first_state = world.reset(jax.random.key(0))
    jax.eval_shape(World.step, world, first_state, Action())  # a broken stage fails here, before any slow work
    require_device_memory(
        _DATA_COPIES * examples * tree_bytes(first_state), f"fitting to {examples:,} examples", "Use fewer examples."
    )
    target = open_target(target, world, examples, seed)
    paths = _choose_fields(world, name, first_state, target, fields)
    player_only = tuple(path for path in paths if recording_field(path) in target.player_only)
    problem = _Problem(world, first_state, name, paths, player_only, target.repeat, window)
    training_episodes, held_out_episodes = target.split(held_out, examples, seed)

    initial_error = problem.mean_errors(weights, held_out_episodes)
    optimiser = make_optimiser(OptimiserTable(learning_rate=float(learning_rate)), steps)
    weights, losses = _descend(problem, weights, training_episodes, optimiser, steps, batch, seed)
    return Fit(
        world=world.with_params(weights),
        losses=losses,
        held_out_error=problem.mean_errors(weights, held_out_episodes),
        initial_error=initial_error,
        training_error=problem.mean_errors(weights, training_episodes),
    )


def _check_between(name: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low < float(value) < high:
        limits = f"above {low}" if high == np.inf else f"between {low} and {high}"
        raise JaxworldValueError(f"{name} must be a number {limits}, not {value!r}")


def _find_weights(world: World, name: str) -> Weights:
    weights = {key: value for key, value in world.params.items() if key.startswith(f"{name}/")}
    if not weights:
        raise JaxworldValueError(
            f"stage {name!r} has no parameters to fit. Its weights must be float arrays in a field of the stage, and "
            "not in a static field, a closure or a global. If it declares `tunable`, that must list them."
        )
    return weights


def _choose_fields(
    world: World, name: str, state: State, target: Target, chosen: Sequence[str] | None
) -> tuple[str, ...]:
    floats = continuous_fields(state, ("variables.", "events."))
    comparable = [path for path in floats if recording_field(path) in target.observed]
    if chosen is not None:
        listed = [chosen] if isinstance(chosen, str) else chosen
        paths = [match_name(str(path), comparable, "field", f"fitting to {target.name}") for path in listed]
    else:
        writes = tuple(world.stages[name].writes)
        if is_under(HURT.path, writes):
            writes += ("entities.health",)
        paths = [path for path in comparable if is_under(path, writes) and path not in _BOOKKEEPING]
    if not paths:
        raise JaxworldValueError(
            f"there is nothing to compare stage {name!r} by. Pass `fields` that it affects, from those that "
            f"{target.name} has: {join_names(comparable)}."
        )
    return tuple(dict.fromkeys(paths))


class _Steps(NamedTuple):
    """Steps of the target, along a leading axis. Random keys are stored as their data, which NumPy can hold."""

    before: Any  # a State, with the simulated values of whatever the target lacks, such as the stages' memory
    action: Action
    after: dict[str, Array]  # the leaves of the next state that `_Problem.errors` reads


class _Problem(struct.PyTreeNode):
    """What is fitted, and how the world is compared with the target."""

    world: World
    first_state: State
    stage: str = struct.field(pytree_node=False)
    fields: tuple[str, ...] = struct.field(pytree_node=False)
    player_only: tuple[str, ...] = struct.field(pytree_node=False)  # the fields that only the players' slots observed
    repeat: int = struct.field(pytree_node=False)
    window: int = struct.field(pytree_node=False)

    def compared_leaves(self, state: State) -> dict[str, Array]:
        """Returns the part of a state that `errors` needs."""
        leaves = named_leaves(state)
        return {path: leaves[path] for path in (*self.fields, "entities.id", "entities.active")}

    def errors(self, predicted: State, true: dict[str, Array]) -> dict[str, Array]:
        """Returns each field's differences. They are 0 in a slot that does not hold the same entity in both."""
        leaves = named_leaves(predicted)
        entities = predicted.entities
        is_shared = entities.active & true["entities.active"] & (entities.id == true["entities.id"])
        is_player = jnp.arange(len(is_shared)) < self.world.players
        errors = {}
        for path in self.fields:
            error = leaves[path] - true[path]
            if path == YAW:
                error = wrap_angle(error)
            if path.startswith("entities."):
                counts = is_shared & is_player if path in self.player_only else is_shared
                error = jnp.where(counts[: len(error)].reshape(-1, *[1] * (error.ndim - 1)), error, 0)
            errors[path] = error
        return errors

    def replay(self, weights: Weights, episodes: list[Fields]) -> tuple[_Steps, dict[str, float]]:
        """Returns all steps of some episodes, and each field's mean error over them."""
        replay_chunk = functools.partial(_replay_chunk, self, weights)
        chunks = [chunk for rows in episodes for chunk in replay_in_chunks(replay_chunk, self.first_state, rows)]
        steps, errors = concatenate_rows(chunks)
        if broken := [path for path in self.fields if not np.isfinite(errors[path]).all()]:
            raise JaxworldValueError(
                f"with stage {self.stage!r}, a step gives NaN or infinity in {join_names(broken)}, or the target has "
                "such values. jw.check_stage finds where a stage makes them."
            )
        return steps, {path: float(errors[path].mean()) for path in self.fields}

    def mean_errors(self, weights: Weights, episodes: list[Fields]) -> dict[str, float]:
        """Returns each field's mean error over some episodes."""
        return self.replay(weights, episodes)[1]

    def loss(self, weights: Weights, steps: _Steps, scales: dict[str, float]) -> Float[Array, ""]:
        """Returns the mean loss over one window of steps. `scales` has each field's mean error before the fit."""
        world = self.world.with_params(weights)
        first = take_rows(steps, 0)
        state = first.before.replace(key=jax.random.wrap_key_data(first.before.key))

        def loss_of(predicted: State, true: dict[str, Array]) -> Float[Array, ""]:
            errors = self.errors(predicted, true)
            return jnp.stack([robust_loss(errors[path] / scales[path]).sum() for path in self.fields]).sum()

        def take_step(state: State, step: _Steps) -> tuple[State, Float[Array, ""]]:
            state = transition(world, state, step.action, self.repeat, all_events=True).state
            return state, loss_of(state, step.after)

        if self.window == self.repeat == 1:
            return loss_of(self._one_tick(world, state, first.action), first.after)
        return jax.lax.scan(jax.checkpoint(take_step), state, steps._replace(before=None))[1].mean()

    def _one_tick(self, world: World, state: State, action: Action) -> State:
        """Runs the stages before the fitted one in `self.world`, so that they need no derivative and stay kernels."""
        index = world.stage_order.index(self.stage)
        state = state.cleared()
        action = with_bot_actions(self.world, state, action)
        state = apply_stages(self.world, state, action, world.stage_order[:index])[-1]
        return apply_stages(world, state, action, world.stage_order[index:])[-1]


@jax.jit
def _replay_chunk(
    problem: _Problem, weights: Weights, state: State, rows: Fields, next_rows: Fields
) -> tuple[State, tuple[_Steps, dict[str, Array]]]:
    world = problem.world.with_params(weights)

    def take_step(state: State, pair: tuple[Fields, Fields]) -> tuple[State, tuple[_Steps, dict[str, Array]]]:
        row, next_row = pair
        before = teacher_force(state, row).replace(terminated=jnp.array(False))
        action = actions_of(row).for_players(world.players)
        predicted = transition(world, before, action, problem.repeat, all_events=True).state
        true = problem.compared_leaves(teacher_force(predicted, next_row))
        errors = {path: jnp.abs(error).sum() for path, error in problem.errors(predicted, true).items()}
        return predicted, (_Steps(before.replace(key=unwrap_key(before.key)), action, true), errors)

    return jax.lax.scan(take_step, state, (rows, next_rows))


def _window_starts(episodes: list[Fields], window: int) -> Int[np.ndarray, " windows"]:
    """Returns the steps at which a window begins that ends in the same episode."""
    lengths = [len(next(iter(episode.values()))) - 1 for episode in episodes]
    if max(lengths) < window:
        raise JaxworldValueError(
            f"the window has {window} steps, and the longest episode to train on has {max(lengths)}"
        )
    firsts = np.cumsum([0, *lengths[:-1]])
    return np.concatenate(
        [first + np.arange(length - window + 1) for first, length in zip(firsts, lengths, strict=True)]
    )


def _descend(
    problem: _Problem,
    weights: Weights,
    episodes: list[Fields],
    optimiser: optax.GradientTransformation,
    steps: int,
    batch: int,
    seed: int,
) -> tuple[Weights, Float[np.ndarray, " steps"]]:
    """Runs the optimiser, and returns the last weights and every loss."""
    name = problem.stage
    batches = sample_batches(_window_starts(episodes, problem.window), batch, seed, start=0)
    data, errors = problem.replay(weights, episodes)
    scales = {path: max(error, _MIN_SCALE) for path, error in errors.items()}

    @jax.jit
    def gradient_step(problem: _Problem, data: _Steps, carry: Any, starts: Int[Array, " batch"]) -> tuple[Any, Array]:
        weights, optimiser_state, had_gradient = carry
        windows = take_rows(data, starts[:, None] + jnp.arange(problem.window)[None])

        def batch_loss(weights: Weights) -> Float[Array, ""]:
            return jax.vmap(lambda window: problem.loss(weights, window, scales))(windows).mean()

        with report_stage_errors(name, "cannot be differentiated; run searches under jax.lax.stop_gradient"):
            loss, gradients = jax.value_and_grad(batch_loss)(weights)
        updates, optimiser_state = optimiser.update(gradients, optimiser_state, weights)
        had_gradient = {key: had_gradient[key] | jnp.any(gradients[key] != 0) for key in weights}
        return (optax.apply_updates(weights, updates), optimiser_state, had_gradient), loss

    stage = problem.world.stages[name]
    has_hidden_state = hasattr(stage, "init") or hasattr(stage, "attributes")
    carry = (weights, optimiser.init(weights), dict.fromkeys(weights, jnp.array(False)))
    data = jax.device_put(data)
    losses: list[Any] = []
    while len(losses) < steps:
        if losses and has_hidden_state:  # what it remembers at the start of each window depends on its weights
            data = jax.device_put(problem.replay(weights, episodes)[0])
        for starts in itertools.islice(batches, min(_STEPS_PER_ROUND, steps - len(losses))):
            carry, loss = gradient_step(problem, data, carry, starts)
            losses.append(loss)
        weights, _, had_gradient = carry
        if not all(np.isfinite(value).all() for value in jax.device_get(weights).values()):
            raise JaxworldValueError(
                f"the parameters of stage {name!r} became NaN within {len(losses):,} gradient steps. Guard the inputs "
                "of sqrt, atan2 and division, which jw.check_stage tests, or lower the learning rate."
            )
        if not any(had_gradient.values()):
            raise JaxworldValueError(_explain_no_gradient(problem, errors))
    if unused := [key for key in weights if not had_gradient[key]]:
        warn(f"these parameters of stage {name!r} never had a gradient, and are unchanged: {join_names(unused)}")
    return weights, np.array(jax.device_get(losses))


def _explain_no_gradient(problem: _Problem, errors: dict[str, float]) -> str:
    opening = f"stage {problem.stage!r} has no gradient from {join_names(problem.fields)} to its parameters"
    if not any(errors.values()):
        return f"{opening}, because the world already matches the target in those fields. Pass other `fields`."
    return (
        f"{opening}. They must reach those fields with no comparison, rounding or stop_gradient on the way, and no "
        "later stage may overwrite them. If their effect shows only in a later tick, pass a larger `window`."
    )

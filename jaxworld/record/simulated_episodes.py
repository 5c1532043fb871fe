"""Plays a recording's episodes in jaxworld, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxworld.backend.resources import require_device_memory, require_memory, tree_bytes
from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.evaluate import agents
from jaxworld.ops.trees import strong_array
from jaxworld.record.config import RecordingConfig
from jaxworld.record.players import BotPolicy, ScriptedPolicy, inputs_to_action, random_inputs
from jaxworld.record.random_starts import sample_start
from jaxworld.rollouts.policies import initial_carry, observe, select_action, wrap_policy
from jaxworld.rollouts.transition import transition
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import fields_of

_CHUNK_STEPS = 32  # decisions in one compiled call
_MAX_BATCH_SIZE = {"cpu": 8, "accelerator": 512}
_MAX_BATCH_BYTES = {"cpu": 2**28, "accelerator": 2**32}  # of a batch's episodes, if none ends early


def simulate_episodes(world: World, config: RecordingConfig, numbers: range) -> Iterator[Fields]:
    """Yields the episodes with these numbers, in order.

    An episode always has the same index in a batch of the same size, so it repeats bit for bit when a recording is
    resumed.
    """
    template = world.reset(jax.random.key(0))
    player = config.player
    if isinstance(player, str):
        # The random player needs no policy, as its inputs are sampled beforehand.
        policy = {"bot": BotPolicy(config.buttons), "scripted": ScriptedPolicy(config.buttons_with_mouse)}.get(player)
    elif agents.is_traceable(player, lambda: observe(player, world, template)):
        policy = player
    elif world.players == 1:
        yield from (_play_untraced(world, config, number) for number in numbers)
        return
    else:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players; an agent that JAX cannot trace plays alone."
        )

    batch_size = _choose_batch_size(tree_bytes(template), config.steps)
    held_policy = wrap_policy(policy, world, template)
    for first in range(numbers.start // batch_size * batch_size, numbers.stop, batch_size):
        yield from _play_batch(world, config, held_policy, range(first, first + batch_size), numbers)


def _choose_batch_size(state_bytes: int, steps: int) -> int:
    """Returns the number of episodes to play at once, after checking that they fit in memory."""
    device = "cpu" if jax.default_backend() == "cpu" else "accelerator"
    episode_bytes = state_bytes * steps
    batch_size = min(max(_MAX_BATCH_BYTES[device] // episode_bytes, 1), _MAX_BATCH_SIZE[device])
    for require in (require_memory, require_device_memory):  # episodes are played on one, and written from the other
        require((batch_size + 2) * episode_bytes, f"episodes of {steps:,} steps", "Use fewer steps.")
    return batch_size


def _reset(world: World, config: RecordingConfig, number: int) -> tuple[State, PRNGKeyArray, np.random.Generator]:
    """Returns an episode's first state, its policy's key, and its generator of random inputs."""
    seed, rng = config.episode_randomness(number)
    reset_key, policy_key = jax.random.split(jax.random.key(seed))
    state = world.reset(reset_key)
    if config.random_starts:
        pose = sample_start(world, state, rng)
        state = world.place(state, x=pose.x, y=pose.y, yaw=pose.yaw)
    return state, policy_key, rng


def _play_batch(
    world: World, config: RecordingConfig, policy: JitArgument, batch: range, wanted: range
) -> Iterator[Fields]:
    """Plays the episodes numbered `batch` together, and yields those that are among `wanted`."""
    first_states, policy_keys, rngs = zip(*(_reset(world, config, number) for number in batch), strict=True)
    states = _stack(first_states)
    keys = _stack(policy_keys)
    carries = _stack([jax.tree.map(strong_array, initial_carry(policy.value, world))] * len(batch))
    chunk_steps = _CHUNK_STEPS * config.hold
    padded_steps = config.steps + chunk_steps + 1
    inputs = np.zeros((len(batch), padded_steps, world.players, len(config.buttons) + 2), np.float32)
    if policy.value is None:
        for index, player in np.ndindex(len(batch), world.players):
            inputs[index, : config.steps, player] = random_inputs(config, rngs[index])

    chunks: dict[int, list[Fields]] = {index: [] for index, number in enumerate(batch) if number in wanted}
    running = set(chunks)
    for step in range(0, config.steps + 1, chunk_steps):
        actions = inputs_to_action(config.buttons, inputs[:, step : step + chunk_steps : config.hold])
        decision = step // config.hold
        (states, carries), rows = _play_chunk(
            world, policy, states, carries, keys, actions, decision, config.repeat, config.hold
        )
        fields = fields_of(*rows)
        for index in list(running):
            chunk = {name: values[index] for name, values in fields.items()}
            chunks[index].append(chunk)
            if _has_ended(chunk).any():
                running.remove(index)
        if not running:
            break
    for index in list(chunks):
        yield _join_chunks(world, chunks.pop(index), config.steps)  # popped, to free the memory


@jax.jit(static_argnums=(7, 8))
def _play_chunk(
    world: World,
    policy: JitArgument,
    states: State,
    carries: Any,
    keys: PRNGKeyArray,
    actions: Action,
    first_step: Int[Array, ""],
    repeat: int,
    hold: int,
) -> tuple[tuple[State, Any], tuple[State, Action]]:
    """Plays _CHUNK_STEPS decisions of a batch: the policy's or, if there is no policy, those in `actions`.

    Returns:
        The last states and carries; and each step's state with the action taken in it, `[batch, steps, ...]`.
    """

    def play_one(state: State, carry: Any, key: PRNGKeyArray, actions: Action) -> Any:
        def step(runner: tuple[State, Any], inputs: tuple[Array, Action]) -> Any:
            state, carry = runner
            number, action = inputs
            if policy.value is not None:
                action, carry = select_action(policy.value, world, state, carry, jax.random.fold_in(key, number))
            action = action.for_players(world.players)

            def held_step(state: State, _: None) -> tuple[State, tuple[State, Action]]:
                return _step(world, state, action, repeat), (state, action)

            state, rows = lax.scan(held_step, state, length=hold)
            return (state, carry), rows

        last, rows = lax.scan(step, (state, carry), (first_step + jnp.arange(_CHUNK_STEPS), actions))
        return last, jax.tree.map(lambda leaf: leaf.reshape(_CHUNK_STEPS * hold, *leaf.shape[2:]), rows)

    return jax.vmap(play_one)(states, carries, keys, actions)


@jax.jit(static_argnums=3)
def _step(world: World, state: State, action: Action, repeat: int) -> State:
    return transition(world, state, action, repeat, all_events=True).state


def _play_untraced(world: World, config: RecordingConfig, number: int) -> Fields:
    """Plays one episode with an agent that JAX cannot trace. It gets NumPy arrays, as it does from ViZDoom."""
    state, key, _ = _reset(world, config, number)
    agent = config.player
    carry = agent.start()
    act = agents.make_actor(agent, traceable=False)
    rows = []
    for step in range(config.steps + 1):
        if step % config.hold == 0:
            observation = jax.tree.map(np.array, observe(agent, world, state))
            action, carry = act(observation, carry, key, step // config.hold)
        rows.append({name: values[None] for name, values in fields_of(state, action).items()})
        if state.ended:
            break
        state = _step(world, state, action, config.repeat)
    return _join_chunks(world, rows, config.steps)


def _has_ended(fields: Fields) -> np.ndarray:
    return fields["state/terminated"] | fields["state/truncated"]


def _join_chunks(world: World, chunks: list[Fields], max_steps: int) -> Fields:
    """Concatenates an episode's rows up to the one that ends it."""
    episode = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    episode = cut_episode(episode, int(np.min(np.flatnonzero(_has_ended(episode)), initial=max_steps)))
    check_overflow(world.label, episode["state/overflow"])
    return episode


def cut_episode(episode: Fields, steps: int) -> Fields:
    """Returns the first `steps` steps of an episode. The last row's action is set to zero."""
    episode = {name: values[: steps + 1] for name, values in episode.items()}
    for name, values in episode.items():
        if name.startswith("action/"):
            values[-1] = 0
    return episode


@jax.jit
def _stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)

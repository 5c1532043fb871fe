"""Episodes of our own worlds, played a batch at a time."""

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
from jaxworld.core.traced_errors import require_room
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.evaluate import agents
from jaxworld.ops.trees import strong_array
from jaxworld.record.config import Shoot
from jaxworld.record.players import BotPolicy, ScriptedPolicy, action_of, random_inputs, random_start
from jaxworld.rollouts.policies import choose, hold_policy, observe, start
from jaxworld.rollouts.transition import transition
from jaxworld.rollouts.user_functions import Held
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import fields_of

_STRETCH = 32  # steps in one call
_BATCH = {"cpu": 8, "accelerator": 512}
_BATCH_BYTES = {"cpu": 2**28, "accelerator": 2**32}  # of a batch's episodes, if none ends early


def simulated_episodes(world: World, shoot: Shoot, numbers: range) -> Iterator[Fields]:
    """An episode always has the same place in a batch of the same size, so it repeats bit for bit."""
    like = world.reset(jax.random.key(0))
    agent = shoot.player
    if isinstance(agent, str):
        agent = {"bot": BotPolicy(shoot.buttons), "scripted": ScriptedPolicy(shoot.buttons)}.get(agent)
    elif not agents.is_traceable(agent, lambda: observe(agent, world, like)):
        if world.players != 1:
            raise JaxworldValueError(
                f"{world.name} has {world.players} players; an agent that JAX cannot trace plays alone."
            )
        yield from (_play_in_python(world, shoot, number) for number in numbers)
        return
    device, episode_bytes = "cpu" if jax.default_backend() == "cpu" else "accelerator", tree_bytes(like) * shoot.steps
    batch = min(max(_BATCH_BYTES[device] // episode_bytes, 1), _BATCH[device])
    for require in require_memory, require_device_memory:  # they are played on the device and written from the host
        require((batch + 2) * episode_bytes, f"episodes of {shoot.steps:,} steps", "Use fewer steps.")
    held = hold_policy(agent, world, like)
    for first in range(numbers.start // batch * batch, numbers.stop, batch):
        yield from _play_batch(world, shoot, held, range(first, first + batch), numbers)


def _begin(world: World, shoot: Shoot, number: int) -> tuple[State, PRNGKeyArray, np.random.Generator]:
    seed, random = shoot.chance(number)
    start_key, key = jax.random.split(jax.random.key(seed))
    state = world.reset(start_key)
    if shoot.random_starts:
        x, y, yaw, _ = random_start(world, state, random)
        state = world.place(state, x=x, y=y, yaw=yaw)
    return state, key, random


def _play_batch(world: World, shoot: Shoot, agent: Held, lanes: range, wanted: range) -> Iterator[Fields]:
    firsts, keys, randoms = zip(*(_begin(world, shoot, number) for number in lanes), strict=True)
    states, key = _stack(firsts), _stack(keys)
    carries = _stack([jax.tree.map(strong_array, start(agent.value, world))] * len(lanes))
    inputs = np.zeros((len(lanes), shoot.steps + _STRETCH + 1, world.players, len(shoot.buttons) + 2), np.float32)
    for lane, player in np.ndindex(len(lanes) * (agent.value is None), world.players):
        inputs[lane, : shoot.steps, player] = random_inputs(shoot, randoms[lane])
    parts: dict[int, list[Fields]] = {lane: [] for lane, number in enumerate(lanes) if number in wanted}
    going = set(parts)
    for step in range(0, shoot.steps + 1, _STRETCH):
        script = action_of(shoot.buttons, inputs[:, step : step + _STRETCH])
        (states, carries), rows = _stretch(world, agent, states, carries, key, script, step, shoot.repeat)
        fields = fields_of(*rows)
        for lane in list(going):
            parts[lane].append({name: field[lane] for name, field in fields.items()})
            going -= {lane} if _ended(parts[lane][-1]).any() else set()
        if not going:
            break
    for lane in list(parts):
        yield _joined(world, parts.pop(lane), shoot.steps)


@jax.jit(static_argnums=7)
def _stretch(
    world: World,
    agent: Held,
    states: State,
    carries: Any,
    keys: PRNGKeyArray,
    script: Action,
    first: Int[Array, ""],
    repeat: int,
) -> tuple[tuple[State, Any], tuple[State, Action]]:
    """Each state with the action that is taken on seeing it, which is the script's unless there is an agent."""

    def play(state: State, carry: Any, key: PRNGKeyArray, script: Action) -> Any:
        def advance(runner: tuple[State, Any], given: tuple[Array, Action]) -> Any:
            (state, carry), (step, action) = runner, given
            if agent.value is not None:
                action, carry = choose(agent.value, world, state, carry, jax.random.fold_in(key, step))
            action = action.for_players(world.players)
            return (_hold(world, state, action, repeat), carry), (state, action)

        return lax.scan(advance, (state, carry), (first + jnp.arange(_STRETCH), script))

    return jax.vmap(play)(states, carries, keys, script)


@jax.jit(static_argnums=3)
def _hold(world: World, state: State, action: Action, ticks: int) -> State:
    return transition(world, state, action, ticks, all_events=True).state


def _play_in_python(world: World, shoot: Shoot, number: int) -> Fields:
    """For an agent that JAX cannot trace. It gets NumPy arrays, as it does from the engine."""
    state, key, _ = _begin(world, shoot, number)
    agent, rows = shoot.player, []
    carry, act = agent.start(), agents.actor(agent, traceable=False)
    for step in range(shoot.steps + 1):
        action, carry = act(jax.tree.map(np.array, observe(agent, world, state)), carry, key, step)
        rows.append({name: field[None] for name, field in fields_of(state, action).items()})
        if state.ended:
            break
        state = _hold(world, state, action, shoot.repeat)
    return _joined(world, rows, shoot.steps)


def _ended(fields: Fields) -> np.ndarray:
    return fields["state/terminated"] | fields["state/truncated"]


def _joined(world: World, parts: list[Fields], steps: int) -> Fields:
    """Up to the row that ends the episode, on which no action is taken."""
    ended = np.flatnonzero(np.concatenate([_ended(part) for part in parts]))
    rows = min([*ended[:1], steps]) + 1
    episode = {name: np.concatenate([part[name] for part in parts])[:rows] for name in parts[0]}
    require_room(world.name, episode["state/overflow"])
    for name in episode:
        if name.startswith("action/"):
            episode[name][-1] = 0
    return episode


@jax.jit
def _stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)

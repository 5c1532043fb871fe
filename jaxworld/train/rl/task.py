"""Makes a config's world and untrained agent, and checks the user's code in them before a run begins."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import DELTA_BUTTONS
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.learned.agent.actions import (
    MAX_ACTIONS,
    MOUSE_FIELDS,
    ActionSet,
    default_actions,
    parse_actions,
    pressed_buttons,
)
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import MIN_NATURE_SIDE
from jaxworld.learned.agent.observations import observation_spec
from jaxworld.learned.agent.user_encoder import UserEncoder
from jaxworld.ops.trees import named_leaves
from jaxworld.train.digests import add_digests, function_digest, world_digest
from jaxworld.train.rl.config import CNN_ENCODERS, ENCODERS

if TYPE_CHECKING:
    from jaxworld.train.config import TrainConfig

# The height and width of frames when the config gives no `world.resolution`
DEFAULT_RESOLUTION = (32, 48)
DEFAULT_CNN_RESOLUTION = (64, 64)  # for the Nature and IMPALA encoders


class Task(NamedTuple):
    """What a config asks a learner to train.

    Attributes:
        world: The world, with the config's stages and parameters.
        agent: The agent that [agent] describes, without weights.
        fingerprint: Identifies the world and the user's code. It serves as a learner's `fingerprint`.
    """

    world: World
    agent: Agent
    fingerprint: str


@standard_promotion()
def make_task(config: TrainConfig) -> Task:
    """Makes the world and the untrained agent of a training config.

    Raises:
        JaxworldError: If the agent does not fit the world, or the user's code fails on the first state.
    """
    world = config.make_base_world(
        DEFAULT_CNN_RESOLUTION if config.agent.encoder in CNN_ENCODERS else DEFAULT_RESOLUTION
    )
    # Runs that train together differ in [params], so the digest is taken before those are applied.
    digests = {"world": world_digest(world)} if config.has_user_world else {}
    world = config.apply_params(world)
    agent = _make_agent(config, world)
    if agent.user_observer is not None or agent.user_encoder is not None:
        agent = _trace_user_code(agent, world)
        _check_first_state(agent, world)
    for name, code in (("observe", agent.user_observer), ("encoder", agent.user_encoder)):
        if code is not None:
            digests[name] = code.digest
    return Task(world, agent, add_digests(world.fingerprint, digests))


def _make_agent(config: TrainConfig, world: World) -> Agent:
    table = config.agent
    groups = _read_groups(config, world)
    continuous = _read_continuous(config, world)
    is_factored = bool(table.buttons or table.groups or continuous)
    agent = Agent(
        weights={},
        shape=_observation_shape(config, world),
        actions=() if is_factored else groups[0],
        repeat=table.repeat,
        patches=tuple(table.patches) if table.encoder == "patches" else (),
        hidden=tuple(table.hidden),
        recurrent=table.recurrent,
        encoder=table.encoder if table.encoder in ENCODERS else "custom",
        precision=table.precision,
        groups=groups if is_factored else (),
        continuous=continuous,
        frames=table.frames,
        user_observer=config.load_observer(),
        user_encoder=config.load_encoder(),
        averages=table.observe == "pixels" and getattr(world.renderer, "is_filtered", False),
    )
    names = [*(button for group in groups for button in pressed_buttons(group)), *(name for name, _ in continuous)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise JaxworldValueError(
            f"{config.where('agent')}: {repeated[0]} is chosen twice. Keep it in one group, or in one of `actions`, "
            "`buttons` and `continuous`."
        )
    return agent


def _read_groups(config: TrainConfig, world: World) -> tuple[ActionSet, ...]:
    """Returns the sets of actions in each of which the agent makes one choice."""
    table = config.agent
    if not (table.actions or table.buttons or table.groups or table.continuous):
        return (default_actions(world.buttons),)

    def parse(key: str, names: list[str]) -> ActionSet:
        try:
            actions = parse_actions(names, world.buttons)
        except JaxworldError as error:
            raise error.with_prefix(config.where("agent", key)) from None
        if not 2 <= len(actions) <= MAX_ACTIONS:
            what = "an agent" if key == "actions" else f'the group "{names[0]}", written as in "none|attack|use",'
            raise JaxworldValueError(
                f"{config.where('agent', key)}: {what} needs from 2 to {MAX_ACTIONS:,} actions, not {len(actions):,}."
            )
        return actions

    groups = [parse("actions", table.actions)] if table.actions else []
    groups += [parse("groups", [name]) for name in table.groups]
    for name in table.buttons:
        button = match_name(name, world.buttons, "button", config.where("agent", "buttons"))
        if button in DELTA_BUTTONS:
            raise JaxworldValueError(
                f"{config.where('agent', 'buttons')}: {button} takes a number. List it in `continuous` instead."
            )
        groups.append(parse("buttons", ["none", button]))
    return tuple(groups)


def _read_continuous(config: TrainConfig, world: World) -> tuple[tuple[str, float], ...]:
    """Returns the continuous actions in order of name, since the order of a table's keys means nothing."""
    known = [*MOUSE_FIELDS, *(button for button in world.buttons if button in DELTA_BUTTONS)]
    continuous = []
    for name, limit in sorted(config.agent.continuous.items()):
        where = config.where("agent", "continuous", name)
        if name in DELTA_BUTTONS and name not in known:
            raise JaxworldValueError(
                f"{where}: {world.name} has no button {name}. Add it to the world's buttons, or use yaw and pitch."
            )
        continuous.append((match_name(name, known, "continuous action", where), float(limit)))
    return tuple(continuous)


def _observation_shape(config: TrainConfig, world: World) -> tuple[int, ...]:
    if config.agent.observe == "state":
        features = jax.eval_shape(lambda world, key: state_features(world, world.reset(key)), world, jax.random.key(0))
        return features.shape
    height, width = world.resolution
    if config.agent.observe == "pixels" and config.agent.encoder == "nature" and min(height, width) < MIN_NATURE_SIDE:
        raise JaxworldValueError(
            f"{config.where('agent', 'encoder')}: the nature encoder needs frames of at least {MIN_NATURE_SIDE} pixels "
            f"a side, and these are {height}x{width}. Raise world.resolution."
        )
    return height, width, 3


def _trace_user_code(agent: Agent, world: World) -> Agent:
    """Traces the user's observation function and encoder, and returns the agent with their digests and its spec."""
    key = jax.random.key(0)
    state = jax.eval_shape(World.reset, world, key)
    observation = jax.eval_shape(lambda world, state: agent.observe(world, state), world, state)
    if agent.user_observer is not None:
        digest = function_digest(agent.observe, world, state)
        agent = agent.replace(
            user_observer=agent.user_observer.with_digest(digest), user_spec=observation_spec(observation)
        )
    if agent.user_encoder is not None:
        digest = function_digest(functools.partial(_encode, agent), observation, key)
        agent = agent.replace(user_encoder=agent.user_encoder.with_digest(digest))
    return agent


def _encode(agent: Agent, observation: Any, key: jax.Array) -> tuple[jax.Array, Any]:
    """Runs a newly initialised encoder on one observation. Returns the features and their sum's gradient."""
    leading_shape = (1, agent.frames) if agent.frames > 1 else (1,)
    batch = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, leading_shape + leaf.shape), observation)
    assert agent.user_encoder is not None
    encoder = UserEncoder(agent.user_encoder)
    features: Any
    features, backward = jax.vjp(lambda variables: encoder.apply(variables, batch), encoder.init(key, batch))
    return features, backward(jnp.ones_like(features))


@jax.jit
def _run_on_first_state(agent: Agent, world: World, key: jax.Array) -> tuple[Any, Any]:
    observation = agent.observe(world, world.reset(key))
    return observation, None if agent.user_encoder is None else _encode(agent, observation, key)


def _check_first_state(agent: Agent, world: World) -> None:
    """Runs the user's observation function and encoder on an episode's first state, and raises unless all is finite."""
    observation, encoded = jax.device_get(_run_on_first_state(agent, world, jax.random.key(0)))
    if agent.user_observer is not None:
        for path, leaf in named_leaves(observation).items():
            if not np.isfinite(leaf).all():
                raise JaxworldValueError(f"{describe_nan_observation(agent, path)}, on an episode's first state")
    if agent.user_encoder is not None:
        for what, tree in zip(("features", "gradients"), encoded, strict=True):
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
                raise JaxworldValueError(
                    f"the encoder {agent.user_encoder.name} has NaN or infinite {what} on the first observation"
                )


def describe_nan_observation(agent: Agent, path: str) -> str:
    """Says that the array at `path` of the user's observation is not finite."""
    assert agent.user_observer is not None
    return f"the observation function {agent.user_observer.name} returned NaN or infinity" + f" in {path}" * bool(path)

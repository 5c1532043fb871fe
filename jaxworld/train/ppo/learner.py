"""PPO behind the training loop's contract."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxworld.backend.devices import AXIS, batch_mesh
from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.backend.sharding import Split
from jaxworld.core.traced_errors import require_room
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.learned.agent.actions import parse_actions, usual_actions
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import MIN_NATURE_SIDE
from jaxworld.ops.trees import from_numpy
from jaxworld.train.config import Config
from jaxworld.train.learner import Metrics
from jaxworld.train.ppo.program import Carry, Run, Shape, carry_shardings, first_carry, update_program
from jaxworld.train.ppo.rollout import Arena
from jaxworld.train.ppo.update import Settings

USUAL_RESOLUTION = (32, 48)  # of an agent whose config names none
_CONVOLUTION_RESOLUTION = (64, 64)  # in its place, for the encoders that convolve
_COPIES = 8  # of the weights, and of a minibatch as floats, that an update holds


class PpoLearner:
    def __init__(self, configs: Sequence[Config]) -> None:
        config, ppo = configs[0], configs[0].ppo
        world = make_world(config)
        ranges = {name: np.array(bounds, np.float32) for name, bounds in config.randomise.items()}
        agent = untrained_agent(config, world)
        arena = from_numpy(Arena)(world, ranges, agent, ppo.privileged and agent.sees == "pixels")
        mesh = batch_mesh(ppo.worlds)
        self.fingerprint, self.steps_an_update = world.fingerprint, ppo.worlds * ppo.horizon
        self._shape = Shape(mesh, ppo.worlds, ppo.horizon, ppo.epochs, ppo.minibatches)
        self._seeds, self._agent, self._table = [one.seed for one in configs], agent, config.agent
        runs = [
            from_numpy(Run)(
                settings_of(one), {name: np.asarray(value, np.float32) for name, value in one.params.items()}
            )
            for one in configs
        ]
        self._arena, self._runs = jax.device_put((arena, runs), NamedSharding(mesh, PartitionSpec()))
        self._check_memory(config)

    def start(self) -> list[Carry]:
        return [first_carry(self._shape, self._arena, jax.random.key(np.uint32(seed))) for seed in self._seeds]

    def like(self) -> Carry:
        shapes = first_carry.eval_shape(self._shape, self._arena, jax.random.key(0))
        shardings = jax.tree.broadcast(carry_shardings(self._shape.mesh), shapes)
        return jax.tree.map(lambda a, where: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=where), shapes, shardings)

    def advance(self, carries: Sequence[Carry]) -> tuple[list[Carry], list[Metrics]]:
        after, metrics = update_program(self._shape, len(carries))(self._arena, self._runs, list(carries))
        metrics = jax.device_get(metrics)
        require_room(self._arena.world.name, metrics.pop("overflow"))
        return after, [{name: float(values[run]) for name, values in metrics.items()} for run in range(len(after))]

    def lowered(self, carries: Sequence[Carry], *platforms: str) -> jax.stages.Lowered:
        """The program of an update, for the device at hand or for those platforms."""
        traced = update_program(self._shape, len(carries)).trace(self._arena, self._runs, list(carries))
        return traced.lower(lowering_platforms=platforms or None)

    def product(self, carry: Carry) -> Agent:
        table = self._table
        weights = jax.tree.map(jnp.copy, carry.pupil.weights["policy"])
        agent = self._agent.replace(weights=weights, repeat=table.final_repeat or table.repeat)
        return agent if table.final_temperature == 1 else agent.tempered(table.final_temperature)

    def _check_memory(self, config: Config) -> None:
        like, ppo = self.like(), config.ppo
        experience = tree_bytes((like.lanes.seen, like.lanes.memory)) * ppo.horizon * (1 + _COPIES / ppo.minibatches)
        split = Split(self._shape.mesh, (AXIS,))
        needed = (experience + 2 * tree_bytes(like.lanes)) * split.share_of_one_memory
        needed += _COPIES * tree_bytes(like.pupil.weights)
        require_device_memory(
            int(needed * len(self._seeds)),
            f"{config.where('ppo', 'worlds')}: training on {ppo.worlds:,} worlds for {ppo.horizon:,} steps at a time",
            "Use fewer worlds, a shorter horizon, a lower resolution or a smaller network.",
            split.local_devices,
        )


def make_world(config: Config) -> World:
    if config.world.resolution is None:
        resolution = USUAL_RESOLUTION if config.agent.encoder == "patches" else _CONVOLUTION_RESOLUTION
        table = config.world.model_copy(update={"resolution": resolution})
        config = config.model_copy(update={"world": table})
    return config.make_world()


def untrained_agent(config: Config, world: World) -> Agent:
    table = config.agent
    try:
        actions = usual_actions(world.buttons) if table.actions is None else parse_actions(table.actions, world.buttons)
    except JaxworldError as error:
        raise JaxworldValueError(f"{config.where('agent', 'actions')}: {error}") from None
    shape: tuple[int, ...] = (*world.resolution, 3)
    if table.observe == "state":
        shape = jax.eval_shape(
            lambda world, key: state_features(world, world.reset(key)), world, jax.random.key(0)
        ).shape
    elif table.encoder == "nature" and min(world.resolution) < MIN_NATURE_SIDE:
        raise JaxworldValueError(
            f"{config.where('agent', 'encoder')}: the nature encoder needs frames of at least {MIN_NATURE_SIDE} pixels "
            f"a side, and these are {shape[0]}x{shape[1]}. Raise world.resolution."
        )
    patches = tuple(table.patches) if table.encoder == "patches" else ()
    hidden = tuple(table.hidden)
    return Agent({}, shape, actions, table.repeat, patches, hidden, table.recurrent, table.encoder, table.precision)


def settings_of(config: Config) -> Settings:
    floats = {name: value for name, value in config.ppo.model_dump().items() if isinstance(value, float)}
    floats["updates"] = -(-config.steps // (config.ppo.worlds * config.ppo.horizon))
    return {name: np.float32(value) for name, value in floats.items()}  # type: ignore[misc]

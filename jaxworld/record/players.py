"""Who plays a recording: random keys and mouse, the bot, the scripted player or an agent.

MERGED: Random places for an episode to start at."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import BUTTONS, Action, press
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.indexing import take
from jaxworld.record.config import Shoot
from jaxworld.rollouts.policies import each_player
from jaxworld.rollouts.scripted import columns_of, scripted_player
from jaxworld.stages.collision import Boxes
from jaxworld.stages.player.bot import Bot
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.vizdoom.env import MOUSE_STEP
from jaxworld.vizdoom.maps import Pose
from jaxworld.vizdoom.process import RESOLUTION

BUILT_IN = ("random", "bot", "scripted")

_LONGEST_SPELL = 35  # ticks
_SLOWEST, _FASTEST = np.radians([0.2, 8.0])  # the mouse's turn in a tick
_STEEPEST = np.radians(25.0)

# What is held at each step: a column for each button, then the mouse's yaw and pitch in radians a tick.
Inputs = Float[np.ndarray, "*steps buttons+2"]


def random_inputs(shoot: Shoot, random: np.random.Generator) -> Inputs:
    """Each control keeps a setting for a spell of its own, and all its settings are equally likely.

    So no key says anything about another or about the scene, as it would in a person's play.
    """
    inputs = np.zeros((shoot.steps, len(shoot.buttons) + 2))
    longest = max(round(_LONGEST_SPELL / shoot.repeat), 1)

    def spells() -> tuple[Int[np.ndarray, " steps"], Int[np.ndarray, " steps"]]:
        """The number of the spell that each step is in, and each spell's steps."""
        lengths = random.integers(1, longest + 1, shoot.steps)
        return np.searchsorted(np.cumsum(lengths), np.arange(shoot.steps), side="right"), lengths

    def coins() -> Bool[np.ndarray, " steps"]:
        return random.random(shoot.steps) < 0.5

    for control in dict.fromkeys(BUTTONS[button][0] for button in shoot.buttons):
        columns = [column for column, button in enumerate(shoot.buttons) if BUTTONS[button][0] == control]
        setting = random.integers(len(columns) + 1, size=shoot.steps)[spells()[0]]
        inputs[:, columns] = setting[:, None] == np.arange(len(columns))
    if shoot.mouse:
        rates = np.exp(random.uniform(np.log(_SLOWEST), np.log(_FASTEST), shoot.steps)) * np.where(coins(), 1, -1)
        inputs[:, -2] = (rates * coins())[spells()[0]]
        # From one pitch to another, since rates drawn at random would soon leave the view at its limit.
        spell, lengths = spells()
        last_moved = np.maximum.accumulate(coins() * np.arange(1, shoot.steps + 1))
        pitches = np.append(0, random.uniform(-_STEEPEST, _STEEPEST, shoot.steps))[last_moved]
        inputs[:, -1] = (np.diff(pitches, prepend=0) / (lengths * shoot.repeat))[spell]
        inputs[:, -2:] = np.round(inputs[:, -2:] / MOUSE_STEP) * MOUSE_STEP
    return inputs


def action_of(buttons: tuple[str, ...], inputs: Any) -> Action:
    action = press(buttons, inputs[..., :-2] > 0)
    return action.replace(yaw=inputs[..., -2], pitch=inputs[..., -1] + (0 if action.pitch is None else action.pitch))


def bot_inputs(world: World, state: State, buttons: tuple[str, ...], key: PRNGKeyArray) -> jax.Array:
    """A row for each player. What the bot would do with a key that it lacks is left undone."""
    action = Bot()(world, state, jnp.arange(world.players, dtype=jnp.int32), key).for_players(world.players)
    held = [getattr(action, BUTTONS[button][0]) == BUTTONS[button][1] for button in buttons]
    return jnp.stack([*held, *[jnp.zeros(world.players, bool)] * 2], axis=1).astype(float)


@dataclasses.dataclass(frozen=True)
class BotPolicy:
    buttons: tuple[str, ...]

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> Action:
        return action_of(self.buttons, bot_inputs(world, state, self.buttons, key))


@dataclasses.dataclass(frozen=True)
class ScriptedPolicy:
    buttons: tuple[str, ...]

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> Action:
        def held(player: Any) -> Any:
            frame = at_resolution(world, RESOLUTION).render(state, player)
            chance = jax.random.uniform(jax.random.fold_in(key, player))
            return scripted_player(jnp, self.buttons, chance, columns_of(jnp, frame.semantic, frame.depth))

        return press(self.buttons, each_player(world, held))


_DRAWS, _MOST_ROUNDS = 64, 2000


def check_random_starts(world: World) -> None:
    if not isinstance(world.terrain, SectorTerrain) or world.players != 1:
        raise JaxworldValueError(f"{world.name}: random starts need a sector map with one player.")


def random_start(world: World, state: State, random: np.random.Generator) -> Pose:
    """Uniform over the whole-numbered places where the player fits, reachable or not."""
    least, greatest = np.asarray(world.terrain.bounds(state.terrain))
    for _ in range(_MOST_ROUNDS):
        places = np.round(random.uniform(least, greatest, (_DRAWS, 2)))
        if len(fitting := places[np.asarray(fits_at(world, state, places))]):
            return Pose(float(fitting[0, 0]), float(fitting[0, 1]), random.uniform(-np.pi, np.pi))
    raise JaxworldValueError(f"{world.name}: found no place where the player fits, so it cannot start at random.")


@jax.jit
@standard_promotion()
def fits_at(world: World, state: State, places: Float[Array, "n 2"]) -> Bool[Array, " n"]:
    kind = state.entities.kind[0]
    body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind))
    others = Boxes.solid(world.kinds, state.entities).without(jnp.int32(0))

    def fits(xy: Float[Array, "2"]) -> Bool[Array, ""]:
        position = jnp.append(xy, 0.0)
        footing = world.terrain.nearby(state.terrain, position).footing(position, body)
        roomy = footing.ceiling - footing.floor >= body.height
        return footing.clear & roomy & ~jnp.any(others.beside(position, body.radius))

    return jax.vmap(fits)(places)

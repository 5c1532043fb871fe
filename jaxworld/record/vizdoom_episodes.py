"""Episodes of the real engine, as our states."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing, warn
from jaxworld.evaluate import agents
from jaxworld.record.config import Shoot
from jaxworld.record.players import Inputs, action_of, bot_inputs, random_inputs, random_start
from jaxworld.rollouts.scripted import columns_of, scripted_player
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import ACTION_FIELDS
from jaxworld.vizdoom import buffers
from jaxworld.vizdoom.conversion import Converter, with_leaves
from jaxworld.vizdoom.env import MOUSE_STEP, SCREENS, Needs, Reading, Twin, has_movers, open_twin
from jaxworld.vizdoom.maps import MOUSE
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.vizdoom.tasks import Settings, buttons_for
from jaxworld.worlds.spec import Source

_DEEP_SCREEN = (480, 640)  # the smallest whose depth buffer tells the sky from a wall across a room

Chooser = Callable[[list[Reading]], Inputs]


class RealGame:
    """One engine process that plays episodes. Each depends only on the seed and its number."""

    def __init__(self, source: Source, world: World, shoot: Shoot, twin: Twin, converter: Converter) -> None:
        self._source, self._world, self._shoot, self._twin, self._converter = source, world, shoot, twin, converter
        self._timeout = source.spec.episode.timeout or np.inf
        self._unknown: set[str] = set()

    def observed(self) -> tuple[list[str], list[str]]:
        """The fields that are no guess, and those of them that are observed for the player alone."""
        leaves = self._converter.leaves([self._twin.reset(0)], np.zeros(1))
        known, partly = self._converter.observed([*leaves, "entities/cell", "entities/floor"])
        return [f"state/{name}" for name in known], [f"state/{name}" for name in partly]

    def episode(self, number: int) -> Fields:
        world, shoot, twin = self._world, self._shoot, self._twin
        seed, random = shoot.chance(number)
        readings = [
            twin.reset(seed, random_start(world, self._converter.like, random) if shoot.random_starts else None)
        ]
        choose = self._chooser(seed, random)
        frames: list[Fields] = []
        inputs = np.zeros((shoot.steps + 1, len(shoot.buttons) + 2))
        for step in range(shoot.steps + 1):
            last = readings[-1]
            if shoot.frames:
                frames.append(frames[-1] if last.ended and frames else self._frame())
            if last.ended or step == shoot.steps or last.tick >= self._timeout:
                break
            inputs[step] = choose(readings)
            *held, left, up = inputs[step].tolist()
            readings.append(twin.step(held, left, up, int(min(shoot.repeat, self._timeout - last.tick)), last))
        if unknown := twin.roster.unknown - self._unknown:
            self._unknown |= unknown
            warn(f"{world.name} has no kind for ViZDoom's {listing(sorted(unknown))}, so the states leave that out.")

        action = action_of(shoot.buttons, inputs).for_players(len(inputs))  # one shape, so it compiles once
        actions = {name: np.asarray(getattr(action, name))[: len(readings), None] for name in ACTION_FIELDS}
        leaves = self._converter.leaves(readings, actions["turn"][:, 0])
        leaves |= self._converter.footings(leaves)
        leaves["truncated"] = (leaves["tick"] >= self._timeout) & ~leaves["terminated"]
        episode = {"reward": leaves["reward"], "is_terminal": leaves["terminated"]}
        episode |= {f"action/{name}": field for name, field in actions.items()}
        episode |= {f"state/{name}": field for name, field in leaves.items()}
        return episode | {name: np.stack([frame[name] for frame in frames]) for name in shoot.frames}

    def _frame(self) -> Fields:
        shown, size = self._twin.shown, self._world.resolution
        frame = {"rgb": buffers.resampled(buffers.rgb_of(shown), size)}
        if self._shoot.frames != ("rgb",):
            classes = np.asarray(self._world.kinds.semantic)
            seats = self._twin.roster.seats
            known = {number: (classes[seats[number].kind], seats[number].id) for number in seats}
            frame |= buffers.annotations_of(shown, size, known, self._twin.pitch)
        return {name: frame[name] for name in self._shoot.frames}

    def _chooser(self, seed: int, random: np.random.Generator) -> Chooser:
        shoot, twin, converter = self._shoot, self._twin, self._converter
        if shoot.plays("random"):
            script = random_inputs(shoot, random)
            return lambda readings: script[len(readings) - 1]

        def scripted(readings: list[Reading]) -> Inputs:
            semantic, levels = buffers.semantic_of(twin.shown), twin.shown.depth_buffer
            seen = (buffers.resampled(semantic, RESOLUTION), buffers.depth_of(buffers.resampled(levels, RESOLUTION)))
            held = scripted_player(np, shoot.buttons, np.float64(random.random()), columns_of(np, *seen))
            return np.append(held, [0, 0])

        key = jax.random.key(seed)
        state = converter.like.replace(key=key)

        def bot(readings: list[Reading]) -> Inputs:
            nonlocal state
            row = {name: field[0] for name, field in converter.leaves(readings[-1:], np.zeros(1)).items()}
            state, inputs = _bot_step(self._world, state, row, shoot.buttons)
            return np.asarray(inputs)

        if isinstance(shoot.player, str):
            return bot if shoot.plays("bot") else scripted
        carry, mouse = shoot.player.start(), tuple(name.lower() for name in MOUSE)
        settings = Settings(Path(self._source.name), shoot.buttons + mouse, 0)

        def agent(readings: list[Reading]) -> Inputs:
            nonlocal carry
            action, carry = self._act(buffers.rgb_of(twin.shown), carry, key, len(readings) - 1)
            values = buttons_for(settings, action)
            values[-2:] = np.round(np.radians(values[-2:] * [-1, 1]) / MOUSE_STEP) * MOUSE_STEP
            return values

        return agent

    @functools.cached_property
    def _act(self) -> agents.Actor:
        shape = buffers.rgb_of(self._twin.shown).shape
        return agents.actor(self._shoot.player, agents.is_traceable(self._shoot.player, lambda: jnp.zeros(shape, "u1")))


@contextlib.contextmanager
def open_real_game(source: Source, world: World, config: Path | None, shoot: Shoot) -> Iterator[RealGame]:
    annotated = bool(set(shoot.frames) - {"rgb"})
    least = np.max(
        [world.resolution if shoot.frames else RESOLUTION, _DEEP_SCREEN if annotated else RESOLUTION], axis=0
    )
    if (screen := next((size for size in SCREENS if (size >= least).all()), None)) is None:
        raise JaxworldValueError(
            "ViZDoom draws frames of at most {}x{}. Choose a lower resolution.".format(*SCREENS[-1])
        )
    # Where nothing can move but the player, asking for the objects would take most of the time.
    objects = source.spec.episode.combat or has_movers(world) or bool(shoot.frames)
    like = world.reset(jax.random.key(0))
    needs = Needs(screen, objects, annotated or shoot.plays("scripted"))
    with open_twin(source, world, jax.device_get(like.entities), config, shoot.buttons, needs) as twin:
        yield RealGame(source, world, shoot, twin, Converter(world, like, objects))


@functools.partial(jax.jit, static_argnums=3)
def _bot_step(world: World, before: State, row: dict[str, Any], buttons: tuple[str, ...]) -> tuple[State, Array]:
    state = with_leaves(world, before, row)
    return state, bot_inputs(world, state, buttons, state.key)[0]

"""Trains the judges on new views of recorded states, spoilt as generated frames are."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8
from pydantic import Field

from jaxworld.backend.resources import require_memory
from jaxworld.core.action import Action
from jaxworld.core.frame import Semantic
from jaxworld.core.state import State
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.judges import (
    SIDE,
    BodyJudge,
    BodyNetwork,
    MotionJudge,
    MotionNetwork,
    Pictures,
    as_pictures,
    true_motion,
)
from jaxworld.rollouts.rollout import rollout
from jaxworld.storage.recordings.states import states_of
from jaxworld.train.supervised.data import Data, drawn_from
from jaxworld.train.supervised.model import Figures
from jaxworld.train.supervised.video.dataset import run_starts
from jaxworld.worlds.spec import Table

_STEPS, _LANES = 8, 256  # of the short runs that are drawn at once
_KEYS = ("forward", "strafe", "turn", "yaw", "attack")
_TERRAIN, _BODIES = (Semantic.WALL, Semantic.FLOOR, Semantic.CEILING), (Semantic.MONSTER, Semantic.CORPSE)
_SPOILT, _REPAINTED_TERRAIN, _REPAINTED_BODIES = 0.65, 0.5, 0.2  # shares of the examples, and then of the spoilt ones
_WIDEST_BLUR, _LOUDEST_NOISE, _CAST = 1.1, 0.07, 0.12  # in pixels, and as shares of white
_MIRRORED = np.array([1, -1, -1], np.float32)  # what a mirror does to each control


class JudgeSettings(Table):
    reads: Literal["bodies", "motion"]
    width: Annotated[int, Field(ge=4, le=4096)]
    views: Annotated[int, Field(ge=1, le=10**8)]  # frames drawn, and held in memory at 4 kB each


class Runs(NamedTuple):
    rgb: UInt8[Any, "runs frames side side 3"]
    semantic: UInt8[Any, "runs frames side side"]
    flash: Bool[Any, "runs frames"]
    amounts: Float[Any, "runs frames controls"]  # of the move to the next frame
    signs: Float[Any, "runs frames controls"]  # NaN where that is unclear


class JudgeModel:
    Settings = JudgeSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {"width": 64, "views": 100_000},
        "full": {"width": 256, "views": 2_000_000},
    }

    def __init__(self, settings: JudgeSettings, data: Data) -> None:
        self._settings, self._world, self._repeat = settings, data.world(), data.recordings[0].about.get("repeat", 1)
        self._frames = 1 if settings.reads == "bodies" else 2
        self._network = (BodyNetwork if settings.reads == "bodies" else MotionNetwork)(settings.width)
        self._runs: dict[Data, Runs] = {}
        if self._world.players != 1:
            raise JaxworldValueError(f"{data.where}: a judge learns from a world with one player")
        require_memory(2 * settings.views * 4 * SIDE**2, f"{data.where}: {settings.views:,} views", "Use fewer views.")

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Runs]:
        if data not in self._runs:
            self._runs[data] = _draw_runs(self._world, data, self._repeat, self._settings.views)
        runs = self._runs[data]
        places = tuple(np.indices((len(runs.rgb), _STEPS + 1 - self._frames)).reshape(2, -1, 1))
        for run, first in drawn_from(places, batch, seed, start):
            yield Runs(*(field[run, first + np.arange(self._frames)] for field in runs))

    def init(self, key: PRNGKeyArray) -> Any:
        return self._network.init(key, *jnp.zeros((self._frames, 1, 3, SIDE, SIDE)))["params"]

    def loss(self, weights: Any, batch: Runs, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        pictures = _spoilt(as_pictures(batch.rgb), batch.semantic, key)
        return (self._body_loss if self._settings.reads == "bodies" else self._motion_loss)(weights, pictures, batch)

    def _body_loss(self, weights: Any, pictures: Pictures, batch: Runs) -> tuple[Float[Array, ""], Figures]:
        logits, flash = self._network.apply({"params": weights}, pictures[:, 0])
        living, dead = (batch.semantic[:, 0] == kind for kind in _BODIES)
        margins = logits[:, 1] - logits[:, 0], logits[:, 2] - logits[:, 0]
        pixels = jnp.mean(jnp.logaddexp(0, jnp.logaddexp(*margins)) - living * margins[0] - dead * margins[1])
        flashes = jnp.mean(optax.sigmoid_binary_cross_entropy(flash, batch.flash[:, 0]))
        figures = {"pixel_loss": pixels, "flash_accuracy": jnp.mean((jnp.asarray(flash) > 0) == batch.flash[:, 0])}
        return 10 * pixels + flashes, figures

    def _motion_loss(self, weights: Any, pictures: Pictures, batch: Runs) -> tuple[Float[Array, ""], Figures]:
        mirrored = np.arange(len(pictures)) % 2 == 1
        pictures = jnp.where(mirrored[:, None, None, None, None], pictures[..., ::-1], pictures)
        flip = np.where(mirrored[:, None], _MIRRORED[None], np.float32(1))
        amounts, signs = batch.amounts[:, 0] * flip, batch.signs[:, 0] * flip
        read = jnp.asarray(self._network.apply({"params": weights}, pictures[:, 0], pictures[:, 1]))
        clear, labels = ~jnp.isnan(signs), jnp.nan_to_num(signs).astype(jnp.int32) + 1
        wrong = optax.softmax_cross_entropy_with_integer_labels(read[..., :3], labels)
        right = jnp.mean(jnp.argmax(read[..., :3], axis=-1) == labels, where=clear)
        return jnp.mean(clear * wrong + optax.huber_loss(read[..., 3], amounts, delta=0.5)), {"accuracy": right}

    def product(self, weights: Any) -> BodyJudge | MotionJudge:
        if self._settings.reads == "bodies":
            return BodyJudge(weights, self._settings.width, self._world.name)
        return MotionJudge(weights, self._settings.width, self._world.name, self._repeat)


def _draw_runs(world: World, data: Data, repeat: int, views: int) -> Runs:
    """Short runs from recorded states, each facing a new way and playing the keys of another part of the recording."""
    data.require(["state", "action"], repeat)
    if any(data.world(index).fingerprint != world.fingerprint for index in range(len(data.recordings))):
        raise JaxworldValueError(f"{data.where}: a judge learns one world, and not all of these are of {world.name}")
    wanted = ["state", *(f"action/{name}" for name in _KEYS)]
    episodes = [one.episode(index, wanted) for one in data.recordings for index in range(len(one))]
    rows = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
    if not len(starts := run_starts([len(episode["state/tick"]) for episode in episodes], _STEPS + 2)):
        raise JaxworldValueError(f"{data.where}: a judge needs episodes of more than {_STEPS} steps")
    world = at_resolution(world, (2 * SIDE, 2 * SIDE))
    like, random, parts = jax.eval_shape(world.reset, jax.random.key(0)), np.random.default_rng(0), []
    for _ in range(-(-views // (_STEPS * _LANES))):
        picks, played = random.choice(starts, (2, _LANES))
        fields = {name: field[picks] for name, field in rows.items() if name.startswith("state/")}
        fields["state/entities/yaw"][:, 0] = random.uniform(-np.pi, np.pi, _LANES)
        script = Action(**{name: rows[f"action/{name}"][played + np.arange(_STEPS)[:, None], 0] for name in _KEYS})
        _, seen = rollout(
            world, states_of(fields, like), script, jax.random.key(0), steps=_STEPS, repeat=repeat, record=_seen
        )
        rgb, semantic, flash, position, yaw = (np.swapaxes(np.asarray(field), 0, 1) for field in seen)
        parts.append(_as_runs(rgb, semantic, flash, position, yaw, random))
    return Runs(*map(np.concatenate, zip(*parts, strict=True)))


def _seen(world: World, state: State) -> tuple[Array, ...]:
    frame, entities = world.render(state), state.entities
    flash = entities.attributes["flash_row"][0] >= 0 if "flash_row" in entities.attributes else jnp.array(False)
    return frame.rgb, frame.semantic, flash, entities.position[0], entities.yaw[0]


def _as_runs(rgb: Any, semantic: Any, flash: Any, position: Any, yaw: Any, random: np.random.Generator) -> Runs:
    """A small frame is one of each four pixels, as the renderer draws it, or their mean, as a large one is shrunk."""
    lanes, (down, across) = np.arange(len(rgb)), random.integers(2, size=(2, len(rgb)))
    rgb, semantic = (field.reshape(*field.shape[:2], SIDE, 2, SIDE, 2, *field.shape[4:]) for field in (rgb, semantic))
    small = rgb[lanes, :, :, down, :, across]
    small[::2] = (sum(rgb[::2, :, :, y, :, x].astype(np.uint16) for y, x in np.ndindex(2, 2)) + 2) // 4
    motion = (np.pad(one, ((0, 0), (0, 1), (0, 0))).astype(np.float32) for one in true_motion(position, yaw))
    return Runs(small, semantic[lanes, :, :, down, :, across], flash, *motion)


def _spoilt(pictures: Pictures, semantic: UInt8[Array, "batch frames side side"], key: PRNGKeyArray) -> Pictures:
    """Repaints classes, tints, blurs and adds noise. An example's frames differ only in their noise."""
    dice_key, noise_key = jax.random.split(key)
    dice = iter(jax.random.uniform(dice_key, (32, len(pictures), 1, 3, 1, 1)))

    def share() -> Float[Array, "batch 1 1 1 1"]:
        return next(dice)[:, :, :1]

    spoilt = share() < _SPOILT
    grey = (pictures[:, :, :1] + pictures[:, :, 1:2] + pictures[:, :, 2:]) / 3
    for classes, chance in ((_TERRAIN, _REPAINTED_TERRAIN), (_BODIES, _REPAINTED_BODIES)):
        chosen = spoilt & (share() < chance)
        for kind in classes:
            paint = (0.7 * share() + 0.3 * next(dice)) * (0.3 + 1.5 * grey)
            pictures += chosen * jnp.sqrt(share()) * (semantic == kind)[:, :, None] * (paint - pictures)
    pictures += spoilt * share() ** 2 * 0.7 * (grey - pictures)
    pictures *= 1 + spoilt * (0.7 * (share() - 0.6) + 2 * _CAST * (next(dice) - 0.5))
    pictures += spoilt * _CAST * (next(dice) - 0.5)
    apart = np.square(np.arange(SIDE)[:, None] - np.arange(SIDE)[None]).astype(np.float32)
    blur = jax.nn.softmax(-apart[None] / (2 * jnp.square(spoilt * share() * _WIDEST_BLUR) + 1e-3).reshape(-1, 1, 1))
    pictures = jnp.einsum("bfkyx,bry,bcx->bfkrc", pictures, blur, blur)
    noise = jax.random.normal(noise_key, (1, *pictures.shape[1:]))
    return jnp.clip(pictures + spoilt * share() ** 2 * _LOUDEST_NOISE * noise, 0, 1)

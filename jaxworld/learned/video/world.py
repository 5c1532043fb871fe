"""A video model as a `World`, so that everything that plays a world can play it.

The world has one stage, whose memory is the latest frame, and a renderer that shows that frame. It has no terrain, and
its one entity only stands for the player.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from jaxworld.core.action import Action
from jaxworld.core.frame import Frame, Semantic, resample_indices
from jaxworld.core.kinds import Activity, Clips, Kinds, Pool
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.entities.sampling import RandomSampler
from jaxworld.learned.video.action_conditioning import NUM_CONTROLS, encode_actions
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.ops.trees import hash_leaves

if TYPE_CHECKING:
    from jaxworld.learned.video.warping_model import WarpingVideoModel

STAGE = "video"

_MIN_P = 0.002  # min-p sampling of rewards and endings, as in the events stage


class VideoMemory(NamedTuple):
    """The whole state of a video world."""

    frame: UInt8[Array, "height width 3"]
    controls: Float[Array, "history keys+mouse"]  # of the steps so far, the latest first
    pending: Float[Array, " keys+mouse"]  # the sum of the controls in the ticks since that frame


class VideoStep(struct.PyTreeNode):
    """A stage that generates a frame, a reward and an ending in the last of every `model.repeat` ticks.

    Attributes:
        model: The video model, which has a `task`.
        temperature: For sampling rewards and endings. 0 always takes the likeliest.
        timeout: The ticks after which it truncates an episode, or 0 for no limit.
    """

    model: WarpingVideoModel
    temperature: Float[Array, ""]
    timeout: Float[Array, ""]

    tunable = ("temperature", "timeout")
    writes = ("memory", "reward", "terminated", "truncated")

    def init(self, world: World, state: State) -> VideoMemory:
        """Starts from one of the task's recorded frames."""
        task = self.model.require_task()
        start = jax.random.randint(state.key, (), 0, len(task.start_frames))
        return VideoMemory(task.start_frames[start], task.start_controls[start], jnp.zeros(NUM_CONTROLS, jnp.float32))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        memory = state.memory[STAGE]
        memory = memory._replace(pending=memory.pending + encode_actions(action, 1)[0])
        state = state.replace(memory=state.memory | {STAGE: memory})
        is_due = (state.tick + 1) % self.model.repeat == 0

        def generate(state: State) -> State:
            return tree_where(is_due, self._generate(state, key), state)

        return if_any_in_batch(is_due, generate, state, is_costly=True)

    def _generate(self, state: State, key: PRNGKeyArray) -> State:
        model = self.model
        memory = state.memory[STAGE]
        frame_key, outcome_key = jax.random.split(key)
        carry = model.begin(frames=memory.frame[None])._replace(controls=memory.controls)
        frames, next_carry = model.generate(carry, memory.pending[None] / model.repeat, None, frame_key)
        sampler = RandomSampler(HashRng.from_key(outcome_key), self.temperature, jnp.float32(_MIN_P))
        reward, terminated = model.require_task().predict(carry.frame, next_carry.controls, sampler)
        return state.replace(
            memory=state.memory | {STAGE: VideoMemory(frames[0], next_carry.controls, jnp.zeros_like(memory.pending))},
            reward=state.reward + reward,
            terminated=terminated,
            truncated=~terminated & (self.timeout > 0) & (state.tick + 1 >= self.timeout),
        )


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise JaxworldValueError("the world of a video model has only RGB frames: no terrain, no entities and no depth")


class NoTerrain(struct.PyTreeNode):
    """Stands in for the terrain, and refuses every query."""

    start = bounds = span_at = hazard = with_noise = is_alert = surface = footing_at = nearby = trace = _refuse


class VideoScreen(struct.PyTreeNode):
    """A renderer that shows the latest generated frame. Its other channels are None."""

    resolution: tuple[int, int] = struct.field(pytree_node=False)

    is_filtered = True  # a pixel is the mean of an area, so an agent that learns here must average real frames too
    top_down = _refuse

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame:
        """Returns the frame, enlarged or reduced to `resolution`."""
        rgb = state.memory[STAGE].frame
        if rgb.shape[:2] != self.resolution:
            rgb = rgb[resample_indices(self.resolution, rgb.shape[:2])]
        missing: Any = None
        return Frame(rgb / 255 if smooth else rgb, missing, missing, missing)

    def derived(self, changed: Collection[str]) -> VideoScreen:
        """Returns the renderer, which has no parameters."""
        return self


class VideoSpawner(struct.PyTreeNode):
    """Makes a state that holds nothing but a player at the origin."""

    events = attribute_slots = warm_up = ()
    head_start = 0
    warm_up_stages = None

    def __call__(self, world: World, index: Int[Array, ""], key: PRNGKeyArray) -> State:
        integers = dict.fromkeys(("kind", "activity", "since", "cell"), jnp.zeros(1, jnp.int32))
        floats = dict.fromkeys(("yaw", "pitch", "health", "floor"), jnp.zeros(1))
        vectors = dict.fromkeys(("position", "velocity"), jnp.zeros((1, 3)))
        player = Entities(
            id=jnp.ones(1, jnp.int32), active=jnp.ones(1, bool), attributes={}, **integers, **floats, **vectors
        )
        return State(
            entities=player,
            terrain=None,
            variables={},
            memory={},
            events={},
            level=jnp.int32(0),
            tick=jnp.int32(0),
            key=key,
            next_id=jnp.int32(2),
            overflow=jnp.int32(0),
            reward=jnp.zeros(1),
            terminated=jnp.array(False),
            truncated=jnp.array(False),
            fingerprint=world.origin,
        )


def make_video_world(model: WarpingVideoModel, name: str) -> World:
    """Returns the world in which `model` generates every step."""
    task = model.require_task()
    return World(
        terrain=cast(Any, NoTerrain()),
        kinds=_player_alone(),
        renderer=cast(Any, VideoScreen(model.resolution)),
        spawner=VideoSpawner(),
        numbers={},
        stage_table={STAGE: VideoStep(model, jnp.ones(()), jnp.full((), task.timeout, float))},
        stage_order=(STAGE,),
        name=name,
        players=1,
        levels=(0,),
        buttons=task.buttons,
        origin=hash_leaves(model)[:16],
    )


def _player_alone() -> Kinds:
    zero = jnp.zeros(1)
    false = jnp.zeros(1, bool)
    one_row = jnp.ones(len(Activity), jnp.int32)
    return Kinds(
        names=("player",),
        pools=(int(Pool.PLAYERS),),
        pool_ends=(1,) * len(Pool),
        radius=zero,
        height=zero,
        health=zero,
        solid=false,
        hangs=false,
        semantic=jnp.full(1, Semantic.PLAYER, jnp.int32),
        attributes={},
        clips=Clips(0 * one_row, one_row, one_row),
    )

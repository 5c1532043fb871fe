"""Fits the state encoder of a state-conditioned video model, and encodes recorded states with it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names
from jaxworld.learned.video.forecasting import state_delta
from jaxworld.learned.video.state_conditioning import EncodedState, StateEncoder
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.train.supervised.data import Dataset, concatenate_rows
from jaxworld.worlds.recorded import map_recorded_states

MAX_SLOTS = 64  # players and actors
MAX_LABEL_VALUES = 256

_SURVEY_EPISODES = 64  # of each recording, from which the statistics are computed
_MIN_STD = 1e-3


def fit_state_encoder(data: Dataset, continuous: Sequence[str], discrete: Sequence[str]) -> StateEncoder:
    """Returns an encoder for the recordings' world, with the statistics of their states.

    Args:
        data: Recordings with the state, all of worlds that have the same kinds.
        continuous: The attributes to encode as continuous values.
        discrete: The attributes to encode as labels.
    """
    encoder = _unfitted_encoder(data, continuous, discrete)
    episodes = [
        encode_states(encoder, data, index, recording.episode(episode, ["state"]))
        for index, recording in enumerate(data.recordings)
        for episode in range(min(len(recording), _SURVEY_EPISODES))
    ]
    numbers, labels = concatenate_rows(episodes)
    is_active = labels[..., 0] > 0

    # The change from one frame to the next is measured only within an episode.
    continues_episode = np.concatenate([np.arange(len(episode.numbers)) > 0 for episode in episodes])
    has_delta = continues_episode[1:, None] & is_active[1:]
    deltas = np.asarray(state_delta(numbers[1:], numbers[:-1]))[has_delta]
    rms_delta = np.sqrt(np.mean(deltas**2, axis=0))

    attribute_sizes = labels.max(axis=(0, 1))[2:] + 1  # after the kind and the activity
    too_large = [name for name, size in zip(discrete, attribute_sizes, strict=True) if size > MAX_LABEL_VALUES]
    if too_large:
        raise JaxworldValueError(
            f"{data.where}: {join_names(too_large)} has values past {MAX_LABEL_VALUES - 2}, so it is not discrete"
        )
    std = numbers[is_active].std(axis=0)
    return encoder.replace(
        middle=jnp.asarray(numbers[is_active].mean(axis=0)),
        spread=jnp.asarray(np.where(std > _MIN_STD, std, 1)),
        change=jnp.asarray(np.maximum(rms_delta, _MIN_STD)),
        sizes=(len(encoder.kinds) + 1, len(Activity), *attribute_sizes.tolist()),
    )


def encode_states(encoder: StateEncoder, data: Dataset, index: int, episode: Fields) -> EncodedState:
    """Encodes every state of an episode from the recording numbered `index`."""
    try:
        world = data.world(index)
        template_state = data.template_state(index)
        encoder.check(world, template_state)
    except JaxworldError as error:
        raise error.with_prefix(f"{data.where}: {data.paths[index]}") from None
    states = {name: field for name, field in episode.items() if name.startswith("state/")}
    return map_recorded_states(
        lambda _, template, rows: _encode_rows(encoder, template, rows), world, template_state, states
    )


def _unfitted_encoder(data: Dataset, continuous: Sequence[str], discrete: Sequence[str]) -> StateEncoder:
    data.require(["state/entities/position"])
    world = data.world()
    slots = world.kinds.pool_ends[Pool.ACTORS]
    if slots > MAX_SLOTS:
        raise JaxworldValueError(
            f"{data.where}: {world.name} has {slots} players and actors, and a video model can be told of {MAX_SLOTS}"
        )
    attributes = data.template_state().entities.attributes
    missing = [name for name in (*continuous, *discrete) if name not in attributes]
    if missing:
        raise JaxworldValueError(
            f"{data.where}: {world.name} has no attribute {join_names(missing)}, only {join_names(attributes)}"
        )
    placeholder = jnp.zeros(1)
    return StateEncoder(
        middle=placeholder,
        spread=placeholder,
        change=placeholder,
        bodies=jnp.pad(jnp.stack([world.kinds.radius, world.kinds.height], axis=1), ((1, 0), (0, 0))),
        eye_height=world.params["renderer/eye_height"],
        kinds=world.kinds.names,
        slots=slots,
        continuous=tuple(continuous),
        discrete=tuple(discrete),
        sizes=(),
    )


@jax.jit
def _encode_rows(encoder: StateEncoder, template_state: State, rows: Fields) -> EncodedState:
    return jax.vmap(encoder.encode)(states_of(rows, template_state))

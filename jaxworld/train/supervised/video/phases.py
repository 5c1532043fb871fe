"""What the training of every video model shares: its clips, and the phases of GameFactory."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt8
from pydantic import Field, model_validator

from jaxworld.errors import JaxworldValueError
from jaxworld.learned.video.action_conditioning import CONTROL_PREFIX, encode_actions
from jaxworld.learned.video.base import (
    BaseVideoModel,
    ConditioningConfig,
    Injection,
    StateMode,
    caption_words,
    encode_caption,
)
from jaxworld.learned.video.forecasting import Forecaster
from jaxworld.learned.video.lora import Weights, init_adapters
from jaxworld.learned.video.state_conditioning import EncodedState
from jaxworld.learned.video.whitening import Whitening
from jaxworld.ops.trees import hash_leaves
from jaxworld.storage.media import resize_box
from jaxworld.storage.pretrained import open_model
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.config import DiffusionSettings
from jaxworld.train.supervised.video.dataset import ClipSampler, common_repeat
from jaxworld.train.supervised.video.outcomes import Outcomes
from jaxworld.train.supervised.video.state_encoding import encode_states, fit_state_encoder

# Conditioning dropout. An example always keeps its first frames or its caption.
_PROMPT_DROPOUT = 0.08
_CAPTION_DROPOUT = 0.5
# The forecaster shares no weights with the rest, so this only keeps it from triggering gradient clipping.
_FORECAST_LOSS_WEIGHT = 0.01


class ConditioningSettings(DiffusionSettings):
    """The keys of the `[model]` table that all video models share.

    Attributes:
        keys: How the buttons enter the network.
        mouse: How the mouse movements enter the network.
        state: Whether and how the model is conditioned on the state.
        continuous: The attributes that the encoded state has as continuous values.
        discrete: The attributes that the encoded state has as labels.
        base: A trained video model to fine-tune.
        phase: What is trained: everything, a LoRA, or the action module.
        rank: The rank of the LoRA.
    """

    keys: Injection = "attention"
    mouse: Injection = "concatenation"
    state: StateMode = "none"
    continuous: list[str] = Field(default=[], max_length=64)
    discrete: list[str] = Field(default=[], max_length=64)
    base: str | None = None
    phase: Literal["all", "lora", "actions"] = "all"
    rank: Annotated[int, Field(ge=1, le=1024)] = 8

    checkpoint_keys: ClassVar = ("base",)
    synonyms: ClassVar[dict[str, str]] = DiffusionSettings.synonyms | {
        "init_from": "base",
        "pretrained": "base",
        "lora_rank": "rank",
    }

    @model_validator(mode="after")
    def _check_phase(self) -> Self:
        if self.phase != "all" and self.base is None:
            raise ValueError(f"the phase {self.phase!r} goes on from a trained model, so it needs a `base`")
        if self.phase == "actions" and not self.uses_actions:
            raise ValueError('the phase "actions" has nothing to train while `keys` and `mouse` are "none"')
        return self

    @property
    def uses_actions(self) -> bool:
        """Whether the model is conditioned on the buttons or the mouse."""
        return self.keys != "none" or self.mouse != "none"


class VideoClips(NamedTuple):
    """The frames of an episode or of a batch of clips, with what each frame is conditioned on."""

    rgb: UInt8[Any, "*n height width 3"]
    controls: Float[Any, "*n history keys+mouse"]  # of the action that led to the frame, and then of earlier ones
    style: Shaped[Any, "*n words"]  # the caption, as a bag of words
    states: EncodedState | None  # None unless the model is conditioned on the state
    outcomes: Outcomes | None = None  # None unless the model predicts them
    whitening: Whitening | None = None  # the model's. As a constant of the loss, it would make every run compile.


class VideoTrainer:
    """The base class of the `Model` for each video model. A subclass implements the last five methods."""

    model_class: ClassVar[type[BaseVideoModel]]

    def __init__(self, settings: Any, data: Dataset) -> None:
        self.settings = settings
        self._samplers: dict[Dataset, ClipSampler] = {}
        base = self._open_base(data)
        self._model: Any = self.model_class(**self._shared_fields(data, base), **self._own_fields(base))
        self._fit_statistics(data, base)
        self._example_batch = next(self.batches(data, 1, 0, 0))

        self.fingerprint = hash_leaves((self._model.weights, self._model.adapters, self._model.forecaster))

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[VideoClips]:
        """Yields batches of clips."""
        return self._sampler(data).batches(batch_size, seed, start)

    def init(self, key: PRNGKeyArray) -> dict[str, Weights]:
        """Returns only the weights that this phase trains, by the name of their field in the model."""
        model = self._model
        phase = self.settings.phase
        weights = self._init_network(key) | model.weights
        if phase == "lora":
            return {"adapters": model.adapters or init_adapters(weights, self.settings.rank, key), "weights": {}}
        if phase == "actions":
            return {"weights": {name: layer for name, layer in weights.items() if name.startswith(CONTROL_PREFIX)}}
        if model.conditioning.state != "predicted":
            return {"weights": weights}
        state, controls = take_rows((self._example_batch.states, self._example_batch.controls[:, :, 0]), (0, 0))
        forecaster = Forecaster(model.design.width)
        return {
            "weights": weights,
            "forecaster": model.forecaster or forecaster.init(key, model.sketcher, state, controls)["params"],
        }

    def loss(
        self, weights: dict[str, Weights], batch: VideoClips, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the loss on the frames, plus the forecaster's if it is being trained."""
        model = self.export(weights)
        loss, metrics = self._frame_loss(model, batch, key)
        if "forecaster" in weights:
            metrics["state_loss"] = _forecast_loss(model, batch)
            loss += _FORECAST_LOSS_WEIGHT * metrics["state_loss"]
        return loss, metrics

    def export(self, weights: dict[str, Weights]) -> Any:
        """Returns the video model, with the trained weights over those that this phase keeps frozen."""
        fields = weights | {"weights": self._model.weights | weights["weights"]}
        return self._model.replace(**fields)

    def _sampler(self, data: Dataset) -> ClipSampler:
        if data not in self._samplers:
            self._samplers[data] = self._make_sampler(data)
        return self._samplers[data]

    def _open_base(self, data: Dataset) -> Any | None:
        """Loads the model to fine-tune, and checks that it agrees with the settings and the recordings."""
        settings = self.settings
        if settings.base is None:
            return None
        base: Any = open_model(settings.base)
        if not isinstance(base, self.model_class):
            raise JaxworldValueError(
                f"{settings.base} is a {type(base).__name__}, and `base` must be a video model of the same design"
            )
        base_settings = {
            "resolution": base.resolution,
            "patch": base.tokenizer.tiling.patch,
            "width": base.design.width,
            "depth": base.design.depth,
            "state": base.conditioning.state,
        } | self._own_settings(base)
        # A base without an action module can be given any.
        if (base.conditioning.keys, base.conditioning.mouse) != ("none", "none"):
            base_settings |= {"keys": base.conditioning.keys, "mouse": base.conditioning.mouse}
        for name, value in base_settings.items():
            requested = getattr(settings, name)
            if value != requested:
                raise JaxworldValueError(f"{settings.base} has {name} = {value!r}, and [model] asks for {requested!r}")
        data.require(["rgb"], base.repeat)
        return base

    def _shared_fields(self, data: Dataset, base: Any) -> dict[str, Any]:
        """Returns the model's fields, with the base's weights and vocabulary, or else with no weights."""
        settings = self.settings
        state_encoder = base.sketcher if base else None
        if state_encoder is None and settings.state != "none":
            state_encoder = fit_state_encoder(data, settings.continuous, settings.discrete)
        words = {word for recording in data.recordings for word in caption_words(recording_caption(recording.about))}
        vocabulary = base.conditioning.words if base else tuple(sorted(words))
        return {
            "weights": base.weights if base else {},
            "adapters": base.adapters if base else {},
            "forecaster": base.forecaster if base else {},
            "sketcher": state_encoder,
            "temperature": jnp.float32(settings.temperature),
            "design": settings.design,
            "conditioning": ConditioningConfig(settings.keys, settings.mouse, settings.state, vocabulary),
            "repeat": common_repeat(data),
            "steps": settings.sampling_steps,
        }

    def _make_sampler(self, data: Dataset) -> ClipSampler:
        settings = self.settings
        state_encoder = self._model.sketcher
        vocabulary = self._model.conditioning.words
        has_outcomes = getattr(settings, "outcomes", False)

        def preprocess(index: int, episode: Fields) -> VideoClips:
            num_frames = len(episode["rgb"])
            style = encode_caption(vocabulary, recording_caption(data.recordings[index].about))
            return VideoClips(
                rgb=resize_box(episode["rgb"], settings.resolution),
                controls=_with_history(encode_actions(actions_of(episode), num_frames, np), settings.action_history),
                style=np.tile(style.astype(np.uint8), (num_frames, 1)),
                states=encode_states(state_encoder, data, index, episode) if state_encoder else None,
                outcomes=Outcomes.of(episode) if has_outcomes else None,
            )

        fields = ["rgb"]
        if settings.uses_actions:
            fields.append("action")
        if state_encoder is not None:
            fields.append("state")
        if has_outcomes:
            fields += ["reward", "is_terminal"]
        data.require(fields, self._model.repeat)
        return ClipSampler(data, fields, settings.clip_length, settings.frames, preprocess)

    def _own_settings(self, base: Any) -> dict[str, Any]:
        """Returns the further settings in which a run must agree with its base."""
        raise NotImplementedError

    def _own_fields(self, base: Any) -> dict[str, Any]:
        """Returns the model's further fields."""
        raise NotImplementedError

    def _fit_statistics(self, data: Dataset, base: Any) -> None:
        """Fits the fields of the model that need no gradient descent."""
        raise NotImplementedError

    def _init_network(self, key: PRNGKeyArray) -> Weights:
        """Returns new weights for the whole network."""
        raise NotImplementedError

    def _frame_loss(self, model: Any, batch: VideoClips, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the loss on a batch's frames, and any metrics."""
        raise NotImplementedError


def drop_conditioning(prompt_key: PRNGKeyArray, caption_key: PRNGKeyArray, batch_size: int) -> tuple[Array, Array]:
    """Returns which examples keep their first frames, and which keep their caption."""
    has_prompt = jax.random.uniform(prompt_key, (batch_size,)) > _PROMPT_DROPOUT
    has_caption = ~has_prompt | (jax.random.uniform(caption_key, (batch_size,)) > _CAPTION_DROPOUT)
    return has_prompt, has_caption


def recording_caption(about: Mapping[str, Any]) -> str:
    """Returns a recording's caption: its own `style`, or else its world and biomes, such as "blocks desert"."""
    source = Path(str(about.get("source", "")))
    biomes = about.get("options", {}).get("biomes") or []
    is_file = source.is_absolute() or (source.suffix and ":" not in source.name)
    world_name = source.stem if is_file else str(source)
    return str(about.get("style", " ".join([world_name, *biomes])))


def _with_history(
    controls: Float[Any, "frames keys+mouse"], length: int
) -> Float[np.ndarray, "frames length keys+mouse"]:
    """Gives each frame the actions before it, the latest first. A recording's row has the action after its frame."""
    padded = np.pad(controls, ((length, 0), (0, 0)))
    return padded[np.arange(len(controls))[:, None] + np.arange(length)[::-1]]


def _forecast_loss(model: BaseVideoModel, batch: VideoClips) -> Float[Array, ""]:
    """Returns the forecaster's mean loss over each pair of consecutive frames, with teacher forcing."""

    def frame_loss(state: EncodedState, controls: Array, next_state: EncodedState) -> Float[Array, ""]:
        assert model.sketcher is not None
        return Forecaster(model.design.width).loss(model.forecaster, model.sketcher, state, controls, next_state)

    states = jax.tree.map(lambda field: field[:, :-1], batch.states)
    next_states = jax.tree.map(lambda field: field[:, 1:], batch.states)
    return jax.vmap(jax.vmap(frame_loss))(states, batch.controls[:, 1:, 0], next_states).mean()

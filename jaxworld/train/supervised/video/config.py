"""The settings that the diffusion models share."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator

from jaxworld.learned.video.attention import HEAD_WIDTH
from jaxworld.learned.video.diffusion import MAX_SAMPLING_STEPS
from jaxworld.learned.video.transformer import TransformerConfig
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.world_config import Side

MAX_TOKENS = 4096  # in one latent


class DiffusionSettings(ModelSettings):
    """The keys of the `[model]` table that the diffusion models share.

    Attributes:
        resolution: The height and the width of a frame.
        patch: The pixels along each side of a token's patch.
        width: The width of the network.
        depth: The number of its blocks.
        frames: The most frames that are held in memory at once.
        pure: The fraction of training noise levels that are pure noise.
        sampling_steps: The trained model's initial number of sampling steps. Training does not use it.
        temperature: The trained model's initial sampling temperature. Training does not use it.
    """

    resolution: tuple[Side, Side]
    patch: Annotated[int, Field(ge=1, le=32)] = 8
    width: Annotated[int, Field(ge=HEAD_WIDTH, le=4096)]
    depth: Annotated[int, Field(ge=1, le=64)]
    frames: Annotated[int, Field(ge=1)]
    pure: Annotated[float, Field(ge=0, lt=1)] = 0.5
    sampling_steps: Annotated[int, Field(ge=1, le=MAX_SAMPLING_STEPS)] = 4
    temperature: Annotated[float, Field(ge=0)] = 1.0

    synonyms: ClassVar[dict[str, str]] = ModelSettings.synonyms | {
        "image_size": "resolution",
        "patch_size": "patch",
        "buffer_size": "frames",
        "num_inference_steps": "sampling_steps",
    }

    @model_validator(mode="after")
    def _check_sizes(self) -> "DiffusionSettings":
        height, width = self.resolution
        if self.width % HEAD_WIDTH:
            raise ValueError(f"`width` must be a multiple of {HEAD_WIDTH}, not {self.width}")
        if height % self.patch or width % self.patch:
            raise ValueError(f"`patch`, which is {self.patch}, must divide both sides of {height}x{width}")
        if height * width > MAX_TOKENS * self.patch**2:
            raise ValueError(f"a frame may have {MAX_TOKENS:,} patches. Raise `patch`, or lower `resolution`.")
        return self


class TransformerSettings(DiffusionSettings):
    """The further key of the models that are a `VideoTransformer`.

    Attributes:
        precision: The dtype of the matrix products in the blocks.
    """

    precision: Literal["float32", "bfloat16"] = "float32"

    synonyms: ClassVar[dict[str, str]] = DiffusionSettings.synonyms | {
        "dtype": "precision",
        "mixed_precision": "precision",
    }

    @property
    def design(self) -> TransformerConfig:
        """The size of the transformer."""
        return TransformerConfig(self.width, self.depth, self.precision)

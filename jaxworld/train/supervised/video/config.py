"""The settings that the renderer and the video model share."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from jaxworld.learned.video.diffusion import MOST_STEPS
from jaxworld.learned.video.layers import HEAD
from jaxworld.learned.video.transformer import VideoDesign
from jaxworld.train.world_config import Side
from jaxworld.worlds.spec import Table

MOST_TOKENS = 4096  # in one latent


class DiffusionSettings(Table):
    resolution: tuple[Side, Side]
    patch: Annotated[int, Field(ge=1, le=32)] = 8
    width: Annotated[int, Field(ge=HEAD, le=4096)]
    depth: Annotated[int, Field(ge=1, le=64)]
    frames: Annotated[int, Field(ge=1)]  # the most that are held in memory at once
    precision: Literal["float32", "bfloat16"] = "float32"
    pure: Annotated[float, Field(ge=0, lt=1)] = 0.5  # the share of noise levels that are 1
    sampling_steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 4  # this and the next are not used in training
    temperature: Annotated[float, Field(ge=0)] = 1.0

    @model_validator(mode="after")
    def _fits(self) -> "DiffusionSettings":
        height, width = self.resolution
        if self.width % HEAD:
            raise ValueError(f"`width` must be a multiple of {HEAD}, not {self.width}")
        if height % self.patch or width % self.patch:
            raise ValueError(f"`patch`, which is {self.patch}, must divide both sides of {height}x{width}")
        if height * width > MOST_TOKENS * self.patch**2:
            raise ValueError(f"a frame may have {MOST_TOKENS:,} patches. Raise `patch`, or lower `resolution`.")
        return self

    @property
    def design(self) -> VideoDesign:
        return VideoDesign(self.width, self.depth, self.precision)

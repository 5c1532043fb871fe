"""A perceptual distance between frames, from the features of a public pretrained network.

It needs `torch` and `transformers`, which jaxworld does not install, and downloads the network once.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

NETWORK = "microsoft/resnet-50"
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def perceptual_distance(
    first: UInt8[np.ndarray, "n height width 3"], second: UInt8[np.ndarray, "n height width 3"]
) -> Float[np.ndarray, " n"]:
    """Returns the squared distance between unit-length features, averaged over places and over the network's stages.

    That is LPIPS (Zhang et al., 2018) without its learned weights. Equal frames have 0, and no frames have more than 2.
    """
    pairs = zip(_features(first), _features(second), strict=True)
    return np.mean([np.square(one - other).sum(axis=1).mean(axis=(1, 2)) for one, other in pairs], axis=0)


def _features(frames: UInt8[np.ndarray, "n height width 3"]) -> list[np.ndarray]:
    import torch

    images = (frames.astype(np.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    with torch.no_grad():
        stages = _network()(torch.from_numpy(images).permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
    return [torch.nn.functional.normalize(stage, dim=1).numpy() for stage in stages]


@functools.cache
def _network() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(NETWORK).eval()

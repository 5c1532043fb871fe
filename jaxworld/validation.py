"""Checks of the plain numbers that users pass: counts, seeds and resolutions."""

import numbers
from typing import Any

from jaxworld.errors import JaxworldValueError

MAX_SIDE = 2048  # of a frame, in pixels
MAX_SEED = 2**32 - 1


def as_count(value: Any, name: str, least: int = 1, most: float = float("inf")) -> int:
    """Returns `value` as an int, or raises an error that calls it `name` unless it is a whole number in range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise JaxworldValueError(f"{name} must be a whole number {limits}, not {value!r}")
    return int(value)


def as_seed(value: Any, name: str = "seed") -> int:
    """Returns `value` as an int, or raises unless it is a valid 32-bit seed."""
    return as_count(value, name, 0, MAX_SEED)


def as_resolution(value: Any) -> tuple[int, int]:
    """Returns `value` as (height, width), or raises unless it is two whole numbers up to MAX_SIDE."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise JaxworldValueError(f"resolution must be (height, width), such as (120, 160), not {value!r}")
    height = as_count(value[0], "the height", most=MAX_SIDE)
    width = as_count(value[1], "the width", most=MAX_SIDE)
    return height, width

"""TODO"""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from jaxworld.errors import JaxworldValueError

if TYPE_CHECKING:
    pass


MAX_SIDE = 2048  # of a frame, in pixels

MAX_SEED = 2**32 - 1


def as_count(value: Any, name: str, least: int = 1, most: float = float("inf")) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise JaxworldValueError(f"{name} must be a whole number {limits}, not {value!r}")
    return int(value)


def as_seed(value: Any, name: str = "seed") -> int:
    return as_count(value, name, 0, MAX_SEED)


def as_resolution(value: Any) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise JaxworldValueError(f"resolution must be (height, width), such as (120, 160), not {value!r}")
    return as_count(value[0], "the height", most=MAX_SIDE), as_count(value[1], "the width", most=MAX_SIDE)

"""The names of each world's entity kinds, by fingerprint, so that a notebook can show them for a bare state.

A state holds only kind numbers and its world's fingerprint. Making or loading a world registers its names here. This
module is separate from `notebooks`, which is imported only once a notebook displays something.
"""

from jaxworld.core.state import State
from jaxworld.core.world import World

_KIND_NAMES: dict[str, tuple[str, ...]] = {}  # by `State.fingerprint`


def register_kind_names(world: World) -> None:
    """Remembers the kind names of `world`, and nothing else of it, for the rest of the process."""
    _KIND_NAMES[world.origin] = getattr(world.kinds, "names", ())  # a tree of shapes or gradients may have no kinds


def find_kind_names(state: State) -> tuple[str, ...]:
    """Returns the names by kind number, or () if this process has neither made nor loaded the state's world."""
    return _KIND_NAMES.get(state.fingerprint, ())

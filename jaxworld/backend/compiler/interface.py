"""How a kernel's machine code is called.

Each kernel is one function of one world, `void symbol(ptr table, ptr scratch, ptr fuel)`. The table points to the
arguments that it reads, and then to the results that it writes. `fuel` counts down the iterations that loops have left.
"""

from typing import Any, NamedTuple

BY_PLATFORM = "jaxworld_by_platform"  # the primitive that holds two forms of a function
KERNEL = "jaxworld_kernel"  # the name of the primitive, and of its target in XLA


class Interface(NamedTuple):
    """One kernel's calling convention. Arguments and results are numbered as the leaves of their trees."""

    symbol: str  # from a hash of the code
    reads: tuple[int, ...]  # the arguments in the table
    writes: tuple[int, ...]  # the results in the table
    updates: dict[int, int]  # written results whose memory must hold an argument at first, each with that argument
    kept: dict[int, int]  # the other results, each with the argument that it equals
    scratch: int  # bytes, with what its callees need
    symbols: tuple[str, ...]  # its own, and those of all the kernels under it

    def to_json(self) -> list[Any]:
        """Returns the fields as JSON, for the cache."""
        return [list(field.items()) if isinstance(field, dict) else field for field in self]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Interface":
        """Inverts `to_json`."""
        symbol, reads, writes, updates, kept, scratch, symbols = fields
        return cls(symbol, tuple(reads), tuple(writes), dict(updates), dict(kept), scratch, tuple(symbols))

"""Runs a map's ACS scripts, as a virtual machine whose threads and variables are part of the state.

- `instructions` defines the machine's instruction set, to which `jaxworld.worlds.acs` compiles the bytecode.
- `tables` holds the programs of all levels, and `machine` what changes as they run.
- `interpreter` runs one thread, with `arithmetic`, until it needs an operation that changes something.
- `stage` starts the threads, decides which runs next, and carries out those operations.
- `operations` registers them. `threads`, `players`, `actors`, `spawning`, `inventory` and `sectors` implement them.
"""

from jaxworld.stages.acs import actors, inventory, players, sectors, spawning, threads

__all__ = [
    "actors",
    "inventory",
    "players",
    "sectors",
    "spawning",
    "threads",
]  # importing them registers their operations

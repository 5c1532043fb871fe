"""Compiles a map's ACS, when the world is built, to the program that `jaxworld.stages.acs` runs.

- `pcodes` decodes the bytecode's instructions. pcodes.toml says what each p-code, special and function does.
- `linking` gives the variables of a map and its libraries their addresses, and finds their functions and scripts.
- `lowering` translates the stack machine's p-codes to the instructions of a register machine, through `emitter`.
- `calls` translates what scripts ask of the world to operations, and notes what jaxworld lacks.
- `program` is the result.
- `dry_run` runs a program without a world, to count the entities and the threads that it needs.
"""

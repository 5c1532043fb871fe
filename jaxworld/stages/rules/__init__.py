"""The rule language of world files: a small compiler, and an interpreter that JAX traces.

When a world is built, the text of each rule is compiled:

- `parser` turns the text into Python's syntax tree.
- `symbols` holds the symbol table and the signatures of the built-in functions.
- `checker` checks names and types, and lowers the tree to the intermediate representation that `program` defines.
- `dataflow` finds the fields of the state that a compiled rule reads and writes.

When a tick is traced, the compiled rules are interpreted as array operations:

- `stage` finds each rule's matches, and runs its effects at once or after a delay.
- `scope` is the environment in which a rule is evaluated.
- `expressions` evaluates expressions, with `queries` for the functions about entities.
- `effects` applies effects, with `spawning` for spawns and teleports.
- `sector_effects` changes sectors, for the calls that `sector_calls` checks.
- `queues` keeps delayed matches and blocked spawns in the stage's memory.

`state_keys` names the attributes and events of other stages that the language uses, and `properties` the fields for
properties, hate and patrol routes.
"""

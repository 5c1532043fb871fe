"""The rule-based stages of a step. `core/stage.py` has the contract that they follow.

- `order`: the list of all stages, in running order.
- `context`: what a stage's `build` method is given.
- `player/`, `monsters/`, `combat/`, `level/`, `falling`, `outcome`: the stages themselves.
- `rules/`: the rule language of world files, and the stage that runs it.
- `properties`: what scripts and rules change for single entities, such as their speed.
- `attributes`, `clips`, `collision`, `placement`, `spawning`, `surrogates`: what several stages share.
- `tools`: the public way in to spawning, damage, sight and rays, for users' stages.

Besides `reads`, `writes` and `__call__`, each built-in stage has a classmethod `build(context)`. It returns the stage
for a world, or None if that world does not need it. The attributes and events in the stage's `adds` are then added to
the state. `build` itself adds those that depend on the spec.

To add a stage, write its file, and list it in `order.py` and, so that it can be saved, in `core/classes.toml`.
"""

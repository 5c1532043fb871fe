"""The model that everything else builds on: the state, the world and the stage contract.

- `state`, `action`, `frame`: what goes into a step and what comes out of it.
- `attributes`: typed handles for the attributes and events in a state.
- `kinds`: the tables of what all entities of one kind share.
- `world`: `World`, with `reset`, `step` and `render`. `params` gives it its tunable parameters, and `neighbourhood`
  its samples of the terrain.
- `stage`: the contract that a stage follows. `conformance` has `check_stage`, which tests a stage against it.
- `step`: runs the stages of one tick.
- `protocols`: what a world needs from its terrain, renderer, spawner and bots.
- `checks`, `traced_errors`: validation of arguments, outside and inside compiled programs.
- `variants`: which worlds can take each other's states.
- `registry`, `state_migration`: keep stored classes and states loadable.
- `display`: the hooks through which a notebook shows a value.
"""
